"""The state of one path."""

import os
import stat
from typing import Any, NamedTuple

from backout.store.blobs import Blobs, chunks_of, reference

COPIED = ("file", "link", "folder")
"""The types that can be put back. Any other is known only by a fingerprint."""


class Entry(NamedTuple):
    """Stored as a JSON list, so fields may only be added at the end, with a default."""

    type: str
    mode: int = 0
    content: str = ""
    """A file's reference in the store, a link's destination, or a fingerprint."""
    owner: str = ""
    """`uid:gid`."""
    xattrs: str = ""
    """`name=value` pairs in hexadecimal, separated by spaces."""
    size: int = 0
    mtime: int = 0


def same(one: Entry | None, other: Entry | None) -> bool:
    """Equal but for the time of the last write."""
    return one is other if one is None or other is None else one[:5] == other[:5]


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.type == "folder"


def revive(stored: Any) -> Entry | None:
    return None if stored is None else Entry(*stored)


def stamp(status: os.stat_result) -> str:
    """Changes whenever the path's content or metadata does."""
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


def read_entry(path: str, blobs: Blobs | None, max_bytes: int) -> Entry | None:
    """The path's state now, with a copy of its content in `blobs`. None if it is absent."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return Entry("unreadable")
    owner, mode = f"{status.st_uid}:{status.st_gid}", stat.S_IMODE(status.st_mode)
    try:
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", 0, os.readlink(path), owner)
        if stat.S_ISDIR(status.st_mode):
            if not os.access(path, os.R_OK | os.X_OK):
                return Entry("unreadable", mode, stamp(status))
            return Entry("folder", mode, "", owner, _xattrs(path))
        if not stat.S_ISREG(status.st_mode):
            return Entry("special", mode)
        if status.st_size > max_bytes:
            return Entry("large", mode, stamp(status), size=status.st_size)
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            ref = blobs.put_stream(stream) if blobs else reference(chunks_of(stream))
        return Entry("file", mode, ref, owner, _xattrs(path), status.st_size, status.st_mtime_ns)
    except FileNotFoundError:
        return None
    except OSError:
        return Entry("unreadable", mode, stamp(status))


def _xattrs(path: str) -> str:
    if not hasattr(os, "listxattr"):
        return ""
    try:
        # SELinux labels follow from policy, not from the step.
        names = [n for n in os.listxattr(path, follow_symlinks=False) if n != "security.selinux"]
        values = [os.getxattr(path, name, follow_symlinks=False) for name in names]
    except OSError:
        return ""
    pairs = zip(names, values, strict=True)
    return " ".join(sorted(f"{os.fsencode(name).hex()}={value.hex()}" for name, value in pairs))
