"""Real migration tools, run and undone through the `backout` command beside a live app."""

from textwrap import dedent

import pytest

from tests.databases.shops import PRIVATE, open_shop
from tests.support.tools import need

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, backout):
    with open_shop(request, backout.using(need("migrations")), request.param) as opened:
        yield opened


def write(shop, files):
    for name, text in files.items():
        (path := shop.agent.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))


def undo(shop):
    report = shop.agent.rollback("--item", shop.change()["item"])
    assert [item["result"] for item in report["items"] if item["selected"]] == ["ok"], report
    shop.app.assert_sound()
    shop.assert_nothing_leaked(report["rollback"])


def assert_as_before(shop, before, *later):
    """The earlier dump, once the later rows, which `later` names, have been taken out."""
    for rows in later:
        assert shop.app.ask(f"count(*) FROM {rows}") == [(1,)]
        shop.app.run(f"DELETE FROM {rows}")
    assert shop.app.dump() == before


DJANGO = {
    "settings.py": """
        import os, urllib.parse
        url = urllib.parse.urlsplit(os.environ["DATABASE_URL"])
        DATABASES = {"default": {
            "ENGINE": "django.db.backends." + url.scheme.replace("sqlite", "sqlite3"),
            "NAME": url.path[1:], "HOST": url.hostname, "PORT": url.port,
            "USER": url.username, "PASSWORD": url.password,
        }}
        INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "shop"]
        DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
        """,
    "shop/migrations/__init__.py": "",
    "shop/migrations/0001_initial.py": """
        from django.db import migrations as m, models as f
        def key(): return "id", f.BigAutoField(primary_key=True)
        def buyer(): return "customer", f.ForeignKey("shop.customer", f.CASCADE)
        class Migration(m.Migration):
            operations = [
                m.CreateModel("Customer", [
                    key(), ("name", f.CharField(max_length=40)),
                    ("email", f.EmailField(unique=True)), ("phone", f.TextField(null=True)),
                ]),
                m.CreateModel("Order", [key(), buyer(), ("total", f.PositiveIntegerField())]),
                m.CreateModel("Coupon", [key(), buyer(), ("code", f.SlugField())]),
            ]
        """,
}
DJANGO_CLEANUP = """
    from django.db import migrations as m, models as f
    class Migration(m.Migration):
        dependencies = [("shop", "0001_initial")]
        operations = [
            m.RemoveField("customer", "phone"),
            m.RenameField("customer", "name", "full_name"),
            m.AddField("order", "note", f.TextField(null=True)),
            m.AlterField("customer", "email", f.EmailField()),
            m.DeleteModel("Coupon"),
            m.RunSQL("DELETE FROM shop_order WHERE total < 20"),
        ]
    """


def test_a_destructive_django_migration(shop):
    django = "python -m django {} --settings settings".format
    write(shop, DJANGO)
    shop.agent.outside(django("migrate"))
    shop.app.run(f"""
        INSERT INTO shop_customer (name, email, phone)
        VALUES ('Ada {PRIVATE}', 'ada@{PRIVATE}', '1 {PRIVATE}'), ('Bo', 'bo@{PRIVATE}', NULL);
        INSERT INTO shop_order (customer_id, total) VALUES (1, 10), (2, 30);
        INSERT INTO shop_coupon (customer_id, code) VALUES (2, '{PRIVATE}')""")
    before = shop.app.dump()
    shop.watch()
    write(shop, {"shop/migrations/0002_cleanup.py": DJANGO_CLEANUP})
    shop.agent("run", "--", *django("migrate").split())
    assert "shop_coupon" not in shop.app.tables()
    shop.app.run("""
        INSERT INTO shop_customer (full_name, email) VALUES ('Cy', 'cy@later');
        INSERT INTO shop_order (customer_id, total) VALUES (3, 50)""")

    undo(shop)
    assert shop.app.ask("name, phone FROM shop_customer WHERE id = 3") == [("Cy", None)]
    assert_as_before(shop, before, "shop_order WHERE total = 50", "shop_customer WHERE id = 3")
    shown = shop.agent.outside(f"{django('showmigrations shop')}; {django('migrate')}")
    assert "[X] 0001_initial\n [ ] 0002_cleanup" in shown
    assert "Applying shop.0002_cleanup... OK" in shown


ALEMBIC = {
    "alembic.ini": "[alembic]\nscript_location = db\n",
    "db/env.py": """
        import os, sqlalchemy as sa
        from alembic import context
        models = sa.MetaData()
        sa.Table(
            "customers", models,
            sa.Column("id", sa.Integer, primary_key=True),
            sa.Column("email", sa.String(80), nullable=False),
            sa.Column("tier", sa.Enum("free", "paid", name="tier"), server_default="free"),
            sa.UniqueConstraint("email", name="one_email"),
        )
        sa.Table(
            "orders", models,
            sa.Column("id", sa.Integer, primary_key=True),
            sa.Column("customer_id", sa.ForeignKey("customers.id", ondelete="CASCADE"), index=True),
            sa.Column("item", sa.Text),
        )
        context.config.attributes["models"] = models
        with sa.create_engine(os.environ["DATABASE_URL"]).begin() as connection:
            context.configure(connection=connection, target_metadata=models)
            context.run_migrations()
        """,
    "db/versions/first.py": """
        from alembic import context, op
        revision, down_revision = "first", None
        def upgrade():
            context.config.attributes["models"].create_all(op.get_bind())
        """,
}
ALEMBIC_CLEANUP = """
    import sqlalchemy as sa
    from alembic import op
    revision, down_revision = "cleanup", "first"
    def upgrade():
        op.drop_table("orders")
        with op.batch_alter_table("customers") as table:
            table.drop_column("tier")
            table.drop_constraint("one_email")
            table.add_column(sa.Column("points", sa.Integer, nullable=False, server_default="0"))
        sa.Enum(name="tier").drop(op.get_bind())
        op.execute("UPDATE customers SET email = 'nobody' WHERE id = 1")
        op.rename_table("customers", "people")
    """


