"""Builds the report's sections on its graders: criteria, evaluators, screening, and the judge's calibration."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from statistics import fmean

from tokenfloor.analysis import ArmFindings, Findings
from tokenfloor.analysis.agreement import Agreement, Calibration, SharedFamily
from tokenfloor.analysis.corrected_rate import MIN_RATED, CorrectedRate
from tokenfloor.core.results import EvaluatorTotal
from tokenfloor.reports.contents import (
    Grid,
    JudgeCalibration,
    Note,
    Report,
    Row,
    Section,
    UntrustedText,
    arm_caption,
    arm_prefix,
)
from tokenfloor.reports.summary import NO_WEIGHTED_SCORE, by_reason, dropped_words
from tokenfloor.reports.wording import counted, dollars, figure_with_interval, one_line, share, share_with_interval

_EVALUATOR_HEADINGS = ("evaluator", "weight", "score (95%)", "scored", "n/a", "unscored", "calls", "cost")
_ARMS_PER_TABLE = 3
_CRITERIA_SHOWN = 12

GOOD_KAPPA = 0.6  # where "substantial" begins, for Landis and Koch
OLD_AFTER_DAYS = 30  # the model behind a name can change, and so does the agent that it judges


def criteria_section(report: Report) -> Section:
    """Show how often each listed criterion was met, least often first, and each check's mean partial credit."""
    scored = {check.check for each in report.run.outcomes for check in each.checks if check.score is not None}
    grids, notes = [], []
    for arm in report.run.arms:
        met, credit = defaultdict[str, list[bool]](list), defaultdict[str, list[float]](list)
        for outcome in (each for each in report.run.outcomes if each.arm == arm):
            for result in outcome.verdict.criteria if outcome.verdict else ():
                met[result.criterion].append(result.met)
            for check in outcome.checks:
                credit[check.check].append(float(not check.breaches) if check.score is None else check.score)
        if met:
            worst = sorted(met.items(), key=lambda item: fmean(item[1]))[:_CRITERIA_SHOWN]
            rows = [Row((UntrustedText(one_line(text, 80)), f"{sum(all_):,} of {len(all_):,}")) for text, all_ in worst]
            grids.append(Grid(("criterion", "met"), rows, arm_caption(arm)))
            if len(met) > len(worst):
                notes.append(Note(*arm_prefix(arm), f"These are the least often met of {len(met):,} criteria."))
        rows = [
            Row((UntrustedText(name), f"{fmean(scores):.2f}", f"{len(scores):,}"))
            for name, scores in credit.items()
            if name in scored
        ]
        if rows:
            grids.append(Grid(("check", "mean credit", "conversations"), rows, arm_caption(arm)))
    return Section("criteria", "Criteria and partial credit", grids, notes)


def evaluators_section(report: Report) -> Section:
    if (found := report.run.summary.evaluations) is None:
        return Section("evaluators", "Evaluators")
    keys = sorted(found.evaluators, key=lambda key: -found.evaluators[key].weight)
    rows = [_evaluator_row(key, found.evaluators[key], report.findings) for key in keys]
    grids = list(_by_arm([key for key in keys if key in report.findings.evaluators], report.findings.arms))
    grids.append(Grid(_EVALUATOR_HEADINGS, rows, "all arms together" if len(report.findings.arms) > 1 else ""))
    notes = [Note(NO_WEIGHTED_SCORE)] if found.score is None else []
    notes.append(Note("Scores are from 0 to 1. An n/a does not raise or lower a score."))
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


def _evaluator_row(key: str, total: EvaluatorTotal, findings: Findings) -> Row:
    interval, spend = findings.evaluators.get(key), findings.evaluator_spend.get(key)
    score = figure_with_interval(interval) if interval or total.score is None else f"{total.score:.2f}"
    counts = (f"{count:,}" for count in (total.scored, total.not_applicable, total.unscored))
    paid = (f"{spend.calls:,}", dollars(spend.cost_usd)) if spend else ("-", "-")
    return Row((UntrustedText(key), f"{total.weight:.2f}" if total.weight else "part", score, *counts, *paid), interval)


def _by_arm(keys: Sequence[str], arms: Sequence[ArmFindings]) -> Iterator[Grid]:
    for start in range(0, len(arms), _ARMS_PER_TABLE) if keys and len(arms) > 1 else ():
        some = arms[start : start + _ARMS_PER_TABLE]
        rows = [
            Row((UntrustedText(key), *(figure_with_interval(arm.evaluators.get(key)) for arm in some))) for key in keys
        ]
        yield Grid(("evaluator", *(arm_caption(arm.arm) for arm in some)), rows)


def screening_section(report: Report) -> Section:
    notes = []
    for arm in report.findings.arms:
        if found := arm.screening:
            which = arm_prefix(arm.arm)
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


def last_calibration_section(judges: Sequence[JudgeCalibration], shared_families: Sequence[SharedFamily]) -> Section:
    """Build the section that says when each judge was last calibrated, and how well it did."""
    notes = [*map(_calibration_note, judges), *map(_same_family_note, shared_families)]
    return Section("judge", "Calibration", notes=notes)


