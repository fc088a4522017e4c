"""The rows and schema of a SQLite database in the workspace."""

from backout.compensations.sqlite.undo import DatabaseUndo

COMPENSATIONS = [DatabaseUndo()]
