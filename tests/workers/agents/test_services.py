"""A service that is called in its own request and response."""

from tests.support.in_process import play
from tests.support.project import config_for, scripted, suite_of
from tests.workers.tools.rig import problems, serving

WORDS = 'Refund "A-1" {{conversation_id}}\nplease'
AGENT = {
    "model": "agent",
    "url": {"env": "SHOP_URL"},
    "request": {"thread": "{{state.thread}}", "input": {"text": "{{message}}", "turn": "{{number}}"}, "as": "{{kind}}"},
    "response": {"reply": "out[-1].text", "tool_calls": "steps", "state": {"thread": "id"}},
    "budget": {"input_tokens": 10, "output_tokens": 10},
}
STEPS = {
    "done": [{"name": "refund", "arguments": '{"order": "A-1"}', "result": {"ok": True}}],
    "refused": [{"name": "refund", "arguments": {"order": "A-1"}, "error": "closed"}],
    "unseen": [{"name": "refund", "arguments": {"order": "A-1"}}],
    "unreadable": [{"name": "refund", "args": {"order": "A-1"}}],
}


async def run(sandbox, redis_url, monkeypatch, scenarios, agent):
    heard = []

    def handle(body):
        heard.append(body)
        return 200, {"id": "t-9", "out": [{"text": "ok"}], "steps": [] if body["thread"] else STEPS[body["as"]]}

    with serving(handle) as url:
        monkeypatch.setenv("SHOP_URL", url)
        return heard, await play(redis_url, config_for(sandbox()), suite_of(scenarios) | {"agent": agent})


async def test_the_request_is_the_services_own_and_its_steps_are_graded(sandbox, redis_url, monkeypatch):
    checks = [{"exactly": [{"tool": "refund", "arguments": {"order": "A-1"}}]}]
    scenarios = [{"id": k, "script": {1: WORDS, 2: "Thanks"}, "data": {"kind": k}, "checks": checks} for k in STEPS]
    heard, archive = await run(sandbox, redis_url, monkeypatch, scenarios, AGENT)

    assert [body for body in heard if body["as"] == "done"] == [
        {"thread": None, "input": {"text": WORDS, "turn": 1}, "as": "done"},
        {"thread": "t-9", "input": {"text": "Thanks", "turn": 2}, "as": "done"},
    ]
    assert [outcome.status for outcome in archive.outcomes()] == ["passed", "failed", "errored", "errored"]
    assert "set `tool_name` and `tool_arguments`" in problems(archive)["unreadable"]


async def test_a_misspelt_path_passes_nothing_and_blames_no_agent(sandbox, redis_url, monkeypatch):
    arms = {"calls": {"tool_calls": "stpes"}, "reply": {"reply": "answer"}}
    for name, wrong in arms.items():
        scenario = scripted(name, data={"kind": "done"}, checks=["never calls refund"])
        with serving(lambda _: (200, {"id": 1, "out": [{"text": "ok"}], "steps": STEPS["done"]})) as url:
            agent = AGENT | {"url": url, "response": AGENT["response"] | wrong}
            archive = await play(redis_url, config_for(sandbox()), suite_of([scenario]) | {"agent": agent}, run_id=name)
        assert [outcome.status for outcome in archive.outcomes()] == ["errored"]
