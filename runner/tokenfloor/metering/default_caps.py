"""Finds the output cap for a role that states none: it starts modestly, and rises when a reply is cut off.

Reasoning counts against the cap, and nothing says beforehand how much a model needs. So until one reply has been
whole, a role's calls go one at a time, and only that one pays for the caps that were too low.
"""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal
from weakref import WeakValueDictionary

from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.prompt import Reply
from tokenfloor.core.record import Json
from tokenfloor.core.tokens import RISE_WHILE_SPEAKING, RISE_WHILE_THINKING, first_cap, highest_cap
from tokenfloor.core.transcript import Message
from tokenfloor.core.usage import Role
from tokenfloor.metering.providers import Providers
from tokenfloor.ratelimit.route import fingerprint
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.model_state import CapState, SharedOutputCap

ALONE_SECONDS = 10  # a first call that is slow, hung or dead holds the next one up for no longer
POLL_SECONDS = 0.01
FRESH_SECONDS = 1  # how long a process goes by a cap that has been enough, before it asks whether another has raised it

# A reply that reaches the cap may come as a 400: OpenAI's words, and those of providers/errors.py for half a call.
RAN_OUT = re.compile(r"model output limit was reached|the reply broke off")
# The errors for a cap that is too high: the rate limiter's, and providers' about the model or its context.
_TOO_HIGH = re.compile(
    r"max(_|imum )?(completion_|output_?|new_)?tokens|context (length|window|limit|size)|too large", re.I
)

Send = Callable[[int], Awaitable[tuple[Reply, bool]]]  # a cap gives a reply, and whether it is from the journal


@dataclass
class _LocalCap:
    """What one process's calls of a role share, while any is being made."""

    polling: asyncio.Lock = field(default_factory=asyncio.Lock)
    state: CapState | None = None  # the latest from Redis
    read_at: float = 0


_local_caps = WeakValueDictionary[tuple[int, str, str], _LocalCap]()


class DefaultCap:
    """Finds the output cap for one call."""

    def __init__(
        self, providers: Providers, claim: ConversationClaim, run_token: str, model: str, role: Role, params: Json
    ) -> None:
        self._stopping, self._model, self._role = providers.stopping, model, role
        # Arms may differ in nothing but how hard the model thinks.
        self._name = f"{role}:{model}:{fingerprint(json.dumps(params, sort_keys=True))}"
        self._run, self._shared = claim.run, SharedOutputCap(claim, self._name, ALONE_SECONDS)
        self._local = _local_caps.setdefault((id(providers), run_token, self._name), _LocalCap())
        self.first = first_cap(role, params)
        self._highest = highest_cap(self.first, providers.config.models[model].max_output_tokens)
        self._tried: int | None = None  # the highest cap above the first that this call has used

    async def ask(self, send: Send) -> Reply:
        """Return the first whole reply, or the last one if no allowed cap is enough."""
        shared = await self._take()
        try:
            reply, cap, was_cut_off = await self._until_whole(send, max(self.first, shared.cap))
        except Halted:
            await self._update("withdraw")  # what it raised stands, for `resume`
            raise
        except Exception:
            await self._update("withdraw", self._tried)
            raise
        if reply.finish == "length":
            await self._update("withdraw", self._tried)
        elif reply.finish == "refusal" and not was_cut_off:  # it shows nothing about the cap
            await self._update("withdraw")
        elif was_cut_off or _output_tokens(reply) > max(self.first, shared.enough):
            await self._announce((await self._update("confirm", cap)).enough)
        elif not shared.enough:
            await self._update("confirm", self.first)
        return reply

    async def _until_whole(self, send: Send, cap: int) -> tuple[Reply, int, bool]:
        """Raise the cap until a reply is whole. Return the last reply, its cap, and whether any was cut off."""
        highest, cut_off, too_low = self._highest, None, 0
        while True:
            cap = min(cap, highest)
            if cap > self.first:
                self._tried = max(cap, self._tried or 0)
            try:
                reply, replayed = await send(cap)
            except CallFailed as error:
                if RAN_OUT.search(str(error)):
                    reply = Reply(message=Message(role="assistant", finish="length"), usage=None, finish="length")
                    replayed = False
                elif cap > self.first and _TOO_HIGH.search(str(error)):
                    await self._update("lower", self._tried)
                    highest = max(self.first, cap * 3 // 4)
                    if cut_off and highest <= too_low:
                        return cut_off, too_low, True
                    continue
                else:
                    raise
            if reply.finish != "length":
                return reply, cap, cut_off is not None
            if (
                cut_off and 0 < _output_tokens(reply) <= _output_tokens(cut_off) < cap
            ):  # a full context window, and not our cap
                return reply, cap, True
            cut_off, too_low = reply, max(self.first, _output_tokens(reply)) if replayed else cap
            if too_low >= highest:
                return reply, too_low, True
            spoke = reply.message.text.strip() or reply.message.tool_calls
            factor = RISE_WHILE_SPEAKING if spoke else RISE_WHILE_THINKING
            cap = (await self._update("raise", min(factor * too_low, highest))).cap

    async def _take(self) -> CapState:
        """Wait while another call goes first. Only one of a process's waiters polls Redis."""
        if not (shared := await self._try_to_take()).wait:
            return shared
        async with self._local.polling:
            while (shared := await self._try_to_take()).wait:
                if self._stopping.is_set():
                    raise Halted("the worker is stopping")
                await asyncio.sleep(POLL_SECONDS)
        return shared

    async def _try_to_take(self) -> CapState:
        local = self._local
        if local.state and local.state.enough and time.monotonic() - local.read_at < FRESH_SECONDS:
            return local.state
        return await self._update("take")

    async def _update(
        self, action: Literal["take", "raise", "lower", "confirm", "withdraw"], cap: int | None = None
    ) -> CapState:
        state = await self._shared.update(action, cap)
        self._local.state, self._local.read_at = state, time.monotonic()
        return state

    async def _announce(self, cap: int) -> None:
        text = (
            f"Model {self._model!r} needed more than {self.first:,} output tokens as the {self._role}, so its output "
            f"cap was raised to {cap:,}. To keep the output cap fixed, set `max_tokens`."
        )
        await self._run.replace_notice(f"output_cap:{self._name}", text)


def _output_tokens(reply: Reply) -> int:
    return reply.usage.output_tokens if reply.usage else 0
