"""Whether `run --against` keeps the rate limit busy between rounds, judged by the referee's books.

A baseline is played with no limit to speak of. The same suite is then played against it, in rounds, under a limit that
binds. An idle bucket between two rounds would show as a span above the bound.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from tempfile import TemporaryDirectory

from measure import TOKENFLOOR, Json, books, race

MAX_OVER_BOUND = 1.02


def play(case: object, home: str, *options: object) -> tuple[Json, Json]:
    with race.track(case) as track:
        command = [TOKENFLOOR, "run", "suite.yaml", "--repeats", 4, "--json", *options]
        env = track.env | {"TOKENFLOOR_HOME": home}
        done = subprocess.run(list(map(str, command)), cwd=track.folder, env=env, capture_output=True, check=False)
        return json.loads(done.stdout), books(track)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speed", type=float, default=20, help="of the provider; lower it on a busy machine")
    case = race.Case("rounds", speed=parser.parse_args().speed, scenarios=40, turns=4)
    with TemporaryDirectory() as home:
        play(replace(case, speed=1000), home, "--id", "baseline")
        summary, booked = play(case, home, "--against", "baseline", "--detect", 5)
    over, refused, conversations = booked["span_over_bound"], booked["refused_429"], summary["conversations"]
    rounds = (conversations["passed"] + conversations["failed"]) / case.scenarios
    print(f"{rounds:g} rounds, {booked['ok']} calls: span/bound {over:.3f}, {refused} 429s")
    sys.exit(over > MAX_OVER_BOUND or refused > 0 or rounds < 2)


if __name__ == "__main__":
    main()
