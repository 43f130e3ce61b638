"""Walks through a conversation in numbers, and adds up its calls."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from tokenfloor.core.tokens import BYTES_PER_TOKEN
from tokenfloor.planning.sizes.cues import Cues
from tokenfloor.planning.sizes.prompts import Caller, Rubric, fewest_turns, scored_turns
from tokenfloor.planning.sizes.text import Amount, TextSize, bulk_of
from tokenfloor.planning.suite.arm import Answer, ArmEstimate
from tokenfloor.planning.suite.role import RoleEstimate
from tokenfloor.planning.workload import SCREENING, SUMMARY, VERDICT
from tokenfloor.spec.suite import Scenario

_UNLIKELY = 1e-9  # never 0, so that the highest cost still has these calls' sizes
_LABEL_BYTES = 10  # what a message's role adds to the size at which a summary is due


class Odds(NamedTuple):
    """That something happens: on average, in the shortest conversation, and in the longest."""

    likely: float
    fewest: float
    most: float

    def and_(self, other: "Odds") -> "Odds":
        return Odds(self.likely * other.likely, self.fewest * other.fewest, self.most * other.most)


@dataclass(slots=True)
class Moment:
    """One turn of a conversation."""

    number: int
    words: TextSize
    words_billed: float  # in output tokens, if they are not scripted
    answer: Answer
    asked: Odds  # that the simulated user is asked for its words, if they are not scripted
    played: Odds
    ends: Odds  # that it is the last


@dataclass(slots=True)
class Calls:
    """Like calls of one turn. Sizes are summed over them, and leave out the prefix."""

    voice: RoleEstimate
    odds: Odds
    count: float
    query: Amount
    history: Amount
    output_tokens: float  # of one
    stored_tokens: float = 0  # what earlier calls of the conversation left in the cache for the first of these
    last_tokens: float = 0  # what the last of these is shown
    passing_tokens: float = 0  # what is not marked for the cache
    step: str = ""
    serial: bool = True
    cache_shares: tuple[float, float] | None = None  # read and written, where they are measured and not worked out

    def cached(self, cold: float) -> tuple[float, float]:
        """The tokens read and written. `cold` is the chance that the first of these finds no prefix."""
        voice, prefix, least = self.voice, self.voice.prefix_tokens, self.voice.least_cached
        own = self.query.tokens + self.history.tokens
        if self.cache_shares:
            whole = own + prefix * self.count
            return whole * self.cache_shares[0], whole * self.cache_shares[1]
        shared, later = prefix if prefix >= least else 0, self.count - 1
        of_history = prefix - shared + self.stored_tokens if self.stored_tokens >= max(1, least - prefix) else 0
        if later > 0 and (before := own - self.last_tokens) >= (least - prefix) * later:
            of_history += (prefix - shared) * later + before
        read = max(0, shared * (self.count - cold) * voice.prefix_hits + of_history * voice.history_hits)
        marked = prefix * self.count + own - self.passing_tokens
        return read, max(0, marked - read) if voice.writes_cost and marked >= least * self.count else 0


class Part(Protocol):
    """Whoever calls a model in a conversation."""

    def calls(self, moment: Moment) -> Iterator[Calls]: ...


def talkers(cast: ArmEstimate, scenario: Scenario) -> list[Part]:
    user: list[Part] = [_User(cast, scenario)] if len(scenario.script) < scenario.last_turn else []
    return [*user, _OwnAgent(cast) if cast.hidden else _Agent(cast, scenario)]


def moments(cast: ArmEstimate, scenario: Scenario, cues: Cues) -> Iterator[Moment]:
    words, billed = cast.user_words(cues.content)
    fewest, last, alive, just_ended = fewest_turns(scenario), scenario.last_turn, 1.0, 0.0
    for number in range(1, last + 1):
        chance = (
            1 if number == last else 0 if number < fewest else cast.chance_of_ending(number - fewest, last - number)
        )
        yield Moment(
            number,
            bulk_of(scenario.script[number]) if number in scenario.script else words,
            billed,
            cast.answers.at(number, cues),
            asked=Odds(alive + just_ended * cast.silent_endings * bool(scenario.max_turns), number <= fewest, 1),
            played=Odds(alive, number <= fewest, 1),
            ends=Odds(max(_UNLIKELY, alive * chance) if number >= fewest else 0, number == fewest, number == last),
        )
        alive, just_ended = max(_UNLIKELY, alive * (1 - chance)), alive * chance


class _User:
    def __init__(self, cast: ArmEstimate, scenario: Scenario) -> None:
        self._voice, self._script = cast.voices["user"], scenario.script
        self._last = next(number for number in range(scenario.last_turn, 0, -1) if number not in self._script)
        self._stored, self._new = Amount(), cast.prompts.opening("user", scenario).at(self._voice.rates)

    def calls(self, moment: Moment) -> Iterator[Calls]:
        voice, stored, new = self._voice, self._stored, self._new
        if moment.number not in self._script:
            passing = new.tokens if moment.number == self._last else 0
            yield Calls(voice, moment.asked, 1, new, stored, moment.words_billed, stored.tokens, 0, passing)
            self._stored, new = stored + new, Amount()
        self._new = new + moment.words.at(voice.rates) + moment.answer.shown["user"]


class _Agent:
    def __init__(self, cast: ArmEstimate, scenario: Scenario) -> None:
        self._cast, self._voice, self._last = cast, cast.voices["agent"], scenario.last_turn
        self._context = cast.suite.agent.context
        self._turns: deque[tuple[Amount, float]] = deque()  # each with its messages
        self._recap, self._kept, self._messages, self._stored = Amount(), Amount(), 0.0, 0.0

    def calls(self, moment: Moment) -> Iterator[Calls]:
        window, agent = self._context.window, self._cast.suite.agent
        if window and len(self._turns) >= window:
            self._drop(keep=window - 1)
        if self._summary_is_due():
            yield self._summarise(moment)
        answer, words, before = moment.answer, moment.words.at(self._voice.rates), self._recap + self._kept
        whole = words + answer.shown["agent"]
        last_shown = before.tokens + whole.tokens - answer.reply.tokens
        calls = Calls(
            self._voice,
            moment.played,
            answer.calls,
            words * answer.calls,
            before * answer.calls + answer.within,
            answer.output_tokens,
            self._stored,
            last_shown,
        )
        if not (agent.tools or agent.is_own):  # with tools, any call may be followed by another
            if window and moment.number >= window:
                calls.passing_tokens, last_shown = last_shown, 0
            elif moment.number == self._last:
                calls.passing_tokens = last_shown - self._stored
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

    def _summarise(self, moment: Moment) -> Calls:
        cast, stored, before = self._cast, self._stored, self._recap + self._kept
        self._drop(self._context.keep_turns)
        old, request, self._recap = before - self._kept, cast.summary_request, cast.recap
        voice = cast.summariser
        passing = request.tokens + (0 if voice.model == self._voice.model else old.tokens)
        return Calls(
            voice, moment.played, 1, request, old, voice.output_tokens, min(stored, old.tokens), 0, passing, SUMMARY
        )


class _OwnAgent:
    def __init__(self, cast: ArmEstimate) -> None:
        assert cast.hidden
        self._voice, self._hidden = cast.voices["agent"], cast.hidden

    def calls(self, moment: Moment) -> Iterator[Calls]:
        count, hidden = moment.answer.calls, self._hidden
        history = Amount(max(0, hidden.input_tokens(moment.number) - self._voice.prefix_tokens) * count)
        shares = hidden.read_share, hidden.write_share
        yield Calls(
            self._voice, moment.played, count, Amount(), history, moment.answer.output_tokens, cache_shares=shares
        )


_CERTAIN = Odds(1, 1, 1)


class Judging:
    def __init__(self, cast: ArmEstimate, scenario: Scenario, caller: Caller) -> None:
        self._voice, self._last = cast.voices[caller], scenario.last_turn
        self._scored = scored_turns(cast.suite, scenario, scenario.last_turn)
        self._on_a_turn, self._on_the_whole = (cast.prompts.question(v).at(self._voice.rates) for v in (False, True))
        self._shown, self._stored = cast.prompts.opening(caller, scenario).at(self._voice.rates), 0.0
        screen = cast.suite.judge.screen if cast.suite.judge and caller == "judge" else None
        self._asked = Odds(cast.escalated, min(cast.escalated, screen.sample), 1) if screen else _CERTAIN

    def calls(self, moment: Moment) -> Iterator[Calls]:
        caller = self._voice.caller
        self._shown += moment.words.at(self._voice.rates) + moment.answer.shown[caller]
        if moment.number in self._scored:
            # Scores are given beside the conversation, which waits only for the last.
            step, serial = SCREENING if caller == "screen" else "", moment.number == self._last
            yield self._ask(moment.played.and_(self._asked), self._on_a_turn, 0, step, serial)
            self._stored += (self._shown.tokens - self._stored) * self._asked.likely
        if moment.ends.likely and caller == "judge":
            unmarked = 0 if self._scored else self._shown.tokens
            yield self._ask(moment.ends, self._on_the_whole, unmarked, VERDICT, serial=True)

    def _ask(self, odds: Odds, question: Amount, unmarked: float, step: str, serial: bool) -> Calls:
        voice, asks = self._voice, self._voice.asks
        calls = Calls(voice, odds, asks, question * asks, self._shown * asks, voice.output_tokens, self._stored)
        # A question that is asked again finds the turns in the cache, and its own words never.
        last, passing = self._shown.tokens + question.tokens * asks, (question.tokens + unmarked) * asks
        return replace(calls, last_tokens=last, passing_tokens=passing, step=step, serial=serial)


class Evaluating:
    def __init__(self, cast: ArmEstimate, scenario: Scenario) -> None:
        self._cast, self._voice, self._shown = cast, cast.voices["evaluators"], [Amount()]
        self._by_turn = defaultdict[int | None, list[Rubric]](list)
        for rubric in cast.prompts.rubrics(scenario):
            self._by_turn[rubric.turn].append(rubric)

    def calls(self, moment: Moment) -> Iterator[Calls]:
        self._shown.append(self._shown[-1] + moment.words.at(self._voice.rates) + moment.answer.shown["evaluators"])
        for rubric in self._by_turn[moment.number]:
            yield self._ask(rubric, moment.played)
        for rubric in self._by_turn[None] if moment.ends.likely else ():
            yield self._ask(rubric, moment.ends)

    def _ask(self, rubric: Rubric, odds: Odds) -> Calls:
        voice, played = self._voice, len(self._shown) - 1
        start, stored, stop = (self._shown[min(at, played)] for at in (rubric.start, rubric.stored, rubric.stop))
        question, history = rubric.closing.at(voice.rates), stop - start
        if not rubric.certain:
            odds = odds.and_(Odds(self._cast.chance_of_asking(rubric.key), 0, 1))
        passing = question.tokens + (0 if rubric.stores else history.tokens)
        found = stored.tokens - start.tokens
        return Calls(voice, odds, 1, question, history, voice.output_tokens, found, 0, passing, rubric.key)
