"""OpenAI's embeddings, from the server's side."""

import hashlib

from tokenfloor.core.record import Json
from tokenfloor.sandbox.openai_wire import ChatWire
from tokenfloor.sandbox.request import Request, as_chat
from tokenfloor.sandbox.wire import Completion


class EmbeddingsWire(ChatWire):
    has_output = False

    def read(self, body: Json) -> Request:
        return super().read(as_chat(body))

    def response_body(self, completion: Completion) -> Json:
        digests = [hashlib.sha256(message.text.encode()).digest() for message in self.read(completion.body).messages]
        data = [
            {"object": "embedding", "index": index, "embedding": [byte / 256 for byte in digest[:8]]}
            for index, digest in enumerate(digests)
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), completion.usage.input_tokens)
        return {"object": "list", "model": completion.model, "data": data, "usage": usage}
