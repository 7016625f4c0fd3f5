"""Turns a template into a response that runs only its own script and loads nothing from elsewhere."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2
from starlette.responses import HTMLResponse, Response

from relay.accounting import display, totals
from relay.web.api import PRIVATE
from relay.web.chart import SPANS

_TEMPLATES = Path(__file__).with_name("templates")
_STYLE, _SCRIPT = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("style.css", "script.js"))


def _only(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


_HEADERS = PRIVATE | {
    "content-security-policy": f"default-src 'none'; style-src {_only(_STYLE)}; script-src {_only(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
}
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(show=display, is_translated=totals.is_translated, spans=SPANS, style=_STYLE, script=_SCRIPT)


def render(template: str, status: int, context: dict[str, Any]) -> Response:
    """It blocks."""
    return HTMLResponse(_ENVIRONMENT.get_template(template).render(context), status, _HEADERS)
