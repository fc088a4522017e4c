"""Finds a command, runs it, and turns whatever goes wrong into a message and an exit code."""

import difflib
import errno
import io
import os
import pkgutil
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backout.cli import commands
from backout.local.wire import WorkerError, say
from backout.model.errors import BackoutError
from backout.model.text import printable, redact

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

SECTIONS = {
    "Every day": "install log diff undo redo rollback",
    "Record": "demo run start submit db uninstall pause resume mcp",
    "Read": "blame tasks note prompt record eval ui",
    "Steer": "approve deny keep widen abort finish quality force-pass sign",
    "Undo": "select confirm object cancel show runbook snapshot",
}


class Commands(click.Group):
    """Loads only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(command_names())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        found: click.Command = import_module(
            f"{commands.__name__}.{cmd_name.replace('-', '_')}"
        ).command
        found.name = cmd_name
        if ctx.resilient_parsing:
            from backout.cli.completion import add_completion

            add_completion(found)
        return found

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Click suggests only commands that are loaded."""
        known = self.list_commands(ctx)
        if args[0] not in known and not ctx.resilient_parsing:
            for near in difflib.get_close_matches(args[0], known, 1, 0.7):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = self.list_commands(ctx)
        for title, names in [*SECTIONS.items(), ("Maintain", None)]:
            listed = [name for name in names.split() if name in left] if names else left
            left = [name for name in left if name not in listed]
            with formatter.section(title):
                formatter.write_dl([(name, summary(name)) for name in listed])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [name for name in self.list_commands(ctx) if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=summary(name)) for name in names), *options]


@cache
def command_names() -> tuple[str, ...]:
    return tuple(each.name.replace("_", "-") for each in pkgutil.iter_modules(commands.__path__))


@cache
def summary(name: str) -> str:
    """The start of a command's help, from its source. Importing them all would take a second."""
    import ast

    source = Path(commands.__path__[0], f"{name.replace('-', '_')}.py").read_bytes()
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    found = [n for n in ast.parse(source).body if isinstance(n, functions) and n.name == "command"]
    return click.Command(name, help=ast.get_docstring(found[0])).get_short_help_str(120)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="backout")
def backout() -> None:
    """Per-step undo for what AI agents do to files and infrastructure."""


def run_command(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal may not be UTF-8.
    code = 0
    try:
        code = int(backout.main(arguments, "backout", standalone_mode=False) or 0)
        sys.stdout.flush()
        return code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted.")
        return 130
    except (BackoutError, WorkerError) as error:
        say(printable(str(error)))
        return error.exit_code
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.ENOSPC):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if error.errno == errno.EPIPE:
                return code
            say(
                f"Cannot write {error.filename or 'the output'}: the disk is full. Free some space."
            )
            return 1
        if os.environ.get("BACKOUT_DEBUG"):
            raise
        what = printable(redact(f"{type(error).__name__}: {error}", os.environ))
        say(f'{what.rstrip(".")}. Run "backout doctor", or set BACKOUT_DEBUG=1 for a traceback.')
        return 1
