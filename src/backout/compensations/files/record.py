"""The records of changes to paths: one path's, a move's, and those that followed git's HEAD."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

from backout.compensations.files import git
from backout.compensations.files.entry import Differences, Entry, revive
from backout.compensations.files.names import is_litter
from backout.model.change import Effect, Finding, Target
from backout.model.text import count, one_line
from backout.planning.selection import MOVE

FOLLOWERS = "file:followers"
ROWS = "sqlite:database"
"""The kind of a change to a database's rows. It has the id of the database's file."""


@dataclass(frozen=True)
class FileRecord:
    root: str
    path: str
    before: Entry | None
    after: Entry | None
    repository: str | None = None
    branch: str | None = None
    clean: str | None = None
    """For uncommitted work that git destroyed: the object id that the file had in the old HEAD.
    Moving HEAD back leaves that content, and it counts as unchanged since the step."""
    log_size: int | None = None
    """Where the repository's reflog ended."""
    only_copy: str | None = None
    """Why what the step left here may exist nowhere else."""
    sidecars: Differences | None = None
    """For a SQLite database: its log files, by the ends of their names."""
    built: bool | None = None
    """It is build output, so it comes back with the modification time that it had."""
    partial: bool | None = None
    """Only in a rollback: it stands for some hunks of a change."""
    settled: tuple[str, str] | None = None
    """Only in a rollback: the content that a person saw in conflict, and what they made of it."""

    @classmethod
    def of(cls, finding: Finding) -> Self:
        data = finding.data
        states = {name: revive(data[name]) for name in ("before", "after")}
        sidecars = _differences(data.get("sidecars", {})) or None
        return cls(**{**data, **states, "sidecars": sidecars})

    @property
    def name(self) -> str:
        return display(self.root, self.path)

    @property
    def files(self) -> Differences:
        """Its own states and its logs', by the ends of their names."""
        return {"": (self.before, self.after), **(self.sidecars or {})}

    def finding(self, *notes: str) -> Finding:
        effect, label, reverse = self._words()
        parent = os.path.dirname(self.path)
        needs_parent = effect == "create" and parent != self.root and not is_litter(self.path)
        return Finding(
            kind="file",
            id=file_id(self.path),
            effect=effect,
            label=label,
            reverse=reverse,
            reversibility="exact",
            notes=notes,
            target=_target(self),
            depends_on=(file_id(parent),) if needs_parent else (),
            data={
                name: value
                for name, value in vars(self).items()
                if value is not None or name in ("before", "after")
            },
        )

    def _words(self) -> tuple[Effect, str, str]:
        before, after = self.before, self.after
        either = after or before
        kind = "database" if self.sidecars or either is None else either.type
        thing = self.name if kind == "file" else f"{kind} {self.name}"
        if before is None:
            return "create", f"created {thing}", f"delete {thing}"
        if after is None:
            return "delete", f"deleted {thing}", f"recreate {thing}"
        if before.type != after.type:
            label = f"replaced {before.type} {self.name} with a {after.type}"
            return "update", label, f"put back {before.type} {self.name}"
        if before.content != after.content or self.sidecars:
            return "update", f"edited {thing}", f"restore {thing}"
        if before.mode != after.mode:
            label = f"changed the mode of {thing} to {after.mode:o}"
            return "update", label, f"set the mode of {thing} back to {before.mode:o}"
        return "update", f"changed the owner or attributes of {thing}", f"restore those of {thing}"


