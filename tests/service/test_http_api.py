"""Every answer in these tests is held against the OpenAPI document that the server gives."""

import io
import re
from contextlib import asynccontextmanager

import jsonschema
import pytest
import yaml
from aiohttp.test_utils import TestClient, TestServer

from tests.support import eventually
from tests.support.in_process import load
from tests.support.project import config_for, scripted, suite_of
from tests.support.service import standing
from tokenfloor.web.api import DOCUMENT_PATH
from tokenfloor.web.guards import MAX_BODY_BYTES
from tokenfloor.web.server import service_app
from tokenfloor.web.token import Token

TOKEN = "a-token-for-the-tests"


class Client:
    def __init__(self, http, document):
        self.http, self.document, self.used = http, document, set()

    async def ask(self, method, path, status=200, **options):
        async with self.http.request(method, path, **options) as response:
            answer = await response.json()
        assert response.status == status, answer
        (template,) = (t for t in self.document["paths"] if re.fullmatch(re.sub(r"{\w+}", "[^/]+", t), path))
        operation = self.document["paths"][template][method.lower()]
        self.used.add(operation["operationId"])
        self._claim(answer, operation["responses"][str(status)])
        if status < 300 and method == "POST":
            self._claim(options["json"], operation["requestBody"])
        assert set(options.get("params", ())) <= {parameter["name"] for parameter in operation["parameters"]}
        return answer

    def _claim(self, value, described):
        schema = described["content"]["application/json"]["schema"] | {"components": self.document["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)

    async def refused(self, status, **body):
        return (await self.ask("POST", "/api/runs", status, json=body))["error"]


@asynccontextmanager
async def serving(config, db):
    server = TestServer(service_app(load(config)[0], db, Token(TOKEN)))
    async with TestClient(server, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        yield Client(http, await (await http.get(DOCUMENT_PATH)).json())


@pytest.fixture
async def api(provider, redis_url, db):
    async with standing(redis_url, config_for(provider)), serving(config_for(provider), db) as client:
        yield client


async def test_the_document_has_every_route_and_no_other(api):
    routes = {(r.method.lower(), r.resource.canonical) for r in api.http.app.router.routes()}
    described = {(method, path) for path, methods in api.document["paths"].items() for method in methods}
    assert {route for route in routes if route[1].startswith("/api")} == described | {("get", DOCUMENT_PATH)}
    schemas = api.document["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", str(api.document))) == set(schemas)
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)


async def test_the_id_of_an_archived_run_is_a_conflict(api, home):
    (home / "runs" / "pr-6").mkdir(parents=True)
    assert "in use" in await api.refused(409, suite=yaml.safe_dump(suite_of()), id="pr-6")


async def test_a_runs_whole_life(api, provider, pace):
    (worker,) = (await api.ask("GET", "/api/workers"))["workers"]
    assert worker["models"]["agent"] == "agent"
    suite = suite_of([scripted("kept", 30, tags=["pr"]), scripted("left", 30)])
    body = {"suite": yaml.safe_dump(suite), "id": "pr-7", "tags": ["pr"], "repeats": 2, "priority": 5}
    assert (await api.ask("POST", "/api/runs", 201, json=body))["conversations"]["total"] == 2
    assert "in use" in await api.refused(409, **body)
    await api.ask("POST", "/api/runs/pr-7/resume", 409, json={})
    await eventually(lambda: provider.books.calls)
    assert (await api.ask("POST", "/api/runs/pr-7/cancel", json={}))["state"] == "cancelled"

    pace.hurry.set()
    assert (await api.ask("POST", "/api/runs/pr-7/resume", json={"priority": 1}))["state"] == "running"
    summary = await api.ask("GET", "/api/runs/pr-7", params={"wait": 30})
    assert summary["gate"]["passed"] and summary["usage"]["calls"] == len(provider.books.calls) == 60
    assert [run["run_id"] for run in (await api.ask("GET", "/api/runs"))["runs"]] == ["pr-7"]
    listed = await api.ask("GET", "/api/runs/pr-7/conversations", params={"status": "passed"})
    assert [row["name"] for row in listed["conversations"]] == ["kept#1", "kept#2"]
    assert (await api.ask("GET", "/api/runs/pr-7/conversations/1"))["turns"][29]["user"] == "kept says 30"
    await api.ask("GET", "/api/runs/pr-7/conversations/2", 404)
    await api.ask("GET", "/api/runs/absent", 404)
    assert api.used == {each["operationId"] for path in api.document["paths"].values() for each in path.values()}


async def test_a_submission_reads_no_file_and_imports_nothing(api, provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (private := tmp_path / "private.yaml").write_text(yaml.safe_dump([scripted("private")]))
    (tmp_path / "trap.py").write_text("open('sprung', 'w')\ndef f(_): ...")
    named = {"file": str(private)}
    for suite in (
        suite_of(agent={"system": named}),
        suite_of(agent={"tools": [{"name": "t", "description": named}]}),
        suite_of(arms={"a": {"agent": {"system": named}}}),
        suite_of(defaults={"goal": named}),
        suite_of([scripted("one") | {"script": {1: named}}]),
        suite_of(named),
        suite_of([{"file": "*.yaml"}]),
        suite_of(evaluators={"own": [str(private)]}),
        suite_of(evaluators={"own": [named]}),
    ):
        assert "cannot refer to a file" in await api.refused(400, suite=suite)
    assert "folder cannot be chosen" in await api.refused(400, suite=suite_of(folder=str(tmp_path)))
    assert "may not call trap:f" in await api.refused(409, suite=suite_of(agent={"setup": "trap:f"}))
    assert "may not call trap:f" in await api.refused(409, suite=suite_of(evaluators={"own": [{"python": "trap:f"}]}))
    assert "private" not in (await api.refused(400, suite=suite_of(), preset=str(private))).replace(str(private), "")
    assert "may not record" in await api.refused(409, suite=suite_of(), cassettes="record")
    assert not provider.books.calls and not (tmp_path / "sprung").exists()


async def test_wrong_requests_are_refused_with_the_cause(api):
    assert "priorty" in await api.refused(400, suite=suite_of(), priorty=1)
    assert "priority" in await api.refused(400, suite=suite_of(), priority=10**6)
    assert "cannot be a run's id" in await api.refused(400, suite=suite_of(), id="../up")
    assert "suite:2" in await api.refused(400, suite="name: a\nagnet: {}")
    await api.ask("POST", "/api/runs", 400, data="[" * 10**5, headers={"Content-Type": "application/json"})
    await api.ask("GET", "/api/runs", 400, params={"page": 0})
    as_json = {"headers": {"Content-Type": "application/json"}}
    await api.ask("POST", "/api/runs", 413, data=io.BytesIO(b" " * (MAX_BODY_BYTES + 1)), **as_json)
    body = {"json": {"suite": suite_of()}}
    await api.ask("POST", "/api/runs", 401, headers={"Authorization": "Bearer wrong"}, **body)
    await api.ask("POST", "/api/runs", 403, headers={"Sec-Fetch-Site": "cross-site"}, **body)
    await api.ask("POST", "/api/runs/any/cancel", 415, data="{}")
    assert (await api.ask("GET", "/api/runs"))["runs"] == []


async def test_a_submission_can_insist_on_a_revision(provider, redis_url, db, tmp_path):
    (tmp_path / "clerk.py").write_text("def reply(turn):\n    return 'Yes.'\n")
    config = config_for(provider, allow=[{"folder": str(tmp_path), "python": ["clerk:reply"]}])
    agent = {"model": "agent", "python": "clerk:reply", "budget": {"input_tokens": 10, "output_tokens": 10}}
    suite = suite_of() | {"agent": agent}
    async with standing(redis_url, config), serving(config, db) as api:
        revision = (await api.ask("GET", "/api/workers"))["workers"][0]["agents"][0]["revision"]
        assert f"another revision of the agent, {revision}" in await api.refused(409, suite=suite, revision="older")
        await api.ask("POST", "/api/runs", 201, json={"suite": suite, "revision": revision, "id": "trial"})
        assert (await api.ask("GET", "/api/runs/trial", params={"wait": 30}))["conversations"]["passed"] == 1
