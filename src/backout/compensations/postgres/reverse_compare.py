"""How two versions of a thing differ. Both must have the same ids, as `pair` gives them."""

import json
from typing import NamedTuple

from backout.compensations.postgres.catalog import Thing

DEFINITION, NAME, SCHEMA, GRANTS = "definition", "name", "schema", "grants"
PUBLIC, OWNER = "public", ""
"""Grantees that are not a role's name."""

_ON_TABLES = "INSERT SELECT UPDATE DELETE TRUNCATE REFERENCES TRIGGER"
_USUAL_GRANTS = {
    "database": ("TEMPORARY CONNECT", "CREATE TEMPORARY CONNECT"),
    "schema": ("", "USAGE CREATE"),
    "function": ("EXECUTE", "EXECUTE"),
    **dict.fromkeys(("enum", "domain", "type"), ("USAGE", "USAGE")),
    **dict.fromkeys(("sequence", "identity"), ("", "SELECT UPDATE USAGE")),
    **dict.fromkeys(("table", "view", "materialized view"), ("", _ON_TABLES)),
}
"""What everyone and the owner may do with a new thing."""


class Grant(NamedTuple):
    grantee: str
    privilege: str
    grantable: bool = False


def grants(thing: Thing, version: int) -> list[Grant]:
    if GRANTS in thing.facts:
        return [Grant(*each) for each in json.loads(thing.facts[GRANTS])]
    return usual_grants(thing.kind, version)


def usual_grants(kind: str, version: int) -> list[Grant]:
    public, owner = _USUAL_GRANTS.get(kind, ("", ""))
    owner += " MAINTAIN" * (owner == _ON_TABLES and version >= 17)
    rights = ((PUBLIC, public), (OWNER, owner))
    return [Grant(who, privilege) for who, each in rights for privilege in each.split()]


def same_definition(one: Thing, other: Thing) -> bool:
    """A rename rewrites the text of every definition that uses the name, and changes none."""
    if one.shape and one.shape == other.shape:
        return True
    if one.kind == "enum":
        return one.definition == other.definition
    # Text that has been read back may be printed with other parentheses.
    tidy = "tidy" in one.hints and one.hints["tidy"] == other.hints.get("tidy")
    return (tidy or one.definition == other.definition) and set(one.needs) == set(other.needs)


def differences(one: Thing, other: Thing, version: int) -> set[str]:
    """`DEFINITION`, `NAME`, `SCHEMA`, and the names of facts."""
    found = {key for key, _ in one.facts.items() ^ other.facts.items()}
    if GRANTS in found and set(grants(one, version)) == set(grants(other, version)):
        found.remove(GRANTS)
    if one.name != other.name and one.kind not in ("other", "database"):
        found.add(NAME)
    if one.parent != other.parent:
        found.add(SCHEMA)
    if one.kind not in ("table", "field") and not same_definition(one, other):
        found.add(DEFINITION)
    return found
