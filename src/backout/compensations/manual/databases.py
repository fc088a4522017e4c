"""Database clients and migration tools."""

import os
import re
from collections.abc import Iterator
from itertools import chain

from backout.compensations.manual.inputs import Source
from backout.compensations.manual.rules import ProgramUse, Rule, SideEffect
from backout.local.sql_text import TEST_DATABASE, SqlReader

_NO_COPY = (
    "Backout copies only SQLite files in the workspace and registered PostgreSQL databases, "
    "and could not show that this was one."
)
_NOISE = re.compile(r"'[^']*'|--[^\n]*|/\*[^*]*\*/")
_SQL_READ = re.compile(
    r"\s*(?:$|select\b|show\b|desc(?:ribe)?\b|explain\b|with\b|table\b|use\b|pragma\s+\w+\s*(?:\(|$)"
    r"|\\[dlx]|\.(?:tables|schema|dump|indexes|headers|mode))",
    re.I,
)
_SQL_WRITE = re.compile(
    r"\b(?:insert|update|delete|merge|into|drop|setval|gexec|pg_terminate\w+)\b", re.I
)
_INCLUDE = re.compile(
    r"""(?:^|;)[ \t]*(?:\\ir?|\\include(?:_relative)?|\\\.|source|\.read|:r)[ \t]+"""
    r"""(?:'([^'\n]+)'|"([^"\n]+)"|([^\s;]+))""",
    re.I | re.M,
)
_INCLUDE_HINT = re.compile(r"\\i|\\\. |source |\.read |:r ")
IN_A_FILE = ("sqlite3", "duckdb")
FILE_CLIENT_OPTIONS = "-init -f -cmd -separator -newline -nullvalue -vfs -c -s"
"""Their options that take a value."""
_FILE_OPTIONS = {
    "psql": ("-f", "--file"),
    "cqlsh": ("-f", "--file"),
    "sqlcmd": ("-i", "--input-file"),
    "clickhouse-client": ("--queries-file",),
    "sqlite3": ("-init",),
    "duckdb": ("-init", "-f"),
}
_REDIS_READ = re.compile(
    r"[hm]?get(?:all)?|keys|[hsz]?scan|ping|info|p?ttl|type|exists|[lz]range|[hl]len|smembers"
    r"|[sz]card|dbsize|monitor",
    re.I,
)
_REDIS_DESTROYS = re.compile(r"\bflush(?:all|db)\b", re.I)
_MONGO_DESTROYS = re.compile(r"\.(?:drop|dropDatabase)\(|\.(?:deleteMany|remove)\(\s*\{\s*\}")
_MONGO_WRITE = re.compile(
    r"\.(?:insert|update|delete|remove|drop|create|replace|rename|bulk|save|find\w*And|runC|adminC)"
    r"|\$(?:out|merge)"
)
_MIGRATIONS: dict[str, tuple[str, str, str]] = {
    "alembic": ("upgrade|downgrade|stamp", "downgrade base", "history"),
    "manage.py": ("migrate|loaddata", r"flush|reset_db|migrate \S+ zero", "showmigrations"),
    "flask": ("db (?:upgrade|downgrade)", "db downgrade base", "db history"),
    "rails": (
        r"db:(?:migrate(?!:status)|rollback|seed|setup|prepare|create)\S*",
        r"db:(?:drop|reset|purge|schema:load|truncate_all|migrate:reset)\S*",
        "db:migrate:status",
    ),
    "prisma": (
        "migrate (?:deploy|dev|resolve)|db (?:push|seed|execute)",
        r"migrate reset|db push(?: \S+)* --(?:force-reset|accept-data-loss)",
        "migrate status",
    ),
    "drizzle-kit": (r"migrate|push\S*", r"push\S*(?: \S+)* --force", ""),
    "knex": ("migrate:(?:latest|up|down|rollback)|seed:run", "migrate:rollback --all", ""),
    "sequelize": (r"db:(?:migrate(?!:status)|seed)\S*", "db:drop|db:migrate:undo:all", ""),
    "typeorm": ("migration:(?:run|revert)|schema:sync", "schema:drop", ""),
    "artisan": (
        "migrate|migrate:rollback|db:seed",
        "migrate:(?:fresh|refresh|reset)|db:wipe",
        "migrate:status",
    ),
    "flyway": ("migrate|undo|repair|baseline", "clean", "info"),
    "liquibase": (r"update|rollback(?:-count)?", "drop-?[aA]ll", "history"),
    "goose": (r"up\S*|down\S*|redo", "reset", ""),
    "dbmate": ("up|migrate|down|rollback", "drop", "status"),
    "migrate": ("up|down|goto|force", "drop", ""),
    "diesel": ("migration (?:run|revert|redo)", "database reset", "migration list"),
    "sqlx": ("migrate (?:run|revert)", "database (?:drop|reset)", "migrate info"),
    "atlas": ("(?:migrate|schema) apply", "schema clean", ""),
    "supabase": ("db push|migration up", "db reset", "migration list"),
    "mix": (r"ecto\.(?:migrate|rollback)", r"ecto\.(?:drop|reset)", "ecto.migrations"),
    "dotnet": ("ef database update", "ef database drop", "ef migrations list"),
}
"""For each tool: the words that migrate, that discard data, and that list migrations."""
_ALIASES = {"rake": "rails", "django-admin": "manage.py", "sequelize-cli": "sequelize"}
_SCRIPT = re.compile(r"(?:db[:-])?migrat\S*|db[:-](?:push|reset|drop|seed)\S*")


