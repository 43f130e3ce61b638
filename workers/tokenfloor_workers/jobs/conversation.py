"""What the dialogue, the agent and the grader of one conversation share."""

import json
from secrets import token_hex

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.usage import Role
from tokenfloor.metering.call import Caller, Purpose
from tokenfloor.metering.providers import Providers
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.hold import Hold, turns_in
from tokenfloor.store.recorded import Recorded
from tokenfloor_workers.host import Scope
from tokenfloor_workers.jobs.open_run import OpenRun
from tokenfloor_workers.tools import Toolbox


class Conversation:
    def __init__(
        self, run: OpenRun, hold: Hold, providers: Providers, scenario: Scenario, recorded: Recorded | None = None
    ) -> None:
        self.run, self.hold, self.scenario = run, hold, scenario
        self.recorded = recorded  # when it is only to be graded
        self.seat = run.manifest.seat(hold.number)
        self.suite = run.manifest.suite.arm(self.seat.arm)
        self.host = run.host
        self.name = run.manifest.name_of(hold.number, scenario)
        self.turns = turns_in(hold.found)
        self.caller = Caller(providers, hold, run.manifest, self.name)
        # Users' code knows the conversation by this. Each world that is built for it has a new one.
        ending = f"-{token_hex(4)}" if self.suite.agent.has_world else ""
        self.id = hold.found.get("world") or f"{run.manifest.token[:12]}-{hold.number}{ending}"
        self.state: Json = json.loads(hold.found.get("state", "{}"))
        self.written: dict[int, list[Json]] = {  # each turn's answer, as an own agent gave it
            turn.number: json.loads(stored)
            for turn in self.turns
            if (stored := hold.found.get(f"written:{turn.number}"))
        }
        self.toolbox = Toolbox(self)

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
            reply = await self.caller.ask(
                model or self.suite.model_names()[role], prompt, self.purpose(role, turn, step)
            )
        except CallFailed as error:
            raise CallFailed(f"turn {turn}, the {role}'s call: {error}") from None
        self.run.note_reply()
        return reply
