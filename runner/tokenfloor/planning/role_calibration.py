"""Measures one caller in an earlier run's ledger: its token ratio, its replies, its latency and its cache."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from statistics import fmean

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Message, Turn
from tokenfloor.planning.sizes.prompts import ROLE_OF, Caller, Prompts, scored_turns
from tokenfloor.planning.sizes.text import NOTHING, TextSize, size_of_messages
from tokenfloor.spec.suite import Scenario, Suite

MAX_FITTED_CONVERSATIONS = 200
_MIN_SPREAD_TOKENS = 50  # prompts that differ by less say little of the ratio


@dataclass(frozen=True)
class PlayedConversation:
    """A conversation that reached its end, and the rows of its answered calls, in order."""

    suite: Suite  # as its arm played it
    scenario: Scenario
    outcome: Outcome
    turns: Sequence[Turn]
    rows: Sequence[LedgerRow]

    @cached_property
    def asked(self) -> Mapping[str, int]:
        """How many questions each evaluator put to a model."""
        results = self.outcome.evaluations.results if self.outcome.evaluations else {}
        return {key: len(found.turns) or 1 for key, found in results.items() if found.by == "model"}

    @cached_property
    def rows_of(self) -> Mapping[Caller, list[LedgerRow]]:
        user, graders = ([row for row in self.rows if row.role == role] for role in ("user", "judge"))
        judged, judge = [row for row in graders if not row.evaluator], self.suite.judge
        screen = judge.screen.model if judge and judge.screen and judge.screen.model != judge.model else None
        return {
            "agent": [row for turn in self.turns for row in self.split(turn)[1]],
            "user": user,
            "judge": [row for row in judged if judge and row.model == judge.model],
            "screen": [row for row in judged if row.model == screen],
            "evaluators": [row for row in graders if row.evaluator],
        }

    @cached_property
    def agent_rows(self) -> Mapping[int, list[LedgerRow]]:
        by_turn = defaultdict[int, list[LedgerRow]](list)
        for row in self.rows:
            if row.role == "agent":
                by_turn[row.turn].append(row)
        return by_turn

    @property
    def scored(self) -> range:
        return scored_turns(self.suite, self.scenario, len(self.turns))

    def split(self, turn: Turn) -> tuple[list[LedgerRow], list[LedgerRow]]:
        """The calls that summarised before this turn, and those that answered it."""
        rows, steps = self.agent_rows[turn.number], sum(message.role == "assistant" for message in turn.messages)
        extra = max(0, len(rows) - steps) if self.suite.agent.context.summarise_after_tokens else 0
        return rows[:extra], rows[extra:]


@dataclass(frozen=True)
class RoleCalibration:
    """What was measured of one role in the earlier run."""

    model: str  # the provider's name
    ratio: float | None  # the provider's tokens for each estimated one; None when no prompt could be rebuilt
    prefix_tokens: float  # at that ratio
    prefix_error: float  # what the provider counted beyond that
    output_tokens: float
    seconds: float
    asks: float  # calls for each question, since a reply that cannot be read is asked for again
    least_cached: int
    prefix_hits: float | None  # the part of what could have been read from the cache that was
    history_hits: float | None
    stores: bool  # whether any call wrote to the cache or read from it


def calibrate_role(
    caller: Caller, model: str, prompts: Prompts, played: Sequence[PlayedConversation], least_cached: int
) -> RoleCalibration | None:
    """Measure one caller. None if it made no call."""
    if not (rows := [row for one in played for row in one.rows_of[caller]]):
        return None
    prefix = sum(prompts.fixed(caller), NOTHING)
    fitted = played[:: math.ceil(len(played) / MAX_FITTED_CONVERSATIONS)]
    ratio, error = _fit_ratio(prefix, [pair for one in fitted for pair in _rebuilt_prompts(caller, prompts, one)])
    prefix_tokens = prefix.at(ratio or 1).tokens
    least = min([least_cached, *(row.usage.cache_read_tokens for row in rows if row.usage.cache_read_tokens)])
    counted = prefix_tokens + error
    stored = [tokens for one in played for tokens in _stored(caller, prompts, one, ratio or 1, counted)]
    questions = sum(_questions(caller, one) for one in played)
    return RoleCalibration(
        model,
        ratio,
        prefix_tokens,
        error,
        fmean(row.usage.output_tokens for row in rows),
        fmean(row.seconds for row in rows),
        max(1, len(rows) / questions) if questions else 1,
        least,
        *_hits(rows, stored, counted, least),
        any(row.usage.cache_read_tokens or row.usage.cache_write_tokens for row in rows),
    )


def _questions(caller: Caller, one: PlayedConversation) -> int:
    """How many questions a grader was asked, or 0 where the ledger cannot tell a retry from a new one."""
    if caller == "screen":
        return len(one.scored)
    if caller == "user" and one.suite.user and one.suite.user.tools:  # each turn is a question, and takes steps
        return len({row.turn for row in one.rows_of[caller]})
    return len(one.scored) + 1 if caller == "judge" and one.suite.judge and not one.suite.judge.screen else 0


def _rebuilt_prompts(caller: Caller, prompts: Prompts, one: PlayedConversation) -> list[tuple[TextSize, int]]:
    """Each prompt's size past its prefix, with the provider's count, as far as the transcript can rebuild it."""
    build = {"agent": _agent_prompts, "user": _user_prompts, "evaluators": _rubric_prompts}.get(caller, _judge_prompts)
    return [(size, row.usage.input_tokens) for size, row in build(caller, prompts, one) if not row.estimated]


def _agent_prompts(_: Caller, _prompts: Prompts, one: PlayedConversation) -> Iterator[tuple[TextSize, LedgerRow]]:
    shown, agent = NOTHING, one.suite.agent
    for turn in () if agent.is_own else one.turns[: agent.context.window]:
        rows = one.agent_rows[turn.number]
        if len(rows) != sum(message.role == "assistant" for message in turn.messages):
            return
        remaining = iter(rows)
        shown += size_of_messages(turn.before)
        for message in (Message(role="user", text=turn.user), *turn.messages):
            if message.role == "assistant":
                yield shown, next(remaining)
            shown += size_of_messages([message])


def _user_prompts(caller: Caller, prompts: Prompts, one: PlayedConversation) -> Iterator[tuple[TextSize, LedgerRow]]:
    shown = _shown(caller, prompts, one)
    rows, user = one.rows_of[caller], one.suite.user
    if user and user.python:  # its prompts are its own
        rows = []
    elif user and user.tools:  # only a turn's first call has none of its steps
        rows = [row for n, row in enumerate(rows) if not n or rows[n - 1].turn != row.turn]
    return ((shown[row.turn - 1], row) for row in rows if 0 < row.turn <= len(shown))


def _judge_prompts(caller: Caller, prompts: Prompts, one: PlayedConversation) -> Iterator[tuple[TextSize, LedgerRow]]:
    shown = _shown(caller, prompts, one)
    rows, on_a_turn, seen = one.rows_of[caller], prompts.question(False), set[int]()
    for row in rows:
        if caller == "judge" and row is rows[-1]:
            yield shown[-1] + prompts.question(True), row
        elif row.turn in one.scored and row.turn not in seen:
            yield shown[row.turn] + on_a_turn, row
        seen.add(row.turn)


def _rubric_prompts(caller: Caller, prompts: Prompts, one: PlayedConversation) -> Iterator[tuple[TextSize, LedgerRow]]:
    shown = _shown(caller, prompts, one)
    rubrics, rows = list(prompts.rubrics(one.scenario, one.turns)), one.rows_of[caller]
    for rubric, row in zip(rubrics, rows if len(rows) == len(rubrics) else (), strict=False):
        yield shown[rubric.stop] - shown[rubric.start] + rubric.closing, row


def _shown(caller: Caller, prompts: Prompts, one: PlayedConversation) -> list[TextSize]:
    """The size of the conversation as a user or a grader is shown it, before turn 1 and after each turn."""
    opening = NOTHING if caller == "evaluators" else prompts.opening(caller, one.scenario)
    return list(accumulate((prompts.shown(ROLE_OF[caller], turn) for turn in one.turns), initial=opening))


def _fit_ratio(prefix: TextSize, prompts: Sequence[tuple[TextSize, int]]) -> tuple[float | None, float]:
    """Fit the provider's tokens for each estimated one, and what it counts in the prefix beyond that.

    The ratio comes from what the prompts have more than the shortest, since a provider may add text of its own to
    the prefix. Mixed kinds of text have no one ratio, and their scatter must not be taken for such text.
    """
    if not prompts:
        return None, 0
    pairs = [(prefix.tokens + size.tokens, count) for size, count in prompts]
    estimated, counted = map(fmean, zip(*pairs, strict=True))
    least_estimated, least_counted = min(pairs)
    more_counted = max(0, counted - least_counted) + _MIN_SPREAD_TOKENS * max(1, counted) / estimated
    ratio = more_counted / (estimated - least_estimated + _MIN_SPREAD_TOKENS)
    extra = counted - ratio * estimated
    scatter = fmean(abs(count - extra - ratio * size) for size, count in pairs)
    if ratio * prefix.tokens < extra < scatter:
        return counted / estimated, 0
    return ratio, extra


def _stored(
    caller: Caller, prompts: Prompts, one: PlayedConversation, ratio: float, prefix_tokens: float
) -> Iterator[float]:
    """For each call, how much of its prompt earlier calls of the conversation had left in the cache."""
    if caller == "evaluators":
        shown = _shown(caller, prompts, one)
        for rubric in prompts.rubrics(one.scenario, one.turns):
            if rubric.stored > rubric.start:
                yield prefix_tokens + (shown[rubric.stored] - shown[rubric.start]).at(ratio).tokens
        return
    passing = prompts.question(False).at(ratio).tokens if caller in ("judge", "screen") else 0
    window = one.suite.agent.context.window if caller == "agent" else None
    first_of_turn: dict[int, LedgerRow] = {}  # a grader that is asked again stores nothing more
    for before, row in pairwise(one.rows_of[caller]):
        storing = first_of_turn.setdefault(before.turn, before) if passing else before
        stored, moved = storing.usage.input_tokens - passing, window and row.turn > max(window, before.turn)
        if stored <= row.usage.input_tokens and not moved:
            yield stored


def _hits(
    rows: list[LedgerRow], stored: list[float], prefix_tokens: float, least: int
) -> tuple[float | None, float | None]:
    """The cache hit rates on prefix and history. Reads count for the prefix first, since it expires last."""
    shared = prefix_tokens if prefix_tokens >= least else 0
    of_prefix, of_history = shared * (len(rows) - 1), sum(max(0, n - shared) for n in stored if n >= least)
    reads = [row.usage.cache_read_tokens for row in rows]
    on_prefix = sum(min(read, shared) for read in reads)
    return (
        min(1, on_prefix / of_prefix) if of_prefix else None,
        min(1, (sum(reads) - on_prefix) / of_history) if of_history else None,
    )
