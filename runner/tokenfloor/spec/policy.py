"""The access that a submitted suite needs on a standing worker, and the access that the worker's config grants."""

import posixpath
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from tokenfloor.spec.addresses import Address, FromEnv, describe_address
from tokenfloor.spec.values import Spec, Target, Text

if TYPE_CHECKING:
    from tokenfloor.spec.roles import Agent, ModelRole
    from tokenfloor.spec.suite import Suite
    from tokenfloor.spec.tools import McpServer, Tool

DEFAULT_CASSETTES_FOLDER = "cassettes"  # a suite that names no folder has one in this
# These shape a reply at the listed price. Others can select a more expensive tier or another model, or name an address.
PLAIN_PARAMS = frozenset(
    {"top_p", "top_k", "min_p", "seed", "stop", "stop_sequences", "frequency_penalty", "presence_penalty", "logit_bias"}
    | {"reasoning", "reasoning_effort", "thinking", "verbosity", "output_config", "response_format"}
    | {"tool_choice", "parallel_tool_calls", "prompt_cache_key", "user", "safety_identifier"}
)


def _inside(folder: str) -> str:
    if not _is_within(folder, "."):
        raise ValueError("must be a path inside `folder`, such as cassettes")
    return folder


def _is_within(folder: str, allowed: str) -> bool:
    path = PurePosixPath(folder)
    return not path.is_absolute() and ".." not in path.parts and path.is_relative_to(allowed)


class Grant(Spec):
    """What standing workers may do for the suites of one agent. Each thing is listed in full."""

    folder: Path = Path()
    """Where the agent's code is on the workers, as a path from the config. It replaces a suite's `folder`."""
    python: list[Target] = Field(default=[])
    """Functions that a suite may name, as its agent, user, setup, teardown, tool, check or evaluator."""
    interpreter: Text | None = None
    """The Python that those functions are imported in, which a suite may name as `agent.interpreter`."""
    commands: list[Annotated[list[Text], Field(min_length=1)]] = Field(default=[])
    """Programs that a suite may run, as its agent or as an MCP server."""
    urls: list[Address] = Field(default=[])
    """Addresses of agents, tools and MCP servers. {env: VARIABLE} allows a `url` that names that variable."""
    env: list[Text] = Field(default=[])
    """Variables of the worker's that a suite may send to those addresses, in `headers`."""
    params: list[Text] = Field(default=[])
    """Fields that a suite's `params` may add to requests, beyond those that only shape a reply."""
    replay: list[Annotated[Text, AfterValidator(_inside)]] = Field(default=[])
    """Folders in `folder` that cassettes may be read from."""
    record: list[Annotated[Text, AfterValidator(_inside)]] = Field(default=[])
    """Folders in `folder` that cassettes may also be written to."""


def prompted_roles(suite: "Suite") -> Iterator["ModelRole"]:
    """Yield the roles whose requests tokenfloor itself writes, including their `params`."""
    for arm in suite.played():
        yield from filter(None, (arm.judge, arm.judge and arm.judge.screen))
        if arm.user and not arm.user.python:
            yield arm.user
        if not arm.agent.is_own:
            yield arm.agent


@dataclass(frozen=True)
class RequiredAccess:
    """The code, addresses, variables, request fields and cassettes that a suite would use."""

    python: tuple[str, ...]
    interpreters: tuple[str, ...]
    commands: tuple[list[str], ...]
    urls: tuple[str | FromEnv, ...]
    env: tuple[str, ...]
    params: tuple[str, ...]
    names_a_host: bool  # a Host header would steer an allowed address, and its secret, to another site behind it
    cassettes: str | None  # their folder
    records: bool

    @classmethod
    def of(cls, suite: "Suite", more_python: Iterable[str] = ()) -> "RequiredAccess":
        agents, cassettes = [arm.agent for arm in suite.played()], suite.cassettes
        tools = suite.all_tools()
        programs: list[Agent | McpServer] = [*agents, *(tool.mcp for tool in tools if tool.mcp)]
        callers: list[Agent | McpServer | Tool] = [*programs, *tools]
        headers = [value for caller in callers for value in caller.headers.values()]
        params = (name for settings in prompted_roles(suite) for name in settings.params)
        mode = cassettes.mode if cassettes else "live"
        folder = (cassettes and cassettes.folder) or DEFAULT_CASSETTES_FOLDER
        return cls(
            python=tuple(dict.fromkeys([*suite.python_targets(), *more_python])),
            interpreters=tuple(dict.fromkeys(agent.interpreter for agent in agents if agent.interpreter)),
            commands=tuple(each.command for each in programs if each.command),
            urls=tuple(dict.fromkeys(caller.url for caller in callers if caller.url)),
            env=tuple(dict.fromkeys(value.env for value in headers if not isinstance(value, str))),
            params=tuple(dict.fromkeys(name for name in params if name not in PLAIN_PARAMS)),
            names_a_host=any(name.lower() == "host" for caller in callers for name in caller.headers),
            cassettes=None if mode == "live" else folder,
            records=mode not in ("live", "replay"),
        )

    @property
    def uses_code(self) -> bool:
        """Whether the suite runs a user's code, or calls it over HTTP."""
        return bool(self.python or self.commands or self.urls)

    def beyond(self, grant: Grant) -> list[str]:
        """List what the grant does not allow, each in words that follow "may not"."""
        return list(dict.fromkeys(self._beyond(grant)))

    def _beyond(self, grant: Grant) -> Iterator[str]:
        yield from (f"call {target}" for target in self.python if target not in grant.python)
        yield from (f"use the interpreter {path}" for path in self.interpreters if path != grant.interpreter)
        yield from (f"run `{shlex.join(command)}`" for command in self.commands if command not in grant.commands)
        yield from (f"post to {describe_address(url)}" for url in self.urls if url not in grant.urls)
        yield from (f"send the variable {name}" for name in self.env if name not in grant.env)
        yield from (f"send {name} in `params`" for name in self.params if name not in grant.params)
        if self.names_a_host:
            yield "send a Host header"
        folders = grant.record if self.records else grant.record + grant.replay
        if self.cassettes and not any(_is_within(self.cassettes, folder) for folder in folders):
            yield f"{'record' if self.records else 'replay'} cassettes in {posixpath.normpath(self.cassettes)}"
