"""Database clients and migration tools."""

import re

from backout.compensations.manual.rules import ProgramUse, Rule, SideEffect

_NO_COPY = "Backout copies a database only if it is a file in the workspace."
_NOISE = re.compile(r"'[^']*'|--[^\n]*|/\*[^*]*\*/")
_SQL_READ = re.compile(
    r"\s*(?:$|select\b|show\b|desc(?:ribe)?\b|explain\b|with\b|table\b|use\b|pragma\s+\w+\s*(?:\(|$)"
    r"|\\[dlx]|\.(?:tables|schema|dump|indexes|headers|mode))",
    re.I,
)
_SQL_WRITE = re.compile(
    r"\b(?:insert|update|delete|merge|into|drop|setval|pg_terminate\w+)\b", re.I
)
_SQL_DESTROYS = re.compile(
    r"\b(?:drop\s+(?:table|database|schema|column|keyspace|owned)\b|truncate\s+[\w\"`]"
    r"|delete\s+from\s+[\w.\"`]+\s*(?:;|$))",
    re.I,
)
_REDIS_READ = re.compile(
    r"[hm]?get(?:all)?|keys|[hsz]?scan|ping|info|p?ttl|type|exists|[lz]range|[hl]len|smembers"
    r"|[sz]card|dbsize|monitor",
    re.I,
)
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
    if destroys:
        return SideEffect(
            f"discarded data in a database with {use.name}",
            f"{_NO_COPY} Restore any other from a backup.",
            irreversible=True,
            gate=f"{use.name} discards data in a database, of which Backout may have no copy",
        )
    why = f"{_NO_COPY} Putting files back changes no other."
    return SideEffect(f"may have changed a database with {use.name}", why, suggestion)


def _sql(use: ProgramUse) -> SideEffect | None:
    if use.name in ("sqlite3", "duckdb"):
        texts = use.operands()[1:]
    elif use.name == "psql":
        texts = use.values("-c", "--command") + use.values_after("-[AtqX]+c")
    else:
        texts = use.values("-e", "--execute", "-q", "-Q", "--query")
    if (piped := use.command.piped_text()) is not None:
        texts.append(piped)
    if use.has("-readonly") or (use.name == "psql" and use.has("-l --list")):
        return None
    sql = _NOISE.sub(" ", ";".join(texts)[:1_000_000])
    reads = all(map(_SQL_READ.match, sql.split(";"))) and not _SQL_WRITE.search(sql)
    if texts and reads and not use.has("-f --file") and sum(map(len, texts)) < 1_000_000:
        return None
    return _changed(use, destroys=bool(_SQL_DESTROYS.search(sql)))


def _redis(use: ProgramUse) -> SideEffect | None:
    words = use.operands("-h -p -a -n -u -s --user --pass --pattern")
    if use.has("--scan") or (words and _REDIS_READ.fullmatch(words[0])):
        return None
    text = f"{words[0] if words else use.command.piped_text()}".lower()
    return _changed(use, destroys="flushall" in text or "flushdb" in text)


def _mongo(use: ProgramUse) -> SideEffect | None:
    code = " ".join(use.values("--eval")) or use.command.piped_text()
    if code and not _MONGO_WRITE.search(code):
        return None
    return _changed(use, destroys=bool(_MONGO_DESTROYS.search(code or "")))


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
