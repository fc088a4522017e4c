"""Brings a home and its storage together: a first upload, a restart, or a restore."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from backout.model.errors import BadInput, StoreError
from backout.store.blobs import Blobs, sync_folder
from backout.store.database import Database
from backout.store.remote.bucket import BadObject, Bucket
from backout.store.remote.head import Head, Lease
from backout.store.remote.mirror import Mirror, uploads
from backout.store.remote.rows import Rows

_LEAVE = 'start the worker once with store.url = "", and then give it an empty prefix'


class Position(NamedTuple):
    """How far this volume and the storage were last known to agree."""

    home: str = ""
    number: int = 0
    stamp: str = ""

    @classmethod
    def of(cls, database: Database) -> "Position":
        if database.mirrored_at is None:
            return cls()
        return cls(*database.row("SELECT home, number, stamp FROM mirrored"))


def open_mirror(
    blobs: Blobs, lease: Lease, tell: Callable[[str], None], served: str = ""
) -> Mirror:
    """Returns a mirror that holds the lease. A refusal changes neither side."""
    database, bucket, head = blobs.database, lease.bucket, lease.head
    known = Position.of(database)
    check_same_home(database, bucket, head)
    bucket.check_conditions()
    lease.take(head.home if head.number else os.urandom(16).hex(), served, tell)
    mirror = Mirror(blobs, Rows(database), lease)
    mirror.hold()
    try:
        if head.number == 0:
            tell(f"{bucket.url} is empty, so this home is stored there from now on")
            _note(database, bucket, lease.head, restored=False)
            mirror.rewrite()
        elif known.number < head.number:
            tell(f"This home is being restored from {bucket.url}")
            _restore(blobs, mirror.rows, bucket, head)
        else:
            mirror.tidy(rewrite=False)
    except BaseException:
        mirror.release()
        raise
    return mirror


def check_same_home(database: Database, bucket: Bucket, head: Head) -> None:
    """Raise unless one side is the other, or an earlier state that the storage may replace."""
    known = Position.of(database)
    if known.number and not head.number:
        raise BadInput(
            f"This home was stored in {database.mirrored_at}, and {bucket.url} is empty. Correct "
            f"store.url, or restore the objects. To store this volume's state afresh, {_LEAVE}."
        )
    is_used = known.number or database.row(
        "SELECT 1 FROM tasks UNION ALL SELECT 1 FROM blobs LIMIT 1"
    )
    if head.number and known.home != head.home and is_used:
        raise BadInput(
            f"{bucket.url} holds another home than {database.folder.parent}. Give this one its "
            "own store.url, or use an empty BACKOUT_HOME to take that one over."
        )
    if known.number >= head.number and known.stamp != head.stamp:
        raise StoreError(
            f"{bucket.url} has gone back to an earlier state than this home's. Restore its newest "
            f"objects. Or, if no other worker has used it since, {_LEAVE}."
        )


def _restore(blobs: Blobs, rows: Rows, bucket: Bucket, head: Head) -> None:
    """All or nothing, so that a part of a home is never taken for the whole."""
    try:
        with blobs.database.transaction():
            rows.replace_all(head.parts(bucket))
            for ref, series in uploads(blobs).items():
                if series.parts and not blobs.path(ref).exists():
                    with tempfile.TemporaryDirectory(dir=blobs.temporary) as folder:
                        with (draft := Path(folder, "copy")).open("wb") as stream:
                            stream.writelines(series.read(bucket))
                            stream.flush()
                            os.fsync(stream.fileno())
                        draft.chmod(0o600)
                        draft.replace(blobs.path(ref))
            sync_folder(blobs.objects)
            _note(blobs.database, bucket, head, restored=True)
    except BadObject as error:
        raise BadObject(
            f"{error} Nothing was restored. Bring that object back from the bucket's versions or "
            "a backup."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot restore into {blobs.objects}: {error}. Free space.") from None


def _note(database: Database, bucket: Bucket, head: Head, *, restored: bool) -> None:
    with database.transaction():
        database.execute("DELETE FROM mirrored")
        row = (head.home, bucket.url, head.number, head.stamp, restored)
        database.execute("INSERT INTO mirrored VALUES (?, ?, ?, ?, ?)", *row)
