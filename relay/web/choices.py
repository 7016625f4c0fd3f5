"""What a page's query string asks for. Every view is one of these, so every view has a URL."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from relay.ledger.filters import TEXT_FILTERS, Filters
from relay.web.chart import SPANS

_NARROWING = (*TEXT_FILTERS, "troubled")


class Choices(NamedTuple):
    given: dict[str, str]
    now: float

    @classmethod
    def of(cls, query: Mapping[str, str], now: float) -> Choices:
        """Raises ValueError for a span or an outcome that does not exist."""
        given = {name: query.get(name, "").strip() for name in ("span", *_NARROWING, "before", "live")}
        choices = cls(given | {name: "" for name in ("troubled", "live") if given[name] == "false"}, now)
        if choices.span not in SPANS:
            raise ValueError(f"span must be one of {', '.join(SPANS)}")
        choices.for_list()
        return choices

    @property
    def span(self) -> str:
        return self.given["span"] or "1h"

    @property
    def is_narrowed(self) -> bool:
        return any(self.given[name] for name in _NARROWING)

    def for_figures(self) -> Filters:
        upstream, model, client = (self.given[name] or None for name in ("upstream", "model", "client"))
        return Filters(upstream=upstream, model=model, client=client, since=self.now - SPANS[self.span].seconds)

    def for_list(self) -> Filters:
        texts = {name: self.given[name] or None for name in TEXT_FILTERS}
        return Filters(**texts, troubled=bool(self.given["troubled"]), since=self.for_figures().since, until=None)

    def link(self, page: str = "./", **changes: str) -> str:
        chosen = self.given | {"before": ""} | changes
        return f"{page}?{urlencode({name: value for name, value in chosen.items() if value})}".removesuffix("?")

    def link_to_all(self) -> str:
        return self.link(**dict.fromkeys(_NARROWING, ""))