def _changed(use: ProgramUse, *, destroys: bool, suggestion: list[str] | None = None) -> SideEffect:
    if destroys and not _sets_up_tests(use):
        return SideEffect(
            f"discarded data in a database with {use.name}",
            f"{_NO_COPY} Restore any other from a backup.",
            irreversible=True,
            gate=f"{use.name} discards data in a database, of which Backout may have no copy",
        )
    why = f"{_NO_COPY} Putting files back changes no other."
    return SideEffect(f"may have changed a database with {use.name}", why, suggestion)


def _sql(use: ProgramUse) -> SideEffect | None:
    if use.has("-readonly") or (use.name == "psql" and use.has("-l --list")):
        return None
    texts, files = _given(use)
    piped = use.command.piped_text()
    spelled = texts if piped is None else [*texts, piped]
    reader = SqlReader(
        backslashes=use.name in ("mysql", "mariadb", "clickhouse-client"),
        spares_tests=use.place.within == "container",
    )
    destroys = any(map(reader.destroys, filter(None, pieces(use))))
    sql = _NOISE.sub(" ", ";".join(spelled)[:1_000_000])
    reads = all(map(_SQL_READ.match, sql.split(";"))) and not _SQL_WRITE.search(sql)
    if spelled and reads and not (files or destroys) and sum(map(len, spelled)) < 1_000_000:
        return None
    return _changed(use, destroys=destroys)


def _given(use: ProgramUse) -> tuple[list[str], list[str]]:
    """The SQL among a client's arguments, and the files that they name."""
    files = use.values(*_FILE_OPTIONS.get(use.name, ()))
    if use.name in IN_A_FILE:
        return use.values_after("-(?:cmd|c|s)") + use.operands(FILE_CLIENT_OPTIONS)[1:], files
    if use.name == "psql":
        texts = use.values("-c", "--command") + use.values_after("-[1AabeqtwXx]+c")
        return texts, files + use.values_after("-[1AabeqtwXx]+f")
    texts = use.values("-e", "--execute", "-q", "-Q", "--query")
    return texts + use.values_after("-[BNsv]+e"), files


def pieces(use: ProgramUse, only: str | None = None) -> Iterator[str | None]:
    """All the SQL that a client is given, or that of `only` this file and what it includes.

    None stands for what cannot be read.
    """
    place, command = use.place, use.command
    texts, files = ([], [only]) if only else _given(use)
    folders = ["", *(os.path.dirname(name) for name in files[:1])]

    def read(sources: list[Source], depth: int) -> Iterator[str | None]:
        if not sources or depth > 4:
            yield None
            return
        for piece in chain.from_iterable(sources):
            yield piece
            includes = _INCLUDE.findall(piece) if _INCLUDE_HINT.search(piece.lower()) else []
            for spellings in includes[:100]:
                paths = {os.path.join(folder, "".join(spellings)) for folder in folders}
                found = [each for path in paths for each in place.files(command, path)]
                yield from read(found, depth + 1)
            if len(includes) > 100:
                yield None

    for text in texts:
        yield from read(place.texts(command, text), 0)
    for name in files:
        yield from read(place.files(command, name), 0)
    if only:
        return
    fed = command.upstream or command.input_file or command.input is not None
    if (fed and use.name in IN_A_FILE) or command.piped_text() is not None or not (texts or files):
        yield from read(place.stdin(command), 0)
    if place.budget.is_spent:
        yield None


