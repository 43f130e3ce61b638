"""What the owner of a run should know beside its figures."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tokenfloor.core.summary import Allowance, Replier
from tokenfloor.runs.routing import unused_models
from tokenfloor.spec.suite import Suite
from tokenfloor.store.totals import incomplete_replies

_TOPIC = "cassette:"


def topic_of(conversation: int) -> str:
    return f"{_TOPIC}{conversation}"


def gathered(notices: Mapping[str, str], suite: Suite) -> list[str]:
    """A run's notices, with those about cassettes made into one."""
    texts = sorted(text for topic, text in notices.items() if not topic.startswith(_TOPIC))
    stale = sorted({scenario for topic, scenario in notices.items() if topic.startswith(_TOPIC)})
    if stale and suite.cassettes:
        command = [*suite.cassettes.started_by, "--cassettes", "record", *(f"--only={name}" for name in stale)]
        count = "1 scenario" if len(stale) == 1 else f"{len(stale):,} scenarios"
        texts.append(f"Record {count} again, which calls the live tools: {shlex.join(command)}")
    return texts


# Who replied, and the part of the suite that states its cap.
_REPLIERS: dict[Replier, tuple[str, str]] = {
    "agent": ("the agent", "agent"),
    "summary": ("the model that summarises", "agent"),
    "user": ("the simulated user", "user"),
    "judge": ("the judge", "judge"),
    "screen": ("the screening model", "judge.screen"),
    "evaluators": ("the evaluators' model", "evaluators"),
}


def notices_of(
    stored: Mapping[str, str], suite: Suite, totals: Counter[str], allowances: Sequence[Allowance]
) -> tuple[str, ...]:
    about_allowances = dict.fromkeys(notice for allowance in allowances for notice in _about(allowance))
    about_agents = (*unused_models(suite, totals), *_about_replies(totals, suite))
    return (*gathered(stored, suite), *about_agents, *_about_usage(totals), *about_allowances)


def _about_replies(totals: Counter[str], suite: Suite) -> Iterator[str]:
    for replier, counts in incomplete_replies(totals).items():
        who, section = _REPLIERS[replier]
        if counts.cut_off:
            own = replier == "agent" and suite.agent.is_own
            setting = "the cap in its own requests" if own else f"`{section}.max_tokens`"
            yield f"The output cap cut off {_replies(counts.cut_off)} of {who}. To give it room, raise {setting}."
        if counts.filtered:
            yield f"The provider refused or filtered {_replies(counts.filtered)} of {who}."
        if counts.empty:
            yield f"{who.capitalize()} gave {_replies(counts.empty, 'empty ')}."


def _replies(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}{'reply' if count == 1 else 'replies'}"


def _about_usage(totals: Counter[str]) -> Iterator[str]:
    if totals["estimated"]:
        yield f"The provider reported no usage for {totals['estimated']:,} calls, so theirs is estimated."
    if totals["reported"]:
        yield (
            f"The agent's usage and cost in {totals['reported']:,} turns are as it reported them, not as measured. "
            "Each such turn counts as one call."
        )
    if totals["budgeted"]:
        yield f"The agent reported no usage for {totals['budgeted']:,} turns, so its budget stands in."


def _about(allowance: Allowance) -> Iterator[str]:
    keys = " and ".join(map(repr, allowance.keys))
    unit = f"{allowance.meter.replace('_', ' ')} a {'day' if allowance.period_seconds > 60 else 'minute'}"
    if len(allowance.keys) > 1:
        yield f"Keys {keys} share one allowance, so together they are no faster than one."
    if allowance.source == "provider" and allowance.stated and allowance.stated != allowance.limit:
        advice = " To stay under a figure of your own, set `hold_to`." if allowance.stated < allowance.limit else ""
        yield (
            f"The config gives key {keys} {allowance.stated:,.0f} {unit}, but the provider says "
            f"{allowance.limit:,.0f}, and the run went by that.{advice}"
        )
    if allowance.source == "feel":
        yield f"Key {keys} was refused with no header to say why. By feel, it takes {allowance.limit:,.0f} {unit}."
    if allowance.other_traffic:
        yield f"Other traffic draws on the allowance of key {keys}. The run left it headroom."
