"""Ends the process groups of a worker's children once the worker is gone, even by kill -9.

It runs as a script, outside the worker's group. Each line of its input is a group's id: positive to watch it, and
negative to forget it.
"""

import os
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    groups: set[int] = set()
    for group in map(int, sys.stdin):
        if group > 0:
            groups.add(group)
        else:
            groups.discard(-group)
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
