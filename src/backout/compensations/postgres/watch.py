"""A registered database around a step: a look before it, a look after, and what differs.

Neither raises for the database's sake, and neither leaves a connection open.
"""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from backout.compensations.manual import manual
from backout.compensations.postgres import comparing, sessions
from backout.compensations.postgres.copy import SNAPSHOT, Copier, Copy, GaveUp, TooLarge
from backout.compensations.postgres.link import (
    Link,
    NoDatabase,
    Unreachable,
    connect,
    connect_beside,
)
from backout.compensations.postgres.record import DatabaseRecord
from backout.compensations.postgres.registered import Address
from backout.compensations.postgres.sessions import Activity, Company
from backout.compensations.shared.rows.writers import others_tables
from backout.model.base import Payload
from backout.model.change import Finding
from backout.model.errors import BackoutError, StoreError, TargetUnavailable
from backout.store.blobs import Blobs

LOCK_SECONDS = 2.0
"""How long a step waits for a locked table. Afterwards it waits longer, since more is at stake."""
RECENT_SECONDS = 10
"""Writes that are known to be no older than this came just before the step."""
_REST_SECONDS = 600
"""After it has given up on a copy, so that not every step waits for another try."""
GROWTH = 2
"""A step that takes its database over the limit is still recorded, up to this many times it."""
_LINGER_SECONDS = 0.1
_GLANCE = f"""
SELECT system_identifier::text AS system, d.oid, {SNAPSHOT} AS snapshot, pg_backend_pid() AS pid,
  concat_ws(' ', d.oid, pg_postmaster_start_time(),
    -- A crash resets it, empties unlogged tables, and may give transaction ids out again.
    CASE WHEN current_setting('server_version_num')::int >= 150000
      THEN pg_stat_get_bgwriter_stat_reset_time() END) AS era,
  {sessions.COLUMNS}
FROM pg_control_system(), pg_database d WHERE datname = current_database()
"""


Copies = tuple[str | None, str | None]
"""The references of an earlier and a later copy. None is an absent database."""


class Glance(Payload):
    """What one cheap query tells."""

    oid: int
    era: str
    snapshot: str | None
    activity: Activity

    def sees_the_same(self, other: "Glance | None") -> bool:
        """Whether nothing at all was committed between the two."""
        same = other and (self.era, self.snapshot) == (other.era, other.snapshot)
        return bool(self.snapshot and same)


class Before(Payload):
    """JSON for the ticket. While a record holds it, `gc` keeps the copy."""

    address: Address
    max_bytes: int = 0
    why: str = ""
    """Why there is no copy, and what to do, in sentences."""
    saved: str | None = None
    """The reference of the copy. None also if the database is absent."""
    left_out: tuple[str, ...] = ()
    """What the copy lacks, for people: `audit (the role may not read it)`."""
    glance: Glance | None = None
    just_before: tuple[str, ...] = ()
    """The tables that others wrote to shortly before."""
    steadily: tuple[str, ...] = ()
    """Those of them that others wrote to shortly before the previous step too."""

    @property
    def kept(self) -> bool:
        """Whether what the step does to the copied tables will be recorded."""
        return not self.why


class After(NamedTuple):
    findings: list[Finding]
    """Empty if nothing changed. Else one: of the database, or manual if it was not recorded."""
    why_doubtful: str | None = None
    copies: Copies = (None, None)
    """Those that were compared."""
    one_writer: bool = False
    """See `sessions.one_writer`."""
    unread: bool = False
    """The database could not be read, so a later comparison may yet tell."""
    company: Company = Company()


class _Latest(Payload):
    """The home's note of a database's newest copy."""

    saved: str | None = None
    size: int = 0
    glance: Glance | None = None
    left_out: tuple[str, ...] = ()
    just_before: tuple[str, ...] = ()
    undone: bool = False
    """Backout itself has written since."""
    undid: tuple[str, ...] = ()
    """To which tables."""
    gave_up: tuple[float, int, str] | None = None
    """When, under which limit, and why."""
    backwards: bool = False
    """The direction in which the tables are read next."""


def before(address: Address, url: str, blobs: Blobs, max_bytes: int) -> Before:
    """Brings the home's copy up to date. With no commit since the last look it costs one query."""
    look, start = (
        _Look(address, url, blobs, max_bytes),
        {"address": address, "max_bytes": max_bytes},
    )
    try:
        earlier, now = look.latest, look.take(LOCK_SECONDS)
        written = look.written_since(earlier, now)
        others_tables(address.id, blobs, written)
        recent = written if _are_close(earlier, now) and not earlier.undone else ()
        _remember(address, blobs, now.model_copy(update={"just_before": recent}))
    except BackoutError as error:
        return Before.model_validate(start | {"why": str(error), "glance": look.glance})
    steadily = tuple(each for each in recent if each in earlier.just_before)
    found = {"saved": now.saved, "left_out": now.left_out, "glance": now.glance}
    return Before.model_validate(start | found | {"just_before": recent, "steadily": steadily})


