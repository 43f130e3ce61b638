"""`keys list` and `keys probe`."""

import json

from typer.testing import CliRunner

from tests.support.project import SECRET, Project, config_for
from tokenfloor.cli.app import build_app

OTHERS = {"twin": "sk-twin-0123456789abcdef", "apart": "sk-apart-0123456789abcdef", "wrong": "sk-wrong-0123456789abc"}


def keys_list(*options):
    return CliRunner().invoke(build_app(), ["keys", "list", *options], catch_exceptions=False)


def test_a_probe_finds_real_limits_and_who_shares_them(tmp_path, redis_url, sandbox, monkeypatch):
    provider = sandbox(
        tokens_per_minute=90_000, secrets={SECRET: "acme", OTHERS["twin"]: "acme", OTHERS["apart"]: "lab"}
    )
    config = config_for(provider, key={"limits": {"tokens_per_minute": 400_000}}, redis_url=redis_url)
    for name, secret in OTHERS.items():
        monkeypatch.setenv(name.upper(), secret)
        config["keys"][name] = {"provider": "openai", "base_url": f"{provider.url}/v1", "env": name.upper()}
    config["models"]["agent"]["key"] = list(config["keys"])

    monkeypatch.setenv("SANDBOX_KEY", SECRET)
    monkeypatch.chdir(tmp_path)
    with Project(tmp_path, config) as project:
        before = json.loads(keys_list("--json").stdout)
        assert not provider.books.calls
        assert [key["shares_with"] for key in before] == [[]] * 4

        probed = project.cli("keys", "probe", "--json")
        listed = keys_list()

    main, twin, apart, wrong = probed.json
    assert (probed.status, len(provider.books.calls), probed.stderr.count("Calling agent once")) == (3, 4, 4)
    assert (main["organisation"], main["shares_with"], twin["shares_with"]) == ("acme", ["twin"], ["main"])
    assert (apart["organisation"], apart["shares_with"]) == ("lab", [])
    assert "401" in wrong["probe"]["error"]
    assert 0 < main["probe"]["cost_usd"] < 0.001
    assert "agent: 90,000 tokens a minute (provider, but the config says 400,000)" in listed.stdout
    assert not any(secret in probed.stdout + probed.stderr + listed.stdout for secret in (SECRET, *OTHERS.values()))
