"""Finds the earlier run that a new one builds on, or that a comparison names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tokenfloor.app.lookup import Warn, ended_run
from tokenfloor.archive import RUN_ID, Archive
from tokenfloor.core.baseline import Baseline, Tolerance
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.spec.suite import Suite

if TYPE_CHECKING:  # these are imported where they are used, since most runs need none and some load numpy
    from tokenfloor.analysis.sides import Side
    from tokenfloor.runs.from_turn import FromTurn


class NothingToPlay(TokenfloorError):
    """Only what failed in a run was to be played, and nothing did."""


@dataclass(frozen=True)
class BuildsOn:
    """What a new run takes from an earlier one."""

    against: Baseline | None = None
    reuse: Archive | None = None
    failed_in: str | None = None  # see Manifest.failed_in
    from_turn: "FromTurn | None" = None
    notices: tuple[str, ...] = ()  # to say before the run


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    """The options of `run` that name an earlier run."""

    against: str | None = None
    tolerance: Tolerance | None = None
    failed: str | None = None
    reuse: str | None = None
    play_from: str | None = None  # RUN:CONVERSATION
    turn: int | None = None
    stateless: bool = False

    def __post_init__(self) -> None:
        if sum(name is not None for name in (self.against, self.failed, self.reuse, self.play_from)) > 1:
            raise InputError(
                "Use only one of --against, --failed, --reuse and --from. Each of them chooses which conversations "
                "are played."
            )
        if self.tolerance and self.against is None:
            raise InputError("--tolerate and --detect do nothing without --against; add it.")
        if self.play_from is None and (self.turn is not None or self.stateless):
            raise InputError("--turn and --stateless do nothing without --from RUN:CONVERSATION; add it.")

    def read(self, suite: Suite, config_path: Path | None, warn: Warn) -> tuple[Suite, BuildsOn]:
        """Read the run. Returns the suite that is left to play, and what it builds on."""
        if self.against is not None:
            from tokenfloor.analysis.against import baseline_for

            side, folder = find_side(self.against, config_path, warn)
            return suite, BuildsOn(against=baseline_for(suite, side, folder, self.tolerance or Tolerance()))
        if self.failed is not None:
            from tokenfloor.runs.reuse import failed_scenarios

            earlier = ended_run(self.failed, config_path, warn)
            scenarios, said = failed_scenarios(suite, earlier)
            if not scenarios:
                raise NothingToPlay(said)
            builds_on = BuildsOn(failed_in=earlier.manifest.token, notices=(said,))
            return suite.model_copy(update={"scenarios": scenarios}), builds_on
        if self.reuse is not None:
            return suite, BuildsOn(reuse=ended_run(self.reuse, config_path, warn))
        if self.play_from is not None:
            from tokenfloor.runs.from_turn import FromTurn

            run, conversation = _split_conversation(self.play_from)
            if self.turn is None:
                raise InputError("--from needs --turn N, the first turn to play again.")
            again = FromTurn(ended_run(run, config_path, warn), conversation, self.turn, self.stateless, suite)
            return again.suite, BuildsOn(from_turn=again, notices=tuple(again.notices))
        return suite, BuildsOn()


def _split_conversation(name: str) -> tuple[str, str]:
    """Split RUN:CONVERSATION. A folder's path and a conversation's name may each have colons of their own."""
    for colon in re.finditer(":", name):
        run, conversation = name[: colon.start()], name[colon.end() :]
        if conversation and (RUN_ID.fullmatch(run) or _is_folder(run)):
            return run, conversation
    raise InputError(f"--from {name!r}: give a run's id or folder, a colon and a conversation, as in latest:refund#2.")


def split_name(name: str) -> tuple[str, str | None, int | None]:
    """Split RUN@ARM#REPEAT into its parts. An id has neither @ nor #, and a folder that exists is taken whole."""
    repeat = None
    if not _is_folder(name) and (numbered := re.fullmatch(r"(.+)#([0-9]{1,9})", name)):
        name, repeat = numbered[1], int(numbered[2])
    if _is_folder(name):
        return name, None, repeat
    for sign in reversed(list(re.finditer("@", name))):
        run = name[: sign.start()]
        if _is_folder(run) or (run and not {"@", os.sep} & set(run)):
            return run, name[sign.end() :], repeat
    return name, None, repeat


def _is_folder(name: str) -> bool:
    return os.path.isdir(name)  # noqa: PTH112 (Path raises on a long name)


def find_side(name: str, config_path: Path | None, warn: Warn) -> tuple["Side", Path]:
    """Read the run, arm or repeat of this name. Returns it with its archive's folder."""
    from tokenfloor.analysis.data import read_results
    from tokenfloor.analysis.sides import side_of

    run, arm, repeat = split_name(name)
    archive = ended_run(run, config_path, warn)
    return side_of(read_results(archive), arm, repeat), archive.folder


def find_sides(names: Sequence[str], config_path: Path | None, warn: Warn) -> list["Side"]:
    """Read the sides of a comparison. One run alone stands for its arms."""
    from tokenfloor.analysis.data import read_results
    from tokenfloor.analysis.sides import arms_of

    if len(names) > 1:
        return [find_side(name, config_path, warn)[0] for name in names]
    run, arm, repeat = split_name(names[0])
    sides = arms_of(read_results(ended_run(run, config_path, warn))) if arm is None and repeat is None else []
    if len(sides) < 2:
        raise InputError(f"There is nothing to compare {names[0]!r} with. Name a second run, or one run that has arms.")
    return sides
