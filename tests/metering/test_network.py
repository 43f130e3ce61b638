"""Keep-alive, proxies and company certificates, with a proxy and a certificate made here, on loopback."""

import asyncio
import base64
import os
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest

from tests.support.mock_provider import RawResponse
from tests.support.project import Project, config_for, suite_of
from tokenfloor.metering.network import Exchange, NoAnswer, Transport, UnusableProxy, new_session, proxy_for
from tokenfloor.spec.tools import Tool
from tokenfloor_workers.agents.service import post_turn
from tokenfloor_workers.host import CallScope
from tokenfloor_workers.tools import live

HOST = "models.company.test"  # only the proxy knows it


@pytest.fixture(autouse=True)
def _no_settings_of_the_machine(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@asynccontextmanager
async def serving(handle):
    """Gives its port. Leaving waits for each connection to end, which the server's own close does not."""
    connections = []

    def accept(reader, writer):
        connections.append(asyncio.create_task(handle(reader, writer)))

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]
    await asyncio.wait_for(asyncio.gather(*connections), 30)


@pytest.fixture
async def proxy(tmp_path, sandbox):
    """It wants a login, and opens each tunnel with the company's certificate. All of them lead to the sandbox."""
    certificate, private = tmp_path / "company.pem", tmp_path / "company.key"
    request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={HOST}".split()
    request += ["-addext", f"subjectAltName=DNS:{HOST}", "-keyout", private, "-out", certificate]
    await asyncio.to_thread(subprocess.run, request, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, private)
    provider = sandbox()

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        with suppress(OSError):
            if base64.b64encode(b"ann:open-sesame") not in await reader.readuntil(b"\r\n\r\n"):
                writer.write(b"HTTP/1.1 407 Who are you\r\ncontent-length: 0\r\n\r\n")
            else:
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(context)
                back, onward = await asyncio.open_connection("127.0.0.1", urlsplit(provider.url).port)
                await asyncio.gather(copy(reader, onward), copy(back, writer))
        writer.close()

    async with serving(tunnel) as port:
        yield f"http://ann:open-sesame@127.0.0.1:{port}", provider


async def test_a_proxy_and_a_certificate_in_dot_env_serve_a_command_and_its_workers(
    proxy, tmp_path, redis_url, monkeypatch
):
    address, provider = proxy
    config = config_for(provider, key={"base_url": f"https://{HOST}/v1"}, redis_url=redis_url)
    with Project(tmp_path, config, suite_of()) as project:
        with (tmp_path / ".env").open("a") as settings:
            settings.write(f"HTTPS_PROXY={address}\nSSL_CERT_FILE=company.pem\n")
        project.folder = tmp_path / "elsewhere"
        project.folder.mkdir()
        for command in (("keys", "probe"), ("run", "../suite.yaml", "--workers", 1)):
            done = await asyncio.to_thread(project.cli, *command, "--config", "../tokenfloor.yaml")
            assert done.status == 0, done.stdout + done.stderr
    assert len(provider.books.answered) == 2


@pytest.mark.parametrize(
    ("password", "certificate", "advice"),
    [
        ("wrong-sesame", None, "the proxy answered HTTP 407"),
        ("open-sesame", None, "set SSL_CERT_FILE to your company's certificate"),
        ("open-sesame", "missing.pem", "missing.pem, which is not a file"),
    ],
)
async def test_a_failure_names_the_setting_and_never_the_password(proxy, monkeypatch, password, certificate, advice):
    monkeypatch.setenv("HTTPS_PROXY", proxy[0].replace("open-sesame", password))
    if certificate:
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
    async with Transport() as transport:
        with pytest.raises(NoAnswer, match=advice) as raised:
            await transport.post(f"https://{HOST}/v1/chat/completions", {}, b"{}", 30, Exchange())
    assert raised.value.sent_at is None and "sesame" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "host", "chosen"),
    [
        ({"HTTPS_PROXY": "proxy.test:3128"}, HOST, "http://proxy.test:3128"),
        ({"ALL_PROXY": "http://proxy.test"}, HOST, "http://proxy.test"),
        ({"HTTP_PROXY": "http://proxy.test"}, HOST, None),
        ({"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": "other.test, .company.test"}, HOST, None),
        ({"HTTPS_PROXY": "http://proxy.test"}, "[::1]:8080", None),
    ],
)
def test_which_proxy_is_chosen(monkeypatch, settings, host, chosen):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(f"https://{host}/v1") == chosen


@pytest.mark.parametrize("address", ["socks5://ann:sesame@proxy.test:1080", "http://ann:sesame/1@proxy.test"])
def test_a_proxy_that_cannot_be_used_is_not_bypassed(monkeypatch, address):
    monkeypatch.setenv("HTTPS_PROXY", address)
    with pytest.raises(UnusableProxy, match="HTTPS_PROXY") as raised:
        proxy_for(f"https://{HOST}/v1")
    assert "sesame" not in str(raised.value)


async def test_a_connection_that_waits_for_its_reply_has_tcp_keep_alive():
    async def begin_an_answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n")
        await reader.read()
        writer.close()

    async with (
        serving(begin_an_answer) as port,
        new_session() as session,
        session.get(f"http://127.0.0.1:{port}") as response,
    ):
        connection = response.connection.transport.get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 60


async def test_a_deployed_agent_and_a_live_tool_go_through_the_proxy_too(proxy, tmp_path, monkeypatch):
    address, provider = proxy
    provider.intercept = lambda *_: RawResponse(200, {}, {"said": "Hello."})
    monkeypatch.setenv("HTTPS_PROXY", address)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    url = f"https://{HOST}/v1/chat/completions"
    assert b"Hello." in await post_turn(url, {}, b"{}", CallScope("one", 30))
    assert (await live.post(Tool(name="find", url=url), {}, {"call_id": "1"})).result == {"said": "Hello."}
