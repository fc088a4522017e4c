"""What a worker checks when it has restored its home from the storage.

The disk may be another one, with the workspace gone or cloned afresh. Comparing that with an open
step's before-state would blame the step for every difference, so such a step is left to a person.
"""

import asyncio
import json
import os
from collections.abc import Collection
from contextlib import suppress
from itertools import islice

from backout.compensations.files.entry import Entry, States, is_folder, read_entry, revive
from backout.compensations.files.kept import KeptFiles, fingerprint
from backout.compensations.files.names import folders_above, listing
from backout.compensations.manual import manual
from backout.connection.history import read_history
from backout.engine.runtime import Runtime
from backout.engine.steps.capture import saved_states
from backout.engine.steps.closing import Closing
from backout.model.entries import StepResult
from backout.model.errors import BadInput, Damaged
from backout.model.order import TaskRecord
from backout.store.database import pack
from backout.store.store import Store
from backout.store.tickets import Ticket

_LANDMARKS = 20
_NOT_COMPARED = "its worker was lost, and {} not on this disk as the step left {}"
_GATE = "its worker was lost, and this workspace is not the one that the earlier steps changed"


def note_landmarks(store: Store, task: str, written: Collection[str]) -> None:
    """The identities of the workspace and of some things in it, which no copy of them has."""
    workspace = store.tasks.get(task).workspace
    inside = (each.path for each in listing(workspace) if each.path not in written)
    found = {path: _identity(path) for path in (workspace, *islice(inside, _LANDMARKS))}
    if found != store.blobs.recall(_key(task)):
        with store.database.transaction(sync=False):
            store.blobs.remember(_key(task), found)


def take_over(runtime: Runtime) -> None:
    """Before any step is taken up again."""
    store = runtime.store
    with store.database.transaction():
        if not store.database.execute("UPDATE mirrored SET restored = 0 WHERE restored"):
            return
        for ticket in store.tickets.running():
            with suppress(Damaged):
                if not ticket.order.rollback:
                    _set_aside(runtime, ticket)
        for name in store.tasks.ids():
            with suppress(Damaged):
                task = store.tasks.get(name)
                if not (task.closed or _is_same_workspace(store, task)):
                    _gate_next_step(store, task)


async def close_unrun(runtime: Runtime, closing: Closing) -> None:
    """History may have heard that a step did not run while the storage was down. So be it."""
    for task in runtime.store.tickets.tasks_with_open_steps():
        with suppress(Damaged, BadInput):
            if waiting := [each for each in runtime.store.tickets.open(task) if not each.claimed]:
                entries = (await read_history(runtime.link, task)).entries
                ended = {each.step: each for each in entries if isinstance(each, StepResult)}
                for ticket in waiting:
                    if ticket.start and (result := ended.get(ticket.start.step)):
                        unrun = (ticket.start, ticket.order, result.state, result.detail)
                        await asyncio.to_thread(closing.unrun, *unrun)


def _set_aside(runtime: Runtime, ticket: Ticket) -> None:
    """Take from its before-state what cannot be compared here, and list that with its copies."""
    assert ticket.start is not None
    store, order, before = runtime.store, ticket.order, ticket.before
    task = store.tasks.get(order.task)
    if not (before.get("paths") or "heads" in before):
        return
    kept = KeptFiles(store.blobs, task.id, ticket.id, runtime.make_room)
    states = kept.states | {
        top + rest: entry for top, tree in kept.trees.items() for rest, entry in tree.items()
    }
    named = saved_states(before) if "paths" in before else {}
    if not (_is_same_workspace(store, task) and _could_be_its_work(ticket, named)):
        why = _NOT_COMPARED.format("its workspace is", "it")
        states |= named or _marked_states(store, ticket.id, task.workspace)
        left = {"places": before.get("places", {})}
        store.database.execute(
            "UPDATE steps SET before = ? WHERE ticket = ?", pack(left), ticket.id
        )
    elif not all(_is_same(path, kept.above[path]) for path in _nearest_folders(kept)):
        why = _NOT_COMPARED.format("the folders that it touched outside its workspace are", "them")
    else:
        return
    copies = {
        path: ref
        for path, entry in states.items()
        if entry and (ref := entry.content if entry.type == "file" else _kept_copy(kept, entry))
    }
    listed = store.blobs.put_json(copies)
    found = manual(
        f"may have changed files: {order.summary}",
        why,
        'its command lists the copies from before the step, and "backout cat" shows each',
        command=f"backout cat {listed}",
        data={"copies": listed},
    )
    store.changes.add(task.id, ticket.start.step, [found])
    kept.discard()
    store.database.execute("DELETE FROM notes WHERE key = ?", f"task:{task.id} git {ticket.id}")


def _is_same_workspace(store: Store, task: TaskRecord) -> bool:
    """A volume that was emptied or filled again keeps its folder, so that alone is no proof."""
    known = store.blobs.recall(_key(task.id))
    if known is None:
        return not store.tickets.numbers(task.id)
    same = {path: bool(then) and _identity(path) == then for path, then in known.items()}
    return same.pop(task.workspace) and (any(same.values()) or not same)


def _nearest_folders(kept: KeptFiles) -> set[str]:
    """Around what was kept. Those further up prove nothing: each container may have its own."""
    folders = {path for path, entry in kept.above.items() if is_folder(entry)}
    around = (folders.intersection(folders_above(path)) for path in (*kept.states, *kept.trees))
    return {max(each, key=len) for each in around if each}


def _could_be_its_work(ticket: Ticket, named: States) -> bool:
    """A step that names its files and is no `remove` deletes none of them."""
    action = ticket.order.action
    gone = any(entry and not os.path.lexists(path) for path, entry in named.items())
    return not gone or bool(action and action.remove)


def _marked_states(store: Store, ticket: str, workspace: str) -> States:
    """The index as it was at the step's mark."""
    rows = store.database.rows
    mark = "JOIN marks USING (workspace) WHERE ticket = ?"
    now = rows(f"SELECT folder, name, entry FROM files {mark}", ticket)
    stored = {os.path.join(folder, name): entry for folder, name, entry in now}
    sql = f"SELECT path, old FROM replaced {mark} AND replaced.seq > marks.seq"
    stored.update(rows(f"{sql} ORDER BY replaced.seq DESC", ticket))
    return {
        os.path.join(workspace, os.fsdecode(path)): revive(entry and json.loads(entry))
        for path, entry in stored.items()
    }


def _gate_next_step(store: Store, task: TaskRecord) -> None:
    """A task file's later steps count on what its earlier ones wrote."""
    planned = (store.tickets.find(f"{task.seed}.{n + 1}") for n in range(task.planned))
    waiting = next((each for each in planned if each and not (each.claimed or each.result)), None)
    if waiting:
        store.tickets.amend(waiting.id, waiting.order.model_copy(update={"gate": _GATE}))


def _kept_copy(kept: KeptFiles, entry: Entry) -> str | None:
    return kept.copies.get(fingerprint(entry))


def _is_same(path: str, entry: Entry | None) -> bool:
    return entry is not None and _identity(path) == [entry.inode, entry.born]


def _identity(path: str) -> list[int] | None:
    """None without a time of birth, since a new file system hands out the same inodes again."""
    entry = read_entry(path, None, 0)
    return [entry.inode, entry.born] if entry and entry.born else None


def _key(task: str) -> str:
    return f"task:{task} landmarks"
