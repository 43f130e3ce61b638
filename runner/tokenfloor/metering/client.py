"""The metered call: look in the journal, choose a key, and make attempts until one is answered."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.summary import Replier
from tokenfloor.core.usage import Usage
from tokenfloor.metering.adapter import CallAdapter, PromptCall, Purpose, Receipt, Result
from tokenfloor.metering.attempt import Attempt
from tokenfloor.metering.default_caps import DefaultCap
from tokenfloor.metering.journal_slot import JournalSlot
from tokenfloor.metering.payer import Payer
from tokenfloor.metering.reported_turn import Report, reporting
from tokenfloor.metering.retries import Retries
from tokenfloor.ratelimit.ticket import KeyUnusable
from tokenfloor.store.totals import of_replies

__all__ = ["MeteredClient", "Purpose"]


class MeteredClient(Payer):
    """Makes one conversation's calls. Each raises CallFailed when it cannot succeed, and Halted when the run stops."""

    async def ask(self, model: str, prompt: Prompt, purpose: Purpose) -> Reply:
        """Without a stated cap, a reply that is cut off is asked for again with a higher one."""
        slot, replier = JournalSlot(self.claim, purpose.step), _replier(purpose)
        default = DefaultCap(self, model, purpose.role, prompt.params) if prompt.max_tokens is None else None
        # The journal knows the call by its first cap, wherever the run's cap stands when it is made or replayed.
        api = self.manifest.models[model].api
        first = PromptCall(replace(prompt, max_tokens=default.first) if default else prompt, api)
        paid: list[Reply] = []

        async def send(cap: int | None) -> tuple[Reply, bool]:
            moved = default and cap != default.first
            adapter = PromptCall(replace(prompt, max_tokens=cap), api) if moved else first
            reply = await self._call(model, adapter, purpose, slot, known_as=first)
            if not slot.recalled:
                paid.append(reply)
            return reply, slot.recalled

        reply = await default.ask(send) if default else (await send(prompt.max_tokens))[0]
        for each in paid:
            if kind := _fault_of(each, replier) if each is reply else "retried":
                await self.count_reply(replier, kind)
        if reply.unknown:
            await self.forget_last_reply(purpose.step)
            raise CallFailed(reply.unknown)
        # A reply that format 1 journalled has its finish reason beside its message only.
        return reply.model_copy(update={"message": reply.message.model_copy(update={"finish": reply.finish})})

    async def count_reply(self, replier: Replier, kind: str) -> None:
        """For the summary. `kind` is a field of IncompleteReplies."""
        await self.claim.run.db.hincrby(self.claim.run.keys.totals, of_replies(replier, kind))

    async def forget_last_reply(self, step: str) -> None:
        """So that `resume` asks for that one again, and for none before it."""
        if field := self.last_fields.pop(step, None):
            await self.claim.forget([field])

    def report(
        self, model: str, purpose: Purpose, budget: Usage, requests: int = 1
    ) -> AbstractAsyncContextManager[Report]:
        """Around a turn whose calls go straight to the provider. It is entered once the budget is reserved."""
        return reporting(self, model, purpose, budget, requests)

    async def call(self, model: str, adapter: CallAdapter[Result], purpose: Purpose) -> Result:
        return await self._call(model, adapter, purpose, JournalSlot(self.claim, purpose.step), known_as=adapter)

    async def _call(
        self,
        model: str,
        adapter: CallAdapter[Result],
        purpose: Purpose,
        slot: JournalSlot,
        known_as: CallAdapter[Result],
    ) -> Result:
        """The request of `known_as` names the reply in the journal."""
        retries = Retries()
        while True:
            route = await self.placement.route(model)
            history = await self.workaround_history(route)
            # A reply in the journal may answer the request as it was written before a workaround.
            for workarounds in history if self.claim.has_replies else history[-1:]:
                request = known_as.request(route, workarounds)
                field = self.last_fields[purpose.step] = slot.field(request.body)
                if journalled := slot.take(field):
                    return adapter.recall(request, journalled)
            if adapter is not known_as:
                request = adapter.request(route, history[-1])
            try:
                outcome = await Attempt(self, adapter, route, request, purpose, field, retries).make()
            except KeyUnusable as error:
                await self.placement.retire(route, str(error))
                continue
            if isinstance(outcome, Receipt):
                return outcome.result
            async with adapter.watch.stage(sending=False):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.providers.limiter.closed.wait(), outcome)


def _replier(purpose: Purpose) -> Replier:
    by_step: dict[str, Replier] = {"summary": "summary", "screen": "screen", "evaluator": "evaluators"}
    return by_step.get(purpose.step.partition(":")[0], purpose.role)


def _fault_of(reply: Reply, replier: Replier) -> str | None:
    if reply.finish in ("length", "refusal"):
        return "cut_off" if reply.finish == "length" else "filtered"
    # The agent may have spoken earlier in its turn, so its silence is counted with the turn.
    return None if replier == "agent" or reply.message.text.strip() or reply.message.tool_calls else "empty"
