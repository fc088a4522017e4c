"""CloudFormation stacks and change sets. An update is undone by the earlier template."""

from collections.abc import Iterable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account
from backout.compensations.aws.parts import pairs, tag_list
from backout.compensations.aws.resource import (
    ApiCall,
    Contents,
    Key,
    Loss,
    Resource,
    Thing,
    at,
    call,
    on,
    private,
)
from backout.compensations.aws.services.cloudformation_data import (
    HIDDEN,
    Holder,
    affected,
    described,
    download,
    in_change_set,
    live_resources,
    proposed,
    template_of,
    values_of,
)
from backout.compensations.aws.services.cloudformation_templates import Definition, fate
from backout.compensations.aws.states import DELETING, State, absent, changed_entries, present
from backout.model.errors import BackoutError, LeftAlone
from backout.model.text import listed

LARGEST_BODY = 51_200
"""A longer template must be in S3."""
_PROTECTED = "EnableTerminationProtection"
_WAITERS = {
    "CREATE_IN_PROGRESS": "StackCreateComplete",
    "IMPORT_IN_PROGRESS": "StackImportComplete",
    "UPDATE_IN_PROGRESS": "StackUpdateComplete",
    "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS": "StackUpdateComplete",
    "UPDATE_ROLLBACK_IN_PROGRESS": "StackRollbackComplete",
    "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS": "StackRollbackComplete",
}


def _name(stack: str) -> str:
    """Calls take a stack's or a change set's name, or its ARN."""
    return stack.split("/")[1] if stack.startswith("arn:") and "/" in stack else stack


def _describe(thing: Thing) -> State:
    return described(thing.account, "DescribeStacks", "Stacks[0]", **thing.key) or {}


def _read(thing: Thing) -> State | None:
    stack = _describe(thing)
    status = stack.get("StackStatus")
    if status in (None, "DELETE_COMPLETE", "REVIEW_IN_PROGRESS"):
        return None
    if status == "DELETE_IN_PROGRESS":
        return DELETING
    parameters = stack.get("Parameters", [])
    settings = {
        # The line break keeps it from being taken for a policy, whose lists get sorted.
        "template": "\n" + template_of(thing.account, StackName=stack["StackId"]),
        "NotificationARNs": sorted(stack.get("NotificationARNs", ())),
        "RollbackConfiguration": present(stack.get("RollbackConfiguration")),
        _PROTECTED: stack.get(_PROTECTED) or None,
        "_born": stack["StackId"],
        "_busy": _WAITERS.get(status),
        "_stuck": status == "UPDATE_ROLLBACK_FAILED" or None,
        "_updated": stack.get("LastUpdatedTime"),
        "_values": values_of(parameters),
        "_capabilities": stack.get("Capabilities"),
        "_role": stack.get("RoleARN"),
    }
    return {
        **present(settings),
        **{f"parameter {p['ParameterKey']}": p.get("ParameterValue", "") for p in parameters},
        **{f"tag {name}": value for name, value in pairs(stack.get("Tags")).items()},
    }


def _settled(
    thing: Thing, before: State | None, after: State, now: State
) -> tuple[State | None, State]:
    """A template that shows only once the step's update has ended is still the step's."""
    if before and "_stuck" in now:
        # It may show the earlier template, though its resources are half way.
        raise BackoutError(
            f"CloudFormation failed to roll stack {thing.name} back. Finish that with "
            "`aws cloudformation continue-update-rollback`, then roll back again."
        )
    same_update = all(now.get(name) == after.get(name) for name in ("_born", "_updated"))
    late = "_busy" in after and same_update and "template" in now
    return before, {**after, "template": now["template"]} if late else after


def _entries(state: State, kind: str) -> State:
    named = ((name.partition(" "), value) for name, value in state.items())
    return {words[2]: value for words, value in named if words[0] == kind}


def _text(state: State) -> str:
    return str(state.get("template", "")[1:])


def _definition(state: State) -> Definition:
    return Definition(_text(state), state.get("_values", {}))


def _body(state: State) -> str | None:
    """None if it is too long to be sent."""
    return _text(state) if len(_text(state).encode()) <= LARGEST_BODY else None


def _reusable(now: State, wanted: State) -> bool:
    """Whether AWS's own copy of the template will do. It would not run a transform again."""
    return _text(now) == _text(wanted) and "Transform" not in _text(now)


