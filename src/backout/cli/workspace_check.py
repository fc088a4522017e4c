"""What would refuse a step in the current folder. It stores nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backout.compensations.files.git import repository_of
from backout.compensations.files.names import is_inside
from backout.compensations.files.scan import Scan
from backout.compensations.files.scan_reasons import Reasons
from backout.engine.steps.admission import hold_reason
from backout.engine.tasks import is_another_project, project_policy
from backout.local import hook_state
from backout.local.agents import AGENTS
from backout.local.home import settings_path
from backout.model.errors import BackoutError, StoreError
from backout.model.health import Check
from backout.model.order import TaskRecord
from backout.model.settings import Settings
from backout.model.spec import TaskSpec
from backout.model.text import count
from backout.planning.policy import combine
from backout.store.store import Store


def check_workspace(home: Path, settings: Settings) -> Iterator[Check]:
    folder, store = os.path.realpath("."), None
    with suppress(StoreError):  # The store's own check reports it.
        store = Store(home) if (home / "store" / "store.db").exists() else None
    task = _task_here(store, folder) if store else None
    enabled = [
        workspace
        for agent in AGENTS
        for workspace in hook_state.enabled_workspaces(str(home), agent)
    ]
    known = task.workspace if task else hook_state.workspace_holding(enabled, folder)
    workspace = known or folder
    try:
        if task and task.held_by and (task.lost or not task.closed):
            raise BackoutError(f"Task {task.id} is held: {hold_reason(task)}.")
        if task is None or task.closed:
            _check_limits_file(workspace)
        detail = _check_size(home, store, workspace, settings)
    except BackoutError as error:
        # Someone may only be standing in a folder that holds everything they own.
        is_project = known or repository_of(folder) or folder not in ("/", str(Path.home()))
        detail = f"A step here would not run. {error}"
        yield Check(name="workspace", result="failed" if is_project else "warning", detail=detail)
    else:
        yield Check(name="workspace", result="ok", detail=detail)
        if reason := Reasons(home).expected(workspace, settings.files):
            yield Check(name="scanning", result="warning", detail=reason.text)


def _task_here(store: Store, folder: str) -> TaskRecord | None:
    named = os.environ.get("BACKOUT_TASK")
    if named:
        return store.tasks.get(named)
    newest = store.tasks.newest_holding(folder)
    task = store.tasks.get(newest) if newest else None
    if task is None or is_another_project(folder, task.workspace):
        return None
    top = repository_of(folder)
    return None if task.closed and top and not is_inside(task.workspace, top) else task


def _check_limits_file(workspace: str) -> None:
    project, root = project_policy(workspace)
    combine(project, TaskSpec(), "", workspace, os.path.relpath(workspace, root))


def _check_size(home: Path, store: Store | None, workspace: str, settings: Settings) -> str:
    if is_inside(workspace, os.path.realpath(home)):
        return "none: this folder is inside Backout's home"

    def indexed(folder: str, _names: list[str] | None) -> dict[str, str | None]:
        query = (
            "SELECT name, stamp FROM files"
            " WHERE workspace = (SELECT id FROM workspaces WHERE root = ?) AND folder = ?"
        )
        rows = store.database.rows(query, *map(os.fsencode, (workspace, folder))) if store else ()
        return {os.fsdecode(name): stamp for name, stamp in rows}

    scan = Scan(workspace, settings.files, indexed, os.path.realpath(home))
    cap, limits = settings.files.max_file_bytes, settings.store
    needed = sum(s.size for s in scan.everything() if s.size <= cap and not s.entry) / 1e6
    used = store.blobs.used_bytes() / 1e6 if store else 0
    free = shutil.disk_usage(next(p for p in (home, *home.parents) if p.exists())).free / 1e6
    copies = f"{needed:,.1f} MB to copy"
    rooms = {"quota_mb": limits.quota_mb - used, "min_free_mb": free - limits.min_free_mb}
    for setting, room in rooms.items():
        # A store that has no room at all is the space check's finding.
        if needed > room and (room >= 0 or store is None):
            raise BackoutError(
                f"{workspace} has {copies}, and store.{setting} leaves {max(room, 0):,.1f} MB. "
                f'Run "backout gc", or change it in {settings_path(str(home))}.'
            )
    return f"{workspace}: {count(scan.files, 'path')}, {copies}"
