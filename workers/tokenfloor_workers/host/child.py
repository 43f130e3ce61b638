"""The worker's side of one child process, which runs the calls of many conversations."""

import asyncio
import itertools
import json
import sys
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from tokenfloor_workers.host.calls import CodeFailed, CodeLost, CodeRaised, Displaced, Scope
from tokenfloor_workers.host.environment import Overrides, environment, with_key
from tokenfloor_workers.host.processes import Process, Processes

IMPORT_SECONDS = 120
GRACE_SECONDS = 3  # for a child to say where a call is stuck, and to get its event loop back


@dataclass
class _Call:
    answer: asyncio.Future[dict[str, Any]]
    scope: Scope
    excused_seconds: float = 0  # while another call blocked the event loop


class Child:
    def __init__(self, processes: Processes, overrides: Overrides, strikes: int) -> None:
        self.strikes = strikes  # how many children each of its conversations has lost before
        self.guests: set[str] = set()
        self.admitted: set[str] = set()  # every guest that it has had
        # It opens nothing, but tells the gateway whose call it refused.
        self.shared_key = f"tokenfloor-no-conversation-{token_hex(8)}"
        self.retired = False  # it may still be running something that was given up, so it takes no one new
        self._processes, self._overrides = processes, overrides
        self._process: Process | None = None
        self._preparing = asyncio.Lock()
        self._loaded: set[str] = set()
        self._calls: dict[int, _Call] = {}
        self._numbers = itertools.count()
        self._unread = bytearray()
        self._deed = ""  # the first thing that its code did outside the process
        self._noting: asyncio.Task[None] | None = None

    @property
    def gone(self) -> bool:
        return self._process is not None and self._process.ended.done()

    async def call(self, target: str, argument: dict[str, Any], scope: Scope) -> dict[str, Any]:
        await self.load(target, scope.conversation)
        if self._deed and scope.before_acting:
            await scope.before_acting(self._deed)
        fields = {name: getattr(scope, name) for name in ("conversation", "keywords", "api_key", "context")}
        return await self._ask({"target": target, "argument": argument, **fields}, scope)

    async def load(self, target: str, conversation: str) -> None:
        """Imports take no part of a call's time."""
        if target in self._loaded:
            return
        async with self._preparing:
            if self._process is None:
                argv = [
                    sys.executable,
                    "-P",
                    "-m",
                    "tokenfloor_workers.host.child_main",
                    json.dumps(list(self._overrides)),
                ]
                variables = environment(with_key(self._overrides, self.shared_key))
                self._process = await self._processes.start(argv, variables, self._read)
                self._process.ended.add_done_callback(self._ended)
            if target not in self._loaded:
                await self._ask({"load": target}, Scope(conversation, IMPORT_SECONDS))
                self._loaded.add(target)

    def kill(self) -> None:
        self.retired = True
        if self._process:
            self._process.kill()

    async def _ask(self, request: dict[str, Any], scope: Scope) -> dict[str, Any]:
        assert self._process
        if self.gone:
            raise self._loss()
        number = next(self._numbers)
        call = self._calls[number] = _Call(asyncio.get_running_loop().create_future(), scope)
        try:
            self._send({"call": number, **request})
            if not await scope.in_time(call.answer, lambda: call.excused_seconds):
                raise await self._stop(number, call, scope)
        except asyncio.CancelledError:
            self._send({"stop": number})
            raise
        finally:
            del self._calls[number]
        answer = call.answer.result()
        if "gone" in answer:
            raise self._loss()
        if "raised" in answer:
            raise CodeRaised(answer["raised"], answer["message"], answer["traceback"])
        if "failed" in answer:
            raise CodeFailed(answer["failed"], answer["traceback"])
        return {"value": answer["value"], "state": answer["state"]}

    async def _stop(self, number: int, call: _Call, scope: Scope) -> Exception:
        assert self._process
        self.retired = True
        self._send({"stop": number})
        await asyncio.wait([call.answer], timeout=GRACE_SECONDS)
        if call.answer.done() and "gone" not in call.answer.result():
            return CodeFailed(scope.too_slow, call.answer.result().get("traceback", ""))
        self.kill()
        await asyncio.wait([self._process.ended])
        return CodeFailed(scope.too_slow, self._process.stderr) if len(self.admitted) == 1 else self._loss()

    def _loss(self) -> Exception:
        """Only a conversation that had the child to itself can be blamed for its end."""
        assert self._process
        if len(self.admitted) == 1:
            return CodeLost(f"lost its process, which {self._process.how_it_ended}", self._process.stderr)
        return Displaced()

    def _send(self, request: dict[str, Any]) -> None:
        assert self._process
        self._process.write(json.dumps(request).encode() + b"\n")

    def _read(self, data: bytes) -> None:
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._hear(json.loads(self._processes.censored(bytes(line))))

    def _hear(self, message: dict[str, Any]) -> None:
        if "acts" in message:
            if not self._deed:
                self._deed = message["acts"]
                self._noting = asyncio.create_task(self._let_act([call.scope for call in self._calls.values()]))
        elif "excuse" in message:
            for number in self._calls.keys() & message["excuse"]:
                self._calls[number].excused_seconds += message["seconds"]
            if message["given_up_seconds"] > GRACE_SECONDS:
                self.kill()
        elif (call := self._calls.get(message["call"])) and not call.answer.done():
            call.answer.set_result(message)

    async def _let_act(self, scopes: list[Scope]) -> None:
        notes = (scope.before_acting(self._deed) for scope in scopes if scope.before_acting)
        if any(await asyncio.gather(*notes, return_exceptions=True)):
            self.kill()  # one of its conversations is another worker's by now, and must not act here as well
        else:
            self._send({"may_act": True})

    def _ended(self, _: Any) -> None:
        self.retired = True
        for call in self._calls.values():
            if not call.answer.done():
                call.answer.set_result({"gone": True})
