"""The calls of the judge, of the model that screens for it, and of the evaluators."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tokenfloor.planning.sizes.prompts import Caller, Rubric, scored_turns
from tokenfloor.planning.sizes.text import Amount
from tokenfloor.planning.suite.calls import Calls, Moment, Odds
from tokenfloor.planning.suite.cast import Cast
from tokenfloor.planning.workload import SCREENING, VERDICT
from tokenfloor.spec.suite import Scenario

_CERTAIN = Odds(1, 1, 1)


class Judging:
    def __init__(self, cast: Cast, scenario: Scenario, caller: Caller) -> None:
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
    def __init__(self, cast: Cast, scenario: Scenario) -> None:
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
