"""One job: a conversation from wherever it stands to its outcome."""

import asyncio
import logging

from tokenfloor.core.errors import CallFailed, Halted, InputError
from tokenfloor.core.results import Outcome, Status, Verdict
from tokenfloor.core.transcript import Ending
from tokenfloor.grading.checks import run_checks
from tokenfloor.metering.providers import Providers
from tokenfloor.runs.submit import check_models
from tokenfloor.store.hold import Hold
from tokenfloor_workers.jobs.conversation import Conversation
from tokenfloor_workers.jobs.dialogue import Dialogue
from tokenfloor_workers.jobs.grade import Grader
from tokenfloor_workers.jobs.open_run import OpenRun

log = logging.getLogger(__name__)

MOST_FRUITLESS_DELIVERIES = 5


async def play(run: OpenRun, hold: Hold, providers: Providers) -> None:
    """Raises Halted when it must be left unfinished."""
    try:
        check_models(run.manifest, providers.config)
    except InputError as error:
        await run.store.stop("stopped", str(error))
        raise Halted(str(error)) from None
    scenario = await run.store.scenario(run.manifest.seat(hold.number).scenario_index)
    conversation = Conversation(run, hold, providers, scenario)
    grader = Grader(conversation)
    try:
        if hold.fruitless_deliveries >= MOST_FRUITLESS_DELIVERIES:
            raise CallFailed(f"{hold.fruitless_deliveries} workers in a row died while playing it")
        outcome = await _play_and_grade(conversation, grader)
    except Halted:
        raise
    except Exception as error:
        expected = isinstance(error, CallFailed)
        if not expected:
            log.exception("Conversation %s of run %s broke", conversation.name, run.manifest.run_id)
        reason = str(error) if expected else f"a fault in tokenfloor: {type(error).__name__}: {error}"
        outcome = _outcome(conversation, grader, "errored", [reason], Ending(by="error", reason=reason))
    await hold.finish(outcome, scenario.last_turn - len(conversation.turns))


async def _play_and_grade(conversation: Conversation, grader: Grader) -> Outcome:
    scoring = asyncio.create_task(grader.score_turns())
    try:
        ending = await Dialogue(conversation, on_turn=grader.turn_finished).play()
    except asyncio.CancelledError:
        scoring.cancel()
        raise
    finally:
        # Whatever ended the dialogue, a judge's call that is in flight has been paid for, and is waited for.
        grader.no_more_turns()
        await scoring

    checks = run_checks(conversation.scenario.checks, conversation.turns)
    problems = [breach.message for check in checks for breach in check.breaches]
    verdict: Verdict | None = None
    if ending.by == "agent_failure":
        problems.insert(0, ending.reason)
    else:
        verdict = await grader.verdict()
    if verdict and verdict.passed is False:
        problems.append(f"the judge: {verdict.reason}")
    status: Status = "failed" if problems else "passed"
    if verdict and verdict.passed is None and not problems:
        status, problems = "errored", [f"no verdict: {verdict.reason}"]
    outcome = _outcome(conversation, grader, status, problems, ending)
    return outcome.model_copy(update={"checks": tuple(checks), "verdict": verdict})


def _outcome(
    conversation: Conversation, grader: Grader, status: Status, problems: list[str], ending: Ending
) -> Outcome:
    return Outcome(
        conversation=conversation.name,
        scenario=conversation.scenario.id,
        repeat=conversation.seat.repeat,
        tags=tuple(conversation.scenario.tags),
        status=status,
        problems=tuple(problems),
        ending=ending,
        scores=grader.scores,
    )
