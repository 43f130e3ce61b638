"""Imports a suite's functions as a worker would, before anything is spent, and lists the files that they come from.

It reads {folder, targets, interpreter, overrides, cassettes} on standard input, and prints {files} or {fault}.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from tokenfloor_workers.host import CallScope, CodeFailed, Host, ProcessLost
from tokenfloor_workers.host.environment import NO_GATEWAY, with_gateway


async def _probe(
    folder: str, targets: list[str], interpreter: str | None, overrides: dict[str, Any], cassettes: bool
) -> dict[str, Any]:
    async with Host(Path(folder), with_gateway(overrides, NO_GATEWAY, cassettes), interpreter) as host:
        for target in targets:
            try:
                await host.load(target, "probe")
            except (CodeFailed, ProcessLost) as error:
                why = str(error) or "was killed"
                return {"fault": f"{target} cannot be loaded from {folder} by {host.interpreter}: importing it {why}"}
        listed = await host.call("tokenfloor_child.reporting:source_files", {}, CallScope("probe", keywords=True))
        return {"files": listed["value"]}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_probe(**json.load(sys.stdin)))))
