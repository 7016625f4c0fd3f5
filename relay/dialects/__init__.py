"""Each API's shapes: reading frames into facts, and writing frames. A dialect decides nothing."""

from relay.core.dialect import Dialect
from relay.dialects.chat import Chat, Completions
from relay.dialects.messages import Messages
from relay.dialects.responses import Responses

CHAT, COMPLETIONS, RESPONSES, MESSAGES = Chat(), Completions(), Responses(), Messages()
BY_PATH: dict[str, Dialect] = {f"/v1{each.path}": each for each in (CHAT, COMPLETIONS, RESPONSES, MESSAGES)}
