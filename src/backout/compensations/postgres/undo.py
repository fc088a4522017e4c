"""The compensation for a step's changes to a PostgreSQL database."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.postgres import catalog, reverse, undo_database, watch
from backout.compensations.postgres.link import Link, Locked, NoDatabase, connect, connect_beside
from backout.compensations.postgres.record import KIND, DatabaseRecord
from backout.compensations.postgres.registered import Address, url_for
from backout.compensations.postgres.undo_forecast import (
    constraint_notes,
    reference_notes,
    require_rights,
)
from backout.compensations.postgres.undo_join import join
from backout.compensations.postgres.undo_locks import await_earlier_undo
from backout.compensations.postgres.undo_plan import plan_undo
from backout.compensations.postgres.undo_transaction import Transaction, Undoing, snapshot
from backout.compensations.postgres.whose import plan_warnings
from backout.compensations.shared import rows
from backout.model.change import Finding, Target
from backout.model.errors import (
    BackoutError,
    Conflict,
    DependencyError,
    Interrupted,
    LeftForNow,
    PartlyUndone,
    TargetUnavailable,
)
from backout.model.text import listed


class _Reached(NamedTuple):
    link: Link
    exists: bool
    """If the database does not, the link is to another on its server."""


@contextmanager
def _reach(address: Address, context: Context) -> Iterator[_Reached]:
    url = url_for(address, context.env)
    with ExitStack() as stack:
        try:
            reached = _Reached(stack.enter_context(connect(url)), True)
        except NoDatabase:
            reached = _Reached(stack.enter_context(connect_beside(url)), False)
        if reached.link.identity().system != address.system:
            raise TargetUnavailable(
                f"The server at {address.host}:{address.port} is not the one on which the step"
                f" ran. Make {address.variable} lead to that one, and roll back again."
            )
        yield reached


@contextmanager
def _look(
    record: DatabaseRecord, context: Context, mode: rows.Mode
) -> Iterator[tuple[Link, Undoing]]:
    """Plans in one read-only transaction, which the caller may go on reading in."""
    with _reach(record.address, context) as (link, exists):
        if exists:
            await_earlier_undo(link)
        try:
            with link.transaction("repeatable read", read_only=True):
                seen = snapshot(link)
                now = catalog.read(link) if exists else None
                yield link, Undoing(plan_undo(record, now, link, mode, context.blobs), seen)
        except Locked as error:
            raise DependencyError(
                f"Another session keeps a table of {record.address.database} locked. End its"
                " transaction, and roll back again.",
                patience=30,
            ) from error


class Database(Compensation):
    kind = KIND
    has_rows = True
    intends = True

    def preflight(self, target: Target, context: Context) -> str:
        address = Address.of_target(target)
        with _reach(address, context) as (link, exists):
            ((role, standby, may_stage),) = link.rows(
                "SELECT current_user::text, pg_is_in_recovery(),"
                " has_database_privilege(current_database(), 'TEMPORARY')"
            )
        if standby:
            raise TargetUnavailable(f"{address.label} is a standby. Roll back once it can write.")
        if exists and not may_stage:
            raise TargetUnavailable(
                f"The role {role} may not create temporary tables in {address.label}. Grant it"
                f" TEMPORARY, or set {address.variable} to a URL of the database's owner."
            )
        return f"role {role}"

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        record = join(
            DatabaseRecord.of(older), DatabaseRecord.of(newer), context.blobs, force=force
        )
        return record.finding() if record else None

    def only_writes_rows(self, change: Finding) -> bool:
        return all(each.before == each.after for each in DatabaseRecord.of(change).tables)

    def migrates(self, change: Finding) -> bool:
        record = DatabaseRecord.of(change)
        return bool(record.schema_changes) or any(rows.is_ledger(t.name) for t in record.tables)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        record, mode = DatabaseRecord.of(change), rows.mode_for(context, force=force)
        with _look(record, context, mode) as (link, undoing):
            plan = undoing.plan
            if plan.schema.create_database:
                undo_database.require_createdb(link, plan.record.address.database)
            require_rights(link, plan)
            notes = [note for note in plan.notes if note not in change.notes]
            notes += [*constraint_notes(link, plan, context.blobs), *reference_notes(plan)]
            notes += plan_warnings(link, plan, context.blobs)
        if plan.drops_database:
            with _reach(plan.record.address, context) as (link, _):
                undo_database.require_alone(link)
        merged = plan.merged
        return Reversal(
            plan.summary,
            done=plan.done,
            notes=(*plan.effects(notes, done=False), *notes),
            binds=plan.binds,
            data=undoing,
            preview=merged.preview(context.blobs) if merged.conflicts else "",
            left=plan.left,
            only_rows_left=not merged.needed,
        )

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        """A forecast, which is not stored. The transaction stores the true one."""
        undoing: Undoing = reversal.data
        return [undoing.plan.redo({}).finding()]

    def undo(
        self, change: Finding, reversal: Reversal, context: Context
    ) -> Sequence[Finding] | None:
        undoing: Undoing = reversal.data
        address, created = undoing.plan.record.address, False
        url = url_for(address, context.env)
        if statement := undoing.plan.schema.create_database:
            with _reach(address, context) as (link, exists):
                created = not exists and undo_database.create(link, statement)
        try:
            with _reach(address, context) as (link, exists):
                if not exists:
                    raise DependencyError(f"Database {address.database} has just been dropped.")
                Transaction(link, undoing, context, created=created).run()
        except BackoutError as error:
            with suppress(BackoutError):
                if created:
                    undo_database.drop_if_bare(url)
            if isinstance(error, Interrupted):
                raise LeftForNow("The rollback was cancelled, and nothing was changed.") from error
            raise
        watch.note_undo(address, (each.name for each in undoing.plan.merged.writes), context.blobs)
        if undoing.plan.drops_database:
            try:
                undo_database.drop_if_bare(url)
            except BackoutError as error:
                raise PartlyUndone(f"The database was emptied, but not dropped. {error}") from error
        return undoing.redo

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        """A row that the app has changed since is in conflict now, and is no failure: each value
        was compared as it was written."""
        undoing: Undoing = reversal.data
        meant, record = undoing.plan, undoing.plan.record
        hidden = tuple(each for each in record.hidden if each not in meant.unread)
        record = record.model_copy(update={"hidden": hidden})
        if undoing.receipts:
            # Counting spares a second merge of many rows.
            with _reach(record.address, context) as (link, _):
                intact = {id for id, each in undoing.receipts.items() if each.holds(link)}
            rest = (each for each in record.tables if meant.schema.ids[each.id] not in intact)
            record = record.model_copy(update={"tables": tuple(rest)})
        try:
            with _look(record, context, "keep") as (_, fresh):
                plan = fresh.plan
        except Conflict as error:
            raise BackoutError(
                f"The undo was committed, but reading it back found: {error}"
            ) from error
        excused = {each.thing for each in meant.statements if each.id in undoing.unfinished}
        open_ones = [e.thing for e in plan.statements if e.id and e.thing not in excused]
        differs = open_ones + rows.counts(plan.writes)
        if plan.drops_database or plan.schema.create_database:
            differs.append("the database itself")
        if differs:
            raise BackoutError(
                "The undo was committed, but another client may have written since. This would"
                f" still have to change: {listed(differs, 5, '; ')}."
            )

    def remarks(self, reversal: Reversal) -> Sequence[str]:
        undoing: Undoing = reversal.data
        notes = [*undoing.plan.notes, *undoing.unfinished.values()]
        return [*undoing.plan.effects(notes, done=True), *notes]

    def diff(self, change: Finding, context: Context) -> str:
        record = DatabaseRecord.of(change)
        schema = reverse.schema_diff(record.before, record.after)
        return schema + rows.diff_text((*record.tables, *record.hidden), context.blobs)
