"""Which signed reasoning may still go back to its model.

Claude signs its thinking over all that came before it, and refuses it after any other history. So each reply keeps a
digest of its prompt, and its thinking is left out once a window or a summary has changed what precedes it.
"""

from hashlib import sha256

from tokenfloor.core.prompt import Prompt
from tokenfloor.core.record import Json
from tokenfloor.providers.parsing import serialise
from tokenfloor.providers.workarounds import NO_EARLIER_THINKING

SIGNED_AFTER = "signed_after"  # in `Message.native`


def outdated(prompt: Prompt, workarounds: frozenset[str]) -> set[int]:
    """The positions of the messages whose signed reasoning followed another history."""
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
