"""Models that are named in unusual places, bodies that name none, and redirects."""

import gzip
import json
from urllib.parse import quote

import pytest

from tests.kit.processes import QUICK, route
from tests.kit.provider import Reply, http_error, json_reply

KEY = "Tq4/wE7rY1uI+oP3aS6dF9gH/jK2lZ5x="
OK = json_reply({})
AS_JSON = {"content-type": "application/json"}
FORM = {"content-type": "multipart/form-data; boundary=cut"}
MODEL_PART = b'--cut\r\ncontent-disposition: form-data; name="model"\r\n\r\nprivate'


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    alias = {"model": "alias", "targets": [{"upstream": "b", "model": "real/name"}]}
    routes = [route("private", "b"), route("public", "a"), route("either", "ab"), alias]
    upstreams = {name: provider.upstream(name, api_key=KEY) for name in "ab"}
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": QUICK})


def post(relay, script, where, body, headers=AS_JSON):
    body = json.dumps(body) if isinstance(body, dict) else body
    return relay.http.post(f"/v1{where}", content=body, headers=headers | script.headers)


def batch(*models):
    return {"requests": [{"custom_id": "1", "params": {"model": model, "temperature": 0.5}} for model in models]}


@pytest.mark.parametrize(
    ("where", "naming"),
    [("/messages/batches", batch), ("/realtime/client_secrets", lambda model: {"session": {"model": model}})],
)
def test_a_nested_model_is_routed_and_renamed(relay, provider, where, naming):
    script = provider.script(OK)
    statuses = [post(relay, script, where, naming(model)).status_code for model in ("alias", "unknown")]
    assert (statuses, script.upstreams, script.asked[0].json) == ([200, 404], "b", naming("real/name"))


def test_a_batch_goes_only_to_an_upstream_that_all_its_models_allow(relay, provider):
    script = provider.script(OK)
    batches = (batch("either", "alias"), batch("public", "private"), batch("public", "unknown"))
    assert [post(relay, script, "/messages/batches", each).status_code for each in batches] == [200, 400, 404]
    assert (script.upstreams, script.asked[0].json) == ("b", batch("either", "real/name"))


def test_what_a_routed_model_made_is_found_again(relay, provider):
    script = provider.script(http_error(404), OK)
    assert relay.http.get("/v1/videos/video_1", headers=script.headers).status_code == 200
    assert script.upstreams == "ab"


def test_a_model_in_the_query_is_renamed(relay, provider):
    script = provider.script(OK)
    post(relay, script, "/listen?x=1&model=alias", b"RIFF" * 50_000, {"content-type": "audio/wav"})
    assert script.asked[0].path == "/b/v1/listen?x=1&model=real%2Fname"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (MODEL_PART, FORM),
        ((MODEL_PART + b"\r\n") * 2 + b"--cut--\r\n", FORM),
        ('{"model": "private"}'.encode("utf-16"), {"content-type": "text/plain"}),
        (b'[{"model": "private"}]', AS_JSON),
    ],
    ids=["a cut form", "two models", "UTF-16", "a list"],
)
def test_a_body_that_may_hide_its_model_goes_nowhere(relay, provider, body, headers):
    script = provider.script(OK)
    assert (post(relay, script, "/embeddings", body, headers).status_code, script.upstreams) == (400, "")


@pytest.mark.parametrize(
    ("where", "body"), [("/uploads/1/parts", b'{"model": "private"}\n' * 2), ("/tags", b'["red", "blue"]')]
)
def test_other_json_still_goes_to_the_first_upstream(relay, provider, where, body):
    script = provider.script(OK)
    post(relay, script, where, body)
    assert [(asked.upstream, asked.body) for asked in script.asked] == [("a", body)]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (MODEL_PART.replace(b"\r", b"") + b"\n--cut--\n", FORM),
        (gzip.compress(b"notes"), {"content-encoding": "gzip"}),
        (b"{" + b" " * 2**26, {"transfer-encoding": "chunked"}),
    ],
    ids=["an odd form", "a compressed file", "chunked and over the limit"],
)
def test_without_routes_any_body_passes_as_it_is(relay_to_provider, provider, body, headers):
    script = provider.script(OK)
    response = post(relay_to_provider, script, "/things", iter([body]), headers)
    assert response.status_code == 200 and script.asked.pop().body == body


def test_a_downloads_redirect_keeps_its_signature_and_loses_the_key(relay, provider):
    link = "https://files.example/1?X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F2027&token=abc123&seen="
    moved = Reply([f"Moved, {KEY}".encode()], status=302, headers={"location": link + quote(KEY, safe="")})
    response = relay.http.get("/v1/files/1/content", headers=provider.script(moved).headers)
    assert (response.status_code, response.headers["location"]) == (302, link + "[REDACTED]")
    assert (response.text, relay.row(response)["outcome"]) == ("Moved, [REDACTED]", "completed")
