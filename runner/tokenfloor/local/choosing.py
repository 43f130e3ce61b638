"""Reading the suite that `run` or `submit` was asked for, on the command line or from Python."""

from pathlib import Path

from tokenfloor.runs.options import Choice
from tokenfloor.runs.start import new_run_id
from tokenfloor.spec.config import Config, load_config
from tokenfloor.spec.suite import Suite, load_suite


def chosen_suite(path: Path, config_path: Path | None, run_id: str | None, choice: Choice) -> tuple[Suite, Config, str]:
    config = load_config(config_path)
    command = ["tokenfloor", "run", str(path), *(["--config", str(config_path)] if config_path else [])]
    suite = choice.of(load_suite(path, config), command)
    return suite, config, new_run_id(suite) if run_id is None else run_id
