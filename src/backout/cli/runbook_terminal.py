"""The person at the terminal, as a runbook asks them."""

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
        import questionary
        from prompt_toolkit.input import create_input
        from prompt_toolkit.input.typeahead import clear_typeahead
        from prompt_toolkit.output import create_output

        # What was typed before the question is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        clear_typeahead(keys := create_input())
        asked = questionary.confirm(
            one_line(question),
            default=False,
            auto_enter=False,
            input=keys,
            output=create_output(sys.stderr),
        )
        try:
            return bool(await asked.ask_async(kbi_msg=""))
        except EOFError:
            return False
