"""One job: a conversation from wherever it stands to its outcome."""

import asyncio
import logging
from collections import Counter
from contextlib import ExitStack

from pydantic import TypeAdapter

from tokenfloor.core.errors import CallFailed, Halted, InputError
from tokenfloor.core.results import CheckResult, Outcome, Status
from tokenfloor.core.transcript import Ending
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.status import apply_pass_score, status_from_checks_and_verdict
from tokenfloor.metering.providers import Providers
from tokenfloor.runs import tool_evidence
from tokenfloor.runs.repeated_errors import count_error
from tokenfloor.spec.checks import MatchesCheck, PythonCheck
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.recorded import RecordedConversation, recorded
from tokenfloor_workers.agents.memory import unless_forgotten
from tokenfloor_workers.agents.own import OwnAgent
from tokenfloor_workers.agents.setup_teardown import check_end_state, tear_down, world_of
from tokenfloor_workers.host import Displaced
from tokenfloor_workers.jobs.conversation import Conversation
from tokenfloor_workers.jobs.dialogue import Dialogue
from tokenfloor_workers.jobs.evaluate import Evaluating
from tokenfloor_workers.jobs.grade import Grader
from tokenfloor_workers.jobs.open_run import OpenRun

log = logging.getLogger(__name__)

MAX_FRUITLESS_DELIVERIES = 5

_END_STATE = "end_state"  # once this is kept, the world is no longer needed
_Results = TypeAdapter(list[CheckResult])
_PASSED = {"passed": True, "failed": False}


async def play(run: OpenRun, claim: ConversationClaim, providers: Providers) -> None:
    """Raises Halted when it must be left unfinished."""
    try:
        await run.prepare(providers.config)
    except InputError as error:
        await run.store.stop("stopped", str(error))
        raise Halted(str(error)) from None
    scenario = await run.store.scenario(run.manifest.slot(claim.number).scenario_index)
    given = await _take_recorded(run, claim) if run.manifest.source else None
    conversation = Conversation(run, claim, providers, scenario, given)
    try:
        while True:
            if conversation.suite.agent.has_world:
                conversation = await _in_a_new_world(conversation)
            if outcome := await _outcome_of(conversation):
                break
            await claim.reread()
            conversation = _successor(conversation)
    finally:
        run.host.leave(conversation.id)
    counted = conversation.progress.counted if conversation.progress else len(conversation.turns)
    outcome, evidence = unless_forgotten(conversation, outcome), await _tool_evidence(conversation, outcome)
    await claim.finish(outcome, scenario.last_turn - counted, evidence)


async def _tool_evidence(conversation: Conversation, outcome: Outcome) -> Counter[str]:
    """Its part of the run's. One whose tool calls could not be seen will be errored, so it counts towards a stop."""
    run, arm, scenario = conversation.run, conversation.slot.arm, conversation.scenario
    if not conversation.suite.agent.is_own or conversation.recorded:
        return Counter()
    evidence = tool_evidence.of_conversation(run.manifest, arm, scenario, conversation.turns)
    if outcome.ending.by not in ("error", "agent_failure"):
        totals = await run.store.totals() + evidence
        if why := tool_evidence.why_unseen(run.manifest, totals, arm, scenario):
            await count_error(run.store, arm, "unseen tool calls", why, in_a_row=False)
    return evidence


async def _take_recorded(run: OpenRun, claim: ConversationClaim) -> RecordedConversation:
    """Its turns are kept as if they had been played here, which is where the archive looks for them."""
    given = await recorded(run.store, claim.number)
    await claim.checkpoint({f"turn:{number}": turn.compact_json() for number, turn in enumerate(given.turns, 1)}, [])
    await claim.reread()
    return given


async def _in_a_new_world(conversation: Conversation) -> Conversation:
    """A world cannot be put back to a checkpoint, so an unfinished dialogue starts again, from the journal."""
    claim = conversation.claim
    claim.kept_steps = ""
    if "world" in claim.found:
        await tear_down(conversation)
    if _END_STATE not in claim.found:
        await claim.restart()
    return _successor(conversation)


def _successor(before: Conversation) -> Conversation:
    after = Conversation(before.run, before.claim, before.client.providers, before.scenario, before.recorded)
    before.host.leave(before.id, successor=after.id)
    return after


