"""Formats a run's headline figures, so that each has the same name and value in the terminal and on every page."""

from dataclasses import dataclass

from tokenfloor.core.summary import Headline, Summary
from tokenfloor.reports.wording import counts_in_words, dollars, duration, one_line, share


@dataclass(frozen=True)
class ArmHeadline:
    """The headline of one arm, or of a run that has no arms. A figure that is unknown is empty."""

    arm: str | None
    counts: str
    pass_rate_name: str
    pass_rate: str
    mean_score: str
    evaluators_score: str
    weighting: str  # why the pass rate is not the share of passes among the counts, if it is not

    @property
    def figures(self) -> list[str]:
        """The known figures, each with its name."""
        named = (
            (self.pass_rate, f"{self.pass_rate_name} {self.pass_rate}"),
            (self.mean_score, f"Mean score {self.mean_score} of 5"),
            (self.evaluators_score, f"Evaluators' score {self.evaluators_score} of 1"),
        )
        return [words for figure, words in named if figure]

    def sentences(self, interval: str = "") -> str:
        """Return the counts, and then the figures. `interval` is the pass rate's."""
        figures = self.figures
        if interval:
            figures[0] += f" ({interval})"
        return f"{'. '.join([self.counts, *figures])}. {self.weighting}".strip()


def arm_headlines(summary: Summary) -> list[ArmHeadline]:
    figures = {each.arm: each for each in summary.headline}
    headlines = []
    for arm, counts in summary.counts_by_arm.items():
        found = figures.get(arm, Headline())
        unfinished = counts.unfinished if summary.conversations.unfinished else 0
        headlines.append(
            ArmHeadline(
                arm=arm,
                counts=counts_in_words(counts, unfinished),
                pass_rate_name=pass_rate_name(unfinished),
                pass_rate="" if found.pass_rate is None else share(found.pass_rate),
                mean_score="" if found.mean_score is None else f"{found.mean_score:.2f}",
                evaluators_score="" if found.evaluators_score is None else f"{found.evaluators_score:.2f}",
                weighting=weighting_note(found.pass_rate, counts.passed, counts.failed),
            )
        )
    return headlines


def weighting_note(rate: float | None, passed: int, failed: int) -> str:
    differs = rate is not None and share(rate) != share(passed / (passed + failed))
    return "Each scenario counts equally, however many repeats were graded." if differs else ""


def pass_rate_name(unfinished: int) -> str:
    return "Pass rate so far" if unfinished else "Pass rate"


def cost_name(summary: Summary) -> str:
    return "Grading cost" if summary.judged_from else "Cost"


def time_name(summary: Summary) -> str:
    return "Grading time" if summary.judged_from else "Time"


def original_run_in_words(summary: Summary) -> str:
    """Say what playing the conversations took, if this run only graded them again."""
    if not summary.judged_from:
        return ""
    original, alone = summary.original, "The cost and time here are for the grading only."
    if original is None:
        return f"{alone} The conversations are from run {one_line(summary.judged_from)}."
    if original.wall_seconds is None:
        return f"{alone} The conversations were recorded elsewhere."
    cost = "an unknown sum" if original.cost_usd is None else dollars(original.cost_usd)
    took = duration(original.wall_seconds)
    return f"{alone} The original run, {one_line(original.run_id)}, cost {cost} and took {took}."
