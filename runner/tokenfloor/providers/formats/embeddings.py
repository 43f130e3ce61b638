"""OpenAI's embeddings API, which is metered and holds no conversation."""

from tokenfloor.core.prompt import Api
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats.protocol import Outline, Output, WireFormat
from tokenfloor.providers.usage import count_of, counts_in


class Embeddings(WireFormat):
    api: Api = "embeddings"
    title = "embeddings"
    path = "embeddings"
    generates = False
    optional = True

    def outline(self, request: Json) -> Outline:
        return Outline(conversation=request.get("input"))

    def history(self, request: Json) -> list[Message]:
        return []

    def output(self, document: Json) -> Output | None:
        return Output() if isinstance(document.get("data"), list) and not document.get("error") else None

    def usage(self, document: Json) -> Usage | None:
        counts = counts_in(document)
        tokens = count_of(counts, "prompt_tokens") or count_of(counts, "total_tokens")
        return Usage(input_tokens=tokens) if tokens else None