def _update(thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
    stack, changed = {"StackName": now["_born"]}, set(changed_entries(now, wanted))
    if _by_hand(wanted, now):
        return
    if "_busy" in now:
        yield thing.wait(now["_busy"], **stack)
    if _PROTECTED in changed:
        yield call("UpdateTerminationProtection", **stack, **{_PROTECTED: _PROTECTED in wanted})
    if not changed - {_PROTECTED}:
        return
    parameters = [
        {"ParameterKey": name}
        | ({"UsePreviousValue": True} if value == HIDDEN else {"ParameterValue": value})
        for name, value in _entries(wanted, "parameter").items()
    ]
    empty: State = {"NotificationARNs": [], "RollbackConfiguration": {}}
    tags, body = _entries(wanted, "tag"), None if _reusable(now, wanted) else _body(wanted)
    capabilities = {*now.get("_capabilities", ()), *wanted.get("_capabilities", ())}
    update = call(
        "UpdateStack",
        **stack,
        TemplateBody=body,
        UsePreviousTemplate=None if body else True,
        Parameters=parameters,
        # A change set expands transforms without this capability, but an update does not.
        Capabilities=sorted({*capabilities, "CAPABILITY_AUTO_EXPAND"}),
        Tags=tag_list(tags) if tags != _entries(now, "tag") else None,
        **{name: wanted.get(name, none) for name, none in empty.items() if name in changed},
    )
    yield private(update)
    yield thing.wait("StackUpdateComplete", **stack)


def _delete(thing: Thing, now: State) -> Iterator[ApiCall]:
    stack = {"StackName": now["_born"]}
    if now.get("_busy", "StackCreateComplete") != "StackCreateComplete":
        yield thing.wait(now["_busy"], **stack)
    if _PROTECTED in now:
        yield call("UpdateTerminationProtection", **stack, **{_PROTECTED: False})
    yield call("DeleteStack", **stack)
    yield thing.wait("StackDeleteComplete", **stack)


def _change_set(account: Account, params: dict[str, Any]) -> State:
    names = {name: params[name] for name in ("ChangeSetName", "StackName") if name in params}
    return described(account, "DescribeChangeSet", "@", **names) or {}


def _changes(change_set: State) -> list[State]:
    return [each["ResourceChange"] for each in change_set.get("Changes", ())]


def _executed(account: Account, params: dict[str, Any]) -> list[Key]:
    found = _change_set(account, params)
    # The earlier template lacks what is imported, so going back to it would delete that.
    imports = any(change["Action"] == "Import" for change in _changes(found))
    return [{"StackName": found["StackName"]}] if found and not imports else []


def _asked(account: Account, params: dict[str, Any], before: State) -> Definition:
    """What an `UpdateStack` call makes of the stack."""
    template = _text(before) if params.get("UsePreviousTemplate") else None
    template = (
        template or params.get("TemplateBody") or download(account, params.get("TemplateURL"))
    )
    earlier, values = _entries(before, "parameter"), {}
    for each in params.get("Parameters", ()):
        was = earlier.get(name := each.get("ParameterKey"))
        # Scripts give a secret anew on each run, nearly always the same one.
        values[name] = each.get("ParameterValue", was) if was != HIDDEN else was
    return proposed(account, template or "", values)


def _harm(thing: Thing, operation: str, params: dict[str, Any], before: State) -> str | None:
    account, stack, old = thing.account, before["_born"], _definition(before)
    holders: Iterable[Holder] = ()
    if operation == "UpdateStack":
        holders = affected(account, stack, old, _asked(account, params, before))
    elif operation == "ExecuteChangeSet":
        found = _change_set(account, params)
        template = template_of(account, StackName=stack, ChangeSetName=found["ChangeSetId"])
        new = Definition(template, values_of(found.get("Parameters")))
        # A change set need not say what happens inside nested stacks.
        holders = [
            *in_change_set(account, stack, _changes(found), old),
            *affected(account, stack, old, new, only_nested=True),
        ]
    lost = [f"{each}, which it {each.fate}" for each in holders if each.is_lost]
    return f"the data in {'; '.join(lost)}" if lost else None


def _unseen(thing: Thing, operation: str, params: dict[str, Any], before: State) -> str | None:
    if operation == "ExecuteChangeSet":
        params = _change_set(thing.account, params)
    earlier, said = _entries(before, "parameter"), []
    if secrets := [
        each["ParameterKey"]
        for each in params.get("Parameters", ())
        if earlier.get(each.get("ParameterKey")) == HIDDEN and not each.get("UsePreviousValue")
    ]:
        said.append(
            f"AWS hides the earlier value of {listed(secrets, 5)}, so no undo puts it back."
        )
    if operation == "UpdateStack" and params.get("RoleARN") not in (None, before.get("_role")):
        said.append(f"No undo puts back the stack's role, which was {before.get('_role', 'none')}.")
    if params.keys() & {"StackPolicyBody", "StackPolicyURL"}:
        said.append("No undo puts back the stack's policy.")
    return " ".join(said) or None


def _fates(old: State, new: State | None) -> dict[str | None, list[str]]:
    """By what the templates alone say, and by logical id."""
    first, second = _definition(old), None if new is None else _definition(new)
    found: dict[str | None, list[str]] = {}
    for name in first.holders():
        found.setdefault(fate(name, first, second), []).append(name)
    return found


def _by_hand(before: State, after: State) -> str | None:
    if "_born" not in before or "_born" not in after:
        return None
    if before.get("template") != after.get("template") and not _body(before):
        return "Its earlier template is so long that it must be uploaded to S3 to be deployed."
    now = _entries(after, "parameter")
    if gone := [n for n, v in _entries(before, "parameter").items() if v == HIDDEN != now.get(n)]:
        return f"Its earlier template needs the value of {listed(gone, 5)}, which AWS hides."
    fates = _fates(before, after)
    if kept := [*fates.get("retains", ()), *fates.get("sets aside", ())]:
        return (
            f"The stack let go of {listed(kept, 5)}, which still holds its data. Import it again: "
            "the earlier template would only make an empty one."
        )
    return None


def _caveats(before: State | None, after: State | None) -> Iterator[str]:
    if after is None or absent(after):
        return
    made, earlier = _definition(after), _definition(before or {})
    added = (name for name in made.section("Resources") if not earlier.resource(name))
    if staying := [name for name in added if made.retains(name)]:
        yield f"The undo leaves {listed(staying, 5)} behind, as the template says to retain it."
    updates = set(changed_entries(before, after)) - {_PROTECTED}
    if before and updates and not _reusable(after, before) and "?" in (_body(before) or ""):
        yield (
            "AWS shows each character of a template that is not ASCII as `?`. If a `?` in the "
            "earlier template stands for one, deploy your own copy instead."
        )
    fates = _fates(before or {}, after)
    if emptied := [*fates.get("deletes", ()), *fates.get("replaces", ())]:
        yield f"The data in {listed(emptied, 5)} does not come back."


def _losses(thing: Thing, now: State, wanted: State | None) -> Iterator[Loss]:
    account, new = thing.account, None
    if wanted is not None and not absent(wanted):
        if not set(changed_entries(now, wanted)) - {_PROTECTED}:
            return
        if why := _by_hand(wanted, now):
            raise LeftAlone(f"stack {thing.name}: {why}")
        new = proposed(account, _text(wanted), _entries(wanted, "parameter"))
    holders = affected(account, now["_born"], _definition(now), new)
    yield from filter(None, (each.loss() for each in holders))


def _aliases(thing: Thing, state: State) -> list[str]:
    try:
        members = live_resources(thing.account, state["_born"])
    except ClientError:
        members = []
    return [state["_born"], *(each["PhysicalResourceId"] for each in members)]


_STACK = at("StackName", "StackName", _name)

STACK = Resource(
    name="cloudformation-stack",
    noun="stack",
    service="cloudformation",
    key=("StackName",),
    read=_read,
    creates=on("CreateStack"),
    updates={
        **on("UpdateStack", "UpdateTerminationProtection", locate=_STACK),
        "ExecuteChangeSet": _executed,
    },
    deletes=on("DeleteStack", locate=_STACK),
    update=_update,
    delete=_delete,
    allow_for=_settled,
    aliases=_aliases,
    harm=_harm,
    unseen=_unseen,
    losses=_losses,
    caveats=_caveats,
    by_hand=_by_hand,
    lost="Its resources go with it, and so does their data.",
    patience=3600,
)


def _read_change_set(thing: Thing) -> State | None:
    found = _change_set(thing.account, thing.key)
    spent = found.get("ExecutionStatus", "").startswith("EXECUTE_")
    if (
        not found
        or spent
        or found["StackName"] != thing.first
        or found["Status"] == "DELETE_COMPLETE"
    ):
        return None
    return {"_born": found["ChangeSetId"]}


def _named_change_set(account: Account, params: dict[str, Any]) -> list[Key]:
    stack = params.get("StackName") or _change_set(account, params).get("StackName")
    name = params.get("ChangeSetName")
    return [{"StackName": _name(stack), "ChangeSetName": _name(name)}] if stack and name else []


CHANGE_SET = Resource(
    name="cloudformation-change-set",
    noun="change set",
    service="cloudformation",
    key=("StackName", "ChangeSetName"),
    read=_read_change_set,
    creates=on("CreateChangeSet", locate=_named_change_set),
    deletes=on("DeleteChangeSet", locate=_named_change_set),
    delete=lambda _, s: [call("DeleteChangeSet", ChangeSetName=s["_born"])],
    lost="Backout keeps no copy of a change set.",
)


def _read_empty(thing: Thing) -> State | None:
    stack = _describe(thing)
    return {"_born": stack["StackId"]} if stack.get("StackStatus") == "REVIEW_IN_PROGRESS" else None


def _waiting_change_sets(thing: Thing) -> Iterator[tuple[str, str, None, Any]]:
    for each in thing.get("ListChangeSets", "Summaries") or ():
        if each["StackName"] == thing.first:
            key = {**thing.key, "ChangeSetName": each["ChangeSetName"]}
            yield (
                key["ChangeSetName"],
                CHANGE_SET.id_of(thing.account, key),
                None,
                each["ChangeSetId"],
            )


EMPTY_STACK = Resource(
    name="cloudformation-empty-stack",
    noun="empty stack",
    service="cloudformation",
    key=("StackName",),
    read=_read_empty,
    creates=on(
        "CreateChangeSet", locate=at("StackName", "ChangeSetType == 'CREATE' && StackName", _name)
    ),
    deletes=on("DeleteStack", locate=_STACK),
    delete=lambda _, s: [call("DeleteStack", StackName=s["_born"])],
    contents=Contents("change set", _waiting_change_sets),
    lost="Its change sets go with it.",
)
"""What a change set for a new stack makes. It becomes the stack when the change set is executed."""

RESOURCES = [STACK, EMPTY_STACK, CHANGE_SET]
