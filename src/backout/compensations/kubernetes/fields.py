"""The fields in which two states of an object differ, and putting just those back."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from backout.compensations.kubernetes.objects import LAST_APPLIED, Json
from backout.compensations.shared.arguments import word_set

ABSENT: Any = object()
Segment = str | tuple[str, Any]
"""A map's key, or a list item's identifying field and its value."""
Path = tuple[Segment, ...]

_ITEM_KEYS = ("mountPath", "containerPort", "name", "port", "uid", "key", "ip", "type")
_BAGS = word_set(
    "labels annotations data binaryData nodeSelector resources limits requests metadata "
    "env volumes volumeMounts taints tolerations subjects imagePullSecrets"
)
"""Their entries stand alone, so having none of them and having an empty one are the same."""


class FieldEdit(NamedTuple):
    path: Path
    old: Any
    new: Any

    @property
    def name(self) -> str:
        """`spec.template.spec.containers[web].image`."""
        parts = (f".{part}" if isinstance(part, str) else f"[{part[1]}]" for part in self.path)
        return "".join(parts).lstrip(".")

    @property
    def bookkeeping(self) -> bool:
        return self.path[-1] == LAST_APPLIED

    def seen_in(self, live: Json) -> list[Any]:
        """The field with its live value, if it has one, for a forced undo to bind."""
        value = at(live, self.path)
        return [self.path] if value is ABSENT else [self.path, value]


def edits(old: Any, new: Any, path: Path = ()) -> Iterator[FieldEdit]:
    if old == new:
        return
    left, right = old, new
    if path and path[-1] in _BAGS:
        left = type(new)() if old is ABSENT and isinstance(new, dict | list) else old
        right = type(old)() if new is ABSENT and isinstance(old, dict | list) else new
    if isinstance(left, dict) and isinstance(right, dict):
        for name in {**left, **right}:
            yield from edits(left.get(name, ABSENT), right.get(name, ABSENT), (*path, name))
    elif isinstance(left, list) and isinstance(right, list) and (key := _item_key(left, right)):
        for value in dict.fromkeys(item[key] for item in left + right):
            part = (key, value)
            yield from edits(_child(left, part), _child(right, part), (*path, part))
    else:
        yield FieldEdit(path, old, new)


def at(state: Any, path: Path) -> Any:
    for part in path:
        state = _child(state, part)
    return state


def clashes(edit: FieldEdit, live: Json) -> bool:
    """Whether someone has since given the field a third value, or removed what held it."""
    now = at(live, edit.path)
    if now == edit.old:
        return False
    holders = (edit.path[:end] for end in range(1, len(edit.path)))
    return bool(now != edit.new) or any(
        at(live, holder) is ABSENT and holder[-1] not in _BAGS for holder in holders
    )


def put_back(live: Json, before: Json, chosen: Iterable[FieldEdit]) -> Json:
    """A copy of `live` in which the chosen fields are as in `before`."""
    result = deepcopy(live)
    for edit in chosen:
        _restore(result, before, edit.path)
    return result


def merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch from one state to another. It names removed keys, with null."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(name), dict):
            if inner := merge_patch(old[name], value):
                patch[name] = inner
        elif old.get(name, ABSENT) != value:
            patch[name] = value
    for name in old.keys() - new.keys():
        if name in _BAGS and isinstance(old[name], dict) and old[name]:
            # Entry by entry, so that the patch leaves alone what others add to the map.
            patch[name] = merge_patch(old[name], {})
    return patch


def _item_key(left: list[Any], right: list[Any]) -> str | None:
    """The field that tells the items apart. A list that was reordered is one value."""
    for key in _ITEM_KEYS:
        if all(isinstance(i, dict) and isinstance(i.get(key), str | int) for i in left + right):
            old, new = ([item[key] for item in items] for items in (left, right))
            if len(set(old)) == len(old) and len(set(new)) == len(new):
                in_order = [v for v in old if v in new] == [v for v in new if v in old]
                return key if in_order else None
    return None


def _child(holder: Any, part: Segment) -> Any:
    if isinstance(part, str):
        return holder.get(part, ABSENT) if isinstance(holder, dict) else ABSENT
    items = holder if isinstance(holder, list) else []
    return next((i for i in items if isinstance(i, dict) and i.get(part[0]) == part[1]), ABSENT)


def _restore(holder: Any, model: Any, path: Path) -> None:
    part, deeper = path[0], path[1:]
    now, wanted = _child(holder, part), _child(model, part)
    if deeper and now is ABSENT and part in _BAGS and wanted is not ABSENT:
        now = holder[part] = type(wanted)()
    if deeper and isinstance(now, dict if isinstance(deeper[0], str) else list):
        _restore(now, wanted, deeper)
        if now or wanted is not ABSENT:
            return
    elif deeper and at(model, path) is ABSENT:
        return
    if isinstance(part, str):
        if wanted is ABSENT:
            holder.pop(part, None)
        else:
            holder[part] = deepcopy(wanted)
    elif now is not ABSENT:
        index = holder.index(now)
        holder[index : index + 1] = [] if wanted is ABSENT else [deepcopy(wanted)]
    elif wanted is not ABSENT:
        holder.insert(model.index(wanted), deepcopy(wanted))
