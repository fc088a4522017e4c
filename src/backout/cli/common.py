"""What most commands share: options, the client, and JSON output."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from pydantic_core import to_json

from backout.local.home import find_home
from backout.local.wire import say
from backout.model.text import printable

if TYPE_CHECKING:
    from backout.client.api import Client

_Command = Callable[..., Coroutine[Any, Any, int | None]]

task_option = click.option(
    "--task",
    metavar="ID",
    help="An id, its start, or a title. Default: BACKOUT_TASK, then the newest task whose "
    "workspace holds this folder.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
by_option = click.option(
    "--by", metavar="NAME", help="The name to record. Default: your user name."
)
key_option = click.option(
    "--key",
    metavar="FILE",
    help='Sign with this SSH private key, or the .pub of one in your ssh-agent. "auto" is your '
    "usual key in ~/.ssh. Default: BACKOUT_SIGNING_KEY, or no signature.",
)
force_option = click.option(
    "--force",
    multiple=True,
    metavar="ITEM",
    help="Select the item and override its conflict, or empty its bucket. Repeatable.",
)
keep_theirs_option = click.option(
    "--keep-theirs",
    multiple=True,
    metavar="ITEM",
    help="Select a database's change, and leave its rows that are in conflict. Repeatable.",
)


def home() -> Path:
    return Path(find_home())


def with_client(body: _Command) -> Callable[..., int | None]:
    """Run an async command with a client as its first argument. It returns the exit code."""

    async def connected(**options: Any) -> int | None:
        from backout.client.api import connect
        from backout.connection.messages import if_disconnected

        async with connect(notice=tell) as client:
            with if_disconnected(client._session, 'Try again, or run "backout doctor".'):
                return await body(client, **options)

    @wraps(body)
    def command(**options: Any) -> int | None:
        return asyncio.run(connected(**options))

    return command


def with_task(body: _Command) -> Callable[..., int | None]:
    """Like `with_client`, with `--task` and `--json`. The first argument is that task."""

    @wraps(body)
    async def found(client: "Client", task: str | None, **options: Any) -> int | None:
        return await body(await client.find_task(task), **options)

    return task_option(json_option(with_client(found)))


def tell(message: str) -> None:
    """A message for the person, on stderr."""
    say(printable(message))


def print_json(value: Any) -> None:
    click.echo(_indented(value))


def _indented(value: Any) -> str:
    """`json` indents in pure Python, ten times as slowly. Only it can write an undecodable name."""
    try:
        return to_json(value, indent=2, ensure_ascii=True).decode().replace("\x7f", "\\u007f")
    except ValueError:
        return json.dumps(value, indent=2)


def print_page(as_json: bool, value: Any, page: str) -> None:
    click.echo(_indented(value) if as_json else page, nl=as_json)


def acknowledge(as_json: bool, sentence: str, **fields: Any) -> None:
    """The whole report of a command that only sends a signal."""
    if as_json:
        print_json(fields)
    else:
        click.echo(printable(sentence))
