"""Commands that write without a plan. All but a move and an import become manual changes."""

import re
from typing import Any

from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.shared.diffs import state_diff
from backout.compensations.terraform import moves
from backout.compensations.terraform.arguments import TerraformCommand
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.location import StateLocation, change_id
from backout.compensations.terraform.masking import HIDDEN, Mask
from backout.compensations.terraform.state import State
from backout.model.change import Finding

ON_STATE = frozenset(
    {"import", "taint", "untaint", "refresh"}
    | {f"state {verb}" for verb in ("mv", "move", "rm", "remove", "push", "replace-provider")}
)
"""These change nothing unless they change the state."""

_READDRESS = ("import", "state mv", "state move")
_READS = frozenset(
    {"", "plan", "show", "output", "validate", "fmt", "graph", "console", "version", "providers"}
    | {"get", "login", "logout", "metadata", "modules", "query", "help"}
    | {"state", "state list", "state ls", "state show", "state pull", "state identities"}
    | {"workspace", "workspace list", "workspace show", "workspace select"}
)
_WHY = {
    "force-unlock": "Whoever held the lock may still be writing the state.",
    "test": "Tests create real resources, and leave them behind if their cleanup fails.",
    "init": "It copied the state to another backend.",
}


def only_reads(args: TerraformCommand) -> bool:
    if args.on("help") or args.on("h") or args.on("dry-run") or args.command.endswith("-help"):
        return True
    if {"-help", "--help", "-h", "-version", "--version", "-v"} & set(args.leading):
        return True
    if args.command == "init":
        return not (args.on("migrate-state") or args.on("force-copy"))
    return args.command in _READS and not args.on("or-create")


def summary(tool: str, args: TerraformCommand) -> str:
    """An import's id is left out: for some resources it is the secret itself."""
    return " ".join([tool, args.command, *args.words[: 1 if args.command == "import" else 4]])


def gate(tool: str, args: TerraformCommand) -> str | None:
    if args.command in ("state push", "workspace delete") and args.on("force"):
        return f"{tool} {args.command} -force discards a state, and may orphan its resources"
    return None


def way_back(location: StateLocation, args: TerraformCommand) -> str | None:
    command, operands = args.command, args.words
    if command in ("state mv", "state move") and not args.value("state-out"):
        return location.by_hand("state mv", operands[::-1])
    if command == "state replace-provider":
        return location.by_hand(command, operands[::-1])
    if command == "import":
        return location.by_hand("state rm", operands[:1])
    if command in ("taint", "untaint"):
        return location.by_hand("untaint" if command == "taint" else "taint", operands)
    if command == "workspace new":
        return location.by_hand("workspace delete", operands[:1])
    return None


def findings(
    location: StateLocation,
    saved: dict[str, Any],
    label: str,
    states: tuple[State, State] | None,
    context: Context,
) -> list[Finding]:
    command, back = saved["command"], saved["back"] or None
    if states is None:
        return [manual(label, _WHY.get(command, "Backout has no inverse for it."), command=back)]
    before, after = states
    if before == after or (command == "refresh" and before.instances == after.instances):
        return []
    # A state command has no plan to copy the configuration from, so its undo runs in the folder.
    unsaved = context.blobs.put_json(Configuration().model_dump())
    target = location.target(before.lineage or after.lineage, context, configuration=unsaved)
    if back and command in _READDRESS and (origins := _origins(before, after, saved)):
        return moves.findings(location, target, origins, after, location.module_folders())
    mask = Mask([], states)
    changed = [
        address
        for address in {**before.instances, **after.instances}
        if before.instances.get(address) != after.instances.get(address)
    ]
    old, new = (
        {a: mask.values(a, state.instances[a].values) for a in changed if a in state.instances}
        for state in states
    )
    kept = {"state": saved["state"]}
    if command not in ("state rm", "state remove"):
        why = "It changed the state, not the resources."
        details = state_diff("state", old, new)
        return [manual(label, why, command=back, target=target, details=details, data=kept)]
    found = []
    for address, values in old.items():
        known = values.get("id") not in (None, "none", HIDDEN)
        finding = manual(
            f"forgot {address}",
            "It still exists, but Terraform no longer manages it. Import it again.",
            command=location.by_hand("import", [address, str(values["id"])]) if known else None,
            change_id=change_id(address, before.lineage),
            target=target,
            details=state_diff(address, values, None),
            data={**kept, "forgotten": True},
        )
        found.append(finding)
    return found


def _origins(before: State, after: State, saved: dict[str, Any]) -> moves.Origins:
    """What the command named, and the states bear out. Empty unless that is all that changed."""
    named = saved.get("addresses", [])
    gone, come = (
        one.instances.keys() - other.instances for one, other in ((before, after), (after, before))
    )
    if saved["command"] == "import":
        return dict.fromkeys(come) if come == {*named} and not gone else {}
    if len(named) != 2:
        return {}
    source = re.compile(rf"^{re.escape(named[0])}(?=$|[.\[])")
    origins: moves.Origins = {source.sub(lambda _: named[1], each): each for each in gone}
    return origins if origins.keys() == come else {}
