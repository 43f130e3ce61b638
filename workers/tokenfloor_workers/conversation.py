"""A conversation's context: what its dialogue, agent, tools and graders share while a worker plays it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Literal

from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.core.ledger import evaluator_of
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message, Turn
from tokenfloor.core.usage import Role
from tokenfloor.dialogue.opening import opening_messages, written_opening
from tokenfloor.dialogue.replies import cap_remedy, is_incomplete, kind_of_incomplete, why_incomplete
from tokenfloor.metering.adapter import MalformedOutput
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.providers import Providers
from tokenfloor.runs.repeated_errors import count_cut_off
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.manifest import Manifest, RecordedConversation
from tokenfloor.store.run import RunStore
from tokenfloor_workers.host import CallScope, Host

_IN_ORDER_OF_ARRIVAL = -1e6


@dataclass
class RunContext:
    """What a conversation needs of its run. The run's conversations on one worker share one."""

    store: RunStore
    manifest: Manifest
    advance_soon: Callable[[], None]  # asks the scheduler to look at the run now
    closing: bool = field(default=False, init=False)  # every conversation has been started
    judge_has_answered: dict[str | None, bool] = field(default_factory=dict, init=False)  # by arm; False once asked
    had_whole_reply: set[tuple[str | None, str, str]] = field(default_factory=set, init=False)  # arm, role and model
    scoring_progress: asyncio.Event = field(default_factory=asyncio.Event, init=False)  # set and cleared at once
    _replies: int = field(default=0, init=False)

    def rank(self, turns_left: float) -> float:
        """Return a call's place in the rate limiter's queue; the lowest goes first.

        Order of arrival keeps caches warm. Near the run's end the longest conversations go first, to end together.
        """
        return -turns_left if self.closing else _IN_ORDER_OF_ARRIVAL

    def note_reply(self) -> None:
        """Count a reply, and wake the scheduler at the 1st, 2nd, 4th and so on, since it learns most from the first."""
        self._replies += 1
        if self._replies.bit_count() == 1:
            self.advance_soon()


@dataclass
class Answer:
    """An agent's part of one turn. It is filled in as the agent works, so what came before a failure is kept."""

    messages: list[Message] = field(default_factory=list)
    seconds: float = 0  # without waits for the rate limiter


