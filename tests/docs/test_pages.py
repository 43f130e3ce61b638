"""Every page of the manual: its links lead somewhere, and its examples are valid and do what it says."""

import ast
import json
import re
import shlex

import jsonschema
import pytest
import yaml

from tests.cli.test_help_and_bad_input import COMMANDS
from tests.docs.reader import ROOT, Reader, blocks_of, lines_of, with_free_ports
from tokenfloor.spec.starter import schema_files, write_starter

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*MANUAL, ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md"]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text("utf-8"))


def links_of(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_its_links_lead_somewhere(page):
    broken = [(path, at) for path, at in links_of(page) if not path.exists() or (at and at not in anchors_of(path))]
    assert [f"{path.name}#{at}" for path, at in broken] == []


def test_the_readme_links_to_every_page():
    assert set(MANUAL) <= {path for path, _ in links_of(ROOT / "README.md")}


def without_required(node):
    if isinstance(node, list):
        return [without_required(item) for item in node]
    if not isinstance(node, dict):
        return node
    kept = (name for name, value in node.items() if name != "required" or not isinstance(value, list))
    return {"anyOf" if name == "oneOf" else name: without_required(node[name]) for name in kept}


@pytest.fixture(scope="module")
def validators():
    """For a part of a suite, a config or a profile, which may also be a part of one scenario or of the agent."""
    schemas = [without_required(json.loads(text)) for text in schema_files().values()]
    for schema in list(schemas):
        parts = {"Scenario", "Agent"} & schema["$defs"].keys()
        schemas += [{"$defs": schema["$defs"], "$ref": f"#/$defs/{part}"} for part in parts]
    return [jsonschema.Draft202012Validator(schema) for schema in schemas]


def check_command(line):
    if not (found := re.match(r"(?:\w+=\S+ )*tokenfloor ([a-z].*)", line.partition("  # ")[0])):
        return
    words = shlex.split(re.split(r" [>|&]", found[1])[0])
    length = 2 if " ".join(words[:2]) in COMMANDS else 1
    COMMANDS[" ".join(words[:length])].make_context(words[0], words[length:])


@every_page
def test_its_examples_are_valid(page, validators):
    for block in blocks_of(page.read_text("utf-8")):
        if block.language == "sh":
            for line in lines_of(block.text):
                check_command(line)
        elif block.language == "python":
            ast.parse(block.text)
        elif block.language == "yaml" and not (block.file or "not-run" in block.marks):
            part = json.loads(json.dumps(yaml.safe_load(block.text), default=str))
            errors = min(([error.message for error in each.iter_errors(part)] for each in validators), key=len)
            assert not errors, block.text


def has_something_to_run(page):
    blocks = blocks_of(page.read_text("utf-8"))
    return any(each.language in ("sh", "python") and not each.file and "not-run" not in each.marks for each in blocks)


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "page",
    [page for page in MANUAL if page.name != "tutorial.md" and has_something_to_run(page)],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_its_examples_do_what_it_says(page, tmp_path, home):
    """Each page starts from the suite that `init` writes, with the models `mid`, `small` and `grader` on the mock."""
    text, _ = with_free_ports(page.read_text("utf-8"))
    write_starter(tmp_path)
    (tmp_path / "config").symlink_to(ROOT / "config")
    with Reader(tmp_path, home) as reader:
        url = re.search(r"http://\S+/v1", reader.type("python -m tokenfloor.sandbox --tokens-per-minute 2000000 &"))[0]
        names = {"mid": "stand-in-clerk", "small": "small", "grader": "grader"}
        config = {
            "keys": {"eval": {"provider": "openai", "base_url": url, "limits": {"tokens_per_minute": 2_000_000}}},
            "models": {
                model: {"key": "eval", "name": name, "price": {"input": 3, "output": 15}}
                for model, name in names.items()
            },
        }
        (tmp_path / "tokenfloor.yaml").write_text(yaml.safe_dump(config))
        reader.follow(blocks_of(text))
