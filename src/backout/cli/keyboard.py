"""Reading the terminal while the event loop goes on."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

CTRL_C = b"\x03"


@contextmanager
def listening() -> Iterator[asyncio.Queue[bytes]]:
    """What is typed, as it arrives. Meanwhile Ctrl-C interrupts nothing, and comes as `CTRL_C`."""
    terminal, loop = sys.stdin.fileno(), asyncio.get_running_loop()
    typed: asyncio.Queue[bytes] = asyncio.Queue()
    loop.add_reader(terminal, lambda: typed.put_nowait(os.read(terminal, 4096)))
    # The loop's own `remove_signal_handler` would not put back the handler of `asyncio.run`.
    before = signal.signal(
        signal.SIGINT, lambda *_: loop.call_soon_threadsafe(typed.put_nowait, CTRL_C)
    )
    try:
        yield typed
    finally:
        signal.signal(signal.SIGINT, before)
        loop.remove_reader(terminal)
