"""The sections on the evaluators' scores, and on the screening judge."""

from collections.abc import Iterator

from tokenfloor.analysis import Findings
from tokenfloor.core.evaluations import RunEvaluations
from tokenfloor.reports.figures import figure_with_interval, share_with_interval
from tokenfloor.reports.report.contents import Report
from tokenfloor.reports.report.parts import Grid, Note, Row, Section, Theirs, arm_caption, arm_opening
from tokenfloor.reports.summary import by_reason, dropped_words, score_words
from tokenfloor.reports.wording import counted, dollars

_HEADINGS = ("evaluator", "weight", "score (95%)", "scored", "n/a", "unscored", "calls", "cost")


def evaluators_section(report: Report) -> Section:
    if (found := report.run.summary.evaluations) is None:
        return Section("evaluators", "Evaluators")
    arms = report.findings.arms
    grids = [Grid(_HEADINGS, list(_rows(found, report.findings)))]
    for arm in arms if len(arms) > 1 else ():
        rows = [Row((Theirs(key), figure_with_interval(score)), score) for key, score in arm.evaluators.items()]
        grids.append(Grid(("evaluator", "score (95%)"), rows, arm_caption(arm.arm)))
    notes = [Note(score_words(found), " Scores are from 0 to 1, and n/a counts neither for nor against.")]
    totals = found.evaluators.items()
    idle = {key: total.reason for key, total in totals if total.not_applicable and not total.scored + total.unscored}
    notes += [Note("Never applied: ", Theirs(words)) for words in by_reason(idle)]
    unread = {key: total.reason for key, total in totals if total.unscored}
    notes += [Note("Unscored: ", Theirs(words), warns=True) for words in by_reason(unread)]
    partly = {key: f"in {counted(total.partly_scored, 'conversation')}" for key, total in totals if total.partly_scored}
    if partly:
        notes.append(Note("Some turns are unscored: ", Theirs("; ".join(by_reason(partly))), warns=True))
    if found.dropped:
        notes.append(Note(Theirs(dropped_words(found)), warns=True))
    return Section("evaluators", "Evaluators", grids, notes)


def _rows(found: RunEvaluations, findings: Findings) -> Iterator[Row]:
    for key, total in sorted(found.evaluators.items(), key=lambda each: -each[1].weight):
        interval = findings.evaluators.get(key)
        score = figure_with_interval(interval) if interval or total.score is None else f"{total.score:.2f}"
        counts = (f"{count:,}" for count in (total.scored, total.not_applicable, total.unscored))
        spend = findings.evaluator_spend.get(key)
        paid = (f"{spend.calls:,}", dollars(spend.cost_usd)) if spend else ("-", "-")
        yield Row((Theirs(key), f"{total.weight:.2f}" if total.weight else "part", score, *counts, *paid), interval)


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
