"""Which of a step's changes to files were probably someone else's work, and why.

No rule here drops a change or its copy. docs/reference/ticks.md states them for users.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from backout.compensations.files.database_writers import other_writer, written_after
from backout.compensations.files.entry import is_folder
from backout.compensations.files.ignoring import IGNORED_FILES, Ignored
from backout.compensations.files.names import folders_above, is_inside, is_litter
from backout.compensations.files.open_files import OpenFiles
from backout.compensations.files.reach import Reach, Writes
from backout.compensations.files.record import ROWS, FileRecord, file_id
from backout.model.change import Finding
from backout.planning.policy import PROJECT_FILE
from backout.store.blobs import Blobs

BEFORE_IT_BEGAN = "it changed before the tool began, as while a permission prompt was open"
_EDITORS = "it is an editor's own file"
_LONG_SECONDS = {Writes.NOTHING: 2, Writes.OUTPUT: 2, Writes.UNKNOWN: 5}
"""After which a command has run long."""
_LONE, _AT_ONCE = 10, 3
"""The most files that a person saves during one command, and in one moment."""
_TOGETHER_SECONDS = 0.25
_LATE_SECONDS, _LATE_IF_NAMED_SECONDS = 0.25, 1.5
"""How much later than the true one a reported start may be."""

_LOG = re.compile(r"\.log(\.[\d-]+)?$|/nohup\.out$")
_LIKE_A_LOG = re.compile(
    _LOG.pattern + r"|\.(out|err|jsonl|ndjson)$|/logs?/[^/]+$|[/._-]log(\.txt)?$"
)
_SECRETS = re.compile(r"/\.env[^/]*$|\.env$")
_EDITORS_OWN = re.compile(r"\.(.+)\.(?:sw[n-p]|kate-swp)|\.#(.+)|#(.+)#|\.~lock\.(.+)#")
_SOURCE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|vue|svelte|s?css|go|rs|rb|php|java|kt|swift|scala|cs|[ch](pp)?|cc|exs?"
    r"|lua|dart|sh|sql|tf|md|rst|tex)$"
)
_SETTINGS = re.compile(
    r"\.(mk|cmake|ini|cfg|conf|toml|ya?ml|properties|tfvars|local(\.\w+)?)$|/\.\w+rc$"
    r"|/(Makefile|[^/]*(config|settings|secrets|credentials)[^/]*\.json)$"
)
_NOTES = re.compile(r"/(todo|notes?|scratch)(\.txt|\.md)?$", re.I)
_REPORT = re.compile(
    r"\.(d|map|out|log|pid|tmp|xml|html|info|lcov|gcov|tap|prof|\w*cache)$|/\.[^/]*$"
)
_TOOLS_OWN = re.compile(
    r"[./-]lock(file|b|\.\w+)?$|\.(snap|ambr|golden|sum|tsbuildinfo)$|[._]pb2?[._]|version\.\w+$"
    r"|/(package\.json|npm-shrinkwrap\.json|go\.mod|requirements[^/]*\.txt|\.coverage[^/]*)$"
    r"|snapshot|golden|expected|baseline|cassette|fixture|testdata|generated|/gen/|/vendor/"
    r"|/(tests?|spec)/.*\.(json|txt|csv|xml|ya?ml|html|png)$|/(coverage|junit|report)[^/]*\.\w+$"
)
_GENERATED = re.compile(rb"generated|do not (edit|modify)", re.I)


@dataclass(frozen=True)
class Circumstances:
    root: str
    command: str
    cwd: str
    captured: float
    """When the before-state was."""
    ended: float
    began: float | None = None
    """When the command really did, if the agent says so."""
    detached: bool = False
    callers: Collection[int] = ()
    """Processes whose writes are the step's."""
    project_ignores: Callable[[str], bool] = lambda _path: False
    touched: Mapping[str, float] = field(default_factory=dict)
    """When paths were first seen to change."""
    early: Collection[str] = ()
    """The paths that are known to have changed only before the command began."""
    written: Mapping[str, int] = field(default_factory=dict)
    """How much each process that had a database open had written before the step."""


