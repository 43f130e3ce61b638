"""The last calibration of each rubric and judge, kept beside the runs."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from tokenfloor.analysis.agreement import Calibration
from tokenfloor.analysis.agreement_sample import Instrument
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.spec.config import home
from tokenfloor.store.files import read_versioned, replacing

FORMAT_VERSION = 1


class _Kept(Record):
    format_version: int
    instrument: Instrument
    calibration: Calibration


def remember(instrument: Instrument, calibration: Calibration) -> None:
    """Raises NewerFormat, in place of replacing a later release's record."""
    path = _path_of(instrument)
    with suppress(OSError, ValueError):
        read_versioned(path, FORMAT_VERSION)
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    kept = _Kept(format_version=FORMAT_VERSION, instrument=instrument, calibration=calibration)
    with replacing(path) as file:
        print(kept.model_dump_json(indent=2), file=file)


def last_calibration(instrument: Instrument) -> Calibration | None:
    path = _path_of(instrument)
    try:
        return _Kept.model_validate(read_versioned(path, FORMAT_VERSION)).calibration
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise InputError(f"{path} cannot be read as a calibration; remove it, or calibrate again") from None


def _path_of(instrument: Instrument) -> Path:
    stated = json.dumps(instrument.model_dump(mode="json"), sort_keys=True)
    return home() / "calibrations" / f"{hashlib.sha256(stated.encode()).hexdigest()[:32]}.json"
