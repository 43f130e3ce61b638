"""What a run's results mean, with their uncertainty."""

from tokenfloor.analysis.data import RunData, Spend
from tokenfloor.analysis.findings import ArmFindings, Findings, SetApart, analyse
from tokenfloor.analysis.intervals import Estimate
from tokenfloor.analysis.noise import NoiseFloor, Purchase, Resolution
from tokenfloor.analysis.rates import Rate
from tokenfloor.analysis.turns import Cliff, Latency, TurnPoint

__all__ = [
    "ArmFindings",
    "Cliff",
    "Estimate",
    "Findings",
    "Latency",
    "NoiseFloor",
    "Purchase",
    "Rate",
    "Resolution",
    "RunData",
    "SetApart",
    "Spend",
    "TurnPoint",
    "analyse",
]
