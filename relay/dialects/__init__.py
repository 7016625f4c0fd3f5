"""Each API's shapes. A dialect reads frames into events and writes events as frames, and decides nothing."""

from relay.dialects.chat import Chat, Completions
from relay.dialects.messages import Messages
from relay.dialects.responses import Responses
from relay.model.dialect import Dialect

CHAT, COMPLETIONS, RESPONSES, MESSAGES = Chat(), Completions(), Responses(), Messages()
BY_NAME: dict[str, Dialect] = {each.name: each for each in (CHAT, COMPLETIONS, RESPONSES, MESSAGES)}
BY_PATH = {f"/v1{each.path}": each for each in BY_NAME.values()}
