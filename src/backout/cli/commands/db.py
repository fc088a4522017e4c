"""`backout db`."""

import asyncio
import os
import re
from typing import Any

import click

from backout.cli.common import acknowledge, home, json_option, print_json, tell
from backout.cli.databases import saved_copies
from backout.cli.screen import line, print_table
from backout.client.approver import approver
from backout.compensations.files.git import repository_of
from backout.compensations.postgres.inspection import inspect
from backout.compensations.postgres.registered import Address, registered, values_of
from backout.compensations.postgres.url import Url, complete
from backout.connection.session import ask_worker
from backout.connection.settings import read_settings
from backout.model.errors import BadInput
from backout.model.text import one_line, size_in_words

_NAME = re.compile(r"[A-Za-z_][\w.]*")
_SCHEME = re.compile(r"\s*(?:jdbc:)?([a-z][a-z0-9]{1,20})(?:\+\w+)?:(?://|(?<=file:)|(?<=sqlite:))")
_workspace_option = click.option(
    "--workspace",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Default: this folder if it has the .env file, else its repository.",
)


@click.group()
def command() -> None:
    """Register PostgreSQL databases, so that what a step does to them can be undone.

    A SQLite file in the workspace needs no registering.
    """


@command.command()
@click.option(
    "--env",
    "variable",
    metavar="NAME",
    default="DATABASE_URL",
    show_default=True,
    help="The variable that holds its URL, in the environment, .env.local or .env.",
)
@_workspace_option
@json_option
def add(variable: str, workspace: str | None, as_json: bool) -> None:
    """Copy a database into the home, and record each later step's changes to it.

    The password is never stored. Run it again if the server is replaced.
    """
    approver(None)
    _check_name(variable)
    here = os.path.realpath(workspace or ".")
    if not (workspace or any(values_of(variable, here, {}))):
        here = repository_of(here) or here
    url, settings = _url(variable, here), read_settings(home())
    found = inspect(url, settings.databases.max_bytes)
    address = Address.of(Url.parse(url), here, variable, found.system)
    say = tell if as_json else line
    say(f"Database {address.label}: PostgreSQL {found.version}, {size_in_words(found.size)}.")
    also = f", and from there to {settings.store.url}" if settings.store.url else ""
    say(f"Its rows are copied into {home()}{also}. The password is not stored.")
    for warning in found.warnings:
        say(f"Warning: {warning}")
    _ask("db.add", address, url=url, size=found.size)
    sentence = f"Steps in {here} are now recorded in this database too, and can be undone."
    acknowledge(as_json, sentence, **_public(address), bytes=found.size, warnings=found.warnings)


@command.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Those of every workspace.")
@json_option
def list_them(everywhere: bool, as_json: bool) -> None:
    """List this workspace's registered databases. It connects to none."""
    found = _registered(None if everywhere else os.path.realpath("."))
    if as_json:
        print_json(list(map(_public, found)))
    else:
        rows = [(each.variable, each.label, each.user, each.workspace) for each in found]
        empty = 'No database is registered. Add one with "backout db add --env NAME".'
        print_table(("Variable", "Database", "Role", "Workspace"), rows, empty=empty)


@command.command()
@click.option("--env", "variable", metavar="NAME", help="Needed if there are several.")
@click.option("--workspace", metavar="DIR", help="Default: this folder's.")
@json_option
def remove(variable: str | None, workspace: str | None, as_json: bool) -> None:
    """Stop recording a database. The database itself is not touched.

    Changes that are recorded can still be undone. "backout gc" then drops its whole copy.
    """
    approver(None)
    here = os.path.realpath(workspace or ".")
    found = [each for each in _registered(here) if variable in (None, each.variable)]
    if not found:
        raise BadInput('No such database is registered here. See "backout db list --all".')
    if len(found := [each for each in found if each.workspace == here] or found) > 1:
        raise BadInput(
            'Several databases fit. Name one of "backout db list" with --env and --workspace.'
        )
    _ask("db.remove", found[0])
    acknowledge(as_json, f"{found[0].label} is no longer recorded.", **_public(found[0]))


def _check_name(variable: str) -> None:
    if not _NAME.fullmatch(variable):  # It may be the URL itself, so it is not repeated.
        raise BadInput("--env takes the name of a variable, such as DATABASE_URL, with no $.")


def _url(variable: str, workspace: str) -> str:
    value = next(values_of(variable, workspace, os.environ), None)
    if value is None:
        raise BadInput(
            f"{variable} is not set, and is not in {one_line(workspace)}/.env. Set it to the "
            "database's URL, or name another variable with --env."
        )
    scheme = found[1] if (found := _SCHEME.match(value)) else ""
    if scheme in ("file", "sqlite", "sqlite3"):
        raise BadInput(f"{variable} names a SQLite file. One in the workspace is always recorded.")
    if scheme and not scheme.startswith(("postg", "pgsql", "psql")):
        raise BadInput(
            f"{variable} is a {scheme} URL, and only PostgreSQL can be registered. Changes to "
            "other databases are listed for manual review."
        )
    try:
        return complete(value, os.environ)
    except BadInput as error:
        raise BadInput(f"{variable}: {error}") from None


def _registered(workspace: str | None) -> list[Address]:
    return registered(blobs, workspace) if (blobs := saved_copies(home())) else []


def _ask(op: str, address: Address, **more: Any) -> None:
    asyncio.run(ask_worker(home(), {"op": op, "address": address.model_dump(), **more}, tell))


def _public(address: Address) -> dict[str, Any]:
    return address.model_dump(exclude={"format"})
