"""A model name says what goes wrong: `FAULT` or `FAULT:option=value,option=value`."""

from pydantic import BaseModel, ConfigDict, Field, ValidationError

FAULTS = {
    "healthy": "nothing goes wrong",
    "eof": "the body ends properly in mid-answer",
    "drop": "the connection closes in mid-answer",
    "reset": "the connection is reset in mid-answer",
    "stall": "silence from mid-answer on",
    "empty": "the body ends before any output",
    "error": "a bare error frame in mid-answer",
    "done": "[DONE] in mid-answer, with no reason",
    "malformed": "one frame is torn, and the rest is whole",
    "429": "HTTP 429",
    "500": "HTTP 500",
    "half-call": "the body ends inside a tool call's arguments",
    "bad-call": "a tool call with half its arguments, ended as if whole",
    "mix": "any of these but stall, for a share of the tries",
}


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    fault: str
    first: int | None = Field(None, ge=0, description="fail only the first N tries of each request")
    rate: float = Field(0.3, ge=0, le=1, description="the share of tries that fail under mix")
    words: int = Field(24, ge=1, le=1_000_000, description="the answer's length")
    delay: float = Field(0, ge=0, le=60, description="seconds between frames")
    say: bool = Field(False, description="announce a tool call in words before making it")


def parse(model: str) -> Order:
    """Raises ValueError with what to write."""
    fault, _, options = model.partition(":")
    try:
        if fault in FAULTS:
            pairs = dict(option.partition("=")[::2] for option in options.split(",") if option)
            return Order.model_validate({**pairs, "fault": fault})
    except ValidationError:
        pass
    names = ", ".join(list(Order.model_fields)[1:])
    raise ValueError(
        f"Name a fault as the model: {', '.join(FAULTS)}. Options follow a colon, as in drop:first=1: {names}."
    )


def manual() -> str:
    faults = (f"  {name:11}{text}" for name, text in FAULTS.items())
    options = (f"  {name:11}{field.description}" for name, field in Order.model_fields.items() if field.description)
    return "\n".join(("Models:", *faults, "Options, as in drop:first=1,delay=0.05:", *options))
