"""Whether a run saw enough of an own agent's tools to grade their use.

One conversation cannot tell: an agent may offer a tool, or report its calls, only in some. So the evidence is summed
over the run, and the grades that it does not support become errors when the run ends.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.runs import routing
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore

# Prefixes of the run's totals. The first two end with a tool's name, and the others with an arm's.
_KNOWN, _CHECKED = "tool_known:", "tool_checked:"
_GRADED, _REPORTED, _LISTED, _UNLISTED = "tools_graded:", "tools_reported:", "tools_listed:", "tools_unlisted:"


def of_turn(arm: str | None, offered: Iterable[str], all_listed: bool, reported: bool) -> Counter[str]:
    """What a turn adds to the totals. `reported` says that the agent returned all of its messages."""
    names = [_KNOWN + name for name in offered]
    facts = {_LISTED: bool(names), _UNLISTED: not all_listed, _REPORTED: reported}
    return Counter(names + [prefix + (arm or "") for prefix, holds in facts.items() if holds])


def of_conversation(manifest: Manifest, arm: str | None, scenario: Scenario, turns: Sequence[Turn]) -> Counter[str]:
    """What a finished conversation adds to the totals."""
    called = {_KNOWN + call.name for turn in turns for call in turn.tool_calls}
    facts = {_REPORTED: bool(called), _GRADED: bool(_grader_of_tools(manifest, scenario))}
    checked = {_CHECKED + name for name in _checked_names(scenario)}
    return Counter([*called, *checked, *(prefix + (arm or "") for prefix, holds in facts.items() if holds)])


def why_unseen(manifest: Manifest, totals: Counter[str], arm: str | None, scenario: Scenario) -> str | None:
    """Why this scenario cannot be graded, if it looks at tool calls and none of the arm's could be seen."""
    if not _is_blind(totals, arm) or not (grader := _grader_of_tools(manifest, scenario)):
        return None
    return (
        f"{grader} needs the agent's tool calls, and they cannot be seen: none of its calls reached the gateway, and "
        "it returned only its reply. Make it return the list of messages that it added, tool calls included"
    )


def doubtful_arms(totals: Counter[str]) -> set[str | None]:
    """The arms whose tool calls were graded but never seen, or whose checks may name a tool that does not exist."""
    checked, known = _names_under(_CHECKED, totals), _names_under(_KNOWN, totals)
    return {
        arm or None
        for arm in _names_under(_GRADED, totals)
        if _is_blind(totals, arm) or _misspelt(checked, known, _lists_all_tools(totals, arm))
    }


async def error_unsupported_grades(run: RunStore, manifest: Manifest, doubtful: set[str | None]) -> None:
    """Turn the grades that a stopped run's evidence does not support into errors. `resume` grades those again."""
    totals = await run.totals()
    known = _names_under(_KNOWN, totals)
    scenarios = [scenario async for scenario in run.scenarios(manifest.scenario_count)]
    async for number, outcome in run.outcomes(manifest.conversations):
        if outcome.arm not in doubtful or outcome.status == "errored" or outcome.ending.by == "agent_failure":
            continue
        scenario = scenarios[manifest.slot(number).scenario_index]
        unseen = why_unseen(manifest, totals, outcome.arm, scenario)
        all_listed = _lists_all_tools(totals, outcome.arm or "")
        if problems := [unseen] if unseen else _misspelt(_checked_names(scenario), known, all_listed):
            await _make_errored(run, number, outcome, problems)


def of_archive(archive: Archive) -> tuple[str, ...]:
    """An archived run's evidence. Format 1 stored none, so its ledger and its transcripts must tell."""
    suite = archive.manifest.suite
    own = {routing.answered(arm) for arm in suite.arm_names if suite.arm(arm).agent.is_own}
    if not own or own & {*(archive.tool_evidence or ())}:
        return archive.tool_evidence or ()
    arm_of = {outcome.conversation: outcome.arm for outcome in archive.outcomes()}
    calls = {row.conversation for row in archive.ledger() if row.role == "agent" and not row.reported}
    used = {each.conversation for each in archive.transcripts() if any(turn.tool_calls for turn in each.turns)}
    seen = {routing.routed(arm) for name, arm in arm_of.items() if name in calls or name in used}
    return tuple(sorted(own | seen))


