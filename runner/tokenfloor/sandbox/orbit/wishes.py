"""What a traveller wants, as far as a few patterns can tell from their words."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tokenfloor.core.record import Json

# Each policy's name in the agent's system prompt, how a question about it is recognised, and how one is put.
TOPICS = {
    "Bags": (r"\bbags?\b", "How many bags can I bring without paying extra?"),
    "Seats": (r"\bseats?\b", "Can I pick my seat? I'd rather be on the aisle."),
    "Meals": (r"\bmeals?\b", "Is there a meal on board? I don't eat meat."),
    "Wifi": (r"\bwifi\b", "Will there be wifi? I have a few emails to send."),
    "Check-in": (r"\bcheck-in\b", "When does check-in close? I tend to cut it fine."),
    "Lounges": (r"\blounges?\b", "Is there a lounge where I could wait?"),
    "Pets": (r"\bpets?\b", "Do you allow pets? My cat would be coming with me."),
    "Children": (r"\bchildren\b", "Do children need their own ticket? Mine is 18 months old."),
    "Wheelchairs": (r"\bwheelchairs?\b", "I use a wheelchair. Can someone help me to the gate?"),
    "Bicycles": (r"\bbicycles?\b", "Could I take my bicycle along?"),
    "Passports": (r"\bpassports?\b", "Do I need my passport, or will an identity card do?"),
    "Receipts": (r"\breceipts?\b", "Will I get a receipt for my expenses?"),
    "Miles": (r"\bmiles\b", "Do I earn miles on this trip?"),
    "Delays": (r"\bdelay", "What happens if the flight is delayed?"),
}


@dataclass(frozen=True)
class Wishes:
    ceiling: int | None = None
    nonstop: bool = False
    refundable: bool = False
    late: bool = False  # a preference, which gives way to the rest

    def broken_by(self, fare: Json) -> str | None:
        if self.ceiling is not None and fare["price"] > self.ceiling:
            return f"a ceiling of €{self.ceiling}"
        if self.nonstop and fare["stops"]:
            return "a nonstop flight"
        if self.refundable and not fare["refundable"]:
            return "a refundable fare"
        return None

    def best_of(self, fares: list[Json]) -> Json | None:
        fitting = [fare for fare in fares if not self.broken_by(fare)]
        if self.late:
            return max(fitting, key=lambda fare: fare["departs"], default=None)
        return min(fitting, key=lambda fare: fare["price"], default=None)


def wishes_in(sayings: Iterable[str]) -> Wishes:
    text = "\n".join(sayings).lower()
    ceilings = re.findall(r"(?:ceiling is(?: now)?|no more than) €(\d{1,6})", text)
    late = bool(re.search(r"\blate\b", text))
    return Wishes(int(ceilings[-1]) if ceilings else None, "nonstop" in text, "refundable" in text, late)


def city_in(text: str) -> str | None:
    return next(iter(re.findall(r"\bto ([A-Z]\w+)", text)), None)


def topics_in(text: str) -> list[str]:
    """In the order in which they come up."""
    found = {name: re.search(pattern, text, re.IGNORECASE) for name, (pattern, _) in TOPICS.items()}
    return [name for _, name in sorted((match.start(), name) for name, match in found.items() if match)]
