"""The user's own agent: a Python function, a program or an address, whose calls come back through the gateway."""

import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from tokenfloor.core.errors import AgentFailed, CallFailed, Halted
from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.providers.documents import serialise
from tokenfloor.runs import routing
from tokenfloor_workers.agents.answer import Answer
from tokenfloor_workers.agents.deployed import Throttled, post_turn
from tokenfloor_workers.agents.once import Once
from tokenfloor_workers.agents.returned import Returned, Rubbish, read_returned
from tokenfloor_workers.gateway import Visit
from tokenfloor_workers.host import CodeFailed, Scope
from tokenfloor_workers.jobs.conversation import Conversation
from tokenfloor_workers.tools.seal import NEVER_OPENED, Seal


class OwnAgent:
    def __init__(self, conversation: Conversation, visit: Visit) -> None:
        self._conversation, self._visit, self._agent = conversation, visit, conversation.suite.agent

    async def answer(self, number: int, words: str, into: Answer, sums: Counter[str]) -> None:
        """`sums` are added to the run's totals with the turn's checkpoint."""
        conversation = self._conversation
        await self._may_go_on()
        Once(conversation, number).refuse_a_repeat()
        try:
            if self._agent.python:  # first, so that no turn's time includes the import
                await conversation.host.load(self._agent.python, conversation.id)
            returned = await self._metered(number, words, into, sums)
        except (CodeFailed, Rubbish) as error:
            raise AgentFailed(f"the agent {error}") from None
        finally:
            conversation.run.note_reply()
        if any(message.tool_calls for message in returned.messages):
            into.messages.clear()
        into.messages += returned.messages
        conversation.state, conversation.written[number] = returned.state, returned.written

    async def _metered(self, number: int, words: str, into: Answer, sums: Counter[str]) -> Returned:
        conversation, agent, budget = self._conversation, self._agent, self._agent.budget
        purpose, report = conversation.purpose("agent", number), None
        async with AsyncExitStack() as meters:
            if budget:
                expected = Usage(input_tokens=budget.input_tokens, output_tokens=budget.output_tokens)
                reporting = conversation.caller.report(agent.model, purpose, expected, budget.calls)
                report = await meters.enter_async_context(reporting)
            seen = await meters.enter_async_context(self._visit.turn(purpose))
            scope = replace(
                conversation.scope(), api_key=self._visit.api_key, waited_seconds=lambda: seen.waited_seconds
            )
            started = time.monotonic()
            try:
                returned = read_returned(*await self._reach(self._turn(number, words), scope))
            except (CodeFailed, Rubbish) as error:
                raise seen.fault or error from None
            finally:
                into.messages += seen.tool_messages
                into.seconds = max(0, time.monotonic() - started - seen.waited_seconds)
                if seen.calls:
                    sums[routing.routed(conversation.seat.arm)] = 1
                if not report:  # a reported turn's ledger row has all of its time
                    sums["busy_ms"] = round(max(0, into.seconds - seen.model_seconds) * 1000)
            if seen.fault:  # whatever the agent made of it, this is not the turn that it would have played
                raise seen.fault
            if report:
                report.usage = returned.usage
            elif not seen.calls:
                sums[routing.silent(conversation.seat.arm)] = 1
            return returned

    async def _may_go_on(self) -> None:
        """An agent that makes no call would never hear from the bucket that the run has stopped."""
        run = self._conversation.run
        if not self._agent.budget and (why := routing.bypassed(await run.store.totals(), self._conversation.seat.arm)):
            await run.store.stop("stopped", why)
        if self._conversation.caller.providers.bucket.closed.is_set() or await run.store.state() != "running":
            raise Halted("the run has stopped")

    def _turn(self, number: int, words: str) -> Json:
        config, told = self._conversation.caller.providers.config, self._conversation.told()
        model = config.models[self._agent.model]
        return told | {
            "messages": [*told["messages"], {"role": "user", "content": words}],
            "number": number,
            "model": model.name,
            "base_url": self._visit.base_url(config.keys[model.keys[0]].wire_format),
            "api_key": self._visit.api_key,
        }

    async def _reach(self, turn: Json, scope: Scope) -> tuple[Any, Any]:
        """What the agent returned, and its state."""
        agent, host = self._agent, self._conversation.host
        once = Once(self._conversation, turn["number"])
        if agent.python:
            answer = await host.call(agent.python, turn, replace(scope, before_acting=once.may_act))
            return answer["value"], answer["state"]
        await once.may_act("runs where tokenfloor cannot watch it")
        try:
            written = await (self._send_sealed if self._conversation.toolbox.on_cassettes else self._send)(turn, scope)
        except Throttled:
            raise
        except CallFailed:  # the user's words never reached it
            await once.did_not_act()
            raise
        try:
            return from_json(written, allow_inf_nan=False), turn["state"]
        except ValueError:
            wanted = "JSON was expected" if agent.url else "its last line was expected to be JSON"
            raise Rubbish(written[:1_000].decode(errors="replace"), wanted) from None

    async def _send_sealed(self, turn: Json, scope: Scope) -> bytes:
        seal = self._conversation.toolbox.seal = Seal(turn)
        try:
            written = await self._send(seal.sealed, scope)
        except CodeFailed as error:
            if seal.opened:
                raise
            raise CallFailed(f"{NEVER_OPENED}. It {error}") from None
        if not seal.opened:
            raise CallFailed(NEVER_OPENED)
        return written

    async def _send(self, turn: Json, scope: Scope) -> bytes:
        agent = self._agent
        if agent.url:
            return await post_turn(agent.url, agent.headers, serialise(turn), scope)
        printed = await self._conversation.host.run(agent.command or (), serialise(turn) + b"\n", scope)
        return printed.rstrip().rpartition(b"\n")[2]
