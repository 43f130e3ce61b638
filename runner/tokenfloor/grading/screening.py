"""Which of the turns that a cheaper model has scored go to the judge as well."""

from hashlib import sha256

from tokenfloor.spec.speakers import Screen


def in_sample(screen: Screen, scenario: str, repeat: int, turn: int) -> bool:
    """The same turns in every arm and every run, whatever was said in them."""
    drawn = int.from_bytes(sha256(f"{scenario}\n{repeat}\n{turn}".encode()).digest()[:6])
    return drawn < screen.sample * 2**48


def escalates(screen: Screen, score: int | None) -> bool:
    return score is None or score <= screen.escalate_at
