"""Proposing a task's rollbacks."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from backout.client.paths import Paths
from backout.client.rollback import Rollback
from backout.connection.session import Session
from backout.model.checked import checked
from backout.model.errors import BackoutError, Damaged
from backout.model.ledger import Ledger
from backout.model.rollback import RollbackRequest
from backout.planning.undoing import Proposal, about_last_turn, to_redo, to_undo


class Undoing:
    """Each proposal waits for a person, and is None if there is nothing to do."""

    id: str
    _session: Session

    async def ledger(self) -> Ledger:
        raise NotImplementedError

    async def _ledger(self, *, to_undo: bool) -> Ledger:
        """`to_undo` says that the worker is about to read it too."""
        raise NotImplementedError

    async def rollback(
        self,
        filter: str | None = None,
        *,
        items: Sequence[str] = (),
        force: Sequence[str] = (),
        keep_theirs: Sequence[str] = (),
        turn: int | str | None = None,
    ) -> Rollback | None:
        """Propose a rollback. `turn` is a request's number, a range such as "2-4", or "last".

        In the databases of `keep_theirs`, the rows in conflict stay and the others go back.
        """
        paths = Paths(self.ledger)
        given = {"task": self.id, "filter": await paths.filter(filter), "turn": turn}
        given |= await paths.selection(items, force, keep_theirs)
        return await Rollback._start(self._session, checked(RollbackRequest, given), paths.ledger)

    async def undo(
        self,
        to: int | None = None,
        *,
        items: Sequence[str] = (),
        force: Sequence[str] = (),
        keep_theirs: Sequence[str] = (),
    ) -> Rollback | None:
        """Plan the undo of the last request that has anything ticked, or of `to` and all after.

        Where there are no requests, it takes steps. The lists of items add to the selection.
        Without any, it plans nothing while that request's own change to a database is unticked.
        """
        return (await self._undo(to, items, force, keep_theirs))[1]

    async def redo(
        self,
        *,
        items: Sequence[str] = (),
        force: Sequence[str] = (),
        keep_theirs: Sequence[str] = (),
    ) -> Rollback | None:
        """Plan the undo of the newest rollback that has not been redone."""
        return (await self._redo(items, force, keep_theirs))[1]

    async def _compare_late(self) -> None:
        """Have the worker try the databases that it could not read when their steps ended."""
        if (store := self._session.store) and store.changes.uncompared(self.id):
            with suppress(BackoutError):  # Their placeholders then stay.
                await self._session.ask("db.compare", task=self.id, env=dict(os.environ))

    async def _undo(
        self,
        to: int | None,
        items: Sequence[str],
        force: Sequence[str],
        keep_theirs: Sequence[str] = (),
    ) -> tuple[Proposal, Rollback | None]:
        await self._compare_late()
        ledger = await self._ledger(to_undo=True)
        proposal = to_undo(ledger, to, self._stepless(ledger))
        return await self._propose(ledger, proposal, items, force, keep_theirs)

    async def _redo(
        self, items: Sequence[str], force: Sequence[str], keep_theirs: Sequence[str] = ()
    ) -> tuple[Proposal, Rollback | None]:
        ledger = await self._ledger(to_undo=True)
        return await self._propose(ledger, to_redo(ledger), items, force, keep_theirs)

    async def _about_last_turn(self) -> Proposal:
        ledger = await self.ledger()
        return about_last_turn(ledger, self._stepless(ledger))

    async def _propose(
        self,
        ledger: Ledger,
        proposal: Proposal,
        items: Sequence[str],
        force: Sequence[str],
        keep_theirs: Sequence[str] = (),
    ) -> tuple[Proposal, Rollback | None]:
        if not (items or force or keep_theirs) and (proposal.undecided or not proposal.items):
            return replace(proposal, items=()), None
        given = await Paths(self.ledger, ledger).selection(items, force, keep_theirs)
        named = checked(RollbackRequest, {"task": self.id, **given}).selection
        given |= {"task": self.id, "items": [*proposal.items, *named.items], "turn": proposal.offer}
        rollback = await Rollback._start(self._session, checked(RollbackRequest, given), ledger)
        return proposal.including(named.names), rollback

    def _stepless(self, ledger: Ledger) -> str | None:
        """The last request to the task's agent, if it led to no step. History never hears of it."""
        store, known = self._session.store, None
        with suppress(Damaged):
            known = store and store.blobs.recall(f"conversation:{self.id.partition('.')[0]}")
        turn = known and known.get("turn")
        if turn and all(each.id != turn["id"] for each in ledger.turns):
            return str(turn["prompt"])
        return None
