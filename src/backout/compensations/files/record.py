"""The record of one path's change."""

import os
from dataclasses import dataclass
from typing import Self

from backout.compensations.files.entry import Entry, is_folder, revive
from backout.model.change import Effect, Finding, Target
from backout.model.text import command_line, one_line, quote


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

    @classmethod
    def of(cls, finding: Finding) -> Self:
        data = finding.data
        return cls(**{**data, "before": revive(data["before"]), "after": revive(data["after"])})

    @property
    def name(self) -> str:
        return display(self.root, self.path)

    def finding(self, *notes: str) -> Finding:
        effect, label, reverse = self._words()
        target = None
        if self.repository and self.branch is not None:
            identity = {"repository": one_line(self.repository), "branch": one_line(self.branch)}
            target = Target(label=f"git branch {self.branch or '(detached)'}", identity=identity)
        parent = os.path.dirname(self.path)
        return Finding(
            kind="file",
            id=file_id(self.path),
            effect=effect,
            label=label,
            reverse=reverse,
            reversibility="exact",
            notes=notes,
            target=target,
            depends_on=(file_id(parent),) if effect == "create" and parent != self.root else (),
            data={
                name: value
                for name, value in vars(self).items()
                if value is not None or name in ("before", "after")
            },
        )

    def by_hand(self) -> str:
        """A shell command that puts the before-state back."""
        path, before = quote(self.path), self.before
        if before is None:
            return f"{'rmdir' if is_folder(self.after) else 'rm'} -- {path}"
        if before.type == "link":
            return command_line(["ln", "-sfn", "--", before.content, self.path])
        if before.type == "folder":
            return f"mkdir -p -- {path} && chmod {before.mode:o} {path}"
        copy = quote(f"{self.path}.before")
        return (
            f"backout cat {before.content} > {copy} && chmod {before.mode:o} {copy}"
            f" && mv -f -- {copy} {path}"
        )

    def _words(self) -> tuple[Effect, str, str]:
        before, after = self.before, self.after
        either = after or before
        assert either is not None
        thing = self.name if either.type == "file" else f"{either.type} {self.name}"
        if before is None:
            return "create", f"created {thing}", f"delete {thing}"
        if after is None:
            return "delete", f"deleted {thing}", f"recreate {thing}"
        if before.type != after.type:
            label = f"replaced {before.type} {self.name} with a {after.type}"
            return "update", label, f"put back {before.type} {self.name}"
        if before.content != after.content:
            return "update", f"edited {thing}", f"restore {thing}"
        if before.mode != after.mode:
            label = f"changed the mode of {thing} to {after.mode:o}"
            return "update", label, f"set the mode of {thing} back to {before.mode:o}"
        return "update", f"changed the owner or attributes of {thing}", f"restore those of {thing}"


def file_id(path: str) -> str:
    return f"file:{one_line(path)}"


def display(root: str, path: str) -> str:
    return "." if path == root else one_line(path.removeprefix(root.rstrip("/") + "/"))
