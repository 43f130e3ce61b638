"""Parses a suite file, resolving its includes, defaults and arms, into a `Suite` that needs no other file."""

import gc
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from tokenfloor.core.errors import InputError
from tokenfloor.core.usage import ROLES
from tokenfloor.spec.checks import ExactlyCheck
from tokenfloor.spec.columns import ColumnFiller
from tokenfloor.spec.config import Config
from tokenfloor.spec.documents import Fields, Items, Location, OverLimit, SizeBudget, location_of
from tokenfloor.spec.evaluators import inline_rubric_files
from tokenfloor.spec.includes import Includes
from tokenfloor.spec.problems import Problems, suggestion
from tokenfloor.spec.profile import Profile
from tokenfloor.spec.profile_file import load_profile
from tokenfloor.spec.roles import BUILT_IN_ONLY, OWN_KINDS, URL_ONLY, Arm
from tokenfloor.spec.scenario_rows import split_check
from tokenfloor.spec.suite import MAX_ARMS, MAX_CONVERSATIONS, MAX_SCENARIOS, Scenario, Suite
from tokenfloor.spec.suite_rules import (
    SuiteFacts,
    misplaced_fields,
    scenario_faults,
    unfilled_requests,
    unused_check_columns,
)
from tokenfloor.spec.templates import placeholders_in
from tokenfloor.spec.tool_sources import ToolSources
from tokenfloor.spec.tools import Tool
from tokenfloor.spec.values import JsonObject
from tokenfloor.spec.yaml_reader import read_yaml

MCP_PROGRAMS_AT_ONCE = 16  # each conversation starts its own

_TURN_KEY = re.compile(r"opening|turn_([0-9]+)")


