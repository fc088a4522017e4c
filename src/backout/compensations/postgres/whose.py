"""A step's change to a PostgreSQL database, apart from what other clients wrote meanwhile."""

import re
from collections.abc import Iterator
from contextlib import suppress

from backout.compensations.postgres import watch
from backout.compensations.postgres.catalog import LINKS, Catalog
from backout.compensations.postgres.link import Link, ServerError
from backout.compensations.postgres.record import DatabaseRecord
from backout.compensations.postgres.row_shapes import name_of
from backout.compensations.postgres.undo_plan import UndoPlan
from backout.compensations.shared.rows.claims import Layout
from backout.compensations.shared.rows.whose import Signs, divide
from backout.compensations.shared.rows.writers import at_risk, others_tables, warnings
from backout.model.change import Finding
from backout.store.blobs import Blobs

_CONNECTS = re.compile(r"\b(psql|pg_restore|pg_dump)\b")


def signs_of(
    start: watch.Before, end: watch.After, text: str, blobs: Blobs, *, client: bool
) -> Signs:
    """`text` is the command's, and `client` says that it is known to reach the database."""
    connections, stayed = end.company
    expected = max(1, len(_CONNECTS.findall(text)))
    more = bool(start.just_before) if connections is None else connections > expected
    others = others_tables(start.address.id, blobs)
    alone = connections == 1 and not stayed
    return Signs(text, others, end.why_doubtful, more or stayed, alone, client)


def plan_warnings(link: Link, plan: UndoPlan, blobs: Blobs) -> list[str]:
    """Of the tables that others wrote to between steps, or have written to since the last."""
    address, risks = plan.record.address, at_risk(plan.writes)
    others, (snapshot, undid) = others_tables(address.id, blobs), watch.last_look(address, blobs)
    unknown = {each.before.name for each in risks if each.before} - others - {*undid}
    for table in plan.now.tables if plan.now and snapshot and unknown else ():
        if snapshot and (name := name_of(table.schema, table.name)) in unknown:
            first_unseen = int(snapshot.split(":")[1]) % 2**32
            newer = f"age(xmin) BETWEEN 0 AND age('{first_unseen}'::xid)"
            with suppress(ServerError), link.transaction(read_only=True):
                if link.rows(f"SELECT FROM ONLY {table.sql} WHERE {newer} LIMIT 1"):
                    others.add(name)
    return warnings(risks, others)


def divided(change: Finding, signs: Signs, blobs: Blobs) -> Iterator[tuple[Finding, str | None]]:
    """Oldest first, each with why it may be someone else's work."""
    record = DatabaseRecord.of(change)
    if record.remade or not (record.before and record.after):
        yield change, signs.seen
        return
    layout = _layout(record.before, record.after)
    layout.schema_changed = bool(record.schema_changes)
    first, *rest = divide(record.tables, layout, signs, blobs)
    own = record.model_copy(update={"tables": first.tables})
    yield first.judged(own.finding() if rest else change)
    sides = {"before": record.after, "after": record.after}
    for part in rest:
        later = DatabaseRecord(address=record.address, tables=part.tables, **sides)
        yield part.judged(later.finding())


def _layout(before: Catalog, after: Catalog) -> Layout:
    old, new = ({t.id: name_of(t.schema, t.name) for t in each.tables} for each in (before, after))
    layout = Layout(remade={new[id] for id in new.keys() - old.keys()} & {*old.values()})
    functions = {each.id: each.definition for each in before.things if each.kind == "function"}
    for table in before.tables:
        name = new.get(table.id, old[table.id])
        links = before.children(table.id, *LINKS)
        layout.wholes[name] = {old[id] for each in links for id in each.references if id in old}
        keys = (key.table for key in table.foreign_keys if key.table in old)
        layout.parents[name] = {new.get(id, old[id]) for id in keys}
        needs = (id for each in before.children(table.id, "trigger") for id in each.needs)
        layout.triggers[name] = "\n".join(functions.get(id, "") for id in needs)
    # A key that refers to a partitioned table refers to its partitions' rows.
    for name, wholes in layout.wholes.items():
        for parents in layout.parents.values() if wholes else ():
            parents.update([name] if parents & wholes else ())
    return layout
