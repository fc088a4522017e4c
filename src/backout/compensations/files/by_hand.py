"""The command that finishes a file's undo by hand. It overwrites and deletes nothing."""

import os
from itertools import count

from backout.compensations.files.entry import is_folder
from backout.compensations.files.names import is_real_folder
from backout.compensations.files.record import FileRecord
from backout.model.text import command_line, one_line, quote


def by_hand(record: FileRecord) -> str | None:
    """For the disk as it is now. If that changes, the command fails or still keeps a copy."""
    path, before, there = record.path, record.before, os.path.lexists(record.path)
    if before and is_folder(before) and is_real_folder(path):
        return command_line(["chmod", f"{before.mode:o}", path])
    fresh, kept = _free_name(path, "before"), _free_name(path, "kept")
    commands = []
    if before:
        commands.append(_absent(fresh))
        if before.type == "link":
            commands.append(command_line(["ln", "-s", "--", before.content, fresh]))
        else:
            made = f"backout cat {before.content} >" if before.type == "file" else "mkdir --"
            commands += [f"{made} {quote(fresh)}", f"chmod {before.mode:o} {quote(fresh)}"]
    if there:
        said = f"Kept a copy of what was there in {one_line(kept)}"
        commands += [_absent(kept), command_line(["mv", "--", path, kept])]
        commands.append(command_line(["printf", r"%s\n", said]))
    if before:
        commands += [] if there else [_absent(path)]
        commands.append(command_line(["mv", "--", fresh, path]))
    return " && ".join(commands) or None


def _free_name(path: str, word: str) -> str:
    names = (f"{path}.{word}{number if number > 1 else ''}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _absent(path: str) -> str:
    return f"test ! -e {quote(path)}"
