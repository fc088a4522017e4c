"""The state of one path."""

import os
import stat
from typing import Any, NamedTuple

from backout.compensations.files.birth import born
from backout.model.text import count
from backout.store.blobs import CHUNK, Blobs, chunks_of, reference

COPIED = ("file", "link", "folder")
"""The types that can be put back. Any other is known only by a fingerprint."""
UNCOPIED_FILES = ("large", "state")
CLOCK_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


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
    inode: int = 0
    born: int = 0

    def of(self, path: str, status: os.stat_result) -> "Entry":
        """With what tells this file from any other, wherever it is moved."""
        return Entry(*self[:7], status.st_ino, born(path, status))


States = dict[str, Entry | None]
Differences = dict[str, tuple[Entry | None, Entry | None]]
"""For each absolute path, its state before and after."""


def same(one: Entry | None, other: Entry | None) -> bool:
    """Equal but for the time of the last write."""
    return one is other if one is None or other is None else one[:5] == other[:5]


def unchanged(one: Entry | None, other: Entry | None) -> bool:
    """`same`, and not another file that is just like it."""
    if one is None or other is None or not (one.inode and other.inode):
        return same(one, other)
    return same(one, other) and one[7:] == other[7:]


def differs(one: Entry | None, other: Entry | None) -> bool:
    """In type, mode or content."""
    return (one and one[:3]) != (other and other[:3])


def is_earlier(file_time: int, moment: int) -> bool:
    """Certainly so, though a file system's clock moves in ticks."""
    return file_time <= moment - (CLOCK_TICK_NS if file_time % 1_000_000_000 else _COARSE_TICK_NS)


def in_words(entry: Entry | None) -> str:
    if entry is None:
        return "nothing"
    if entry.type == "file":
        return f"a file of {count(entry.size, 'byte')}"
    return f"a {entry.type}" if entry.type in COPIED else "something of which no copy is kept"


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
    except OSError:
        return Entry("unreadable")
    try:
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
            return _copy(path, status, blobs)
        return _other(path, status).of(path, status)
    except FileNotFoundError:
        return None
    except OSError:
        return fingerprinted("unreadable", status, stat.S_IMODE(status.st_mode)).of(path, status)


def fingerprinted(kind: str, status: os.stat_result, mode: int = 0) -> Entry:
    """A file that is not copied."""
    return Entry(kind, mode, stamp(status), size=status.st_size, mtime=status.st_mtime_ns)


def with_metadata(path: str, status: os.stat_result, kind: str, content: str) -> Entry:
    """A regular file whose content is dealt with elsewhere."""
    owner, mode = f"{status.st_uid}:{status.st_gid}", stat.S_IMODE(status.st_mode)
    entry = Entry(kind, mode, content, owner, _xattrs(path), status.st_size, status.st_mtime_ns)
    return entry.of(path, status)


def _copy(path: str, status: os.stat_result, blobs: Blobs | None) -> Entry:
    """A first capture is mostly this, so it makes as few system calls as it can."""
    size, descriptor = status.st_size, os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if size <= CHUNK and len(content := os.read(descriptor, size + 1)) == size:
            ref = blobs.put(content) if blobs else reference([content])
        else:
            with open(descriptor, "rb", closefd=False) as stream:
                stream.seek(0)
                ref = blobs.put_stream(stream) if blobs else reference(chunks_of(stream))
        xattrs, birth = _xattrs(descriptor), born(descriptor, status)
    finally:
        os.close(descriptor)
    owner, mode = f"{status.st_uid}:{status.st_gid}", stat.S_IMODE(status.st_mode)
    return Entry("file", mode, ref, owner, xattrs, size, status.st_mtime_ns, status.st_ino, birth)


def _other(path: str, status: os.stat_result) -> Entry:
    owner, mode = f"{status.st_uid}:{status.st_gid}", stat.S_IMODE(status.st_mode)
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", 0, os.readlink(path), owner)
    if stat.S_ISREG(status.st_mode):
        return fingerprinted("large", status, mode)
    if not stat.S_ISDIR(status.st_mode):
        return Entry("special", mode)
    if not os.access(path, os.R_OK | os.X_OK):
        return fingerprinted("unreadable", status, mode)
    return Entry("folder", mode, "", owner, _xattrs(path))


def _xattrs(path: str | int) -> str:
    if not hasattr(os, "listxattr"):
        return ""
    try:
        follow = isinstance(path, int)  # Python takes no descriptor without it.
        if not (names := os.listxattr(path, follow_symlinks=follow)):
            return ""
        # SELinux labels follow from policy, not from the step.
        names = [n for n in names if n != "security.selinux"]
        values = [os.getxattr(path, name, follow_symlinks=follow) for name in names]
    except OSError:
        return ""
    pairs = zip(names, values, strict=True)
    return " ".join(sorted(f"{os.fsencode(name).hex()}={value.hex()}" for name, value in pairs))
