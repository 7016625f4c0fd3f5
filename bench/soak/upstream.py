"""The soak's keys and routes, and the upstream for what `relay faults` does not play."""

import json
import re
import secrets
import string

from bench.kit import payloads
from bench.kit.sockets import STREAM_HEAD, Upstream, chunks, http_reply, stream_reply
from relay.wire.jsonx import dumps
from tests.kit import streams

TIMEOUT = 4
# Nothing else is a long run of capitals, so a leak is quick to find. Nor does it look like a key to the masker.
KEYS = {
    name: "".join(secrets.choice(string.ascii_uppercase) for _ in range(40))
    for name in ("provider", "admin", "ann", "bob", "stranger")
}
CLIENTS = ("ann", "bob")
# The model name that `relay faults` reads must choose the route too, so each policy has a length of answer.
POLICY_BY_WORDS = {
    20: {"max_continuations": 0},
    21: {},
    22: {"delivery": "whole"},
    23: {"tool_calls": "stream", "cut_terminal": "incomplete"},
    24: {"hedge_after": 0.002},
}
FOLDED_WORDS = 25
SPOKEN_BY_WORDS = {26: "chat", 27: "responses", 28: "messages"}  # each fails over to the next of them
ECHOES = ("http", "text", "frame", "terminal", "part")
FLOOD = b"".join(streams.frames("chat", "x" * 4000 * 2000, split=lambda text: re.findall(".{4000}", text)))
EMBEDDINGS = dumps(payloads.embeddings(1)[1])
_REPLIES = {"flood": stream_reply([FLOOD]), "embed": http_reply(EMBEDDINGS)}
_CAPITALS = re.compile(rb"[A-Z]{12,}")


def leaks(output):
    """Whether twelve characters in a row of any key are in it."""
    runs = (run.decode() for run in _CAPITALS.findall(output))
    return any(run[at : at + 12] in key for run in runs for at in range(len(run) - 11) for key in KEYS.values())


def config(faults, own: Upstream):
    def route(model, *upstreams, **policy):
        return {"model": model, "targets": [{"upstream": name} for name in upstreams], "policy": policy}

    faulty = {"base_url": f"{faults.url}/v1", "api_key": KEYS["provider"]}
    spoken = [*SPOKEN_BY_WORDS.values()]
    timeouts = {"idle_timeout": TIMEOUT, "progress_timeout": TIMEOUT, "terminal_grace": 0.3, "keepalive": TIMEOUT / 2}
    return {
        "upstreams": {
            "a": faulty,
            "b": {**faulty, "prefill": "trailing"},
            "streams": {**faulty, "stream_only": True},
            **{dialect: {**faulty, "speaks": [dialect]} for dialect in spoken},
            "own": own.settings(api_key=KEYS["provider"]),
            "forwarded": own.settings(forward_auth=True),
        },
        "routes": [
            *(route(f"*words={words}", "a", "b", **policy) for words, policy in POLICY_BY_WORDS.items()),
            route(f"*words={FOLDED_WORDS}", "streams"),
            *(route(f"*words={words}", spoken[at], spoken[at - 2]) for at, words in enumerate(SPOKEN_BY_WORDS)),
            route("*:forwarded", "forwarded"),
            route("*", "own"),
        ],
        "policy": {**timeouts, "backoff": 0.01, "cooldown": 0.5, "max_attempts": 2},
        "prices": {"*": {"input": 3, "output": 15}},
        "limits": {"request_timeout": TIMEOUT},
        "clients": {name: KEYS[name] for name in CLIENTS},
        "admin_key": KEYS["admin"],
    }


def answer(request, transport):
    kind = json.loads(request.body)["model"].partition(":")[0]
    if kind == "embed-cut":
        transport.write(STREAM_HEAD + chunks([EMBEDDINGS[:1000]]))
        transport.close()
    else:
        transport.write(_REPLIES.get(kind) or _echo(kind, request))


def _echo(kind, request):
    """An error that quotes the key that it was sent."""
    key = (request.headers.get("authorization") or request.headers["x-api-key"]).split()[-1]
    error = {"message": f"Wrong key {key[5:25] if kind == 'part' else key}.", "code": key, "type": "server_error"}
    if kind == "text":
        return http_reply(error["message"].encode(), 500, {"content-type": "text/plain"})
    if kind in ("http", "part"):
        return http_reply(dumps({"error": error}), 401, {"x-request-id": key})
    dialect = next(name for name in streams.DIALECTS if request.path.endswith(streams.path(name)))
    last = {"error": error}
    if kind == "terminal" and dialect == "responses":
        last = {"type": "response.failed", "response": {"status": "failed", "error": error, "output": []}}
    return stream_reply([*streams.until(payloads.answer(dialect, 3), " w1"), streams.frame(last)])
