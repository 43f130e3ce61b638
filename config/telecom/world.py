"""One customer's line and phone, kept in a file for each conversation, and the check of how they end up."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tokenfloor import cassettes

WORKING = {
    "abroad": False,
    "flight_mode": False,
    "roaming_on_line": True,
    "roaming_on_phone": True,
    "gigabytes_left": 5,
    "charged_usd": 0,
}


def _file(conversation_id):
    return Path(tempfile.gettempdir(), f"harbour-mobile-{conversation_id}.json")


@contextmanager
def opened():
    """Give a tool the state of its conversation, and save what it changes."""
    file = _file(cassettes.current().conversation_id)
    state = json.loads(file.read_text())
    yield state
    file.write_text(json.dumps(state))


def is_online(state):
    roams = state["roaming_on_line"] and state["roaming_on_phone"]
    return not state["flight_mode"] and state["gigabytes_left"] > 0 and (roams or not state["abroad"])


def setup(conversation):
    state = {**WORKING, **conversation.data["start"], "number": conversation.data["number"]}
    _file(conversation.conversation_id).write_text(json.dumps(state))


def teardown(conversation):
    _file(conversation.conversation_id).unlink(missing_ok=True)


def ends_as_expected(conversation):
    """Give credit for each expected value. Only full credit passes."""
    state, expected = json.loads(_file(conversation.conversation_id).read_text()), conversation.data["expected"]
    state["online"] = is_online(state)
    wrong = [f"{name} is {state[name]}, not {value}" for name, value in expected.items() if state[name] != value]
    return {"score": 1 - len(wrong) / len(expected), "reason": "; ".join(wrong)}
