"""The person at the terminal, as a runbook asks them."""

import sys
import termios

import click

from backout.cli.keyboard import listening
from backout.model.text import one_line, printable


class Terminal:
    """It talks on stderr, which leaves stdout to the report."""

    def show(self, text: str) -> None:
        click.echo(printable(text), err=True)

    def output(self, chunk: bytes) -> None:
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()

    async def agrees(self, question: str) -> bool:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before is no answer.
        answer = b""
        try:
            with listening() as typed:
                click.echo(f"{one_line(question)} (y/N) ", err=True, nl=False)
                answer = await typed.get()
            return answer.strip().lower() in (b"y", b"yes")
        finally:
            click.echo(err=True, nl=not answer.endswith(b"\n"))
