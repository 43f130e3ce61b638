"""python -m tokenfloor.sandbox"""

import re
import signal
import subprocess
import sys

import openai

COMMAND = [sys.executable, "-m", "tokenfloor.sandbox"]


def test_it_serves_with_the_given_limit_until_it_is_stopped():
    with subprocess.Popen([*COMMAND, "--tokens-per-minute", "6000"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+/v1", server.stdout.readline())[0]
            with openai.OpenAI(base_url=url, api_key="any") as client:
                hello = [{"role": "user", "content": "Hello"}]
                reply = client.chat.completions.with_raw_response.create(model="m", messages=hello)
        finally:
            server.send_signal(signal.SIGTERM)
    assert reply.headers["x-ratelimit-limit-tokens"] == "6000"


def test_a_limit_of_nothing_is_refused():
    result = subprocess.run([*COMMAND, "--tokens-per-minute", "0"], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "--tokens-per-minute: invalid" in result.stderr
