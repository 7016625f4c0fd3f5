"""Which headers cross the relay, and which secrets never do."""

import json
import socket
import threading
from urllib.parse import quote

import pytest

from tests.kit.processes import QUICK, route
from tests.kit.provider import Reply, http_error, json_reply
from tests.kit.sockets import create, open_socket, read_turn, turn
from tests.kit.streams import ARGUMENTS, TEXT, WITH_TOOLS, Read, ask, frames, path, request, stream_error, until

KEY = "Zk4/r8+Qw=Tn2/Lx7+Vb9=Hs5/Jm3+Cd"
APP_KEY = "app-key-6e1f0b7a93c4"
AS_APP = {"authorization": f"Bearer {APP_KEY}"}
PROMPT = "My harbour locker opens with plover-nine-anchor."


@pytest.fixture(scope="module")
def relay(start_shared, provider):
    upstreams = {"keyed": provider.upstream(api_key=KEY), "forwarding": provider.upstream(forward_auth=True)}
    routes = [route("own-key", ["forwarding"]), route("*", ["keyed"])]
    return start_shared({"upstreams": upstreams, "routes": routes, "policy": {**QUICK, "idle_timeout": 20}})


def kept(relay, response):
    """Everything that the relay stores or shows about a request."""
    row = relay.row(response)
    page = relay.http.get(f"/relay/requests/{row['id']}", headers={"accept": "text/html"})
    return json.dumps(row) + page.text + relay.log_file.read_text() + relay.http.get("/metrics").text


def test_an_account_is_named_only_beside_its_own_key(relay, provider):
    script, account = provider.script(frames("chat")), {"openai-organization": "org-1", "openai-project": "proj_1"}
    for model in ("m", "own-key"):
        ask(relay, "chat", script, {"authorization": "Bearer mine", **account}, model=model)
    assert [asked.headers.keys() & account.keys() for asked in script.asked] == [set(), account.keys()]


@pytest.mark.parametrize("where", ["/v1/chat/completions", "/v1/embeddings"])
def test_headers_about_our_own_edge_stay_behind(relay, provider, where):
    edge = ["cf-connecting-ip", "cdn-loop", "true-client-ip", "x-real-ip", "forwarded", "x-forwarded-for"]
    script = provider.script(frames("chat"))
    headers = script.headers | dict.fromkeys([*edge, "x-forwarded-proto", "cf-aig-cache-ttl"], "1")
    relay.http.post(where, json=request("chat"), headers=headers)
    assert [name for name, value in script.asked[0].headers.items() if value == "1"] == ["cf-aig-cache-ttl"]


def test_an_http_1_0_client_gets_no_chunks(relay, provider):
    body, name = json.dumps(request("messages")), provider.script(stream := frames("messages")).headers["x-script"]
    head = f"POST {path('messages')} HTTP/1.0\r\nhost: localhost\r\nx-script: {name}\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", relay.port), 10) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        headers, _, received = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert received == b"".join(stream) and b"chunked" not in headers


def test_a_background_responses_id_is_sent_at_once(relay, provider):
    go_on, (created, *rest) = threading.Event(), frames("responses")
    script, body = provider.script([created, go_on, *rest]), request("responses", background=True)
    with relay.http.stream("POST", path("responses"), json=body, headers=script.headers, timeout=5) as response:
        assert next(response.iter_raw()) == created
        go_on.set()


def test_a_socket_can_interrupt_its_turn_and_go_on(relay, provider):
    begun = until(frames("responses", TEXT, ARGUMENTS), "function_call_arguments.done")
    script = provider.script(Reply(begun, "hang"), frames("responses"))
    with open_socket(relay, script.headers) as connection:
        create(connection)
        response_id = json.loads(connection.recv(10))["response"]["id"]
        connection.send(json.dumps({"type": "response.interrupt", "response_id": response_id}))
        *before, accepted, last = read_turn(connection)
        assert (accepted["type"], accepted["response_id"]) == ("response.interrupt.accepted", response_id)
        assert (Read([last]).stop, Read(before).arguments) == ("interrupted", "")
        assert script.asked[0].closed.wait(10)
        assert Read(turn(connection)).text == TEXT