class Doubts:
    """Of one step that compared the whole workspace."""

    def __init__(self, step: Circumstances, findings: Sequence[Finding], blobs: Blobs) -> None:
        self._step, self._findings, self._blobs = step, findings, blobs
        self._reach, self._ignored = Reach(step.command, step.cwd), Ignored(step.root)
        self._open_files = OpenFiles()
        records = ((each.id, FileRecord.of(each)) for each in findings if each.kind == "file")
        self._records = {id_: each for id_, each in records if is_inside(each.path, step.root)}
        self._labels: dict[str, str] = {}

    @cached_property
    def reasons(self) -> dict[str, str]:
        """By the change's id."""
        found = {id_: why for id_, each in self._records.items() if (why := self._reason(each))}
        found |= self._saved_meanwhile([e for id_, e in self._records.items() if id_ not in found])
        for record in [self._records[id_] for id_ in found]:
            for folder in folders_above(record.path) if not is_litter(record.path) else ():
                if self._is_new(folder):
                    found.setdefault(file_id(folder), "it holds what may be someone else's work")
        rows = (each for each in self._findings if each.kind == ROWS)
        return found | {e.id: why for e in rows if (why := self._others_rows(e.data["path"]))}

    def folded(self) -> list[Finding]:
        """The findings, with a `fold` on those that share a row, and build output marked as
        such. No row is partly ticked."""
        labels = {
            id_: label + ", maybe not the step's" * (id_ in self.reasons)
            for id_, each in self._records.items()
            if len(self._records) > 1 and (label := self._label(each))
            if label != IGNORED_FILES or (each.after and not self._reach.names(each.path))
        }
        sizes = Counter(labels.values())
        return [
            each.model_copy(update={"fold": labels[each.id]})
            if each.kind == "file" and sizes[labels.get(each.id, "")] > 1
            else each
            for each in map(self._marked_if_built, self._findings)
        ]

    def _marked_if_built(self, finding: Finding) -> Finding:
        record = self._records.get(finding.id)
        if finding.kind != "file" or not (record and (label := self._label(record))):
            return finding
        is_named_source = _SOURCE.search(record.path) and self._reach.names(record.path)
        if label == IGNORED_FILES and (is_named_source or _SETTINGS.search(record.path)):
            return finding
        return finding.model_copy(update={"data": finding.data | {"built": True}})

    def _reason(self, record: FileRecord) -> str | None:
        path, named = record.path, self._reach.names(record.path)
        if path in self._step.early:
            return BEFORE_IT_BEGAN
        may_be_early = path in self._step.touched or not self._reach.redirects_to(path)
        if may_be_early and saved_too_early(path, self._step, named=named):
            return BEFORE_IT_BEGAN
        itself = self._reach.names(path, by_folder=False)
        if record.after is None:
            is_swap = self._edited_name(path) and os.path.isdir(_folder(record))
            return _EDITORS if is_swap and not itself else None
        if holder := self._holder(record, named=itself):
            return f"{holder} has it open for writing"
        is_log = self._is_log(record)
        if is_log and (self._step.detached or self._reach.leaves_running):
            return "it is the log of a program that was left running"
        if itself:
            return None
        if is_litter(path):
            return "a file manager writes it"
        if not named and self._is_project_ignored(record):
            return f"it is under ignore in {PROJECT_FILE}, and the command does not name it"
        if self._is_new(_folder(record)):
            return None
        if self._edited_name(path):
            return _EDITORS
        if path in self._in_an_editor:
            return "an editor was writing it at the time"
        if is_log and (record.before or not named):
            return "it is a log, and the command does not name it"
        return None

    def seen_writing(self, path: str) -> str | None:
        """Why some of a database's rows may be others'. To have it open is no sign."""
        step = self._step
        files, names = self._open_files, self._reach.names
        if writer := other_writer(path, files, step.written, step.callers, names):
            return f"{writer} has the database open, and was writing while the step ran"
        if written_after(path, step.ended):
            return "another program was still writing to the database when the step ended"
        return None

    def _others_rows(self, path: str) -> str | None:
        """Why all of them may be. Being ignored by git is no sign."""
        step, named = self._step, self._reach.names(path)
        if step.command and not named and self._reach.writes == Writes.NOTHING:
            return "the command writes only what it names, and does not name it"
        if not named and step.project_ignores(path.removeprefix(step.root.rstrip("/"))[1:]):
            return f"it is under ignore in {PROJECT_FILE}, and the command does not name it"
        return None

    def _saved_meanwhile(self, records: list[FileRecord]) -> dict[str, str]:
        """What a command that ran long did not name, and is not known to write."""
        seconds = self._step.ended - max(self._step.captured, self._step.began or 0)
        is_long = seconds >= min(_LONG_SECONDS.values())
        files = [each for each in records if each.after and each.after.type == "file"]
        files = [each for each in files if not self._reach.names(each.path)]
        if not (self._step.command and files and (is_long or any(map(self._label, files)))):
            return {}
        writes = self._reach.writes
        if writes == Writes.NOTHING:
            # A write through one name of a file shows under its others too, and `sed -i.bak`.
            stems = {each.path for each in records if self._reach.names(each.path)}
            alone = (
                e for e in files if not _is_linked(e.path) and not e.path.startswith((*stems,))
            )
            why = "the command writes only what it names, and does not name it"
            return {file_id(each.path): why for each in alone if is_long or self._label(each)}
        if seconds < _LONG_SECONDS.get(writes, float("inf")):
            return {}
        unnamed = {each.path for each in files}
        changed = [each for each in records if each.after and not _is_a_folder(each)]
        lone = [e for e in changed if e.path in unnamed and self._is_handwritten(e, writes)]
        if not 0 < len(lone) <= _LONE:
            return {}
        saves = {each.path: _changed_at(each.path) for each in lone}
        others = [(e, _changed_at(e.path)) for e in changed if e.path not in saves]

        def is_apart(record: FileRecord) -> bool:
            # A build writes ignored files all the time, so those vouch only for an ignored source.
            at, generable = saves[record.path], self._label(record) and _SOURCE.search(record.path)
            own = (when for each, when in others if generable or not self._label(each))
            together = sum(abs(at - when) <= _TOGETHER_SECONDS for when in saves.values())
            return together <= _AT_ONCE and all(abs(at - when) > _TOGETHER_SECONDS for when in own)

        why = f"it was saved while the command ran for {seconds:.0f} s, which does not name it"
        return {
            file_id(each.path): why
            for each in filter(is_apart, lone)
            if not (self._reach.scripts_name(each.path) or _GENERATED.search(self._start(each)))
        }

    def _is_handwritten(self, record: FileRecord, writes: Writes) -> bool:
        path, old, new = self._relative(record), record.before, record.after
        label, is_source = self._label(record), bool(_SOURCE.search(path))
        if _TOOLS_OWN.search(path) or label not in ("", IGNORED_FILES):
            return False
        if (old and new and old.content == new.content) or self._is_new(_folder(record)):
            return False
        if _NOTES.search(path) or _SECRETS.search(path):
            return True
        if label:
            return bool(old and (is_source or _SETTINGS.search(path)))
        if writes != Writes.OUTPUT:
            return bool(old) and is_source
        if old or is_source:
            return True
        return not _REPORT.search(path) and b"\0" not in (self._start(record) or b"\0")

    def _start(self, record: FileRecord) -> bytes:
        return (
            next(iter(self._blobs.stream(record.after.content)), b"")[:300] if record.after else b""
        )

    def _is_log(self, record: FileRecord) -> bool:
        """An ignored `.log` file is one. With only one of those two signs, it must have grown."""
        path, old, new = self._relative(record), record.before, record.after
        if not (new and new.type == "file" and _LIKE_A_LOG.search(path)) or _SECRETS.search(path):
            return False
        grew = bool(old and old.inode == new.inode and old.size < new.size)
        return grew + bool(_LOG.search(path)) + bool(self._label(record)) > 1

    def _holder(self, record: FileRecord, *, named: bool) -> str | None:
        is_log = _LIKE_A_LOG.search(self._relative(record))
        # Only Linux can tell that a file is closed without a look at every process.
        if is_log or (not named and (sys.platform == "linux" or record.sidecars)):
            holder = self._open_files.holder(record.path)
            return str(holder) if holder and holder.pid not in self._step.callers else None
        return None

    @cached_property
    def _in_an_editor(self) -> set[str]:
        """The files whose swap or lock file went during the step, or was written with them."""
        found = set()
        for record in self._records.values():
            if name := self._edited_name(record.path):
                path = os.path.join(_folder(record), name)
                if not record.after or _changed_at(record.path) > _changed_at(path) - 0.1:
                    found.add(path)
        return found

    def _edited_name(self, path: str) -> str | None:
        match = _EDITORS_OWN.fullmatch(os.path.basename(path))
        return match and match[match.lastindex or 0]

    def _is_project_ignored(self, record: FileRecord) -> bool:
        path = self._relative(record)
        if _SECRETS.search(path) or os.path.basename(path) == PROJECT_FILE:
            return False
        return self._step.project_ignores(path[1:] + "/" * _is_a_folder(record))

    def _label(self, record: FileRecord) -> str:
        """Empty unless it is ignored. A file of secrets is ignored, and far from unimportant."""
        if record.path not in self._labels:
            label = self._ignored.label(record.path, is_folder=_is_a_folder(record))
            label = label or IGNORED_FILES * self._is_project_ignored(record)
            self._labels[record.path] = "" if _SECRETS.search(record.path) else label
        return self._labels[record.path]

    def _is_new(self, folder: str) -> bool:
        record = self._records.get(file_id(folder))
        return record is not None and not is_folder(record.before)

    def _relative(self, record: FileRecord) -> str:
        """With a slash at its start."""
        return record.path.removeprefix(self._step.root.rstrip("/"))


def saved_too_early(path: str, step: Circumstances, *, named: bool) -> bool:
    if step.began is None:
        return False
    latest = step.began - (_LATE_IF_NAMED_SECONDS if named else _LATE_SECONDS)
    if step.touched.get(path, latest) < latest:
        return True
    # What came with a moved folder is older than the step.
    return latest > step.captured and step.captured - 0.1 <= _changed_at(path) < latest


def _changed_at(path: str) -> float:
    """By the time that no program can set. For what is gone, when its folder last changed."""
    for each in (path, *folders_above(path)):
        with suppress(OSError):
            return os.lstat(each).st_ctime
    return 0


def _is_linked(path: str) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_nlink > 1
    return False


def _folder(record: FileRecord) -> str:
    return os.path.dirname(record.path)


def _is_a_folder(record: FileRecord) -> bool:
    return is_folder(record.after or record.before)
