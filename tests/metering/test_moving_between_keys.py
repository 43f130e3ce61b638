from tests.support.in_process import play
from tests.support.project import config_for, scripted, suite_of
from tests.workers.tools.rig import serving

REPLY = {"choices": [{"message": {"content": "Well."}}], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}


async def test_one_models_spent_quota_leaves_the_key_to_the_others(sandbox, redis_url):
    def answer(body):
        return (429, {"error": {"code": "insufficient_quota"}}) if body["model"] == "agent" else (200, REPLY)

    config = config_for(sandbox())
    for model in config["models"].values():
        model["key"] = ["main", "second"]
    scenarios = [scripted(f"case-{n}") | {"turns": 2} for n in range(6)]
    with serving(answer) as url:
        config["keys"]["second"] = {"provider": "openai", "base_url": url}
        run = await play(redis_url, config, suite_of(scenarios, user={"model": "user"}), capacity=1)
    assert run.summary.conversations.passed == 6
    answered = {(row.model, row.key) for row in run.ledger() if row.status == "ok"}
    assert answered == {("agent", "main"), ("user", "main"), ("user", "second")}
    assert [notice.split()[1] for notice in run.summary.notices if "moved" in notice] == ["'agent'"]
