"""Taking one step's schema changes back, and keeping those made since."""

from collections.abc import Mapping

from backout.compensations.postgres.catalog import Catalog
from backout.compensations.postgres.reverse_plan import Joined, SchemaPlan


def reverse(
    before: Catalog | None,
    after: Catalog | None,
    now: Catalog | None,
    positions: Mapping[str, int] | None = None,
) -> SchemaPlan:
    """None is an absent database. It is pure, so for a forecast pass a newer plan's `result`.

    `positions` has sequences' last values, by id in `before`. One that is made again starts there.
    With no `before`, the plan empties the database, and dropping it is left to the caller.
    """
    raise NotImplementedError


def join(older: tuple[Catalog, Catalog], newer: tuple[Catalog, Catalog]) -> Joined | None:
    """Each is a step's (before, after). None if what others did between them is in the way."""
    raise NotImplementedError


def describe(before: Catalog | None, after: Catalog | None) -> list[str]:
    """What a step did, by name: "dropped table users". Empty if the schemas are the same."""
    raise NotImplementedError


def schema_diff(before: Catalog | None, after: Catalog | None) -> str:
    """A unified diff of the definitions that differ, for `backout diff`. Not for history."""
    raise NotImplementedError
