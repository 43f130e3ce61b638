"""Checks that span the parts of a suite: can each scenario be played and graded, and will providers take its tools?"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenfloor.spec.checks import (
    CHECK_FIELDS,
    CHECK_KINDS,
    ArgumentCheck,
    Check,
    ExactlyCheck,
    PythonCheck,
    path_steps,
)
from tokenfloor.spec.config import Config
from tokenfloor.spec.documents import Fields, Location, location_of
from tokenfloor.spec.problems import nearest, suggestion
from tokenfloor.spec.service import request_faults
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.spec.templates import placeholders_in
from tokenfloor.spec.tools import Tool, ToolOverride
from tokenfloor.vendors import vendor_of

Fault = tuple[Location, str]

_NEVER_DATA = ("checks", "tool_errors", "criteria", "script", "max_turns", "end_on_tool")
_SWALLOWED_CHECKS = re.compile(r"\n *checks: *(\[|\n *- )")


@dataclass(frozen=True)
class SuiteFacts:
    """What the rest of a suite provides, against which each scenario is validated."""

    has_user: bool
    has_judge: bool
    tools: dict[str, Tool | None]  # None for one that has faults of its own
    default_checks: int
    any_tool: bool  # an own agent that lists no tools may have any
    has_pass_score: bool = False  # evaluators decide whether a conversation passes
    user_tools: dict[str, Tool | None] = field(default_factory=dict)
    user_needs_goal: bool = True  # a `python` user does not

    def lacks(self, tool: str) -> bool:
        return not self.any_tool and tool not in self.tools


def misplaced_fields(fields: Fields) -> Iterator[Fault]:
    """Find fields that were indented too far, and so became data or text."""
    if isinstance(data := fields.get("data"), Fields):
        for name in data:
            if name in _NEVER_DATA:
                yield (
                    data.places[name],
                    (f"`{name}` under `data` would do nothing; indent it less, so that it is beside `data`"),
                )
            else:
                yield from _checks_within(name, data[name], data.places[name])
    script = fields.get("script")
    for holder in (fields, script) if isinstance(script, Fields) else (fields,):
        for name, text in holder.items():
            if isinstance(text, str) and _SWALLOWED_CHECKS.search(text):
                yield (
                    holder.places[name],
                    (f"the text of `{name}` includes the `checks:` below it; indent `checks:` less"),
                )


def _checks_within(name: str, value: Any, place: Location) -> Iterator[Fault]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Fields):
            reads_as_check = item.keys() <= CHECK_FIELDS and not item.keys().isdisjoint(CHECK_KINDS)
            if reads_as_check and nearest(name, ["checks", "assert"]):
                yield place, f"`{name}` under `data` would check nothing; put it in `checks`, beside `data`"
                return
            for inner in item:
                yield from _checks_within(inner, item[inner], item.places[inner])


def scenario_faults(scenario: Scenario, fields: Fields, facts: SuiteFacts) -> Iterator[Fault]:
    """Find what would keep a scenario from being played or graded."""
    name = f"scenario {scenario.id!r}"
    if not scenario.checks and not facts.has_judge and not facts.has_pass_score:
        data = f". These are only data: {', '.join(map(repr, list(scenario.data)[:10]))}" if scenario.data else ""
        yield fields.place, f"{name} has nothing to check; give it `checks`, or give the suite a `judge`{data}"
    if scenario.criteria and not facts.has_judge:
        yield location_of(fields, "criteria"), "criteria are for a judge, and the suite has none; add `judge`"
    if len(scenario.script) < scenario.last_turn:
        turn = next(n for n in range(1, scenario.last_turn + 1) if n not in scenario.script)
        if not facts.has_user:
            yield fields.place, f"{name} has no user message for turn {turn}; script it, or give the suite a `user`"
        elif facts.user_needs_goal and not scenario.goal.strip():
            yield fields.place, f"{name} leaves turn {turn} to the simulated user, who needs a `goal`"
    for tool in scenario.end_on_tool:
        if facts.lacks(tool):
            yield location_of(fields, "end_on_tool"), _no_tool(tool, facts)
    for tool, override in scenario.tool_results.items():
        for fault in _override_faults(tool, override, facts):
            yield location_of(fields, "tool_results", tool), fault
    for tool in filter(facts.lacks, scenario.tool_path):
        yield location_of(fields, "tool_path"), _no_tool(tool, facts)
    for tool in filter(facts.lacks, scenario.tool_errors.ignore if scenario.tool_errors else ()):
        yield location_of(fields, "tool_errors", "ignore"), _no_tool(tool, facts)
    for index, check in enumerate(scenario.checks):
        for fault in _tool_faults(check, facts, scenario):
            yield location_of(fields, "checks", index), fault
        # A default's range may run past the end of a short scenario, as long as it starts inside it.
        reach = check.from_turn if index < facts.default_checks else check.to_turn or check.from_turn
        if reach > scenario.last_turn:
            fault = f"this check names turn {reach}, but {name} ends at turn {scenario.last_turn}"
            yield location_of(fields, "checks", index), fault


def unused_check_columns(
    check_like: Mapping[str, Fault], written: Any, head: Suite, scenarios: Sequence[Scenario]
) -> list[Fault]:
    """Find the columns that are named like checks, and that neither a placeholder nor a Python grader can read."""
    if not check_like or any(own.python for own in (head.evaluators.own if head.evaluators else ())):
        return []
    if any(isinstance(check, PythonCheck) for scenario in scenarios for check in scenario.checks):
        return []
    used = {re.split(r"[.\[]", name.removeprefix("data."))[0] for name in placeholders_in(written)}
    return [fault for column, fault in check_like.items() if column not in used]


def _override_faults(name: str, override: ToolOverride, facts: SuiteFacts) -> Iterator[str]:
    tools = facts.user_tools | facts.tools
    if name not in tools:
        yield f"there is no tool {name!r} whose result could be set{suggestion(name, tools)}"
    elif (tool := tools[name]) and (known := tool.allowed_arguments):
        for argument in (argument for row in override.results for argument in row.when if argument not in known):
            yield f"{name} has no argument {argument!r}{suggestion(argument, known)}"


def unfilled_requests(suite: Suite, columns: set[str]) -> Iterator[str]:
    """Find what a scenario has that its agent would never get, and what a service's `request` would lack."""
    for arm in suite.played():
        agent, user_tools = arm.agent, {tool.name for tool in arm.user.tools} if arm.user else set()
        state = dict.fromkeys(agent.response.state if agent.response else ())
        request_names = set(placeholders_in(agent.request))
        for scenario in suite.scenarios:
            name = f"scenario {scenario.id!r}"
            if agent.is_own and (unset := scenario.tool_results.keys() - user_tools):
                yield f"{name} sets the result of {min(unset)}, but your agent runs its tools itself; use `data`"
            if agent.request is None:
                continue
            if scenario.history and "messages" not in request_names:
                yield f"{name} has a `history`, which the service is never sent; put {{{{messages}}}} in `request`"
            turn = {"data": scenario.data, "params": agent.params, "state": state}
            for placeholder in request_names:
                if not (agent.setup and placeholder.startswith("state.")):
                    yield from (f"agent.request: {name} {f}" for f in request_faults(placeholder, turn, columns))


