"""What `report` and `calibrate` share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from tokenfloor.cli import output
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.analysis.agreement import Calibration
    from tokenfloor.analysis.judged_turns import Instrument


def recall(instrument: "Instrument") -> "Calibration | None":
    """A record that cannot be read is reported, and does not hide the run's results."""
    from tokenfloor.analysis.agreement import last_calibration

    try:
        return last_calibration(instrument)
    except InputError as error:
        output.warn(str(error))
        return None


def write_whole(path: Path, parts: Iterable[str]) -> None:
    """A fault on the way leaves no half of a file."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a file; name one")
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".tokenfloor-{uuid4().hex[:8]}")
        try:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(parts)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}; name another place") from None
