"""A request means the same in the provider's dialect, or is refused by name."""

import json

import pytest
from hypothesis import given, settings

from tests.kit.provider import http_error
from tests.kit.streams import TEXT, Read, ask, frames, path, request
from tests.translation.conftest import DIRECTIONS, each_direction
from tests.translation.conversations import PICTURE, SCHEMA, conversations, part, steps_in, tool, written

LIMIT = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}
ONE_CALL = [("user", "When?"), ("call", "look_up", {"port": "Bodø"}), ("result", 0, "At six.")]


@pytest.fixture(scope="module")
def sent(relay, provider):
    """The body that the provider gets."""

    def sent(client, spoken, **fields):
        script = provider.script(frames(spoken))
        response = ask(relay, client, script, **fields | {"model": spoken})
        assert response.status_code == 200, response.text
        return script.asked[0].json

    return sent


def history(body):
    """Without the cache mark, which moves to the end at each turn."""
    text = json.dumps(body.get("messages") or body["input"])
    return json.loads(text, object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"})


@each_direction
@settings(max_examples=12)
@given(turns=conversations())
def test_a_request_keeps_its_meaning_there_and_back_and_a_later_turn_only_appends(sent, client, spoken, turns):
    bodies = [sent(client, spoken, **written(client, steps)) for steps in turns]
    assert [*map(steps_in, bodies)] == turns
    assert steps_in(sent(spoken, client, **bodies[-1])) == turns[-1]
    last = bodies[-1]
    for earlier in bodies:
        assert history(last)[: len(history(earlier))] == history(earlier)
        assert all(earlier.get(field) == last.get(field) for field in ("tools", "system", "instructions"))


@pytest.mark.parametrize("dialect", LIMIT)
def test_a_request_in_a_dialect_that_is_spoken_is_left_alone(relay, provider, dialect):
    fields = request(dialect, dialect, stream_options={"include_usage": True}, never_heard_of=1.5)
    body, script = json.dumps(fields, indent=3).encode(), provider.script(frames(dialect))
    relay.http.post(path(dialect), content=body, headers=script.headers)
    assert script.asked[0].body == body


def forced(dialect):
    named = {"name": "look_up"}
    choice = {"type": "function", **({"function": named} if dialect == "chat" else named)}
    if dialect == "messages":
        return {"tool_choice": {"type": "tool", **named, "disable_parallel_tool_use": True}}
    return {"tool_choice": choice, "parallel_tool_calls": False}


def structured(dialect):
    named = {"name": "tide", "schema": SCHEMA}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "responses": {"text": {"format": {"type": "json_schema", **named}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    }[dialect]


@each_direction
def test_settings_cross_and_what_does_not_matter_is_dropped(sent, client, spoken):
    fields = {LIMIT[client]: 300, "temperature": 0.5, "tools": [tool(client, "look_up")], **forced(client)}
    body = sent(client, spoken, **fields, metadata={"user_id": "u"}, service_tier="auto", never_heard_of=1)
    strictness = {"strict": False} if spoken == "responses" else {}
    assert (body[LIMIT[spoken]], body["temperature"]) == (300, 0.5)
    assert body["tools"] == [tool(spoken, "look_up") | strictness] and forced(spoken).items() <= body.items()
    assert not body.keys() & {"metadata", "service_tier", "never_heard_of"}
    (field,) = structured(spoken)
    holder = sent(client, spoken, **structured(client))[field]
    assert (holder.get("json_schema") or holder["format"])["schema"] == SCHEMA


@each_direction
def test_the_provider_gets_its_own_path_and_headers(relay, provider, client, spoken):
    script = provider.script(frames(spoken))
    own = {"anthropic-version": "2023-06-01", "anthropic-beta": "x"} if client == "messages" else {}
    relay.http.post(f"{path(client)}?beta=true", json=request(client, spoken), headers=script.headers | own)
    (asked,) = script.asked
    assert asked.path == f"/{spoken}{path(spoken)}"
    if spoken == "messages":
        assert asked.headers["x-api-key"] == "key-for-messages" and asked.headers["anthropic-version"]
        assert asked.json["max_tokens"] == 32_000 and "cache_control" in asked.json["messages"][-1]["content"][-1]
    else:
        assert asked.headers["authorization"] == f"Bearer key-for-{spoken}" and "anthropic" not in str(asked.headers)
        assert asked.json["store"] is False if spoken == "responses" else asked.json["stream_options"]["include_usage"]


@pytest.mark.parametrize(("client", "spoken"), [each for each in DIRECTIONS if each[0] != "chat"])
def test_an_image_in_a_result_stays_an_image(sent, client, spoken):
    content = [part(client, "user", "At six."), part(client, "image", PICTURE)]
    fields = json.loads(json.dumps(written(client, ONE_CALL)).replace('"At six."', json.dumps(content)))
    steps = steps_in(sent(client, spoken, **fields))
    assert (steps[:2], steps[-1]) == (ONE_CALL[:2], ("image", PICTURE)) and "At six." in steps[2][2]


@each_direction
def test_ids_and_names_that_the_provider_would_refuse_are_respelled_and_restored(relay, provider, client, spoken):
    def calls_the_first_tool(asked):
        offered = asked.json["tools"][0]
        return frames(spoken, "", calls=[(offered.get("function", offered)["name"], "{}")])

    name, script = "harbour.tides/" + "x" * 130, provider.script(calls_the_first_tool)
    text = json.dumps(written(client, ONE_CALL)).replace("look_up", name).replace("call_0", "tool:" + "9" * 70)
    assert Read.of(ask(relay, client, script, model=spoken, **json.loads(text)).content).calls == [(name, {})]
    assert steps_in(script.asked[0].json)[2] == ONE_CALL[2]


UNTRANSLATABLE = [
    ("chat", "n", 2),
    ("chat", "logprobs", True),
    ("chat", "logit_bias", {"1": 5}),
    ("chat", "audio", {"voice": "alloy", "format": "wav"}),
    ("chat", "web_search_options", {"search_context_size": "low"}),
    ("responses", "previous_response_id", "resp_1"),
    ("responses", "conversation", "conv_1"),
    ("responses", "background", True),
    ("messages", "container", "container_1"),
    ("messages", "mcp_servers", [{"type": "url", "name": "tides", "url": "https://example.com"}]),
]


@pytest.mark.parametrize(("client", "field", "value"), UNTRANSLATABLE, ids=[each[1] for each in UNTRANSLATABLE])
def test_what_the_answer_depends_on_is_refused_by_name_unless_a_target_can_take_it(
    relay, provider, client, field, value
):
    script, spoken = provider.script(http_error(418)), "chat" if client == "messages" else "messages"
    refused = ask(relay, client, script, model=spoken, **{field: value})
    assert (refused.status_code, script.asked) == (400, []) and field in refused.json()["error"]["message"]
    ask(relay, client, script, model=f"{spoken}+{client}", **{field: value})
    assert [asked.upstream for asked in script.asked] == [client]


def test_a_value_that_asks_for_nothing_is_not_refused(sent):
    assert steps_in(sent("chat", "messages", n=1, logprobs=False, logit_bias=None, audio=None)) == [("user", "hi")]


@pytest.mark.parametrize(
    ("spoken", "complaint", "is_mended"),
    [
        ("chat", "Use 'max_completion_tokens' instead of 'max_tokens'.", lambda body: "max_completion_tokens" in body),
        ("chat", "max_tokens must be at most 4096", lambda body: body["max_tokens"] == 4096),
        ("responses", "Unsupported parameter: 'temperature'", lambda body: "temperature" not in body),
    ],
    ids=["rename", "lower", "drop"],
)
def test_a_refused_setting_is_mended_and_remembered_for_the_model(
    relay, provider, spoken, complaint, is_mended, request
):
    script = provider.script(
        lambda asked: frames(spoken) if is_mended(asked.json) else http_error(400, message=complaint)
    )
    for model in ("a", "a", "b"):
        fields = {"model": f"{spoken}-{request.node.name}-{model}", "max_tokens": 32_000, "temperature": 0.5}
        assert Read.of(ask(relay, "messages", script, **fields).content).text == TEXT
    assert [is_mended(asked.json) for asked in script.asked] == [False, True, True, False, True]


def test_tokens_are_counted_here_for_a_provider_that_cannot(relay, provider):
    script, body = provider.script(http_error(404)), request("messages", "chat", "tide " * 1000)
    counted = relay.http.post("/v1/messages/count_tokens", json=body, headers=script.headers).json()
    assert 700 < counted["input_tokens"] < 2000 and not script.asked


@pytest.mark.parametrize("spoken", ["chat", "messages"])
def test_free_form_and_namespaced_tools_come_back_as_codex_runs_them(relay, provider, spoken):
    def calls_both(asked):
        custom, inner = (each.get("function", each) for each in asked.json["tools"])
        (only_field,) = (custom.get("parameters") or custom["input_schema"])["properties"]
        return frames(spoken, "", calls=[(custom["name"], json.dumps({only_field: '+ "{\n'})), (inner["name"], "{}")])

    space = {"type": "namespace", "name": "harbour", "description": "Ports.", "tools": [tool("responses", "look_up")]}
    tools = [{"type": "custom", "name": "apply_patch", "format": {"type": "text"}}, space, {"type": "web_search"}]
    events = Read.of(ask(relay, "responses", provider.script(calls_both), model=spoken, tools=tools).content).events
    patch, call = (event["item"] for event in events if event["type"] == "response.output_item.done")
    assert (patch["type"], patch["name"], patch["input"]) == ("custom_tool_call", "apply_patch", '+ "{\n')
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "harbour", "look_up")


@pytest.mark.parametrize("kind", ["search_result", "tool_result"])
def test_blocks_that_nest_further_than_the_api_allows_are_refused(relay, provider, kind):
    script, inner = provider.script(http_error(418)), {"type": kind, "content": [{"type": "text", "text": "Six."}]}
    messages = [{"role": "user", "content": [{"type": kind, "content": [inner]}]}]
    refused = ask(relay, "messages", script, model="chat", messages=messages)
    assert (refused.status_code, script.asked) == (400, []) and kind in refused.json()["error"]["message"]
