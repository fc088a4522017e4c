"""Whether a new worker could restore the home from the storage. It changes nothing there."""

from backout.model.errors import StoreError
from backout.model.health import Check
from backout.model.text import count
from backout.store.remote.bucket import BadObject, Bucket
from backout.store.remote.head import Series, read_head
from backout.store.remote.rows import read_lines


def verify_storage(bucket: Bucket, *, copies: bool) -> Check:
    """Without `copies`, it only looks whether the log's objects are there."""
    try:
        head, _ = read_head(bucket)
        bucket.check_conditions()
        sizes = bucket.sizes()
    except StoreError as error:
        return Check(name="storage", result="failed", detail=str(error))
    if not head.number:
        detail = f"{bucket.url} is empty. The home is stored there when its worker next starts."
        return Check(name="storage", result="warning", detail=detail)
    try:
        for name in (name for series in head.log for name in series.names(bucket)):
            if name not in sizes:
                raise bucket.missing(name)
        files: dict[str, Series] = {}
        for verb, table, row in read_lines(head.parts(bucket) if copies else ()):
            if table == "uploads":
                files[row["ref"]] = Series(
                    row.get("series", ""), row["parts"] if verb == "put" else 0
                )
        for series in files.values():
            for _ in series.read(bucket):
                pass
    except BadObject as error:
        detail = (
            f"{error} No new worker could take over. While this home's worker runs, delete the "
            'object if it is there, and run "backout gc", which stores it again.'
        )
        return Check(name="storage", result="failed", detail=detail)
    held = f"{count(len(sizes), 'object')}, {sum(sizes.values()) / 1e6:,.1f} MB"
    read = "read back" if copies else "not read"
    return Check(name="storage", result="ok", detail=f"{bucket.url}: {held}, {read}")
