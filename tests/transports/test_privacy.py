"""Keys in unusual places, large error bodies, and errors that quote what was sent."""

import base64
import json
from urllib.parse import quote

import pytest

from tests.kit.processes import QUICK
from tests.kit.provider import http_error, json_reply
from tests.kit.streams import ask

CLIENT, ADMIN, PROVIDER = "team+7d1c/e90b3a24f68", "admin-55e0c1d97b3a", "Tq4/wE7rY1uI+oP3aS6dF9gH/jK2lZ5x="
KNOWN = {"x-api-key": CLIENT}
WORDS = "Halvard Ek is behind with his rent"


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    upstreams = {"a": provider.upstream(api_key=PROVIDER, forward_auth=True)}
    return start_shared({"upstreams": upstreams, "clients": {"team": CLIENT}, "admin_key": ADMIN, "policy": QUICK})


def post(relay, script, where="/v1/embeddings", headers=None, **options):
    return relay.http.post(where, headers=KNOWN | script.headers | (headers or {}), **options)


@pytest.mark.parametrize(
    ("headers", "query"),
    [
        ({"x-admin-key": ADMIN}, ""),
        ({"cookie": f"key={quote(CLIENT, safe='')}"}, ""),
        ({"authorization": f"Basic {base64.b64encode(f'me:{CLIENT}'.encode()).decode()}"}, ""),
        ({"authorization": f"Key={CLIENT}"}, ""),
        ({}, f"?k={ADMIN}"),
    ],
)
def test_a_relays_key_stays_here_wherever_it_is_put(relay, provider, headers, query):
    script = provider.script(json_reply({}))
    post(relay, script, f"/v1/embeddings{query}", headers, json={})
    assert script.asked[0].path == "/a/v1/embeddings"
    assert not set(headers.values()) & set(script.asked[0].headers.values())


def test_a_clients_key_in_a_header_of_its_own_is_masked(relay, provider):
    script = provider.script(http_error(400, message="e41f77c0b2d94a6c is not known"))
    response = post(relay, script, headers={"ocp-apim-subscription-key": "e41f77c0b2d94a6c"}, json={})
    assert response.json()["error"]["message"] == relay.row(response)["error"]["message"] == "[REDACTED] is not known"


def test_a_large_error_body_is_masked_and_otherwise_whole(relay, provider):
    def report(key, other):
        return {"error": {"message": "No."}, "trace": ["x" * 65_500 + f" {key}\n{other}" for _ in range(12)]}

    escaped = json.dumps(report(PROVIDER, "sk-abcdefgh12345678")).replace("/", "\\/").encode()
    response = post(relay, provider.script(json_reply(escaped, 400)), json={})
    assert (response.status_code, response.json()) == (400, report("[REDACTED]", "[REDACTED]"))
    assert relay.row(response)["error"]["message"] == "No."


def test_an_echo_from_the_middle_of_a_large_request_is_not_kept(relay, provider):
    script = provider.script(http_error(400, code=WORDS, message=f"Cannot embed {WORDS} in this model"))
    response = post(relay, script, json={"input": ["x" * 2**20, WORDS, "x" * 2**20]})
    assert relay.row(response)["error"] == {"code": "[request]", "message": "Cannot embed [request] in this model"}


def test_a_cause_that_follows_an_echo_is_kept(relay, provider):
    script = provider.script(http_error(422, message=str([{"input": WORDS, "msg": "Field required"}])))
    row = relay.row(post(relay, script, json={"input": WORDS}))
    assert row["error"]["message"] == "[{'input': [request] Field required"


def test_an_echo_of_an_uploaded_file_is_not_kept(relay, provider):
    script = provider.script(http_error(400, message=f"Line 1 is not JSON: {WORDS}"))
    response = post(relay, script, "/v1/files", files={"file": WORDS.encode()})
    assert relay.row(response)["error"]["message"] == "Line 1 is not JSON: [request]"


def test_a_failed_terminal_is_masked_but_for_the_clients_own_words(relay, provider):
    error = {"code": "invalid_prompt", "message": f"{PROVIDER} may not say {WORDS}"}
    failed = {"id": "resp_1", "status": "failed", "error": error, "instructions": "Say Bearer of bad news"}
    script = provider.script([b"data: %b\n\n" % json.dumps({"type": "response.failed", "response": failed}).encode()])
    script.headers |= KNOWN
    response = ask(relay, "responses", script, prompt=WORDS)
    assert f"[REDACTED] may not say {WORDS}" in response.text and failed["instructions"] in response.text
    assert relay.row(response)["error"]["message"] == "[REDACTED] may not say [request]"
