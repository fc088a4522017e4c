"""PostgreSQL: the rows and the schema of a registered database."""

from backout.compensations.postgres.undo import Database

COMPENSATIONS = [Database()]
