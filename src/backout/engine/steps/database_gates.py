"""A command that discards data need not wait, if it is shown to reach only copied databases.

Admission comes before capture. So such a database is copied once to waive the gate, and the step
is refused if the copy at its claim then fails.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from backout.compensations.files.databases import LOGS, is_whole
from backout.compensations.files.names import is_inside
from backout.compensations.manual import aims
from backout.compensations.manual.database_uses import DatabaseUse, database_uses
from backout.compensations.manual.review import gate_for
from backout.compensations.manual.variables import Unsure
from backout.compensations.postgres.registered import registered, unregistered
from backout.engine.runtime import Runtime
from backout.engine.steps.active import ActiveStep, Reach
from backout.engine.steps.capture import Capture
from backout.local.tool_input import commands, databases, statements
from backout.model.errors import BackoutError, BadInput
from backout.model.order import Order, TaskRecord
from backout.model.text import one_line
from backout.store.blobs import Blobs


class DatabaseGates:
    def __init__(self, runtime: Runtime, capture: Capture) -> None:
        self.runtime, self.store, self.capture = runtime, runtime.store, capture

    def of_call(self, given: dict[str, Any], cwd: str, workspace: str) -> tuple[str, ...] | None:
        """`Order.databases`, from the arguments of an MCP call."""
        sql = statements(given)
        if not sql or not set(commands(given)) <= set(sql):
            return None
        try:
            return self._names(aims.of_call(databases(given), sql, cwd), workspace)
        except (Unsure, BadInput, ValueError):
            return None

    def losses(
        self, order: Order, task: TaskRecord, active: ActiveStep, *, asked: bool
    ) -> list[str]:
        """Why a person must approve what the step would destroy. It sets `active.reaches`."""
        workspace, advice = task.workspace, []
        active.reaches = []
        for reach, use in self._reaches(order, workspace, active.env):
            if reach is None:
                advice += _suggestion(use, self.store.blobs, workspace, active.env)
                continue
            if use.destroys and not asked:
                missing = [self._copy(name, workspace, active.env) for name in reach.databases]
                advice += filter(None, missing)
                reach = replace(reach, skips_gate=not any(missing))
            active.reaches.append(reach)
        waived = [reach.position for reach in active.reaches if reach.skips_gate]
        if order.irreversible and not (order.databases and waived):
            reason: str | None = f"it cannot be undone ({order.irreversible})"
        else:
            cwd = order.cwd or workspace
            reason = order.command and gate_for(order.command, cwd, workspace, waived)
        return [reason, *list(dict.fromkeys(advice))[:3]] if reason else []

    def still_hold(self, order: Order, task: TaskRecord, active: ActiveStep) -> bool:
        """After a wait, in which settings may have changed: whether the waivers stand."""
        if not active.reaches:
            return True
        now = [reach for reach, _ in self._reaches(order, task.workspace, active.env)]
        earlier = active.reaches
        active.reaches = [each for each in earlier if replace(each, skips_gate=False) in now]
        return all(each in active.reaches for each in earlier if each.skips_gate)

    def captured(
        self, before: dict[str, Any], workspace: str, active: ActiveStep
    ) -> dict[str, list[int]]:
        """For the ticket: the commands that need no manual change. Raises if a waiver is void."""
        positions = []
        for reach in active.reaches:
            missing = (
                self._missing_file(name, workspace)
                if os.path.isabs(name)
                else self.capture.database_records.missing(name, before)
                for name in reach.databases
            )
            if not (why := next(filter(None, missing), None)):
                positions.append(reach.position)
            elif reach.skips_gate:
                raise BackoutError(f"it discards data, and {why}. Run it again to ask a person")
        return {"captured": positions} if positions else {}

    def _reaches(
        self, order: Order, workspace: str, env: Mapping[str, str]
    ) -> list[tuple[Reach | None, DatabaseUse]]:
        if order.databases:
            return [(Reach(0, order.databases), DatabaseUse(0, bool(order.irreversible), None))]
        found = []
        for use in database_uses(order.command or "", order.cwd or workspace, workspace, env):
            names = None if use.aims is None else self._names(use.aims, workspace)
            found.append((None if names is None else Reach(use.position, names), use))
        return found

    def _names(self, reached: list[aims.Aim], workspace: str) -> tuple[str, ...] | None:
        """None if one of them is neither a file nor registered."""
        addresses, names = registered(self.store.blobs, workspace), []
        for aim in reached:
            if isinstance(aim, str):
                names.append(aim)
            elif address := next((each for each in addresses if each.is_reached_by(aim)), None):
                names.append(address.id)
            else:
                return None
        return tuple(dict.fromkeys(names))

    def _copy(self, name: str, workspace: str, env: Mapping[str, str]) -> str | None:
        """Copy it now. Returns why there is no copy, if there is none."""
        if os.path.isabs(name):
            self.capture.warm(workspace)
            return self._missing_file(name, workspace)
        records = self.capture.database_records
        return records.missing(name, records.copy(workspace, env, only=name))

    def _missing_file(self, path: str, workspace: str) -> str | None:
        settings, name = self.runtime.settings().files, os.path.relpath(path, workspace)
        skipped = (settings.regenerable | settings.ignored).intersection(name.split("/"))
        if skipped or not is_inside(path, workspace):
            return f"Backout does not copy {one_line(path)}"
        index = self.capture.index(workspace)
        files = {end: index.entry(path + end) for end in ("", *LOGS)}
        if is_whole(files) or not os.path.lexists(path):
            return None
        return f"{one_line(name)} is too large to copy, or is locked"


def _suggestion(
    use: DatabaseUse, known: Blobs, workspace: str, env: Mapping[str, str]
) -> list[str]:
    """Why it has no waiver, with any `db add` that would have let it run."""
    if not use.destroys or use.aims is None:
        return [use.doubt] if use.destroys else []
    addresses = registered(known, workspace)
    servers = (aim for aim in use.aims if not isinstance(aim, str))
    others = (aim for aim in servers if not any(each.is_reached_by(aim) for each in addresses))
    unknown = [one_line(f"database {a.database} at {a.place} is not registered") for a in others]
    advice = [
        f'to let such commands run, a person can register {address.label} with "{address.command}"'
        for address in unregistered(known, workspace, env)
        if any(not isinstance(aim, str) and address.is_reached_by(aim) for aim in use.aims)
    ]
    return (advice or unknown)[:1]
