"""A database's URL as people write it, completed from the caller's environment alone."""

import getpass
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from backout.model.errors import BadInput

_URL = re.compile(
    r"(?:jdbc:)?(?:postgres|postgresql|postgis|pgsql|psql)(?:\+\w+)?://"
    # A password is often pasted unescaped, so it runs to the last @ before the path.
    r"(?:(?P<user>[^:/?]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<host>\[[^\]]*\]|[^:/?]*)(?::(?P<port>[^/?]*))?"
    r"(?:/(?P<dbname>[^?@]*))?(?:\?(?P<query>.*))?",
    re.IGNORECASE,
)
_OPTIONS = "host port user password passfile sslmode sslrootcert sslcert sslkey sslcrl"
_VARIABLES = {"dbname": "PGDATABASE"} | {key: f"PG{key.upper()}" for key in _OPTIONS.split()}
_HOME_FILES = {
    "passfile": ".pgpass",
    "sslrootcert": ".postgresql/root.crt",
    "sslcert": ".postgresql/postgresql.crt",
    "sslkey": ".postgresql/postgresql.key",
    "sslcrl": ".postgresql/root.crl",
}
_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_OTHER_MODES = {"true": "require", "1": "require", "no-verify": "require"} | dict.fromkeys(
    ("false", "0"), "disable"
)
_SOCKET_FOLDERS = ("/var/run/postgresql", "/tmp")
_FORM = "Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, with the password percent-encoded."


@dataclass(frozen=True)
class Url:
    host: str
    """A name, an address, or the folder of a socket."""
    port: int
    database: str
    user: str
    password: str = field(repr=False)
    tls: Mapping[str, str] = field(repr=False)
    """libpq's options that start with `ssl`. `sslmode` is always there."""

    @classmethod
    def parse(cls, text: str, env: Mapping[str, str] | None = None) -> "Url":
        """Raises `BadInput`, which never quotes the text. Other tools' options are ignored."""
        given = _options(text)
        env = env or {}
        found = {key: env[name] for key, name in _VARIABLES.items() if env.get(name)} | given
        if home := env.get("HOME"):
            paths = {key: os.path.join(home, name) for key, name in _HOME_FILES.items()}
            found = {key: path for key, path in paths.items() if os.path.isfile(path)} | found
        port = found.get("port", "5432")
        if "," in found.get("host", "") + port or "service" in found or "hostaddr" in found:
            raise BadInput(f"The database's URL must name one host, and no service. {_FORM}")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise BadInput(f"The database's URL has no valid port. {_FORM}")
        mode = _OTHER_MODES.get(mode := found.get("sslmode", "prefer").lower(), mode)
        if mode not in _MODES:
            raise BadInput(f"The database's sslmode must be one of {', '.join(_MODES)}.")
        host = found.get("host") or _local_host(port)
        user = found.get("user") or env.get("USER") or getpass.getuser()
        database = found.get("dbname", user)
        password = found.get("password") or _filed_password(
            found.get("passfile"), ("localhost" if host[0] == "/" else host, port, database, user)
        )
        tls = {key: value for key, value in found.items() if key.startswith("ssl")}
        return cls(host, int(port), database, user, password, tls | {"sslmode": mode})

    @property
    def place(self) -> str:
        """The server, for people: `localhost:5432`."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def complete(text: str, env: Mapping[str, str]) -> str:
    """The URL with all that `PGPASSWORD`, `~/.pgpass` and the like add to it. It is a secret."""
    url = Url.parse(text, env)
    named = {"host": url.host, "port": url.port, "dbname": url.database, "user": url.user}
    options = {**named, "password": url.password, **url.tls}
    return "postgresql:///?" + urlencode(options, quote_via=quote)


def _options(text: str) -> dict[str, str]:
    match = _URL.fullmatch(text.strip())
    if not match or "@" in match["host"]:
        raise BadInput(f"That is not the URL of a PostgreSQL database. {_FORM}")
    parts = match.groupdict("")
    pairs = (pair.partition("=") for pair in parts.pop("query").split("&"))
    parts["host"] = parts["host"].strip("[]")
    aliases = {"database": "dbname", "ssl": "sslmode"}
    query = {aliases.get(key, key): value for key, _, value in pairs if value}
    found = {key: unquote(value) for key, value in (parts | query).items() if value}
    if any("\0" in value for value in found.values()):
        raise BadInput(f"The database's URL holds a NUL character. {_FORM}")
    return found


def _local_host(port: str) -> str:
    sockets = (folder for folder in _SOCKET_FOLDERS if os.path.exists(f"{folder}/.s.PGSQL.{port}"))
    return next(sockets, "localhost")


def _filed_password(path: str | None, wanted: tuple[str, ...]) -> str:
    """From a password file, which libpq ignores if others may read it."""
    with suppress(OSError, UnicodeError):
        private = path and not os.stat(path).st_mode & 0o077
        for line in Path(path).read_text().splitlines() if path and private else ():
            fields = re.findall(r"((?:\\.|[^:\\])*):", line + ":")
            plain = [re.sub(r"\\(.)", r"\1", each) for each in fields]
            if len(plain) > 4 and all(a in ("*", b) for a, b in zip(plain, wanted, strict=False)):
                return plain[4]
    return ""
