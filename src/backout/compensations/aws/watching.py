"""Finds the things that a call is about, reads them before it, and says whether it must wait."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jmespath

from backout.compensations.aws.account import Account
from backout.compensations.aws.changes import Transition, kept, read_parts
from backout.compensations.aws.identity import birth
from backout.compensations.aws.resource import (
    AssignedId,
    Key,
    Locate,
    Part,
    PendingWrite,
    Resource,
    Thing,
)
from backout.compensations.aws.services import RESOURCES, dynamodb
from backout.compensations.aws.states import State, absent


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
        return [] if not covered else [name for name in params if name not in known]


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
    """JSON for `settling`."""
    things = []
    for key in row.keys(account, params):
        thing = Thing(row.resource, account, key)
        write = PendingWrite(row.role == "delete", undo=False)
        state = kept(thing, (row.part or row.resource).read(thing), row.part, write)
        goes = row.role == "delete" and not absent(state)
        parts = read_parts(thing) if goes else {}
        things.append({"key": key, "before": state, "parts": parts})
    existing: list[Any] = []
    if isinstance(row.locate, AssignedId) and row.locate.earlier:
        existing = list(row.locate.earlier(account, params))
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
        deletes, harm = row.role == "delete", (row.part or row.resource).harm
        if harm and (loss := harm(thing, row.operation, params, before)):
            return f"It changes {row.resource.noun} {thing.name}, and so destroys {loss}."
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


def expiry_gate(account: Account, operation: str, params: dict[str, Any]) -> str | None:
    """As `gate_for`, for turning on a table's time to live, which has no row."""
    if (account.place.service, operation) != ("dynamodb", "UpdateTimeToLive"):
        return None
    table = dynamodb.table_named(account, params.get("TableName", ""))
    wanted = params.get("TimeToLiveSpecification", {})
    state = table.resource.read(table) if wanted.get("Enabled") else None
    if state is None or absent(state) or _is_the_tasks(table, state):
        return None
    if not account.call("Scan", **table.key, Limit=1, Select="COUNT")["Count"]:
        return None
    loss = f"every item whose {wanted.get('AttributeName')} is in the past, now or later"
    return f"It changes table {table.name}, and so destroys {loss}."


def unseen_in(
    row: OperationRow, account: Account, params: dict[str, Any], seen: dict[str, Any]
) -> Iterator[str]:
    """Sentences on what the call changes that no state will show."""
    for each in seen["things"]:
        thing, unseen = row.resource.thing(account, each["key"]), row.resource.unseen
        if unseen and not row.part and not absent(each["before"]):
            yield from filter(None, [unseen(thing, row.operation, params, each["before"])])


def _is_the_tasks(thing: Thing, state: State) -> bool:
    """Someone may have made another under the name of one that the task created."""
    context = thing.account.context
    if not context.made(thing.id):
        return False
    if "_born" not in state or not thing.resource.update:
        return True
    known = (change.data.get("after") for change in context.recorded(thing.id))
    return any(birth(thing, after) == birth(thing, state) for after in known)


def things_after(
    row: OperationRow, account: Account, params: dict[str, Any], seen: dict[str, Any], response: Any
) -> list[dict[str, Any]]:
    """Those of `look_before`, and any that can be named only now."""
    things = list(seen["things"])
    if row.role == "create":
        known = [each["key"] for each in things]
        fresh = _assigned(row, params, seen, response) + row.keys(account, params)
        if row.resource.key_in_answer and response and not (fresh or known):
            fresh = [{name: response[name] for name in row.resource.key}]
        things += [{"key": key, "before": None, "parts": {}} for key in fresh if key not in known]
    return things


def _assigned(
    row: OperationRow, params: dict[str, Any], seen: dict[str, Any], response: Any
) -> list[Key]:
    if not isinstance(row.locate, AssignedId) or response is None:
        return []
    found = jmespath.search(row.locate.path, response)
    if isinstance(found, dict):
        return [] if found in seen["existing"] else [found]
    ids = found if isinstance(found, list) else [found]
    # The id ends the key. What comes before it, such as the id of its API, the call was given.
    *given, name = row.resource.key
    within = {each: params[each] for each in given}
    keys = [{**within, name: each} for each in ids if each and each not in seen["existing"]]
    return [key for key in keys if key not in seen["existing"]]
