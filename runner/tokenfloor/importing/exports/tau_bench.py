"""The result files of tau-bench and tau2-bench."""

from collections.abc import Iterator
from itertools import dropwhile

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Ending
from tokenfloor.importing.exports.export import Export, total_usage, usage_of
from tokenfloor.importing.files import SpooledList
from tokenfloor.providers.formats.content import attachment_part
from tokenfloor.providers.frameworks import items
from tokenfloor.providers.parsing import as_object, as_objects, as_text
from tokenfloor.spec.documents import Location

_STOP_MARKERS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_AGENT_FAILURES = ("agent_error", "too_many_errors", "context_window_exceeded")
_GRADED_ENDINGS = ("", "user_stop", "agent_stop", "max_steps", "timeout")


def read_trajectory(record: Json, place: Location) -> Export:
    """Read one entry of tau-bench's results."""
    info = as_object(record.get("info"))
    messages, ending = _without_stop(record.get("messages", record["traj"]))
    if error := as_text(info.get("error")):
        ending = Ending(by="agent_failure", reason=error)
    goal = as_object(info.get("task")).get("instruction")
    return Export(place, record | {"messages": messages, "goal": goal}, _flag_errors, ending)


def _flag_errors(message: Json) -> list[Json]:
    """tau-bench's tools report a failure by their first word."""
    failed = message.get("role") == "tool" and as_text(message.get("content")).startswith("Error:")
    return [message | {"is_error": True} if failed else message]


def read_results(results: Json, simulations: SpooledList) -> Iterator[Export]:
    """Read tau2-bench's results, which state once what their simulations share."""
    info = as_object(results.get("info"))
    goals = {str(task.get("id")): _goal(task) for task in as_objects(results.get("tasks"))}
    model, policy = as_object(info.get("agent_info")).get("llm"), as_object(info.get("environment_info")).get("policy")
    for place, simulation in simulations:
        goal = goals.get(str(as_object(simulation).get("task_id")))
        yield read_simulation({"model": model, "system": policy, "goal": goal} | as_object(simulation), place)


def read_simulation(simulation: Json, place: Location) -> Export:
    """Read one of tau2-bench's simulations."""
    if simulation.get("ticks") and not simulation.get("messages"):
        raise InputError(f"{place}: is a full-duplex voice simulation, and its `ticks` cannot be imported")
    messages, ending = _without_stop(simulation.get("messages") or [])
    reason = as_text(simulation.get("termination_reason"))
    if reason not in _GRADED_ENDINGS:
        by_agent = reason in _AGENT_FAILURES
        ending = Ending(by="agent_failure" if by_agent else "error", reason=f"tau2-bench ended it with {reason}")
    after_greeting = dropwhile(lambda message: message.get("role") != "user", as_objects(messages))
    usage = total_usage([usage_of(each.get("usage")) for each in after_greeting if each.get("role") == "assistant"])
    reward = as_object(simulation.get("reward_info")).get("reward")
    return Export(place, simulation | {"messages": messages, "reward": reward}, _translate, ending, usage)


def _goal(task: Json) -> str:
    instructions = as_object(task.get("user_scenario")).get("instructions")
    return as_text(instructions) or as_text(as_object(instructions).get("reason_for_call"))


def _without_stop(messages: object) -> tuple[object, Ending | None]:
    """The user's closing message is not a turn, since the agent never sees it."""
    if not isinstance(messages, list) or sum(each.get("role") == "user" for each in as_objects(messages)) < 2:
        return messages, None
    last = as_object(messages[-1])
    words = as_text(last.get("content"))
    if last.get("role") == "user" and any(marker in words for marker in _STOP_MARKERS):
        return messages[:-1], Ending(by="user", reason=f"the user's last words: {words}")
    return messages, None


def _translate(message: Json) -> list[Json]:
    """The simulated user has tools of its own. The agent neither makes those calls nor sees their results."""
    role, calls = message.get("role"), as_objects(message.get("tool_calls"))
    if role == "tool":
        results = as_objects(message.get("tool_messages")) or [message]
        agents = (result for result in results if result.get("requestor") != "user")
        return [items.tool_result(result.get("id"), result.get("content"), result.get("error")) for result in agents]
    if role == "user" and calls:
        return []
    raw = as_object(message.get("raw_data"))
    choice = next(iter(as_objects(raw.get("choices"))), raw)
    return [
        {
            "role": role,
            "content": [attachment_part("audio")] if message.get("is_audio") else message.get("content"),
            "tool_calls": [{"id": call.get("id"), "function": call} for call in calls],
            "finish_reason": choice.get("finish_reason"),
        }
    ]
