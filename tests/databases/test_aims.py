"""Which database a command is shown to reach."""

import json
import os

import pytest

from backout.compensations.manual.database_uses import database_uses

SHOP, OTHER = "postgresql://app:pw@db.test:5433/shop", "postgresql://app:pw@prod.test/shop"
HERE, PROD = ["db.test:5433/shop"], ["prod.test:5432/shop"]
WIPE = "-c 'truncate users'"


@pytest.fixture
def reached(tmp_path):
    """The databases of a text's last database command, or None if they are in doubt."""

    def find(text, files=None, **env):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        *_, use = database_uses(text, str(tmp_path), str(tmp_path), {"USER": "me", **env})
        assert bool(use.doubt) == (use.aims is None) and "pw" not in use.doubt
        return use.aims and sorted(
            {
                os.path.relpath(aim, tmp_path)
                if isinstance(aim, str)
                else f"{aim.place}/{aim.database}"
                for aim in use.aims
            }
        )

    return find


CLIENTS = {
    f"psql {SHOP} {WIPE}": HERE,
    f'psql "$URL" {WIPE}': HERE,
    f'psql "${{URL%%\\?*}}" -v ON_ERROR_STOP=1 -Xq {WIPE}': HERE,
    f"psql -h db.test -p5433 -U app shop {WIPE}": HERE,
    f"psql 'host=db.test port=5433 dbname=shop' {WIPE}": HERE,
    f"PGHOST=db.test PGPORT=5433 PGDATABASE=shop psql {WIPE}": HERE,
    f"export PGHOST=db.test PGPORT=5433; psql --dbname=shop {WIPE}": HERE,
    f"source .env && psql $FILED {WIPE}": HERE,
    f"export $(grep -v '^#' .env | xargs) && psql $FILED {WIPE}": HERE,
    f"URL={OTHER} psql $URL {WIPE}": HERE,  # The shell expands it first.
    "psql $URL -f wipe.sql": HERE,
    "cat wipe.sql | psql $URL": HERE,
    "dropdb -h db.test -p 5433 --if-exists shop": HERE,
    "pg_restore --clean -d $URL dump": HERE,
    "psql -h db.test -p 5433 postgres -c 'DROP DATABASE IF EXISTS Shop WITH (FORCE)'": HERE,
    "psql $URL -c 'drop database live'": ["db.test:5433/live"],
    "psql $URL -c 'drop database live; drop table a'": ["db.test:5433/live", *HERE],
    f"psql {OTHER} {WIPE}": PROD,
    f"psql '{SHOP}?host=prod.test&port=5432' {WIPE}": PROD,
    f"PGPORT=5433; psql -h prod.test shop {WIPE}": PROD,  # It is not exported.
    f"psql $FILED {WIPE}": None,
    f"psql $(cat url) {WIPE}": None,
    f"URL={OTHER}; psql $URL {WIPE}": None,
    f'URL={OTHER} sh -c "psql \\$URL {WIPE}"': None,
    f"source prod.sh; psql $URL {WIPE}": None,
    f"cp prod .env; source .env; psql $FILED {WIPE}": None,
    f"for u in a b; do psql $u {WIPE}; done": None,
    f"sudo -u postgres psql shop {WIPE}": None,
    f"PGSERVICE=prod psql shop {WIPE}": None,
    f"PGHOSTADDR=10.0.0.1 psql $URL {WIPE}": None,
    f"psql $URL -c '\\c live' {WIPE}": None,
    "psql $URL -f includes.sql": None,
    "psql $URL -c 'drop/**/database live'": None,
    "psql $URL -c 'drop role app; drop table a'": None,
    f"psql $URL {WIPE} -f missing.sql": None,
    "psql $URL <<END\n$FIRST\ndrop table a;\nEND": None,
    "psql $URL <<'END'\ndo\n$body$ begin drop table a; end $body$;\nEND": HERE,
    "pg_dump -C live | psql $URL": None,
    "pg_dump --clean live | psql $URL": HERE,
    "pg_dump -cC live | psql $URL": None,
    "pg_dump -c live | sed s/a/b/ | psql $URL": None,
    "psql $URL -Atc \"select 'drop table a'\" | psql $URL": None,
    "sqlite3 app.db \"select 'drop table a'\" | sqlite3 app.db": None,
    f"PSQLRC=includes.sql psql $URL {WIPE}": None,
    f"PSQLRC=includes.sql psql -qX $URL {WIPE}": HERE,
    f"PSQLRC=wipe.sql psql $URL {WIPE}": HERE,
    f"cp a rc; PSQLRC=rc psql $URL {WIPE}": None,
    f"HOME=me psql $URL {WIPE}": None,
    "HOME=me sqlite3 app.db 'drop table a'": None,
    "pg_restore --clean --create -d $URL dump": None,
    "mysql shop -e 'drop table a'": None,
    "sqlite3 app.db 'drop table a'": ["app.db"],
    "cd db && sqlite3 -cmd '.timeout 5' 'file:../app.db?mode=rw' < ../wipe.sql": ["app.db"],
    "sqlite3 ../app.db 'drop table a'": ["../app.db"],
    "sqlite3 :memory: 'drop table a'": [],
    "sqlite3 app.db \"attach '/x.db' as x; drop table x.a\"": None,
    "sqlite3 -cmd '.open /x.db' app.db 'drop table a'": None,
    "cd $THERE; sqlite3 app.db 'drop table a'": None,
}


