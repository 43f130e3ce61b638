import json

from tokenfloor.core.prompt import Prompt, ToolDefinition
from tokenfloor.core.transcript import Message
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.parsing import serialise
from tokenfloor.providers.wire import build_request
from tokenfloor.spec.config import Key, Model


def key(provider="openai", base_url=None, **fields):
    return Key.model_validate({"provider": provider, **({"base_url": base_url} if base_url else {}), **fields})


def model(name="some-model", **fields):
    return Model.model_validate({"key": "eval", "name": name, **fields})


OPENAI = key("openai", "https://api.openai.com/v1", env="KEY")
ANTHROPIC = key("anthropic", "https://api.anthropic.com", env="KEY")
AZURE = key("azure", "https://res.openai.azure.com/openai/v1", env="KEY")
GROQ = key("openai", "https://api.groq.com/openai/v1", env="KEY")
GEMINI = key("openai", "https://generativelanguage.googleapis.com/v1beta/openai/", env="KEY")
LOCAL = key("openai", "http://127.0.0.1:11434/v1", env="KEY")
BOOK = ToolDefinition("book", "Book a fare.", {"type": "object", "properties": {"price": {"type": "integer"}}})


def user(text):
    return Message(role="user", text=text)


def prompt(*messages, **fields):
    return Prompt(**{"system": "You book flights.", "messages": messages or (user("Hi"),), "max_tokens": 64} | fields)


def sent(key, prompt, model=None, workarounds=()):
    return json.loads(build_request(key, model or ANY_MODEL, prompt, frozenset(workarounds)).body)


def encoded(document):
    return json.dumps(document).encode()


def error(message="", **fields):
    return encoded({"error": {"message": message, **fields}})


ANY_MODEL = model()


def read_usage(api, document):
    return format_of(api).usage(document)


def assembled(api, events):
    assembly = format_of(api).assembly()
    for event in events:
        assembly.feed(Event.read(b"data: " + serialise(event) + b"\n\n"))
    return assembly


def streamed_usage(api, events):
    return read_usage(api, assembled(api, events).document)