def after(start: Before, url: str, blobs: Blobs) -> After:
    """What changed since `start`, whoever changed it. It may run in another process."""
    address = start.address
    look = _Look(address, url, blobs, GROWTH * start.max_bytes)
    if not start.kept:
        with suppress(BackoutError):
            if start.glance and look.only_glance().sees_the_same(start.glance):
                return After([])
        return After([unrecorded(address, start.why)])
    try:
        now = look.take(5 * LOCK_SECONDS, unless=start.glance)
        if look.glance and look.glance.sees_the_same(start.glance):
            if now.saved == start.saved:
                _remember(address, blobs, now.model_copy(update={"glance": look.glance}))
            return After([])
        _remember(address, blobs, now)
        if now.saved == start.saved:
            return After([])
        copies = look.load(start.saved), look.load(now.saved)
        record = comparing.compare(address, *copies, blobs)
    except BackoutError as error:
        if isinstance(error, StoreError):
            with suppress(StoreError):
                forget(address, blobs)
        return After([unrecorded(address, str(error))], unread=True)
    if record.empty:
        return After(_unseen(record, *copies), copies=(start.saved, now.saved))
    doubt, one_writer, company = look.whose(start, [each.name for each in record.tables])
    return After([record.finding()], doubt, (start.saved, now.saved), one_writer, company=company)


def between(address: Address, stretches: Iterable[Copies], blobs: Blobs) -> list[Finding]:
    """What changed in these stretches of time, as one change if they can be joined."""
    from backout.compensations.postgres.undo_join import join

    records, unseen = list[DatabaseRecord](), list[Finding]()
    for refs in stretches:
        old, new = (Copy.model_validate_json(blobs.get(ref)) if ref else None for ref in refs)
        record = comparing.compare(address, old, new, blobs)
        if record.empty:
            unseen = unseen or _unseen(record, old, new)
        elif records and (both := join(records[-1], record, blobs, force=False)):
            records[-1] = both
        else:
            records.append(record)
    return [each.finding() for each in records if not each.empty] + unseen


def _unseen(record: DatabaseRecord, old: Copy | None, new: Copy | None) -> list[Finding]:
    why = " ".join([*record.missed, *comparing.set_back(old, new, record)])
    return [unrecorded(record.address, why, part=True)] if why else []


def unrecorded(address: Address, why: str, *, part: bool = False) -> Finding:
    return manual(
        f"database {address.database} was {'not wholly' if part else 'not'} recorded",
        why,
        "If the step changed that, put it right by hand or from a backup.",
        change_id=f"manual:{address.id}",
        target=address.target,
    )


def note_undo(address: Address, tables: Iterable[str], blobs: Blobs) -> None:
    """Call it after an undo has written, so that the next step does not take it for a client."""
    with blobs.database.transaction(sync=False):
        latest = _recall(address, blobs)
        undid = tuple(sorted({*latest.undid, *tables}))
        _remember(address, blobs, latest.model_copy(update={"undone": True, "undid": undid}))


def last_look(address: Address, blobs: Blobs) -> tuple[str | None, tuple[str, ...]]:
    """The snapshot of the newest copy, and the tables that an undo has written to since."""
    latest = _recall(address, blobs)
    return latest.glance.snapshot if latest.glance else None, latest.undid


def forget(address: Address, blobs: Blobs) -> None:
    """Let `gc` have the newest copy, as when the database is no longer registered."""
    blobs.remember(_key(address), None)


def _are_close(earlier: _Latest, now: _Latest) -> bool:
    first, last = earlier.glance, now.glance
    return bool(first and last and last.activity.at - first.activity.at < RECENT_SECONDS)


def _key(address: Address) -> str:
    """By role too, since roles may see different tables."""
    return f"{address.id} as {address.user!a}"


def _recall(address: Address, blobs: Blobs) -> _Latest:
    return _Latest.model_validate(blobs.recall(_key(address)) or {})


def _remember(address: Address, blobs: Blobs, latest: _Latest) -> None:
    with blobs.database.transaction(sync=False):
        blobs.remember(_key(address), latest.model_dump(mode="json"))


