"""A step's changes to databases in parts, each with why it may be someone else's work."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from backout.compensations.files import database_states
from backout.compensations.files.database_files import WITH_ROWS, has_pages
from backout.compensations.files.reach import Reach, Writes
from backout.compensations.files.record import ROWS, records_of
from backout.compensations.postgres import whose
from backout.compensations.postgres.watch import After, Before
from backout.engine.runtime import report
from backout.engine.steps import background_rows
from backout.model.change import Finding
from backout.model.order import Order
from backout.store.blobs import Blobs
from backout.store.tickets import Ticket

Judged = tuple[Finding, str | None]
_WRITES_NO_ROWS = "the command writes only the files that it names"


def of_files(
    ticket: Ticket, found: Iterable[Finding], seen: Mapping[str, str | None], blobs: Blobs
) -> Iterator[Judged]:
    """`seen` has, by id, the SQLite databases that others may have written to, and any sign."""
    for each in found:
        if each.kind == ROWS and each.id in seen:
            from backout.compensations.sqlite.whose import divided  # Few steps need apsw loaded.

            text, began = _text(ticket.order), ticket.before.get("began", 0) / 1e9
            yield from _safely(each, partial(divided, each, text, seen[each.id], began, blobs))
        else:
            yield each, None
        _note_states(each, blobs)


def of_postgres(ticket: Ticket, start: Before, end: After, blobs: Blobs) -> list[Judged]:
    (change,), order, name = end.findings, ticket.order, start.address.id

    def parts() -> Iterator[Judged]:
        is_client = name in ticket.before.get("named", ())
        beside = background_rows.why_doubtful(ticket, name, one_writer=end.one_writer)
        signs = whose.signs_of(start, end, _text(order), blobs, client=is_client)
        seconds = time.time() - ticket.before["looked"]
        signs = replace(signs, seen=signs.seen or beside, seconds=seconds)
        # With any of these, no part is known to be the step's.
        has_rival = "client" in background_rows.beside(ticket, name)
        firm = signs.seen if has_rival or end.company.came_and_went == 0 else None
        if order.command and not is_client and _reach(order).writes == Writes.NOTHING:
            firm = signs.seen or _WRITES_NO_ROWS
        return ((part, doubt or firm) for part, doubt in whose.divided(change, signs, blobs))

    return _safely(change, parts)


def _safely(change: Finding, parts: Callable[[], Iterable[Judged]]) -> list[Judged]:
    try:
        return list(parts())
    except Exception as error:  # It must not cost the step its change.
        return [(change, f"Backout could not tell whose work it is: {report(error)}")]


def _note_states(change: Finding, blobs: Blobs) -> None:
    """So that the next step does not take this one's work for someone else's."""
    for record in records_of(change):
        after, path = record.after, record.path
        if after and has_pages(after.size) and database_states.recall(path, blobs):
            states = ((end, both[1]) for end, both in record.files.items() if end in WITH_ROWS)
            database_states.note(path, states, blobs, step=True)


def _reach(order: Order) -> Reach:
    return Reach(order.command or "", order.cwd or "/")


def _text(order: Order) -> str:
    return "\n".join([order.command, *_reach(order).texts]) if order.command else ""