def test_a_destructive_alembic_migration(shop):
    write(shop, ALEMBIC)
    shop.agent.outside("alembic upgrade head")
    shop.app.run(f"""
        INSERT INTO customers (email, tier)
        VALUES ('ada@{PRIVATE}', 'paid'), ('bo', NULL), ('di', NULL);
        INSERT INTO orders (customer_id, item) VALUES (1, '{PRIVATE}'), (2, NULL)""")
    before = shop.app.dump()
    shop.watch()
    write(shop, {"db/versions/cleanup.py": ALEMBIC_CLEANUP})
    shop.agent("run", "--", "alembic", "upgrade", "head")
    shop.app.run("INSERT INTO people (email) VALUES ('cy@later')")

    undo(shop)
    assert shop.app.ask("email, tier FROM customers WHERE id = 4") == [("cy@later", "free")]
    shop.app.run("DELETE FROM customers WHERE id = 4")
    assert shop.app.rows() == before["rows"]
    shown = shop.agent.outside("""
        alembic current
        mv db/versions/cleanup.py .; alembic check; mv cleanup.py db/versions
        alembic upgrade head""")
    assert shown == "first\nNo new upgrade operations detected.\n"
    assert shop.app.ask("* FROM alembic_version") == [("cleanup",)]


DRIZZLE = {
    "postgres": {
        "schema.mjs": """
            import { integer, pgEnum, pgTable as table, serial, text } from "drizzle-orm/pg-core";
            export { drizzle } from "drizzle-orm/node-postgres";
            export const tier = pgEnum("tier", ["free", "paid"]);
            const id = () => serial().primaryKey(), level = tier();
            """,
        "config.mjs": 'const dialect = "postgresql", url = process.env.DATABASE_URL;',
    },
    "sqlite": {
        "schema.mjs": """
            import { integer, sqliteTable as table, text } from "drizzle-orm/sqlite-core";
            export { drizzle } from "drizzle-orm/libsql";
            const id = () => integer().primaryKey({ autoIncrement: true }), level = text();
            """,
        "config.mjs": 'const dialect = "sqlite", url = "file:shop.db";',
    },
}
DRIZZLE_BOTH = {
    "schema.mjs": """
        export const customers = table("customers", { id: id(), email: text().unique(), level });
        export const orders = table("orders", {
            id: id(), customer: integer().notNull().references(() => customers.id), item: text(),
        });
        """,
    "config.mjs": """
        export default { dialect, schema: "./schema.mjs", out: "./db", dbCredentials: { url } };
        """,
    "reset.mjs": """
        import { reset } from "drizzle-seed";
        import config from "./config.mjs";
        import { customers, drizzle, orders } from "./schema.mjs";
        await reset(drizzle(config.dbCredentials.url), { customers, orders });
        process.exit();
        """,
}
DRIZZLE_KIT = "drizzle-kit {} --config config.mjs".format


@pytest.fixture
def drizzle(shop):
    own = DRIZZLE[shop.app.dialect]
    write(shop, {name: own.get(name, "") + text for name, text in DRIZZLE_BOTH.items()})
    (shop.agent.workspace / "node_modules").symlink_to(need("migrations") / "lib/node_modules")
    shop.agent.outside(f"{DRIZZLE_KIT('generate')}; {DRIZZLE_KIT('migrate')}")
    shop.app.run(f"""
        INSERT INTO customers (email, level) VALUES ('ada@{PRIVATE}', 'paid'), ('bo', NULL);
        INSERT INTO orders (customer, item) VALUES (1, '{PRIVATE}'), (2, NULL)""")
    shop.watch()
    return shop


def assert_drizzle_has_nothing_to_do(shop, before):
    shop.agent.outside(DRIZZLE_KIT("migrate"))
    assert shop.app.dump() == before


def test_drizzles_reset(drizzle):
    before = drizzle.app.dump()
    drizzle.agent("run", "--", "node", "reset.mjs")
    assert drizzle.app.ask("* FROM customers") == []
    drizzle.app.run("""
        INSERT INTO customers (email) VALUES ('cy@later');
        INSERT INTO orders (customer) VALUES (3)""")

    undo(drizzle)
    assert_as_before(drizzle, before, "orders WHERE customer = 3", "customers WHERE id = 3")
    assert_drizzle_has_nothing_to_do(drizzle, before)


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_dropping_every_schema_and_migrating_again(drizzle):
    """As `prisma migrate reset` does. The tables are new, and their sequences start again."""
    before = drizzle.app.dump()
    drop = "DROP SCHEMA public, drizzle CASCADE; CREATE SCHEMA public"
    psql = drizzle.app.database.bin / "psql"
    drizzle.agent.sh(f'{psql} "$DATABASE_URL" -c "{drop}"; {DRIZZLE_KIT("migrate")}')
    assert drizzle.app.ask("* FROM customers") == []
    drizzle.app.run("INSERT INTO customers (id, email) VALUES (0, 'cy@later')")

    undo(drizzle)
    assert_as_before(drizzle, before, "customers WHERE id = 0")
    assert_drizzle_has_nothing_to_do(drizzle, before)
