"""What the dialogue, the agent and the grader of one conversation share."""

import json
from secrets import token_hex
from typing import Literal

from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.core.usage import Role
from tokenfloor.dialogue.replies import cap_remedy, is_incomplete, why_incomplete
from tokenfloor.metering.adapter import MalformedOutput
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.providers import Providers
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.claim import ConversationClaim, turns_in
from tokenfloor.store.recorded import RecordedConversation
from tokenfloor_workers.host import Scope
from tokenfloor_workers.jobs.grading_progress import GradingProgress
from tokenfloor_workers.jobs.open_run import OpenRun
from tokenfloor_workers.tools import Toolbox


class Conversation:
    def __init__(
        self,
        run: OpenRun,
        claim: ConversationClaim,
        providers: Providers,
        scenario: Scenario,
        recorded: RecordedConversation | None = None,
    ) -> None:
        self.run, self.claim, self.scenario = run, claim, scenario
        self.recorded = recorded  # when it is only to be graded
        self.slot = run.manifest.slot(claim.number)
        self.suite = run.manifest.suite.arm(self.slot.arm)
        self.host = run.host
        self.name = run.manifest.name_of(claim.number, scenario)
        self.turns = turns_in(claim.found)
        self.client = MeteredClient(providers, claim, run.manifest, self.name)
        # Users' code knows the conversation by this. Each world that is built for it has a new one.
        ending = f"-{token_hex(4)}" if self.suite.agent.has_world else ""
        self.id = claim.found.get("world") or f"{run.manifest.token[:12]}-{claim.number}{ending}"
        self.state: Json = json.loads(claim.found.get("state", "{}"))
        self.written: dict[int, list[Json]] = {  # each turn's answer, as an own agent gave it
            turn.number: json.loads(stored)
            for turn in self.turns
            if (stored := claim.found.get(f"written:{turn.number}"))
        }
        self.toolbox = Toolbox(self)
        self.progress = GradingProgress(claim, len(self.turns), self._grading_calls()) if recorded else None

    def _grading_calls(self) -> int:
        """About how many a recorded conversation still takes."""
        assert self.recorded
        turns, judge, chosen = len(self.turns), self.suite.judge, self.run.manifest.evaluators
        judged = 1 + turns * judge.per_turn if judge and not self.recorded.verdict else 0
        return judged + (chosen.most_calls(turns, known=self.recorded.evaluations) if chosen else 0)

    def told(self) -> Json:
        """What users' code is told of the conversation so far."""
        messages: list[Json] = []
        for turn in self.turns:
            answer = self.written.get(turn.number) or [{"role": "assistant", "content": turn.reply}]
            messages += [{"role": "user", "content": turn.user}, *answer]
        return self._setting() | {"params": self.suite.agent.params, "state": self.state, "messages": messages}

    def scope(self) -> Scope:
        return Scope(self.id, self.suite.agent.turn_timeout_seconds, context=self._setting())

    def to_keep(self, turn: int = 0) -> dict[str, str]:
        """What a checkpoint must hold for users' code."""
        written = {f"written:{turn}": json.dumps(self.written[turn])} if turn in self.written else {}
        return written | ({"state": json.dumps(self.state)} if self.run.manifest.runs_code else {})

    def _setting(self) -> Json:
        clock = self.suite.clock and self.suite.clock.isoformat()
        return {"conversation_id": self.id, "clock": clock, "data": self.scenario.data}

    def purpose(self, role: Role, turn: int, step: str | None = None) -> Purpose:
        # A turn's judge takes its place beside the next turn.
        turns_left = self.scenario.last_turn - turn + (role != "judge")
        return Purpose(role, turn, step or f"{role}:{turn}", lambda: self.run.rank(turns_left))

    async def ask(
        self, role: Role, prompt: Prompt, turn: int, step: str | None = None, model: str | None = None
    ) -> Reply:
        try:
            return await self.call(model or self.suite.model_names()[role], prompt, self.purpose(role, turn, step))
        except CallFailed as error:
            if role == "agent" and isinstance(error, MalformedOutput):
                raise AgentFailed(f"the provider could not parse what the model wrote: {error}") from None
            raise CallFailed(f"turn {turn}, the {role}'s call: {error}", error.cause) from None

    async def require_whole(self, reply: Message, role: Literal["agent", "user"], turn: int) -> None:
        """Raises CallFailed for a reply of the built-in agent or the simulated user that was cut off or filtered."""
        party = self.suite.agent if role == "agent" else self.suite.user
        assert party
        if is_incomplete(reply, party.accept_cut_off):
            await self.client.forget_last_reply(f"{role}:{turn}")
            what = "the agent's reply" if role == "agent" else "the simulated user's reply"
            why = why_incomplete(reply, what, cap_remedy(role, party.max_tokens))
            raise CallFailed(f"turn {turn}: {why}", f"an incomplete reply to the {role}")

    async def call(self, model: str, prompt: Prompt, purpose: Purpose) -> Reply:
        reply = await self.client.ask(model, prompt, purpose)
        self.run.note_reply()
        if self.progress:
            await self.progress.call_made()
        return reply
