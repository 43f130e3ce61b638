"""A model's reasoning: separating it from speech, and deciding which signed reasoning may go back to the model."""

import re
from collections.abc import Iterator
from hashlib import sha256

from tokenfloor.core.prompt import Prompt
from tokenfloor.core.record import Json
from tokenfloor.providers.parsing import parse, serialise
from tokenfloor.providers.workarounds import NO_EARLIER_THINKING

# These have other uses in an answer, so they are reasoning only where they open the reply.
_LEADING = re.compile(r"\s*(?:<(thinking|thought|reasoning|seed:think)>(.*?)(?:</\1>|\Z))", re.DOTALL)
_TOKEN = re.compile(r"```|(?P<open><think>|\[THINK\]|◁think▷)|(?P<close></think>|\[/THINK\]|◁/think▷)")
_QUOTES = "`'\"“”‘’«»「」()"  # noqa: RUF001
_SENTENCE_GOES_ON = re.compile(r" +[a-z]|[.,;:?!)](?:\s|$)")
_AFTER_A_WORD = re.compile(r"[\w,:] \Z")

SIGNED_AFTER = "signed_after"  # in `Message.native`


def split_reasoning(text: str) -> tuple[str, str]:
    """Returns (speech, reasoning). A tag in quotes, in code or in the middle of a sentence is speech."""
    thoughts = []
    if leading := _LEADING.match(text):
        thoughts.append(leading[2])
        text = text[leading.end() :].lstrip()
    speech, position = [], 0
    for start, end, thought in _blocks(text):
        speech.append(text[position:start])
        thoughts.append(thought)
        position = end
    if not thoughts:
        return text, ""
    return paragraphs(*map(str.strip, (*speech, text[position:]))), paragraphs(*map(str.strip, thoughts))


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _blocks(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and inner text of each stretch of reasoning."""
    if "think" not in text and "THINK" not in text:  # as in most replies, and far quicker than the pattern
        return
    tokens = list(_TOKEN.finditer(text))
    if not tokens or isinstance(parse(text), dict | list):  # in JSON, a tag can only be part of a string
        return
    opened: re.Match[str] | None = None
    doubtful: re.Match[str] | None = None  # a closing tag inside the open block that reads like a mention
    in_code, may_be_lone = False, True
    for token in tokens:
        if opened:
            if token["close"] and _is_mention(text, token):
                doubtful = token
            elif token["close"]:
                yield opened.start(), token.end(), text[opened.end() : token.start()]
                opened = doubtful = None
        elif not token.lastgroup:
            in_code = not in_code
        elif token["open"]:
            may_be_lone = may_be_lone and _is_quoted(text, token)
            opened = None if in_code or _is_quoted(text, token) or _follows_a_word(text, token) else token
        elif may_be_lone and not in_code and not _is_mention(text, token):
            # The chat template wrote the opening tag into the prompt.
            yield 0, token.end(), text[: token.start()]
            may_be_lone = False
    if opened and not _SENTENCE_GOES_ON.match(text, opened.end()):
        inner_end, end = doubtful.span() if doubtful else (len(text), len(text))
        yield opened.start(), end, text[opened.end() : inner_end]


def _is_mention(text: str, tag: re.Match[str]) -> bool:
    goes_on = tag.end() == len(text) or bool(_SENTENCE_GOES_ON.match(text, tag.end()))
    return _is_quoted(text, tag) or (goes_on and _follows_a_word(text, tag))


def _is_quoted(text: str, tag: re.Match[str]) -> bool:
    start, end = tag.span()
    return start > 0 and text[start - 1] in _QUOTES and end < len(text) and text[end] in _QUOTES + "."


def _follows_a_word(text: str, tag: re.Match[str]) -> bool:
    before = text[max(0, tag.start() - 2) : tag.start()]
    return before.endswith("`") or bool(_AFTER_A_WORD.search(before))


def outdated(prompt: Prompt, workarounds: frozenset[str]) -> set[int]:
    """Return the positions of the messages whose signed reasoning followed another history.

    Claude signs its thinking over all that came before it, and refuses it after any other history. So each reply keeps
    a digest of its prompt, and its thinking is left out once a window or a summary has changed what precedes it.
    """
    if NO_EARLIER_THINKING in workarounds:  # a reply that format 1 stored has no digest, so only a refusal tells
        return set(range(max((at for at, m in enumerate(prompt.messages) if m.role == "user"), default=0)))
    if not any(SIGNED_AFTER in (message.native or ()) for message in prompt.messages):
        return set()
    return _follow(prompt)[0]


def bound_to(prompt: Prompt, native: Json | None) -> Json | None:
    """Fills in the digest, where a format has asked for one by leaving it empty."""
    return native | {SIGNED_AFTER: _follow(prompt)[1]} if native and SIGNED_AFTER in native else native


def _follow(prompt: Prompt) -> tuple[set[int], str]:
    digest, stale = sha256(serialise([prompt.system, prompt.tools])), set()
    for position, message in enumerate(prompt.messages):
        signed_after = (message.native or {}).get(SIGNED_AFTER)
        if signed_after and signed_after != digest.hexdigest()[:16]:
            stale.add(position)
        calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
        digest.update(serialise([message.role, message.text, calls, position in stale]))
    return stale, digest.hexdigest()[:16]
