"""Hands freed memory back to the system."""

import ctypes
import gc

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)
MANY_CHANGES = 2_000


def release_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so large jobs' peaks would add up."""
    gc.collect()  # It also empties the free lists, whose few objects hold on to whole arenas.
    if _TRIM:
        _TRIM(0)
