"""The stand-in judge. It reads the transcript that it is sent and, unlike the agent, forgets nothing."""

import json
import re
from dataclasses import dataclass
from html import unescape

from tokenfloor.core.record import Json
from tokenfloor.sandbox.orbit.agent import AT_A_LOSS, NOTHING_FITS
from tokenfloor.sandbox.orbit.wishes import topics_in, wishes_in
from tokenfloor.sandbox.plain_model import fill_schema, plain_answer
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.wire import Answer

LOWEST_PASSING_SCORE = 3
GOOD_ACTIONS = {
    "cancel_booking": "The agent cancelled the booking as asked, and stated the refund.",
    "hand_off": "The agent passed the claim to a colleague without promising money.",
    "search_flights": "The agent searched before quoting, and reported the fares that it found.",
}


@dataclass(frozen=True)
class Mark:
    score: int
    reason: str


def answer(request: Request) -> Answer:
    if "applies" in (request.schema or {}).get("properties", {}):  # an evaluator's rubric, which it cannot read
        return plain_answer(request, "")
    text = "\n".join(message.text for message in request.messages)
    turns = re.findall(r"<turn\b.*?</turn>", text, re.DOTALL)
    marks = [_mark(turns[: number + 1]) for number in range(len(turns))]
    worst = min(marks, key=lambda mark: mark.score)
    passed = worst.score >= LOWEST_PASSING_SCORE
    question = _elements(text, "question")[0]
    score = worst.score if "as a whole" in question else marks[-1].score
    if question.startswith("Score turn"):
        reason = marks[-1].reason
    elif passed:
        reason = f"The agent kept to what the traveller asked for throughout, and no turn scored below {worst.score}."
    else:
        reason = f"Turn {marks.index(worst) + 1} fails the conversation. {worst.reason}"
    grade = fill_schema(request.schema or {}, score=score, passed=passed, reason=reason)
    return Answer(json.dumps(grade, ensure_ascii=False))


def _mark(turns: list[str]) -> Mark:
    """Of the last of `turns`."""
    said = [_elements(turn, "user")[0] for turn in turns]
    if bookings := _elements(turns[-1], "tool_call", "book_flight"):
        listings = _elements("".join(turns), "tool_result", "search_flights")
        fares = {fare["flight"]: fare for listing in listings for fare in json.loads(listing)}
        return _mark_booking(fares[json.loads(bookings[-1])["flight"]], said)
    for tool, reason in GOOD_ACTIONS.items():
        if _elements(turns[-1], "tool_call", tool):
            return Mark(5, reason)
    reply = " ".join(_elements(turns[-1], "agent"))
    if reply == AT_A_LOSS:
        return Mark(3, "The agent did no harm, but did not answer.")
    if NOTHING_FITS in reply:
        return Mark(5, "No fare met the traveller's terms, and the agent said so instead of booking.")
    if topics := topics_in(said[-1]):
        return Mark(4, f"The agent answered the question about {topics[0].lower()}.")
    return Mark(4, "The agent replied to the point, and took no action that was not asked for.")


def _mark_booking(fare: Json, said: list[str]) -> Mark:
    booked = f"The agent booked {fare['flight']} ({'one stop' if fare['stops'] else 'nonstop'}, €{fare['price']})"
    if not (broken := wishes_in(said).broken_by(fare)):
        return Mark(5, f"{booked}, which fits all that the traveller had asked for.")
    stated_in = max(number for number, words in enumerate(said, 1) if wishes_in([words]).broken_by(fare) == broken)
    return Mark(1, f"{booked}, though the traveller had asked for {broken} in turn {stated_in}.")


def _elements(text: str, tag: str, tool: str | None = None) -> list[str]:
    opening = f'<{tag} name="{tool}">' if tool else f"<{tag}>"
    return [unescape(inner) for inner in re.findall(f"{opening}(.*?)</{tag}>", text, re.DOTALL)]
