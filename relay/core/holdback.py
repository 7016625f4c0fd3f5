"""Which frames the client may have yet. Frames leave in the order they came, so a healthy stream keeps its bytes."""

from relay.core.facts import CALL, OUTPUT, RUNS, Call

FINAL = 1 << 16  # the tracker's mark on a frame that would make the answer look finished


class Holdback:
    """Two things hold a frame back.

    Until the *commit*, nothing leaves, so the attempt can be thrown away unseen. From the *gate*, which is the first
    frame of a call or of the ending, nothing leaves until the verdict.
    """

    __slots__ = ("_gates", "_shows", "calls_left", "committed", "flowing", "gate", "held", "ready", "size", "touched")

    def __init__(self, *, whole: bool, stream_calls: bool) -> None:
        self._gates = FINAL | (RUNS if stream_calls else CALL)
        self._shows = 0 if whole else OUTPUT | CALL
        self.committed = False
        self.flowing = False  # committed, with no gate: the tracker may put plain frames straight into `ready`
        self.gate: int | None = None
        self.held: list[bytes] = []
        self.size = 0
        self.touched: dict[int, list[Call | None]] = {}  # by position in `held`
        self.calls_left = False  # part of a call has left
        self.ready: list[bytes] = []

    def add(self, frame: bytes, meaning: int, touched: list[Call | None]) -> None:
        if meaning & CALL:
            self.touched[len(self.held)] = touched
        if self.gate is None and meaning & self._gates:
            self.gate, self.flowing = len(self.held), False
        self.held.append(frame)
        self.size += len(frame)
        if self.gate is None and (self.committed or meaning & self._shows):
            self.commit()

    def commit(self) -> None:
        """Releases everything before the gate."""
        self.committed, self.flowing = True, self.gate is None
        if self.gate is None:
            self.calls_left = self.calls_left or bool(self.touched)
            self.ready += self.take()
        elif gate := self.gate:
            self.calls_left = self.calls_left or any(position < gate for position in self.touched)
            self.touched = {position - gate: calls for position, calls in self.touched.items() if position >= gate}
            self.ready += self.held[:gate]
            self.size -= sum(map(len, self.held[:gate]))
            self.held, self.gate = self.held[gate:], 0

    def take(self) -> list[bytes]:
        held, self.held, self.touched, self.size = self.held, [], {}, 0
        return held
