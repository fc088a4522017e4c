"""Which PostgreSQL databases a person has registered, and where their URLs come from.

Nothing here connects, and no password is stored.
"""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

from backout.compensations.files.names import is_inside
from backout.compensations.postgres.url import Url, complete
from backout.model.base import Payload
from backout.model.change import Target
from backout.model.errors import BadInput, TargetUnavailable
from backout.model.reading import read_text
from backout.model.text import command_line, one_line
from backout.store.blobs import Blobs

ENV_FILES = (".env.local", ".env")
_NOTE = "databases"


class Address(Payload):
    """A registered database. It never has a password."""

    format: Literal[1] = 1
    workspace: Any
    variable: str
    """The name of the variable that holds its URL."""
    host: str
    """A name, an IP address, or the folder of a unix socket."""
    port: int
    database: str
    user: str
    system: str = ""
    """The server's pinned `system_identifier`. Empty only until `db add` has connected."""

    @property
    def label(self) -> str:
        return one_line(f"{self.database} on {self.host}:{self.port}")

    @property
    def id(self) -> str:
        """The id of its changes, by whichever name its server is reached."""
        return one_line(f"postgres:database:{self.database}:{self.system}")

    @property
    def command(self) -> str:
        """The one that registers it."""
        return command_line(["backout", "db", "add", "--env", self.variable])

    @property
    def target(self) -> Target:
        """Its `source` has what `of_target` needs for a preflight."""
        source = self.model_dump(include={"workspace", "variable", "host", "port", "user"})
        return Target(
            label=f"PostgreSQL database {self.label}",
            identity={"system": self.system, "database": self.database},
            source={name: quote(os.fsencode(str(value))) for name, value in source.items()},
        )

    def is_reached_by(self, url: Url) -> bool:
        """As any role."""
        here = _plain(self.host), self.port, self.database
        return (_plain(url.host), url.port, url.database) == here

    @classmethod
    def of(cls, url: Url, workspace: str, variable: str, system: str = "") -> "Address":
        place = {"host": url.host, "port": url.port, "database": url.database, "user": url.user}
        names = {"workspace": workspace, "variable": variable, "system": system}
        return cls.model_validate(place | names)

    @classmethod
    def of_target(cls, target: Target) -> "Address":
        source = {k: unquote(v, errors="surrogateescape") for k, v in target.source.items()}
        return cls.model_validate(source | target.identity)


def read_env_file(path: str, env: Mapping[str, str]) -> dict[str, str]:
    """Empty if it is absent. Raises `BadInput` if it is not text."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    # A password manager may put a pipe there, which would never end.
    text = read_text(Path(path), one_line(path)) if os.path.isfile(path) else ""
    found: dict[str, str] = {}
    for each in parse_stream(io.StringIO(text, newline=None)):
        if each.key and each.value is not None:
            known = {**found, **env}
            found[each.key] = "".join(atom.resolve(known) for atom in parse_variables(each.value))
    return found


def values_of(variable: str, workspace: str, env: Mapping[str, str]) -> Iterator[str]:
    """What the environment gives it, and then what the workspace's `.env` files do."""
    if env.get(variable):
        yield env[variable]
    for name in ENV_FILES:
        if value := read_env_file(os.path.join(workspace, name), env).get(variable):
            yield value


def find_url(address: Address, env: Mapping[str, str]) -> str | None:
    """The variable's first value that leads to this very database. One that points elsewhere is
    never used, so an edit of `.env` cannot send Backout to another server."""
    with suppress(BadInput):
        for value in values_of(address.variable, address.workspace, env):
            with suppress(BadInput):
                if address.is_reached_by(Url.parse(value, env)):
                    return complete(value, env)
    return None


def url_for(address: Address, env: Mapping[str, str]) -> str:
    """`find_url`, or `TargetUnavailable`. In a rollback, `env` is `Context.env`."""
    if url := find_url(address, env):
        return url
    raise TargetUnavailable(without_url(address))


def without_url(address: Address) -> str:
    return (
        f"{address.variable} does not lead to {address.label}, in the environment or in "
        f"{one_line(os.path.join(address.workspace, '.env'))}. Set it to that database's URL."
    )


def registered(blobs: Blobs, workspace: str | None = None) -> list[Address]:
    """All of the home's, or those of a workspace and of the folders around and inside it."""
    return [
        Address.model_validate(each)
        for each in blobs.recall(_NOTE) or ()
        if workspace is None
        or is_inside(workspace, each["workspace"])
        or is_inside(each["workspace"], workspace)
    ]


def unregistered(blobs: Blobs | None, workspace: str, env: Mapping[str, str]) -> list[Address]:
    """The PostgreSQL databases whose URLs are in sight, and that nobody has registered."""
    values: dict[str, str] = {}
    for name in reversed(ENV_FILES):
        with suppress(BadInput):
            values |= read_env_file(os.path.join(workspace, name), env)
    known = registered(blobs, workspace) if blobs else []
    found: list[Address] = []
    for variable, value in (values | dict(env)).items():
        with suppress(BadInput):
            url = Url.parse(value, env)
            if not any(each.is_reached_by(url) for each in [*known, *found]):
                found.append(Address.of(url, workspace, variable))
    return found


def register(blobs: Blobs, address: Address) -> None:
    """It takes the place of what that variable stood for in that workspace."""
    with blobs.database.transaction():
        unregister(blobs, address)
        blobs.remember(_NOTE, [each.model_dump() for each in [*registered(blobs), address]])


def unregister(blobs: Blobs, address: Address) -> None:
    with blobs.database.transaction():
        name = address.workspace, address.variable
        left = [each for each in registered(blobs) if (each.workspace, each.variable) != name]
        blobs.remember(_NOTE, [each.model_dump() for each in left])


def _plain(host: str) -> str:
    if host.startswith("/"):
        return os.path.realpath(host)
    return "127.0.0.1" if host.lower() == "localhost" else host.lower()
