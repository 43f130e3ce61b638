"""The providers' wire formats. Nothing else reads or writes a provider's messages.

To add a wire format: subclass WireFormat (protocol.py) in a new module, as embeddings.py does, add it to FORMATS
below, and add its name to `Api` in core and to the `apis` of each vendor that speaks it. If a config may choose it,
also add it to a model's `api` and its check in spec/config.py, and to `ApiChoice` in store/manifest.py.
Where the URL says whether a reply is streamed, each URL is a format, as in converse.py.
"""

from tokenfloor.core.prompt import Api
from tokenfloor.providers.formats.chat import ChatCompletions
from tokenfloor.providers.formats.content import UnknownPart, read_result
from tokenfloor.providers.formats.converse import Converse, ConverseStream
from tokenfloor.providers.formats.embeddings import Embeddings
from tokenfloor.providers.formats.gemini import Gemini, GeminiArray, GeminiStream
from tokenfloor.providers.formats.items import read_messages, system_text, tool_names
from tokenfloor.providers.formats.messages import Messages
from tokenfloor.providers.formats.protocol import WireFormat
from tokenfloor.providers.formats.reasoning import split_reasoning
from tokenfloor.providers.formats.responses import Compaction, Responses

__all__ = [
    "FORMATS",
    "UnknownPart",
    "WireFormat",
    "format_of",
    "read_messages",
    "read_result",
    "split_reasoning",
    "system_text",
    "tool_names",
]

FORMATS: tuple[WireFormat, ...] = (
    *(ChatCompletions(), Responses(), Compaction(), Messages(), Embeddings()),
    *(Gemini(), GeminiStream(), GeminiArray(), Converse(), ConverseStream()),
)
_BY_API = {wire.api: wire for wire in FORMATS}


def format_of(api: Api) -> WireFormat:
    return _BY_API[api]
