"""A stored response or conversation is its maker's alone, though all clients share the provider's account."""

import json
from itertools import product

from tests.gateway.test_access import bearer
from tests.kit.processes import Relay
from tests.kit.provider import json_reply
from tests.kit.sockets import open_socket, turn
from tests.kit.streams import ask, frames, whole

RESPONSE, CONVERSATION = "resp_0123456789abcdef", "conv_0123456789abcdef"
ANSWER = whole("responses", tag="fedcba9876543210")
USES = [
    *((method, f"/v1/responses/{RESPONSE}", None) for method in ("GET", "DELETE")),
    *(("GET", f"/v1/responses/{RESPONSE}{end}", None) for end in ("/input_items", "?stream=true", ";a", "%20", "/x")),
    ("GET", f"/openai/v1//Responses/%72{RESPONSE[1:]}", None),
    ("POST", f"/v1/responses/{RESPONSE}/cancel", {}),
    *((method, f"/v1/conversations/{CONVERSATION}", None) for method in ("GET", "POST", "DELETE")),
    ("POST", f"/v1/conversations/{CONVERSATION}/items", {"items": []}),
    ("GET", f"/v1/conversations/{CONVERSATION}/items/msg_1", None),
    *(
        ("POST", f"/v1/responses{end}", {"model": "m", "input": "hi", **naming})
        for end in ("", "/compact", "/input_tokens")
        for naming in (
            {"previous_response_id": RESPONSE},
            {"conversation": CONVERSATION},
            {"conversation": {"id": CONVERSATION}},
        )
    ),
]


def only_the_owner_can_use_them(relay, provider):
    for client, status in (("stranger", 404), ("owner", 200)):
        script = provider.script(json_reply(ANSWER))
        headers = {**script.headers, **bearer(client)}
        for method, where, body in USES:
            assert relay.http.request(method, where, json=body, headers=headers).status_code == status, (where, body)
        with open_socket(relay, headers) as socket:
            for naming in ({"previous_response_id": RESPONSE}, {"conversation": CONVERSATION}):
                assert turn(socket, store=True, **naming)[-1].get("status", 200) == status
        assert bool(script.asked) == (client == "owner")


def test_only_the_owner_can_use_them_also_after_a_restart(tmp_path, provider):
    clients = {"owner": {"keys": ["owner"], "models": ["m"]}, "stranger": "stranger"}
    config = {"upstreams": {"a": provider.upstream()}, "clients": clients}
    with Relay(tmp_path, config) as relay:
        streamed = provider.script(frames("responses", tag=RESPONSE.removeprefix("resp_")))
        assert RESPONSE in ask(relay, "responses", streamed, bearer("owner"), store=True).text
        made = provider.script(json_reply({"metadata": {"id": "conv_other", "note": "x" * 20_000}, "id": CONVERSATION}))
        assert relay.http.post("/v1/conversations", json={}, headers={**made.headers, **bearer("owner")}).is_success
        only_the_owner_can_use_them(relay, provider)
        twice = json.dumps({"model": "m", "previous_response_id": RESPONSE})[:-1] + ', "previous_response_id": "x"}'
        padded = f'{{"conversation":{{"id":"{CONVERSATION}","x":{"[ " * 60_000}{"] " * 60_000}}}}}'
        for end, body in product(("", "/compact", "/input_tokens"), (twice, padded)):
            assert relay.http.post(f"/v1/responses{end}", content=body, headers=bearer("stranger")).status_code == 400
    with Relay(tmp_path, config) as relay:
        only_the_owner_can_use_them(relay, provider)
