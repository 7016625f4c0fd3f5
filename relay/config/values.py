"""The kinds of value that several sections use. No message here quotes a value, since any value may be a secret."""

import hashlib
import re
import secrets
from collections.abc import Container
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

HASHED = "sha256:"
_DIGESTS_OF_NOTHING = (hashlib.sha256(b"").digest(), hashlib.sha256(b"\n").digest())


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


def digest_of(key: str) -> bytes:
    """The SHA-256 of one of the relay's own keys, whichever way the file gives it."""
    return bytes.fromhex(key[len(HASHED) :]) if _is_hashed(key) else hashlib.sha256(key.encode()).digest()


def if_kept(key: str, digests: Container[bytes]) -> str:
    """The key if its digest is among these, or else the hash of no known key."""
    return key if digest_of(key) in digests else HASHED + secrets.token_hex(32)


def _is_hashed(key: str) -> bool:
    return key[: len(HASHED)].lower() == HASHED


def _key(key: str) -> str:
    if not re.fullmatch(r"[!-~]+", key.strip()):
        raise ValueError("write the key alone: not empty, with no spaces or non-ASCII characters")
    return key.strip()


def _relay_key(key: str) -> str:
    if _is_hashed(key) and not re.fullmatch(r"[0-9a-fA-F]{64}", key[len(HASHED) :]):
        raise ValueError(f"write 64 hexadecimal digits after {HASHED}, as relay key prints them")
    if digest_of(key) in _DIGESTS_OF_NOTHING:
        raise ValueError("this is the SHA-256 of an empty key. Make a key with relay key")
    return key


def _name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .@/:-]{0,63}", name):
        raise ValueError("write a name of up to 64 letters, digits, spaces and _ . @ / : -")
    return name


def _model_name(name: str) -> str:
    if not name.isprintable() or name != name.strip() or re.search("[\u2018\u2019\u201c\u201d]", name):
        raise ValueError("write the model's name with no curly quotes, invisible characters or spaces around it")
    return name


Seconds = Annotated[float, Field(gt=0, le=10**7)]
SecondsOrZero = Annotated[float, Field(ge=0, le=10**7)]
Key = Annotated[str, AfterValidator(_key)]
RelayKey = Annotated[Key, AfterValidator(_relay_key)]  # the relay only checks it, so its SHA-256 will do
Name = Annotated[str, AfterValidator(_name)]
ModelName = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_model_name)]
