import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from tokenfloor.cli.app import HELP_ORDER, build_app


def test_help_lists_the_commands_in_order_and_loads_no_engine():
    command = [sys.executable, "-X", "importtime", "-m", "tokenfloor", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    listed = re.findall(r"^  ([a-z]+)  ", shown.stdout, re.MULTILINE)
    assert listed == [name for name in HELP_ORDER if name in listed] and {"demo", "run", "ledger"} < set(listed)
    assert "...\n" not in shown.stdout.partition("Commands:")[2]
    assert not re.search(r"\| +(pydantic|redis|rich|aiohttp|asyncio)$", shown.stderr, re.MULTILINE)


def commands_under(group, prefix=""):
    for name, command in group.commands.items():
        yield prefix + name, command
        if hasattr(command, "commands"):
            yield from commands_under(command, f"{name} ")


COMMANDS = dict(commands_under(typer.main.get_command(build_app())))


def options_of(command):
    return {parameter.opts[0] for parameter in command.params if parameter.opts[0].startswith("--")}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_that_it_would_take(name):
    examples = re.findall(rf"tokenfloor {name}\b(.*)", COMMANDS[name].epilog)
    assert examples
    for words in (shlex.split(example.partition(">")[0]) for example in examples):
        if words and f"{name} {words[0]}" in COMMANDS:
            COMMANDS[f"{name} {words[0]}"].make_context(name, words[1:])
        else:
            COMMANDS[name].make_context(name, words)


def test_the_manual_lists_every_command_with_exactly_its_options():
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text("utf-8")
    commands, _, rest = page.partition("\n## Shared options")

    def options_in(pattern, text):
        return set(re.findall(r"--[a-z-]+", " ".join(re.findall(pattern, text))))

    first_cell, shared_line = r"(?m)^\| (`--.*?) \|", r"(?s)Shared options: (.*?)\."
    sections = dict(re.findall(r"(?ms)^### (.+?)$(.*?)(?=^#|\Z)", commands))
    listed = {name: options_in(first_cell, text) | options_in(shared_line, text) for name, text in sections.items()}
    assert listed == {name: options_of(command) for name, command in COMMANDS.items() if name != "keys"}
    assert options_in(shared_line, commands) == options_in(first_cell, rest.partition("\n## ")[0])


def test_version(project):
    assert project.text("--version") == f"tokenfloor {version('tokenfloor')}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rnu", "Did you mean"),
        ("run suite.yaml --workers 0", "--workers"),
        ("run absent.yaml", "absent.yaml"),
        ("run suite.yaml --tag god", "good"),
        ("run suite.yaml --id ../up", "cannot be a run's id"),
        ("status absent", "no run 'absent'"),
        ("ledger ./absent", "run.json"),
    ],
)
def test_bad_input_exits_2_with_one_document_and_starts_nothing(project, home, arguments, cause):
    answer = project.json(*arguments.split(), status=2)
    assert cause in answer["error"] and cause in project.stderr
    assert not project.provider.books.calls and not list(home.iterdir())


@pytest.mark.parametrize(
    "agent",
    [
        "url: URL, headers: {Authorization: {env: SHOP_AUTH}}",
        "tools: [{name: find, url: URL, headers: {Authorization: {env: SHOP_AUTH}}}]",
    ],
    ids=["agent", "tool"],
)
def test_a_header_whose_variable_is_not_set_exits_2_before_any_call(project, home, monkeypatch, agent):
    monkeypatch.delenv("SHOP_AUTH", raising=False)
    agent = agent.replace("URL", f'"{project.provider.url}/shop"')
    suite = project.suite.read_text("utf-8").replace("system: Help., max_tokens: 50", agent)
    project.suite.write_text(suite, "utf-8")
    error = project.json("run", "suite.yaml", status=2)["error"]
    assert "header Authorization" in error and "Export it" in error
    assert not project.provider.books.calls and not list(home.iterdir())


def test_a_standing_worker_needs_a_configured_redis(project):
    project.text("worker", status=2)
    assert "redis_url" in project.stderr


def test_init_writes_a_suite_that_lacks_only_its_secret(project):
    assert "tokenfloor run suite.yaml" in project.text("init", "evals")
    project.folder /= "evals"
    config = project.folder / "tokenfloor.yaml"
    config.write_text(re.sub(r"# base_url: \S+", f"base_url: {project.provider.url}/v1", config.read_text()))
    assert "OPENAI_API_KEY" in project.json("run", "suite.yaml", status=2)["error"]
    assert "nothing was written" in project.json("init", status=2)["error"]
