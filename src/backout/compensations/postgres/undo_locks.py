"""Taking an undo's locks beside a running app, without making it the victim of a deadlock."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from backout.compensations.postgres.catalog import Catalog
from backout.compensations.postgres.link import Link, Locked, ServerError
from backout.compensations.postgres.undo_plan import UndoPlan
from backout.compensations.postgres.writing import MANY_DELETES
from backout.compensations.shared.waiting import Wait
from backout.model.errors import DependencyError

UNDO_LOCK = int.from_bytes(b"backout")
"""An advisory lock, which each undo holds until its transaction has ended."""
EARLIER_UNDO_SECONDS = 120
BRIEFLY_SECONDS = 0.2
"""For a wait while it holds a table. The server looks for a deadlock after a second."""
_FIRST_SECONDS = 1.5
"""Long enough for the server to cancel an autovacuum that is in the way."""
_MISSING = ("42P01", "3F000")
_MAY_LOCK = """SELECT name FROM unnest($1::text[]) name
    WHERE has_table_privilege(to_regclass(name), 'UPDATE, DELETE, TRUNCATE')"""


class Stale(Exception):
    """The transaction must start again."""


def await_earlier_undo(link: Link) -> None:
    """A killed worker's session may still be writing, or committing."""

    def is_over() -> bool:
        with link.transaction(read_only=True):
            return bool(link.value("SELECT pg_try_advisory_xact_lock_shared($1)", UNDO_LOCK))

    wait = Wait(EARLIER_UNDO_SECONDS, pauses=(0.05, 1), what="an earlier undo's session to end")
    if not wait.until(is_over):
        raise DependencyError(
            "Another undo is still at work in this database. Roll back again once its session,"
            ' named "backout" in pg_stat_activity, has ended.'
        )


@dataclass
class Locks:
    """What the tries at one undo have learned. Tables go by their names in SQL."""

    tables: dict[str, bool] = field(default_factory=dict)
    """In the order to lock them, each with whether readers must wait too."""
    all_out: bool = False
    """A lock that came later was not free, so the next try takes the strongest at the start."""
    busy: str = ""

    def widen(self, plan: UndoPlan) -> bool:
        """Add what the plan needs. True if that is more than before."""
        had = dict(self.tables)
        now = plan.now or Catalog()
        names = {table.id: table.sql for table in now.tables}
        recorded = {plan.schema.ids.get(each.id, each.id) for each in plan.record.tables}
        written = recorded | {each.id for each in plan.merged.writes}
        altered = set(_altered(plan))
        altered |= {e.parent for e in now.things if e.kind == "rule" and e.parent in written}
        losing = {each.id for each in plan.writes if each.deleted > MANY_DELETES}
        if self.all_out:
            altered |= written
        for table in now.tables:
            for ends in ({table.id, key.table} for key in table.foreign_keys):
                if (self.all_out and ends & written) or ends & losing:
                    altered |= ends
        for id in sorted((written | altered) & names.keys()):
            self.tables[names[id]] = id in altered or had.get(names[id], False)
        return self.tables != had

    def take(self, link: Link) -> None:
        """Only the first may be waited for at length, so a busy one goes first the next time."""
        allowed = {name for (name,) in link.rows(_MAY_LOCK, list(self.tables))}
        seconds, deadline = _FIRST_SECONDS, time.monotonic() + 2 * BRIEFLY_SECONDS
        for name in [each for each in self.tables if each in allowed]:
            mode = "ACCESS EXCLUSIVE" if self.tables[name] else "EXCLUSIVE"
            try:
                link.execute(f"{_waiting(seconds)}; LOCK TABLE ONLY {name} IN {mode} MODE")
            except ServerError as error:
                if not isinstance(error, Locked) and error.sqlstate not in _MISSING:
                    raise
                self.tables, self.busy = {name: self.tables[name]} | self.tables, name
                raise Stale from error
            seconds = deadline - time.monotonic()
        link.execute(_waiting(BRIEFLY_SECONDS))
        self.busy = ""


def _waiting(seconds: float) -> str:
    return f"SET LOCAL lock_timeout = {max(1, int(seconds * 1000))}"


def _altered(plan: UndoPlan) -> Iterable[str]:
    """The ids of all that the statements name, tables among them."""
    for catalog in filter(None, (plan.now, plan.schema.result)):
        for thing in filter(None, (catalog.by_id.get(each.id) for each in plan.statements)):
            for id in (thing.id, *thing.references):
                yield from (each.id for each in catalog.lineage(id))
