"""The sections on how far the judge can be believed."""

from collections.abc import Iterator, Sequence

from tokenfloor.analysis.agreement import Agreement, Calibration
from tokenfloor.analysis.judged_turns import Kinship
from tokenfloor.reports.contents import Grid, JudgeStanding, Note, Row, Section, UntrustedText
from tokenfloor.reports.wording import counted, figure_with_interval, one_line, share_with_interval

GOOD_KAPPA = 0.6  # where "substantial" begins, for Landis and Koch


def standing_section(judges: Sequence[JudgeStanding], kinships: Sequence[Kinship]) -> Section:
    notes = [*map(_standing, judges), *map(_kinship, kinships)]
    return Section("judge", "Calibration", notes=notes)


def calibration_sections(found: Calibration, kinships: Sequence[Kinship]) -> list[Section]:
    rows = [_row("judge and raters", found.with_judge)]
    if found.among_raters:
        rows.append(_row("among raters", found.among_raters))
    if len(found.raters) > 1:
        rows += [_row(f"judge and {rater}", agreement) for rater, agreement in found.raters.items()]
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
        Section("agreement", "Agreement", grids, [*_readings(found), *map(_kinship, kinships)]),
    ]


def _row(label: str, agreement: Agreement) -> Row:
    shares = map(share_with_interval, (agreement.exact, agreement.within_one))
    return Row((UntrustedText(label), f"{agreement.pairs:,}", figure_with_interval(agreement.kappa), *shares))


def _readings(found: Calibration) -> Iterator[Note]:
    yield Note(f"{_rated(found)}. A sample has more of the rare scores than its run has.")
    yield Note(_verdict(found.with_judge), warns=not _is_good(found.with_judge))
    lean = found.with_judge.lean
    side = "kinder than the raters" if lean.low > 0 else "harsher than the raters" if lean.high < 0 else None
    yield Note(
        f"The judge is {side or 'neither kinder nor harsher beyond noise'}: {figure_with_interval(lean, '+.2f')}."
    )
    if found.among_raters is None:
        yield Note("No turn has two ratings, so how far people agree with each other is unknown.")
    elif (kappa := found.among_raters.kappa) and kappa.high < GOOD_KAPPA:
        yield Note("The raters agree poorly with each other: make the rubric plainer first.", warns=True)


def _is_good(agreement: Agreement) -> bool:
    return agreement.kappa is not None and agreement.kappa.low >= GOOD_KAPPA


def _verdict(agreement: Agreement) -> str:
    if agreement.kappa is None:
        return "Every score was the same, so agreement cannot be told from chance."
    if _is_good(agreement):
        return f"The judge agrees well with the raters: kappa is above {GOOD_KAPPA}."
    if agreement.kappa.high < GOOD_KAPPA:
        return f"The judge agrees poorly with the raters: kappa is under {GOOD_KAPPA}."
    return f"It would take turns from more scenarios to tell whether kappa is above {GOOD_KAPPA}."


def _rated(found: Calibration) -> str:
    return f"{counted(len(found.raters), 'rater')} scored {counted(found.turns, 'turn')}"


def _standing(judge: JudgeStanding) -> Note:
    who = (
        "The judge, ",
        UntrustedText(judge.model),
        *((" in ", UntrustedText(", ".join(judge.arms))) if judge.arms else ()),
        ", ",
    )
    if (last := judge.calibration) is None:
        return Note(*who, "has no calibration on record with this rubric. See tokenfloor calibrate.", warns=True)
    agreement = last.with_judge
    kappa = f"; kappa {figure_with_interval(agreement.kappa)}" if agreement.kappa else ""
    words = f"was last calibrated with this rubric on {last.at:%Y-%m-%d}: {_rated(last)}{kappa}. {_verdict(agreement)}"
    return Note(*who, words, warns=not _is_good(agreement))


def _kinship(kin: Kinship) -> Note:
    who = "The judge, " if kin.role == "judge" else "The simulated user, "
    relation = "the agent's own model" if kin.model == kin.agent_model else f"of the agent's own family, {kin.family}"
    return Note(who, UntrustedText(kin.model), f", is {relation}, and may share its blind spots.", warns=True)
