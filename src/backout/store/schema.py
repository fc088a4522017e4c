"""The store's tables. Its format version is the number of migrations applied.

A released migration never changes: add another.
"""

MIGRATIONS: list[list[str]] = [
    [
        # A null body means that the content is a file under objects/.
        "CREATE TABLE blobs (ref TEXT PRIMARY KEY, size INTEGER NOT NULL, body BLOB)",
        "CREATE TABLE notes (key TEXT PRIMARY KEY, body BLOB NOT NULL)",
    ],
]
