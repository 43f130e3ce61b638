"""What a suite's vendors would refuse on every call, found when it is loaded."""

from collections.abc import Iterator

from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite
from tokenfloor.vendors import vendor_of


def refused_tool_names(suite: Suite, config: Config) -> Iterator[str]:
    """An own agent is left out, since it names its tools to the model itself."""
    for agent in (played.agent for played in suite.played() if not played.agent.is_own):
        for key in config.models[agent.model].keys:
            vendor = vendor_of(config.keys[key])
            for tool in agent.tools:
                if vendor.longest_tool_name and len(tool.name) > vendor.longest_tool_name:
                    yield (
                        f"the tool name {tool.name!r} has {len(tool.name)} characters, and {vendor.name} "
                        f"(model {agent.model!r}) takes at most {vendor.longest_tool_name}; shorten it"
                    )
