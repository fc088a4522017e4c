"""Which databases a client's command would reach. Whatever is in doubt raises `Unsure`."""

import getopt
import glob
import os
import pwd
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, unquote, urlencode

from backout.compensations.manual import databases
from backout.compensations.manual.rules import ProgramUse
from backout.compensations.manual.variables import Unsure, Variables
from backout.compensations.postgres.url import Url

Aim = Url | str
"""A PostgreSQL database, or the real path of a database's file."""

_SERVER = "host= port= username= no-password password"
_OPTIONS = {
    "psql": (
        "aAbc:d:eEf:F:h:HL:no:p:P:qR:sStT:U:v:wWxXz01",
        f"{_SERVER} command= dbname= file= set= variable= no-psqlrc single-transaction echo-all "
        "echo-errors echo-queries quiet no-align csv tuples-only expanded pset= output= "
        "field-separator=",
    ),
    "pg_restore": (
        "acd:eF:h:I:j:L:n:N:Op:P:sS:t:T:U:vwWx1",
        f"{_SERVER} dbname= clean if-exists no-owner no-acl no-privileges verbose jobs= format= "
        "data-only schema-only schema= table= single-transaction exit-on-error role= "
        "disable-triggers no-comments",
    ),
    "dropdb": ("efh:ip:U:wW", f"{_SERVER} echo force if-exists interactive"),
    "createdb": ("eE:h:l:O:p:T:U:wW", f"{_SERVER} echo encoding= locale= owner= template="),
}
"""Any other option, such as pg_restore's `--create`, leaves its aim in doubt."""
_KEYS = {"-h": "host", "-p": "port", "-U": "user", "-d": "dbname"}
_KEYS |= {"--host": "host", "--port": "port", "--username": "user", "--dbname": "dbname"}
_GAP = r"(?:\s|/\*.*?\*/|--[^\n]*\n)+"
_LEAVES_POSTGRES = re.compile(
    r"\\(?:c|connect|gexec)\b|\\!|\bdblink|\b(?:to|from)\s+program\b"
    rf"|\b(?:drop|create|alter){_GAP}(?:database|role|user|group|tablespace|subscription|system"
    r"|foreign|server)\b",
    re.I | re.S,
)
_LEAVES_FILE = re.compile(
    r"\battach\b|\\gexec\b|(?<![\w\"])\.(?:op|sh|sy|cd|conn|sa|ba|cl)[a-z]*\s", re.I
)
_SYSTEM_FOLDERS = (
    "/etc /etc/postgresql-common /etc/postgresql /etc/sysconfig/pgsql /usr/local/pgsql/etc "
    "/usr/local/etc/postgresql /opt/homebrew/etc /opt/homebrew/etc/postgresql"
)
"""Where builds of psql look for the machine's psqlrc."""
_WHOLE_DATABASE = re.compile(
    r'\b(?:drop|create)\s+database\s+(?:if\s+exists\s+)?(?:"([^"]+)"|(\w+))[\w\s()=]*(?:;|\Z)', re.I
)
_ONLY_DISCONNECTS = re.compile(r"(?:[\s;]|select\s+pg_terminate_backend\b[^;]*+)*+", re.I)
_FROM_THE_SHELL = re.compile(r"(?:^|;)[ \t]*+(?:\$[({]|\$[A-Za-z_]\w*+(?!\$)|`)", re.M)
_FILE_URL = re.compile(r"(?:file:(?://)?|sqlite3?(?:\+\w+)?:(?:///)?)([^?]*)(?:\?.*)?")


def of_client(use: ProgramUse, variables: Variables, own: Variables) -> list[Aim]:
    """`variables` are the shell's, and `own` those of the client's process."""
    if use.name in databases.IN_A_FILE:
        if any(map(_LEAVES_FILE.search, _sql(use))):
            raise Unsure("its SQL opens another file, or is made by another program")
        _check_start_files(use, own, _LEAVES_FILE)
        name = variables.expand("".join(use.operands(databases.FILE_CLIENT_OPTIONS)[:1]))
        if name in ("", ":memory:"):
            return []
        if found := _FILE_URL.fullmatch(name):
            name = unquote(found[1])
        return [os.path.realpath(use.place.path(use.command, name))]
    if use.name not in _OPTIONS:
        raise Unsure(f"Backout does not copy the databases of {use.name}")
    url = _connection(use, variables, own)
    if use.name != "psql":
        return [url]
    _check_start_files(use, own, _LEAVES_POSTGRES)
    return in_postgres(url, _sql(use))


def _check_start_files(use: ProgramUse, own: Variables, leaves: re.Pattern[str]) -> None:
    """A client runs these before what it is given, so they can take it to another database."""
    for name in _start_files(use, own):
        path, base = use.place.path(use.command, name), os.path.basename(name)
        if base in own.touched:
            raise Unsure(f"the step may change {base} first")
        # psql prefers one that is named for its version.
        for found in filter(os.path.isfile, [path, *glob.glob(f"{glob.escape(path)}-[0-9]*")]):
            for piece in databases.pieces(use, only=glob.escape(found)):
                if piece is None or leaves.search(re.sub(r"(?m)^\s*--.*", "", piece) + "\n"):
                    raise Unsure(f"{use.name} first runs {found}, which may lead elsewhere")


