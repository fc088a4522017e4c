"""Moves and imports. They change only addresses in the state, which must match the files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from backout.compensations.context import Context
from backout.compensations.files.record import file_id
from backout.compensations.manual import manual
from backout.compensations.terraform.configuration import SUFFIXES
from backout.compensations.terraform.location import StateLocation
from backout.compensations.terraform.state import State, identifying, type_of
from backout.model.change import Finding, Target, Ties
from backout.model.text import listed, one_line, shorten

MOVED = "terraform:move"
FILES = (*SUFFIXES, ".tfvars", ".tfvars.json")

Origins = dict[str, str | None]
"""For each address, the one that its resource had before. None if it was imported."""


def moves_id(folder: str) -> str:
    """All of one root module have one id, since they go back with the same files."""
    return f"terraform:addresses:{one_line(folder)}"


def findings(
    location: StateLocation, target: Target, origins: Origins, after: State, modules: Sequence[str]
) -> list[Finding]:
    """One for all, so that they go back together."""
    if not origins:
        return []
    folders = {os.path.normpath(os.path.join(location.folder, each)) for each in (".", *modules)}
    own = sorted(each for each in folders if not Path(each).is_relative_to(location.data_dir))
    objects = {address: identifying(after.instances[address].values) for address in origins}
    data = {"origins": origins, "objects": objects, "folders": own}
    if any(old and type_of(old) != type_of(new) for new, old in origins.items()):
        why = "A provider converted a resource to another type, and nothing converts it back."
        found = manual(
            _label(origins), why, change_id=moves_id(location.folder), target=target, data=data
        )
    else:
        blank = Finding(
            kind=MOVED,
            id=moves_id(location.folder),
            effect="update",
            label="",
            reverse="",
            reversibility="exact",
            target=target,
        )
        found = described(blank, data, location)
    return [found.tied(Ties(uses=tuple(file_id(path) for each in own for path in files_in(each))))]


def described(change: Finding, data: Mapping[str, object], location: StateLocation) -> Finding:
    """The change with more data, and the words for its `origins`."""
    merged = {**change.data, **data}
    origins: Origins = merged["origins"]
    steps = [
        f"move {new} back to {old}" if old else f"forget {new}, which goes on existing"
        for new, old in origins.items()
    ]
    commands = [
        location.by_hand("state mv", [new, old]) if old else location.by_hand("state rm", [new])
        for new, old in origins.items()
    ]
    in_any_order = len(commands) <= 10 and origins.keys().isdisjoint(origins.values())
    return change.model_copy(
        update={
            "label": _label(origins),
            "reverse": shorten(listed(steps, 3), 300),
            "manual_command": " && ".join(commands) if commands and in_any_order else None,
            "data": merged,
        }
    )


def composed(older: Origins, newer: Origins) -> Origins:
    both = {new: old for new, old in older.items() if new not in newer.values()}
    both |= {new: older.get(old, old) if old else None for new, old in newer.items()}
    return {new: old for new, old in both.items() if new != old}


def standing(changes: Iterable[Finding]) -> Origins:
    """What these leave in all, oldest first. The records of their undos are among them."""
    origins: Origins = {}
    for change in changes:
        left = {a: old for a, old in origins.items() if a not in change.data.get("forgot", ())}
        origins = composed(left, change.data.get("origins", {}))
    return origins


def vacated(changes: Iterable[Finding]) -> set[str]:
    """The addresses that these filled and then left again, as an undo does. Oldest first."""
    filled: set[str] = set()
    left: set[str] = set()
    for change in changes:
        origins: Origins = change.data.get("origins", {})
        left |= filled & {*origins.values(), *change.data.get("forgot", ())}
        left -= origins.keys()
        filled |= origins.keys()
    return left


def moved_by_selected(location: StateLocation, lineage: str, context: Context) -> dict[str, str]:
    """Where the resources are now that this rollback is to move back, by their old addresses."""
    chosen = [each.change for each in reversed(context.chosen(moves_id(location.folder)))]
    ours = (each for each in chosen if each.target and each.target.identity["lineage"] == lineage)
    return {old: new for new, old in standing(ours).items() if old}


def files_in(folder: str) -> Iterator[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return (os.path.join(folder, name) for name in sorted(names) if name.endswith(FILES))


def _label(origins: Origins) -> str:
    acts = [f"moved {old} to {new}" if old else f"imported {new}" for new, old in origins.items()]
    return shorten(listed(acts, 3), 300)
