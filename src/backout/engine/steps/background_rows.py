"""A PostgreSQL database that later steps use while a background command, such as a server, runs.

Each of them notes in that command's ticket between which two copies it ran. The command's own
change is what was written in the gaps.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from backout.compensations.postgres.watch import Before, Copies
from backout.store.store import Store
from backout.store.tickets import Ticket

Risk = Literal["client", "writer"]
"""A background command that is a database client or a migration, or that writes with no lasting
session. The server's list of sessions shows nothing of what either does within a step."""
_UNSEEN = "a command that ran in the background writes to this database, and may have done this"
_OPEN = sys.float_info.max
"""When a step ends that still runs. JSON has no infinity."""


class Span(NamedTuple):
    """Another step's time, and the copies at its two ends. None is an absent database."""

    began: float
    ended: float
    first: str | None
    last: str | None


def gaps(first: str | None, spans: Iterable[Span], last: str | None) -> list[Copies]:
    """What lies between the two copies and in none of the spans, which may overlap."""
    found, at = [], 0.0
    for each in sorted((Span(*each) for each in spans), key=lambda each: each.began):
        if each.began > at:
            found.append((first, each.first))
        if each.ended > at:
            first, at = each.last, each.ended
    found += [(first, last)] * (at < _OPEN)
    return [(old, new) for old, new in found if old != new]


def is_behind(other: Ticket, looked: float) -> bool:
    """Whether it is a background command from before the step that looked at that time."""
    return other.order.detached and (other.claimed or 0) < looked


class BackgroundRows:
    def __init__(self, store: Store) -> None:
        self.store = store

    def running(self, name: str, looked: float) -> Iterator[Ticket]:
        """The background commands that have a copy of the database with this id."""
        for each in self.store.tickets.running():
            start = each.before.get("databases", {}).get(name)
            if is_behind(each, looked) and start and not start["why"]:
                yield each

    def note(self, ticket: str, name: str, span: Span) -> None:
        """What was written in this span is that ticket's."""
        if span.first == span.last or not any(self.running(name, span.began)):
            return
        with self.store.database.transaction(sync=False):
            for each in list(self.running(name, span.began)):
                each.before.setdefault("spans", {}).setdefault(name, {})[ticket] = list(span)
                self.store.tickets.amend_before(each.id, each.before)

    def spans(self, ticket: Ticket, name: str) -> list[Span]:
        """Of the later steps. One that still runs has all that was written since it began."""
        if not ticket.order.detached:
            return []
        found = {
            each.id: Span(each.before["looked"], _OPEN, start["saved"], None)
            for each in self.store.tickets.running()
            if (start := each.before.get("databases", {}).get(name)) and not start["why"]
            if is_behind(ticket, each.before["looked"]) and not each.order.detached
        }
        # Read last, since a step leaves its note before it closes.
        noted = _noted((self.store.tickets.find(ticket.id) or ticket).before or {}, name)
        return list((found | noted).values())

    def risks(self, start: Before, looked: float) -> dict[str, Risk | None]:
        """By ticket, for each background command beside a step that begins with this look."""
        name, found = start.address.id, dict[str, Risk | None]()
        has_sessions = start.glance and start.glance.activity.sessions
        for each in self.running(name, looked):
            first, spans = each.before["databases"][name]["saved"], _noted(each.before, name)
            wrote = not has_sessions and gaps(first, spans.values(), start.saved)
            is_client = name in each.before.get("named", ())
            found[each.id] = "client" if is_client else "writer" if wrote else None
        return found


def beside(ticket: Ticket, name: str) -> list[Risk | None]:
    """One for each background command that ran beside the step."""
    return list(ticket.before.get("beside", {}).get(name, {}).values())


def why_doubtful(ticket: Ticket, name: str, *, one_writer: bool) -> str | None:
    """Beyond what the sessions show. `one_writer`: all was written through one connection."""
    risks = beside(ticket, name)
    if any(risks) and not one_writer:
        return _UNSEEN
    return _UNSEEN if "client" in risks and name not in ticket.before.get("named", ()) else None


def _noted(before: Mapping[str, Any], name: str) -> dict[str, Span]:
    return {ticket: Span(*each) for ticket, each in before.get("spans", {}).get(name, {}).items()}
