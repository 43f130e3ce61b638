"""Walks through a conversation turn by turn, and estimates the calls of each role."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from tokenfloor.core.tokens import BYTES_PER_TOKEN
from tokenfloor.planning.levers import SCORE_TOKENS
from tokenfloor.planning.sizes.prompts import Caller, RubricQuestion, fewest_turns, scored_turns
from tokenfloor.planning.sizes.text import TextSize, size_of
from tokenfloor.planning.suite.arm import AnswerEstimate, ArmEstimate
from tokenfloor.planning.suite.role import RoleEstimate
from tokenfloor.planning.workload import SCREENING, SUMMARY, VERDICT
from tokenfloor.spec.suite import Scenario

_UNLIKELY = 1e-9  # never 0, so that the highest cost still has these calls' sizes
_CRITERION_TOKENS = 35  # a sentence and a verdict
_LABEL_BYTES = 10  # what a message's role adds to the size at which a summary is due


class Odds(NamedTuple):
    """The chance that something happens: on average, in the shortest conversation, and in the longest."""

    likely: float
    fewest: float
    most: float

    def and_(self, other: "Odds") -> "Odds":
        return Odds(self.likely * other.likely, self.fewest * other.fewest, self.most * other.most)


@dataclass(slots=True)
class ExpectedTurn:
    """One turn of a conversation, with the chances that it is reached and that it is the last."""

    number: int
    words: TextSize
    words_billed: float  # in output tokens, if they are not scripted
    answer: AnswerEstimate
    asked: Odds  # that the simulated user is asked for its words, if they are not scripted
    played: Odds
    ends: Odds  # that it is the last


@dataclass(slots=True)
class CallEstimate:
    """One role's similar calls in one turn. Sizes are summed over them, and leave out the prefix."""

    role: RoleEstimate
    odds: Odds
    count: float
    query: TextSize
    history: TextSize
    output_tokens: float  # of one
    stored_tokens: float = 0  # what earlier calls of the conversation left in the cache for the first of these
    last_tokens: float = 0  # what the last of these is shown
    unmarked_tokens: float = 0  # what is not marked for the cache
    step: str = ""
    serial: bool = True
    cache_shares: tuple[float, float] | None = None  # read and written, where they are measured and not worked out

    def cached(self, cold: float) -> tuple[float, float]:
        """The tokens read and written. `cold` is the chance that the first of these finds no prefix."""
        role, prefix, least = self.role, self.role.prefix_tokens, self.role.least_cached
        own = self.query.tokens + self.history.tokens
        if self.cache_shares:
            whole = own + prefix * self.count
            return whole * self.cache_shares[0], whole * self.cache_shares[1]
        shared, later = prefix if prefix >= least else 0, self.count - 1
        of_history = prefix - shared + self.stored_tokens if self.stored_tokens >= max(1, least - prefix) else 0
        if later > 0 and (before := own - self.last_tokens) >= (least - prefix) * later:
            of_history += (prefix - shared) * later + before
        read = max(0, shared * (self.count - cold) * role.prefix_hits + of_history * role.history_hits)
        marked = prefix * self.count + own - self.unmarked_tokens
        return read, max(0, marked - read) if role.writes_cost and marked >= least * self.count else 0


class CallSource(Protocol):
    """Estimates one role's calls. It is given the turns of one conversation in order."""

    def calls(self, turn: ExpectedTurn) -> Iterator[CallEstimate]: ...


def user_and_agent(estimate: ArmEstimate, scenario: Scenario) -> list[CallSource]:
    simulated = "user" in estimate.roles and len(scenario.script) < scenario.last_turn
    user: list[CallSource] = [_UserCalls(estimate, scenario)] if simulated else []
    return [*user, _OwnAgentCalls(estimate) if estimate.own_prompts else _AgentCalls(estimate, scenario)]


def expected_turns(estimate: ArmEstimate, scenario: Scenario) -> Iterator[ExpectedTurn]:
    """Yield each turn that a scenario may have, with its expected words and answer."""
    words, billed = estimate.user_words()
    named = estimate.script_reader.named(scenario)
    named_tools = frozenset(row.tool for rows in named.values() for row in rows)
    fewest, last, alive, just_ended = fewest_turns(scenario), scenario.last_turn, 1.0, 0.0
    for number in range(1, last + 1):
        chance = (
            1 if number == last else 0 if number < fewest else estimate.chance_of_ending(number - fewest, last - number)
        )
        yield ExpectedTurn(
            number,
            size_of(scenario.script[number]) if number in scenario.script else words,
            billed,
            estimate.answers.at(number, named, named_tools),
            asked=Odds(alive + just_ended * estimate.user_endings * bool(scenario.max_turns), number <= fewest, 1),
            played=Odds(alive, number <= fewest, 1),
            ends=Odds(max(_UNLIKELY, alive * chance) if number >= fewest else 0, number == fewest, number == last),
        )
        alive, just_ended = max(_UNLIKELY, alive * (1 - chance)), alive * chance


