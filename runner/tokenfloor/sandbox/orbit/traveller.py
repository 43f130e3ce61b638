"""The stand-in for the simulated user. It asks what its goal lists, books if it is meant to, and then winds down."""

import re

from tokenfloor.sandbox.orbit.wishes import TOPICS, city_in, topics_in, wishes_in
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.wire import Answer

AFTERTHOUGHTS = ("Receipts", "Miles", "Delays", "Passports", "Check-in", "Bags", "Seats", "Meals", "Wifi", "Lounges")
LEAD_INS = ("", "Good to know. ", "I see. ", "", "One more thing. ")


def answer(request: Request) -> Answer:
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
    wishes, city = wishes_in([goal]), city_in(goal)
    kinds = {"late": wishes.late, "nonstop": wishes.nonstop, "refundable": wishes.refundable}
    words = ["a", *(kind for kind, wanted in kinds.items() if wanted), f"flight to {city}" if city else "flight"]
    return " ".join(words) + (f" for no more than €{wishes.ceiling}" if wishes.ceiling else "")
