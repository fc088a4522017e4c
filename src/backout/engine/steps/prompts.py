"""What is saved between a tool's hook and its real start, as while a permission prompt is open.

The before-state that was claimed stays on disk. What is learnt here only narrows a step's changes.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from backout.compensations.files import paths
from backout.compensations.files.database_writers import bytes_written
from backout.compensations.files.databases import database_of
from backout.compensations.files.doubts import BEFORE_IT_BEGAN
from backout.compensations.files.entry import Differences, Entry, revive, same, stamp, unchanged
from backout.compensations.files.index import WorkspaceIndex
from backout.compensations.files.rewrites import Rewrite, own_writes, plain
from backout.engine.runtime import Runtime
from backout.local import hook_state
from backout.model.errors import StoreError
from backout.store.tickets import Ticket

_MOMENT_SECONDS = 0.5
"""A tool that needs no permission has begun by then."""
_LOOK_SECONDS = 0.1
_MIXED = "it was also saved while the tool waited, and Backout cannot tell the two changes apart"


@dataclass
class _Wait:
    watcher: asyncio.Task[None] | None = None
    """None after a restart."""
    versions: dict[str, list[Entry | None]] = field(default_factory=dict)
    """Of an edit's files, from the claimed one on."""
    stamps: dict[str, str] = field(default_factory=dict)
    touched: dict[str, float] = field(default_factory=dict)
    """When each path was first seen to change, while no shell said that it starts."""
    calls: list[Sequence[Rewrite]] = field(default_factory=list)
    """What each of an edit's calls that has ended was asked to write."""
    found: str | None = None
    succeeded: bool = False


