"""Works out one item's reversal against the disk as it will be, and refuses what would do harm."""

import os
from dataclasses import replace

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.files import databases, git
from backout.compensations.files.entry import COPIED, Entry, in_words, is_folder, same
from backout.compensations.files.names import is_inside, is_litter, listing
from backout.compensations.files.only_copies import backs_up_a_loss
from backout.compensations.files.open_files import InUse
from backout.compensations.files.record import FileRecord, MoveRecord, display, file_id
from backout.compensations.files.view import PlannedDisk
from backout.compensations.files.wanted import NEW_FOLDER, preview, wanted_state
from backout.compensations.files.write import is_disposable
from backout.compensations.files.writes import Put, Rename
from backout.compensations.shared.drift import fingerprint, judge_drift
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, FirmConflict, HeldBack, LeftAlone
from backout.model.text import listed, one_line

_READ_AT_LEAST = 100_000_000


class ReversalDraft:
    def __init__(self, context: Context, *, force: bool) -> None:
        self.context, self.blobs, self.force = context, context.blobs, force
        self.view = PlannedDisk.of(context)
        self.notes: list[str] = []
        self.writes: list[Put | Rename] = []
        self.redo: list[Finding] = []
        self.preview = ""
        self.merged = False
        self.destroys_nothing = False
        """No later row of a database is lost, so the plan is not bound to its bytes."""
        self._overruled: list[str] = []
        self._staged = ""

    def reversal(self, summary: str, nothing: str = "already as before") -> Reversal:
        if not self.writes:
            return Reversal(nothing, done=True)
        seen = () if self.destroys_nothing else filter(None, map(_seen, self.writes))
        harmless = self.destroys_nothing and not self._overruled
        return Reversal(
            summary=summary + ", keeping later changes" * self.merged + self._staged,
            notes=tuple(self.notes),
            binds="" if harmless else fingerprint([self._overruled, *seen]),
            redo=self.redo,
            data=self.writes,
            preview=self.preview,
        )

    def mind_the_index(self, record: FileRecord | MoveRecord) -> None:
        """Say so if the next commit would still take in what this undo takes out."""
        tree, memo = record.repository, self.context.memo
        if not (self.writes and tree and (head := self.view.head(tree))):
            return
        if (key := git.index_id(tree)) not in memo:
            chosen = (each.change.data["rows"] for each in self.context.chosen(key))
            going = {os.path.join(tree, path) for rows in chosen for path in rows}
            memo[key] = {p: n for p, n in git.staged(tree, head.commit).items() if p not in going}
        staged, paths = memo[key], list[str]()
        for write in self.writes:
            if isinstance(write, Rename):
                if any(n.strip("0") and is_inside(p, write.source) for p, n in staged.items()):
                    paths += write.source, write.path
            elif (name := staged.get(write.path)) and git.is_object(write.found, name, self.blobs):
                paths.append(write.path)
        if paths:
            command = git.unstaging(tree, [os.path.relpath(path, tree) for path in paths])
            self._staged = f"; the change stays staged in git, to unstage it: {command}"

    def overrule(self, problem: str, found: Entry | None = None) -> None:
        """Raise a conflict unless it is forced. `found` is what force would then overwrite."""
        override = judge_drift([problem], [problem, found and found[:3]], force=self.force)
        self.notes += override.notes
        self._overruled.append(override.binds)
        if found and found.type not in COPIED:
            raise FirmConflict("No copy of what is there now can be kept. Move it away first.")
        if found:
            self.notes.append(f"force overwrites what is there now: {in_words(found)}")

    def look(self, record: FileRecord, end: str = "") -> Entry | None:
        _, obstacle = self.view.parents(record.path)
        if obstacle and (record.before or os.path.lexists(record.path)):
            what = {"link": "a link", "unreadable": "unreadable"}.get(obstacle[1].type, "a file")
            raise FirmConflict(
                f"{display(record.root, obstacle[0])} is now {what}, and Backout writes only "
                "through real folders. Put the folder back and roll back again."
            )
        sizes = (2 * entry.size for entry in (record.before, record.after) if entry)
        return self.view.look(record.path + end, max([_READ_AT_LEAST, *sizes]))

    def take_out(self, record: FileRecord) -> None:
        """Take one path's change out: restore it, merge, or raise a conflict."""
        found = self.look(record)
        try:
            wanted = wanted_state(record, found, self.blobs)
        except Conflict as conflict:
            self.refuse_if_open(record.path)
            if not self.force:
                raise
            self.overrule(str(conflict), found)
            wanted = record.before
        if same(wanted, found):
            return
        if record.built and record.before and wanted and found and wanted.content != found.content:
            wanted = wanted._replace(mtime=record.before.mtime)
        self.hold_an_only_copy(record, found, wanted)
        self.put(record, found, wanted)
        if merges := not (record.settled or same(wanted, record.before)):
            self.merged = True
            self.notes.append("merges with later changes, which stay")
        shows = merges or record.settled or record.partial
        if shows and found and wanted and found.content != wanted.content:
            self.preview += preview(record.name, found, wanted, self.blobs)

    def hold_an_only_copy(self, record: FileRecord, found: Entry | None, to: Entry | None) -> None:
        why = record.only_copy or backs_up_a_loss(record, self.view.losses(record.root))
        if why and found and found.content != (to and to.content):
            if not self.force:
                raise HeldBack(f"{why}, and the undo would take the only copy")
            self.notes.append(f"force takes what may be the only copy: {why}")

    def put(self, record: FileRecord, found: Entry | None, wanted: Entry | None) -> None:
        self.write(record, found, wanted)
        self.redo.append(self.redone(record, found, wanted).finding())

    def write(self, record: FileRecord, found: Entry | None, wanted: Entry | None) -> None:
        """`put`, where the caller gives the redo."""
        self.refuse_if_open(record.path)
        if is_folder(found) and not is_folder(wanted):
            self._empty(record)
        if wanted and wanted.type == "file":
            self.blobs.verify(wanted.content)
        self.make_parents(record)
        rows = self.view.rows_undone(record.path)
        self.view.assume(record.path, wanted)
        if found and wanted and found.content == wanted.content:
            self.view.rows_undone(record.path).extend(rows)
        self.writes.append(Put(record.path, found, wanted, built=bool(record.built)))

    def make_parents(self, record: FileRecord) -> None:
        for parent in self.view.parents(record.path)[0]:
            self.view.assume(parent, made := self._as_it_was(parent))
            self.writes.append(Put(parent, None, made, parent=True))
            self.redo.append(self.redone(replace(record, path=parent), None, made).finding())

    def redone(self, record: FileRecord, found: Entry | None, wanted: Entry | None) -> FileRecord:
        """The record of the undo's own change."""
        head = self.view.head(record.repository) if record.repository else None
        pins = (record.repository, head.branch, None, head.log_size) if head else ()
        redo = FileRecord(record.root, record.path, found, wanted, *pins)
        return replace(redo, built=record.built)

    def refuse_if_open(self, path: str) -> None:
        """A writer would go on writing to the file that was replaced, and lose all of it."""
        real, files = self.view.real(path), self.view.open_files
        if real is None or not (holder := files.holder(real, readers=True)):
            return
        main = databases.database_of(real)
        if databases.is_database(real) or databases.is_database(main):
            raise InUse(f"{holder} has this database open. Stop it, and roll back again.")
        files.refuse_if_written(real)

    def check_branch(self, record: FileRecord | MoveRecord) -> None:
        """Under another branch the file is another file, unless its history is the same."""
        repository, view = record.repository, self.view
        head = view.head(repository) if repository else None
        if not repository or not head or record.branch is None or record.branch == head.branch:
            return
        if not head.commit and not head.log_size:  # There is no history yet.
            return
        paths = {record.path, getattr(record, "source", record.path)}
        switched = None if record.log_size is None else view.switched(repository, record.log_size)
        if switched is not None and paths.isdisjoint(switched) and not getattr(record, "clean", ""):
            return
        diverged = view.diverged(repository, f"refs/heads/{record.branch}")
        if diverged is None or not paths.isdisjoint(diverged):
            then, now = (one_line(each or "(detached)") for each in (record.branch, head.branch))
            back = f"; switch back to {then} and undo it there" if record.branch else ""
            self.overrule(f"recorded on git branch {then}, but {now} is checked out{back}")

    def _empty(self, record: FileRecord) -> None:
        """A file manager's litter goes with its folder, and a redo brings it back."""
        names = self.view.children(record.path)
        paths = (os.path.join(record.path, name) for name in names if all(map(is_litter, names)))
        litter = {path: self.view.look(path, _READ_AT_LEAST) for path in paths}
        if litter and all(found and found.type == "file" for found in litter.values()):
            for path, found in litter.items():
                self.put(replace(record, path=path), found, None)
            self.notes.append(f"{listed(names)} goes with it, and a copy is kept")
        elif names:
            message = f"the folder stays, since it holds {listed(map(one_line, names), 3)}"
            raise LeftAlone(message) if record.before is None else BackoutError(message)
        real = self.view.real(record.path)
        if caches := sorted(
            each.name for each in (listing(real) if real else ()) if is_disposable(each)
        ):
            self.notes.append(f"{listed(caches)} goes with it, and no copy of a cache is kept")

    def _as_it_was(self, folder: str) -> Entry:
        """A missing parent comes back as the task found it, so a private folder stays private."""
        changes = self.context.recorded(file_id(folder))
        earlier = (FileRecord.of(each).before for each in changes if each.kind == "file")
        return next((entry for entry in earlier if entry and is_folder(entry)), NEW_FOLDER)


def _seen(write: Put | Rename) -> object:
    if isinstance(write, Rename):  # A move destroys nothing, whatever it carries.
        return write.source, write.path
    if write.parent:  # Whether an earlier item has made it by then is no matter to the approver.
        return None
    return write.path, *(entry and entry[:3] for entry in (write.found, write.wanted))
