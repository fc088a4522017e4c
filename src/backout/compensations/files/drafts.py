"""Writes a batch of small files ahead of their undos, since many syncs together cost about one."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from backout.compensations.context import Context
from backout.compensations.files import write
from backout.compensations.files.entry import is_folder
from backout.compensations.files.names import is_real_folder
from backout.compensations.files.record import paths_of
from backout.compensations.files.writes import DRAFTS, Put, Rename
from backout.model.change import Finding
from backout.model.errors import StoreError
from backout.store.blobs import CHUNK, Blobs
from backout.store.parts import start_sync

_OPEN_AT_ONCE = 50


@contextmanager
def drafted(undos: Sequence[Sequence[Put | Rename]], context: Context) -> Iterator[None]:
    """`undos` are the writes of each. A file that cannot be drafted is left to its own undo."""
    puts, drafts = _draftable(undos), context.memo.setdefault(DRAFTS, set())
    try:
        for first in range(0, len(puts), _OPEN_AT_ONCE):
            some = puts[first : first + _OPEN_AT_ONCE]
            try:
                _draft(some, context.blobs)
                drafts.update(some)
            except (OSError, StoreError):
                for each in some:
                    write.discard_temporary(each.path)
        yield
    finally:
        for each in context.memo.pop(DRAFTS):
            write.discard_temporary(each.path)


def discard_drafts(redo: Iterable[Finding]) -> None:
    """Those that a crash left, of an undo that was to make these changes."""
    for finding in redo:
        for path in paths_of(finding):
            write.discard_temporary(path)


def _draftable(undos: Sequence[Sequence[Put | Rename]]) -> list[Put]:
    every = [each for writes in undos for each in writes]
    # A draft could be carried off, or locked in.
    if any(isinstance(e, Rename) or (is_folder(e.found) and e.wanted) for e in every):
        return []
    is_real, writers = cache(is_real_folder), Counter(each.path for each in every)
    puts = [
        each
        for each, *others in filter(None, undos)
        if isinstance(each, Put) and not others and writers[each.path] == 1
        if each.wanted and each.wanted.type == "file" and each.wanted.size <= CHUNK
        if is_real(os.path.dirname(each.path))
    ]
    return puts if len(puts) > 1 else []


def _draft(puts: Sequence[Put], blobs: Blobs) -> None:
    with ExitStack() as stack:
        descriptors = []
        for each in puts:
            assert each.wanted is not None
            content, keep = (
                blobs.stream(each.wanted.content),
                write.keeps_time(each.found, each.built),
            )
            descriptors.append(
                stack.enter_context(write.draft(each.path, content, each.wanted, keep))
            )
        for descriptor in descriptors:
            start_sync(descriptor)
        for descriptor in descriptors:
            os.fsync(descriptor)
