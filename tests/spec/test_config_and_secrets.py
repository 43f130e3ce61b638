import os
from decimal import Decimal
from pathlib import Path

import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.core.price import Price
from tokenfloor.spec.config import home, load_config
from tokenfloor.spec.secrets import headers_of, require_secrets, secret_of

SECRET = "gsk_Zq81LmT0pXw4Rk77aBcD"
OPENAI = "provider: openai, env: TRIAL_KEY"


def config(key=OPENAI, model="key: eval"):
    path = Path("tokenfloor.yaml")
    other = "{provider: anthropic, env: OTHER_TRIAL_KEY}"
    path.write_text(f"keys:\n  eval: {{{key}}}\n  other: {other}\nmodels:\n  mid: {{name: m, {model}}}\n")
    return load_config(path)


def test_defaults_and_exact_prices():
    loaded = config(model="key: eval, price: {input: 0.1234567890123456789, output: 0}")
    assert [key.base_url for key in loaded.keys.values()] == ["https://api.openai.com/v1", "https://api.anthropic.com"]
    assert loaded.models["mid"].price == Price(input=Decimal("0.1234567890123456789"), output=0)
    assert (loaded.models["mid"].keys, loaded.path) == (["eval"], Path.cwd() / "tokenfloor.yaml")


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("provider: openai", "needs `env`"),
        ("provider: openai, base_url: 'https://api.openai.com/v1/'", "needs `env`"),
        ("provider: azure, env: A", "needs a `base_url`"),
        (f"provider: openai, env: sk-{SECRET}", "name of a variable"),
        (f"{OPENAI}, api_key: {SECRET}", "not a known key"),
        (f"{OPENAI}, base_url: 'https://me:{SECRET}@example.com'", "must not contain credentials"),
        (f"{OPENAI}, base_url: 'https://example.com?key={SECRET}'", "no query"),
        (f"{OPENAI}, base_url: 'http://api.openai.com/v1'", "https://"),
        (f"{OPENAI}, headers: {{X-Api-Key: {SECRET}}}", "{env: VARIABLE}"),
        (f"{OPENAI}, headers: {{X-Team: Bearer {SECRET}}}", "{env: VARIABLE}"),
        (f"{OPENAI}, headers: {{X-Team: {{env: sk-{SECRET}}}}}", "name of a variable"),
        (f"{OPENAI}, x: {SECRET}: :", "not valid YAML"),
        (f"{OPENAI}, token_command: [a]", "keep one"),
        (f"{OPENAI}, limits: {{token_per_minute: 5}}", "did you mean 'tokens_per_minute'"),
        (f"{OPENAI}, limits: {{tokens_per_minute: 0}}", "greater than"),
        (f"{OPENAI}, limits: {{tokens_per_minute: 400.000}}", "whole number"),
        (f"{OPENAI}, shares: othre", "did you mean 'other'"),
        (f"{OPENAI}, shares: eval", "itself"),
        (f"{OPENAI}, shares: other, limits: {{max_in_flight: 1}}", "cannot go with `shares`"),
    ],
)
def test_a_wrong_key_is_refused_without_its_secret(key, words):
    with pytest.raises(InputError) as caught:
        config(key)
    found = str(caught.value)
    assert found.startswith("tokenfloor.yaml:2: ") and words in found and SECRET not in found


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("key: evl", "did you mean 'eval'"),
        ("key: [eval, other]", "wire format"),
        ("key: other, api: responses", "api is not supported"),
        ("key: eval, price: {input: -1, output: 1}", "price.input"),
        ("key: eval, price: {input: 1, output: 1, cache_raed: 1}", "did you mean 'cache_read'"),
    ],
)
def test_a_wrong_model_is_refused(model, words):
    with pytest.raises(InputError, match=f"^tokenfloor.yaml:5: .*{words}"):
        config(model=model)


def test_the_environment_wins_over_dot_env():
    Path(".env").write_text(
        "\ufeffTRIAL_KEY=' one '\r\nTRIAL_TEAM=file\r\nTOKENFLOOR_REDIS_URL=redis://cache\r\n", "utf-8"
    )
    os.environ["TRIAL_TEAM"] = "real"
    loaded = config(OPENAI + ", headers: {X-Team: {env: TRIAL_TEAM}, X-Version: 1.10}")
    assert secret_of("eval", loaded.keys["eval"]) == "one"
    assert headers_of("eval", loaded.keys["eval"]) == {"X-Team": "real", "X-Version": "1.10"}
    assert loaded.redis_url == "redis://cache"
    require_secrets(loaded, ["mid"])  # the other key's secret is not needed


@pytest.mark.parametrize(("value", "words"), [(None, "not set"), (" ", "empty"), (f"{SECRET}\nb", "line break")])
def test_an_unusable_secret_is_named_but_not_shown(value, words):
    if value is not None:
        os.environ["TRIAL_KEY"] = value
    with pytest.raises(InputError, match=f"^tokenfloor.yaml:2: key 'eval' needs TRIAL_KEY, .*{words}") as caught:
        require_secrets(config(), ["mid"])
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("pasted", [SECRET, "AB12CD34EF56AB12CD34EF56AB12CD34"])
def test_a_secret_pasted_as_the_variable_is_not_shown(pasted):
    with pytest.raises(InputError, match="never the secret itself") as caught:
        require_secrets(config(f"provider: openai, env: {pasted}"), ["mid"])
    assert pasted not in str(caught.value)


def test_a_redis_password_is_neither_committed_nor_taken_for_a_host():
    path = config().path
    os.environ["TOKENFLOOR_REDIS_URL"] = f"redis://:123/{SECRET}@127.0.0.1"
    with pytest.raises(InputError, match="%2F") as unescaped:
        load_config(path)
    path.write_text(f"redis_url: redis://:{SECRET}@127.0.0.1\n{path.read_text()}")
    with pytest.raises(InputError, match=r":1: .*TOKENFLOOR_REDIS_URL") as written:
        load_config(path)
    assert SECRET not in f"{unescaped.value} {written.value}"


def test_a_local_server_needs_no_secret():
    assert secret_of("eval", config("provider: openai, base_url: http://127.0.0.1:8080/v1").keys["eval"]) is None


def test_the_search_stays_inside_the_repository(tmp_path, monkeypatch):
    config()
    (tmp_path / ".git").mkdir()
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")
    assert load_config(None).path == tmp_path / "tokenfloor.yaml"
    (tmp_path / "a/.git").mkdir()
    with pytest.raises(InputError, match="tokenfloor init"):
        load_config(None)


def test_home_can_be_chosen(tmp_path):
    os.environ["TOKENFLOOR_HOME"] = "kept"
    assert home() == tmp_path / "kept"
