"""Cassette files. Each holds every recording of one scenario's tool calls.

A take is one conversation's recording, named by its arm and repeat. Takes that had the same result share an entry.
"""

import fcntl
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json, Record
from tokenfloor.store.files import NewerFormat, describe_damage, read_versioned, replacing

FORMAT_VERSION = 1

_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,79}")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)[0-9]")


class Result(Record):
    """The result of a tool call: `error` if it failed, and otherwise `result`."""

    result: Any = None
    error: Any = None

    @property
    def failed(self) -> bool:
        return self.error is not None


class Entry(Result):
    """One recorded call."""

    model_config = ConfigDict(extra="forbid")

    arguments: Json
    after: dict[str, str] = Field(default={})  # by tool, a fingerprint of the writes that had been made
    nth: int = 1  # of the identical calls in its conversation
    seen_in: tuple[str, ...] = ()  # the takes that had this result: a repeat's number, after its arm

    @property
    def outcome(self) -> Result:
        return Result(result=self.result, error=self.error)


class Track(Record):
    """One tool's recordings."""

    model_config = ConfigDict(extra="forbid")  # recording again would drop what is not known

    signature: Any = None
    calls: list[Entry]


class Cassette(Record):
    """The contents of a cassette file."""

    model_config = ConfigDict(extra="forbid")

    format_version: int = FORMAT_VERSION
    scenario: str
    tools: dict[str, Track]


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def comparable(arguments: Json, ignore: Iterable[str] = ()) -> Json:
    """Normalise arguments: sort keys, write 2.0 as 2, and drop the ignored paths, in each item of a list too."""

    def tidy(value: Any, paths: list[list[str]]) -> Any:
        if isinstance(value, dict):
            return {
                name: tidy(value[name], [path[1:] for path in paths if path[:1] == [name]])
                for name in sorted(value)
                if not any(".".join(path) == name for path in paths if path)
            }
        if isinstance(value, list):
            return [tidy(item, paths) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return dict(tidy(arguments, [path.split(".") for path in ignore]))


def safe_name(name: str) -> str:
    """Make a file name that no other name gets, even where case is ignored. Only a changed name has a dot."""
    if _PLAIN_ID.fullmatch(name) and not _WINDOWS_DEVICE.fullmatch(name):
        return name
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    stem = stem if stem and not _WINDOWS_DEVICE.fullmatch(stem) else "named"
    return f"{stem}.{sha256(name.encode()).hexdigest()[:12]}"


def file_of(folder: Path, scenario: str) -> Path:
    return folder / f"{safe_name(scenario)}.json"


def read(folder: Path, scenario: str) -> dict[str, Track]:
    """Read a scenario's recordings, by tool. A missing file has none."""
    path = file_of(folder, scenario)
    try:
        return Cassette.model_validate(read_versioned(path, FORMAT_VERSION)).tools
    except FileNotFoundError:
        return {}
    except NewerFormat as error:
        raise CallFailed(str(error)) from None
    except (OSError, ValueError) as error:
        raise CallFailed(f"{path} cannot be read as a cassette; fix or delete it: {describe_damage(error)}") from None


def pooled(tracks: Mapping[str, Track], recorded: Mapping[str, Track]) -> dict[str, Track]:
    """Merge new recordings into old ones. A take replaces only its own results, and a new signature all of a tool's."""
    merged = dict(tracks)
    for tool, new in recorded.items():
        old = tracks.get(tool)
        kept = old.calls if old and canonical(old.signature) == canonical(new.signature) else []
        merged[tool] = Track(signature=new.signature, calls=_pooled_calls(kept, new.calls))
    return dict(sorted(merged.items()))


def _pooled_calls(old: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    takes: defaultdict[tuple[str, str, int], dict[str, Entry]] = defaultdict(dict)
    for entry in (*old, *new):
        place = canonical(entry.arguments), canonical(entry.after), entry.nth
        takes[place].update(dict.fromkeys(entry.seen_in or ("1",), entry))
    calls = []
    for _, by_take in sorted(takes.items()):
        alike: defaultdict[str, list[str]] = defaultdict(list)
        for take, entry in sorted(by_take.items()):
            alike[canonical([entry.result, entry.error])].append(take)
        calls += [by_take[seen[0]].model_copy(update={"seen_in": tuple(seen)}) for seen in alike.values()]
    return calls


def add(folder: Path, scenario: str, recorded: Mapping[str, Track]) -> None:
    """Add recordings to a cassette file. Workers lock the folder itself, which leaves no file for git to see."""
    path = file_of(folder, scenario)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            cassette = Cassette(scenario=scenario, tools=pooled(read(folder, scenario), recorded))
            with replacing(path) as file:
                file.write(_text(cassette))
        finally:
            os.close(lock)
    except OSError as error:
        raise CallFailed(f"the cassette {path} cannot be written: {error}") from None


def _text(cassette: Cassette) -> str:
    """Serialise a cassette. A result keeps the order of its keys, since the agent is shown it as text."""

    def written(entry: Entry) -> Json:
        place = ({"after": entry.after} if entry.after else {}) | ({"nth": entry.nth} if entry.nth > 1 else {})
        outcome = {"error": entry.error} if entry.failed else {"result": entry.result}
        return {"arguments": entry.arguments, **place, **outcome, "seen_in": entry.seen_in}

    tools = {
        name: {"signature": track.signature, "calls": [written(entry) for entry in track.calls]}
        for name, track in cassette.tools.items()
    }
    document = {"format_version": cassette.format_version, "scenario": cassette.scenario, "tools": tools}
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
