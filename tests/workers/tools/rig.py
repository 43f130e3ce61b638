"""A model that makes whichever tool calls the user lists, and a shop whose every live call leaves a line."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.mock_provider import Answer
from tests.support.project import suite_of

SHOP = """
import json, os, time
from pathlib import Path
from tokenfloor import cassettes

def note(tool, **fields):
    with Path("live.log").open("a") as log:
        log.write(json.dumps({"tool": tool, "at": time.time(), **fields}) + "\\n")

BOOKED = {}

def fare(city, **more):
    note("fare")
    if city == "Atlantis":
        raise LookupError("no such city")
    told = cassettes.current()
    return {"price": 100 * len(city), "day": told.clock and str(told.clock.date()), "tier": told.data.get("tier")}

async def book(city):
    note("book")
    BOOKED.setdefault(cassettes.current().conversation_id, []).append(city)
    return f"booked {city}"

def bookings():
    note("bookings")
    return BOOKED.get(cassettes.current().conversation_id, [])

def pay_and_die():
    note("pay")
    os.kill(os.getpid(), 9)

def stall():
    time.sleep(30)
"""


def obeying(body):
    messages = body["messages"]
    asked = max(index for index, message in enumerate(messages) if message["role"] == "user")
    results = [message["content"] for message in messages[asked:] if message["role"] == "tool"]
    calls = json.loads(messages[asked]["content"])
    return Answer(tool_calls=[calls[len(results)]]) if len(results) < len(calls) else " | ".join(results) or "Well."


def asking(name, *turns, **fields):
    """A scenario. Each turn is a list of (tool, arguments)."""
    script = {number: json.dumps(calls) for number, calls in enumerate(turns, 1)}
    return {"id": name, "script": script, "checks": [{"lacks": "forbidden"}], **fields}


def shop_suite(folder, scenarios, tools=None, **fields):
    (folder / "shop.py").write_text(SHOP)
    tools = tools or [
        {"name": "fare", "python": "shop:fare", "read_only": True},
        {"name": "bookings", "python": "shop:bookings", "read_only": True},
        {"name": "book", "python": "shop:book", "fee_usd": 0.25},
    ]
    return suite_of(scenarios, agent={"tools": tools}, folder=str(folder), **fields)


def live_calls(folder):
    """Since it was last asked."""
    log = folder / "live.log"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [json.loads(line) for line in lines]


def replies(archive):
    return {found.conversation: [turn.reply for turn in found.turns] for found in archive.transcripts()}


def problems(archive):
    return {problem.conversation: f"{problem.status}: {problem.reasons[0]}" for problem in archive.summary.problems}


@contextmanager
def serving(handle, heard=None):
    """`handle(body)` gives a status and a JSON value, or None to hang up. `heard` collects the headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if heard is not None:
                heard.append(self.headers)
            if answer := handle(json.loads(self.rfile.read(int(self.headers["Content-Length"])))):
                self.send_response(answer[0])
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(answer[1]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/tool"
        finally:
            server.shutdown()
