"""Answers for property tests, in no dialect."""

from dataclasses import dataclass

from hypothesis import strategies as st

from tests.kit.answers import dumps, whole

_AWKWARD = ["tide", " ", "\n\n", '"', "\\", "{", "]", "世界", "🌊", "\u2028", "data: ", "[DONE]", "error"]
WORDS = st.lists(st.sampled_from(_AWKWARD), max_size=6).map(lambda pieces: "".join(["a", *pieces]))
_VALUES = WORDS | st.integers(-9, 10**20) | st.booleans() | st.none() | st.lists(WORDS, max_size=2)
CALLS = st.tuples(
    st.sampled_from(["look_up", "write_file"]), st.dictionaries(st.sampled_from(["port", "type", "é"]), _VALUES)
)


@dataclass
class Said:
    text: str
    thought: str
    calls: list

    @property
    def content(self):
        return self.text, self.thought, self.calls

    def whole(self, dialect):
        calls = [(name, dumps(arguments)) for name, arguments in self.calls]
        return whole(dialect, self.text, calls=calls, thought=self.thought)


ANSWERS = st.builds(Said, st.just("") | WORDS, st.just("") | WORDS, st.lists(CALLS, max_size=3)).filter(
    lambda said: said.text or said.calls
)


def pieces_of(size):
    return lambda text: [text[at : at + size] for at in range(0, len(text), size)]
