"""Plays a turn of the user's own agent: a Python function, a program or an address.

Its model calls come back through the gateway. Its own faults fail the conversation, and mistakes in wiring error it.
"""

import re
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from tokenfloor.core.errors import AgentFailed, CallFailed, Halted
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message, Turn
from tokenfloor.core.usage import Usage
from tokenfloor.dialogue.opening import written_opening
from tokenfloor.dialogue.replies import is_incomplete, kind_of_incomplete, why_incomplete
from tokenfloor.providers.parsing import parse_as_written, serialise
from tokenfloor.runs import routing, tool_evidence
from tokenfloor.vendors import vendor_of
from tokenfloor_workers.agents.memory import Memory, ReplayGuard, keeps_a_process
from tokenfloor_workers.agents.returned import InvalidAgentReply, Returned, merge, read_returned, with_finish
from tokenfloor_workers.agents.service import Declined, Unavailable, miswired, send_turn
from tokenfloor_workers.conversation import Answer, Conversation
from tokenfloor_workers.gateway import GatewaySession, TurnCalls
from tokenfloor_workers.gateway.trace_context import traced_turn
from tokenfloor_workers.host import CallScope, CodeFailed, CodeRaised, NoAnswerLine, NotStarted, TimedOut
from tokenfloor_workers.tools.toolbox import NEVER_OPENED, SealedTurn, Toolbox

# As Python, Node and the shell print them. Each says that something the agent depends on is not there.
_MISSING_DEPENDENCY = re.compile(
    r"^(?:[\w.]+\.)?(?:ModuleNotFoundError|ImportError|ConnectionRefusedError|gaierror|ConnectError)\b.*"
    r"|^.*\b(?:Cannot find (?:module|package)|connect ECONNREFUSED|getaddrinfo ENOTFOUND|can't open file)\b.*"
    r"|^(?:[\w.]+\.)?(?:NoCredentialsError|NoRegionError|CredentialsProviderError|DefaultCredentialsError)\b.*"
    r"|^.*: (?:command not found|No module named .*)$",
    re.MULTILINE,
)
# What the providers' SDKs raise when a provider is slow, busy or down.
_PROVIDERS_FAULT = re.compile(
    r"^(?:[\w.]+\.)?(?:APITimeoutError|APIConnectionError|APIConnectionTimeoutError|ReadTimeout|ReadTimeoutError"
    r"|RateLimitError|ThrottlingException|OverloadedError|InternalServerError|ServiceUnavailableError)\b",
    re.MULTILINE,
)