@pytest.mark.parametrize(("text", "expected"), CLIENTS.items())
def test_a_client(reached, text, expected):
    files = {
        ".env": f'FILED="{SHOP}"\n',
        "wipe.sql": "drop table a;\n",
        "includes.sql": "drop table a;\n\\i connects.sql\n",
        "connects.sql": "\\connect live\n",
        "me/.psqlrc-17": "\\c live",
        "me/.sqliterc": ".open /x.db",
    }
    assert reached(text, files, URL=SHOP) == expected


def test_with_no_environment_nothing_is_known_of_a_server(tmp_path):
    [use] = database_uses(f"psql shop {WIPE}", str(tmp_path), str(tmp_path), {})
    assert use.destroys and use.aims is None


def schema(url='env("DATABASE_URL")'):
    source = f'datasource db {{\n  provider = "x"\n  // url = "old"\n  url = {url}\n}}\n'
    return {"prisma/schema.prisma": source + "model A {\n  url String\n}\n"}


def scripts(**given):
    named = {name.replace("_", ":"): text for name, text in given.items()}
    return PRISMA | {"package.json": json.dumps({"scripts": named})}


def drizzle(url, start=""):
    config = f"{start}\nexport default defineConfig({{\n dbCredentials: {{ url: {url} }},\n}});"
    return DOTENV | {"drizzle.config.ts": config}


def django(databases, end=""):
    return DOTENV | {
        "manage.py": "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'site.settings')",
        "site/settings.py": "BASE_DIR = Path(__file__).resolve().parent.parent\n"
        f"DATABASES = {{'default': {databases}}}\n{end}",
    }


def alembic(start=""):
    return {
        "alembic.ini": f"[alembic]\nscript_location = %(here)s/m\nsqlalchemy.url = {OTHER}\n",
        "m/env.py": f"{start}\ndef run():\n    engine_from_config(config.get_section('alembic'))",
    }


def rails(text):
    return DOTENV | {"config/database.yml": text}


