"""The person at the terminal, as a runbook asks them."""

import asyncio
import os
import signal
import sys
import termios

import click

from backout.model.text import one_line, printable


class Terminal:
    """It talks on stderr, which leaves stdout to the report."""

    def show(self, text: str) -> None:
        click.echo(printable(text), err=True)

    def output(self, chunk: bytes) -> None:
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()

    async def agrees(self, question: str) -> bool:
        terminal, loop = sys.stdin.fileno(), asyncio.get_running_loop()
        typed: asyncio.Queue[bytes] = asyncio.Queue()
        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed before is no answer.
        loop.add_reader(terminal, lambda: typed.put_nowait(os.read(terminal, 4096)))
        before = signal.signal(
            signal.SIGINT, lambda *_: loop.call_soon_threadsafe(typed.put_nowait, b"")
        )
        answer = b""
        try:
            click.echo(f"{one_line(question)} (y/N) ", err=True, nl=False)
            answer = await typed.get()
            return answer.strip().lower() in (b"y", b"yes")
        finally:
            signal.signal(signal.SIGINT, before)
            loop.remove_reader(terminal)
            click.echo(err=True, nl=not answer.endswith(b"\n"))
