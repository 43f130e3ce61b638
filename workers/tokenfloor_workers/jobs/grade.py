"""Grades a conversation with models: the judge's scores and verdict, then the evaluators."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, suppress
from typing import Any

from tokenfloor.core.errors import NO_REPLY, CallFailed
from tokenfloor.core.ledger import Telemetry, evaluator_step
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.results import Evaluations, TurnScore, Verdict
from tokenfloor.grading.evaluators import EvaluatedConversation, Selection, evaluate
from tokenfloor.grading.judge import (
    TurnCache,
    ask_again,
    escalates,
    in_sample,
    read_score,
    read_scores,
    read_verdict,
    turn_prompt,
    turns_in_one_pass,
    verdict_prompt,
)
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.opening_call import OPENING_CALL, is_worth_opening
from tokenfloor.runs.repeated_errors import EARLY_TURNS, LARGE_RUN, answers_of, count_error, is_about_one_prompt
from tokenfloor.spec.suite import Judge
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.host import CodeFailed
from tokenfloor_workers.jobs.open_run import LedgerReader

_VERDICT_STEP = "judge:verdict"


class Grader:
    """Judges one conversation."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._claim = conversation, conversation.claim
        self._judge = conversation.suite.judge
        self._recorded = conversation.recorded
        self._scores = {score.turn: score for score in (self._recorded.scores if self._recorded else ())}
        # A turn that was left unscored is asked for again.
        self._scores |= {turn: each for turn, each in self._claim.checkpoint.scores.items() if each.score is not None}
        self._written = TurnCache()
        self._wake = asyncio.Event()
        self._dialogue_over = False
        self._next_to_score: int | None = None  # while turns are being scored
        self._error_counted = False

    @property
    def scores(self) -> tuple[TurnScore, ...]:
        return tuple(self._scores[turn] for turn in sorted(self._scores))

    async def turn_finished(self, last: bool) -> None:
        """Have the turn scored. In a large run, hold the dialogue back if it is ahead of a judge that may not work."""
        self._wake.set()
        while not last and self._is_ahead_of_unproven_judge():
            await self._conversation.run.scoring_progress.wait()

    def _is_ahead_of_unproven_judge(self) -> bool:
        conversation = self._conversation
        answered = conversation.run.judge_has_answered.get(conversation.slot.arm)
        if answered or self._next_to_score is None or conversation.manifest.conversations < LARGE_RUN:
            return False
        # One turn's lead costs a sound judge no time. One that has only failed so far gets none.
        return len(conversation.turns) - self._next_to_score >= (1 if answered is None else 0)

    def _scoring_reached(self, turn: int | None) -> None:
        self._next_to_score = turn
        self._conversation.run.scoring_progress.set()
        self._conversation.run.scoring_progress.clear()

    def no_more_turns(self) -> None:
        self._dialogue_over = True
        self._wake.set()

    async def score_turns(self) -> None:
        """Score turns beside the dialogue. One at a time, so that each call finds the last one's prompt cache."""
        if not self._judge or self._verdict_gives_the_score:
            return
        if not self._judge.calls_for_each_turn:
            await self._send_opening_call(self._judge)
            return
        turns, number = self._conversation.turns, self._judge.from_turn
        try:
            while number <= len(turns) or not self._dialogue_over:
                self._scoring_reached(number)
                if number > len(turns):
                    self._wake.clear()
                    await self._wake.wait()
                    continue
                if number not in self._scores and not turns[number - 1].broken:
                    await self._score(self._judge, number)
                number += 1
        finally:
            self._scoring_reached(None)

    async def _send_opening_call(self, judge: Judge) -> None:
        """Try a judge that answers only at the end on a first turn, since a large run is held back until it answers.

        One conversation of each arm on each worker does so. Its answer grades nothing.
        """
        conversation, arm = self._conversation, self._conversation.slot.arm
        manifest, has_answered = conversation.manifest, conversation.run.judge_has_answered
        held_back = manifest.conversations >= LARGE_RUN and conversation.scenario.last_turn >= EARLY_TURNS
        if arm in has_answered or conversation.turns or not (held_back and is_worth_opening(manifest.plan)):
            return
        has_answered[arm] = False
        await self._wake.wait()
        if self._dialogue_over:
            return
        prompt = verdict_prompt(judge, conversation.scenario, conversation.turns[:1], with_score=False)
        client = MeteredClient(conversation.client.providers, self._claim, manifest, OPENING_CALL)
        with suppress(CallFailed):  # the verdicts will meet the same error
            reply = await client.ask(judge.model, prompt, Purpose("judge", turn=0, step=OPENING_CALL))
            if read_verdict(reply, False, prompt.messages, conversation.scenario.listed_criteria).passed is not None:
                await conversation.store.add_to_total(answers_of("judge", arm))

    async def verdict(self, wanted: bool = True) -> Verdict | None:
        """Ask for the verdict on the whole conversation. Its `passed` is None when the judge gave none.

        With `one_pass` the same call scores the turns, so it is made for them even if no verdict is `wanted`.
        """
        known, conversation = self._recorded.verdict if self._recorded else None, self._conversation
        if not self._judge:
            return known if wanted else None
        in_one_pass = turns_in_one_pass(self._judge, conversation.scenario, conversation.turns)
        if (known or not wanted) and self._all_scored(in_one_pass):
            return known if wanted else None
        verdict = await self._ask_verdict(self._judge, in_one_pass)
        if verdict.passed is None:
            await self._claim.drop_replies([_VERDICT_STEP])  # so that `resume` asks again
        elif in_one_pass:
            await self._note_pass(in_one_pass)
        else:
            await self._score_unanswered_turns(self._judge)
        return (known or verdict) if wanted else None

    async def _ask_verdict(self, judge: Judge, in_one_pass: list[int]) -> Verdict:
        """Ask for the verdict, and keep the scores that come with it."""
        conversation, with_score = self._conversation, self._verdict_gives_the_score
        prompt = verdict_prompt(judge, conversation.scenario, conversation.turns, with_score, self._written)
        simulated_user = bool(conversation.suite.user) and not all(turn.scripted for turn in conversation.turns)
        verdict, criteria = Verdict(passed=None), conversation.scenario.listed_criteria
        try:
            async with aclosing(self._replies(prompt, len(conversation.turns), _VERDICT_STEP)) as replies:
                async for reply in replies:
                    if verdict.passed is None:
                        verdict = read_verdict(reply, simulated_user, prompt.messages, criteria)
                    scores = [read_score(reply, 1, prompt.messages)] if with_score else []
                    scores += read_scores(reply, in_one_pass, prompt.messages) if in_one_pass else []
                    self._scores |= {score.turn: score for score in scores if not self._all_scored([score.turn])}
                    if verdict.passed is not None and self._all_scored(score.turn for score in scores):
                        break
        except CallFailed as error:
            if verdict.passed is None:
                verdict = Verdict(passed=None, reason=str(error), raw=verdict.raw, error_kind=error.kind)
            for turn in in_one_pass:
                self._scores.setdefault(turn, _unscored(turn, error))
        return verdict

    def _all_scored(self, turns: Iterable[int]) -> bool:
        return all(turn in self._scores and self._scores[turn].score is not None for turn in turns)

    async def _note_pass(self, turns: list[int]) -> None:
        """Count a pass that scored no turn towards stopping the run."""
        best = max((self._scores[turn] for turn in turns), key=lambda score: score.score is not None)
        if best.score is not None:
            await self._conversation.store.add_to_total(answers_of("judge", self._conversation.slot.arm))
        await self._note_score(best)

    async def _score_unanswered_turns(self, judge: Judge) -> None:
        """Now that the judge answers, ask again for the scores that it gave no reply to, until one fails again."""
        for number in [score.turn for score in self.scores if score.unanswered]:
            await self._score(judge, number)
            if self._scores[number].unanswered:
                return

    @property
    def _verdict_gives_the_score(self) -> bool:
        judge = self._judge
        return bool(judge and judge.per_turn and judge.from_turn == self._conversation.scenario.last_turn == 1)

    async def _score(self, judge: Judge, number: int) -> None:
        if judge.screen and judge.screening:
            conversation = self._conversation
            first = await self._ask_score(judge.screening, number, f"screen:{number}")
            sampled = in_sample(judge.screen, conversation.scenario.id, conversation.slot.repeat, number)
            if sampled or escalates(judge.screen, first.score):
                score = await self._ask_score(judge, number, f"judge:{number}")
            else:
                score = first.model_copy(update={"by": "screen"})
            score = score.model_copy(update={"screened": first.score, "sampled": sampled})
        else:
            score = await self._ask_score(judge, number, f"judge:{number}")
        arm = self._conversation.slot.arm
        sums = {answers_of("judge", arm): int(score.score is not None and score.by == "judge")}
        if score.score is None:
            await self._claim.drop_replies([f"judge:{number}"])  # so that `resume` asks again
        else:
            await self._claim.save(Checkpoint(scores={number: score}), [f"screen:{number}", f"judge:{number}"], sums)
        self._scores[number] = score
        await self._note_score(score)

    async def _note_score(self, score: TurnScore) -> None:
        """Note whether the judge works. Once it has, each conversation counts only once towards stopping the run."""
        run, arm = self._conversation.run, self._conversation.slot.arm
        run.judge_has_answered[arm] = run.judge_has_answered.get(arm) or score.score is not None
        never_works = not run.judge_has_answered[arm] and not is_about_one_prompt(score.error_kind)
        if score.score is None and (never_works or not self._error_counted):
            self._error_counted = True
            why = f"no score: {score.reason}"
            await count_error(run.store, arm, "no score", why, score.error_kind, reset_by=[answers_of("judge", arm)])

    async def _ask_score(self, judge: Judge, number: int, step: str) -> TurnScore:
        prompt = turn_prompt(judge, self._conversation.scenario, self._conversation.turns[:number], self._written)
        try:
            async with aclosing(self._replies(prompt, number, step, judge.model)) as replies:
                async for reply in replies:
                    if (score := read_score(reply, number, prompt.messages)).score is not None:
                        break
        except CallFailed as error:
            return _unscored(number, error)
        return score

    async def _replies(
        self, prompt: Prompt, turn: int, step: str, model: str | None = None
    ) -> AsyncGenerator[Reply, None]:
        """Yield the judge's reply, and a second one if the caller could not read the first."""
        yield await self._conversation.ask("judge", prompt, turn, step, model)
        yield await self._conversation.ask("judge", ask_again(prompt), turn, step, model)


