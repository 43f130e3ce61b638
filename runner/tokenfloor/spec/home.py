"""Where tokenfloor keeps runs and its private Redis."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    chosen = os.environ.get("TOKENFLOOR_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("tokenfloor")
