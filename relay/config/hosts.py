"""What is known about a provider from its address."""

from urllib.parse import urlsplit

from relay.config.model import DialectName, Prefill, Upstream


class Host:
    """An upstream's settings, with what they leave unsaid filled in."""

    def __init__(self, settings: Upstream) -> None:
        self._settings = settings
        self._base_path = urlsplit(settings.base_url).path
        self.speaks: tuple[DialectName, ...] = tuple(
            settings.speaks or ("chat", "responses", "messages")
        )  # the preferred one first
        self.asks_for_usage = settings.include_usage

    def prefill(self, dialect: str, model: str) -> Prefill | None:
        return self._settings.prefill

    def request_target(self, path: str, query: str, model: str) -> str:
        """`path` is what follows /v1, and `query` is the client's, without its `?`."""
        return f"{self._base_path}{path}?{query}" if query else self._base_path + path

    def key_header(self, path: str) -> str | None:
        """The header in which this host wants its key, if it does not take Bearer."""
        return None
