"""Requests and answers that are rare, but real."""

import json

import pytest

from tests.kit.provider import json_reply
from tests.kit.streams import TEXT, Read, ask, chunk, conversation, frames, track, until
from tests.translation.conversations import tool

USER = {"role": "user", "content": "When?"}


@pytest.fixture(scope="module")
def sent(relay, provider):
    def sent(client, spoken, **fields):
        script = provider.script(frames(spoken))
        response = ask(relay, client, script, model=spoken, **fields)
        assert response.status_code == 200, response.text
        return script.asked[0].json

    return sent


def call(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "look_up", "arguments": "{}"}


def output(call_id, text):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def test_what_anthropics_own_tools_found_is_told_as_text(sent):
    page = {"type": "web_search_result", "title": "Tide tables", "encrypted_content": "c2VjcmV0"}
    blocks = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [page]},
        {"type": "text", "text": "At six."},
    ]
    _, told, _ = sent("messages", "chat", messages=[USER, {"role": "assistant", "content": blocks}, USER])["messages"]
    assert "Tide tables" in told["content"] and told["content"].endswith("At six.")
    assert "c2VjcmV0" not in told["content"] and "tool_calls" not in told


def test_what_openais_own_tools_found_is_told_and_a_search_for_tools_adds_them(sent):
    items = [
        {"type": "tool_search_call", "execution": "server", "call_id": None, "arguments": {}},
        {"type": "tool_search_output", "execution": "server", "call_id": None, "tools": [tool("responses", "look_up")]},
        {"type": "mcp_call", "id": "mcp_1", "name": "tides", "arguments": "{}", "output": "At six."},
    ]
    body = sent("responses", "chat", input=[USER, *items, USER])
    assert [role for role, _ in conversation(body)] == ["user", "assistant", "user"]
    assert "At six." in body["messages"][1]["content"] and body["tools"] == [tool("chat", "look_up")]


def test_a_tool_that_is_added_in_mid_conversation_is_offered(sent):
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("messages", "look_up")}}
    body = sent("messages", "chat", messages=[USER, {"role": "system", "content": [added]}])
    assert body["tools"] == [tool("chat", "look_up")]


def test_a_late_result_joins_its_call_and_one_without_a_call_is_told(sent):
    items = [USER, call("a"), call("b"), output("a", "A"), call("c"), output("b", "B"), output("b", "Again")]
    messages = sent("responses", "chat", input=items)["messages"]
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    assert (results["a"], results["b"], "no result" in results["c"]) == ("A", "B", True)
    assert messages[-1]["role"] == "user" and messages[-1]["content"].endswith("Again")


@pytest.mark.parametrize("streams", [True, False])
def test_legacy_functions_are_answered_in_their_own_shape(relay, provider, streams):
    script = provider.script(frames("messages", "", calls=[("look_up", '{"port":"Bodø"}'), ("look_up", "{}")]))
    fields = {"functions": [tool("chat", "look_up")["function"]], "function_call": {"name": "look_up"}}
    response = ask(relay, "chat", script, model="messages", stream=streams, **fields)
    choices = [each["choices"][0] for each in (Read.of(response.content).events if streams else [response.json()])]
    said = [each.get("delta") or each.get("message") or {} for each in choices]
    assert [each["function_call"] for each in said if "function_call" in each] == [
        {"name": "look_up", "arguments": '{"port":"Bodø"}'}
    ]
    assert choices[-1]["finish_reason"] == "function_call"
    assert script.asked[0].json["tool_choice"] == {"type": "tool", "name": "look_up", "disable_parallel_tool_use": True}


def test_a_union_at_a_schemas_root_keeps_every_branch(sent):
    def branch(kind, field):
        return {"properties": {"kind": {"const": kind}, field: {"type": "string"}}, "required": ["kind", field]}

    schema = {"$defs": {"Port": branch("port", "name")}, "oneOf": [{"$ref": "#/$defs/Port"}, branch("buoy", "number")]}
    (offered,) = sent("responses", "messages", tools=[{"type": "function", "name": "f", "parameters": schema}])["tools"]
    merged = offered["input_schema"]
    assert (merged["type"], {*merged["properties"]}, merged["required"]) == ("object", {"kind", "name", "number"}, [])
    assert {each["const"] for each in merged["properties"]["kind"]["anyOf"]} == {"port", "buoy"}


def test_two_tools_that_would_share_a_name_both_work(relay, provider):
    def calls_both(asked):
        return frames("chat", "", calls=[(each["function"]["name"], "{}") for each in asked.json["tools"]])

    space = {"type": "namespace", "name": "sea", "description": "Norway only.", "tools": [tool("responses", "tide")]}
    script = provider.script(calls_both)
    response = ask(relay, "responses", script, model="chat", tools=[tool("responses", "sea__tide"), space, space])
    items = Read.of(response.content).events[-1]["response"]["output"]
    assert [(item.get("namespace"), item["name"]) for item in items] == [(None, "sea__tide"), ("sea", "tide")]
    assert b"Norway only." in script.asked[0].body


def test_a_choice_of_tool_goes_with_the_tools(sent):
    assert "tool_choice" not in sent("responses", "chat", tools=[], tool_choice={"type": "function", "name": "f"})


def test_a_blank_stop_is_applied_by_the_relay_for_anthropic(relay, provider):
    script = provider.script(frames("messages", "One line.\nAnother."))
    assert Read.of(ask(relay, "chat", script, model="messages", stop=["\n", "END"]).content).text == "One line."
    assert script.asked[0].json["stop_sequences"] == ["END"]


