"""A conflict's three sides, for `backout show --conflict`."""

from collections.abc import Iterable
from typing import Any

from backout.cli.screen import line, text
from backout.compensations.files.sides import Sides
from backout.model.text import command_line, count, one_line

_SIDES = (
    ("before", "Before the step", "green"),
    ("after", "After the step", "red"),
    ("now", "Now", "yellow"),
)


def as_json(item: str, sides: Sides) -> dict[str, Any]:
    regions = [
        {"number": region.number, "line": region.line, "conflicts": region.conflicts}
        | {side: _decoded(getattr(region, side)) for side, _, _ in _SIDES}
        for region in sides.regions
    ]
    return {"item": item, "path": sides.path, "regions": regions}


def print_conflict(rollback: str, item: str, sides: Sides) -> None:
    line(f"{item} changed {count(len(sides.regions), 'region')} of {one_line(sides.path)}")
    for region in sides.regions:
        how = "as before the step" if region.now == region.before else "as the step left it"
        how = "changed since" if region.conflicts else how
        line(f"\nRegion {region.number}, line {region.line}: {how}", style="bold")
        for side, title, style in _SIDES if region.conflicts else _SIDES[:2]:
            rows = _decoded(getattr(region, side))
            line(f"  {title}:" + ("" if rows else " no lines"), style="dim")
            for row in rows:
                line("    ", text(row.removesuffix("\n").removesuffix("\r"), style))
    settle = command_line(["backout", "select", rollback, "--settle", item])
    line("\nTo put some regions back as they were before the step, and keep the rest as it is now:")
    line(f"  {settle} --take NUMBER[,NUMBER...]")
    line(f"To open your merge tool:\n  {settle} --tool")


def _decoded(lines: Iterable[bytes]) -> list[str]:
    return [each.decode(errors="backslashreplace") for each in lines]