class SuiteFile(Suite):
    """A suite as it is written."""

    defaults: JsonObject = Field(default={})
    """Scenario fields that apply to each. Checks and tags add to a scenario's own."""


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection, which would double the time to read a large suite and free almost nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_gc_paused()
def suite_from_text(
    text: str,
    models: Collection[str] | None,
    path: Path | None = None,
    config: Config | None = None,
    save_tool_lists: bool = False,
) -> Suite:
    """Parse and validate a suite. One with no `path` was sent by someone else, and may name no file here."""
    problems, budget, top = Problems(), SizeBudget(), Location(str(path or "suite"), 1)
    fields = read_yaml(text, top, problems, budget)
    if not isinstance(fields, Fields):
        raise InputError(
            f"{top}: a suite is a mapping with `name`, `agent` and `scenarios`; `tokenfloor init` writes one"
        )
    if path is None and "folder" in fields:
        problems.add(fields.places["folder"], "folder cannot be chosen here: the workers use their own")
    if "chosen" in fields:
        problems.add(fields.places["chosen"], "chosen is not a known key")
    if "recorded" in fields:
        problems.add(fields.places["recorded"], "`recorded` is not a key of a suite; see `tokenfloor import`")
    includes = Includes(problems, budget, reads_files=path is not None)
    for role in ROLES:
        includes.read_texts(fields.get(role))
    if fields.get("cassettes", ...) is None:  # a bare `cassettes:` must not mean live calls
        fields["cassettes"] = {}
    inline_rubric_files(fields.get("evaluators"), problems, budget, reads_files=path is not None)
    profile = _take_profile(fields, problems, path)
    stated, written = fields.get("scenarios"), list[Fields]()
    placeholders = set(placeholders_in([fields.get("defaults"), fields.get("agent")]))
    for entry in includes.scenarios(stated or Items(), location_of(fields, "scenarios"), placeholders):
        if len(written) == MAX_SCENARIOS:
            raise OverLimit(f"{entry.place}: more than the limit of {MAX_SCENARIOS:,} scenarios; split the suite")
        includes.read_texts(entry)
        written.append(entry)
    written_arms = _take_arms(fields, includes, problems)
    whole = fields | {"scenarios": written, "arms": written_arms}
    sources = ToolSources(whole, _folder(fields, path), config, problems, budget, save_tool_lists)
    tools: dict[str, Tool | None] = {}
    user_tools: dict[str, Tool | None] = {}
    for holder in (fields, *written_arms.values()):
        arm_agent = {name: value for each in (fields, holder) for name, value in _mapping(each.get("agent")).items()}
        for role, found in (("agent", tools), ("user", user_tools)):
            sources.expand(holder.get(role), arm_agent)
            found |= _tools(holder.get(role), includes, problems) | found
    if sources.incomplete:  # every check that names one of its tools would be reported too
        problems.raise_any()
    if "scenarios" in fields:
        fields["scenarios"] = []
        if not stated:
            problems.add(fields.places["scenarios"], "scenarios is empty")
    if any(tool and tool.mcp and tool.mcp.command for tool in (*tools.values(), *user_tools.values())):
        settings = fields.get("agent")
        if isinstance(settings, Fields) and "max_at_once" not in settings:
            settings.put("max_at_once", MCP_PROGRAMS_AT_ONCE, settings.place)
    head = problems.validate(SuiteFile, fields)
    if models is not None:
        for roles in (fields, *written_arms.values()):
            _check_models(roles, models, problems)
    # An arm would only repeat the faults of the suite that it is laid over.
    arms = {name: _arm(name, arm, fields, problems) for name, arm in written_arms.items()} if head else {}

    defaults = _defaults(fields, includes, problems)
    default_checks = len(checks) if isinstance(checks := defaults.get("checks"), list) else 0
    agents = [agent for holder in (fields, *written_arms.values()) if isinstance(agent := holder.get("agent"), Fields)]
    any_tool = any(not agent.get("tools") and any(map(agent.get, OWN_KINDS)) for agent in agents)
    has_user, has_judge = fields.get("user") is not None, fields.get("judge") is not None
    has_pass_score = isinstance(chosen := fields.get("evaluators"), Fields) and chosen.get("pass_score") is not None
    users = [user for holder in (fields, *written_arms.values()) if (user := _mapping(holder.get("user")))]
    needs_goal = not all(user.get("python") for user in users)
    facts = SuiteFacts(has_user, has_judge, tools, default_checks, any_tool, has_pass_score, user_tools, needs_goal)
    budget.spend_on(defaults.place, defaults, times=len(written))
    columns = includes.columns | {name for entry in (defaults, *written) for name in _mapping(entry.get("data"))}
    filler = ColumnFiller(columns, user_tools | tools, problems, budget)
    scenarios = _scenarios(written, defaults, facts, filler, problems)
    for agent in agents:
        filler.check_greeting(agent.get("greeting"), location_of(agent, "greeting"), scenarios)
    if head and len(scenarios) == len(written):
        _check_totals_and_gate(head, scenarios, fields, problems)
        for unused in unused_check_columns(includes.check_like, whole, head, scenarios):
            problems.add(*unused)
    problems.raise_any()
    assert head is not None
    folder = (path.parent / head.folder).resolve() if path else Path()
    read = {"scenarios": scenarios, "arms": arms, "folder": folder, "profile": profile}
    suite = Suite.model_validate({name: getattr(head, name) for name in Suite.model_fields} | read)
    for fault in unfilled_requests(suite, columns):
        problems.add(location_of(fields, "agent", "request"), fault)
    problems.raise_any()
    return suite


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _folder(fields: Fields, path: Path | None) -> Path | None:
    stated = fields.get("folder")
    return path and (path.parent / (stated if isinstance(stated, str) and "\0" not in stated else "")).resolve()