class EvaluatorRunner:
    """Evaluates one conversation. Replies stay in the journal until its outcome is stored, so none is paid twice."""

    def __init__(self, conversation: Conversation, selection: Selection, ledger: LedgerReader) -> None:
        self._conversation, self._selection, self._ledger = conversation, selection, ledger
        self._known = conversation.recorded.evaluations if conversation.recorded else {}
        self._questions = selection.most_calls(len(conversation.turns), self._known)
        self._asked: set[str] = set()  # one that is asked again brings the end no nearer
        self._unanswered = False

    async def results(self, passed: bool | None) -> Evaluations:
        conversation, agent = self._conversation, self._conversation.suite.agent
        system = (conversation.recorded and conversation.recorded.earlier.system) or agent.system
        evaluated = EvaluatedConversation(conversation.scenario, conversation.turns, system, agent.tools, passed)
        evaluated = evaluated.with_telemetry(await self._telemetry())
        found = await evaluate(self._selection, evaluated, self._ask, self._call_python, self._known)
        if unread := [evaluator_step(name) for name in _unscored_questions(found)]:
            await conversation.claim.drop_replies(unread)  # so that `resume` asks again
        await self._note_results(found)
        return found.model_copy(update={"unanswered": self._unanswered})

    async def _note_results(self, found: Evaluations) -> None:
        """Count it towards stopping the run if the model answered none of the questions."""
        store, arm = self._conversation.store, self._conversation.slot.arm
        asked = {key: found.results[key] for key in sorted({name.partition(":")[0] for name in self._asked})}
        if any(result.status != "unscored" for result in asked.values()):
            await store.add_to_total(answers_of("evaluators", arm))
        elif asked:
            key, result = next(iter(asked.items()))
            why = f"no score from {key}: {result.reason}"
            await count_error(
                store, arm, "no evaluation", why, result.error_kind, reset_by=[answers_of("evaluators", arm)]
            )

    async def _telemetry(self) -> Telemetry:
        conversation = self._conversation
        if conversation.recorded:
            return conversation.recorded.earlier.telemetry
        if not any(each.kind in ("code", "python") for each in self._selection.evaluators.values()):
            return Telemetry()
        return await self._ledger.telemetry_of(conversation.store, conversation.name)

    async def _ask(self, name: str, prompt: Prompt) -> Reply:
        conversation, model = self._conversation, self._selection.model
        assert model, "evaluators that call a model and have none are refused when they are chosen"
        self._asked.add(name)
        to_come = max(0, self._questions - len(self._asked))
        left = to_come / (to_come + 1)  # under one turn: a dialogue has its evaluators still to come
        turn = int(name.partition(":")[2] or len(conversation.turns))
        purpose = Purpose("judge", turn, evaluator_step(name), lambda: conversation.run.rank(left))
        try:
            return await conversation.call(model, prompt, purpose)
        except CallFailed as error:
            self._unanswered |= error.cause == NO_REPLY
            raise

    async def _call_python(self, target: str, argument: Json) -> Any:
        try:
            return (await self._conversation.host.call(target, argument, self._conversation.scope()))["value"]
        except CodeFailed as error:
            raise CallFailed(f"{target} {error.summary}") from None


def _unscored(turn: int, error: CallFailed) -> TurnScore:
    unanswered = error.cause == NO_REPLY
    return TurnScore(turn=turn, score=None, reason=str(error), unanswered=unanswered, error_kind=error.kind)


def _unscored_questions(found: Evaluations) -> Iterator[str]:
    for key, result in found.results.items():
        asked = {f"{key}:{turn}": each for turn, each in result.turns.items()} or {key: result}
        yield from (name for name, each in asked.items() if each.status == "unscored")