@dataclass(frozen=True)
class MoveRecord:
    """What the step then did to the moved thing is a change of its own, at the new path."""

    root: str
    source: str
    path: str
    moved: Entry
    contents: dict[str, Entry] = field(default_factory=dict)
    """What a folder held, each by the rest of its path, from the slash on."""
    repository: str | None = None
    branch: str | None = None
    log_size: int | None = None

    @classmethod
    def of(cls, finding: Finding) -> Self:
        data = finding.data
        contents = {rest: Entry(*entry) for rest, entry in data["contents"].items()}
        return cls(**{**data, "moved": Entry(*data["moved"]), "contents": contents})

    def finding(self, *notes: str) -> Finding:
        source, path = (display(self.root, each) for each in (self.source, self.path))
        what = "folder " if self.moved.type == "folder" else ""
        return Finding(
            kind=MOVE,
            id=file_id(self.path),
            effect="update",
            label=f"moved {what}{source} to {path}",
            reverse=f"move {what}{path} back to {source}",
            reversibility="exact",
            notes=notes,
            target=_target(self),
            depends_on=(file_id(self.source), file_id(os.path.dirname(self.path))),
            data=dict(vars(self)),
        )

    def at(self, path: str) -> list[tuple[str, Entry]]:
        """The moved thing and its contents, were it at the path. Parents come first."""
        inside = sorted(self.contents.items(), key=lambda each: each[0].split("/"))
        return [(path, self.moved), *((path + rest, entry) for rest, entry in inside)]


@dataclass(frozen=True)
class FollowersRecord:
    """The files that only followed HEAD. Git takes them back for as long as it has the commit."""

    root: str
    path: str
    """The repository."""
    commit: str
    files: Differences

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls(**{**finding.data, "files": _differences(finding.data["files"])})

    def finding(self, head: Finding) -> Finding:
        """It stands in for `head`, the manual change, once the commit is gone."""
        fields = {
            "kind": FOLLOWERS,
            "reverse": f"restore the {count(len(self.files), 'path')} that followed HEAD",
            "reversibility": "lossy",
            "notes": (f"commit {self.commit[:10]} is gone, so only the files come back",),
            "manual_command": None,
            "data": dict(vars(self)),
        }
        return head.model_copy(update=fields)


def standby_of(head: Finding) -> Finding | None:
    """For a move of HEAD whose earlier commit is gone: the change that brings its files back."""
    if "standby" not in head.data:
        return None
    standby = Finding.model_validate(head.data["standby"])
    return None if git.has_commit(standby.data["path"], standby.data["commit"]) else standby


def records_of(finding: Finding) -> list[FileRecord]:
    """What the change did to each path, a move being a delete and a create."""
    if finding.kind == MOVE:
        move = MoveRecord.of(finding)
        return [
            *(FileRecord(move.root, path, entry, None) for path, entry in move.at(move.source)),
            *(FileRecord(move.root, path, None, entry) for path, entry in move.at(move.path)),
        ]
    if finding.kind == ROWS and (logs := _differences(finding.data["files"])):
        main = logs.pop("")
        record = FileRecord(finding.data["root"], finding.data["path"], *main, sidecars=logs)
    elif finding.kind == "file":
        record = FileRecord.of(finding)
    else:
        return []
    beside = (record.sidecars or {}).items()
    return [record, *(FileRecord(record.root, record.path + end, *both) for end, both in beside)]


def paths_of(finding: Finding) -> list[str]:
    """Undoing it writes to these, and to what is under them."""
    data = finding.data if is_file_kind(finding.kind) or finding.kind == ROWS else {}
    return [data[name] for name in ("source", "path") if name in data]


def is_file_kind(kind: str) -> bool:
    return kind.partition(":")[0] == "file"


def file_id(path: str) -> str:
    return f"file:{one_line(path)}"


def display(root: str, path: str) -> str:
    return "." if path == root else one_line(path.removeprefix(root.rstrip("/") + "/"))


def _differences(stored: dict[str, Any]) -> Differences:
    return {name: (revive(old), revive(new)) for name, (old, new) in stored.items()}


def _target(record: FileRecord | MoveRecord) -> Target | None:
    if not record.repository or record.branch is None:
        return None
    identity = {"repository": one_line(record.repository), "branch": one_line(record.branch)}
    return Target(label=f"git branch {record.branch or '(detached)'}", identity=identity)
