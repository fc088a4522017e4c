"""The one transaction of an undo: lock, merge again, schema, rows, schema, sequences."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.postgres import catalog
from backout.compensations.postgres.catalog import Catalog
from backout.compensations.postgres.copy import SNAPSHOT, read_positions
from backout.compensations.postgres.link import (
    Link,
    Locked,
    ServerError,
    Unreachable,
    connect,
    literal,
)
from backout.compensations.postgres.reverse_plan import Statement
from backout.compensations.postgres.undo_live import is_about_data
from backout.compensations.postgres.undo_locks import UNDO_LOCK, Locks, Stale
from backout.compensations.postgres.undo_plan import UndoPlan, is_bare, plan_undo
from backout.compensations.postgres.undo_sequences import targets
from backout.compensations.postgres.writing import write_rows
from backout.compensations.shared.drift import NOTHING, hold_to_plan
from backout.compensations.shared.waiting import Wait, past_a_cancel, tell
from backout.model.change import UNFINISHED, Finding
from backout.model.errors import DependencyError, FirmConflict

LOCK_SECONDS = 30
MANY_ROWS = 10_000
_STATEMENT_SECONDS = 1800
_BEHIND = """SELECT seqincrement FROM pg_sequence, {name} WHERE seqrelid = $1::text::regclass
    AND NOT seqcycle AND sign(seqincrement) * ($2::numeric - last_value) >= is_called::int"""


class Receipt(NamedTuple):
    """The rows that the undo wrote to a table. Any later write gives a row another `xmin`."""

    table: str
    transactions: list[str]
    rows: int

    @classmethod
    def of(cls, link: Link, table: str) -> "Receipt":
        ours = f"SELECT xmin::text, count(*) FROM ONLY {table} WHERE age(xmin) <= 0 GROUP BY 1"
        found = dict(map(tuple, link.rows(ours)))
        return cls(table, list(found), sum(found.values()))

    def holds(self, link: Link) -> bool:
        query = f"SELECT count(*) FROM ONLY {self.table} WHERE xmin = ANY($1::text[]::xid[])"
        with suppress(ServerError), link.transaction(read_only=True):
            return bool(link.value(query, self.transactions) == self.rows)
        return False


@dataclass
class Undoing:
    """One item's undo, from its check to its reading back."""

    plan: UndoPlan
    snapshot: str | None
    """Under which `plan` was first made. While it lasts, nothing has been committed."""
    redo: Sequence[Finding] | None = None
    unfinished: dict[str, str] = field(default_factory=dict)
    """By a thing's id, what to tell of one that is not as it was."""
    receipts: dict[str, Receipt] = field(default_factory=dict)
    """By the id of each table that got many rows and lost none."""


def snapshot(link: Link) -> str | None:
    found: str | None = link.value(f"SELECT {SNAPSHOT}")
    return found