def test_a_turn_can_ask_for_the_lite_header(relay, provider):
    script = provider.script(frames("responses"))
    with open_socket(relay, script.headers) as connection:
        turn(connection, client_metadata={"ws_request_header_x_openai_internal_codex_responses_lite": "true"})
        turn(connection)
    assert [asked.headers.get("x-openai-internal-codex-responses-lite") for asked in script.asked] == ["true", None]


def test_a_key_of_the_relays_own_is_never_forwarded(start_shared, provider):
    upstreams = {"a": provider.upstream(forward_auth=True)}
    relay = start_shared({"upstreams": upstreams, "clients": {"app": APP_KEY}, "policy": QUICK})
    script = provider.script(frames("responses"))
    for headers in (AS_APP, {"x-api-key": APP_KEY}, AS_APP | {"api-key": APP_KEY}):
        ask(relay, "responses", script, headers)
        relay.http.get("/v1/files", headers=headers | script.headers)
        with open_socket(relay, headers | script.headers) as connection:
            turn(connection)
    assert len(script.asked) == 9 and APP_KEY not in str(script.asked)
    ask(relay, "responses", script, {"x-api-key": APP_KEY, "authorization": "Bearer for-the-provider"})
    assert script.asked[-1].headers["authorization"] == "Bearer for-the-provider" and APP_KEY not in str(script.asked)


SPELLINGS = {
    "plain": KEY,
    "in a URL": quote(KEY, safe=""),
    "in a URL, lower case": quote(KEY, safe="").replace("%2F", "%2f").replace("%2B", "%2b").replace("%3D", "%3d"),
    "escaped": KEY.replace("/", "\\/"),
    "escaped by number": KEY.replace("+", "\\u002b").replace("=", "\\u003d"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_key_is_masked_however_it_is_spelled(relay, provider, spelling):
    message = f"Refused {SPELLINGS[spelling]} at the gate"
    replies = [
        http_error(400, message=message, x_why=message),
        Reply([f"<p>{message}</p>".encode()], status=400, headers={"content-type": "text/html"}),
        [*until(frames("chat"), "below"), stream_error("chat", message=message)],
    ]
    for reply in replies:
        response = ask(relay, "chat", provider.script(reply))
        assert "Refused [REDACTED] at the gate" in response.text
        everything = response.text + str(response.headers) + kept(relay, response)
        assert not any(piece in everything for piece in ("Zk4", "Lx7", "Jm3"))


ECHOES = {
    "validation": lambda body: json_reply({"detail": [{"loc": ["body"], "msg": "Field required", "input": body}]}, 422),
    "as JSON in the message": lambda body: http_error(400, message=f"Field required in {json.dumps(body)}"),
    "as Python prints it": lambda body: http_error(400, message=f"Field required [input_value={body!r}]"),
    "the words alone": lambda _: http_error(400, message=f"Field required near '{PROMPT}'"),
    "plain text": lambda body: Reply([f"Field required: {json.dumps(body)}".encode()], status=400, headers={}),
}


@pytest.mark.parametrize("echo", ECHOES)
@pytest.mark.parametrize("where", ["/v1/chat/completions", "/v1/embeddings"])
def test_an_echoed_prompt_reaches_the_client_and_is_kept_nowhere(relay, provider, echo, where):
    script = provider.script(lambda asked: ECHOES[echo](asked.json))
    response = relay.http.post(where, json=request("chat", prompt=PROMPT), headers=script.headers)
    assert "plover-nine" in response.text and "plover-nine" not in kept(relay, response)
    assert "Field required" in relay.row(response)["error"]["message"]


@pytest.mark.parametrize("dialect", WITH_TOOLS)
def test_nor_is_one_that_is_echoed_inside_a_stream(relay, provider, dialect):
    script = provider.script([*until(frames(dialect), "below"), stream_error(dialect, message=f"Bad input: {PROMPT}")])
    assert "plover-nine" not in kept(relay, ask(relay, dialect, script, prompt=PROMPT))
