"""A client's limits, and the ways around them that must not work. Each test has a client of its own."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.gateway.test_access import bearer
from tests.kit.processes import QUICK, Relay, eventually
from tests.kit.provider import Reply, json_reply
from tests.kit.sockets import open_socket, turn
from tests.kit.streams import WITH_TOOLS, ask, frames, path, request

FOUR_TOKENS = "one two three four"
GOOD = frames("chat", FOUR_TOKENS)
PRICES = {"m*": {"input": 0, "output": 100_000}, "reader": {"input": 100_000, "output": 0}}  # ten cents a token
A_DOLLAR = {"budget": {"usd": 1, "per": "month"}}
CLIENTS = {
    "free": {},
    "listed": {"models": ["m", "mini-*"]},
    "hasty": {"requests_per_minute": 3},
    "rich": {"budget": {"usd": 1000, "per": "month"}},
    "narrow": {"max_open": 2},
    "narrow-socket": {"max_open": 1, "models": ["m"], **A_DOLLAR},
    **dict.fromkeys(
        [*WITH_TOOLS, "unpriced", "crowd", "leaver", "impatient", "impatient-embedder", "unlucky", "embedder"], A_DOLLAR
    ),
}


@pytest.fixture(scope="module")
def relay(tmp_path_factory, provider):
    config = {
        "upstreams": {name: provider.upstream(name) for name in "ab"},
        "routes": [
            {"model": "m-with-backup", "targets": [{"upstream": "a"}, {"upstream": "b", "model": "unheard-of"}]},
            {"model": "*", "targets": [{"upstream": "a"}]},
        ],
        "policy": {**QUICK, "idle_timeout": 20},
        "prices": PRICES,
        "clients": {name: {"keys": [name], **limits} for name, limits in CLIENTS.items()},
    }
    with Relay(tmp_path_factory.mktemp("quotas"), config) as running:
        yield running


def post(relay, client, script, where, **body):
    return relay.http.post(f"/v1/{where}", json=body, headers={**script.headers, **bearer(client)})


def refusal(relay, response):
    row = relay.row(response)
    assert (row["outcome"], row["attempts"]) == ("rejected", [])
    return response.status_code, row["reason"]


def spent(relay, client):
    return relay.metric("relay_budget_spent_usd", client=client)


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_only_listed_models_are_served(relay, provider, dialect):
    script = provider.script(frames(dialect))
    for model in ("maxi", "M", "m\n", "a-mini-1", "", None, ["m"]):
        assert ask(relay, dialect, script, bearer("listed"), model=model).status_code in (400, 403), model
    assert not script.asked
    assert ask(relay, dialect, script, bearer("listed"), model="mini-1").is_success
    assert ask(relay, dialect, script, bearer("free"), model="maxi").is_success


@pytest.mark.parametrize("client", ["listed", "unpriced"])
@pytest.mark.parametrize("where", ["batches", "%62atches", "messages/batches", "realtime/sessions", "threads/runs"])
def test_work_that_runs_later_is_refused_whatever_model_it_names(relay, provider, client, where):
    script = provider.script(json_reply({}))
    for body in ({"input_file_id": "file-1"}, {"input_file_id": "file-1", "model": "m"}):
        assert refusal(relay, post(relay, client, script, where, **body)) == (403, "model_not_allowed")
    assert post(relay, "free", script, where, input_file_id="file-1").is_success


@pytest.mark.parametrize("where", ["chat/completions", "responses", "embeddings"])
def test_a_second_model_does_not_slip_through(relay, provider, where):
    script = provider.script(json_reply({}))
    headers = {**script.headers, **bearer("listed"), "content-type": "application/json"}
    for query, body in [
        ("", '{"model": "maxi", "model": "m"}'),
        ("", '{"model": "m", "\\u006dodel": "maxi"}'),
        ("", '{"model": "m", "Model": "maxi"}'),
        ("", '{"model":"maxi","model":"m"}'),
        ("", '{"model":"m","MODEL":"maxi"}'),
        ("?model=maxi&model=m", '{"model": "m"}'),
        ("?model=m", '{"Model": "maxi"}'),
        ("?model=m", '{"model": "maxi"}'.encode("utf-16")),
        ("", '{"model": "m", "models": ["m", "maxi"]}'),
        ("", '{"model": "m", "fallbacks": [{"model": "maxi"}]}'),
        ("", '{"model": "m", "tools": [{"type": "advisor", "model": "maxi"}]}'),
    ]:
        assert relay.http.post(f"/v1/{where}{query}", content=body, headers=headers).status_code in (400, 403), body
    assert not script.asked
    listed = '{"model": "m", "models": ["mini-1"], "tools": [{"type": "function", "name": "model"}]}'
    relay.http.post(f"/v1/{where}?model=m", content=listed, headers=headers)
    assert script.asked


def test_the_list_holds_for_uploads_deployments_and_listings(relay, provider):
    script = provider.script(json_reply({"data": [{"id": name} for name in ("maxi", "mini-1")]}))
    headers = {**script.headers, **bearer("listed")}

    def upload(*models):
        form = {"data": {"model": [*models]}, "files": {"file": b"sound"}}
        return relay.http.post("/v1/audio/transcriptions", **form, headers=headers).status_code

    assert [upload("m"), upload("maxi"), upload("maxi", "m"), upload()] == [200, 403, 400, 403]
    for where in ("chat/completions", "embeddings"):
        deployed = relay.http.post(f"/openai/deployments/maxi/{where}", json={"model": "m"}, headers=headers)
        assert deployed.status_code == 403
    assert len(script.asked) == 1
    assert [model["id"] for model in relay.http.get("/v1/models", headers=headers).json()["data"]] == ["mini-1"]
    assert relay.http.get("/v1/models/maxi", headers=headers).status_code == 403


def test_the_rate_is_limited(relay, provider):
    script = provider.script(GOOD)
    answers = [ask(relay, "chat", script, bearer("hasty")) for _ in range(3)]
    assert all(answer.is_success for answer in answers)
    for over in (ask(relay, "chat", script, bearer("hasty")), relay.http.get("/v1/files", headers=bearer("hasty"))):
        assert refusal(relay, over) == (429, "rate_limited")
        assert 1 <= int(over.headers["retry-after"]) <= 20


def test_open_requests_are_limited_and_given_back_however_they_end(relay, provider):
    release = threading.Event()
    script = provider.script([*GOOD[:2], release, *GOOD[2:]])
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(ask, relay, "chat", script, bearer("narrow")) for _ in range(2)]
        eventually(lambda: len(script.asked) == 2)
        assert refusal(relay, ask(relay, "chat", script, bearer("narrow"))) == (429, "rate_limited")
        release.set()
        assert all(each.result().is_success for each in held)
    for reply in (GOOD, GOOD[:2], Reply(end="mute"), json_reply({}, 400)):
        assert all(ask(relay, "chat", provider.script(reply), bearer("narrow")).status_code != 429 for _ in range(3))


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_a_spent_budget_stops_what_can_spend(relay, provider, dialect):
    script = provider.script(frames(dialect, FOUR_TOKENS))
    assert [ask(relay, dialect, script, bearer(dialect)).status_code for _ in range(4)] == [200, 200, 200, 429]
    assert (relay.metric("relay_budget_usd", client=dialect), spent(relay, dialect)) == (1, 1.2)
    assert refusal(relay, post(relay, dialect, script, "embeddings", model="m", input="")) == (429, "budget_spent")
    with openai.OpenAI(base_url=f"{relay.url}/v1", api_key=dialect) as sdk, pytest.raises(openai.RateLimitError) as no:
        sdk.chat.completions.create(model="m", messages=[])
    assert (no.value.code, no.value.response.request.headers["x-stainless-retry-count"]) == ("insufficient_quota", "0")
    assert relay.http.get(
        "/v1/files", headers={**provider.script(json_reply({})).headers, **bearer(dialect)}
    ).is_success


def test_a_budget_needs_a_price_on_every_target(relay, provider):
    script = provider.script(GOOD)
    for model in ("unheard-of", "m-with-backup"):
        refused = ask(relay, "chat", script, bearer("unpriced"), model=model)
        assert refusal(relay, refused) == (403, "model_not_priced") and "'unheard-of'" in refused.text
    assert refusal(relay, post(relay, "unpriced", script, "audio/speech", model="m")) == (403, "model_not_priced")


def test_a_budget_takes_no_background_response(relay, provider):
    script = provider.script(json_reply({"data": []}))
    later = ask(relay, "responses", script, bearer("unpriced"), background=True)
    assert refusal(relay, later) == (403, "model_not_priced")
    assert post(relay, "unpriced", script, "images/generations", model="m", background="transparent").is_success


def test_open_requests_reserve_their_cost_and_that_is_not_called_spent(relay, provider):
    release = threading.Event()
    script = provider.script([*GOOD[:2], release, *GOOD[2:]])
    with ThreadPoolExecutor(20) as pool:
        asking = [pool.submit(ask, relay, "chat", script, bearer("crowd"), max_tokens=4) for _ in range(20)]
        eventually(lambda: sum(each.done() for each in asking) + len(script.asked) == 20)
        release.set()
    refused = [each.result() for each in asking if not each.result().is_success]
    assert (len(script.asked), spent(relay, "crowd")) == (3, 1.2)
    assert {(each.json()["error"]["code"], each.headers["retry-after"]) for each in refused} == {("rate_limited", "1")}


def test_far_from_its_budget_a_client_is_charged_as_surely(relay, provider):
    for _ in range(3):
        assert ask(relay, "chat", provider.script(GOOD), bearer("rich"), max_tokens=4).is_success
    eventually(lambda: spent(relay, "rich") == 1.2)
    surprise = provider.script(frames("chat", " word" * 10_000, split=lambda text: [text]))
    assert [ask(relay, "chat", surprise, bearer("rich"), max_tokens=4).status_code for _ in range(2)] == [200, 429]


def test_leaving_early_is_charged(relay, provider):
    script = provider.script(Reply(frames("chat", "word " * 30)[:25], end="hang"))
    headers = {**script.headers, **bearer("leaver")}
    with relay.http.stream("POST", path("chat"), json=request("chat", max_tokens=10**400), headers=headers) as stream:
        next(line for line in stream.iter_lines() if "word" in line)
    row = relay.row(stream)
    assert row["outcome"] == "cancelled" and spent(relay, "leaver") == pytest.approx(row["cost_usd"])
    assert row["cost_usd"] > 0


@pytest.mark.parametrize(("client", "where"), [("impatient", "chat/completions"), ("impatient-embedder", "embeddings")])
def test_leaving_before_any_answer_is_charged_for_the_input(relay, provider, client, where):
    release = threading.Event()
    script = provider.script(lambda _: release.wait(20) and json_reply({}))
    body = json.dumps(request("chat", "reader", stream=False))
    headers = {"host": "localhost", "content-length": len(body), **script.headers, **bearer(client)}
    with socket.create_connection(("127.0.0.1", relay.port)) as connection:
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection.sendall(f"POST /v1/{where} HTTP/1.1\r\n{lines}\r\n{body}".encode())
        eventually(lambda: script.asked)
    (row,) = relay.rows(at_least=1, client=client)
    release.set()
    assert row["outcome"] == "cancelled" and spent(relay, client) == pytest.approx(row["cost_usd"]) != 0


def test_lost_attempts_are_charged(relay, provider):
    unfinished_call = frames("chat", "", '{"path":"notes.md"}')[:-3]
    row = relay.row(ask(relay, "chat", provider.script(unfinished_call, GOOD), bearer("unlucky")))
    lost, answered = (attempt["cost_usd"] for attempt in row["attempts"])
    assert lost > 0 and answered == 0.4 and spent(relay, "unlucky") == pytest.approx(lost + 0.4)


def test_an_answer_without_usage_is_charged_by_estimate(relay, provider):
    script = provider.script(json_reply({"data": []}))
    statuses = [post(relay, "embedder", script, "embeddings", model="reader", input="word " * 20) for _ in range(2)]
    assert [each.status_code for each in statuses] == [200, 429]
    assert relay.row(statuses[0])["attempts"][0]["usage"]["estimated"]


def test_each_turn_of_a_websocket_is_held_to_the_limits(relay, provider):
    script = provider.script(frames("responses", FOUR_TOKENS))
    with open_socket(relay, {**script.headers, **bearer("narrow-socket")}) as turns:
        assert turn(turns, model="maxi")[-1]["error"]["code"] == "model_not_allowed"
        assert turn(turns, models=["maxi"])[-1]["error"]["code"] == "model_not_allowed"
        assert [turn(turns)[-1]["type"] for _ in range(3)] == ["response.completed"] * 3
        last = turn(turns)[-1]
        assert (last["status"], last["error"]["code"]) == (429, "insufficient_quota")
    assert len(script.asked) == 3
