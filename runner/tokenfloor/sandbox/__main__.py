"""Serves the sandbox until it is interrupted."""

import argparse
import asyncio
import math
from contextlib import suppress

from tokenfloor.sandbox.demo import play_stand_in
from tokenfloor.sandbox.server import Sandbox, Settings


def positive_whole_number(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


async def serve(settings: Settings) -> None:
    async with Sandbox(settings) as sandbox:
        print(f"The mock provider is at {sandbox.url}/v1 (OpenAI's APIs) and {sandbox.url} (Anthropic's).", flush=True)
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tokenfloor.sandbox",
        description="A mock provider. It accepts any secret, and has only the rate limits that you give here.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("--host", help="by default, 127.0.0.1")
    parser.add_argument("--port", type=int, help="by default, any free one")
    for dimension in ("tokens", "input-tokens", "output-tokens", "requests"):
        parser.add_argument(f"--{dimension}-per-minute", type=positive_whole_number, metavar="N")
    parser.add_argument(
        "--burst-seconds", type=positive_number, metavar="S", help="the size of a burst; by default, 60"
    )
    parser.add_argument("--latency-seconds", type=positive_number, metavar="S")
    parser.add_argument("--per-model", action="store_true", help="give each model its own rate limits")
    parser.add_argument("--no-headers", dest="headers", action="store_false", help="send no limit headers")
    parser.add_argument("--no-caching", dest="caching", action="store_false", help="cache no prompts")
    parser.add_argument("--cache-reads-count", action=argparse.BooleanOptionalAction, help="against rate limits")
    settings = Settings(**vars(parser.parse_args()), respond=play_stand_in)
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(settings))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {settings.port}: {error}")


if __name__ == "__main__":
    main()
