"""Taking a column's type back with no value cut or rounded.

Between the halves the column has a type that holds both the saved values and the later ones.
"""

from backout.compensations.postgres.catalog import Thing
from backout.compensations.postgres.link import identifier

_INTEGERS = ("smallint", "integer", "bigint")
_EXACT = (*_INTEGERS, "numeric")
_NUMBERS = (*_EXACT, "real", "double precision")
_MOMENTS = ("date", "timestamp", "timestamp with time zone", "timestamp without time zone")


def _base(column: Thing) -> str:
    """The type without its length."""
    kind = column.hints["type"]
    return kind.partition("(")[0] if not kind.endswith("[]") else kind


def interim_type(now: Thing, wanted: Thing) -> str:
    return "bigint" if _base(now) in _INTEGERS and _base(wanted) in _INTEGERS else "text"


def widening(now: Thing, wanted: Thing) -> str:
    """What follows `ALTER COLUMN x`."""
    if interim_type(now, wanted) == "bigint":
        return "TYPE bigint"
    if _base(now) in ("text", "character varying"):
        return "TYPE text"
    # A cast to text is not always what COPY prints, and IS NULL is true of a row of NULLs.
    name = identifier(now.name)
    return f"TYPE text USING CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END"


def narrowing(now: Thing, wanted: Thing) -> tuple[str | None, str]:
    """A condition that every value must meet, and what follows `ALTER COLUMN x`."""
    name, have, want = identifier(wanted.name), _base(now), _base(wanted)
    if interim_type(now, wanted) == "bigint" or want == "text":
        return None, f"TYPE {wanted.definition}"
    through = "::numeric" * (have in _NUMBERS and want in _EXACT)
    cast = f"{name}{through}::{wanted.hints['type']}"
    printed = f"format('%s', {cast})"
    same = "false"
    if want in _NUMBERS and have in _NUMBERS:
        same = f"{printed}::numeric = {name}::numeric"
    elif want in _MOMENTS and have in _MOMENTS:
        same = f"{cast}::timestamptz = {name}::timestamptz"
    elif want == "character":
        same = f"{cast}::text = {name}"
    elif (have, want) == ("json", "jsonb"):
        same = "true"
    fits = f"CASE WHEN {name} IS NULL THEN true WHEN {printed} = {name} THEN true ELSE {same} END"
    return fits, f"TYPE {wanted.definition} USING {cast}"
