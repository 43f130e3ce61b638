import pytest

from tests.support.in_process import load
from tests.support.project import suite_of
from tokenfloor.core.errors import InputError
from tokenfloor.spec.policy import Grant, RequiredAccess

CONFIG = {"keys": {"main": {"provider": "openai", "env": "KEY"}}, "models": {"agent": {"key": "main", "name": "agent"}}}
URL = "http://127.0.0.1:1/tool"
SECRET = "Zq81LmT0pXw4Rk77aBcD"


def needs(**fields):
    return RequiredAccess.of(load(CONFIG, suite_of(**fields))[1])


def test_params_that_change_the_price_or_the_address_need_the_workers_permission():
    screen = {"model": "agent", "params": {"api_base": URL}}
    judge = {"model": "agent", "rubric": "Be fair.", "screen": screen}
    asked = needs(agent={"params": {"seed": 1}}, judge=judge, arms={"a": {"agent": {"params": {"speed": "fast"}}}})
    assert asked.beyond(Grant()) == ["send api_base in `params`", "send speed in `params`"]
    assert asked.beyond(Grant(params=["speed", "api_base"])) == []


def test_an_allowed_address_cannot_be_steered_to_another_site():
    tool = {"name": "t", "url": URL, "headers": {"HOST": "localhost"}}
    assert needs(agent={"tools": [tool]}).beyond(Grant(urls=[URL])) == ["send a Host header"]


def test_a_secret_in_an_address_is_not_kept_with_the_run():
    assert needs(agent={"tools": [{"name": "t", "url": f"{URL}?code=EUR"}]}).urls
    with pytest.raises(InputError, match="send them in `headers`") as refused:
        needs(agent={"tools": [{"name": "t", "url": f"{URL}?v=1&code={SECRET}"}]})
    assert SECRET not in str(refused.value)