def corrected_rate_notes(rates: Sequence[CorrectedRate]) -> Iterator[Note]:
    """Yield the pass rate that allows for the judge, for each arm, with what it rests on."""
    for rate in rates:
        which, rated = arm_prefix(rate.arm), counted(rate.rated, "verdict")
        if rate.pass_rate is None:
            yield Note(
                *which,
                f"People rated only {rated}. At least {MIN_RATED} are needed to correct the pass rate.",
                warns=True,
            )
            continue
        yield Note(
            *which,
            f"Allowing for the judge, the pass rate is {share_with_interval(rate.pass_rate)}; as judged, it is "
            f"{share(rate.judges_rate)}. People rated {rated}: they failed {rate.overruled_passes:.4g} that the judge "
            f"passed, and passed {rate.overruled_fails:.4g} that it failed.",
            warns=not rate.pass_rate.low <= rate.judges_rate <= rate.pass_rate.high,
        )
        if rate.borrowed:
            yield Note(
                *which,
                "That calibration is old: it is of other conversations, from run ",
                UntrustedText(rate.rated_run),
                f" on {_dated(rate.rated_at)}. It is valid only if the judge still makes the same mistakes.",
                warns=True,
            )


def _days_since(moment: datetime) -> int:
    return (datetime.now(UTC) - moment).days


def _dated(moment: datetime) -> str:
    days = _days_since(moment)
    return f"{moment:%Y-%m-%d}" + (f", {days:,} days ago" if days > OLD_AFTER_DAYS else "")


def calibration_sections(found: Calibration, shared_families: Sequence[SharedFamily]) -> list[Section]:
    """Build the sections that `calibrate` prints after it has read the raters' sheets."""
    rows = [_agreement_row("judge and raters", found.with_judge)]
    if found.among_raters:
        rows.append(_agreement_row("among raters", found.among_raters))
    if len(found.raters) > 1:
        rows += [_agreement_row(f"judge and {rater}", agreement) for rater, agreement in found.raters.items()]
    at_scores = [Row((str(s), f"{at.turns:,}", f"{at.raters_mean:.2f}")) for s, at in found.by_judge_score.items()]
    disputes = [
        Note(
            UntrustedText(f"{each.conversation}, turn {each.turn} ({each.id}): judge {each.judge}, "),
            UntrustedText(", ".join(f"{rater} {score}" for rater, score in each.raters.items())),
            UntrustedText(f". The judge said: {one_line(each.reason, 200)}" if each.reason else "."),
        )
        for each in found.disputes
    ]
    grids = [
        Grid(("", "pairs", "kappa (95%)", "same score", "within one"), rows),
        Grid(("judge's score", "turns", "raters' mean"), at_scores),
    ]
    return [
        Section("disputes", "Where they differ most", notes=disputes),
        Section("agreement", "Agreement", grids, [*_agreement_notes(found), *map(_same_family_note, shared_families)]),
    ]


def _agreement_row(label: str, agreement: Agreement) -> Row:
    shares = map(share_with_interval, (agreement.exact, agreement.within_one))
    return Row((UntrustedText(label), f"{agreement.pairs:,}", figure_with_interval(agreement.kappa), *shares))


def _agreement_notes(found: Calibration) -> Iterator[Note]:
    yield Note(f"{_rated(found)}. The sample includes a larger share of rare scores than the whole run.")
    yield Note(_verdict(found.with_judge), warns=not _is_good(found.with_judge))
    lean = found.with_judge.lean
    side = "kinder than the raters" if lean.low > 0 else "harsher than the raters" if lean.high < 0 else None
    yield Note(
        f"The judge is {side or 'neither kinder nor harsher beyond noise'}: {figure_with_interval(lean, '+z.2f')}."
    )
    if found.among_raters is None:
        yield Note("No turn has two ratings, so how far people agree with each other is unknown.")
    elif (kappa := found.among_raters.kappa) and kappa.high < GOOD_KAPPA:
        yield Note("The raters agree poorly with each other: make the rubric clearer first.", warns=True)


def _is_good(agreement: Agreement) -> bool:
    return agreement.kappa is not None and agreement.kappa.low >= GOOD_KAPPA


def _verdict(agreement: Agreement) -> str:
    if agreement.kappa is None:
        return "Every score was the same, so the agreement may be only chance."
    if _is_good(agreement):
        return f"The judge agrees well with the raters: kappa is above {GOOD_KAPPA}."
    if agreement.kappa.high < GOOD_KAPPA:
        return f"The judge agrees poorly with the raters: kappa is under {GOOD_KAPPA}."
    return f"To tell whether kappa is above {GOOD_KAPPA}, you would need rated turns from more scenarios."


def _rated(found: Calibration) -> str:
    return f"{counted(len(found.raters), 'rater')} scored {counted(found.turns, 'turn')}"


def _calibration_note(judge: JudgeCalibration) -> Note:
    who = (
        "The judge, ",
        UntrustedText(judge.model),
        *((" in ", UntrustedText(", ".join(judge.arms))) if judge.arms else ()),
        ", ",
    )
    if (last := judge.calibration) is None and judge.corrected:
        return Note(*who, "has had its verdicts rated by people, and not its scores for turns.")
    if last is None:
        return Note(
            *who,
            "has no calibration on record with this rubric. To compare it with people's ratings, run `tokenfloor "
            "calibrate`.",
            warns=True,
        )
    agreement = last.with_judge
    kappa = f"; kappa {figure_with_interval(agreement.kappa)}" if agreement.kappa else ""
    words = f"was last calibrated with this rubric on {_dated(last.at)}: {_rated(last)}{kappa}. {_verdict(agreement)}"
    old = _days_since(last.at) > OLD_AFTER_DAYS
    return Note(*who, words, " That calibration is old; repeat it." * old, warns=old or not _is_good(agreement))


def _same_family_note(kin: SharedFamily) -> Note:
    who = "The judge, " if kin.role == "judge" else "The simulated user, "
    relation = "the agent's own model" if kin.model == kin.agent_model else f"of the agent's own family, {kin.family}"
    return Note(who, UntrustedText(kin.model), f", is {relation}, and may share its blind spots.", warns=True)
