"""Reads the things that a call is about, before it and after it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jmespath

from backout.compensations.aws import extras
from backout.compensations.aws.account import Account
from backout.compensations.aws.changes import Transition, kept, read_parts
from backout.compensations.aws.identity import birth
from backout.compensations.aws.parts import pairs
from backout.compensations.aws.resource import (
    AssignedId,
    Key,
    Locate,
    Part,
    PendingWrite,
    Resource,
    Thing,
)
from backout.compensations.aws.services import RESOURCES
from backout.compensations.aws.states import State, absent
from backout.compensations.shared.waiting import Wait


@dataclass(frozen=True)
class OperationRow:
    """What one operation does to one resource."""

    operation: str
    role: Literal["create", "update", "delete"]
    resource: Resource
    part: Part | None
    locate: Locate | AssignedId | None

    @property
    def name(self) -> str:
        return f"{self.resource.name}/{self.part.name}" if self.part else self.resource.name

    def keys(self, account: Account, params: dict[str, Any]) -> list[Key]:
        """The things that can be named without the response."""
        if isinstance(self.locate, AssignedId):
            return []
        if self.locate is None:
            named = all(name in params for name in self.resource.key)
            return [{name: params[name] for name in self.resource.key}] if named else []
        found: list[Key] = []
        for key in self.locate(account, params):
            found += [key] * (key not in found)
        return found

    def misses(self, params: Mapping[str, Any]) -> list[str]:
        """The parameters that change something which no row reads."""
        covered = self.resource.covers.get(self.operation)
        known = {*self.resource.key, *(covered or "").split(), "DryRun"}
        return [] if covered is None else [name for name in params if name not in known]


def all_rows() -> Iterator[OperationRow]:
    for resource in RESOURCES:
        for operation, locate in resource.creates.items():
            yield OperationRow(operation, "create", resource, None, locate)
        for operation, locate in resource.updates.items():
            yield OperationRow(operation, "update", resource, None, locate)
        for operation, locate in resource.deletes.items():
            yield OperationRow(operation, "delete", resource, None, locate)
        for part in resource.parts:
            for operation, locate in part.operations.items():
                yield OperationRow(operation, "update", resource, part, locate)


ROWS: dict[tuple[str, str], list[OperationRow]] = {}
for _row in all_rows():
    ROWS.setdefault((_row.resource.service, _row.operation), []).append(_row)


def look_before(row: OperationRow, account: Account, params: dict[str, Any]) -> dict[str, Any]:
    """JSON for `look_after`."""
    things = []
    for key in row.keys(account, params):
        thing = Thing(row.resource, account, key)
        write = PendingWrite(row.role == "delete", undo=False)
        state = kept(thing, (row.part or row.resource).read(thing), row.part, write)
        goes = row.role == "delete" and not absent(state)
        parts = read_parts(thing) if goes else {}
        things.append({"key": key, "before": state, "parts": parts})
    existing: list[str] = []
    if isinstance(row.locate, AssignedId) and row.locate.existing and "ClientToken" in params:
        existing = account.get(*row.locate.existing) or []
    return {"things": things, "existing": existing}


def gate_for(
    row: OperationRow, account: Account, params: dict[str, Any], seen: dict[str, Any]
) -> str | None:
    """Why the call must wait: it destroys what Backout cannot bring back."""
    for each in seen["things"]:
        thing, before = row.resource.thing(account, each["key"]), each["before"]
        if absent(before) or _is_the_tasks(thing, before):
            continue
        deletes = row.role == "delete"
        change = Transition(thing, before, None if deletes else {}, row.part, each["parts"])
        what = f"It {'deletes' if deletes else 'overwrites'} {change.subject}"
        if obstacle := change.obstacle:
            return f"{what}, which this task did not create. {obstacle}"
        contents = row.resource.contents
        if deletes and row.resource.precious and contents and any(contents.find(thing)):
            return f"{what}, which this task did not create, and every {contents.noun} in it."
    erases = row.resource.erases if row.role == "delete" else None
    for key in erases(account, params) if erases else ():
        thing = Thing(row.resource, account, key)
        if not account.context.made(thing.id):
            what = f"{row.resource.noun} {thing.name}"
            return f"It erases data of {what}, which this task did not create. No copy is kept."
    return None


def _is_the_tasks(thing: Thing, state: State) -> bool:
    """Someone may have made another under the name of one that the task created."""
    context = thing.account.context
    if not context.made(thing.id):
        return False
    if "_born" not in state or not thing.resource.update:
        return True
    known = (change.data.get("after") for change in context.recorded(thing.id))
    return any(birth(thing, after) == birth(thing, state) for after in known)


def look_after(
    row: OperationRow, account: Account, params: dict[str, Any], seen: dict[str, Any], response: Any
) -> Iterator[Transition]:
    """What changed. `response` is None if the call failed or never reported back."""
    things = list(seen["things"])
    if row.role == "create":
        known = [each["key"] for each in things]
        fresh = _assigned(row, seen, response) + row.keys(account, params)
        things += [{"key": key, "before": None, "parts": {}} for key in fresh if key not in known]
    lag = row.resource.lag if response is not None and not account.place.emulated else 0
    # Only a create must change something, so only a create is waited for long.
    wait = Wait(lag * (5 if row.role == "create" else 1), pauses=(0.5, 0.5))
    for each in things:
        thing, before = row.resource.thing(account, each["key"]), each["before"]
        waits = (
            absent(before) if row.role == "create" else row.role == "update" or not absent(before)
        )
        read = partial(_transition, row, thing, each)
        change = wait.until(read, lambda found: found.changes_anything) if waits else read()
        if row.role == "create" and response is not None and absent(change.after):
            raise LookupError(f"AWS created {change.subject}, but does not show it yet")
        if change.changes_anything and change.effect == "create":
            extras.forget(thing)
        if change.changes_anything and change.is_whole:
            yield replace(change, parts=_parts_at_creation(thing, params))
        elif change.changes_anything:
            yield change


def _transition(row: OperationRow, thing: Thing, seen: dict[str, Any]) -> Transition:
    now = (row.part or row.resource).read(thing)
    return Transition(thing, seen["before"], now, row.part, seen["parts"])


def _parts_at_creation(thing: Thing, params: dict[str, Any]) -> dict[str, State]:
    """AWS may show the tags of a new thing only later. They must not look like someone else's."""
    parts = read_parts(thing)
    if "tags" in parts:
        asked = jmespath.search("Tags || tags || TagSpecifications[].Tags[]", params)
        parts["tags"] = pairs(asked) | parts["tags"]
    return extras.with_extras(thing, parts)


def _assigned(row: OperationRow, seen: dict[str, Any], response: Any) -> list[Key]:
    if not isinstance(row.locate, AssignedId) or response is None:
        return []
    found = jmespath.search(row.locate.path, response)
    if isinstance(found, dict):
        return [found]
    ids = found if isinstance(found, list) else [found]
    return [{row.resource.key[0]: each} for each in ids if each and each not in seen["existing"]]
