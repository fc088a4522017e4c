"""Takes one change out of a database, in one transaction that a running app sees at once.

A check is the whole undo, tried on a private copy. So it forecasts truly, and holds up no app.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import apsw

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.files import lineage
from backout.compensations.files.database_files import Locked, copied, has_header
from backout.compensations.files.database_states import note_undo
from backout.compensations.shared.diffs import text_diff
from backout.compensations.shared.drift import judge_drift
from backout.compensations.shared.rows import (
    Mode,
    diff_text,
    effects,
    is_ledger,
    mode_for,
    nothing_to_do,
)
from backout.compensations.sqlite import live
from backout.compensations.sqlite.attempt import Attempt, Outcome
from backout.compensations.sqlite.comparing import Comparison
from backout.compensations.sqlite.copies import Copies, Moment
from backout.compensations.sqlite.joining import joined
from backout.compensations.sqlite.reading import Schema
from backout.compensations.sqlite.record import KIND, DatabaseRecord
from backout.compensations.sqlite.schema import HEADER, PUT_BACK
from backout.compensations.sqlite.whose import plan_warnings
from backout.model.change import UNFINISHED, Finding
from backout.model.errors import BackoutError, Conflict, DependencyError, FirmConflict
from backout.store.blobs import chunks_of, reference

LOCK_SECONDS = 10.0
_SETTINGS = "PRAGMA foreign_keys = OFF; PRAGMA cache_size = -32000"
_MANY_ROWS = 20_000
_LACKING = re.compile(
    r"(no such (collation sequence|function|module|tokenizer)|unknown function): \S+"
)
_ONLY_NAMES = re.compile(r"(UNIQUE|NOT NULL) constraint failed: .*|no such (table|column): .*")
_MOVED_ON = "it changed while it was being undone, so it was left alone. Roll back again"


@dataclass
class _Forecast:
    outcome: Outcome
    """The rehearsal's, and then the undo's own."""
    mode: Mode
    identity: lineage.Identity
    content: object
    """Of the files that were rehearsed on, if their merge is too large to repeat needlessly."""
    copies: Sequence[Moment]
    replaced: bool
    """It is forced on another database."""


class DatabaseUndo(Compensation):
    kind = KIND
    has_rows = True
    intends = True

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        if {older.kind, newer.kind} != {KIND}:
            return None
        records = DatabaseRecord.of(older), DatabaseRecord.of(newer)
        both = joined(*records, context.blobs, force=force)
        return both.finding() if both else None

    def only_writes_rows(self, change: Finding) -> bool:
        return all(each.before == each.after for each in DatabaseRecord.of(change).tables)

    def migrates(self, change: Finding) -> bool:
        record = DatabaseRecord.of(change)
        reshaped = _as_sql(record.before) != _as_sql(record.after)
        return reshaped or any(is_ledger(each.name) for each in record.tables)

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        record, mode = DatabaseRecord.of(change), mode_for(context, force=force)
        identity = _identity(record)
        with _rehearsal(record, mode, context) as (attempt, content):
            replaced = _is_replaced(attempt, identity)
            problems = ["another database is now at this path"] * replaced
            try:
                outcome = attempt.run()
            except Conflict:
                judge_drift(problems, identity, force=force, by_hand=False)
                raise
            moments = [*attempt.copies.paths]
        merged, override = outcome.merged, outcome.override
        notes = (*override.notes, *merged.notes, *outcome.left_off)
        if outcome.done:
            summary = nothing_to_do(merged.left)
            return Reversal(
                summary, done=True, notes=notes, left=merged.left, only_rows_left=not merged.needed
            )
        other = judge_drift(problems, identity, force=force, by_hand=False)
        warnings = plan_warnings(record.path, merged.writes, context.blobs)
        redo = _redo(outcome, identity)
        return Reversal(
            redo.reverse,
            notes=(*_effects(outcome, done=False), *other.notes, *notes, *warnings),
            binds=other.binds + override.binds,
            redo=[redo],
            data=_Forecast(outcome, mode, identity, content, moments, replaced),
            preview=self.diff(redo, context) if notes else "",
            left=merged.left,
            only_rows_left=not merged.needed,
        )

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        record, forecast = DatabaseRecord.of(change), reversal.data
        planned: Outcome = forecast.outcome
        with _explained(record), Copies(record, context.blobs) as copies:
            for moment in forecast.copies:  # Now, while nobody waits for the lock.
                copies.unpack(moment)
            _hold_to(record, forecast.identity)
            with live.connect(record.path, busy_seconds=LOCK_SECONDS) as connection:
                connection.call("config", apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
                connection.execute(f"{_SETTINGS}; BEGIN IMMEDIATE")
                _hold_to(record, forecast.identity)
                unchanged = forecast.content and forecast.content == _content(record.path)
                attempt = Attempt(connection, record, forecast.mode, copies, context.blobs)
                outcome = attempt.run(planned.merged if unchanged else None)
                destroys_more = outcome.override.binds not in ("", planned.override.binds)
                if destroys_more or bool(outcome.merged.left) != bool(planned.merged.left):
                    raise FirmConflict(_MOVED_ON)
                redo = [_redo(outcome, forecast.identity)]
                context.intend(redo)
                forecast.outcome = outcome
                connection.execute("COMMIT")
        if not forecast.replaced:  # The step itself may have put this file in another's place.
            earlier, _ = record.files.get("", (None, None))
            lineage.succeed(forecast.identity, earlier, context.blobs)
        note_undo(record.path, (each.name for each in outcome.merged.writes), context.blobs)
        return redo

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        """An app may have written since, so it is enough that nothing is left of the step."""
        record, made = DatabaseRecord.of(change), reversal.data.outcome.redo
        _hold_to(record, reversal.data.identity)
        with _rehearsal(record, "keep", context) as (attempt, _):
            if not attempt.finds(made):
                raise BackoutError(
                    f"The undo of {record.name} was committed, but reading it back shows the "
                    "step's changes again. Roll back again."
                )

    def remarks(self, reversal: Reversal) -> Sequence[str]:
        outcome: Outcome = reversal.data.outcome
        return (*_effects(outcome, done=True), *outcome.merged.notes, *outcome.left_off)

    def diff(self, change: Finding, context: Context) -> str:
        record = DatabaseRecord.of(change)
        schemas = text_diff(record.name, _as_sql(record.before), _as_sql(record.after))
        return schemas + diff_text(record.tables, context.blobs)


@contextmanager
def _rehearsal(
    record: DatabaseRecord, mode: Mode, context: Context
) -> Iterator[tuple[Attempt, object]]:
    """With none of `reading.private`'s stand-in collations, which the real undo will not have."""
    with (
        _explained(record),
        Copies(record, context.blobs) as copies,
        copied(record.path, context.blobs) as copy,
    ):
        many = sum(each.rows for each in record.tables) > _MANY_ROWS
        content = _content(str(copy)) if many else None
        connection = apsw.Connection(str(copy))
        try:
            connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
            list(connection.execute("PRAGMA synchronous = OFF; PRAGMA journal_mode = DELETE"))
            connection.execute(f"{_SETTINGS}; BEGIN")
            yield Attempt(connection, record, mode, copies, context.blobs), content
        finally:
            connection.close(True)


