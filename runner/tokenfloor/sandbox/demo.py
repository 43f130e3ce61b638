"""The demo: the Orbit suite, and a sandbox whose rate limit makes it take about twenty seconds."""

import json
from importlib.resources import files
from pathlib import Path

from tokenfloor.core.record import Json
from tokenfloor.sandbox.orbit_stand_ins import agent_answer, judge_answer, traveller_answer
from tokenfloor.sandbox.request import as_chat, read_request
from tokenfloor.sandbox.server import Settings
from tokenfloor.sandbox.stand_ins import clerk_answer
from tokenfloor.sandbox.wire import Answer

STAND_INS = {
    "stand-in-agent": agent_answer,
    "stand-in-traveller": traveller_answer,
    "stand-in-judge": judge_answer,
    "stand-in-clerk": clerk_answer,
}

CONFIG = """\
# The demo's provider runs on this machine and needs no secret. Its models are stand-ins, and its prices are invented.
keys:
  sandbox:
    provider: openai
    base_url: {base_url}
    limits:
      tokens_per_minute: {settings.tokens_per_minute}
      requests_per_minute: {settings.requests_per_minute}
      burst_seconds: {settings.burst_seconds}
models:
  agent:
    key: sandbox
    name: stand-in-agent
    price: {{input: 3, output: 15, cache_read: 0.3}}
  traveller:
    key: sandbox
    name: stand-in-traveller
    price: {{input: 0.25, output: 1.25, cache_read: 0.025}}
  judge:
    key: sandbox
    name: stand-in-judge
    price: {{input: 1, output: 5, cache_read: 0.1}}
"""


def play_stand_in(body: Json) -> Answer | None:
    """Answer a request for one of the stand-in models. Returns None for any other model."""
    request = read_request(as_chat(body))
    return STAND_INS[request.model](request) if request.model in STAND_INS else None


DEMO_SETTINGS = Settings(
    tokens_per_minute=800_000,
    requests_per_minute=5_000,
    burst_seconds=2,
    latency_seconds=0.1,
    seconds_per_output_token=0.002,
    respond=play_stand_in,
)


def write_demo(folder: Path, url: str) -> Path:
    """Writes tokenfloor.yaml, suite.yaml and profile.yaml for the sandbox at `url`, and returns the suite's path."""
    folder.mkdir(parents=True, exist_ok=True)
    config = CONFIG.format(base_url=json.dumps(f"{url}/v1"), settings=DEMO_SETTINGS)
    (folder / "tokenfloor.yaml").write_text(config, encoding="utf-8")
    for name in ("suite.yaml", "profile.yaml"):
        (folder / name).write_bytes((files("tokenfloor.sandbox") / "orbit" / name).read_bytes())
    return folder / "suite.yaml"
