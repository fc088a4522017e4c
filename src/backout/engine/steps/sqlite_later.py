"""A SQLite database that was locked, or had outgrown its limit, when its step ended."""

import os
from collections.abc import Mapping
from typing import Any

from backout.compensations.files import databases
from backout.compensations.files.database_files import has_header
from backout.compensations.files.entry import Differences, revive
from backout.compensations.files.findings import file_findings
from backout.compensations.files.index import WorkspaceIndex
from backout.compensations.files.record import FileRecord
from backout.engine.steps.uncompared import placeholder
from backout.model.change import INFERRED, Finding

_ENDS = ("", *databases.SIDECARS)
_WHY = {
    "locked": "another program held the database locked when the step ended",
    "large": "the database is over databases.max_mb now, or the store had no room",
}


def with_its_copy(change: Finding, workspace: str, differences: Differences) -> Finding:
    """A placeholder, if that is why the change is manual."""
    path = change.id.removeprefix("file:")
    if change.reversible or path not in differences:
        return change
    old, new = databases.sides({e: differences[path + e] for e in _ENDS if path + e in differences})
    why = _WHY.get(now.type) if (now := new[""]) else None
    if not (why and databases.is_whole(old) and has_header(path)):
        return change
    return placeholder(change, why, {"workspace": workspace, "path": path, "files": old})


def compare(saved: Mapping[str, Any], index: WorkspaceIndex) -> list[Finding] | None:
    """With the index's last look. None if that has no copy of it either."""
    path, old = saved["path"], saved["files"]
    now = {end: index.entry(path + end) for end in _ENDS}
    if not databases.is_whole(now) and (any(now.values()) or os.path.lexists(path)):
        return None
    differences = {path + end: (revive(old.get(end)), now[end]) for end in _ENDS}
    differences = {name: states for name, states in differences.items() if any(states)}
    found, blobs = list[Finding](), index.blobs
    for change in file_findings(index.root, differences, {}, blobs, notes=(INFERRED,)):
        if change.kind == "file" and databases.may_have_rows(FileRecord.of(change), blobs):
            from backout.compensations.sqlite import watch  # Few steps need apsw loaded.

            found += watch.by_rows(change, blobs)
        else:
            found.append(change)
    return found