@contextmanager
def _explained(record: DatabaseRecord) -> Iterator[None]:
    """SQLite's own words may quote a value, so only those that are known not to are passed on."""
    name = record.name
    try:
        yield
    except (apsw.BusyError, apsw.LockedError, Locked):
        raise DependencyError(
            f"Another program keeps {name} locked, so nothing was changed. "
            "Let it finish its transaction, or stop it, and roll back again.",
            patience=0,
        ) from None
    except (apsw.ConstraintError, apsw.MismatchError) as error:
        told = _ONLY_NAMES.fullmatch(str(error))
        what = told[0] if told else "a CHECK or a column's type"
        raise FirmConflict(
            f"the earlier and the later rows together would break a constraint ({what}), so "
            "nothing was changed. Mend the later rows, and roll back again"
        ) from None
    except apsw.Error as error:
        if lacking := _LACKING.search(str(error)):
            raise FirmConflict(
                f"{name} needs something that only its own program has ({lacking[0]}), so nothing "
                'was changed. "backout diff" shows what to put back from that program'
            ) from None
        told = _ONLY_NAMES.fullmatch(str(error))
        why = told[0] if told else _TROUBLES.get(type(error), type(error).__name__)
        raise FirmConflict(f"SQLite cannot undo this in {name} ({why})") from None
    except OSError as error:
        raise BackoutError(f"Cannot copy {name}: {error.strerror}. Nothing was changed.") from None


_TROUBLES: dict[type, str] = {
    apsw.ReadOnlyError: "it or its folder is read-only; make it writable, and roll back again",
    apsw.CantOpenError: "it cannot be opened; check its permissions, and roll back again",
    apsw.FullError: "the disk is full; free some space, and roll back again",
    apsw.CorruptError: 'it is damaged; check it with "PRAGMA integrity_check"',
}


def _identity(record: DatabaseRecord) -> lineage.Identity:
    """What tells the file at its path from any other. Raises unless that is a database."""
    path = record.path
    if os.path.realpath(path) != path:
        raise FirmConflict(f"a link now leads from {record.name} to somewhere else")
    if not os.path.lexists(path):
        raise FirmConflict(f"{record.name} was deleted or moved since. {PUT_BACK}")
    if not has_header(path):
        raise FirmConflict(f"{record.name} is no longer a database that can be read")
    return lineage.identity_at(path)


def _hold_to(record: DatabaseRecord, identity: lineage.Identity) -> None:
    if _identity(record) != identity:
        raise FirmConflict(_MOVED_ON)


def _is_replaced(attempt: Attempt, identity: lineage.Identity) -> bool:
    """Another file is the same database if it has what the step left, as a user's copy may."""
    _, left = attempt.record.files.get("", (None, None))
    if not (left and left.inode):
        return False
    if lineage.are_one(lineage.identity_of(left), identity, attempt.blobs):
        return False
    if not attempt.copies.attach(attempt.connection, "later"):
        return True
    assert isinstance(attempt.connection, apsw.Connection)
    return bool(Comparison(attempt.connection).tables(attempt.blobs))


def _effects(outcome: Outcome, *, done: bool) -> list[str]:
    return effects(outcome.merged.writes, outcome.redo.schema_changes, done=done)


def _redo(outcome: Outcome, identity: lineage.Identity) -> Finding:
    files = dict(outcome.redo.files)
    before, after = files.get("", (None, None))
    if after:
        files[""] = before, after._replace(inode=identity[0], born=identity[1])
    notes = [UNFINISHED] if outcome.left_off else []
    return outcome.redo.model_copy(update={"files": files}).finding(*notes)


def _content(path: str) -> list[str]:
    found = []
    for name in (path, f"{path}-wal"):
        with suppress(FileNotFoundError), open(name, "rb") as stream:
            found += [reference(chunks_of(stream))] if os.fstat(stream.fileno()).st_size else []
    return found


def _as_sql(schema: Schema) -> str:
    objects = sorted(schema.objects, key=lambda each: (each.table, each.type != "table", each.name))
    numbers = (f"PRAGMA {name} = {getattr(schema, name)}" for name in HEADER)
    return "".join(f"{each};\n" for each in (*numbers, *(each.sql for each in objects)))
