"""Handling signals on the event loop, for the length of a block."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def on_signals(handlers: Mapping[signal.Signals, Callable[[], object]]) -> Iterator[None]:
    """Under nohup, SIGHUP stays ignored. Only the main thread can hear of any."""
    loop, in_main = asyncio.get_running_loop(), threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in handlers if in_main}
    if before.get(signal.SIGHUP) == signal.SIG_IGN:
        del before[signal.SIGHUP]
    for number in before:
        loop.add_signal_handler(number, handlers[number])
    try:
        yield
    finally:
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)