class Conversation:
    """One conversation from its last checkpoint on: its settings, its turns so far, and its model calls."""

    def __init__(
        self,
        run: RunContext,
        host: Host,
        claim: ConversationClaim,
        providers: Providers,
        scenario: Scenario,
        recorded: RecordedConversation | None = None,
    ) -> None:
        self.run, self.host, self.claim, self.scenario = run, host, claim, scenario
        self.recorded = recorded  # set when it is only to be graded
        self.store, self.manifest = run.store, run.manifest
        self.config, self.worker_stopping = providers.config, providers.stopping
        self.slot = run.manifest.slot(claim.number)
        self.suite = run.manifest.suite.arm(self.slot.arm)
        self.name = run.manifest.name_of(claim.number, scenario)
        self.client = MeteredClient(providers, claim, run.manifest, self.name)
        self.opening = opening_messages(self.suite.agent, scenario)
        saved = claim.checkpoint
        self.turns = [saved.turns[number] for number in sorted(saved.turns)]
        self.unanswered_turn: Turn | None = None  # set when an error cuts a turn short
        self.state: Json = saved.state or {}
        self.returned = dict(saved.returned)  # by turn, an own agent's messages as it gave them
        # Users' code knows the conversation by this id. Each world that setup builds for it has a new one.
        suffix = f"-{token_hex(4)}" if self.suite.agent.has_setup_or_teardown else ""
        self.id = saved.world or f"{run.manifest.token[:12]}-{claim.number}{suffix}"
        self._graded_calls = 0
        self._expected_calls = max(1, self._calls_to_grade(recorded)) if recorded else 0

    @property
    def counted_turns(self) -> int:
        """How many turns it has added to the run's progress."""
        return len(self.claim.checkpoint.counted_turns if self.recorded else self.turns)

    def code_context(self) -> Json:
        """Return what users' code gets from `cassettes.current()`."""
        clock = self.suite.clock and self.suite.clock.isoformat()
        return {"conversation_id": self.id, "clock": clock, "data": self.scenario.data}

    def code_argument(self) -> Json:
        """Return the conversation so far, as it is passed to an own agent, setup, teardown or a `python` check."""
        messages = written_opening(self.suite.agent, self.scenario)
        for turn in self.turns:
            answer = self.returned.get(turn.number) or [{"role": "assistant", "content": turn.reply}]
            messages += [{"role": "user", "content": turn.user}, *answer]
        return self.code_context() | {"params": self.suite.agent.params, "state": self.state, "messages": messages}

    def code_checkpoint(self, turn: int = 0) -> Checkpoint:
        """Return what must be saved for users' code: its state, and what the agent returned in this turn."""
        returned = {turn: self.returned[turn]} if turn in self.returned else {}
        return Checkpoint(returned=returned, state=self.state if self.manifest.runs_code else None)

    def scope(self) -> CallScope:
        return CallScope(self.id, self.suite.agent.turn_timeout_seconds, context=self.code_context())

    def purpose(self, role: Role, turn: int, step: str | None = None) -> Purpose:
        # A turn's judge runs beside the next turn, so it ranks with that one.
        turns_left = self.scenario.last_turn - turn + (role != "judge")
        return Purpose(role, turn, step or f"{role}:{turn}", lambda: self.run.rank(turns_left))

    async def ask(
        self, role: Role, prompt: Prompt, turn: int, step: str | None = None, model: str | None = None
    ) -> Reply:
        """Call a role's model. An error names the turn and the role."""
        try:
            return await self.call(model or self.suite.model_names()[role], prompt, self.purpose(role, turn, step))
        except CallFailed as error:
            if role == "agent" and isinstance(error, MalformedOutput):
                raise AgentFailed(f"the provider could not parse what the model wrote: {error}") from None
            cause = error.cause or f"the {role}'s call"
            raise CallFailed(f"turn {turn}, the {role}'s call: {error}", cause, error.kind) from None

    async def call(self, model: str, prompt: Prompt, purpose: Purpose) -> Reply:
        """Make a metered call, and count it towards the run's progress."""
        reply = await self.client.ask(model, prompt, purpose)
        self.run.note_reply()
        if prompt.max_tokens is None:
            await self._note_default_cap(model, purpose, reply)
        if self.recorded:
            await self._count_graded_call()
        return reply

    async def _note_default_cap(self, model: str, purpose: Purpose, reply: Reply) -> None:
        """Count a reply that even the highest cap cut off, if this caller has never had a whole one."""
        section = "evaluators" if evaluator_of(purpose.step) else purpose.role
        caller = (self.slot.arm, section, model)
        speaker = {"agent": self.suite.agent, "user": self.suite.user}.get(section)
        if reply.finish != "length" or (speaker and speaker.accept_cut_off):
            self.run.had_whole_reply.add(caller)
        elif caller not in self.run.had_whole_reply:
            await count_cut_off(self.store, self.manifest, *caller)

    async def require_complete(self, reply: Message, role: Literal["agent", "user"], turn: int) -> None:
        """Raise CallFailed if a reply of the built-in agent or the simulated user was cut off or filtered."""
        speaker = self.suite.agent if role == "agent" else self.suite.user
        assert speaker
        if is_incomplete(reply, speaker.accept_cut_off):
            await self.client.forget_last_reply(f"{role}:{turn}")
            what = "the agent's reply" if role == "agent" else "the simulated user's reply"
            why = why_incomplete(reply, what, cap_remedy(role, speaker.max_tokens))
            raise CallFailed(f"turn {turn}: {why}", f"an incomplete reply to the {role}", kind_of_incomplete(reply))

    def _calls_to_grade(self, recorded: RecordedConversation) -> int:
        """Estimate how many calls it takes to grade a recorded conversation."""
        turns, judge, evaluators = len(self.turns), self.suite.judge, self.manifest.evaluators
        judged = 1 + turns * judge.calls_for_each_turn if judge and not recorded.verdict else 0
        return judged + (evaluators.most_calls(turns, known=recorded.evaluations) if evaluators else 0)

    async def _count_graded_call(self) -> None:
        """Progress is measured in turns, so count off a recorded conversation's as its graders' calls are made."""
        self._graded_calls += 1
        done = min(len(self.turns), round(len(self.turns) * self._graded_calls / self._expected_calls))
        while self.counted_turns < done:
            await self.claim.save(Checkpoint(counted_turns={self.counted_turns + 1: ""}), sums={"turns": 1})
