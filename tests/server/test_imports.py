"""Most of an idle relay's memory is what it has imported."""

import re

from tests.kit.processes import Relay
from tests.kit.streams import ask, frames

NOT_FOR_SERVING = {
    "aiohttp",
    "sqlalchemy",
    "rich",
    "pygments",
    "httpx",
    "jinja2",
    "opentelemetry",
    "grpc",
    "psycopg",
    "genai_prices",
}


def test_serving_imports_nothing_that_only_other_commands_and_settings_need(tmp_path, provider):
    with Relay(tmp_path, {"upstreams": {"a": provider.upstream()}}, PYTHONPROFILEIMPORTTIME="1") as relay:
        relay.row(ask(relay, "chat", provider.script(frames("chat"))))
        assert relay.metric("relay_requests_total") == 1
    imported = set(re.findall(r"^import time:.*\| +([\w.]+)$", relay.log_file.read_text(), re.M))
    assert "uvloop" in imported and not imported & {*NOT_FOR_SERVING, "relay.server.supervisor"}
