"""What a large copy consists of in the store."""

from backout.store.parts import parts_in


def parts_of(blobs, ref):
    return parts_in(blobs.database.row("SELECT body FROM blobs WHERE ref = ?", ref)[0])


def files_of(blobs, ref):
    return [path for path in map(blobs.path, parts_of(blobs, ref)) if path.exists()]