class _Look:
    def __init__(self, address: Address, url: str, blobs: Blobs, max_bytes: int) -> None:
        self.address, self.url, self.blobs, self.max_bytes = address, url, blobs, max_bytes
        self.latest = _recall(address, blobs)
        self.glance: Glance | None = None
        self._copies: dict[str, Copy] = {}

    def take(self, lock_seconds: float, unless: Glance | None = None) -> _Latest:
        """The database as it is now, or just the latest copy if nothing changed since `unless`."""
        latest, connected = self.latest, False
        try:
            with connect(self.url) as link:
                connected = True
                self.glance = glance = self._glance(link)
                if glance.sees_the_same(unless):
                    return latest
                held = latest.saved if latest.saved and self.blobs.renew(latest.saved) else None
                if held and latest.size <= self.max_bytes and glance.sees_the_same(latest.glance):
                    return latest.model_copy(
                        update={"glance": glance, "undone": False, "undid": ()}
                    )
                return self._copy(link, glance, held, lock_seconds)
        except NoDatabase:
            # The role may have no other database to ask. An undo checks the server again.
            with suppress(Unreachable):
                self._is_gone()
        except Unreachable:
            # A pooler lets a client in even if the database is gone.
            if not (connected and self._is_gone()):
                raise
        except StoreError:
            forget(self.address, self.blobs)
            raise
        return _Latest()

    def _is_gone(self) -> bool:
        with connect_beside(self.url) as link:
            self._check(link.identity().system)
            return not link.rows(
                "SELECT FROM pg_database WHERE datname = $1", self.address.database
            )

    def only_glance(self) -> Glance:
        with connect(self.url) as link:
            return self._glance(link)

    def load(self, ref: str | None) -> Copy | None:
        if ref and ref not in self._copies:
            self._copies[ref] = Copy.model_validate_json(self.blobs.get(ref))
        return self._copies[ref] if ref else None

    def written_since(self, earlier: _Latest, now: _Latest) -> tuple[str, ...]:
        """The tables that others wrote to between two looks."""
        if earlier.saved != now.saved:
            with suppress(StoreError):
                written = comparing.written(self.load(earlier.saved), self.load(now.saved))
                return tuple(each for each in written if each not in earlier.undid)
        return ()

    def whose(self, start: Before, changed: list[str]) -> tuple[str | None, bool, Company]:
        """`After.why_doubtful`, `After.one_writer` and `After.company`."""
        first, last = start.glance, self.glance
        if not (first and last and first.era == last.era):
            return None, False, Company()
        end, ends = last.activity, [int((e.snapshot or ":0").split(":")[1]) for e in (first, last)]
        if newcomers := sessions.newcomers(first.activity, end):
            time.sleep(_LINGER_SECONDS)
            with suppress(BackoutError):
                alive = {each.pid for each in self.only_glance().activity.sessions}
                left = [each for each in end.sessions if each not in newcomers or each.pid in alive]
                end = end.model_copy(update={"sessions": tuple(left)})
        doubt = sessions.why_doubtful(
            first.activity,
            end,
            commits=ends[1] - ends[0],
            changed=changed,
            just_before=start.just_before,
            steadily=start.steadily,
        )
        one_writer = sessions.one_writer(first.activity, end, ends[1] - ends[0])
        return doubt, one_writer, sessions.company(first.activity, end)

    def _glance(self, link: Link) -> Glance:
        with link.transaction(read_only=True, lock_seconds=1, statement_seconds=5):
            (row,) = link.rows(_GLANCE)
        self._check(row["system"])
        activity = {**row, "sessions": json.loads(row["sessions"])}
        if link.is_pooled(row["pid"]):
            activity["connections"] = None
        return Glance.model_validate({**row, "activity": activity})

    def _check(self, system: str) -> None:
        if system != self.address.system:
            raise TargetUnavailable(
                f"The server at {self.address.host}:{self.address.port} is not the one that was"
                f' registered. If it should be, run "backout db add --env {self.address.variable}".'
            )

    def _copy(self, link: Link, glance: Glance, held: str | None, lock_seconds: float) -> _Latest:
        when, limit, why = self.latest.gave_up or (0, 0, "")
        if limit == self.max_bytes and 0 <= time.time() - when < _REST_SECONDS:
            raise GaveUp(why)
        base = None
        with suppress(StoreError):
            base = self.load(held)
        backwards = self.latest.backwards
        copier = Copier(link, self.blobs, glance.oid, glance.era, self.max_bytes, backwards)
        try:
            copy, snapshot = copier.update(base, lock_seconds)
        except TooLarge as error:
            rest = (time.time(), self.max_bytes, str(error)) if isinstance(error, GaveUp) else None
            _remember(self.address, self.blobs, _Latest(gave_up=rest))
            raise
        with self.blobs.database.transaction(sync=False):
            ref = self.blobs.put(copy.model_dump_json().encode())
        self._copies[ref] = copy
        activity = glance.activity.after_own(link.companions)
        return _Latest(
            saved=ref,
            size=copy.size,
            glance=glance.model_copy(update={"snapshot": snapshot, "activity": activity}),
            left_out=tuple(map(str, copy.left_out.values())),
            just_before=self.latest.just_before,
            backwards=not backwards,
        )
