"""What the dialogue, the agent and the grader of one conversation share."""

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.usage import Role
from tokenfloor.metering.call import Caller, Purpose
from tokenfloor.metering.providers import Providers
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.hold import Hold, turns_in
from tokenfloor_workers.jobs.open_run import OpenRun


class Conversation:
    def __init__(self, run: OpenRun, hold: Hold, providers: Providers, scenario: Scenario) -> None:
        self.run, self.hold, self.scenario = run, hold, scenario
        self.suite = run.manifest.suite
        self.seat = run.manifest.seat(hold.number)
        self.name = run.manifest.name_of(hold.number, scenario)
        self.turns = turns_in(hold.found)
        self.caller = Caller(providers, hold, run.manifest, self.name)

    def purpose(self, role: Role, turn: int, step: str | None = None) -> Purpose:
        # A turn's judge takes its place beside the next turn.
        turns_left = self.scenario.last_turn - turn + (role != "judge")
        return Purpose(role, turn, step or f"{role}:{turn}", lambda: self.run.rank(turns_left))

    async def ask(self, role: Role, prompt: Prompt, turn: int, step: str | None = None) -> Reply:
        try:
            reply = await self.caller.ask(self.suite.model_names()[role], prompt, self.purpose(role, turn, step))
        except CallFailed as error:
            raise CallFailed(f"turn {turn}, the {role}'s call: {error}") from None
        self.run.note_reply()
        return reply
