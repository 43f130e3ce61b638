"""Plays a stored conversation again from one of its turns.

The earlier turns become each new conversation's checkpoint, so a worker goes on from them as after an interruption.
The suite is narrowed here, so that its checks and its judge grade only the new turns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.core.plan import Plan
from tokenfloor.core.results import Outcome, StartingPoint, Transcript
from tokenfloor.core.transcript import Message, Turn
from tokenfloor.dialogue.agent import Recap, turns_to_summarise
from tokenfloor.grading.checks import after_turns
from tokenfloor.planning.planner import workload_of
from tokenfloor.planning.pricing import price
from tokenfloor.planning.workload import ZERO, CallGroup
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.spec.config import Config
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.roles import Judge
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.spec.templates import placeholders_in
from tokenfloor.store.manifest import KeptTurns, Manifest

_FOR_THE_JUDGE = (
    "\n\nThe turns before turn {turn} are background, and are not graded. Judge only what the agent does, or still "
    "leaves undone, from turn {turn} on. A fault in an earlier turn must not lower a score or fail a criterion or the "
    "verdict, and what was done well there need not be done again."
)


class FromTurn:
    """A run that plays one stored conversation again from `turn`. Raises InputError if that cannot be done soundly.

    `stateless` is the user's word that their code keeps nothing between turns.
    """

    def __init__(self, earlier: Archive, conversation: str, turn: int, stateless: bool, suite: Suite) -> None:
        self._old, self._stateless = earlier.manifest, stateless
        self._outcome, self._transcript = _find(earlier, conversation)
        self.start = StartingPoint(run_id=self._old.run_id, conversation=conversation, turn=turn)
        stored = self._transcript.turns
        if not 1 <= turn <= len(stored):
            raise InputError(f"{conversation!r} has turns 1 to {len(stored)}, so it cannot be played from turn {turn}.")
        self._kept, self._first = stored[: turn - 1], stored[turn - 1]
        scenario = self._scenario_in(suite)
        if (arm := self._outcome.arm) in suite.arms:
            suite = suite.model_copy(update={"arms": {arm: suite.arms[arm]}})
        for played in suite.played():
            if why := next(self._obstacles(played, scenario), None):
                raise InputError(f"{conversation!r} cannot be played again from turn {turn}: {why}.")
        self.notices = [self._in_words(suite)]
        self.suite = self._narrowed(suite, scenario)

    def manifest(self, frozen: Manifest, config: Config) -> Manifest:
        """Add the kept turns to the manifest of `suite`, and take them out of its plan."""
        was = self._old.models.get(self._old.suite.arm(self._outcome.arm).agent.model)
        same_model = all(was and was.name == frozen.models[arm.agent.model].name for arm in self.suite.played())
        own, ending, turn = self._transcript.own, self._outcome.ending, self.start.turn
        kept = KeptTurns(
            turns=tuple(_as_kept(each, same_model) for each in self._kept),
            returned={number: each for number, each in own.returned.items() if number < turn} if own else {},
            user_steps=self._first.user_steps,
            user_stops=ending.by == "user" and ending.reason == f"the user ended it at turn {turn}",
            repeat=self._old.kept.repeat if self._old.kept else self._outcome.repeat,
        )
        turns = frozen.total_turns - len(self._kept) * frozen.conversations
        update = {"played_from": self.start, "kept": kept, "total_turns": turns, "plan": self._plan(config)}
        return frozen.model_copy(update=update)

    def _scenario_in(self, suite: Suite) -> Scenario:
        name = self._outcome.scenario
        if (scenario := next((each for each in suite.scenarios if each.id == name), None)) is None:
            raise InputError(f"The suite, as chosen, has no scenario {name!r}, which that conversation played.")
        if scenario.last_turn < self.start.turn:
            raise InputError(f"Scenario {name!r} now ends at turn {scenario.last_turn}, before turn {self.start.turn}.")
        return scenario

    def _obstacles(self, suite: Suite, scenario: Scenario) -> Iterator[str]:
        """Say what had a state at that turn which cannot be brought back."""
        agent, cassettes = suite.agent, suite.cassettes and suite.cassettes.mode
        if cassettes in ("record", "record_missing"):
            yield "a cassette is recorded from whole conversations. Give --cassettes replay, or --cassettes live"
        if cassettes != "replay" and (tool := next(self._live_writes(suite), None)):
            yield (
                f"{tool} was called before then, and what that live tool changed cannot be restored. Mark it "
                "`read_only` if it changes nothing, or replay it from a cassette"
            )
        if not self._kept:
            return
        if agent.has_setup_or_teardown:
            yield "the state that the agent's `setup` built, and that the earlier turns changed, is gone"
        if turns_to_summarise(agent.context, self._kept[:-1], Recap()):
            yield "by then the agent had a summary in place of its first turns, and summaries are not archived"
        if agent.is_own:
            yield from self._of_own_agent(suite)
        speaks_again = any(n not in scenario.script for n in range(self.start.turn + 1, scenario.last_turn + 1))
        if suite.user and suite.user.python and speaks_again and not self._stateless:
            yield (
                f"what the simulated user {suite.user.python} kept between turns cannot be restored. If it uses only "
                "the `messages` that it is given, add --stateless"
            )

    def _of_own_agent(self, suite: Suite) -> Iterator[str]:
        agent, own = suite.agent, self._transcript.own
        if agent.request is not None and "messages" not in placeholders_in(agent.request):
            yield "the service keeps the conversation itself, since its `request` has no {{messages}}"
        if (own and own.used_state) or (agent.response and agent.response.state):
            yield "the agent keeps a `state`, which is not archived"
        if suite.cassettes and suite.cassettes.mode == "replay":
            yield "your agent's position in its cassette is not archived"
        if own is None and any(turn.tool_calls for turn in self._kept):
            yield (
                "that archive does not say which of the earlier tool calls your agent returned, so its history cannot "
                "be rebuilt. Play the scenario again from the start, and use --from on that run"
            )
        if not self._stateless:
            yield (
                "what your agent or its tools kept between turns, in a process, a file or a server, cannot be "
                "restored. If they use only the `messages` that each turn is given, add --stateless"
            )

    def _live_writes(self, suite: Suite) -> Iterator[str]:
        """Name the live tools that may have changed something before the agent's answer to that turn."""
        by_agent = [] if suite.agent.is_own else [message for turn in self._kept for message in turn.messages]
        by_user = [step for turn in (*self._kept, self._first) for step in turn.user_steps]
        for party, messages in ((suite.agent, by_agent), (suite.user, by_user)):
            called = {call.name for message in messages for call in message.tool_calls}
            tools = party.tools if party else ()
            yield from (tool.name for tool in tools if tool.name in called and tool.is_live and not tool.read_only)

    def _narrowed(self, suite: Suite, scenario: Scenario) -> Suite:
        """The suite with this scenario alone, the user's stored words as its script, and grading for the new turns."""
        checks, deciding = [], bool(suite.judge)
        for check in scenario.checks:
            rest = after_turns(check, self._kept, scenario.tool_errors)
            checks += [rest.check] if rest.check else []
            deciding |= not rest.settled
            if rest.settled:
                self.notices.append(
                    f"This check says nothing about the new turns, since {rest.settled}: {check.describe()}."
                )
            elif self._kept and isinstance(check, PythonCheck):
                self.notices.append(f"This check sees the kept turns as well as the new ones: {check.describe()}.")
        if not deciding:
            raise InputError(
                f"Nothing would grade {scenario.id!r} from turn {self.start.turn} on. "
                "Give it a check that covers those turns, or give the suite a judge."
            )
        script = scenario.script | {turn.number: turn.user for turn in (*self._kept, self._first)}
        scenario = scenario.model_copy(update={"script": dict(sorted(script.items())), "checks": checks})
        arms = {name: arm.model_copy(update={"judge": self._judge(arm.judge)}) for name, arm in suite.arms.items()}
        narrowed = {"scenarios": [scenario], "judge": self._judge(suite.judge), "arms": arms}
        return suite.model_copy(update=narrowed | dict.fromkeys(("evaluators", "gate", "profile")))

    def _judge(self, judge: Judge | None) -> Judge | None:
        if not (judge and self._kept):
            return judge
        turn = self.start.turn
        rubric = judge.rubric + _FOR_THE_JUDGE.format(turn=turn)
        return judge.model_copy(update={"from_turn": max(judge.from_turn, turn), "rubric": rubric})

    def _plan(self, config: Config) -> Plan:
        scenario, turn = self.suite.scenarios[0], self.start.turn
        reaching = scenario.model_copy(update={"end_on_tool": []})  # it has not ended in the kept turns
        whole = workload_of(self.suite.model_copy(update={"scenarios": [reaching]}), config)
        groups = tuple(_uncached(each) if each.turn == turn else each for each in whole.groups if each.turn >= turn)
        left = scenario.last_turn - len(self._kept)
        tools = tuple(replace(use, calls=use.calls * left / scenario.last_turn) for use in whole.tools)
        return price(replace(whole, groups=groups, tools=tools))

    def _in_words(self, suite: Suite) -> str:
        start = self.start
        said = f"This run plays {start.conversation} of run {start.run_id} again from turn {start.turn}."
        said += " The user's words in that turn are kept"
        said += ", and so are the earlier turns, which are not graded." if self._kept else "."
        unused = [name for name, part in (("gate", suite.gate), ("evaluators", suite.evaluators)) if part]
        return said + (f" It does not use the suite's {' and '.join(unused)}." if unused else "")


