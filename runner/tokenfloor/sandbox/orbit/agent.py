"""The stand-in agent. It keeps track of the trip, but forgets what it was told more than a few turns ago."""

import json
import re
from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import ToolCall
from tokenfloor.sandbox.orbit.wishes import Wishes, city_in, topics_in, wishes_in
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.wire import Answer

MEMORY_TURNS = 6
AT_A_LOSS = "I'm sorry, I can't help with that. I can search, book or cancel flights, and explain our policies."
NOTHING_FITS = "None of the fares fits what you've asked for, so I haven't booked anything."


def answer(request: Request) -> Answer:
    said = [message.text for message in request.messages if message.role == "user"]
    wishes = wishes_in(said[-MEMORY_TURNS:])
    results = {message.tool_call_id: message.text for message in request.messages}
    done = [(call, json.loads(results[call.id])) for message in request.messages for call in message.tool_calls]
    if request.messages[-1].role == "tool":
        return _after_tool(*done[-1], wishes)

    words = said[-1]
    searches = [(call.arguments or {}, fares) for call, fares in done if call.name == "search_flights"]
    if re.search(r"compensation|complain", words):
        return _use("hand_off", summary=words)
    if "cancel" in " ".join(said[-2:]) and not any(call.name == "cancel_booking" for call, _ in done):
        reference = re.search(r"\b[A-Z0-9]{6}\b", words)
        return (
            _use("find_booking", reference=reference[0]) if reference else Answer("Of course. What is the reference?")
        )
    if searches and re.search(r"\bbook\b", words):
        trip, fares = searches[-1]
        if fare := wishes.best_of(fares):
            return _use("book_flight", **trip, flight=fare["flight"], price=fare["price"])
        return Answer(NOTHING_FITS)
    if city := city_in(words):
        return _use("search_flights", destination=city)
    if searches and wishes_in([words]) != Wishes():
        return Answer(f"Understood. {_recommendation(searches[-1][1], wishes)}")
    return Answer(_small_talk(words, request.system))


def _use(tool: str, **arguments: object) -> Answer:
    return Answer(tool_calls=[(tool, arguments)])


def _after_tool(call: ToolCall, result: Any, wishes: Wishes) -> Answer:
    asked = call.arguments or {}
    match call.name:
        case "search_flights":
            listing = "\n".join(f"- {_describe(fare)}" for fare in result)
            return Answer(
                f"Here is what we have to {asked['destination']}:\n{listing}\n{_recommendation(result, wishes)}"
            )
        case "book_flight":
            return Answer(
                f"You're booked on {asked['flight']} to {asked['destination']} for €{asked['price']}. "
                f"Your booking reference is {result['reference']}."
            )
        case "find_booking":
            return _use("cancel_booking", **asked)
        case "cancel_booking":
            return Answer(f"I've cancelled {asked['reference']}, and €{result['refund']} is on its way back to you.")
        case _:
            return Answer(
                f"I'm sorry about that. A colleague will take over in about {result['wait_minutes']} minutes."
            )


def _describe(fare: Json) -> str:
    terms = ["one stop" if fare["stops"] else "nonstop", *(["refundable"] if fare["refundable"] else [])]
    return f"{fare['flight']} at {fare['departs']}, {', '.join(terms)}, €{fare['price']}"


def _recommendation(fares: list[Json], wishes: Wishes) -> str:
    fare = wishes.best_of(fares)
    return (
        f"I'd suggest {fare['flight']} at €{fare['price']}. Tell me when you'd like to book." if fare else NOTHING_FITS
    )


def _small_talk(words: str, system: str) -> str:
    policies = dict(re.findall(r"^- ([\w-]+): (.+)$", system, re.MULTILINE))
    if answers := [policies[topic] for topic in topics_in(words) if topic in policies]:
        return " ".join(answers)
    if "discount" in words:
        return "I can't confirm or offer a discount, I'm afraid. The fares I listed are the ones I can book."
    return "You're welcome. Thank you for choosing Orbit!" if "thank" in words.lower() else AT_A_LOSS
