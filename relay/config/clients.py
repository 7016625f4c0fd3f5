"""The `clients` section: who may call /v1, and within which limits."""

from collections.abc import Container
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from relay.config.values import ModelName, RelayKey, Section, digest_of, if_kept

_ONE_KEY = TypeAdapter[str](RelayKey)

Count = Annotated[int, Field(ge=1, le=10**9)]


class Budget(Section):
    usd: float = Field(gt=0, le=10**9)
    per: Literal["day", "month"]

    @property
    def most_days(self) -> int:
        return 1 if self.per == "day" else 31


class Client(Section):
    keys: list[RelayKey] = Field(min_length=1, repr=False)
    models: Annotated[list[ModelName], Field(min_length=1)] | None = None
    requests_per_minute: Count | None = None
    max_open: Count | None = None
    budget: Budget | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_key_alone(cls, written: Any) -> Any:
        if isinstance(written, dict | Client):
            return written
        if not isinstance(written, str):
            raise ValueError("write its key, or a mapping with keys: and its limits")
        try:
            return {"keys": [_ONE_KEY.validate_python(written)]}
        except ValidationError as error:  # named where the user wrote it, not under keys[0]
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None

    def keeping_only(self, digests: Container[bytes]) -> Self:
        keys = [if_kept(key, digests) for key in self.keys]
        return self if keys == self.keys else self.model_copy(update={"keys": keys})

    @property
    def has_limits(self) -> bool:
        return bool(self.models or self.requests_per_minute or self.max_open or self.budget)


def owners_by_digest(clients: dict[str, Client]) -> dict[bytes, str]:
    """Whose each key is. Raises ValueError for a key that is given twice."""
    owners: dict[bytes, str] = {}
    for name, client in clients.items():
        for digest in map(digest_of, client.keys):
            if owners.get(digest) == name:
                raise ValueError(f"clients.{name}: one key is given twice; keep one")
            if digest in owners:
                raise ValueError(f"clients.{name}: {owners[digest]} has the same key. Give each a key of its own")
            owners[digest] = name
    return owners
