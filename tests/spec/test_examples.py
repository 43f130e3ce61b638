import json
import re
from pathlib import Path

import jsonschema
import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.spec.config import load_config
from tokenfloor.spec.documents import Location, SizeBudget
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.starter import schema_files, write_starter
from tokenfloor.spec.suite import load_suite
from tokenfloor.spec.values import as_json
from tokenfloor.spec.yaml_reader import read_yaml

ROOT = Path(__file__).parents[2]


def editor_complaints(path):
    text = path.read_text("utf-8")
    schema = json.loads((path.parent / re.search(r"\$schema=(\S+)", text)[1]).read_text("utf-8"))
    document = as_json(read_yaml(text, Location(path.name, 1), Problems(), SizeBudget()))
    return [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(document)]


def first_yaml_block(page):
    path = Path(Path(page).name).with_suffix(".yaml")
    path.write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)[1], "utf-8")
    return path


@pytest.mark.parametrize("path", sorted((ROOT / "config/suites").glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_loads_and_fits_its_schema(path):
    config = load_config(ROOT / "config/tokenfloor.yaml")
    assert load_suite(path, config).scenarios
    assert editor_complaints(path) == editor_complaints(config.path) == []


def test_the_manual_opens_with_files_that_load():
    assert load_suite(
        first_yaml_block("how-to/suites.md"), load_config(first_yaml_block("reference/config.md"))
    ).scenarios


def test_published_schemas_are_current():
    published = {path.name: path.read_text("utf-8") for path in (ROOT / "schemas").glob("*.json")}
    assert published == schema_files(), "run: python -m tokenfloor.spec.starter schemas"


def test_the_starter_loads_and_is_wired_to_its_schemas(tmp_path):
    config, suite, *_ = write_starter(tmp_path / "new")
    loaded = load_suite(suite, load_config(config))
    assert (len(loaded.scenarios), loaded.model_names()) == (8, {"agent": "mid"})
    assert editor_complaints(config) == editor_complaints(suite) == []
    suite.write_text(suite.read_text("utf-8") + "repeets: 2\n", "utf-8")
    assert "repeets" in editor_complaints(suite)[0]


def test_the_starter_never_overwrites(tmp_path):
    mine = tmp_path / "tokenfloor.yaml"
    mine.write_text("mine")
    assert mine not in write_starter(tmp_path)
    with pytest.raises(InputError, match="nothing was written"):
        write_starter(tmp_path)
    assert mine.read_text() == "mine"