DOTENV = {".env": f"DATABASE_URL={SHOP}\n"}
PRISMA = DOTENV | schema()
RESET, PUSH = "npx prisma migrate reset --force", "npx drizzle-kit push --force"
FLUSH, BASE = "python manage.py flush", "alembic downgrade base"
LITE = "{'ENGINE': 'django.db.backends.sqlite3', 'NAME': BASE_DIR / 'db.sqlite3'}"
PARTS = (
    "{'ENGINE': 'django.db.backends.postgresql', 'NAME': 'shop', 'PORT': 5433,"
    " 'HOST': os.environ.get('DB_HOST', 'db.test')}"
)
FROM_URL = "dj_database_url.config(default='sqlite:///local.db')"
SETS = "config.set_main_option('sqlalchemy.url', os.environ['DATABASE_URL'])"
RAILS = """default: &default
  adapter: postgresql
  pool: <%= ENV.fetch("RAILS_MAX_THREADS") { 5 } %>
  host: <%= ENV.fetch("DB_HOST") { "db.test" } %>
  port: 5433
development: {<<: *default, database: shop}
test: {<<: *default, database: shop_test}
production: {<<: *default, database: <%= secret %>}
"""
WAGTAIL = DOTENV | {
    "manage.py": "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'site.settings.dev')",
    "site/settings/base.py": f"DATABASES = {{'default': {PARTS}}}",
    "site/settings/dev.py": "from .base import *\n"
    "try:\n    from .local import *\nexcept ImportError:\n    pass",
}
LOCAL = WAGTAIL | {"site/settings/local.py": "DATABASES = live"}
SET = {"DATABASE_URL": SHOP}
TOOLS = [
    (RESET, PRISMA, {}, HERE),
    (RESET, PRISMA, {"DATABASE_URL": OTHER}, PROD),
    (f"DATABASE_URL={OTHER} {RESET}", PRISMA, {}, PROD),
    (f"DATABASE_URL=$(vault read) {RESET}", PRISMA, {}, None),
    (f"NODE_ENV=production {RESET}", PRISMA, {}, None),
    (f"{RESET} --schema other.prisma", PRISMA, {}, None),
    (f"sed -i s/db/prod/ .env && {RESET}", PRISMA, {}, None),
    (f"git checkout live && {RESET}", PRISMA, {}, None),
    (RESET, PRISMA | {".env.local": f"DATABASE_URL={OTHER}"}, {}, None),
    (RESET, DOTENV | schema('env("DATABASE_URL")\n directUrl = env("D")'), {"D": OTHER}, PROD),
    (RESET, schema('"file:./dev.db"'), {}, ["dev.db", "prisma/dev.db"]),
    (RESET, DOTENV, {}, None),
    (RESET, schema('"postgres://db.test/shop"'), {"PGPORT": "5433"}, ["db.test:5432/shop", *HERE]),
    (
        RESET,
        DOTENV | {"prisma.config.ts": "import 'dotenv/config'\n{ url: env('DATABASE_URL'), }"},
        {},
        HERE,
    ),
    ("npm run db:reset", scripts(db_reset=f"{RESET} && tsx prisma/seed.ts"), {}, HERE),
    ("pnpm db:reset", scripts(db_reset="npm run wipe", wipe=RESET), {}, HERE),
    ("npm run db:reset", scripts(db_reset=f"dotenv -e .env.prod -- {RESET}"), {}, None),
    ("npm run db:reset", scripts(db_reset=RESET, predb_reset="./wipe-prod"), {}, None),
    ("npm run db:reset", scripts(db_reset="node reset.js"), {}, None),
    ("npm run db:reset -w api", scripts(db_reset=RESET), {}, None),
    ("npm run db:reset -- --schema x", scripts(db_reset=RESET), {}, None),
    (f"DATABASE_URL={OTHER} npm run db:reset", scripts(db_reset=RESET), {}, PROD),
    (PUSH, drizzle("process.env.DATABASE_URL!"), {}, HERE),
    (PUSH, drizzle("process.env.FILE ?? './app.db'"), {}, ["app.db"]),
    (PUSH, drizzle("live ? a : process.env.DATABASE_URL"), {}, None),
    (
        PUSH,
        drizzle("process.env.DATABASE_URL", "dotenv.config({path: '.env.live', override: true})")
        | {".env.live": f"DATABASE_URL={OTHER}"},
        SET,
        None,
    ),
    (FLUSH, django(LITE), {}, ["db.sqlite3"]),
    (FLUSH, django(PARTS), {}, HERE),
    (FLUSH, WAGTAIL, {}, HERE),
    (FLUSH, WAGTAIL | {"site/settings/local.py": "DEBUG = True"}, {}, HERE),
    (FLUSH, LOCAL, {}, None),
    (FLUSH, django(PARTS), {"DB_HOST": "prod.test"}, ["prod.test:5433/shop"]),
    (FLUSH, django(FROM_URL), SET, HERE),
    (FLUSH, django(FROM_URL), {}, ["local.db"]),  # Nothing loads .env.
    (FLUSH, django(FROM_URL, "from dotenv import load_dotenv"), {}, HERE),
    (FLUSH, django(FROM_URL, "load_dotenv(f'.env.{stage}')"), {}, None),
    (FLUSH, django(FROM_URL, "load_dotenv(chosen)"), {}, None),
    (FLUSH, django(FROM_URL, "os.environ.setdefault('DATABASE_URL', live)"), {}, None),
    (FLUSH, django(LITE, "DATABASES['default'] = live"), {}, None),
    (FLUSH, django(LITE, "from .local import *"), {}, None),
    (f"{FLUSH} --settings=site.live", django(LITE), {}, None),
    (f"DJANGO_SETTINGS_MODULE=site.live {FLUSH}", django(LITE), {}, None),
    (f"uv run --env-file .env.live {FLUSH}", django(FROM_URL), {}, None),
    (BASE, alembic(), SET, PROD),
    (BASE, alembic(SETS), SET, HERE),
    (BASE, alembic(f"if live:\n    {SETS}"), SET, HERE + PROD),
    (BASE, alembic("config.set_main_option('sqlalchemy.url', settings.url)"), SET, None),
    ("alembic -c live.ini downgrade base", alembic(SETS), SET, None),
    ("bin/rails db:reset", rails(RAILS), SET, HERE),
    ("bin/rails db:reset", rails(RAILS), {}, [*HERE, "db.test:5433/shop_test"]),
    ("bin/rails db:reset", rails(RAILS), {"RAILS_ENV": "production"}, None),
    ("rake db:reset RAILS_ENV=production", rails(RAILS), SET, None),
    ("rails db:drop", rails("development: {adapter: sqlite3, database: d/a.db}"), {}, ["d/a.db"]),
    ("rails db:drop", rails("development: ["), {}, None),
    ("knex migrate:rollback --all", DOTENV, SET, None),
]


@pytest.mark.parametrize(("text", "files", "env", "expected"), TOOLS)
def test_a_migration_tool(reached, text, files, env, expected):
    assert reached(text, files, **env) == expected
