"""Runs users' setup, teardown and `python` checks. What setup builds, such as a database, is called a world."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.results import CheckResult
from tokenfloor.grading.checks import end_state_result
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.host import CodeFailed, CodeLost, CodeRaised, ProcessLost


@asynccontextmanager
async def world_of(conversation: Conversation) -> AsyncIterator[None]:
    """Run setup on entering, and teardown on leaving."""
    agent = conversation.suite.agent
    if not agent.has_setup_or_teardown:
        yield
        return
    await conversation.claim.save(Checkpoint(world=conversation.id))  # so that a job that takes over can tear it down
    try:
        if agent.setup:
            await _set_up(conversation, agent.setup)
        yield
    finally:
        await tear_down(conversation)


async def tear_down(conversation: Conversation) -> None:
    if target := conversation.suite.agent.teardown:
        try:
            await _call_with_a_retry(conversation, target)
        except CodeFailed as error:
            await conversation.store.notice(
                "teardown", f"Teardown may have left something behind. For {conversation.name}, {target} {error}"
            )
    await conversation.claim.forget_world()


async def check_end_state(conversation: Conversation, check: PythonCheck) -> CheckResult:
    """Run a `python` check. Raises CallFailed when the check itself is broken."""
    try:
        value = (await _call(conversation, check.python))["value"]
    except CodeFailed as error:
        if not isinstance(error, CodeRaised) or error.kind != "AssertionError":
            raise CallFailed(f"the check {check.python} {error}", check.python) from None
        value = error.message or error.detail
    if result := end_state_result(check, value):
        return result
    wanted = "True, False, None or text that says what is wrong, or a score from 0 to 1"
    raise CallFailed(f"the check {check.python} must return {wanted}", check.python)


async def _set_up(conversation: Conversation, target: str) -> None:
    try:
        state = (await _call(conversation, target))["state"]
    except CodeFailed as error:
        raise CallFailed(f"the setup {target} {error}", target) from None
    if not isinstance(state, dict):
        raise CallFailed(f"the setup {target} must leave `state` a JSON object", target)
    conversation.state = state
    await conversation.claim.save(conversation.code_checkpoint())


async def _call_with_a_retry(conversation: Conversation, target: str) -> None:
    try:
        await _call(conversation, target)
    except (ProcessLost, CodeLost):  # its process may have ended before the call
        try:
            await _call(conversation, target)
        except ProcessLost:
            raise CodeFailed("kept losing its process") from None


async def _call(conversation: Conversation, target: str) -> dict[str, Any]:
    return await conversation.host.call(target, conversation.code_argument(), conversation.scope())
