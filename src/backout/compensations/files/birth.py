"""When a file came into being. With its inode, which is soon reused, that identifies it."""

import ctypes
import os
import struct

_STATX = getattr(ctypes.CDLL(None), "statx", None)
"""Python has no way to ask Linux for it. The numbers and the layout are from statx(2)."""
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH, _STATX_BTIME = -100, 0x100, 0x1000, 0x800
_MASK_AND_BIRTH = struct.Struct("I76xqI")
_Answer = ctypes.c_char * 256


def born(path: str | int, status: os.stat_result) -> int:
    """In nanoseconds, or 0 where the file system does not say. It takes a descriptor too."""
    if _STATX is None:
        return int(getattr(status, "st_birthtime", 0) * 1e9)
    answer = _Answer()
    if isinstance(path, int):
        _STATX(path, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer)
    else:
        _STATX(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
    mask, seconds, nanoseconds = _MASK_AND_BIRTH.unpack_from(answer)
    return int(seconds * 1_000_000_000 + nanoseconds) if mask & _STATX_BTIME else 0
