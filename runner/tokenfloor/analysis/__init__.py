"""What a run's results mean, with their uncertainty."""

from tokenfloor.analysis.data import RunData, Spend
from tokenfloor.analysis.findings import ArmFindings, Findings, OffGoal, analyse
from tokenfloor.analysis.intervals import Estimate
from tokenfloor.analysis.noise import NoiseFloor, RequiredRun, Resolution
from tokenfloor.analysis.rates import Rate
from tokenfloor.analysis.turns import Cliff, Latency, TurnPoint

__all__ = [
    "ArmFindings",
    "Cliff",
    "Estimate",
    "Findings",
    "Latency",
    "NoiseFloor",
    "OffGoal",
    "Rate",
    "RequiredRun",
    "Resolution",
    "RunData",
    "Spend",
    "TurnPoint",
    "analyse",
]