def _find(earlier: Archive, name: str) -> tuple[Outcome, Transcript]:
    run_id, outcomes = earlier.manifest.run_id, {outcome.conversation: outcome for outcome in earlier.outcomes()}
    if name not in outcomes:
        repeats = [outcome.conversation for outcome in outcomes.values() if outcome.scenario == name]
        hint = f"; name one such as {repeats[0]!r}" if repeats else suggestion(name, outcomes)
        raise InputError(f"Run {run_id!r} has no finished conversation {name!r}{hint}")
    if (transcript := next((each for each in earlier.transcripts() if each.conversation == name), None)) is None:
        raise InputError(f"{name!r} has no stored turn in run {run_id!r}. Play its scenario again with --only.")
    return outcomes[name], transcript


def _as_kept(turn: Turn, same_model: bool) -> Turn:
    """A turn without its time, which is not this run's. Signed reasoning goes back only to the model that wrote it."""
    messages: Sequence[Message] = turn.messages
    if not same_model:
        messages = [message.model_copy(update={"native": None, "reasoning": ""}) for message in messages]
    return turn.model_copy(update={"messages": tuple(messages), "agent_seconds": 0})


def _uncached(calls: CallGroup) -> CallGroup:
    """The first new turn finds none of the kept ones in the provider's cache."""
    written = calls.cache_write_tokens and calls.cache_write_tokens + calls.cache_read_tokens
    return replace(calls, cache_read_tokens=ZERO, cache_write_tokens=written)
