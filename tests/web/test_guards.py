import io
import time
from types import SimpleNamespace

import pytest

from tests.support.in_process import load
from tests.support.project import config_for, suite_of
from tests.web.rig import TOKEN, served
from tokenfloor.core.errors import InputError
from tokenfloor.web import guards
from tokenfloor.web.token import Token, token_for

BEARER = {"Authorization": f"Bearer {TOKEN}"}
DRAFT = {"task": "read ten contracts"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_any_address_but_loopback_needs_a_token_that_is_hard_to_guess(host, monkeypatch):
    monkeypatch.delenv("TOKENFLOOR_TOKEN", raising=False)
    with pytest.raises(InputError, match="needs a token"):
        token_for(host)
    monkeypatch.setenv("TOKENFLOOR_TOKEN", "short")
    with pytest.raises(InputError, match="guessed"):
        token_for(host)
    monkeypatch.setenv("TOKENFLOOR_TOKEN", TOKEN)
    assert token_for(host) == Token(TOKEN)
    assert TOKEN not in token_for(host).sign_in_address("http://host")


def test_on_loopback_a_token_is_made_and_kept_where_only_the_user_can_read_it(home, monkeypatch):
    monkeypatch.delenv("TOKENFLOOR_TOKEN", raising=False)
    first = token_for("127.0.0.1")
    assert (first.file.read_text().strip(), first.file.stat().st_mode & 0o777) == (first.value, 0o600)
    assert token_for("localhost") == first and len(first.value) == 48

    first.file.chmod(0o644)
    second = token_for("::1")
    assert second.value != first.value and second.file.stat().st_mode & 0o777 == 0o600

    monkeypatch.setenv("TOKENFLOOR_HOME", str(first.file / "no folder"))
    assert (token_for("127.0.0.1").file, len(token_for("127.0.0.1").value)) == (None, 48)


async def test_by_default_another_account_gets_only_health_and_metrics_and_the_printed_address_signs_in(redis_url):
    async with served(redis_url, signed_in=False) as client:
        for path in ("/", "/?token=wrong", "/live/overview", "/live/runs/trial", "/plan/", f"/api/runs?token={TOKEN}"):
            assert (await client.get(path)).status == 401, path
        for path in ("/api/runs", "/api/runs/trial/cancel", "/api/runs/trial/resume"):
            assert (await client.post(path, json={})).status == 401, path
        for path in ("/healthz", "/metrics"):
            assert (await client.get(path)).status == 200
            assert (await client.get(path, headers={"Host": "rebound.example"})).status == 403

        page = await client.get(Token(TOKEN, made=True).sign_in_address(""))
        assert (page.status, page.url.path_qs) == (200, "/")
        assert (await client.get("/api/runs")).status == 200


async def test_another_site_can_neither_read_nor_act(redis_url):
    async with served(redis_url) as client:
        own = f"http://127.0.0.1:{client.port}"
        for headers, status in [
            ({}, 200),
            ({"Host": f"localhost:{client.port}"}, 200),
            ({"Origin": own}, 200),
            ({"Origin": own, "Sec-Fetch-Site": "same-origin"}, 200),
            ({"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}, 403),
            ({"Host": "127.0.0.1.rebound.example"}, 403),
            ({"Origin": "http://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "cross-site"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ]:
            assert (await client.get("/live/overview", headers=headers)).status == status, headers
            assert (await client.post("/plan/draft", json=DRAFT, headers=headers)).status == status, headers
            for path in ("/api/runs", "/api/runs/trial/cancel", "/api/runs/trial/resume"):
                assert ((await client.post(path, json={}, headers=headers)).status == 403) == (status == 403), headers
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        assert (await client.get("/", headers=link)).status == 200
        assert (await client.post("/plan/draft", json=DRAFT, headers=link)).status == 403
        for path in ("/plan/draft", "/api/runs", "/api/runs/trial/cancel"):  # all that a form can send
            assert (await client.post(path, data=DRAFT)).status == 415
        for path in ("/", "/plan", "/nowhere"):
            assert "default-src 'none'" in (await client.get(path)).headers["Content-Security-Policy"]


async def test_the_editor_is_reached_without_its_slash(redis_url):
    async with served(redis_url) as client:
        response = await client.get("/plan")
        assert (response.status, response.url.path) == (200, "/plan/")


async def test_a_body_over_the_limit_is_refused_with_the_limit(redis_url):
    async with served(redis_url) as client:
        body = io.BytesIO(b" " * (guards.MAX_BODY_BYTES + 1))
        response = await client.post("/api/runs", data=body, headers={"Content-Type": "application/json"})
        assert response.status == 413 and "8,000,000 bytes" in await response.text()


async def test_with_a_stated_token_only_the_health_check_is_open(redis_url):
    async with served(redis_url, made=False, signed_in=False) as client:
        assert (await client.get("/healthz")).status == 200
        (name,) = (await client.post("/sign-in", json={"token": TOKEN})).cookies
        client.session.cookie_jar.clear()
        for path in ("/", "/metrics", "/live/overview", "/live/runs", "/plan/", "/api/runs"):
            for wrong in ({}, {"Authorization": "Bearer é"}, {"Cookie": f"{name}=9999999999.00"}):
                assert (await client.get(path, headers=wrong)).status == 401, (path, wrong)
        assert (await client.get("/metrics", headers=BEARER | {"Host": "serve:8750"})).status == 200


async def test_signing_in_gives_a_cookie_that_is_not_the_token_and_expires(redis_url, monkeypatch):
    async with served(redis_url, made=False, signed_in=False) as client:
        for body, status in [({"token": "wrong"}, 401), ({"token": 5}, 400), ([], 400), ({"token": "x" * 5000}, 413)]:
            assert (await client.post("/sign-in", json=body)).status == status
        cookie = (await client.post("/sign-in", json={"token": TOKEN})).headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and TOKEN not in cookie
        assert (await client.get("/metrics")).status == 200
        later = time.time() + guards.SESSION_SECONDS + 1
        monkeypatch.setattr(time, "time", lambda: later)
        assert (await client.get("/metrics", headers={"Cookie": cookie.partition(";")[0]})).status == 401


async def test_a_small_body_cannot_grow_to_fill_redis(redis_url):
    config, _ = load(config_for(SimpleNamespace(url="http://127.0.0.1:1")))
    async with served(redis_url, config=config) as client:
        answer = await client.post("/api/runs", json={"suite": suite_of(40, defaults={"reference": "x" * 10**6})})
        assert answer.status == 400 and "limit of 32 MB" in await answer.text()
