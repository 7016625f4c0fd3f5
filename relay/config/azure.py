"""Azure OpenAI's two forms of URL: /openai/v1/..., and the dated one, with deployments in the path."""

import re
from urllib.parse import quote

_DEFAULT_VERSION = "2025-04-01-preview"  # the last dated one, and it has Responses
_UNDER_A_DEPLOYMENT = (
    *("/chat/completions", "/completions", "/embeddings", "/images/generations", "/images/edits"),
    *("/audio/speech", "/audio/transcriptions", "/audio/translations"),
)
# Azure's portal shows either the bare endpoint, or the whole URL of one call.
_BASE_PATH = re.compile(
    r"(?:(?P<root>.*)/openai(?P<v1>/v1)?(?:/deployments/(?P<deployment>[^/]+))?)?"
    f"(?:/responses|{'|'.join(_UNDER_A_DEPLOYMENT)})?"
)


class AzurePaths:
    def __init__(self, base_path: str) -> None:
        self._base_path = base_path
        self._parts = _BASE_PATH.fullmatch(base_path)

    def locate(self, path: str, version: str, model: str) -> tuple[str, str]:
        """The whole path, and the api-version that goes with it. Either version may be empty."""
        if self._parts is None:
            return self._base_path + path, version
        root, is_v1, deployment = self._parts.groups("")
        is_dated = version[:1].isdigit()
        if is_v1 or not (is_dated or deployment):
            return f"{root}/openai/v1{path}", "" if is_dated else version  # it refuses a dated version
        if path in _UNDER_A_DEPLOYMENT and (name := deployment or _segment(model)):
            path = f"/deployments/{name}{path}"
        return f"{root}/openai{path}", version if is_dated else _DEFAULT_VERSION


def _segment(model: str) -> str:
    return quote(model, safe="", errors="replace") if model.strip(".") else ""  # `..` would climb the path
