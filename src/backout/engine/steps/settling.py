"""Reads what a call changed, and records it.

A call that cannot be read, as when its keys died with the worker, is listed as a manual change.
That placeholder holds the state from before the call, and the real changes take its place once
someone brings credentials.
"""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from backout.compensations.manual import manual
from backout.compensations.recorder import Intent, Outcome
from backout.compensations.registry import recorder_for
from backout.connection import messages
from backout.engine.environments import with_credentials
from backout.engine.runtime import Runtime, report
from backout.model.change import UNCHANGED, Finding, Target
from backout.model.entries import Recorded
from backout.model.errors import BackoutError
from backout.planning.items import position
from backout.store.calls import UNREAD, OpenCall, Unread
from backout.store.changes import LISTED_IN_HISTORY
from backout.store.store import Store
from backout.store.tickets import Ticket

_AGAIN = (
    'Backout kept the state from before it. Run "backout rollback" with credentials that reach '
    "it, and this becomes what it really changed."
)
_LATE = "it was read some time after the call, so it may hold someone's later change"
_REST = 10
"""After a failed try, steps make no other for this many times as long as it took."""


class Settling:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store = runtime, runtime.store
        self._posting = asyncio.Lock()
        self._retrying: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._began: dict[str, float] = {}
        self._resting: dict[str, dict[str, float]] = defaultdict(dict)

    def folder(self, call_id: str) -> Path:
        return self.store.blobs.temporary / f"call-{call_id}"

    def tidy(self, call_id: str, found: Sequence[Finding] = ()) -> None:
        """A call keeps its folder for as long as it may be read again."""
        if not any(finding.id == UNREAD + call_id for finding in found):
            shutil.rmtree(self.folder(call_id), ignore_errors=True)

    def read(
        self, call: OpenCall, outcome: Outcome, nested: list[Finding], env: Mapping[str, str]
    ) -> list[Finding]:
        """What the call changed, or a placeholder."""
        if call.uncaptured:
            return [manual(call.intent["summary"], call.uncaptured)]
        try:
            return self._changes(call, outcome.model_copy(update={"nested": nested}), env)
        except Exception as error:
            why = f"what it changed could not be read: {report(error, env)}"
        listed = manual(call.intent["summary"], why, change_id=UNREAD + call.id)
        kept = {"call": call.model_dump(), "outcome": outcome.model_dump()}
        fields = {"notes": (why, _AGAIN), "data": listed.data | kept, "target": _pinned(call)}
        return [*nested, listed.model_copy(update=fields)]

    def record(
        self,
        ticket: Ticket,
        call_id: str,
        summary: str,
        found: Sequence[Finding],
        env: Mapping[str, str],
        *,
        in_doubt: bool = False,
        late: bool = False,
    ) -> None:
        assert ticket.start is not None
        task, step, changes = ticket.order.task, ticket.start.step, self.store.changes
        found = [noted(each, _LATE) if late and each.reversible else each for each in found]
        with self.store.database.transaction():
            added = changes.add(task, step, found, env, doubtful=late or ticket.order.unattributed)
            entry = Recorded(
                step=step,
                call=call_id,
                summary=summary,
                settled=True,
                in_doubt=in_doubt,
                changes=tuple(added[:LISTED_IN_HISTORY]),
                count=changes.count(task, step),
            )
            self.store.calls.post(task, entry)
            self.store.calls.remove(call_id)

    async def deliver(self) -> None:
        async with self._posting:
            for number, task, entry in self.store.calls.outbox():
                try:
                    await self.runtime.secure()
                    await messages.signal(self.runtime.link, task, "_record", entry, reopen=True)
                except BackoutError as error:
                    report(error)  # It stays in the outbox, and other tasks' entries go on.
                else:
                    await asyncio.to_thread(self.store.calls.delivered, number)

    async def read_again(self, task: str, offered: Mapping[str, str], *, insist: bool) -> None:
        """Try the task's unread calls with these credentials, oldest first."""
        async with self._retrying[task]:
            self._began[task] = time.monotonic()
            for unread in self.store.calls.unread(task):
                if await asyncio.to_thread(self._retry, unread, offered, insist):
                    await self.deliver()

    def busy_for(self, task: str) -> float:
        """How many seconds the current `read_again` of the task has taken."""
        return time.monotonic() - self._began[task] if self._retrying[task].locked() else 0

    def _retry(self, unread: Unread, offered: Mapping[str, str], insist: bool) -> bool:
        call, environments = unread.call, self.runtime.environments
        if target := _pinned(call):
            env = with_credentials(offered, self.runtime.settings().credentials, target)
        else:
            # Nothing would notice if other settings led somewhere else.
            env = environments.refilled(call.env, offered)
        secrets, began = environments.fingerprint(env), time.monotonic()
        if not insist and began < self._resting[call.id].get(secrets, began):
            return False
        try:
            found = self._changes(call, Outcome.model_validate(unread.outcome), env)
        except Exception as error:
            report(error, env)
            self._resting[call.id][secrets] = began + (time.monotonic() - began) * _REST
            return False
        self._replace(unread, found, env)
        self._resting.pop(call.id, None)
        self.tidy(call.id)
        return True

    def _changes(self, call: OpenCall, outcome: Outcome, env: Mapping[str, str]) -> list[Finding]:
        ticket = self.store.tickets.find(call.ticket)
        context = self.runtime.context(ticket.order.task if ticket else None, env)
        intent = Intent.model_validate(call.intent)
        return list(recorder_for(call.tool).settle(intent, outcome, context))

    def _replace(self, unread: Unread, found: list[Finding], env: Mapping[str, str]) -> None:
        call, item = unread.call, f"{unread.step}.{unread.number}"
        found = [noted(each, self._doubt(unread, each)) for each in found]
        take_place_of(self.store, unread.task, item, found, call.id, call.intent["summary"], env)

    def _doubt(self, unread: Unread, finding: Finding) -> str:
        if later := self.store.calls.changed_after(unread, finding.id):
            return f"it was read only after {later} had changed the same thing, and includes that"
        return _LATE


def take_place_of(
    store: Store,
    task: str,
    item: str,
    found: Sequence[Finding],
    call: str,
    summary: str,
    env: Mapping[str, str] | None = None,
) -> None:
    """Put the real changes, which are doubtful, where a placeholder stood."""
    nothing = manual(summary, "it changed nothing").model_copy(update={"kind": UNCHANGED})
    (first, *rest), (step, number) = found or [nothing], position(item)
    with store.database.transaction():
        added = store.changes.add(task, step, [first], env, at=number, doubtful=True, settles=item)
        added += store.changes.add(task, step, rest, env, doubtful=True, settles=item)
        entry = Recorded(
            step=step,
            call=call,
            summary=summary,
            settled=True,
            changes=tuple(added[:LISTED_IN_HISTORY]),
            count=store.changes.count(task, step),
        )
        store.calls.post(task, entry)


def _pinned(call: OpenCall) -> Target | None:
    target = call.intent.get("saved", {}).get("target")
    try:
        return Target.model_validate(target)
    except ValueError:
        return None


def noted(finding: Finding, note: str) -> Finding:
    return finding.model_copy(update={"notes": (*finding.notes, note)})