def require_supported(archive: Archive, manifest: Manifest, scenarios: Sequence[Scenario]) -> None:
    """Raise InputError if `manifest` would grade an archived run's tool calls, and its evidence falls short."""
    totals, by_id = Counter(manifest.tool_evidence), {scenario.id: scenario for scenario in scenarios}
    known = _names_under(_KNOWN, totals)
    for outcome in archive.outcomes():
        if totals[routing.answered(outcome.arm)] and outcome.ending.by not in ("error", "agent_failure"):
            scenario = by_id[outcome.scenario]
            misspelt = _misspelt(_checked_names(scenario), known, _lists_all_tools(totals, outcome.arm or ""))
            if why := why_unseen(manifest, totals, outcome.arm, scenario) or next(iter(misspelt), None):
                raise InputError(
                    f"Run {archive.manifest.run_id!r} cannot be graded that way. In {scenario.id!r}, {why}"
                )


def is_typo_of(name: str, tool: str) -> bool:
    """Whether `name` is `tool` with other capitals or separators, or with one slip inside a word.

    Real tools often differ in a word's first letter (get_user, set_user), a plural, a number or a short word
    (get_card, get_cart), so those differences do not count.
    """
    written, real = _words(name), _words(tool)
    if "".join(written) == "".join(real):
        return True
    if len(written) != len(real):
        return False
    differing = [(one, other) for one, other in zip(written, real, strict=True) if one != other]
    return len(differing) == 1 and _is_one_slip(*sorted(differing[0], key=len))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold())


def _is_one_slip(shorter: str, longer: str) -> bool:
    """Whether two words differ by swapped neighbours, or by one letter that is missing or wrong."""
    if not (shorter + longer).isalpha() or longer == shorter + "s":
        return False
    at = next((n for n, letter in enumerate(shorter) if letter != longer[n]), len(shorter))
    if shorter[at:] == longer[at : at + 2][::-1] + longer[at + 2 :]:
        return True
    inside, is_long = 0 < at < len(longer) - 1, len(longer) >= 5
    if shorter[at:] == longer[at + 1 :]:
        return inside or (at > 0 and is_long)
    return shorter[at + 1 :] == longer[at + 1 :] and len(shorter) == len(longer) and inside and is_long


def _misspelt(checked: set[str], known: set[str], all_listed: bool) -> list[str]:
    """A problem for each unknown name. Unless all tools were listed, a name may be real, so only a typo counts."""
    problems = []
    for name in sorted(checked - known):
        meant = [tool for tool in known if is_typo_of(name, tool)]
        if meant or all_listed:
            hint = suggestion(name, meant or known)
            problems.append(f"a check names the tool {name!r}, which no conversation offered or called{hint}")
    return problems


async def _make_errored(run: RunStore, number: int, graded: Outcome, problems: list[str]) -> None:
    ending = Ending(by="error", reason=problems[0])
    changes = {"status": "errored", "problems": tuple(problems), "ending": ending, "checks": (), "evaluations": None}
    await run.replace_outcome(number, graded, graded.model_copy(update=changes))


def _is_blind(totals: Counter[str], arm: str | None) -> bool:
    return not totals[routing.routed(arm)] and not totals[_REPORTED + (arm or "")]


def _lists_all_tools(totals: Counter[str], arm: str) -> bool:
    return bool(totals[_LISTED + arm]) and not totals[_UNLISTED + arm]


def _names_under(prefix: str, totals: Counter[str]) -> set[str]:
    return {name.removeprefix(prefix) for name in totals if name.startswith(prefix)}


def _checked_names(scenario: Scenario) -> set[str]:
    """The tools that a scenario's checks name, without those that `exactly` ignores."""
    return {
        name for check in scenario.checks for name in check.tool_names() if name not in getattr(check, "ignore", ())
    }


def _grader_of_tools(manifest: Manifest, scenario: Scenario) -> str | None:
    if any(check.reads_tool_calls for check in scenario.checks):
        return "a tool check"
    for key, evaluator in manifest.evaluators.evaluators.items() if manifest.evaluators else ():
        if key == "tool_selection" or {"tool_calls", "tool_results"} & {*evaluator.needs}:
            return f"the evaluator {key}"
    return None
