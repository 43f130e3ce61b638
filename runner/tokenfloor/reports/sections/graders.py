"""The sections on the evaluators' scores, and on the screening judge."""

from collections.abc import Iterator, Sequence

from tokenfloor.analysis import ArmFindings, Findings
from tokenfloor.core.results import EvaluatorTotal
from tokenfloor.reports.contents import Grid, Note, Report, Row, Section, UntrustedText, arm_caption, arm_opening
from tokenfloor.reports.summary import by_reason, dropped_words, score_words
from tokenfloor.reports.wording import counted, dollars, figure_with_interval, share_with_interval

_HEADINGS = ("evaluator", "weight", "score (95%)", "scored", "n/a", "unscored", "calls", "cost")
_ARMS_ABREAST = 3


def evaluators_section(report: Report) -> Section:
    if (found := report.run.summary.evaluations) is None:
        return Section("evaluators", "Evaluators")
    keys = sorted(found.evaluators, key=lambda key: -found.evaluators[key].weight)
    grids = [Grid(_HEADINGS, [_row(key, found.evaluators[key], report.findings) for key in keys])]
    grids += _by_arm([key for key in keys if key in report.findings.evaluators], report.findings.arms)
    notes = [Note(score_words(found), " Scores are from 0 to 1, and n/a counts neither for nor against.")]
    totals = found.evaluators.items()
    chosen = report.run.manifest.evaluators
    of_the_run = [key for key, each in chosen.evaluators.items() if each.per == "run"] if chosen else []
    notes += [
        Note(UntrustedText(key), f": {total.reason}.") for key, total in totals if key in of_the_run and total.scored
    ]
    idle = {key: total.reason for key, total in totals if total.not_applicable and not total.scored + total.unscored}
    notes += [Note("Never applied: ", UntrustedText(words)) for words in by_reason(idle)]
    unread = {key: total.reason for key, total in totals if total.unscored}
    notes += [Note("Unscored: ", UntrustedText(words), warns=True) for words in by_reason(unread)]
    partly = {key: f"in {counted(total.partly_scored, 'conversation')}" for key, total in totals if total.partly_scored}
    if partly:
        notes.append(Note("Some turns are unscored: ", UntrustedText("; ".join(by_reason(partly))), warns=True))
    if found.dropped:
        notes.append(Note(UntrustedText(dropped_words(found)), warns=True))
    return Section("evaluators", "Evaluators", grids, notes)


def _row(key: str, total: EvaluatorTotal, findings: Findings) -> Row:
    interval, spend = findings.evaluators.get(key), findings.evaluator_spend.get(key)
    score = figure_with_interval(interval) if interval or total.score is None else f"{total.score:.2f}"
    counts = (f"{count:,}" for count in (total.scored, total.not_applicable, total.unscored))
    paid = (f"{spend.calls:,}", dollars(spend.cost_usd)) if spend else ("-", "-")
    return Row((UntrustedText(key), f"{total.weight:.2f}" if total.weight else "part", score, *counts, *paid), interval)


def _by_arm(keys: Sequence[str], arms: Sequence[ArmFindings]) -> Iterator[Grid]:
    for start in range(0, len(arms), _ARMS_ABREAST) if keys and len(arms) > 1 else ():
        some = arms[start : start + _ARMS_ABREAST]
        rows = [
            Row((UntrustedText(key), *(figure_with_interval(arm.evaluators.get(key)) for arm in some))) for key in keys
        ]
        yield Grid(("evaluator", *(arm_caption(arm.arm) for arm in some)), rows)


def screening_section(report: Report) -> Section:
    notes = []
    for arm in report.findings.arms:
        if found := arm.screening:
            which = arm_opening(arm.arm)
            alone = f"The screening model settled {found.settled:,} of {counted(found.turns, 'turn')} alone."
            if not found.sampled:
                notes.append(Note(*which, f"{alone} No sampled turn has both scores, so raise `sample`.", warns=True))
                continue
            both = f"On a sample of {found.sampled:,}, it and the judge differ on {share_with_interval(found.differ)}."
            notes.append(Note(*which, f"{alone} {both}"))
            if found.missed:
                missed = (
                    f"Of those that it would have settled, the judge scored {share_with_interval(found.missed)} low."
                )
                notes.append(Note(*which, missed, warns=bool(found.missed.value)))
    return Section("screening", "Screening", notes=notes)