class OwnAgent:
    """The user's own agent, in one conversation."""

    def __init__(self, conversation: Conversation, toolbox: Toolbox, session: GatewaySession) -> None:
        self._conversation, self._session, self._agent = conversation, session, conversation.suite.agent
        self._toolbox, self._memory = toolbox, Memory(conversation)

    async def restore_memory(self) -> None:
        """Rebuild what the agent kept in its process, before an interrupted conversation goes on."""
        conversation = self._conversation
        replayed: Json = {"messages": written_opening(self._agent, conversation.scenario), "state": {}}

        async def replay(turn: Turn) -> bool:
            await self._load()
            cassettes = conversation.suite.cassettes
            async with AsyncExitStack() as entered:
                if cassettes and cassettes.mode == "replay":  # in the other modes, the route refuses a recorded tool
                    await entered.enter_async_context(self._toolbox.turn(turn.number))
                return await self._replay(turn, replayed)

        await self._memory.restore(replay)
        conversation.host.take_output(conversation.id)  # those turns have theirs already

    async def answer(self, number: int, words: str, into: Answer, sums: Counter[str]) -> None:
        """Answer the user's words in turn `number`. `sums` go to the run's totals with the turn's checkpoint."""
        conversation = self._conversation
        await self._require_running()
        ReplayGuard(conversation, number).refuse_a_repeat()
        try:
            await self._load()  # first, so that no turn's time includes the import
            returned = await self._play_metered(number, words, into, sums)
        except (CodeFailed, InvalidAgentReply) as error:
            raise await self._classify(error, number) from None
        finally:
            conversation.run.note_reply()
        conversation.state, conversation.returned[number] = returned.state, returned.written

    async def require_complete(self, number: int, reply: Message, accept_cut_off: bool) -> None:
        """Count a reply of the agent's model that was cut off or filtered, and raise CallFailed unless it may stand."""
        client = self._conversation.client
        if reply.finish in ("length", "refusal"):
            await client.count_reply("agent", "cut_off" if reply.finish == "length" else "filtered")
        if is_incomplete(reply, accept_cut_off):
            await client.forget_last_reply(f"agent:{number}")
            remedy = "raise the output cap in the agent's own request, and start a new run"
            why = why_incomplete(reply, "the last reply of the agent's model", remedy)
            raise CallFailed(f"turn {number}: {why}", "an incomplete reply to the agent", kind_of_incomplete(reply))

    async def _load(self) -> None:
        host, name = self._conversation.host, self._conversation.id
        if target := self._agent.python:
            try:
                self._session.shared_key = await host.load(target, name)
            except CodeFailed as error:
                raise miswired(f"{target} cannot be loaded by {host.interpreter}: importing it {error}") from None
        elif self._agent.command and self._agent.keep_alive:
            try:
                await host.start_program(self._agent.command, name, self._session.api_key)
            except NotStarted as error:
                raise miswired(f"the agent {error}") from None

    async def _classify(self, error: CodeFailed | InvalidAgentReply, number: int) -> CallFailed | AgentFailed:
        """Decide whose fault an error is. An unreadable answer is the wiring's until the agent has given a good one."""
        conversation = self._conversation
        if isinstance(error, CodeFailed) and (mistake := wiring_error(error)):
            return mistake
        if isinstance(error, InvalidAgentReply | Declined | NoAnswerLine) and number == 1:
            totals = await conversation.store.totals()
            if not totals[routing.answered(conversation.slot.arm)]:
                return miswired(f"the agent has given no answer that could be read: it {error}")
        if self._agent.bypasses_gateway and (isinstance(error, TimedOut) or _PROVIDERS_FAULT.search(str(error))):
            why = "the provider may be at fault, since the calls of an agent with a `budget` cannot be seen"
            return CallFailed(f"{why}: it {error}", "a provider that is slow or down")
        return AgentFailed(f"the agent {error}")

    async def _replay(self, turn: Turn, replayed: Json) -> bool:
        """Play a finished turn again, and add it to `replayed`. Says whether it came out as it did before."""
        conversation = self._conversation
        argument = self._turn_argument(turn.number, turn.user, conversation.code_argument() | replayed)
        async with self._session.turn(conversation.purpose("agent", turn.number), replay=True) as calls:
            try:
                scope = replace(conversation.scope(), api_key=self._session.api_key)
                returned = _read(*await self._invoke(argument, scope, guarded=False), calls)
            except (CodeFailed, InvalidAgentReply):
                return False
        written = conversation.returned[turn.number]
        replayed.update(messages=argument["messages"] + written, state=returned.state)
        before = read_returned(written, {})
        return calls.all_answered and [m.text for m in returned.messages] == [m.text for m in before.messages]

    async def _play_metered(self, number: int, words: str, into: Answer, sums: Counter[str]) -> Returned:
        conversation, agent, budget = self._conversation, self._agent, self._agent.budget
        purpose, report = conversation.purpose("agent", number), None
        earlier_words = conversation.turns[-1].user if keeps_a_process(agent) and conversation.turns else ""
        async with AsyncExitStack() as meters:
            if budget and budget.calls:
                expected = Usage(input_tokens=budget.input_tokens, output_tokens=budget.output_tokens)
                reporting = conversation.client.report(agent.model, purpose, expected, budget.calls)
                report = await meters.enter_async_context(reporting)
            calls = await meters.enter_async_context(self._session.turn(purpose, earlier_words))
            scope = replace(
                conversation.scope(), api_key=self._session.api_key, uncounted_seconds=lambda: calls.uncounted_seconds
            )
            started = time.monotonic()
            try:
                value, state = await self._invoke(
                    self._turn_argument(number, words, conversation.code_argument()), scope
                )
                returned = _read(value, state, calls)
            except (CodeFailed, InvalidAgentReply) as error:
                if not calls.fault and calls.not_found:
                    raise miswired(f"the provider does not have what the agent called: {calls.not_found}") from None
                if not calls.fault and calls.replies:  # an incomplete reply may be what broke the agent
                    text, finish = calls.replies[-1]
                    last = Message(role="assistant", text=text, finish=finish)
                    await self.require_complete(number, last, accept_cut_off=False)
                raise calls.fault or error from None
            finally:
                into.messages += calls.tool_messages
                into.seconds = max(0, time.monotonic() - started - calls.waited_seconds)
                if calls.calls:
                    sums[routing.routed(conversation.slot.arm)] = 1
                if not report:  # a reported turn's ledger row has all of its time
                    sums["busy_ms"] = round(max(0, into.seconds - calls.model_seconds) * 1000)
            if calls.fault:  # whatever the agent made of it, this is not the turn that it would have played
                raise calls.fault
            arm = conversation.slot.arm
            sums[routing.answered(arm)] = 1
            sums.update(tool_evidence.of_turn(arm, calls.offered_tools, calls.all_tools_listed, _is_list(value)))
            if calls.models:
                sums[routing.called_model(arm, own=agent.model in calls.models)] = 1
            into.messages = with_finish(merge(returned.messages, into.messages), calls.replies)
            self._memory.require_stateless(number, calls.carried_history, returned.state)
            await self._memory.note_turn(number, calls.carried_history)
            if report:
                report.usage = returned.usage
            elif not calls.calls:
                sums[routing.silent(conversation.slot.arm)] = 1
            return returned

    async def _require_running(self) -> None:
        """Raise Halted if the run has stopped. An agent that makes no call would not learn it from the rate limiter."""
        run = self._conversation.run
        if not self._agent.budget and (why := routing.bypassed(await run.store.totals(), self._conversation.slot.arm)):
            await run.store.stop("stopped", why, remedy="change_suite")
        if self._conversation.worker_stopping.is_set() or await run.store.state() != "running":
            raise Halted("the run has stopped")

    def _turn_argument(self, number: int, words: str, argument: Json) -> Json:
        config = self._conversation.config
        model = config.models[self._agent.model]
        return argument | {
            "messages": [*argument["messages"], {"role": "user", "content": words}],
            "number": number,
            "model": model.name,
            "base_url": self._session.base_url(vendor_of(config.keys[model.keys[0]])),
            "api_key": self._session.api_key,
        }

    async def _invoke(self, turn: Json, scope: CallScope, guarded: bool = True) -> tuple[Any, Any]:
        """Call the agent, and return its value and its state. Only a turn that is safe to repeat is not `guarded`."""
        agent, host = self._agent, self._conversation.host
        guard = ReplayGuard(self._conversation, turn["number"])
        if agent.python:
            scope = replace(scope, before_side_effect=guard.may_act if guarded else None)
            answer = await host.call(agent.python, turn, scope)
            return answer["value"], answer["state"]
        await guard.may_act("runs where tokenfloor cannot watch it")
        try:
            written = await (self._send_sealed if self._toolbox.on_cassettes else self._send)(turn, scope)
        except Unavailable:
            raise
        except (CallFailed, NotStarted, Declined):  # the user's words never reached it
            await guard.did_not_act()
            raise
        try:
            return parse_as_written(written), turn["state"]
        except ValueError:
            wanted = "JSON was expected" if agent.url else "its last line was expected to be JSON"
            raise InvalidAgentReply(written[:1_000].decode(errors="replace"), wanted) from None

    async def _send_sealed(self, turn: Json, scope: CallScope) -> bytes:
        seal = self._toolbox.sealed_turn = SealedTurn(turn)
        try:
            written = await self._send(seal.without_content, scope)
        except CodeFailed as error:
            if seal.opened:
                raise
            raise miswired(f"{NEVER_OPENED}. It {error}") from None
        if not seal.opened:
            raise miswired(NEVER_OPENED)
        return written

    async def _send(self, turn: Json, scope: CallScope) -> bytes:
        agent = self._agent
        if agent.url:
            if agent.bypasses_gateway:  # then a call that a proxy relayed here would be billed twice
                return await send_turn(agent, turn, scope)
            async with traced_turn(self._session) as trace_id:
                return await send_turn(agent, turn, scope, trace_id)
        return await self._conversation.host.run(agent.command or (), serialise(turn) + b"\n", scope)


def wiring_error(error: CodeFailed) -> CallFailed | None:
    """Return the mistake in the wiring that explains this failure, or None when the fault is the agent's own."""
    # A TypeError with none of the user's frames comes from the call itself: the function takes other arguments.
    uncallable = isinstance(error, CodeRaised) and error.kind == "TypeError" and 'File "' not in error.detail
    if isinstance(error, NotStarted) or uncallable:
        return miswired(f"the agent {error}")
    if missing := _MISSING_DEPENDENCY.search(error.detail):
        return miswired(f"the agent lacks something that it needs: {missing[0].strip()}\nIt {error}")
    return None


def _read(value: Any, state: Any, calls: TurnCalls) -> Returned:
    """Parse what the agent returned. An SDK gives None for an empty reply, so None after one counts as silence."""
    if calls.replies and not calls.replies[-1][0].strip():
        whole = value if isinstance(value, dict) and "reply" in value else {"reply": value}
        value = whole | {"reply": whole["reply"] or ""}
    return read_returned(value, state)


def _is_list(value: Any) -> bool:
    """Whether the agent returned the messages that it added, and not just its reply."""
    return isinstance(value.get("reply") if isinstance(value, dict) else value, list)