async def _outcome_of(conversation: Conversation) -> Outcome | None:
    """None when it lost its child process, and must be played on in another."""
    run, claim, grader = conversation.run, conversation.claim, Grader(conversation)
    try:
        if claim.fruitless_deliveries >= MAX_FRUITLESS_DELIVERIES:
            raise CallFailed(f"{claim.fruitless_deliveries} workers in a row died while playing it")
        if conversation.recorded and conversation.recorded.ending.by == "error":
            ending = conversation.recorded.ending
            return _outcome(conversation, grader, "errored", [f"it was not played to its end: {ending.reason}"], ending)
        return await _play_and_grade(conversation, grader)
    except Displaced:
        return None
    except Halted:
        raise
    except Exception as error:
        expected = isinstance(error, CallFailed)
        if not expected:
            log.exception("Conversation %s of run %s broke", conversation.name, run.manifest.run_id)
        reason = str(error) if expected else f"a fault in tokenfloor: {type(error).__name__}: {error}"
        if isinstance(error, CallFailed) and error.cause:
            await count_error(run.store, conversation.slot.arm, error.cause, reason)
        return _outcome(conversation, grader, "errored", [reason], Ending(by="error", reason=reason))


async def _play(conversation: Conversation, grader: Grader) -> tuple[Ending, list[CheckResult]]:
    """How the dialogue ended, and what the `python` checks made of the end state."""
    claim = conversation.claim
    if given := conversation.recorded:
        return given.ending, list(given.end_state)
    if stored := claim.found.get(_END_STATE):
        return Ending.model_validate_json(claim.found["ending"]), _Results.validate_json(stored)
    with ExitStack() as admission:
        own = None
        if conversation.suite.agent.is_own:
            session = admission.enter_context(conversation.run.gateway.admit(conversation.client, conversation.toolbox))
            own = OwnAgent(conversation, session)
            if "ending" not in claim.found or any(
                isinstance(check, PythonCheck) for check in conversation.scenario.checks
            ):
                await own.restore_memory()
        async with world_of(conversation):
            ending = await Dialogue(conversation, own, on_turn=grader.turn_finished).play()
            checks = [] if ending.by == "agent_failure" else conversation.scenario.checks
            results = [await check_end_state(conversation, check) for check in checks if isinstance(check, PythonCheck)]
            if results or conversation.suite.agent.has_world:
                await claim.checkpoint({_END_STATE: _Results.dump_json(results).decode()}, [])
    return ending, results


async def _play_and_grade(conversation: Conversation, grader: Grader) -> Outcome:
    scoring = asyncio.create_task(grader.score_turns())
    try:
        ending, end_state = await _play(conversation, grader)
    except asyncio.CancelledError:
        scoring.cancel()
        raise
    finally:
        # Whatever ended the dialogue, a judge's call that is in flight has been paid for, and is waited for.
        grader.no_more_turns()
        await scoring

    checks = await _checked(conversation) + end_state
    verdict = None if ending.by == "agent_failure" else await grader.verdict()
    graded, evaluations = status_from_checks_and_verdict(ending, checks, verdict), None
    if verdict and verdict.passed is None and graded[0] == "errored":
        await count_error(conversation.run.store, conversation.slot.arm, "no verdict", graded[1][0])
    if selection := conversation.run.manifest.evaluators:
        evaluations = await Evaluating(conversation, selection).results(_PASSED.get(graded[0]))
        graded = apply_pass_score(graded, selection, evaluations)
    outcome = _outcome(conversation, grader, *graded, ending)
    return outcome.model_copy(update={"checks": tuple(checks), "verdict": verdict, "evaluations": evaluations})


async def _checked(conversation: Conversation) -> list[CheckResult]:
    """A slow pattern holds the event loop. Several in a row would cost the worker its leases, on every run."""
    checks, results = conversation.scenario.checks, []
    if not any(isinstance(check, MatchesCheck) for check in checks):
        return run_checks(checks, conversation.turns, conversation.scenario.tool_errors)
    async with conversation.run.matching:
        for check in checks:
            results += run_checks([check], conversation.turns, conversation.scenario.tool_errors)
            await asyncio.sleep(0)
    return results


def _outcome(
    conversation: Conversation, grader: Grader, status: Status, problems: list[str], ending: Ending
) -> Outcome:
    return Outcome(
        conversation=conversation.name,
        scenario=conversation.scenario.id,
        repeat=conversation.slot.repeat,
        arm=conversation.slot.arm,
        tags=tuple(conversation.scenario.tags),
        status=status,
        problems=tuple(problems),
        ending=ending,
        scores=grader.scores,
        earlier=conversation.recorded and conversation.recorded.earlier,
    )
