"""Tells which scenarios must be recorded again. Each conversation that missed leaves its scenario as a notice."""

import shlex
from collections.abc import Mapping

from tokenfloor.spec.suite import Suite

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
