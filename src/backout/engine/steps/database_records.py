"""A step's registered PostgreSQL databases: before it runs, and what it changed.

Everything here may wait for a server, so none of it runs inside a store transaction.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from backout.compensations.postgres import watch
from backout.compensations.postgres.registered import (
    Address,
    find_url,
    register,
    registered,
    unregister,
    without_url,
)
from backout.compensations.postgres.url import Url
from backout.compensations.postgres.watch import After, Before
from backout.engine.environments import with_credentials
from backout.engine.runtime import Runtime, report
from backout.engine.steps import whose_rows
from backout.engine.steps.active import ActiveStep
from backout.engine.steps.background_rows import BackgroundRows, Span, gaps, is_behind
from backout.engine.steps.settling import noted
from backout.engine.steps.uncompared import LateComparisons, placeholder
from backout.model.change import INFERRED, Finding
from backout.model.errors import BackoutError, Damaged
from backout.model.order import Order
from backout.model.text import listed
from backout.store.changes import Uncompared
from backout.store.tickets import Ticket

_SLOW_SECONDS = 1
_REST_SECONDS = 60
"""After a slow failure, steps that do not name the database leave it alone for this long."""
_DERIVED = "(a materialized view)"
_SHARED = "another step ran at the same time, and may have made some of this change"
_BETWEEN = "it was written between other steps, so it may be the work of anyone who used the app"
_LISTED_ONCE = "Later steps of this task are not recorded either, until it can be copied again."


class DatabaseRecords:
    def __init__(self, runtime: Runtime, late: LateComparisons) -> None:
        self.runtime, self.store, self._late = runtime, runtime.store, late
        self._background = BackgroundRows(self.store)
        self._urls: dict[Address, str] = {}
        """The last that worked. With it a step is recorded whatever it does to `.env`."""
        self._resting: dict[Address, tuple[float, str]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def add(self, address: Address, url: str, size: int) -> None:
        """Register it, if its first copy can be made."""
        self.runtime.make_room(size)
        with self._locks[address.id]:
            first = self._look(address, url)
        if not first.kept:
            raise BackoutError(f"{address.label} was not registered. {first.why}")
        name = address.workspace, address.variable
        replaced = [e for e in registered(self.store.blobs) if (e.workspace, e.variable) == name]
        register(self.store.blobs, address)
        self._urls[address] = url
        self._resting.pop(address, None)
        for each in replaced:
            self._forget(each)

    def remove(self, address: Address) -> None:
        unregister(self.store.blobs, address)
        self._forget(address)

    def before(self, order: Order, workspace: str, active: ActiveStep) -> dict[str, Any]:
        """JSON for the ticket."""
        if order.edits or (order.action and not order.action.shell):
            return {}
        named = {name for reach in active.reaches for name in reach.databases}
        looked, waiting = time.time(), self.store.changes.uncompared()
        found = {
            address.id: self._before(address, active.env, insist=address.id in named)
            for address in self._addresses(workspace)
        }
        for each in found.values():
            self._settle(waiting, each)
            if each.kept and self.store.blobs.recall(note := _note(order.task, each.address)):
                self.store.blobs.remember(note, None)
        if missed := [each.address.database for each in found.values() if not each.kept]:
            remark = f"database {listed(missed)} was not recorded"
            active.remark = "; ".join(filter(None, [active.remark, remark]))
        beside = {name: self._background.risks(each, looked) for name, each in found.items()}
        more = {"looked": looked, "named": sorted(named & found.keys()), "beside": beside}
        return _stored(found) | more if found else {}

    def before_rollback(self, workspace: str) -> dict[str, Any]:
        """JSON for its ticket, so that no background command takes its writes for its own."""
        looked = time.time()
        used = (
            e for e in self._addresses(workspace) if any(self._background.running(e.id, looked))
        )
        found = {each.id: self._before(each, {}, insist=False) for each in used}
        return _stored(found) | {"looked": looked} if found else {}

    def after_rollback(self, ticket: Ticket) -> None:
        for name, start in _held(ticket.before or {}).items():
            if start.kept and (end := self._before(start.address, {}, insist=False)).kept:
                span = Span(ticket.before["looked"], time.time(), start.saved, end.saved)
                self._background.note(ticket.id, name, span)

    def compare_late(self, waiting: list[Uncompared], offered: Mapping[str, str]) -> None:
        """Read their databases now, also with these credentials, which are not remembered."""
        starts = [Before.model_validate(e.saved["start"]) for e in waiting if "start" in e.saved]
        for address in dict.fromkeys(each.address for each in starts):
            env = with_credentials(offered, self.runtime.settings().credentials, address.target)
            for url in self._candidates(address, env):
                # Another role may see other tables, so its copy is not the next step's.
                role = address.model_copy(update={"user": Url.parse(url, env).user})
                with self._locks[address.id]:
                    end = self._look(role, url, watch.GROWTH)
                    self._settle(waiting, end, insist=True)
                    self._forget(role)
                if end.kept:
                    break

    def copy(self, workspace: str, env: Mapping[str, str], only: str) -> dict[str, Any]:
        """`before`, for one database and no step."""
        chosen = (each for each in self._addresses(workspace) if each.id == only)
        return _stored({each.id: self._before(each, env, insist=True) for each in chosen})

    def missing(self, name: str, before: Mapping[str, Any]) -> str | None:
        """Why a ticket has no whole copy of the database with this id, if it has none."""
        if (start := _held(before).get(name)) is None:
            return "its database is no longer registered"
        if not start.kept:
            return f"{start.address.label} could not be copied ({start.why.rstrip('.')})"
        if lacks := [each for each in start.left_out if not each.endswith(_DERIVED)]:
            return f"the copy of {start.address.label} lacks {listed(lacks)}"
        return None

    def offer(self, ticket: Ticket, env: Mapping[str, str]) -> None:
        """A caller's environment at its step's end has the URL that a restart took."""
        for each in _held(ticket.before or {}).values():
            if each.address not in self._urls and (url := find_url(each.address, env)):
                self._urls[each.address] = url

    def after(self, ticket: Ticket) -> Iterator[tuple[Finding, str | None]]:
        """What the step changed, with why that may be someone else's work."""
        for start in _held(ticket.before).values():
            if not start.kept:
                yield from ((each, None) for each in self._unrecorded(ticket, start))
                continue
            name, spans = start.address.id, self._background.spans(ticket, start.address.id)
            found = self._in_gaps(ticket, start, spans) if spans else self._after(ticket, start)
            looked = ticket.before["looked"]
            if found.unread:
                saved = {"start": start.model_dump(mode="json"), "spans": spans}
                saved |= {"ticket": ticket.id, "looked": looked}
                yield placeholder(found.findings[0], found.findings[0].notes[0], saved), None
                continue
            self._background.note(ticket.id, name, Span(looked, time.time(), *found.copies))
            for each in found.findings:
                if not each.reversible:
                    yield each, None
                elif spans:
                    yield noted(each, INFERRED), found.why_doubtful
                else:
                    shared = _SHARED if self._overlaps(ticket, start.address) else None
                    for part, doubt in whose_rows.of_postgres(
                        ticket, start, found, self.store.blobs
                    ):
                        yield noted(part, INFERRED), shared or doubt

    def _in_gaps(self, ticket: Ticket, start: Before, spans: list[Span]) -> After:
        """A background command's change, without those of the steps that ran meanwhile."""
        address, env = start.address, self.runtime.environments.known(ticket.order.env)
        try:
            end = self._before(address, env, insist=True)
            if end.kept:
                own = gaps(start.saved, spans, end.saved)
                return After(watch.between(address, own, self.store.blobs), _BETWEEN)
        except Exception as error:
            return After([watch.unrecorded(address, report(error))], unread=True)
        return After([watch.unrecorded(address, end.why)], unread=True)

    def _settle(self, waiting: list[Uncompared], end: Before, *, insist: bool = False) -> None:
        """Compare those that wait for this database with a look that was taken after them."""

        def compare(saved: Mapping[str, Any]) -> list[Finding] | None:
            start = Before.model_validate(saved["start"]) if "start" in saved else None
            if not (start and end.kept and start.address.id == end.address.id):
                return None
            own = gaps(start.saved, saved["spans"], end.saved)
            found = watch.between(start.address, own, self.store.blobs)
            if not saved["spans"]:
                span = Span(saved["looked"], time.time(), start.saved, end.saved)
                self._background.note(saved["ticket"], start.address.id, span)
            return [noted(each, INFERRED) if each.reversible else each for each in found]

        self._late.settle(waiting, compare, insist=insist)

    def _addresses(self, workspace: str) -> list[Address]:
        """Two variables may lead to one database."""
        return list({each.id: each for each in registered(self.store.blobs, workspace)}.values())

    def _candidates(self, address: Address, env: Mapping[str, str]) -> Iterator[str]:
        if known := self._urls.get(address):
            yield known
        fresh = find_url(address, env) or find_url(address, self.runtime.environments.own)
        if fresh and fresh != known:
            yield fresh

    def _before(self, address: Address, env: Mapping[str, str], *, insist: bool) -> Before:
        with self._locks[address.id]:
            until, why = self._resting.get(address, (0, ""))
            began = time.monotonic()
            if began < until and not insist:
                return Before(address=address, why=why)
            found = Before(address=address, why=without_url(address))
            for url in self._candidates(address, env):
                found = self._look(address, url)
                if found.kept or found.glance:
                    self._urls[address] = url
                    break
            self._resting.pop(address, None)
            if not found.kept and (now := time.monotonic()) > began + _SLOW_SECONDS:
                self._resting[address] = now + _REST_SECONDS, found.why
            return found

    def _look(self, address: Address, url: str, growth: int = 1) -> Before:
        max_bytes = growth * self.runtime.settings().databases.max_bytes
        try:
            return watch.before(address, url, self.store.blobs, max_bytes)
        except Exception as error:  # A fault here must not stop every step.
            return Before(address=address, why=report(error, {"PASSWORD": url}))

    def _after(self, ticket: Ticket, start: Before) -> After:
        address = start.address
        found = After([watch.unrecorded(address, without_url(address))], unread=True)
        for url in self._candidates(address, self.runtime.environments.known(ticket.order.env)):
            try:
                found = watch.after(start, url, self.store.blobs)
            except Exception as error:
                why = report(error, {"PASSWORD": url})
                return After([watch.unrecorded(address, why)], unread=True)
            if found.copies != (None, None) or not found.findings:
                break
        return found

    def _unrecorded(self, ticket: Ticket, start: Before) -> list[Finding]:
        """Only the first step of a run of them lists it."""
        note = _note(ticket.order.task, start.address)
        if self.store.blobs.recall(note) not in (None, ticket.id):
            return []
        found = [watch.unrecorded(start.address, start.why)]
        if start.glance:  # It may show that nothing was written.
            found = self._after(ticket, start).findings
        if found:
            self.store.blobs.remember(note, ticket.id)
        return [each.model_copy(update={"notes": (*each.notes, _LISTED_ONCE)}) for each in found]

    def _overlaps(self, ticket: Ticket, address: Address) -> bool:
        """Whether a step or a rollback that could reach the database ran meanwhile.

        A command that was in the background already is judged by what the server shows of it.
        """
        looked = ticket.before["looked"]
        others = [e for e in self.store.tickets.running_since(looked) if not is_behind(e, looked)]
        with suppress(Damaged):
            return any(self._reaches(each, address) for each in others if each.id != ticket.id)
        return True

    def _reaches(self, other: Ticket, address: Address) -> bool:
        order = other.order
        if other.result and other.start:
            # A step that saw no change made none.
            ids = {each.id for each in self.store.changes.of_step(order.task, other.start.step)}
            return not ids.isdisjoint((address.id, f"manual:{address.id}"))
        if order.rollback:
            return bool(self.store.changes.about(order.task, address.id))
        return address.id in other.before.get("databases", ())

    def _forget(self, address: Address) -> None:
        """Its password and its newest copy, unless they are still in use."""
        left = registered(self.store.blobs)
        if address not in left:
            self._urls.pop(address, None)
        if not any((each.id, each.user) == (address.id, address.user) for each in left):
            watch.forget(address, self.store.blobs)


def _stored(found: Mapping[str, Before]) -> dict[str, Any]:
    return {"databases": {k: v.model_dump(mode="json") for k, v in found.items()}} if found else {}


def _held(before: Mapping[str, Any]) -> dict[str, Before]:
    return {name: Before.model_validate(each) for name, each in before.get("databases", {}).items()}


def _note(task: str, address: Address) -> str:
    return f"task:{task} unrecorded {address.id}"