class Prompts:
    def __init__(self, runtime: Runtime, index: Callable[[str], WorkspaceIndex]) -> None:
        self.runtime, self.store, self._index = runtime, runtime.store, index
        self._waits: dict[str, _Wait] = {}
        self._newest: dict[str, str] = {}
        """Each conversation's latest command."""

    def watch(self, ticket: Ticket, conversation: str, workspace: str) -> None:
        """Call it before the agent is told to go on."""
        if ticket.id in self._waits or ticket.result:
            return
        wait = self._waits[ticket.id] = _Wait()
        if "paths" in ticket.before:
            wait.versions = {path: [revive(old)] for path, old in ticket.before["paths"].items()}
            wait.watcher = self.runtime.spawn(self._watch_files(wait))
        elif ticket.order.command:
            self._newest[conversation] = ticket.id
            self._forget_start(conversation)
            watching = self._watch_workspace(wait, ticket.id, conversation, workspace)
            wait.watcher = self.runtime.spawn(watching)

    def waiting(self, conversation: str) -> Ticket | None:
        """The step whose shell is to say when it starts."""
        name = hook_state.read_state(str(self.runtime.home), "starts", conversation)
        ticket = self.store.tickets.find(name)
        if ticket and not ticket.result and "started" not in ticket.before:
            return ticket
        if name:
            self._forget_start(conversation)
        return None

    def starts(self, ticket: Ticket, conversation: str, workspace: str) -> None:
        """Its shell waits meanwhile, so this is the workspace as the command finds it."""
        index = self._index(workspace)
        early = index.since(ticket.id, self.runtime.settings().files)
        written = bytes_written(index.database_users())
        with self.store.database.transaction():
            before = {**ticket.before, "started": time.time(), "early": early, "written": written}
            self.store.tickets.amend_before(ticket.id, before)
        self._waits.get(ticket.id, _Wait()).touched.clear()
        hook_state.write_state(str(self.runtime.home), "starts", conversation, text="")

    def edited(self, ticket: str, asked: Sequence[Rewrite], found: object, *, failed: bool) -> None:
        """`found` is the file's text as the tool says that it found it."""
        wait = self._waits.setdefault(ticket, _Wait())
        wait.calls.append(asked)
        wait.found = found if isinstance(found, str) else None
        wait.succeeded |= not failed

    def touched(self, ticket: str) -> dict[str, float]:
        return dict(self._waits.get(ticket, _Wait()).touched)

    def release(self, ticket: str) -> None:
        if (wait := self._waits.pop(ticket, None)) and wait.watcher:
            wait.watcher.cancel()
        for conversation in [name for name, newest in self._newest.items() if newest == ticket]:
            del self._newest[conversation]
            self._forget_start(conversation)

    def narrow_command(self, ticket: Ticket, differences: Differences) -> dict[str, str]:
        """Starts each change from what the command found. Returns why any path is doubtful."""
        since = dict(differences)
        for path, states in (early := ticket.before.get("early", {})).items():
            old, found = map(revive, states)
            since[path] = found, differences[path][1] if path in differences else old
        # A database's files make sense only as they were at one moment.
        written = {database_of(path) or path for path in since if not unchanged(*since[path])}
        own = {path for path in early if (database_of(path) or path) in written}
        differences |= {path: since[path] for path in own}
        return dict.fromkeys(early.keys() - own, BEFORE_IT_BEGAN)

    def narrow_edit(self, ticket: Ticket, differences: Differences) -> dict[str, str]:
        """The same for an edit tool."""
        wait, doubts = self._waits.get(ticket.id, _Wait()), {}
        for path, (old, new) in differences.items() if wait.calls else ():
            seen = wait.versions.get(path, [old])[:]
            if not wait.succeeded and len(seen) > 1:
                doubts[path] = BEFORE_IT_BEGAN
                continue
            earlier = seen[:-1] if same(seen[-1], new) else seen
            try:
                is_known, found = self._as_found(wait, earlier, new)
            except StoreError:
                is_known = False
            if is_known:
                differences[path] = found, new
            else:
                doubts[path] = _MIXED
        return doubts

    def _as_found(
        self, wait: _Wait, earlier: list[Entry | None], new: Entry | None
    ) -> tuple[bool, Entry | None]:
        """Whether it is known which version the tool found, and that version."""
        asked, last = [each for call in wait.calls for each in call], earlier[-1]
        if not asked:  # With no text to go by, each call accounts for one write.
            return len(earlier) <= len(wait.calls), earlier[0]
        is_alone = len(earlier) == 1 and wait.watcher is not None
        if is_alone and not wait.found:
            return True, last
        if any(each and each.type != "file" for each in (*earlier, new)):
            return len(earlier) == 1, last
        texts = [self._text(each) for each in (*earlier, new)]
        # Only an edit's result shows that what it says it found is the whole file.
        if wait.found and len(wait.calls) == len(asked) == 1 and asked[0].swaps:
            said = plain(wait.found)
            if said in texts[:-1]:
                return True, earlier[len(earlier) - 1 - texts[-2::-1].index(said)]
            if last and new and own_writes([said, texts[-1]], asked):
                # Saved too late to be seen. Its bytes are known if the tool changed no others.
                content, made = said.encode(errors="replace"), asked[0].of(said) or ""
                is_exact = made.encode(errors="replace") == self.store.blobs.get(new.content)
                if not is_exact or "\ufffd" in said:
                    return False, last
                return True, last._replace(content=self.store.blobs.put(content), size=len(content))
        if is_alone:
            return True, last
        if len(wait.calls) > 1:  # Two of them may have written between two looks.
            asked.append(Rewrite([swap for each in asked for swap in each.swaps]))
        if not (own := own_writes(texts, asked)):
            return False, last
        # What follows one call's write is its formatter's. Between two, there may be a prompt.
        return len(wait.calls) == 1 or len(own) == len(earlier) - own[0], earlier[own[0]]

    def _text(self, entry: Entry | None) -> str | None:
        return entry and plain(self.store.blobs.get(entry.content).decode(errors="replace"))

    async def _watch_files(self, wait: _Wait) -> None:
        await asyncio.sleep(_MOMENT_SECONDS / 2)
        while True:
            with suppress(OSError, StoreError):
                await asyncio.to_thread(self._look, wait)
            await asyncio.sleep(_LOOK_SECONDS)

    def _look(self, wait: _Wait) -> None:
        for path, versions in wait.versions.items():
            now = stamp(os.lstat(path)) if os.path.lexists(path) else ""
            if wait.stamps.get(path) != now and not os.path.isdir(path):
                blobs, settings = self.store.blobs, self.runtime.settings().files
                with self.store.database.transaction(sync=False):
                    entry = paths.capture([path], blobs, settings, self.runtime.make_room)[path]
                wait.stamps[path] = now
                if not same(versions[-1], entry):
                    versions.append(entry)

    async def _watch_workspace(
        self, wait: _Wait, ticket: str, conversation: str, workspace: str
    ) -> None:
        await asyncio.sleep(_MOMENT_SECONDS)
        place = str(self.runtime.home), "starts", conversation
        if self._newest.get(conversation) == ticket:
            # It exists if a shell has started.
            with suppress(OSError), open(hook_state.state_path(*place), "x") as stream:
                stream.write(ticket)
        # In case the shell cannot say when it starts, as in a sandbox.
        while hook_state.read_state(*place) == ticket:
            for each in await asyncio.to_thread(self._index(workspace).touched):
                wait.touched.setdefault(each, time.time())
            await asyncio.sleep(_MOMENT_SECONDS / 2)

    def _forget_start(self, conversation: str) -> None:
        with suppress(OSError):
            hook_state.remove_state(str(self.runtime.home), "starts", conversation)
