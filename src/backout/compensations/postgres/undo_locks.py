"""Taking an undo's locks beside a running app, without making it the victim of a deadlock."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from backout.compensations.postgres.catalog import Catalog
from backout.compensations.postgres.link import Link, Locked, ServerError, identifier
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
_NOT_LOCKABLE = ("42P01", "3F000", "42501")
"""It is gone, or the role may not change it. The plan that is made next tells what follows."""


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
        # A reader locks a view before its tables.
        views = (each.id for each in now.things if each.kind == "view")
        names = {id: identifier(*now.path(id)) for id in (*views, *(t.id for t in now.tables))}
        saved = (*plan.record.tables, *plan.record.hidden)
        recorded = {plan.schema.ids.get(each.id, each.id) for each in saved}
        written = recorded | {each.id for each in plan.merged.writes}
        altered = {*_altered(plan), *(written if self.all_out else ())}
        altered |= {e.parent for e in now.things if e.kind == "rule" and e.parent in written}
        losing = {each.id for each in plan.writes if each.deleted > MANY_DELETES}
        tied = _with_ancestors(now, written if self.all_out else losing)
        for table in now.tables:
            for ends in ({table.id, key.table} for key in table.foreign_keys):
                altered |= ends if ends & tied else set()
        for id, name in names.items():
            if id in written or id in altered:
                self.tables[name] = id in altered or had.get(name, False)
        return self.tables != had

    def take(self, link: Link) -> None:
        """Only the first may be waited for at length, so a busy one goes first the next time."""
        seconds, deadline = _FIRST_SECONDS, time.monotonic() + 2 * BRIEFLY_SECONDS
        for name, readers_too in self.tables.items():
            mode = "ACCESS EXCLUSIVE" if readers_too else "EXCLUSIVE"
            try:
                with link.transaction():
                    link.execute(f"{_waiting(seconds)}; LOCK TABLE ONLY {name} IN {mode} MODE")
            except Locked as error:
                self.tables, self.busy = {name: readers_too} | self.tables, name
                raise Stale from error
            except ServerError as error:
                if error.sqlstate not in _NOT_LOCKABLE:
                    raise
            seconds = deadline - time.monotonic()
        link.execute(_waiting(BRIEFLY_SECONDS))
        self.busy = ""


def _waiting(seconds: float) -> str:
    return f"SET LOCAL lock_timeout = {max(1, int(seconds * 1000))}"


def _with_ancestors(now: Catalog, ids: set[str]) -> set[str]:
    parents = {each.partition_of for each in now.tables if each.id in ids and each.partition_of}
    return ids | _with_ancestors(now, parents) if parents else ids


def _altered(plan: UndoPlan) -> Iterable[str]:
    """The ids of all that the statements name, tables among them."""
    for catalog in filter(None, (plan.now, plan.schema.result)):
        for thing in filter(None, (catalog.by_id.get(each.id) for each in plan.statements)):
            for id in (thing.id, *thing.references):
                yield from (each.id for each in catalog.lineage(id))
