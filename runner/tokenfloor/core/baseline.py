"""What a run is held to when it is compared with a baseline, and how far a run in rounds has got."""

from typing import Literal

from pydantic import ConfigDict

from tokenfloor.core.record import Record

Graded = Literal["pass_rate", "score", "evaluators"]  # the measures that can end a run in rounds
Trials = dict[str, list[float]]  # by scenario, a value for each of its conversations
RoundsEnding = Literal["worse", "futility"]

BEGUN_EARLY = 0.5  # the part of a round that may be begun before the one before it has ended


class Tolerance(Record):
    """How large a regression the baseline gate lets through, and how small a one it must be able to find."""

    # Infinity turns a measure off. By default it would be stored as null, and the run could not be read back.
    model_config = ConfigDict(ser_json_inf_nan="strings")

    pass_rate: float = 0.01
    score: float = 0.1
    evaluators: float = 0.025  # as much of its scale as the score's
    cost: float = 0.1  # a part of the baseline's
    latency: float = 0.25  # likewise; a provider's speed drifts between runs, and pairing cannot see that
    detect: float | None = None  # a drop of pass rate; the gate is undecided if it could have missed one this large


class Baseline(Record):
    """The run that `run --against` compares with. Its grades are copied, since workers cannot read its archive."""

    name: str  # with its arm or repeat, if one was chosen
    token: str
    folder: str
    arm: str | None
    repeat: int | None
    repeats: float  # the harmonic mean over its scenarios
    trials: dict[Graded, Trials]
    evaluators: str  # identifies them; scores are compared only when the candidate's are the same
    tolerance: Tolerance

    @staticmethod
    def begun_early(scenarios: int) -> int:
        return int(scenarios * BEGUN_EARLY)


class Rounds(Record):
    """How far a run against a baseline has got. A round is one repeat of every scenario."""

    against: str
    played: int  # with the one under way, and without one that was begun early and not needed
    most: int
    stopped_for: RoundsEnding | None = None  # None unless it stopped before its last round