def _take_profile(fields: Fields, problems: Problems, path: Path | None) -> Profile | None:
    if (name := fields.pop("profile", None)) is None:
        return None
    place = fields.places["profile"]
    if path is None:
        problems.add(place, "a suite that is sent as text cannot refer to a file; remove `profile`")
    elif not isinstance(name, str) or "\0" in name:
        problems.add(place, "profile must be the path of a profile's file, such as contracts.yaml")
    else:
        try:
            return load_profile(path.parent / name).profile
        except InputError as error:
            for fault in str(error).splitlines():
                problems.add(place, f"in the profile, {fault}")
    return None


def _take_arms(fields: Fields, includes: Includes, problems: Problems) -> dict[str, Fields]:
    """Return each arm's overrides and leave it empty in `fields`, since overrides alone would not validate."""
    stated = fields.get("arms")
    if not isinstance(stated, Fields) or len(stated) > MAX_ARMS:
        return {}
    arms = {}
    for name, arm in stated.items():
        if arm is None or isinstance(arm, Fields):
            if name.strip() in arms:
                problems.add(stated.places[name], f"there are two arms named {name.strip()!r}; keep one")
            arms[name.strip()] = arm = arm or Fields(stated.places[name])
            stated[name] = {}
            for role in ROLES:
                includes.read_texts(arm.get(role))
    return arms


def _arm(name: str, overrides: Fields, suite: Fields, problems: Problems) -> Arm | None:
    whole = Fields(overrides.place).merged_with(overrides)
    for role in ROLES:
        base, own = suite.get(role), overrides.get(role)
        if role in overrides and (base is None or own is None):
            problems.add(overrides.places[role], f"an arm can change the suite's {role}, but not add or remove one")
            del whole[role]
        elif isinstance(base, Fields) and isinstance(own, Fields):
            whole[role] = settings = base.merged_with(own)
            if isinstance(base.get("params"), Fields) and isinstance(own.get("params"), Fields):
                settings["params"] = base["params"].merged_with(own["params"])
            if any(map(own.get, OWN_KINDS)):  # another agent, or user, altogether
                dropped = {*OWN_KINDS, *BUILT_IN_ONLY, *(() if own.get("url") else URL_ONLY)}
                for field in (dropped | {"instructions", "tools"} if role == "user" else dropped) - own.keys():
                    settings.pop(field, None)
    return problems.validate(Arm, whole, "arms", name)


def _tools(party: object, includes: Includes, problems: Problems) -> dict[str, Tool | None]:
    stated = _mapping(party).get("tools")
    tools: dict[str, Tool | None] = {}
    for tool in stated if isinstance(stated, list) else ():
        if isinstance(tool, Fields) and isinstance(name := tool.get("name"), str):
            includes.read_texts(tool)
            if name in tools:
                problems.add(tool.place, f"there are two tools named {name!r}; keep one")
            tools[str(name)] = Problems().validate(Tool, tool)  # its faults are reported with the agent's
    return tools


def _check_models(fields: Fields, models: Collection[str], problems: Problems) -> None:
    for role in (*ROLES, "evaluators"):
        settings = fields.get(role)
        for within in ((), ("context",), ("screen",)) if isinstance(settings, Fields) else ():
            holder = fields[role].get(within[0]) if within else settings
            name = holder.get("model") if isinstance(holder, Fields) else None
            if isinstance(name, str) and name.strip() not in models:
                problems.add(
                    location_of(fields, role, *within, "model"),
                    f"the config has no model {name!r}{suggestion(name, models)}",
                )


def _defaults(fields: Fields, includes: Includes, problems: Problems) -> Fields:
    defaults = fields.get("defaults")
    if not isinstance(defaults, Fields):
        return Fields(fields.place)
    if "id" in defaults:
        problems.add(defaults.places["id"], "an id cannot be a default; give each scenario its own")
    includes.read_texts(defaults)
    return _with_script(_with_lists_split(defaults, problems), problems)