class _UserCalls:
    """The simulated user's calls, in the turns that are not scripted."""

    def __init__(self, estimate: ArmEstimate, scenario: Scenario) -> None:
        self._role, self._script = estimate.roles["user"], scenario.script
        self._calls, self._step = estimate.user_calls, estimate.user_step
        self._last = next(number for number in range(scenario.last_turn, 0, -1) if number not in self._script)
        self._stored, self._new = TextSize(), estimate.prompts.opening("user", scenario).at(self._role.ratio)

    def calls(self, turn: ExpectedTurn) -> Iterator[CallEstimate]:
        role, stored, new = self._role, self._stored, self._new
        if turn.number not in self._script:
            calls, steps = self._calls, self._step * (self._calls - 1)
            passing = new.tokens if turn.number == self._last and calls == 1 else 0
            query, last = (new + steps * 0.5) * calls, (stored + new + steps).tokens
            yield CallEstimate(
                role, turn.asked, calls, query, stored * calls, turn.words_billed, stored.tokens, last, passing
            )
            self._stored, new = stored + new + steps, TextSize()
        self._new = new + turn.words.at(role.ratio) + turn.answer.shown["user"]


class _AgentCalls:
    """The built-in agent's calls, with its window or its summaries."""

    def __init__(self, estimate: ArmEstimate, scenario: Scenario) -> None:
        self._estimate, self._role, self._last = estimate, estimate.roles["agent"], scenario.last_turn
        self._context = estimate.suite.agent.context
        self._turns: deque[tuple[TextSize, float]] = deque()  # each with its messages
        self._recap, self._kept, self._messages, self._stored = TextSize(), TextSize(), 0.0, 0.0
        self._opening = estimate.prompts.opening("agent", scenario).at(self._role.ratio)

    def calls(self, turn: ExpectedTurn) -> Iterator[CallEstimate]:
        window, agent = self._context.window, self._estimate.suite.agent
        if window and len(self._turns) >= window:
            self._drop(keep=window - 1)
        if self._summary_is_due():
            yield self._summarise(turn)
        answer, words, before = turn.answer, turn.words.at(self._role.ratio), self._recap + self._kept
        if turn.number == 1:
            words += self._opening
        whole = words + answer.shown["agent"]
        last_shown = before.tokens + whole.tokens - answer.reply.tokens
        calls = CallEstimate(
            self._role,
            turn.played,
            answer.calls,
            words * answer.calls,
            before * answer.calls + answer.within,
            answer.output_tokens,
            self._stored,
            last_shown,
        )
        if not (agent.tools or agent.is_own):  # with tools, any call may be followed by another
            if window and turn.number >= window:
                calls.unmarked_tokens, last_shown = last_shown, 0
            elif turn.number == self._last:
                calls.unmarked_tokens = last_shown - self._stored
        yield calls
        self._turns.append((whole, 2 * answer.calls))
        self._kept, self._messages, self._stored = self._kept + whole, self._messages + 2 * answer.calls, last_shown

    def _drop(self, keep: int) -> None:
        while len(self._turns) > keep:
            amount, messages = self._turns.popleft()
            self._kept, self._messages = self._kept - amount, self._messages - messages
        self._stored = 0

    def _summary_is_due(self) -> bool:
        if not (limit := self._context.summarise_after_tokens) or len(self._turns) <= self._context.keep_turns:
            return False
        return self._recap.text_bytes + self._kept.text_bytes + self._messages * _LABEL_BYTES > limit * BYTES_PER_TOKEN

    def _summarise(self, turn: ExpectedTurn) -> CallEstimate:
        estimate, stored, before = self._estimate, self._stored, self._recap + self._kept
        self._drop(self._context.keep_turns)
        old, request, self._recap = before - self._kept, estimate.summary_request, estimate.recap
        role = estimate.summariser
        passing = request.tokens + (0 if role.model == self._role.model else old.tokens)
        return CallEstimate(
            role, turn.played, 1, request, old, role.output_tokens, min(stored, old.tokens), 0, passing, SUMMARY
        )


class _OwnAgentCalls:
    """An own agent's calls, whose sizes come from the ledger or from its `budget`."""

    def __init__(self, estimate: ArmEstimate) -> None:
        assert estimate.own_prompts
        self._role, self._own_prompts = estimate.roles["agent"], estimate.own_prompts

    def calls(self, turn: ExpectedTurn) -> Iterator[CallEstimate]:
        count, own_prompts = turn.answer.calls, self._own_prompts
        history = TextSize(max(0, own_prompts.input_tokens(turn.number) - self._role.prefix_tokens) * count)
        shares = own_prompts.read_share, own_prompts.write_share
        yield CallEstimate(
            self._role, turn.played, count, TextSize(), history, turn.answer.output_tokens, cache_shares=shares
        )


