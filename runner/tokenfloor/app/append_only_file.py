"""Repairs the end of the private Redis's append-only file.

After a power cut, a file can end in zeros or other bytes that were never written to it. Redis drops a last command
that is only cut short, but will not start on such a tail.
"""

import mmap
import re
from pathlib import Path

_COMMAND = re.compile(rb"\*(\d{1,9})\r\n")
_ARGUMENT = re.compile(rb"\$(\d{1,12})\r\n")
_SNAPSHOT = b"REDIS"  # how Redis 6's one file may begin, before its commands


def newest_file(folder: Path) -> Path | None:
    """Find the file that Redis last appended to: the highest numbered, or before Redis 7, the only one."""
    numbered = {int(path.name.split(".")[-3]): path for path in folder.glob("appendonlydir/*.aof.*.incr.aof")}
    return numbered[max(numbered)] if numbered else next(folder.glob("appendonly.aof"), None)


def cut_damaged_tail(path: Path) -> int:
    """Cut off whatever follows the last whole command, and return how many bytes that was."""
    if not (size := path.stat().st_size):
        return 0
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            end = _end_of_commands(data)
        file.truncate(end)
    return size - end


def _end_of_commands(data: mmap.mmap) -> int:
    before = len(data)
    while (before := data.rfind(b"*", 0, before)) >= 0:
        if (before == 0 or data[before - 2 : before] == b"\r\n") and (end := _end_of_command(data, before)):
            return end
    return len(data) if data[: len(_SNAPSHOT)] == _SNAPSHOT else 0


def _end_of_command(data: mmap.mmap, start: int) -> int | None:
    """Return where the command at `start` ends, or None if there is no whole one."""
    if not (command := _COMMAND.match(data, start)):
        return None
    end = command.end()
    for _ in range(int(command[1])):
        if not (argument := _ARGUMENT.match(data, end)):
            return None
        end = argument.end() + int(argument[1]) + 2
        if data[end - 2 : end] != b"\r\n":
            return None
    return end
