"""A change's diff, from the saved states in its home."""

from functools import cache
from pathlib import Path

from backout.compensations.context import Context
from backout.compensations.registry import compensation_for, use_plugins
from backout.connection.settings import read_settings
from backout.model.errors import BackoutError
from backout.store.store import Store


def diff_of(home: Path, task: str, item: str) -> str:
    """If it cannot be shown, a line that says why."""
    try:
        store = _store(home)
        finding = store.changes.finding(task, item)
        if not finding.reversible:
            return str(finding.data.get("details", ""))
        return compensation_for(finding.kind).diff(finding, Context(blobs=store.blobs, env={}))
    except (BackoutError, ImportError) as error:
        return f"No diff: {error}\n"


@cache
def _store(home: Path) -> Store:
    use_plugins(read_settings(home).plugins)
    return Store(home)
