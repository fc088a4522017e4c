"""What a read-only look can tell of whether an undo's statements and writes will be accepted."""

from collections.abc import Iterator

from backout.compensations.postgres.catalog import CONSTRAINTS, Catalog, Thing
from backout.compensations.postgres.link import Link, identifier
from backout.compensations.postgres.undo_plan import UndoPlan
from backout.compensations.shared import rows
from backout.model.errors import TargetUnavailable
from backout.model.text import count, listed
from backout.store.blobs import Blobs

_RIGHTS = """SELECT name, pg_has_role(relowner, 'USAGE'),
        ARRAY(SELECT p FROM unnest('{INSERT,UPDATE,DELETE}'::text[]) p
            WHERE has_table_privilege(c.oid, p)),
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal
            AND tgenabled <> 'D' UNION SELECT FROM pg_rewrite WHERE ev_class = c.oid)
    FROM unnest($1::text[]) name JOIN pg_class c ON c.oid = name::regclass"""


def require_rights(link: Link, plan: UndoPlan) -> None:
    """Altering a table takes its owner, and so does keeping its triggers from firing."""
    now = plan.now or Catalog()
    altered = {
        thing.id for each in plan.statements if not each.optional for thing in now.lineage(each.id)
    }
    writes = {each.id: each for each in plan.writes}
    ids = {table.sql: table.id for table in now.tables if table.id in altered | writes.keys()}
    lacking = []
    for name, owns, rights, fires in link.rows(_RIGHTS, list(ids)):
        id, write = ids[name], writes.get(ids[name])
        counts = (write.inserted, write.updated, write.deleted) if write else (0, 0, 0)
        needed = [p for p, n in zip(("INSERT", "UPDATE", "DELETE"), counts, strict=True) if n]
        if not owns and (id in altered or fires):
            lacking.append(f"does not own {now.title(id)}")
        elif missing := [each for each in needed if each not in rights]:
            lacking.append(f"lacks {' and '.join(missing)} on {now.title(id)}")
    if lacking:
        raise TargetUnavailable(
            f"The role {link.url.user} {listed(lacking)}. Set {plan.record.address.variable} to a"
            " URL of the tables' owner, and roll back again."
        )


def constraint_notes(link: Link, plan: UndoPlan, blobs: Blobs) -> Iterator[str]:
    """About constraints that come back to tables which may have later rows."""
    now, result, unsure = plan.now or Catalog(), plan.schema.result, []
    tables = {table.id: table for table in now.tables}
    for statement in plan.schema.after_rows:
        thing = result.by_id.get(statement.id)
        if not (thing and statement.optional and statement.thing == result.title(thing.id)):
            continue
        unique = thing.kind == "index" and thing.definition.startswith("CREATE UNIQUE")
        table = tables.get(thing.parent)
        if thing.kind == "not null":
            if nulls := _nulls(link, plan, result.by_id[thing.parent], blobs):
                yield (
                    f"{statement.thing} is left off, as {count(nulls, 'later row')} would have no"
                    f" value there. Once that is put right, run: {statement.sql}"
                )
        elif table and (unique or thing.kind in CONSTRAINTS):
            has_rows = link.value(f"SELECT EXISTS (SELECT FROM {table.sql})")
            unsure += [statement.thing] * has_rows
    if unsure:
        yield (
            f"if later rows break {listed(unsure)}, that comes back NOT VALID or is left off,"
            " and the report gives the statement that finishes it"
        )


def reference_notes(plan: UndoPlan) -> Iterator[str]:
    """In a column that stays, a later value looks like an earlier one, so it is no conflict."""
    now, result = plan.now or Catalog(), plan.schema.result.by_id
    for key in now.things:
        if key.kind == "foreign key" and "inherited" not in key.facts:
            far = now.by_id[key.references[0]].parent if key.references[0] in now.by_id else None
            if far and far not in result and all(id in result for id in key.columns):
                yield (
                    f"later values in {listed([now.title(id) for id in key.columns])} stay as they"
                    f" are, though {now.title(far)}, which they refer to, goes"
                )


def _nulls(link: Link, plan: UndoPlan, column: Thing, blobs: Blobs) -> int:
    """How many rows will have NULL in a column of the result."""
    now = plan.now or Catalog()
    table = next((each for each in now.tables if each.id == column.parent), None)
    there = now.by_id.get(column.id)
    filled = not there and (
        plan.schema.result.children(column.id, "default") or "generated" in column.hints
    )
    if not table or table.partitioned or filled:
        return 0
    condition = f"num_nulls({identifier(there.name)}) = 1" if there else "true"
    nulls: int = link.value(f"SELECT count(*) FROM ONLY {table.sql} WHERE {condition}")
    for write in plan.writes:
        if nulls and write.id == table.id and column.id in write.table.ids:
            old_value = write.table.adapt(write.before)
            place = write.table.ids.index(column.id)
            for old, new in rows.pairs(write, blobs):
                nulls -= old is not None and (not there or old_value(old)[place] is None)
                nulls += new is not None and new[place] is None
    return nulls