def _start_files(use: ProgramUse, own: Variables) -> list[str]:
    def value(name: str) -> str:
        return own.get(name) if name in own.values else ""

    homes = {value("HOME")} - {""}
    with suppress(KeyError):  # The clients differ in which of the two they take.
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    if use.name == "psql":
        if any(re.fullmatch(r"--no-psqlrc|-[1aAbeEqtwx]*X.*", arg) for arg in use.args):
            return []
        folders = filter(None, [value("PGSYSCONFDIR"), *_SYSTEM_FOLDERS.split()])
        users = [value("PSQLRC")] if value("PSQLRC") else [f"{home}/.psqlrc" for home in homes]
        return [*(f"{folder}/psqlrc" for folder in folders), *users]
    if use.has("-init"):
        return []
    if use.name == "duckdb":
        return [f"{home}/.duckdbrc" for home in homes]
    configs = filter(None, [value("XDG_CONFIG_HOME"), *(f"{home}/.config" for home in homes)])
    return [f"{home}/.sqliterc" for home in homes] + [f"{c}/sqlite3/sqliterc" for c in configs]


def in_postgres(url: Url, pieces: Iterable[str]) -> list[Aim]:
    """What this SQL reaches through a connection to `url`."""
    found: dict[str, Aim] = {}
    for piece in pieces:
        names = [quoted or bare.lower() for quoted, bare in _WHOLE_DATABASE.findall(piece)]
        found |= {name: replace(url, database=name) for name in names}
        if _LEAVES_POSTGRES.search(rest := _WHOLE_DATABASE.sub(";", piece)):
            raise Unsure("its SQL may reach another database, a role or the server")
        if not _ONLY_DISCONNECTS.fullmatch(rest):
            found[url.database] = url
    return list(found.values()) or [url]


def of_call(names: Iterable[str], texts: list[str], folder: str) -> list[Aim]:
    """For an MCP call whose arguments give these databases. `texts` are its SQL."""
    found: list[Aim] = []
    for name in names:
        if "://" in name and not _FILE_URL.fullmatch(name):
            # The server has an environment of its own, so the URL must say it all.
            if not re.search(r"://[^/]+/[^?]", name):
                raise Unsure
            found += in_postgres(Url.parse(name), texts)
        elif any(map(_LEAVES_FILE.search, texts)):
            raise Unsure
        else:
            match = _FILE_URL.fullmatch(name)
            found.append(
                path := os.path.realpath(os.path.join(folder, match[1] if match else name))
            )
            if not os.path.isfile(path):
                raise Unsure
    if not found:
        raise Unsure
    return found


def of_url(url: str, variables: Variables, *folders: str) -> list[Aim]:
    """A URL in a tool's settings. A file's name starts from one of the folders."""
    if found := _FILE_URL.fullmatch(url):
        return [os.path.realpath(os.path.join(each, unquote(found[1]))) for each in folders]
    # Some drivers fill its gaps from PGHOST and the like, and others do not.
    return [Url.parse(url, _libpq(variables)), Url.parse(url)]


def of_options(options: Mapping[str, str], variables: Variables) -> Url:
    return Url.parse(f"postgresql:///?{urlencode(options, quote_via=quote)}", _libpq(variables))


def _libpq(variables: Variables) -> dict[str, str]:
    found = variables.starting_with("PG")
    if found.get("PGSERVICE") or found.get("PGHOSTADDR"):
        raise Unsure("PGSERVICE or PGHOSTADDR is set")
    return {name: value for name, value in found.items() if name != "PGPASSFILE"}


def _connection(use: ProgramUse, variables: Variables, own: Variables) -> Url:
    short, long = _OPTIONS[use.name]
    try:
        pairs, operands = getopt.gnu_getopt(use.args, short, long.split())
    except getopt.GetoptError:
        raise Unsure("it has an option that Backout does not follow") from None
    given = {_KEYS[option]: variables.expand(value) for option, value in pairs if option in _KEYS}
    if use.name != "pg_restore":
        free = [key for key in ("dbname", "user") if key not in given]
        if len(operands) > len(free):
            raise Unsure("it has more arguments than Backout expects")
        given |= dict(zip(free, map(variables.expand, operands), strict=False))
    name = given.get("dbname", "")
    if use.name in ("dropdb", "createdb"):
        return of_options(given, own)
    if "://" in name:
        # The options stand in for what the URL leaves out.
        more = {f"PG{key.upper()}": value for key, value in given.items() if key != "dbname"}
        return Url.parse(name, _libpq(own) | more)
    if "=" in name:
        del given["dbname"]
        given |= dict(pair.split("=", 1) for pair in shlex.split(name))
    return of_options(given, own)


def _sql(use: ProgramUse) -> Iterable[str]:
    for piece in databases.pieces(use):
        if piece is None or _FROM_THE_SHELL.search(piece):
            raise Unsure("Backout cannot read all of its SQL")
        yield piece