def test_responses_gets_an_input_and_the_word_json_in_it(sent):
    system = {"role": "system", "content": "Answer in JSON."}
    assert conversation(sent("chat", "responses", messages=[system])) == [("developer", "Answer in JSON.")]
    body = sent("chat", "responses", messages=[system, USER], response_format={"type": "json_object"})
    assert "JSON" in json.dumps(body["input"])


def test_a_text_file_arrives_as_text(sent):
    file = {"type": "input_file", "filename": "tides.csv", "file_data": "data:text/csv;base64,NiwxOA=="}
    body = sent("responses", "chat", input=[{"role": "user", "content": [file]}])
    assert body["messages"] == [{"role": "user", "content": "tides.csv\n6,18"}]


def test_no_limit_may_be_spelled_minus_one(sent):
    assert sent("chat", "messages", max_tokens=-1)["max_tokens"] == 32_000


@pytest.mark.parametrize(("arguments", "given"), [("null", {}), ("[1]", {"INVALID_JSON": "[1]"})])
def test_a_messages_client_always_gets_an_object(arguments, given):
    fragment = {"index": 0, "id": "a", "function": {"name": "f", "arguments": arguments}}
    tracked = track("chat", chunk({"tool_calls": [fragment]}), chunk(reason="tool_calls"), client_dialect="messages")
    assert Read.of(tracked.received).calls == [("f", given)]


def test_a_free_form_call_that_nobody_offered_is_not_taken_for_a_cut():
    fragment = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "run", "input": "ls"}}
    tracked = track("chat", chunk({"tool_calls": [fragment]}), chunk(reason="tool_calls"), client_dialect="messages")
    assert (tracked.verdict.outcome, Read.of(tracked.received).calls) == ("completed", [("run", {"input": "ls"})])


def test_content_that_came_as_a_json_value_is_text():
    tracked = track("chat", chunk({"content": {"hour": 6}}), chunk(reason="stop"), client_dialect="messages")
    assert Read.of(tracked.received).text == '{"hour":6}'


def test_text_that_a_limit_cut_is_an_incomplete_item():
    events = Read.of(track("chat", *frames("chat", TEXT, at_limit=True), client_dialect="responses").received).events
    assert events[-2]["item"]["status"] == "incomplete" and [events[-2]["item"]] == events[-1]["response"]["output"]


def test_allowed_tools_are_all_that_the_model_may_call(sent):
    def allowing(mode):
        choice = {"type": "allowed_tools", "mode": mode, "tools": [{"type": "function", "name": "b"}]}
        body = sent("responses", "messages", tools=[tool("responses", name) for name in "ab"], tool_choice=choice)
        return [each["name"] for each in body["tools"]], body["tool_choice"]

    assert allowing("auto") == (["b"], {"type": "auto"})
    assert allowing("required") == (["a", "b"], {"type": "tool", "name": "b"})


def test_a_count_of_tokens_does_not_carry_another_providers_reasoning(relay, provider):
    answer = ask(relay, "messages", provider.script(frames("chat", thought="Two tides.")), model="chat", stream=False)
    thinking, text = answer.json()["content"]
    script = provider.script(json_reply({"input_tokens": 9}))
    body = {"model": "messages", "messages": [USER, {"role": "assistant", "content": [thinking, text]}, USER]}
    assert relay.http.post("/v1/messages/count_tokens", json=body, headers=script.headers).json() == {"input_tokens": 9}
    assert script.asked[0].json["messages"][1]["content"] == [text]


def test_stops_too_long_to_look_for_are_refused(relay, provider):
    response = ask(relay, "chat", provider.script(frames("responses")), model="responses", stop="ab" * 50_000)
    assert response.status_code == 400 and "stop" in response.json()["error"]["message"]


@pytest.mark.parametrize("spoken", ["chat", "messages"])
def test_codex_searches_for_tools_and_hears_from_its_agents(relay, provider, spoken):
    search = {"type": "tool_search", "execution": "client", "parameters": {"properties": {"query": {}}}}
    script = provider.script(frames(spoken, "", calls=[("tool_search", '{"query":"tides"}')]), frames(spoken))
    (item,) = ask(relay, "responses", script, model=spoken, tools=[search], stream=False).json()["output"]
    assert (item["type"], item["execution"], item["arguments"]) == ("tool_search_call", "client", {"query": "tides"})
    found = {"type": "tool_search_output", "call_id": item["call_id"], "tools": [tool("responses", "look_up")]}
    report = {"type": "agent_message", "content": [{"type": "encrypted_content", "encrypted_content": "Try Bodø."}]}
    ask(relay, "responses", script, model=spoken, tools=[search], input=[USER, item, found, report])
    body = script.asked[1].json
    assert [each.get("function", each)["name"] for each in body["tools"]] == ["tool_search", "look_up"]
    assert "look_up" in json.dumps(body["messages"][2]) and conversation(body)[-1] == ("user", "Try Bodø.")


@pytest.mark.parametrize(("model", "asked"), [("chat twice", 2), ("chat+responses", 1)])
def test_a_search_tool_that_no_provider_gets_does_not_rule_out_a_continuation(relay, provider, model, asked):
    script = provider.script(until(frames("chat"), "below"), frames("chat"))
    tools = [{"type": "web_search"}, tool("responses", "look_up")]
    seen = Read.of(ask(relay, "responses", script, model=model, tools=tools, store=False).content)
    assert (len(script.asked), seen.text == TEXT) == (asked, asked == 2)
