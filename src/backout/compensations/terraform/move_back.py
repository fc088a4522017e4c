"""Undoing moves and imports: one write of the state, and only if the files go back too."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.manual import manual
from backout.compensations.shared.drift import judge_drift
from backout.compensations.shared.waiting import past_a_cancel
from backout.compensations.terraform.adapter import TerraformProgram
from backout.compensations.terraform.blocks import dangling, declaration
from backout.compensations.terraform.configuration import Configuration
from backout.compensations.terraform.location import StateLocation, change_id
from backout.compensations.terraform.moves import MOVED, Origins, composed, described
from backout.compensations.terraform.runner import LOCK_TIMEOUT, runner_for
from backout.compensations.terraform.sources import after_the_rollback, before_the_task, files_with
from backout.compensations.terraform.state import (
    State,
    Values,
    address_of,
    identifying,
    parts_of,
    same_object,
    without_keys,
)
from backout.compensations.terraform.undo import TerraformCompensation, explained, pinned_state
from backout.model.change import Finding
from backout.model.errors import BackoutError, DependencyError, FirmConflict, HeldBack
from backout.model.text import listed


class MoveBack(TerraformCompensation):
    kind = MOVED

    def join(
        self, older: Finding, newer: Finding, context: Context, *, force: bool
    ) -> Finding | None:
        if older.kind != MOVED or not newer.target:
            return None
        both = {
            "origins": composed(older.data["origins"], newer.data["origins"]),
            "objects": older.data["objects"] | newer.data["objects"],
            "folders": sorted({*older.data["folders"], *newer.data["folders"]}),
        }
        return described(newer, both, StateLocation.of(newer.target, context))

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        assert change.target
        location = StateLocation.of(change.target, context)
        state = pinned_state(change.target, context)
        origins = _still_to_do(change, state)
        if not origins:
            return Reversal("already as it was", done=True)
        taken = [old for old in origins.values() if old in state.instances and old not in origins]
        if staying := [a for a in taken if change_id(a, state.lineage) not in context.selected]:
            raise FirmConflict(f"Another resource is now at {listed(staying)}. Move it away first.")
        now = {address: identifying(state.instances[address].values) for address in origins}
        others = {a: v for a, v in now.items() if not same_object(change.data["objects"][a], v)}
        problems = [f"{address} was replaced since the step" for address in others]
        override = judge_drift(problems, others, force=force)
        notes = [f"after {listed(taken)}"] if taken else []
        if mismatch := _mismatch(origins, change.data["folders"], location.folder, context):
            if not force:
                raise HeldBack(f"{mismatch}. It goes back only with the edits to its files")
            notes.append(f"force overrides this: {mismatch}")
        remaining = described(change, {"origins": origins, "objects": now}, location)
        redo = [_redo(remaining, location)]
        return override.reversal(remaining.reverse, *notes, redo=redo, data=(origins, state, taken))

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if taken := reversal.data[2]:
            raise DependencyError(f"Undo the creation of {listed(taken)} first.")

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> None:
        origins, checked, _ = reversal.data
        rewrite_state(change, checked, lambda state: _readdressed(state, origins), context)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        assert change.target
        origins, checked, _ = reversal.data
        with past_a_cancel():
            found = pinned_state(change.target, context).instances
        for new, old in origins.items():
            arrived = not old or (
                old in found and found[old].values == checked.instances[new].values
            )
            if not arrived or (new in found and new not in origins.values()):
                raise BackoutError(f"The undo was accepted, but the state still has {new}.")

    def diff(self, change: Finding, context: Context) -> str:
        origins: Origins = change.data["origins"]
        return "".join(f"-{old}\n+{new}\n" if old else f"+{new}\n" for new, old in origins.items())


def rewrite_state(
    change: Finding, checked: State, edit: Callable[[Values], Values], context: Context
) -> None:
    """Terraform takes the lock, and refuses the push if the state changed since the pull."""
    with _program(change, context) as program, context.scratch() as scratch:
        text = program.output_of("state pull")
        now = State.parse(text)
        if (now.instances, now.outputs) != (checked.instances, checked.outputs):
            raise DependencyError("The state changed while the undo was being checked.")
        (scratch / "state").write_text(
            json.dumps(edit(json.loads(text)) | {"serial": now.serial + 1})
        )
        program.output_of(
            "state push", "-no-color", str(scratch / "state"), lock_timeout=LOCK_TIMEOUT
        )


def _still_to_do(change: Finding, state: State) -> Origins:
    """What has gone back, or was destroyed since, is left out."""
    origins: Origins = {}
    for new, old in change.data["origins"].items():
        known = change.data["objects"][new]
        places = state.holding(new, known) if known else []
        if new in places or (new in state.instances and old not in places):
            origins[new] = old
        elif old and places and old not in places:
            raise FirmConflict(f"{new} has since been moved to {places[0]}. Move it back first.")
    return origins


def _mismatch(origins: Origins, folders: list[str], root: str, context: Context) -> str | None:
    """Why the files, as this rollback leaves them, would not match the earlier addresses."""
    planned = after_the_rollback(context)
    edited = before_the_task(folders, planned, context)
    then, first = files_with(planned), files_with({**planned, **edited})
    all_back = bool(edited) and all(then(folder) == first(folder) for folder in folders)
    for new, old in origins.items():
        if old and declaration(old, root, then) is None:
            return f"the configuration would not declare {old}, so Terraform would destroy it"
        # Which keys an expression gives, or what a fetched module declares, only a plan can tell.
        if declaration(new, root, then) is not None and (
            not all_back if old else declaration(new, root, first) is None
        ):
            return f"the configuration may still declare {new}"
        if users := dangling(new, root, then):
            return f"{listed(os.path.relpath(each, root) for each in users)} would still use {new}"
    return None


def _redo(change: Finding, location: StateLocation) -> Finding:
    origins: Origins = change.data["origins"]
    back: Origins = {old: new for new, old in origins.items() if old}
    objects = {old: change.data["objects"][new] for new, old in origins.items() if old}
    forgot = [new for new, old in origins.items() if not old]
    if not forgot:
        return described(change, {"origins": back, "objects": objects, "ties": {}}, location)
    moves = [f"Move {old} to {new} again." for old, new in back.items()]
    return manual(
        f"undid this: {change.label}",
        "What was imported still exists. Import it again.",
        *moves[:10],
        change_id=change.id,
        target=change.target,
        data={"origins": back, "forgot": forgot},
    )


@contextmanager
def _program(change: Finding, context: Context) -> Iterator[TerraformProgram]:
    """`state push` takes no -state option, so a local state is reached through a link."""
    assert change.target
    location = StateLocation.of(change.target, context)
    try:
        if location.state_file and location.local_state():
            with context.scratch() as folder:
                Path(folder, "terraform.tfstate").symlink_to(location.state_file)
                env = {k: v for k, v in context.env.items() if not k.startswith("TF_")}
                executable = context.program(location.program, location.tool)
                yield TerraformProgram(executable, folder, env, context)
        else:
            configuration = Configuration.load(change.target.source["configuration"], context)
            with runner_for(location, configuration, context) as runner:
                yield runner.program
    except BackoutError as error:
        raise explained(str(error), context) if type(error) is BackoutError else error from None


def _readdressed(state: dict[str, Any], origins: Origins) -> dict[str, Any]:
    resources: dict[tuple[str, str], dict[str, Any]] = {}
    for resource in state["resources"]:
        for instance in resource["instances"]:
            home, address = resource, address_of(resource, instance.get("index_key"))
            if resource["mode"] == "managed" and address in origins:
                if (old := origins[address]) is None:
                    continue
                home, instance = _placed(resource, instance, old)
            key = home["mode"], address_of(home, None)
            resources.setdefault(key, {**home, "instances": []})["instances"].append(instance)
    left = {without_keys(address) for mode, address in resources if mode == "managed"}
    for instance in (each for resource in resources.values() for each in resource["instances"]):
        if "dependencies" in instance:
            instance["dependencies"] = _renamed(instance["dependencies"], origins, left)
    return {**state, "resources": list(resources.values())}


def _placed(
    resource: dict[str, Any], instance: dict[str, Any], address: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    *modules, ((_, _, name), key) = parts_of(address)
    path = [address_of({"type": "module", "name": block[1]}, each) for block, each in modules]
    home = {k: v for k, v in resource.items() if k not in ("module", "each")} | {"name": name}
    placed = {k: v for k, v in instance.items() if k != "index_key"}
    return (
        home | ({"module": ".".join(path)} if path else {}),
        placed | ({} if key is None else {"index_key": key}),
    )


def _renamed(dependencies: Sequence[str], origins: Origins, left: set[str]) -> list[str]:
    moves = [(without_keys(new), old and without_keys(old)) for new, old in origins.items()]
    gone = {new for new, _ in moves} - left
    earlier = {old for new, old in moves if old and new in dependencies}
    return sorted({*dependencies} - gone | earlier)
