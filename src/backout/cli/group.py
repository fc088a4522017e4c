"""Finds a command, runs it, and turns whatever goes wrong into a message and an exit code."""

import io
import os
import pkgutil
import sys
from importlib import import_module

import click

from backout.cli import commands
from backout.local.wire import WorkerError, say
from backout.model.errors import BackoutError
from backout.model.text import printable, redact

SECTIONS = {
    "Record": "demo run start submit install uninstall pause resume mcp",
    "Read": "tasks log diff note prompt record eval ui",
    "Steer": "approve deny keep widen abort finish quality force-pass sign",
    "Undo": "rollback select confirm object cancel show runbook snapshot",
}


class Commands(click.Group):
    """Loads only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        found: click.Command = import_module(
            f"{commands.__name__}.{cmd_name.replace('-', '_')}"
        ).command
        found.name = cmd_name
        return found

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = self.list_commands(ctx)
        for title, names in [*SECTIONS.items(), ("Maintain", None)]:
            listed = [name for name in names.split() if name in left] if names else left
            left = [name for name in left if name not in listed]
            found = [(name, self.get_command(ctx, name)) for name in listed]
            with formatter.section(title):
                formatter.write_dl(
                    [(n, c.get_short_help_str(120)) for n, c in found if c and not c.hidden]
                )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="backout")
def backout() -> None:
    """Per-step undo for what AI agents do to files and infrastructure.

    \b
      backout run -- make deploy    record one step
      backout log                   see what each step changed
      backout rollback              choose what to undo, and confirm the plan
    """


def run_command(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal may not be UTF-8.
    try:
        return int(backout.main(arguments, "backout", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted.")
        return 130
    except (BackoutError, WorkerError) as error:
        say(printable(str(error)))
        return error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if os.environ.get("BACKOUT_DEBUG"):
            raise
        what = printable(redact(f"{type(error).__name__}: {error}", os.environ))
        say(f'{what.rstrip(".")}. Run "backout doctor", or set BACKOUT_DEBUG=1 for a traceback.')
        return 1
