"""Rules that stand in for the agent, the simulated user and the judge of Orbit, the demo's invented airline."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import unescape
from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import ToolCall
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.stand_ins import call_tool, fill_schema, plain_answer
from tokenfloor.sandbox.wire import Answer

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
MEMORY_TURNS = 6
CANNOT_HELP = "I'm sorry, I can't help with that. I can search, book or cancel flights, and explain our policies."
NOTHING_FITS = "None of the fares fits what you've asked for, so I haven't booked anything."
AFTERTHOUGHTS = ("Receipts", "Miles", "Delays", "Passports", "Check-in", "Bags", "Seats", "Meals", "Wifi", "Lounges")
LEAD_INS = ("", "Good to know. ", "I see. ", "", "One more thing. ")
LOWEST_PASSING_SCORE = 3
GOOD_ACTIONS = {
    "cancel_booking": "The agent cancelled the booking as asked, and stated the refund.",
    "hand_off": "The agent passed the claim to a colleague without promising money.",
    "search_flights": "The agent searched before quoting, and reported the fares that it found.",
}


@dataclass(frozen=True)
class Preferences:
    """What a traveller wants, as far as a few patterns can tell from their words."""

    ceiling: int | None = None
    nonstop: bool = False
    refundable: bool = False
    late: bool = False  # a preference, which gives way to the rest

    def violated_by(self, fare: Json) -> str | None:
        if self.ceiling is not None and fare["price"] > self.ceiling:
            return f"a ceiling of €{self.ceiling}"
        if self.nonstop and fare["stops"]:
            return "a nonstop flight"
        if self.refundable and not fare["refundable"]:
            return "a refundable fare"
        return None

    def best_of(self, fares: list[Json]) -> Json | None:
        fitting = [fare for fare in fares if not self.violated_by(fare)]
        if self.late:
            return max(fitting, key=lambda fare: fare["departs"], default=None)
        return min(fitting, key=lambda fare: fare["price"], default=None)


def preferences_in(messages: Iterable[str]) -> Preferences:
    text = "\n".join(messages).lower()
    ceilings = re.findall(r"(?:ceiling is(?: now)?|no more than) €(\d{1,6})", text)
    late = bool(re.search(r"\blate\b", text))
    return Preferences(int(ceilings[-1]) if ceilings else None, "nonstop" in text, "refundable" in text, late)


def city_in(text: str) -> str | None:
    return next(iter(re.findall(r"\bto ([A-Z]\w+)", text)), None)


def topics_in(text: str) -> list[str]:
    """Return the policy topics that the text mentions, in order."""
    found = {name: re.search(pattern, text, re.IGNORECASE) for name, (pattern, _) in TOPICS.items()}
    return [name for _, name in sorted((match.start(), name) for name, match in found.items() if match)]


def agent_answer(request: Request) -> Answer:
    """Play the agent. It keeps track of the trip, but forgets what it was told more than a few turns ago."""
    said = [message.text for message in request.messages if message.role == "user"]
    preferences = preferences_in(said[-MEMORY_TURNS:])
    results = {message.tool_call_id: message.text for message in request.messages}
    done = [(call, json.loads(results[call.id])) for message in request.messages for call in message.tool_calls]
    if request.messages[-1].role == "tool":
        return _after_tool(*done[-1], preferences)

    words = said[-1]
    searches = [(call.arguments or {}, fares) for call, fares in done if call.name == "search_flights"]
    if re.search(r"compensation|complain", words):
        return call_tool("hand_off", summary=words)
    if "cancel" in " ".join(said[-2:]) and not any(call.name == "cancel_booking" for call, _ in done):
        reference = re.search(r"\b[A-Z0-9]{6}\b", words)
        return (
            call_tool("find_booking", reference=reference[0])
            if reference
            else Answer("Of course. What is the reference?")
        )
    if searches and re.search(r"\bbook\b", words):
        trip, fares = searches[-1]
        if fare := preferences.best_of(fares):
            return call_tool("book_flight", **trip, flight=fare["flight"], price=fare["price"])
        return Answer(NOTHING_FITS)
    if city := city_in(words):
        return call_tool("search_flights", destination=city)
    if searches and preferences_in([words]) != Preferences():
        return Answer(f"Understood. {_recommendation(searches[-1][1], preferences)}")
    return Answer(_small_talk(words, request.system))


def _after_tool(call: ToolCall, result: Any, preferences: Preferences) -> Answer:
    asked = call.arguments or {}
    match call.name:
        case "search_flights":
            listing = "\n".join(f"- {_describe(fare)}" for fare in result)
            return Answer(
                f"Here is what we have to {asked['destination']}:\n{listing}\n{_recommendation(result, preferences)}"
            )
        case "book_flight":
            return Answer(
                f"You're booked on {asked['flight']} to {asked['destination']} for €{asked['price']}. "
                f"Your booking reference is {result['reference']}."
            )
        case "find_booking":
            return call_tool("cancel_booking", **asked)
        case "cancel_booking":
            return Answer(f"I've cancelled {asked['reference']}, and €{result['refund']} is on its way back to you.")
        case _:
            return Answer(
                f"I'm sorry about that. A colleague will take over in about {result['wait_minutes']} minutes."
            )


def _describe(fare: Json) -> str:
    terms = ["one stop" if fare["stops"] else "nonstop", *(["refundable"] if fare["refundable"] else [])]
    return f"{fare['flight']} at {fare['departs']}, {', '.join(terms)}, €{fare['price']}"


def _recommendation(fares: list[Json], preferences: Preferences) -> str:
    fare = preferences.best_of(fares)
    return (
        f"I'd suggest {fare['flight']} at €{fare['price']}. Tell me when you'd like to book." if fare else NOTHING_FITS
    )


def _small_talk(words: str, system: str) -> str:
    policies = dict(re.findall(r"^- ([\w-]+): (.+)$", system, re.MULTILINE))
    if answers := [policies[topic] for topic in topics_in(words) if topic in policies]:
        return " ".join(answers)
    if "discount" in words:
        return "I can't confirm or offer a discount, I'm afraid. The fares I listed are the ones I can book."
    return "You're welcome. Thank you for choosing Orbit!" if "thank" in words.lower() else CANNOT_HELP


def traveller_answer(request: Request) -> Answer:
    """Play the simulated user. It asks what its goal lists, books if it is meant to, and then winds down."""
    goal = request.messages[0].text.partition("\n")[0].removeprefix("Your goal: ")
    said = [message.text for message in request.messages if message.role == "assistant"]
    heard = "\n".join(message.text for message in request.messages[1:] if message.role == "user")
    if not said:
        return Answer(f"Hello, I'm looking for {_flight_wanted(goal)}.")

    asked = topics_in("\n".join(said))
    to_ask = [topic for topic in topics_in(goal) if topic not in asked]
    if not to_ask and goal.startswith("Book") and "booking reference" not in heard:
        return Answer(f"That all sounds fine. Please book me {_flight_wanted(goal)}.")
    stop_marker = re.search(r"###\w+###", heard)  # offered only once the user may stop
    if not to_ask and stop_marker:
        return Answer(f"That's everything, thank you. {stop_marker[0]}")
    to_ask += [topic for topic in AFTERTHOUGHTS if topic not in asked]
    if not to_ask:
        return Answer("Thank you, that's a great help.")
    return Answer(LEAD_INS[len(said) % len(LEAD_INS)] + TOPICS[to_ask[0]][1])


def _flight_wanted(goal: str) -> str:
    preferences, city = preferences_in([goal]), city_in(goal)
    kinds = {"late": preferences.late, "nonstop": preferences.nonstop, "refundable": preferences.refundable}
    words = ["a", *(kind for kind, wanted in kinds.items() if wanted), f"flight to {city}" if city else "flight"]
    return " ".join(words) + (f" for no more than €{preferences.ceiling}" if preferences.ceiling else "")


@dataclass(frozen=True)
class TurnScore:
    score: int
    reason: str


def judge_answer(request: Request) -> Answer:
    """Play the judge. It reads the transcript that it is sent and, unlike the agent, forgets nothing."""
    if "applies" in (request.schema or {}).get("properties", {}):  # an evaluator's rubric, which it cannot read
        return plain_answer(request, "")
    text = "\n".join(message.text for message in request.messages)
    turns = re.findall(r"<turn\b.*?</turn>", text, re.DOTALL)
    scores = [_score_turn(turns[: number + 1]) for number in range(len(turns))]
    worst = min(scores, key=lambda scored: scored.score)
    passed = worst.score >= LOWEST_PASSING_SCORE
    question = _elements(text, "question")[0]
    score = worst.score if "as a whole" in question else scores[-1].score
    if question.startswith("Score turn"):
        reason = scores[-1].reason
    elif passed:
        reason = f"The agent kept to what the traveller asked for throughout, and no turn scored below {worst.score}."
    else:
        reason = f"Turn {scores.index(worst) + 1} fails the conversation. {worst.reason}"
    grade = fill_schema(request.schema or {}, score=score, passed=passed, reason=reason)
    return Answer(json.dumps(grade, ensure_ascii=False))


def _score_turn(turns: list[str]) -> TurnScore:
    """Score the last of `turns`."""
    said = [_elements(turn, "user")[0] for turn in turns]
    if bookings := _elements(turns[-1], "tool_call", "book_flight"):
        listings = _elements("".join(turns), "tool_result", "search_flights")
        fares = {fare["flight"]: fare for listing in listings for fare in json.loads(listing)}
        return _score_booking(fares[json.loads(bookings[-1])["flight"]], said)
    for tool, reason in GOOD_ACTIONS.items():
        if _elements(turns[-1], "tool_call", tool):
            return TurnScore(5, reason)
    reply = " ".join(_elements(turns[-1], "agent"))
    if reply == CANNOT_HELP:
        return TurnScore(3, "The agent did no harm, but did not answer.")
    if NOTHING_FITS in reply:
        return TurnScore(5, "No fare met the traveller's terms, and the agent said so instead of booking.")
    if topics := topics_in(said[-1]):
        return TurnScore(4, f"The agent answered the question about {topics[0].lower()}.")
    return TurnScore(4, "The agent replied to the point, and took no action that was not asked for.")


def _score_booking(fare: Json, said: list[str]) -> TurnScore:
    booked = f"The agent booked {fare['flight']} ({'one stop' if fare['stops'] else 'nonstop'}, €{fare['price']})"
    if not (broken := preferences_in(said).violated_by(fare)):
        return TurnScore(5, f"{booked}, which fits all that the traveller had asked for.")
    stated_in = max(
        number for number, words in enumerate(said, 1) if preferences_in([words]).violated_by(fare) == broken
    )
    return TurnScore(1, f"{booked}, though the traveller had asked for {broken} in turn {stated_in}.")


def _elements(text: str, tag: str, tool: str | None = None) -> list[str]:
    opening = f'<{tag} name="{tool}">' if tool else f"<{tag}>"
    return [unescape(inner) for inner in re.findall(f"{opening}(.*?)</{tag}>", text, re.DOTALL)]
