"""The store's tables. Its format version is the number of migrations applied.

A released migration never changes: add another.
"""

MIGRATIONS: list[list[str]] = [
    [
        # A null body means that the content is a file under objects/.
        "CREATE TABLE blobs (ref TEXT PRIMARY KEY, size INTEGER NOT NULL, body BLOB)",
        "CREATE INDEX large_blobs ON blobs (size) WHERE body IS NULL",
        "CREATE TABLE notes (key TEXT PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE TABLE tasks (id TEXT PRIMARY KEY, workspace BLOB NOT NULL, created REAL NOT NULL,"
        " body BLOB NOT NULL)",
        "CREATE TABLE parts (task TEXT, run_id TEXT, ref TEXT NOT NULL,"
        " PRIMARY KEY (task, run_id))",
        # A ticket is issued, then claimed, then closed. A step that never ran is never claimed.
        "CREATE TABLE steps (ticket TEXT PRIMARY KEY, task TEXT NOT NULL, number INTEGER,"
        " claimed REAL, closed REAL, body BLOB NOT NULL, start BLOB, before BLOB, result BLOB)",
        "CREATE INDEX steps_by_number ON steps (task, number)",
        "CREATE INDEX steps_by_end ON steps (closed) WHERE closed IS NOT NULL",
        "CREATE INDEX open_steps ON steps (task) WHERE closed IS NULL AND number IS NOT NULL",
        # Null data means that the record has expired.
        "CREATE TABLE changes (task TEXT, step INTEGER, number INTEGER, id TEXT NOT NULL,"
        " public BLOB NOT NULL, data BLOB, PRIMARY KEY (task, step, number))",
        "CREATE INDEX changes_by_id ON changes (id)",
        "CREATE TABLE calls (id TEXT PRIMARY KEY, ticket TEXT NOT NULL, parent TEXT,"
        " body BLOB NOT NULL)",
        "CREATE INDEX calls_by_parent ON calls (parent)",
        "CREATE TABLE outbox (id INTEGER PRIMARY KEY, task TEXT NOT NULL, body BLOB NOT NULL)",
        "CREATE TABLE gates (key TEXT PRIMARY KEY, deadline REAL NOT NULL, answer BLOB)",
        "CREATE TABLE grants (name TEXT NOT NULL, expires REAL NOT NULL, answer BLOB NOT NULL)",
        "CREATE TABLE rollbacks (key TEXT PRIMARY KEY, task TEXT NOT NULL, closed REAL,"
        " body BLOB NOT NULL)",
        # An urgency of 0 means that the item is not selected.
        "CREATE TABLE undos (key TEXT, position INTEGER, id TEXT NOT NULL,"
        " urgency INTEGER NOT NULL, item BLOB NOT NULL, binds TEXT, redo BLOB, result TEXT,"
        " attempt INTEGER, PRIMARY KEY (key, position))",
        "CREATE INDEX undos_by_id ON undos (key, id)",
        # The last known state of each workspace, and what it replaced while a step was open.
        "CREATE TABLE workspaces (id INTEGER PRIMARY KEY, root BLOB NOT NULL UNIQUE)",
        "CREATE TABLE files (workspace INTEGER, folder BLOB, name BLOB, stamp TEXT,"
        " entry TEXT NOT NULL, PRIMARY KEY (workspace, folder, name)) WITHOUT ROWID",
        "CREATE INDEX repositories ON files (workspace) WHERE name = x'2e676974'",
        "CREATE TABLE replaced (seq INTEGER PRIMARY KEY AUTOINCREMENT, workspace INTEGER NOT NULL,"
        " path BLOB NOT NULL, old TEXT, new TEXT)",
        "CREATE TABLE marks (ticket TEXT PRIMARY KEY, workspace INTEGER NOT NULL,"
        " seq INTEGER NOT NULL)",
    ],
    # A large copy's body may now list its parts. An earlier release's gc would delete those.
    [],
]