def _no_tool(name: str, facts: SuiteFacts) -> str:
    if name in facts.user_tools:
        return f"{name} is a tool of the user's, and checks see only the agent's calls; grade the end state instead"
    return f"the agent has no tool {name!r}{suggestion(name, facts.tools) or '; add it under agent.tools'}"


def _tool_faults(check: Check, facts: SuiteFacts, scenario: Scenario) -> Iterator[str]:
    yield from (_no_tool(name, facts) for name in check.tool_names() if facts.lacks(name))
    if isinstance(check, ArgumentCheck) and (tool := facts.tools.get(check.tool)):
        known, first = tool.allowed_arguments, path_steps(check.argument)[0]
        if known and first not in known and check.argument not in known:
            yield f"{tool.name} has no argument {first!r}{suggestion(first, known)}"
    for call in check.exactly if isinstance(check, ExactlyCheck) else ():
        tool = None if call.tool in scenario.tool_results else facts.tools.get(call.tool)
        if tool and tool.error and not tool.read_only:
            yield f"`exactly` wants {tool.name} to succeed, but that tool always gives an error; use `called`"


def refused_tool_names(suite: Suite, config: Config) -> Iterator[str]:
    """Find tool names that are too long for a provider. Own agents are skipped: they name their tools themselves."""
    for agent in (played.agent for played in suite.played() if not played.agent.is_own):
        for key in config.models[agent.model].keys:
            vendor = vendor_of(config.keys[key])
            for tool in agent.tools:
                if vendor.longest_tool_name and len(tool.name) > vendor.longest_tool_name:
                    yield (
                        f"the tool name {tool.name!r} has {len(tool.name)} characters, and {vendor.name} "
                        f"(model {agent.model!r}) takes at most {vendor.longest_tool_name}; shorten it"
                    )
