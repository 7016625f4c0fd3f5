"""Embeddings, uploads and the rest follow the same routes and recovery as tracked requests."""

import gzip
import json
import random

import httpx
import pytest

from relay.wire.codings import zstd
from tests.kit.processes import QUICK, attempts, route
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.streams import WITH_TOOLS, ask, frames

VECTORS = json_reply({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 17, "total_tokens": 17}})
AS_JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    alias = {"model": "alias", "targets": [{"upstream": "b", "model": "real-name"}]}
    routes = [route("private", "b"), route("pair-*", "bc"), route("cooling", "bc", cooldown=60), alias]
    upstreams = {name: provider.upstream(name) for name in "abc"}
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": QUICK})


def embedding(model, words=3):
    return json.dumps({"input": "tide " * words, "model": model}).encode()


def upload(model, size):
    """The model comes last, behind a file that tries to look like another one."""
    sound = b'name="model"\r\n\r\npair-1\r\n' + random.Random(size).randbytes(size)
    built = httpx.Request("POST", "http://x", files=[("file", ("a.wav", sound)), ("model", (None, model))])
    return built.read(), {"content-type": built.headers["content-type"]}


def in_chunks(body, headers):
    return iter([body[:10], body[10:]]), headers


FORMS = {
    "json": lambda model: (embedding(model), AS_JSON),
    "json, unlabelled": lambda model: (embedding(model), {}),
    "json, large": lambda model: (embedding(model, 600_000), AS_JSON),
    "json, chunked": lambda model: in_chunks(embedding(model), AS_JSON),
    "json, with a BOM": lambda model: (b"\xef\xbb\xbf" + embedding(model), AS_JSON),
    "json, escaped": lambda model: (embedding(model).replace(b'"model"', b'"mod\\u0065l"'), AS_JSON),
    "gzip": lambda model: (gzip.compress(embedding(model)), AS_JSON | {"content-encoding": "gzip"}),
    "zstd": lambda model: (zstd.compress(embedding(model)), AS_JSON | {"content-encoding": "zstd"}),
    "upload": lambda model: upload(model, 100),
    "upload, large and chunked": lambda model: in_chunks(*upload(model, 5_000_000)),
}


def post(relay, script, body, headers=AS_JSON, where="/v1/embeddings"):
    return relay.http.post(where, content=body, headers=headers | script.headers)


@pytest.mark.parametrize("form", FORMS)
def test_data_goes_only_where_its_models_route_leads(relay, provider, form):
    script, where = provider.script(VECTORS), "/v1/audio/transcriptions" if "upload" in form else "/v1/embeddings"
    routed, unrouted = (post(relay, script, *FORMS[form](model), where) for model in ("private", "unheard-of"))
    assert (routed.status_code, unrouted.status_code, script.upstreams) == (200, 404, "b")
    assert (relay.row(routed)["model"], relay.row(unrouted)["outcome"]) == ("private", "rejected")


def test_an_upload_arrives_unchanged_but_for_its_models_name(relay, provider):
    script = provider.script(VECTORS)
    for model, sent in (("private", b"private"), ("alias", b"real-name")):
        body, headers = upload(model, 3_000_000)
        post(relay, script, body, headers, "/v1/audio/transcriptions")
        assert script.asked[-1].body == body.replace(b"\r\n%b\r\n" % model.encode(), b"\r\n%b\r\n" % sent)


def test_a_request_that_names_no_model_goes_to_the_first_upstream(relay, provider):
    script = provider.script(json_reply({}))
    relay.http.post("/v1/files", files={"file": b"notes"}, data={"purpose": "batch"}, headers=script.headers)
    relay.http.get("/v1/batches", headers=script.headers)
    assert script.upstreams == "aa"


@pytest.mark.parametrize(
    "failure",
    [http_error(503), http_error(401), Reply(end="mute"), Reply(status=308, headers={"location": "/elsewhere"})],
    ids=["503", "401", "hang-up", "redirect"],
)
def test_embeddings_fail_over_within_their_route(relay, provider, failure):
    script = provider.script(lambda asked: failure if asked.upstream == "b" else VECTORS)
    row = relay.row(post(relay, script, embedding("pair-1")))
    assert attempts(row, "upstream", "kind") == [("b", "first"), ("c", "failover")]
    assert (row["outcome"], row["usage"]["input_tokens"], script.asked[-1].body) == (
        "completed",
        17,
        embedding("pair-1"),
    )


def test_an_upload_is_sent_again_whole(relay, provider):
    script, (body, headers) = provider.script(http_error(503), VECTORS), upload("pair-2", 3_000_000)
    assert post(relay, script, body, headers, "/v1/audio/transcriptions").status_code == 200
    assert [(asked.upstream, asked.body == body) for asked in script.asked] == [("b", True), ("c", True)]


def test_what_would_be_made_twice_is_not_repeated(relay, provider):
    script = provider.script(http_error(500), VECTORS)
    response = post(relay, script, embedding("pair-3"), where="/v1/fine_tuning/jobs")
    assert (response.status_code, script.upstreams) == (500, "b")


def test_health_is_shared_with_tracked_requests(relay, provider):
    script = provider.script(http_error(429), VECTORS, frames("chat"))
    post(relay, script, embedding("cooling"))
    ask(relay, "chat", script, model="cooling")
    assert script.upstreams == "bcc"


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_post_is_never_redirected_by_the_relay_or_by_its_client(relay, provider, status):
    script = provider.script(Reply(status=status, headers={"location": f"{provider.url}/c/v1/embeddings"}))
    responses = [
        post(relay, script, embedding("private")),
        *(ask(relay, each, script, model="private") for each in WITH_TOOLS),
    ]
    assert [(response.status_code, response.headers.get("location")) for response in responses] == [(502, None)] * 4
    assert script.upstreams == "bbbb"


def test_a_downloads_redirect_is_the_clients_to_follow(relay, provider):
    script = provider.script(Reply(status=302, headers={"location": "/stored/1"}))
    response = relay.http.get("/v1/files/1/content", headers=script.headers)
    assert (response.status_code, response.headers["location"], len(script.asked)) == (302, "/stored/1", 1)
