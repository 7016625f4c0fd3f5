"""What a client makes of an answer, independent of the relay's own decoders."""

import json
from dataclasses import dataclass

from tests.kit.answers import stream_of


@dataclass
class Read:
    events: list

    @classmethod
    def of(cls, body):
        lines = (line[5:].strip() for line in body.split(b"\n") if line.startswith(b"data:"))
        return cls([json.loads(line) for line in lines if line != b"[DONE]"])

    @classmethod
    def of_document(cls, dialect, document):
        return cls.of(b"".join(stream_of(dialect, document)))

    @property
    def _choices(self):
        return [choice for event in self.events for choice in event.get("choices") or ()]

    @property
    def _chat_deltas(self):
        return [choice.get("delta") or {} for choice in self._choices]

    def _typed(self, kind, field):
        return [event[field] for event in self.events if event.get("type") == kind]

    def _block_deltas(self, field):
        return [delta.get(field, "") for delta in self._typed("content_block_delta", "delta")]

    @property
    def text(self):
        pieces = [choice.get("text") or choice.get("delta", {}).get("content") or "" for choice in self._choices]
        return "".join(pieces + self._typed("response.output_text.delta", "delta") + self._block_deltas("text"))

    @property
    def reasoning(self):
        plain = [delta.get("reasoning_content") or delta.get("reasoning") or "" for delta in self._chat_deltas]
        details = [each.get("text") or "" for delta in self._chat_deltas for each in delta.get("reasoning_details", ())]
        summaries = self._typed("response.reasoning_summary_text.delta", "delta")
        return "".join([*(plain if any(plain) else details), *summaries, *self._block_deltas("thinking")])

    @property
    def arguments(self):
        """Every fragment of arguments, whether or not its call was finished."""
        calls = [call for delta in self._chat_deltas for call in delta.get("tool_calls") or ()]
        pieces = [call["function"].get("arguments", "") for call in calls]
        pieces += self._typed("response.function_call_arguments.delta", "delta")
        return "".join(pieces + self._block_deltas("partial_json"))

    @property
    def calls(self):
        """The name and the parsed arguments of each function call."""
        found = {}
        for choice in self._choices:
            for call in (choice.get("delta") or {}).get("tool_calls") or ():
                entry = found.setdefault((choice["index"], call["index"]), [call["function"].get("name"), ""])
                entry[1] += call["function"].get("arguments") or ""
        for at, event in enumerate(self.events):
            item, block = event.get("item", {}), event.get("content_block", {})
            if event.get("type") == "response.output_item.done" and item["type"] == "function_call":
                found[at] = [item["name"], item["arguments"]]
            elif block.get("type") == "tool_use":
                found[event["index"]] = [block["name"], ""]
            elif event.get("type") == "content_block_delta" and event["index"] in found:
                found[event["index"]][1] += event["delta"]["partial_json"]
        return [(name, json.loads(arguments or "{}")) for name, arguments in found.values()]

    @property
    def content(self):
        return self.text, self.reasoning, self.calls

    @property
    def stop(self):
        """The last reason given, in the dialect's own word."""
        reasons = [choice.get("finish_reason") for choice in self._choices]
        reasons += [delta["stop_reason"] for delta in self._typed("message_delta", "delta")]
        reasons += [response["status"] for response in self._typed("response.completed", "response")]
        reasons += [each["incomplete_details"]["reason"] for each in self._typed("response.incomplete", "response")]
        return next(filter(None, reversed(reasons)), None)

    @property
    def tokens(self):
        """All input, cached or not, and all output."""
        usage = {}
        for event in self.events:
            usage |= (event.get("response") or event.get("message") or event).get("usage") or {}
        read = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return sum(usage.get(name) or 0 for name in read), usage.get("completion_tokens", usage.get("output_tokens"))

    @property
    def terminals(self):
        found = []
        for event in self.events:
            if event.get("error"):
                found.append("error")
            elif event.get("type") in ("response.completed", "response.incomplete", "message_stop") or any(
                choice.get("finish_reason") for choice in event.get("choices", ())
            ):
                found.append("finished")
        return found

    @property
    def error(self):
        return self.events[-1]["error"]


def assert_one_answer(dialect, content):
    """What a stream helper needs: one id, positions without gaps, and a last snapshot that holds everything."""
    events = Read.of(content).events
    kinds = [event.get("type") for event in events]
    if dialect == "chat":
        assert len({event["id"] for event in events}) == 1
        indexes = {call["index"] for delta in Read(events)._chat_deltas for call in delta.get("tool_calls") or ()}
        assert indexes == set(range(len(indexes)))
    elif dialect == "messages":
        steps = [(each["type"], each["index"]) for each in events if each["type"].endswith(("k_start", "k_stop"))]
        assert steps == [(f"content_block_{step}", n) for n in range(len(steps) // 2) for step in ("start", "stop")]
        assert kinds.count("message_start") == 1
    else:
        output = events[-1]["response"]["output"]
        added = [event["output_index"] for event in events if event["type"].endswith("item.added")]
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert added == list(range(len(output)))
        assert [event["item"] for event in events if event["type"].endswith("item.done")] == output
        assert "".join(part.get("text", "") for part in parts) == Read(events).text
        assert kinds.count("response.created") == 1 and events[-1]["response"]["id"] == events[0]["response"]["id"]
