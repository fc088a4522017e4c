"""What a person should know of a database before it is registered, and what `doctor` checks."""

from dataclasses import dataclass

from backout.compensations.postgres import copy, fingerprints, row_shapes
from backout.compensations.postgres.link import Link, connect
from backout.model.errors import BackoutError
from backout.model.text import listed, one_line, size_in_words

_ROLE = """
SELECT rolcreatedb OR rolsuper AS creates,
  pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool AS read_only
FROM pg_roles WHERE rolname = current_user
"""
_NOT_OWNED = """
SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = ANY($1::oid[]) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY 1, 2
"""


@dataclass(frozen=True)
class Inspection:
    system: str
    version: int
    size: int
    """The bytes of its tables, without their indexes."""
    warnings: list[str]


def inspect(url: str, max_bytes: int) -> Inspection:
    """It only reads. Raises if the database cannot be reached, or is over the limit."""
    with connect(url) as link, link.transaction(read_only=True, statement_seconds=30):
        found = Inspection(link.identity().system, link.version, copy.size(link), _warnings(link))
    if found.size > max_bytes:
        raise BackoutError(
            f"The tables of {one_line(link.url.database)} hold {size_in_words(found.size)}, "
            f"over the limit of {size_in_words(max_bytes)}. "
            "Raise databases.max_mb in the home's settings.toml."
        )
    return found


def _warnings(link: Link) -> list[str]:
    relations, role, found = fingerprints.relations(link), link.url.user, []
    if unread := [each for each in relations if each.left_out and each.kind != "m"]:
        names = (f"{row_shapes.name_of(e.schema, e.name)} ({e.left_out})" for e in unread)
        found.append(
            f"These are not copied, so commands that discard data still wait: {listed(names)}."
        )
    if others := link.rows(_NOT_OWNED, [each.oid for each in relations if not each.left_out]):
        names = (row_shapes.name_of(*each) for each in others)
        found.append(f"Role {role} does not own {listed(names)}. An undo there may need its owner.")
    (rights,) = link.rows(_ROLE)
    if rights["read_only"]:
        found.append(f"The database is read-only for role {role}, which can undo nothing.")
    elif not rights["creates"]:
        found.append(f"Role {role} may not create databases, so it cannot undo a DROP DATABASE.")
    return list(map(one_line, found))