def _with_lists_split(fields: Fields, problems: Problems) -> Fields:
    """Replace each sentence that lists texts with a check for each."""
    if not isinstance(written := fields.get("checks"), list):
        return fields
    checks, copy = Items(), Fields(fields.place).merged_with(fields)
    for index, check in enumerate(written):
        place = location_of(fields, "checks", index)
        try:
            for each in split_check(check):
                checks.put(each, place)
        except ValueError as error:
            problems.add(place, str(error))
            checks.put(check, place)
    copy["checks"] = checks
    return copy


def _with_script(fields: Fields, problems: Problems) -> Fields:
    """Move `opening`, `turn_2`… into `script`."""
    stated = fields.get("script", Fields(fields.place))
    if not isinstance(stated, Fields):
        return fields
    moved, script = Fields(fields.place), Fields(fields.place).merged_with(stated)
    for name, value in fields.items():
        place = fields.places[name]
        if not (turn := _TURN_KEY.fullmatch(name)):
            moved.put(name, value, place)
        elif (number := turn[1] or "1") in script:
            problems.add(place, f"`{name}` gives turn {number} a second time; keep one")
        else:
            script.put(number, value, place)
    if script:
        moved.put("script", script, location_of(fields, "script"))
    return moved


def _with_defaults(own: Fields, defaults: Fields) -> Fields:
    fields = defaults.merged_with(own)
    for length, other in (("turns", "max_turns"), ("max_turns", "turns")):
        if length in own and other not in own:
            fields.pop(other, None)
    for name in own.keys() & defaults.keys():
        if (
            name in ("script", "data", "tool_results")
            and isinstance(own[name], Fields)
            and isinstance(defaults[name], Fields)
        ):
            fields[name] = defaults[name].merged_with(own[name])
        elif name in ("checks", "tags") or (name == "criteria" and isinstance(defaults[name], list)):
            fields[name] = both = Items()
            for source in (defaults, own):
                for index, item in enumerate(source[name] if isinstance(source[name], list) else [source[name]]):
                    both.put(item, location_of(source, name, index))
    return fields


def _scenarios(
    written: list[Fields], defaults: Fields, facts: SuiteFacts, filler: ColumnFiller, problems: Problems
) -> list[Scenario]:
    read_only_tools = [name for name, tool in facts.tools.items() if tool and tool.read_only]
    scenarios: list[Scenario] = []
    seen: dict[str, Location] = {}
    for own in written:
        fields = _with_defaults(_with_script(_with_lists_split(own, problems), problems), defaults)
        for fault in misplaced_fields(fields):
            problems.add(*fault)
        if isinstance(name := fields.get("id"), str):
            if name.strip() in seen:
                problems.add(fields.places["id"], f"the id {name!r} is already used at {seen[name.strip()]}")
            seen.setdefault(name.strip(), fields.places["id"])
        if (scenario := problems.validate(Scenario, filler.filled(fields))) is None:
            continue
        for fault in scenario_faults(scenario, fields, facts):
            problems.add(*fault)
        checks = [
            check.model_copy(update={"ignore": sorted({*check.ignore, *read_only_tools})})
            if isinstance(check, ExactlyCheck)
            else check
            for check in scenario.checks
        ]
        scenarios.append(scenario.model_copy(update={"checks": checks, "tags": list(dict.fromkeys(scenario.tags))}))
    return scenarios


def _check_totals_and_gate(head: Suite, scenarios: list[Scenario], fields: Fields, problems: Problems) -> None:
    if (total := len(scenarios) * head.conversations_each) > MAX_CONVERSATIONS:
        problems.add(
            location_of(fields, "repeats"), f"{total:,} conversations are more than the limit of {MAX_CONVERSATIONS:,}"
        )
    known = {name for scenario in scenarios for name in (scenario.id, *scenario.tags)}
    for index, name in enumerate(head.gate.must_pass if head.gate and scenarios else ()):
        if name not in known:
            place = location_of(fields, "gate", "must_pass", index)
            problems.add(place, f"no scenario has the tag or id {name!r}{suggestion(name, known)}")
