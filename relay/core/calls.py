"""Which tool calls of a finished answer may reach the client."""

from collections.abc import Sequence
from dataclasses import replace

from relay.core import reasons
from relay.model.answer import Call, Event, PartEvent, Stop, Stopped


def is_whole(call: Call) -> bool:
    """Arguments that are complete but wrong pass: agents hand the parse error back to the model."""
    if not (call.finished and call.name) or call.flagged:
        return False
    return call.form != "function" or call.arguments.one_set() is not None


def has_begun(call: Call) -> bool:
    return call.form != "function" or bool(call.arguments.text.strip(" \t\r\n{}"))


def cut_by_limit(calls: Sequence[Call], stops: dict[int, Stopped]) -> set[Call]:
    """`stops` has the choices that stopped short. A last call may look whole only because it had hardly begun."""
    cut = set()
    for choice, stop in stops.items():
        own = [call for call in calls if call.choice == choice]
        cut |= {call for call in own if not is_whole(call) or reasons.VOIDS_CALLS in (stop.reason, stop.cause)}
        if own and (own[-1].doubtful or not has_begun(own[-1])):
            cut.add(own[-1])
    return cut


def without(events: list[Event], calls: set[Call], stops: dict[int, Stopped]) -> list[Event]:
    """A choice that loses a call to a limit gets a reason that names a limit."""
    limited = {call.choice for call in calls} & stops.keys()
    kept: list[Event] = []
    for event in events:
        if type(event) is Stopped and event.choice in limited and (event.cause or event.stop not in reasons.SHORT):
            kept.append(replace(event, stop=Stop.LIMIT, reason=""))
        elif not (isinstance(event, PartEvent) and event.part in calls):
            kept.append(event)
    return kept
