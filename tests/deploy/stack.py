"""docker-compose.yml's services as local processes, from the commands and environments that the file gives.

Only names change: containers and every-address become loopback, ports become free ones, and paths become local.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = [str(ROOT / ".tools" / folder) for folder in ("compose/bin", "prometheus/usr/bin")]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], *TOOLS])
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/tokenfloor.json").read_text("utf-8"))
SECRETS = {"REDIS_PASSWORD": "r" * 24, "TOKENFLOOR_TOKEN": "t" * 24, "GRAFANA_PASSWORD": "g" * 24}


def program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"needs {name}, which `make test` installs")


def compose_config(variables):
    options = ["--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    command, environment = [program("docker-compose"), *options], {"PATH": PATH} | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def described(**variables):
    checked = compose_config(SECRETS | variables)
    assert checked.returncode == 0, checked.stderr
    return json.loads(checked.stdout)


class Stack:
    def __init__(self, folder, **variables):
        self._folder, self._file, self.processes = folder, described(**variables), {}
        with ExitStack() as held:
            self.ports = {
                port: str(held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])
                for port in ("6379", "8750", "8760", "9090")
            }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"

    def start(self, name, before=(), after=(), replacing=None):
        """`before` is the image's entry point. `replacing` is text to change in the files that it mounts."""
        command = [self._local(name, word) for word in self._file["services"][name]["command"]]
        self._mount(name, replacing or {})
        with (self._folder / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                [*before, *command, *after], **self._place(name), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def is_healthy(self, name):
        kind, *check = self._file["services"][name]["healthcheck"]["test"]
        assert kind == "CMD"
        command = [self._local(name, word) for word in check]
        return subprocess.run(command, **self._place(name), capture_output=True).returncode == 0

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def path(self, name, inside):
        return self._folder / name / inside.lstrip("/")

    def _place(self, name):
        given = self._file["services"][name].get("environment", {})
        return {"cwd": self._folder, "env": {"PATH": PATH} | {k: self._local(name, v) for k, v in given.items()}}

    def _local(self, name, text):
        text = re.sub(rf"\b({'|'.join(self._file['services'])})(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: self.ports[port[0]], text)
        return re.sub(r"(?<![^ =])/(?=etc/|var/|run/|data$|prometheus$)", f"{self._folder / name}/", text)

    def _mount(self, name, replacing):
        service = self._file["services"][name]
        for secret in service.get("secrets", ()):
            value = SECRETS[self._file["secrets"][secret["source"]]["environment"]]
            _write(self.path(name, f"/run/secrets/{secret['source']}"), value)
        for volume in service.get("volumes", ()):
            source, target = Path(volume["source"]), self.path(name, volume["target"])
            if volume["type"] == "volume":
                target.mkdir(parents=True, exist_ok=True)
                continue
            for file in source.iterdir() if source.is_dir() else [source]:
                text = self._local(name, file.read_text("utf-8"))
                for old, new in replacing.items():
                    text = text.replace(old, new)
                _write(target / file.relative_to(source), text)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