class Transaction:
    def __init__(self, link: Link, undoing: Undoing, context: Context, *, created: bool) -> None:
        """`created` says that this undo has just made the database."""
        self.link, self.undoing, self.context, self.created = link, undoing, context, created
        self.checked, self.locks = undoing.plan, Locks()
        self.committing: str | None = None
        """The transaction's id, from when only its commit is left."""

    def run(self) -> None:
        self.locks.widen(self.checked)
        if not Wait(LOCK_SECONDS, pauses=(0.02, 1), what="locks on its tables").until(self._try):
            raise DependencyError(
                f"Another session has kept {self.locks.busy or 'a table'} locked for"
                f" {LOCK_SECONDS} seconds, so nothing was changed. End its transaction, and roll"
                " back again."
            )

    def _try(self) -> bool:
        link, self.committing = self.link, None
        durable = {"synchronous_commit": "on"}
        try:
            with link.transaction(statement_seconds=_STATEMENT_SECONDS, settings=durable):
                # With this a killed worker's statement stops. A server on Windows lacks it.
                with suppress(ServerError), link.transaction():
                    link.execute("SET LOCAL client_connection_check_interval = 1000")
                link.execute("SELECT pg_advisory_xact_lock($1)", UNDO_LOCK)
                self.locks.take(link)
                self.undoing.plan = plan = self._plan()
                if not plan.done:
                    self._carry_out(plan)
        except Stale:
            return False
        except Locked:
            self.locks.all_out = True
            self.locks.widen(self.undoing.plan)
            return False
        except Unreachable:
            if not (self.committing and self._committed()):
                raise
        return True

    def _plan(self) -> UndoPlan:
        link, checked = self.link, self.checked
        if checked.now and self.undoing.snapshot and self.undoing.snapshot == snapshot(link):
            return checked
        stamp = catalog.stamp(link)
        now = catalog.read(link)
        # Each query saw its own moment.
        if stamp != catalog.stamp(link):
            raise Stale
        tell("merging its rows again, under the lock")
        plan = plan_undo(checked.record, now, link, checked.merged.mode, self.context.blobs)
        hold_to_plan(checked.binds or NOTHING, Reversal("", binds=plan.binds), forced=True)
        if self.locks.widen(plan):
            raise Stale
        return plan

    def _carry_out(self, plan: UndoPlan) -> None:
        link, schema = self.link, plan.schema
        self.undoing.unfinished = {}
        positions = read_positions(link)
        self._statements(schema.before_rows)
        self._rows(plan)
        self._statements(schema.after_rows)
        self._sequences(plan, targets(link, plan, positions))
        names = {table.id: table.sql for table in schema.result.tables}
        self.undoing.receipts = {
            each.id: Receipt.of(link, names[each.id])
            for each in plan.writes
            if plan.merged.whole and each.rows > MANY_ROWS and not each.deleted
        }
        redo = plan.redo(positions, catalog.read(link) if plan.statements else plan.now)
        if self.created and plan.now and is_bare(plan.now):
            redo = redo.model_copy(update={"before": None})
        if self.undoing.unfinished or schema.losses:
            redo = redo.model_copy(update={"remarks": (UNFINISHED,)})
        # A constraint that was left off is tried again after a crash, when all else is committed.
        earlier = self.context.cut_off if redo.empty else ()
        self.undoing.redo = earlier or [redo.finding()]
        self.context.intend(self.undoing.redo)
        self.committing = link.value("SELECT pg_current_xact_id()::text")

    def _rows(self, plan: UndoPlan) -> None:
        schema, record = plan.schema, plan.record
        earlier = {schema.ids[id] for id in (record.before or Catalog()).by_id}
        unsaved = {
            column.id
            for table in schema.result.tables
            for column in table.columns
            if column.id not in earlier and (column.default or column.identity)
        }
        try:
            write_rows(
                self.link,
                plan.writes,
                schema.result,
                self.context.blobs,
                retyped=schema.staged,
                unsaved=unsaved,
                earlier=earlier,
            )
        except ServerError as error:
            if not is_about_data(error):
                raise
            raise FirmConflict(
                f"The earlier rows do not fit beside the later rows or rules: {error.reason}."
                " Nothing was changed. Change what is in the way, and roll back again."
            ) from error

    def _statements(self, statements: Sequence[Statement]) -> None:
        unfinished = self.undoing.unfinished
        for statement in statements:
            tell(f"restoring {statement.thing}")
            if not statement.optional:
                self._required(statement)
            elif statement.id not in unfinished and (error := self._attempt(statement.sql)):
                state, finish = "left off", statement.sql
                if statement.fallback and not self._attempt(statement.fallback):
                    state, finish = "NOT VALID", statement.finish or finish
                why = "later rows break it" if is_about_data(error) else error.reason
                # A setting's value may be a secret.
                is_setting = statement.id.startswith("setting:")
                then = "" if is_setting else f". Once that is put right, run: {finish}"
                unfinished[statement.id] = f"{statement.thing} is {state}, as {why}{then}"

    def _required(self, statement: Statement) -> None:
        try:
            self.link.execute(statement.sql)
        except Locked:
            raise
        except ServerError as error:
            why = f"PostgreSQL refused to restore {statement.thing}: {error.reason}."
            told = statement.refusal if is_about_data(error) else None
            raise FirmConflict(f"{told or why} Nothing was changed.") from error

    def _attempt(self, sql: str) -> ServerError | None:
        try:
            with self.link.transaction():
                self.link.execute(sql)
        except Locked:
            raise
        except ServerError as error:
            return error
        return None

    def _sequences(self, plan: UndoPlan, wanted: dict[str, int]) -> None:
        """One that is behind would give out keys that rows have."""
        link, result = self.link, plan.schema.result
        present = read_positions(link)
        for counter in (each for each in result.sequences if each.id in wanted):
            name, position = counter.sql, wanted[counter.id]
            if present.get(counter.id) == position or not link.value(
                "SELECT has_sequence_privilege(to_regclass($1), 'SELECT')", name
            ):
                continue
            behind = _BEHIND.format(name=name)
            if not (step := link.value(behind, name, position)):
                continue
            # This keeps `nextval` out, and makes `setval` part of the transaction.
            error = self._attempt(f"ALTER SEQUENCE {name} INCREMENT {step:d}")
            move = f"SELECT setval({literal(name)}, {position:d})"
            if not error and link.value(behind, name, position):
                error = self._attempt(move)
            if error:
                self.undoing.unfinished[counter.id] = (
                    f"{result.title(counter.id)} may give out keys that are in use, as"
                    f" {error.reason}. Its owner can run: {move}"
                )

    def _committed(self) -> bool:
        """The answer to COMMIT was lost, so ask the server what became of the transaction."""

        def status() -> str | None:
            with suppress(Unreachable), connect(self.link.url) as link:
                found: str = link.value("SELECT pg_xact_status($1::text::xid8)", self.committing)
                return found
            return None

        with past_a_cancel():
            wait = Wait(LOCK_SECONDS, pauses=(0.05, 2), what="news of its commit")
            return wait.until(status, lambda s: s in ("committed", "aborted")) == "committed"
