"""How far sequences must move for an undo to leave them safe."""

from collections import defaultdict
from collections.abc import Mapping

from backout.compensations.postgres.catalog import Catalog
from backout.compensations.postgres.link import Link, Locked, ServerError, identifier
from backout.compensations.postgres.undo_plan import UndoPlan

_NUMBERS = ("smallint", "integer", "bigint", "numeric")


def targets(link: Link, plan: UndoPlan, present: Mapping[str, int]) -> dict[str, int]:
    """By id, the last value that each must have given out. Call it after the undo's statements,
    with the positions from before them.

    One that feeds a column again goes past that column's rows, and past what fed it meanwhile.
    """
    now, result = plan.now or Catalog(), plan.schema.result
    had, found = _feeders(now), dict(plan.positions)
    for column, sequences in _feeders(result).items():
        for id in sequences - had[column] if result.by_id[column].parent in now.by_id else ():
            down = "INCREMENT -" in result.by_id[id].definition
            used = [found.get(id), *map(present.get, had[column])]
            used.append(_furthest(link, result, column, "min" if down else "max"))
            if known := [each for each in used if each is not None]:
                found[id] = min(known) if down else max(known)
    return found


def _feeders(catalog: Catalog) -> dict[str, set[str]]:
    """By a column's id, its identity or the sequences that its default calls."""
    found: dict[str, set[str]] = defaultdict(set)
    ids = {counter.id for counter in catalog.sequences}
    for thing in catalog.things:
        if thing.kind == "identity":
            found[thing.references[0]].add(thing.id)
        elif thing.kind == "default" and catalog.by_id[thing.parent].kind == "column":
            found[thing.parent] |= ids.intersection(thing.needs)
    return found


def _furthest(link: Link, catalog: Catalog, column: str, which: str) -> int | None:
    """None if it holds no numbers, or the role may not read them."""
    *table, name = catalog.path(column)
    if catalog.by_id[column].hints["type"].partition("(")[0] in _NUMBERS:
        query = f"SELECT {which}({identifier(name)})::bigint FROM {identifier(*table)}"
        try:
            with link.transaction():
                found: int | None = link.value(query)
                return found
        except Locked:
            raise
        except ServerError:
            pass
    return None
