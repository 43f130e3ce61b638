"""A worker's job: play one conversation from its last checkpoint, grade it, and store its outcome."""

import asyncio
import logging
from collections import Counter
from contextlib import AsyncExitStack, aclosing

from tokenfloor.core.errors import CallFailed, Halted, InputError
from tokenfloor.core.results import CheckResult, Outcome, Status
from tokenfloor.core.transcript import Ending
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.status import apply_pass_score, status_from_checks_and_verdict
from tokenfloor.metering.providers import Providers
from tokenfloor.runs import tool_evidence
from tokenfloor.runs.repeated_errors import count_error
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.manifest import RecordedConversation
from tokenfloor_workers.agents.memory import excuse_lost_memory
from tokenfloor_workers.agents.own import OwnAgent
from tokenfloor_workers.agents.setup_teardown import check_end_state, tear_down, world_of
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.host import ProcessLost
from tokenfloor_workers.jobs.dialogue import Dialogue
from tokenfloor_workers.jobs.grade import EvaluatorRunner, Grader
from tokenfloor_workers.jobs.kept_turns import advance_cassette, save_kept_turns
from tokenfloor_workers.jobs.open_run import OpenRun
from tokenfloor_workers.jobs.user import User
from tokenfloor_workers.tools import Toolbox

log = logging.getLogger(__name__)

MAX_STALLED_DELIVERIES = 5

_PASSED = {"passed": True, "failed": False}


async def play(run: OpenRun, claim: ConversationClaim, providers: Providers) -> None:
    """Play the claimed conversation to its outcome. Raises Halted when it must be left unfinished."""
    try:
        await run.prepare(providers.config)
    except InputError as error:
        await run.store.stop("stopped", str(error))
        raise Halted(str(error)) from None
    scenario = await run.store.scenario(run.manifest.slot(claim.number).scenario_index)
    recorded = await _load_recorded(run, claim) if run.manifest.source or run.manifest.reuses else None
    await save_kept_turns(claim, run.manifest.kept)
    host = run.host_of(claim.number)
    conversation = Conversation(run, host, claim, providers, scenario, recorded)

    def from_checkpoint(before: Conversation) -> Conversation:
        after = Conversation(run, host, claim, providers, scenario, recorded)
        host.leave(before.id, successor=after.id)
        return after

    try:
        while True:
            if conversation.suite.agent.has_setup_or_teardown and not recorded:
                await _discard_world(conversation)
                conversation = from_checkpoint(conversation)
            if outcome := await _outcome_of(run, conversation):
                break
            await claim.reread()
            conversation = from_checkpoint(conversation)
    finally:
        output = host.take_output(conversation.id)
        host.leave(conversation.id)
    outcome = outcome.model_copy(update={"output": output})
    outcome, evidence = excuse_lost_memory(conversation, outcome), await _tool_evidence(conversation, outcome)
    await claim.finish(outcome, scenario.last_turn - conversation.counted_turns, evidence)


async def _tool_evidence(conversation: Conversation, outcome: Outcome) -> Counter[str]:
    """Return what it adds to the run's evidence of tool use. Calls that could not be seen count as an error."""
    run, arm, scenario = conversation.run, conversation.slot.arm, conversation.scenario
    if not conversation.suite.agent.is_own or conversation.recorded:
        return Counter()
    evidence = tool_evidence.of_conversation(run.manifest, arm, scenario, conversation.turns)
    if outcome.ending.by not in ("error", "agent_failure"):
        totals = await run.store.totals() + evidence
        if why := tool_evidence.why_unseen(run.manifest, totals, arm, scenario):
            await count_error(run.store, arm, "unseen tool calls", why, in_a_row=False)
    return evidence


async def _load_recorded(run: OpenRun, claim: ConversationClaim) -> RecordedConversation | None:
    """Load a conversation that is only to be graded, and save its turns where the archive looks for played ones."""
    if recorded := await run.store.recorded(claim.number):
        await claim.save(Checkpoint(turns=dict(enumerate(recorded.turns, 1))))
    return recorded


async def _discard_world(conversation: Conversation) -> None:
    """Tear down what an earlier setup built. It cannot be rolled back, so an unfinished dialogue starts again."""
    claim = conversation.claim
    claim.kept_steps = ""
    if claim.checkpoint.world:
        await tear_down(conversation)
    if claim.checkpoint.end_state is None:
        await claim.restart()


