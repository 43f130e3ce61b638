"""The scenario of benchmarks/faults.py, with time scaled down."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(600)  # above PATIENCE_SECONDS, so that a hang says what it waits for
def test_through_kills_a_freeze_a_failover_a_full_redis_two_outages_and_a_closed_terminal(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    faults = importlib.import_module("faults")
    scale = faults.Scale(lease_seconds=1.5, outage_seconds=3, kills=2, reply_seconds=0.6, scenarios=6, turns=14)
    found = faults.go_through_faults(scale)
    assert found.broken == [], found
    assert len(found.moved_after_kill) == 2 and found.calls > 6 * 14 * 4
