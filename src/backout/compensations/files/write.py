"""Puts a state on disk, wholly or not at all, and never through a link."""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator

from backout.compensations.files.entry import Entry
from backout.compensations.files.names import is_litter, listing, spelled
from backout.model.settings import BYTE_CODE_AND_CACHES
from backout.store.blobs import Blobs, reference

_BYTE_CODE = re.compile(r"\.(pyc|nbi|nbc)(\.\d+)?$")


def put(
    path: str,
    entry: Entry | None,
    current: Entry | None,
    blobs: Blobs,
    ready: Callable[[], None],
    built: bool = False,
    drafted: bool = False,
) -> None:
    """Turn `current` into `entry`, unless `ready` raises. The caller syncs its folder.

    With `drafted`, `draft` has written the file beside the path already.
    """
    was_folder = current is not None and current.type == "folder"
    if entry is None:
        ready()
        _remove_folder(path) if was_folder else os.unlink(path)
    elif entry.type == "folder":
        ready()
        if not was_folder:
            if current:
                os.unlink(path)
            os.mkdir(path, 0o700)
        _set_metadata(path, entry)
    else:
        keep_time = keeps_time(current, built)
        if drafted:
            ready()
            if not keep_time:
                os.utime(temporary_name(path), follow_symlinks=False)
            os.replace(temporary_name(path), path)
            return
        content = blobs.stream(entry.content) if entry.type == "file" else ()
        replace(path, content, entry, ready=ready, was_folder=was_folder, keep_time=keep_time)


def keeps_time(current: Entry | None, built: bool) -> bool:
    """A restored source gets a new time, as with git, so that build tools notice it. With a new
    time, they would take old output for fresh."""
    return built or current is None


@contextlib.contextmanager
def draft(
    path: str, content: Iterable[bytes], like: Entry | None, keep_time: bool
) -> Iterator[int]:
    """Writes a file under the path's temporary name, and gives its descriptor for a sync."""
    temporary, flags = temporary_name(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(temporary, flags, 0o600 if like else 0o666), "wb") as stream:
        stream.writelines(content)
        stream.flush()
        if like:
            _set_metadata(temporary, like)
        if like and keep_time:
            os.utime(temporary, ns=(like.mtime, like.mtime))
        yield stream.fileno()


def replace(
    path: str,
    content: Iterable[bytes],
    like: Entry | None,
    *,
    ready: Callable[[], None] = lambda: None,
    was_folder: bool = False,
    keep_time: bool = False,
) -> None:
    """Write beside the path and rename, which also leaves other hard links as they are.

    `ready` is called at the last moment, after the slow part, to see that nobody else has written.
    """
    temporary = temporary_name(path)
    try:
        discard_temporary(path)
        if like and like.type == "link":
            os.symlink(like.content, temporary)
            _set_metadata(temporary, like)
        else:
            with draft(path, content, like, keep_time) as descriptor:
                os.fsync(descriptor)
        ready()
        if was_folder:
            _remove_folder(path)
        os.replace(temporary, path)
    finally:
        discard_temporary(path)


def rename(source: str, destination: str) -> None:
    """It replaces nothing. Where case is ignored, the source itself may answer to both names."""
    if os.path.lexists(destination) and spelled(destination) != source:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(source, destination)


def temporary_name(path: str) -> str:
    """Always the same for a path, so that what a crash leaves behind can be found."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".backout-{reference([os.fsencode(name)])[7:23]}.tmp")


def discard_temporary(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(temporary_name(path))


def is_disposable(child: os.DirEntry[str]) -> bool:
    """A tool's cache. No copy of it is kept, so byte code must be all that `__pycache__` holds."""
    if child.name not in BYTE_CODE_AND_CACHES or not child.is_dir(follow_symlinks=False):
        return False
    inside = listing(child.path) if child.name == "__pycache__" else ()
    return all(_BYTE_CODE.search(each.name) or is_litter(each.name) for each in inside)


def _remove_folder(path: str) -> None:
    with os.scandir(path) as children:
        for child in [each for each in children if is_disposable(each)]:
            shutil.rmtree(child.path)
    os.rmdir(path)


def _set_metadata(path: str, entry: Entry) -> None:
    """The mode comes last, since a change of owner clears its set-id bits."""
    status = os.lstat(path)
    if entry.owner and entry.owner != f"{status.st_uid}:{status.st_gid}":
        user, group = map(int, entry.owner.split(":"))
        # Only root may give a file away. The read-back reports an owner that did not come back.
        with contextlib.suppress(PermissionError):
            os.lchown(path, user, group)
    if entry.type == "link":
        return
    if hasattr(os, "setxattr"):
        pairs = (pair.split("=") for pair in entry.xattrs.split())
        wanted = {os.fsdecode(bytes.fromhex(name)): bytes.fromhex(value) for name, value in pairs}
        with contextlib.suppress(OSError):
            for name in set(os.listxattr(path)) - wanted.keys() - {"security.selinux"}:
                os.removexattr(path, name)
            for name, value in wanted.items():
                os.setxattr(path, name, value)
    os.chmod(path, entry.mode)