class JudgeCalls:
    """The calls of the judge or the screening judge: turns' scores, and the verdict."""

    def __init__(self, estimate: ArmEstimate, scenario: Scenario, caller: Caller) -> None:
        self._role, self._last = estimate.roles[caller], scenario.last_turn
        self._criteria = len(scenario.listed_criteria)
        self._scored = scored_turns(estimate.suite, scenario, scenario.last_turn)
        judge = estimate.suite.judge
        self._in_one_pass = (
            range(judge.from_turn, self._last + 1) if judge and judge.one_pass and self._last > 1 else ()
        )
        self._output_has_scores = estimate.measured_in_one_pass
        self._on_a_turn, self._on_the_whole = (estimate.prompts.question(v).at(self._role.ratio) for v in (False, True))
        self._shown, self._stored = estimate.prompts.opening(caller, scenario).at(self._role.ratio), 0.0
        screen = estimate.suite.judge.screen if estimate.suite.judge and caller == "judge" else None
        self._asked = Odds(estimate.escalated, min(estimate.escalated, screen.sample), 1) if screen else Odds(1, 1, 1)

    def calls(self, turn: ExpectedTurn) -> Iterator[CallEstimate]:
        caller = self._role.caller
        self._shown += turn.words.at(self._role.ratio) + turn.answer.shown[caller]
        if turn.number in self._scored:
            # Scores are given beside the conversation, which waits only for the last.
            step, serial = SCREENING if caller == "screen" else "", turn.number == self._last
            yield self._ask(turn.played.and_(self._asked), self._on_a_turn, 0, step, serial)
            self._stored += (self._shown.tokens - self._stored) * self._asked.likely
        if turn.ends.likely and caller == "judge":
            unmarked = 0 if self._scored and not self._criteria else self._shown.tokens
            verdict = self._ask(turn.ends, self._on_the_whole, unmarked, VERDICT, serial=True)
            scores = sum(number <= turn.number for number in self._in_one_pass)
            if self._criteria or scores:  # it has a schema of its own, and so finds nothing in the cache
                output = verdict.output_tokens + self._criteria * _CRITERION_TOKENS
                output += 0 if self._output_has_scores else scores * SCORE_TOKENS
                verdict = replace(verdict, output_tokens=output, cache_shares=(0, 0))
            yield verdict

    def _ask(self, odds: Odds, question: TextSize, unmarked: float, step: str, serial: bool) -> CallEstimate:
        role, asks = self._role, self._role.asks
        calls = CallEstimate(role, odds, asks, question * asks, self._shown * asks, role.output_tokens, self._stored)
        # A question that is asked again finds the turns in the cache, and its own words never.
        last, passing = self._shown.tokens + question.tokens * asks, (question.tokens + unmarked) * asks
        return replace(calls, last_tokens=last, unmarked_tokens=passing, step=step, serial=serial)


class EvaluatorCalls:
    """The evaluators' questions to a model."""

    def __init__(self, estimate: ArmEstimate, scenario: Scenario) -> None:
        self._estimate, self._role, self._shown = estimate, estimate.roles["evaluators"], [TextSize()]
        self._by_turn = defaultdict[int | None, list[RubricQuestion]](list)
        for rubric in estimate.prompts.rubrics(scenario):
            self._by_turn[rubric.turn].append(rubric)

    def calls(self, turn: ExpectedTurn) -> Iterator[CallEstimate]:
        self._shown.append(self._shown[-1] + turn.words.at(self._role.ratio) + turn.answer.shown["evaluators"])
        for rubric in self._by_turn[turn.number]:
            yield self._ask(rubric, turn.played)
        for rubric in self._by_turn[None] if turn.ends.likely else ():
            yield self._ask(rubric, turn.ends)

    def _ask(self, rubric: RubricQuestion, odds: Odds) -> CallEstimate:
        role, played = self._role, len(self._shown) - 1
        start, stored, stop = (self._shown[min(at, played)] for at in (rubric.start, rubric.stored, rubric.stop))
        question, history = rubric.closing.at(role.ratio), stop - start
        if not rubric.certain:
            odds = odds.and_(Odds(self._estimate.chance_of_asking(rubric.key), 0, 1))
        passing = question.tokens + (0 if rubric.stores else history.tokens)
        found = stored.tokens - start.tokens
        return CallEstimate(role, odds, 1, question, history, role.output_tokens, found, 0, passing, rubric.key)
