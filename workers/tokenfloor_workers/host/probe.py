"""Imports a suite's functions as a worker would, before anything is spent, and lists the files that they come from.

It reads {folder, targets, overrides, cassettes} on standard input, and prints {files} or {fault}.
"""

import asyncio
import json
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

from tokenfloor_workers.host import CallScope, CodeFailed, Host
from tokenfloor_workers.host.environment import gateway_variables

_NO_GATEWAY = "http://127.0.0.1:0"  # nothing can listen there


def source_files() -> list[str]:
    """List the user's source files that this child has imported.

    Whole packages count, since a module may be imported only when it is needed.
    """
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    files: set[Path] = set()
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "tokenfloor", "tokenfloor_workers"):
            continue
        fields = getattr(module, "__dict__", {})
        for path in map(Path, filter(None, fields.get("__path__") or [fields.get("__file__")])):
            if not any(map(path.is_relative_to, installed)):
                files.update(path.rglob("*.py") if path.is_dir() else [path])
    return sorted(str(file) for file in files if file.is_file())


async def _probe(folder: str, targets: list[str], overrides: dict[str, Any], cassettes: bool) -> dict[str, Any]:
    async with Host(Path(folder), overrides | gateway_variables(_NO_GATEWAY, cassettes)) as host:
        for target in targets:
            try:
                await host.load(target, "probe")
            except CodeFailed as error:
                return {"fault": f"{target} cannot be loaded from {folder}: importing it {error}"}
        listed = await host.call("tokenfloor_workers.host.probe:source_files", {}, CallScope("probe", keywords=True))
        return {"files": listed["value"]}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_probe(**json.load(sys.stdin)))))
