"""A stand-in for Gemini's own API and Bedrock's Converse, which checks requests as they do and keeps its own books.

Its model calls the first tool that it is offered, twice at once, and then repeats the results.
"""

import asyncio
import hashlib
import hmac
import json
import re
import struct
from urllib.parse import quote
from zlib import crc32

from aiohttp import web

from tests.support.project import SECRET
from tokenfloor.core.usage import Usage

AWS_KEY_ID, AWS_SECRET = "AKIDFORTESTS", "a-made-up-aws-secret-for-tests"
SIGNATURE = "c2lnbmVk"
CITIES = ("Oslo", "Rome")


def aws_frame(kind, payload, message_type="event"):
    headers = b""
    for name, value in {f":{message_type}-type": kind, ":message-type": message_type}.items():
        headers += bytes([len(name)]) + name.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message = prelude + crc32(prelude).to_bytes(4) + headers + body
    return message + crc32(message).to_bytes(4)


def sse(chunk):
    return f"data: {json.dumps(chunk)}\r\n\r\n".encode()


def is_signed(request, body):
    """Check Signature Version 4 against the request as it arrived."""
    found = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential={AWS_KEY_ID}/(\d+/eu-west-1/bedrock/aws4_request), "
        r"SignedHeaders=(\S+), Signature=(\w+)",
        request.headers.get("authorization", ""),
    )
    if not found:
        return False
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = ["POST", quote(request.raw_path, safe="/~"), "", headers, names, hashlib.sha256(body).hexdigest()]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{AWS_SECRET}".encode()
    for word in (*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])):
        key = hmac.digest(key, word.encode(), "sha256")
    return key.hex() == signature


def _example(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: _example(inner) for name, inner in schema["properties"].items()}
    return {"string": "Fine.", "boolean": True, "integer": 5, "number": 5, "array": []}[schema["type"]]


def _words(results, schema):
    return json.dumps(_example(schema)) if schema else f"It is {' and '.join(results)}." if results else "Hello there."


class NativeProvider:
    def __init__(self):
        self.requests = []  # each path and body
        self.usage = Usage()
        self.scripted = []  # responses that come before its own
        self.delay = 0

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        raw = await request.read()
        keys = (request.headers.get("x-goog-api-key"), request.headers.get("authorization"))
        if SECRET not in keys and f"Bearer {SECRET}" not in keys and not is_signed(request, raw):
            return web.json_response({"message": "The security token included in the request is invalid."}, status=403)
        body = json.loads(raw)
        self.requests.append((request.path_qs, body))
        await asyncio.sleep(self.delay)
        if self.scripted:
            return self.scripted.pop(0)
        if re.search("count-?tokens", request.path, re.IGNORECASE):
            return web.json_response({"totalTokens": 7, "inputTokens": 7})
        try:
            return (
                self._converse(request, body, len(raw)) if "messages" in body else self._gemini(request, body, len(raw))
            )
        except AssertionError as error:
            return web.json_response({"error": {"code": 400, "message": str(error)}}, status=400)

    def _gemini(self, request, body, size):
        assert "model" not in body and body["contents"][0]["role"] == "user", "the user must begin"
        results = [p["functionResponse"] for p in body["contents"][-1]["parts"] if "functionResponse" in p]
        if results:
            calls = [p for content in body["contents"][-3:] for p in content["parts"] if "functionCall" in p]
            assert calls[0].get("thoughtSignature") == SIGNATURE, "a function call is missing its thought_signature"
            assert [r["name"] for r in results] == [c["functionCall"]["name"] for c in calls], "results do not match"
        parts = [{"text": "Let me think.", "thought": True}]
        if body.get("tools") and not results:
            name = body["tools"][0]["functionDeclarations"][0]["name"]
            parts += [{"functionCall": {"name": name, "args": {"city": city}}} for city in CITIES]
            parts[1]["thoughtSignature"] = SIGNATURE
        else:
            values = [value for result in results for value in result["response"].values()]
            words = _words(values, body.get("generationConfig", {}).get("responseJsonSchema"))
            parts += [{"text": words[:4]}, {"text": words[4:]}]
        self.usage += Usage(input_tokens=size, cache_read_tokens=9, output_tokens=30)
        counts = {"promptTokenCount": size, "cachedContentTokenCount": 9, "candidatesTokenCount": 10}

        def chunk(parts, last):
            candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": "STOP"} if last else {})
            usage = counts | {"thoughtsTokenCount": 20} if last else {"promptTokenCount": size}
            return {"candidates": [candidate], "usageMetadata": usage}

        if request.path.endswith(":generateContent"):
            return web.json_response(chunk(parts, True))
        chunks = [chunk([part], part is parts[-1]) for part in parts]
        if request.query.get("alt") != "sse":
            return web.json_response(chunks)
        return web.Response(body=b"".join(map(sse, chunks)), content_type="text/event-stream")

    def _converse(self, request, body, size):
        messages = body["messages"]
        assert [m["role"] for m in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"], "alternate"
        results = [block["toolResult"] for block in messages[-1]["content"] if "toolResult" in block]
        reasoning = {"reasoningContent": {"reasoningText": {"text": "Let me think.", "signature": SIGNATURE}}}
        assert not results or messages[-2]["content"][0] == reasoning, "a thinking block must come first"
        blocks = [reasoning]
        if "toolConfig" in body and not results:
            name = body["toolConfig"]["tools"][0]["toolSpec"]["name"]
            blocks += [{"toolUse": {"toolUseId": f"use_{c}", "name": name, "input": {"city": c}}} for c in CITIES]
        else:
            asked = body.get("outputConfig", {}).get("textFormat")
            schema = asked and json.loads(asked["structure"]["jsonSchema"]["schema"])
            blocks.append({"text": _words([result["content"][0]["text"] for result in results], schema)})
        self.usage += Usage(input_tokens=size + 12, cache_read_tokens=9, cache_write_tokens=3, output_tokens=30)
        usage = {"inputTokens": size, "cacheReadInputTokens": 9, "cacheWriteInputTokens": 3, "outputTokens": 30}
        ending = {"stopReason": "tool_use" if "toolUse" in blocks[-1] else "end_turn"}
        if request.path.endswith("/converse"):
            said = {"role": "assistant", "content": blocks}
            return web.json_response({"output": {"message": said}, "usage": usage} | ending)
        events = [("messageStart", {"role": "assistant"})]
        for index, block in enumerate(blocks):
            at = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                written = json.dumps(use.pop("input"))
                events.append(("contentBlockStart", at | {"start": block}))
                deltas = [{"toolUse": {"input": piece}} for piece in (written[:5], written[5:])]
            elif "text" in block:
                deltas = [{"text": piece} for piece in (block["text"][:4], block["text"][4:])]
            else:
                deltas = [
                    {"reasoningContent": {"text": "Let me think."}},
                    {"reasoningContent": {"signature": SIGNATURE}},
                ]
            events += [*(("contentBlockDelta", at | {"delta": delta}) for delta in deltas), ("contentBlockStop", at)]
        return aws_stream(*(aws_frame(*e) for e in (*events, ("messageStop", ending), ("metadata", {"usage": usage}))))


def aws_stream(*frames):
    return web.Response(body=b"".join(frames), content_type="application/vnd.amazon.eventstream")
