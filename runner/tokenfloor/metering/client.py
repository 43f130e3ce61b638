"""Makes one conversation's model calls: choose a key, look in the journal, then make attempts until one is answered."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from secrets import token_hex

from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.ledger import LedgerRow, evaluator_of
from tokenfloor.core.price import Price
from tokenfloor.core.prompt import Prompt, Reply, Size
from tokenfloor.core.summary import Replier
from tokenfloor.core.usage import Role, Usage
from tokenfloor.metering.adapter import CallAdapter, MalformedOutput, PromptCall, Purpose, Receipt, Result
from tokenfloor.metering.attempt import Attempt, Call, PreviousCalls, RetryAfter
from tokenfloor.metering.default_caps import DefaultCap
from tokenfloor.metering.estimates import cost_reservation
from tokenfloor.metering.key_selector import KeySelector
from tokenfloor.metering.opening_call import OPENING_CALL, is_worth_opening, opening_prompt
from tokenfloor.metering.providers import Providers
from tokenfloor.providers.prices import price_of
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.ticket import Amounts, KeyUnusable, Settlement, Ticket
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.totals import of_replies

__all__ = ["MeteredClient", "Purpose"]


@dataclass
class UsageReport:
    """What an agent says that its turn used. The caller sets `usage`, and `requests` if that is known."""

    requests: int
    waited_seconds: float
    usage: Usage | None = None


class MeteredClient:
    """Makes one conversation's calls. Each raises CallFailed when it cannot succeed, and Halted when the run stops."""

    def __init__(self, providers: Providers, claim: ConversationClaim, manifest: Manifest, conversation: str) -> None:
        self.providers, self.claim, self.manifest, self.conversation = providers, claim, manifest, conversation
        self.key_selector = KeySelector(claim, providers, manifest.token)
        self._previous: PreviousCalls = {}
        self._last_fields: dict[str, str] = {}  # by step, where the journal has its last reply
        self._workarounds = providers.workarounds(manifest.token, claim.run)
        self._knows_workarounds = False
        is_resumed = claim.has_replies or bool(claim.checkpoint.turns)  # and so perhaps all that is left to play
        self._may_open = not is_resumed and is_worth_opening(manifest.plan)

    async def ask(self, model: str, prompt: Prompt, purpose: Purpose) -> Reply:
        """Send one of our own prompts. With no stated cap, a cut-off reply is asked for again with a higher one."""
        if self._may_open:
            await self.key_selector.route(model, probe=partial(self._send_opening_call, prompt, purpose.role))
        slot, replier = _JournalSlot(self.claim, purpose.step), _replier(purpose)
        default = None
        if prompt.max_tokens is None:
            default = DefaultCap(self.providers, self.claim, self.manifest.token, model, purpose.role, prompt.params)
        # The journal knows the call by its first cap, whatever the run's cap is when it is made or replayed.
        api = self.manifest.models[model].api
        first = PromptCall(replace(prompt, max_tokens=default.first) if default else prompt, api)
        paid: list[Reply] = []

        async def send(cap: int | None) -> tuple[Reply, bool]:
            raised = default and cap != default.first
            adapter = PromptCall(replace(prompt, max_tokens=cap), api) if raised else first
            reply = await self._call(model, adapter, purpose, slot, known_as=first)
            if not slot.replayed:
                paid.append(reply)
            return reply, slot.replayed

        reply = await default.ask(send) if default else (await send(prompt.max_tokens))[0]
        for each in paid:
            if kind := _incomplete_kind(each, replier) if each is reply else "retried":
                await self.count_reply(replier, kind)
        if reply.malformed:
            await self.forget_last_reply(purpose.step)
            raise MalformedOutput(reply.malformed)
        if reply.unknown:
            await self.forget_last_reply(purpose.step)
            raise CallFailed(reply.unknown, cause="a reply that cannot be read")
        if reply.message.finish == reply.finish:
            return reply
        # A reply that format 1 journalled has its finish reason beside its message only.
        return reply.model_copy(update={"message": reply.message.model_copy(update={"finish": reply.finish})})

    async def call(self, model: str, adapter: CallAdapter[Result], purpose: Purpose) -> Result:
        """Make a call of any kind, such as one that the gateway forwards."""
        return await self._call(model, adapter, purpose, _JournalSlot(self.claim, purpose.step), known_as=adapter)

    @asynccontextmanager
    async def report(
        self, model: str, purpose: Purpose, budget: Usage, requests: int = 1
    ) -> AsyncIterator[UsageReport]:
        """Meter a turn whose calls go straight to the provider: reserve its budget, then bill what it reports."""
        limiter, asked_at = self.providers.limiter, time.monotonic()
        async with AsyncExitStack() as stack:
            while True:
                route = await self.key_selector.route(model)
                row = self._new_row(route, purpose).model_copy(update={"reported": True})
                amounts, price = _turn_charge(route, budget, requests), self._price(route)
                least = {dimension: amount // requests for dimension, amount in amounts.items()}  # one call must fit
                worst = cost_reservation(route, price, budget)
                ticket = Ticket(
                    row.attempt,
                    self.claim,
                    route,
                    amounts,
                    least,
                    row.compact_json(),
                    purpose.rank(),
                    cost_reservation=worst,
                )
                try:
                    lease = await stack.enter_async_context(limiter.reserve(ticket))
                    break
                except KeyUnusable as error:
                    await self.key_selector.retire(route, str(error))
            at, started = datetime.now(UTC), time.monotonic()
            report = UsageReport(requests, round(started - asked_at, 4))
            try:
                yield report
            finally:  # an agent that failed may have spent its budget all the same
                usage, calls = report.usage or budget, max(1, report.requests)
                seconds = round(time.monotonic() - started, 4)
                outcome = {
                    "at": at,
                    "status": "ok",
                    "usage": usage,
                    "cost_usd": price and price.cost(usage, calls),
                    "uncached_cost_usd": price and price.cost(usage.uncached, calls),
                    "estimated": report.usage is None,
                    "detail": "" if report.usage else "the agent reported no usage, so this is its budget",
                    "seconds": seconds,
                    "waited_seconds": report.waited_seconds,
                }
                charged, entry = _turn_charge(route, usage, calls), self.claim.entry(row.model_copy(update=outcome))
                settlement = Settlement("answered", charged, sent_at=started, seconds=seconds, entry=entry)
                await limiter.settle(lease, settlement)

    async def count_reply(self, replier: Replier, kind: str) -> None:
        """Count an incomplete reply, for the summary. `kind` is a field of IncompleteReplies."""
        await self.claim.run.add_to_total(of_replies(replier, kind))

    async def forget_last_reply(self, step: str) -> None:
        """Drop a step's last reply from the journal, so that `resume` asks for that one again and no other."""
        if field := self._last_fields.pop(step, None):
            await self.claim.forget([field])

    async def _call(
        self,
        model: str,
        adapter: CallAdapter[Result],
        purpose: Purpose,
        slot: "_JournalSlot",
        known_as: CallAdapter[Result],
    ) -> Result:
        """Return the journal's reply to the request of `known_as`, or else make attempts until there is a reply."""
        call = Call(
            self.providers, self.claim, self.manifest.token, self._workarounds, self._previous, adapter, purpose
        )
        while True:
            route = await self.key_selector.route(model)
            history = await self._workaround_history(route)
            # A reply in the journal may answer the request as it was written before a workaround.
            for workarounds in history if self.claim.has_replies else history[-1:]:
                request = known_as.request(route, workarounds)
                field = self._last_fields[purpose.step] = slot.field(request.in_url + request.body)
                if journalled := slot.take(field):
                    return adapter.from_journal(request, journalled)
            account = self.manifest.token, route.key_name, route.model_name
            is_dearer = adapter.asks_for_dearer_tier or account in self.providers.dearer_by_default
            if is_dearer and (why := await self._stop_if_tier_escapes_cap(route)):
                raise Halted(why)
            usual_tier = call.retries.flex.fallback(route)  # the journal still knows the call by its flex request
            if usual_tier or adapter is not known_as:
                request = adapter.request(usual_tier or route, history[-1])
            attempt = Attempt(call, route, request, self._price(route), self._new_row(route, purpose), field)
            del request  # the attempt frees its body on sending it
            try:
                outcome = await attempt.make()
            except KeyUnusable as error:
                await self.key_selector.retire(route, str(error))
                continue
            match outcome:
                case Receipt():
                    # An account can have it as its default. A proxy does not stop, so it must refuse later calls.
                    if outcome.modifiers.on_dearer_tier and await self._stop_if_tier_escapes_cap(route):
                        self.providers.dearer_by_default.add(account)
                    return outcome.result
                case RetryAfter(seconds):
                    async with adapter.cancel_scope.stage(sending=False):
                        with suppress(TimeoutError):
                            await asyncio.wait_for(self.providers.stopping.wait(), seconds)

    async def _stop_if_tier_escapes_cap(self, route: Route) -> str | None:
        """Stop a run with a spend cap, if it would count a dearer tier at the listed price. Returns the reason."""
        if route.model.price is not None and self._price(route) == price_of(route.key, route.model):
            return None  # the config's price is taken to be that tier's, and the run began with it
        if route.key.monthly_cap_usd is None and await self.claim.run.cap_pico() is None:
            return None
        why = (
            f"model {route.model_name!r} is called on a priority or fast tier, which costs more than its listed price, "
            "so the spend cap could be exceeded: give the model that tier's `price` in the config, "
            + ("and start the proxy again" if self.manifest.proxy else "and start a new run")
        )
        await self.claim.run.stop("stopped", why, "add_price")
        return why

    async def _send_opening_call(self, real: Prompt, role: Role, route: Route) -> None:
        """Make one attempt at an opening call. If it fails, the real call that follows meets the same error."""
        adapter = PromptCall(opening_prompt(real, route.model.cache), self.manifest.models[route.model_name].api)
        purpose = Purpose(role, turn=0, step=OPENING_CALL)
        call = Call(self.providers, self.claim, self.manifest.token, self._workarounds, {}, adapter, purpose)
        request = adapter.request(route, (await self._workaround_history(route))[-1])
        row = self._new_row(route, purpose).model_copy(update={"conversation": OPENING_CALL})
        with suppress(CallFailed, KeyUnusable):
            await Attempt(call, route, request, self._price(route), row, journal_field="").make()

    async def _workaround_history(self, route: Route) -> list[frozenset[str]]:
        if not self._knows_workarounds:  # another worker may have adopted some, or this run before it was resumed
            await self._workarounds.refresh()
            self._knows_workarounds = True
        return self._workarounds.history(route)

    def _price(self, route: Route) -> Price | None:
        return self.manifest.models[route.model_name].prices.get(route.key_name)

    def _new_row(self, route: Route, purpose: Purpose) -> LedgerRow:
        return LedgerRow(
            attempt=token_hex(8),
            at=datetime.now(UTC),
            conversation=self.conversation,
            turn=purpose.turn,
            role=purpose.role,
            evaluator=evaluator_of(purpose.step),
            model=route.model_name,
            key=route.key_name,
            status="unconfirmed",
        )


class _JournalSlot:
    """Where one call's reply is in the journal. The request's bytes name the field, and may change between attempts."""

    def __init__(self, claim: ConversationClaim, step: str) -> None:
        self._claim, self._step = claim, step
        self._fields: dict[int, str] = {}  # by the hash of a body, which is too large to keep
        self._taken: set[str] = set()
        self.replayed = False  # whether the last `take` found a reply

    def field(self, body: bytes) -> str:
        if (known_as := hash(body)) not in self._fields:
            self._fields[known_as] = self._claim.journal_field(self._step, body)
        return self._fields[known_as]

    def take(self, field: str) -> str | None:
        """Return the reply that an earlier job left, only once, so that one which was cut off can be replaced."""
        journalled = None if field in self._taken else self._claim.journalled(field)
        self._taken.add(field)
        self.replayed = journalled is not None
        return journalled


def _turn_charge(route: Route, usage: Usage, requests: int) -> Amounts:
    size = Size(prompt_bytes=0, text_bytes=0, max_tokens=usage.output_tokens)
    return route.rules.charge(size, usage) | {"requests": requests}


def _replier(purpose: Purpose) -> Replier:
    by_step: dict[str, Replier] = {"summary": "summary", "screen": "screen", "evaluator": "evaluators"}
    return by_step.get(purpose.step.partition(":")[0], purpose.role)


def _incomplete_kind(reply: Reply, replier: Replier) -> str | None:
    if reply.finish in ("length", "refusal"):
        return "cut_off" if reply.finish == "length" else "filtered"
    # The agent may have spoken earlier in its turn, so its silence is counted with the turn.
    return None if replier == "agent" or reply.message.text.strip() or reply.message.tool_calls else "empty"