async def _outcome_of(run: OpenRun, conversation: Conversation) -> Outcome | None:
    """Play and grade, with any error as the outcome. None means that it lost its child process and must go on."""
    claim, grader = conversation.claim, Grader(conversation)
    try:
        if claim.stalled_deliveries >= MAX_STALLED_DELIVERIES:
            raise CallFailed(f"{claim.stalled_deliveries} workers in a row died while playing it")
        if conversation.recorded and conversation.recorded.ending.by == "error":
            ending = conversation.recorded.ending
            return _outcome(conversation, grader, "errored", [f"it was not played to its end: {ending.reason}"], ending)
        return await _play_and_grade(run, conversation, grader)
    except ProcessLost:
        return None
    except Halted:
        raise
    except Exception as error:
        expected = isinstance(error, CallFailed)
        if not expected:
            log.exception("Conversation %s of run %s broke", conversation.name, run.manifest.run_id)
        reason = str(error) if expected else f"a bug in tokenfloor: {type(error).__name__}: {error}"
        kind = error.kind if isinstance(error, CallFailed) else None
        if isinstance(error, CallFailed) and error.cause:
            await count_error(run.store, conversation.slot.arm, error.cause, reason, kind)
        return _outcome(conversation, grader, "errored", [reason], Ending(by="error", reason=reason, error_kind=kind))


async def _play(run: OpenRun, conversation: Conversation, grader: Grader) -> tuple[Ending, list[CheckResult]]:
    """Play the dialogue. Returns how it ended, and the results of the `python` checks."""
    claim = conversation.claim
    if recorded := conversation.recorded:
        return recorded.ending, list(recorded.end_state)
    if claim.checkpoint.ending and claim.checkpoint.end_state is not None:
        return claim.checkpoint.ending, claim.checkpoint.end_state
    python_checks = [check for check in conversation.scenario.checks if isinstance(check, PythonCheck)]
    toolbox, own = Toolbox(conversation), None
    async with aclosing(toolbox), AsyncExitStack() as exits:
        session = None
        if conversation.suite.user and conversation.suite.user.python:
            session = exits.enter_context(run.gateway.admit(conversation.client, toolbox))
        user = User(conversation, toolbox, session)
        if conversation.suite.agent.is_own:
            own = OwnAgent(conversation, toolbox, exits.enter_context(run.gateway.admit(conversation.client, toolbox)))
            if not claim.checkpoint.ending or python_checks:
                await own.restore_memory()
        await advance_cassette(conversation, toolbox)
        async with world_of(conversation):
            ending = await Dialogue(conversation, toolbox, user, own, on_turn=grader.turn_finished).play()
            checks = [] if ending.by == "agent_failure" else python_checks
            results = [await check_end_state(conversation, check) for check in checks]
            if results or conversation.suite.agent.has_setup_or_teardown:
                await claim.save(Checkpoint(end_state=results))
    return ending, results


async def _play_and_grade(run: OpenRun, conversation: Conversation, grader: Grader) -> Outcome:
    scoring = asyncio.create_task(grader.score_turns())
    try:
        ending, end_state = await _play(run, conversation, grader)
    except asyncio.CancelledError:
        scoring.cancel()
        raise
    finally:
        # Whatever ended the dialogue, a judge's call that is in flight has been paid for, and is waited for.
        grader.no_more_turns()
        await scoring

    checks = await _run_checks(run, conversation) + end_state
    verdict = await grader.verdict(wanted=ending.by != "agent_failure")
    graded, evaluations = status_from_checks_and_verdict(ending, checks, verdict), None
    if verdict and verdict.passed is None and graded[0] == "errored":
        await count_error(conversation.store, conversation.slot.arm, "no verdict", graded[1][0], verdict.error_kind)
    if selection := conversation.manifest.evaluators:
        evaluations = await EvaluatorRunner(conversation, selection, run.ledger).results(_PASSED.get(graded[0]))
        graded = apply_pass_score(graded, selection, evaluations)
    outcome = _outcome(conversation, grader, *graded, ending)
    return outcome.model_copy(update={"checks": tuple(checks), "verdict": verdict, "evaluations": evaluations})


async def _run_checks(run: OpenRun, conversation: Conversation) -> list[CheckResult]:
    """Run the transcript's checks, yielding between patterns: several slow ones would cost the worker its leases."""
    checks, results = conversation.scenario.checks, []
    if not any(getattr(check, "matches", None) for check in checks):
        return run_checks(checks, conversation.turns, conversation.scenario.tool_errors)
    async with run.matching:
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
        unanswered_turn=conversation.unanswered_turn,
        earlier=conversation.recorded and conversation.recorded.earlier,
        reused_from=conversation.recorded and conversation.recorded.reused_from,
        played_from=conversation.manifest.played_from,
    )
