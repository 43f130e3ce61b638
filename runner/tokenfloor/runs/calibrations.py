"""The last calibration of each rubric and judge, kept beside the runs."""

import hashlib
import json
from pathlib import Path
from uuid import uuid4

from tokenfloor.analysis.agreement import Calibration
from tokenfloor.analysis.agreement_sample import Instrument
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.spec.home import home

FORMAT_VERSION = 1


class _Kept(Record):
    format_version: int
    instrument: Instrument
    calibration: Calibration


def remember(instrument: Instrument, calibration: Calibration) -> None:
    path = _path_of(instrument)
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    kept = _Kept(format_version=FORMAT_VERSION, instrument=instrument, calibration=calibration)
    draft = path.with_name(f".{uuid4().hex}")
    draft.write_text(kept.model_dump_json(indent=2) + "\n", "utf-8")
    draft.replace(path)


def last_calibration(instrument: Instrument) -> Calibration | None:
    path = _path_of(instrument)
    try:
        text = path.read_bytes()
        if (version := json.loads(text)["format_version"]) != FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade tokenfloor to read it")
        return _Kept.model_validate_json(text).calibration
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} cannot be read as a calibration; remove it, or calibrate again") from None


def _path_of(instrument: Instrument) -> Path:
    stated = json.dumps(instrument.model_dump(mode="json"), sort_keys=True)
    return home() / "calibrations" / f"{hashlib.sha256(stated.encode()).hexdigest()[:32]}.json"
