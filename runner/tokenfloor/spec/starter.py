"""Writes the files of `tokenfloor init`: a starter config and suite, and JSON Schemas for editors.

`python -m tokenfloor.spec.starter FOLDER` writes only the schemas.
"""

import json
import os
import re
import sys
from importlib.resources import files
from pathlib import Path

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.spec.checks import ContainsCheck, LacksCheck
from tokenfloor.spec.config import CONFIG_NAME, Config
from tokenfloor.spec.includes import LONG_TEXTS, ScenarioFile
from tokenfloor.spec.profile import Profile
from tokenfloor.spec.suite_file import SuiteFile
from tokenfloor.spec.tool_sources import SOURCES, ToolSource

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_FILE = {"$ref": "#/$defs/File"}
_SCALAR = {"type": ["string", "number", "boolean"]}  # whatever is typed is kept as text
_TEXT = {"anyOf": [_SCALAR, _FILE]}

_IDEMPOTENT = "  idempotent: true                # remove this once its tools change anything real\n"
# For each kind of own agent: what takes the place of the built-in agent's prompt and tools, and its scripts.
_OWN_AGENTS = {
    "python": (
        "  python: agent:reply\n  # interpreter: .venv/bin/python   # if it has an environment of its own\n",
        ["agent.py"],
    ),
    "command": (
        f"  command: [python3, program.py]\n  keep_alive: true\n{_IDEMPOTENT}",
        ["agent.py", "program.py"],
    ),
    "url": (f"  url: http://127.0.0.1:8000/reply\n{_IDEMPOTENT}", ["agent.py", "service.py"]),
}


def suite_schema() -> Json:
    """Build the schema of a suite as people write it, with the shorthands that are expanded before validation."""
    schema = SuiteFile.model_json_schema()
    models = schema["$defs"]
    for model in models.values():
        for name in model["properties"].keys() & LONG_TEXTS:
            described = {key: value for key, value in model["properties"][name].items() if key == "description"}
            model["properties"][name] = described | _TEXT
    models["File"] = {
        "type": "object",
        "properties": {"file": {"type": "string", "description": "A path from this file's folder."}},
        "required": ["file"],
        "additionalProperties": False,
    }
    for kind in (ContainsCheck, LacksCheck):
        models[kind.__name__]["properties"][kind.key] |= _SCALAR
    source = ToolSource.model_json_schema()["properties"]
    models["ToolSource"] = models["Tool"] | {
        "title": "ToolSource",
        "description": ToolSource.__doc__,
        "properties": models["Tool"]["properties"] | source,
        "required": [],
        "anyOf": [{"required": [kind]} for kind in SOURCES],
    }
    for name in ("Agent", "SimulatedUser"):
        tools, many = models[name]["properties"]["tools"], {"$ref": "#/$defs/ToolSource"}
        tools["anyOf"] = [{"type": tools.pop("type"), "items": {"anyOf": [tools.pop("items"), many]}}, many]
    for role, name in (("agent", "Agent"), ("user", "SimulatedUser"), ("judge", "Judge")):
        overrides = {field: {"$ref": f"#/$defs/{name}/properties/{field}"} for field in models[name]["properties"]}
        models["Arm"]["properties"][role] = {"type": "object", "properties": overrides, "additionalProperties": False}
    models["Definition"]["required"] = []
    own = models["Evaluators"]["properties"]["own"]
    own["items"] = {"anyOf": [own["items"], {"type": "string"}, _FILE]}
    scenario = models["Scenario"]
    scenario["properties"]["criteria"]["anyOf"] = [_SCALAR, _FILE, {"type": "array", "items": _SCALAR}]
    script = {"type": "object", "patternProperties": {"^[1-9][0-9]*$": _TEXT}, "additionalProperties": False}
    scenario["properties"] |= {"id": _SCALAR, "opening": _TEXT, "script": script}
    scenario["patternProperties"] = {"^turn_[1-9][0-9]*$": _TEXT}
    shared = {name: field for name, field in scenario["properties"].items() if name != "id"}
    described = {"description": schema["properties"]["defaults"]["description"]}
    models["ScenarioFile"] = ScenarioFile.model_json_schema()
    file = {"$ref": "#/$defs/ScenarioFile"}
    entry = {"anyOf": [{"$ref": "#/$defs/Scenario"}, file]}
    schema["properties"]["defaults"] = (
        scenario | described | {"title": "Defaults", "properties": shared, "required": []}
    )
    schema["properties"]["scenarios"] = {"anyOf": [{"type": "array", "items": entry, "minItems": 1}, file]}
    return _DIALECT | schema | {"title": "Suite"}


def schema_files() -> dict[str, str]:
    schemas = {"config.schema.json": _DIALECT | Config.model_json_schema(), "suite.schema.json": suite_schema()}
    schemas["profile.schema.json"] = _DIALECT | Profile.model_json_schema()
    return {name: json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


def write_starter(folder: Path, agent: str | None = None) -> list[Path]:
    """Write whichever of the config, the suite and their schemas are not there yet, and return those.

    With `agent`, a kind of own agent, the suite names one of that kind, and its code is written too.
    """
    starters = {folder / name: _template(name) for name in (CONFIG_NAME, "suite.yaml")}
    if agent:
        settings, scripts = _OWN_AGENTS[agent]
        built_in = re.compile(r"^  system:.*?\n(?=\n\w)", re.MULTILINE | re.DOTALL)
        own = {folder / "suite.yaml": built_in.sub(settings, starters[folder / "suite.yaml"], count=1)}
        own |= {folder / name: _template(f"{name}.txt") for name in scripts}
        if taken := next(filter(os.path.lexists, own), None):  # the rest would not work with it
            raise InputError(f"{taken} is there already; nothing was written. Name another folder.")
        starters |= own
    if all(map(os.path.lexists, starters)):
        raise InputError(f"{folder} already has {CONFIG_NAME} and suite.yaml; nothing was written. Name another.")
    schemas = {folder / ".tokenfloor" / name: text for name, text in schema_files().items()}
    missing = {path: text for path, text in (starters | schemas).items() if not os.path.lexists(path)}
    for path, text in missing.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}. Name another folder.") from None
    return list(missing)


def _template(name: str) -> str:
    return (files("tokenfloor.spec") / "starter_files" / name).read_text(encoding="utf-8")


if __name__ == "__main__":
    for file_name, text in schema_files().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