def _redis(use: ProgramUse) -> SideEffect | None:
    words = use.operands("-h -p -a -n -u -s --user --pass --pattern")
    if use.has("--scan") or (words and _REDIS_READ.fullmatch(words[0])):
        return None
    pieces = words[:1] or chain.from_iterable(use.place.stdin(use.command))
    return _changed(use, destroys=any(map(_REDIS_DESTROYS.search, pieces)))


def _mongo(use: ProgramUse) -> SideEffect | None:
    place, command = use.place, use.command
    code = " ".join(use.values("--eval")) or command.piped_text()
    files = [arg for arg in use.args if arg.endswith(".js")]
    sources = [each for name in files for each in place.files(command, name)]
    sources += place.texts(command, code) if code else place.stdin(command)
    destroys = any(map(_MONGO_DESTROYS.search, chain.from_iterable(sources)))
    if code and not (destroys or _MONGO_WRITE.search(code)):
        return None
    return _changed(use, destroys=destroys)


def _sets_up_tests(use: ProgramUse) -> bool:
    """A project's test run often makes its database afresh, in a container."""
    given = use.place.variables.items()
    settings = [*use.args, *(f"{name}={''.join(words)}" for name, words in given)]
    return use.place.within == "container" and (
        any(re.fullmatch(r"(?:\w+_ENV|--env)=test(?:ing)?", word) for word in settings)
        or (use.name == "dropdb" and bool(TEST_DATABASE.fullmatch("".join(use.operands()[-1:]))))
    )


def _admin(use: ProgramUse) -> SideEffect | None:
    if use.name == "mysqladmin" and not {"drop", "create", "password"} & set(use.args):
        return None
    if use.name == "pg_restore" and not use.has("-d --dbname"):
        return None
    cleans = use.has("--clean --drop") or (use.name == "pg_restore" and use.has("-c"))
    return _changed(use, destroys=use.name == "dropdb" or "drop" in use.args or cleans)


def _migration(use: ProgramUse) -> SideEffect | None:
    writes, destroys, listing = _MIGRATIONS[_ALIASES.get(use.name, use.name)]
    if use.has("--dry-run --sql --plan --check --pretend --create-only"):
        return None
    line = " ".join(use.args[:50])[:2000]
    destroyed = bool(re.search(rf"(?<!\S)(?:{destroys})(?!\S)", line))
    if not destroyed and not re.search(rf"(?<!\S)(?:{writes})(?!\S)", line):
        return None
    program = use.command.words[: -len(use.args)]
    suggestion = [*program, *listing.split()] if listing else None
    return _changed(use, destroys=destroyed, suggestion=suggestion)


def scripted_migration(use: ProgramUse) -> SideEffect | None:
    """`npm run db:push` and `make migrate` hide the tool, but their names say enough."""
    script = next((word for word in use.operands()[:2] if _SCRIPT.fullmatch(word)), None)
    if script is None or re.search("status|generate|create|make|new", script):
        return None
    forced = use.has("--force --force-reset --accept-data-loss")
    return _changed(use, destroys=forced or "reset" in script or "drop" in script)


RULES: dict[str, Rule] = {
    "psql mysql mariadb sqlite3 duckdb sqlcmd cqlsh clickhouse-client": _sql,
    "redis-cli valkey-cli": _redis,
    "mongo mongosh": _mongo,
    "dropdb createdb pg_restore mysqladmin mysqlimport mongorestore mongoimport": _admin,
    " ".join([*_MIGRATIONS, *_ALIASES]): _migration,
}
