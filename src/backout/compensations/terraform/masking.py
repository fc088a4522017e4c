"""Showing a resource's values without its secrets."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from backout.compensations.shared.masking import Names, leaves, mask_text, mask_values
from backout.compensations.terraform.plan import TerraformPlan
from backout.compensations.terraform.state import State, Values
from backout.model.text import is_secret_variable, redact, shorten

HIDDEN = "(sensitive value)"


class Mask:
    """Hides by value as well as by Terraform's marks, which copies of a value can lack."""

    def __init__(self, plans: Iterable[TerraformPlan], states: Iterable[State]) -> None:
        self.marked: dict[str, list[list[str]]] = {}
        self.secrets: set[str] = set()
        for plan in plans:
            for name, value in plan.variables.items():
                if name in plan.sensitive_variables or is_secret_variable(name, ""):
                    self.secrets.update(_texts(value))
            for address, planned in plan.resources.items():
                self._mark(address, planned.sensitive, planned.before)
                self._mark(address, planned.sensitive, planned.after)
        for state in states:
            for address, instance in state.instances.items():
                self._mark(address, instance.sensitive, instance.values)

    def values(self, address: str, values: Values) -> Values:
        paths = self.marked.get(address, [])
        return {
            name: self.value(name, _hidden(value, _under(name, paths)))
            for name, value in values.items()
        }

    def value(self, name: str, value: Any) -> Any:
        return mask_values(value, self._shown, (name,), self.text)

    def _shown(self, names: Names, value: Any) -> Any:
        if value in (None, "") or isinstance(value, bool):
            return value
        # A bare `key` is nearly always an object's or a tag's name.
        named = names[-1] != "key" and is_secret_variable(names[-1], "")
        text = str(value)
        return HIDDEN if named or text in self.secrets or self.text(text) != text else value

    def text(self, text: str) -> str:
        return redact(mask_text(text, self.secrets, 4, HIDDEN))

    def lines(self, address: str, old: Values, new: Values, names: list[str]) -> list[str]:
        """`size: 1 → 2` for each attribute, short enough for a plan."""
        sides = [
            self.values(address, {name: side.get(name) for name in names}) for side in (old, new)
        ]
        shown = [
            f"{name}: "
            + " → ".join(shorten(json.dumps(side[name], ensure_ascii=False), 120) for side in sides)
            for name in names[:10]
        ]
        return shown + ([f"and {len(names) - 10} more: see backout diff"] if names[10:] else [])

    def _mark(self, address: str, paths: list[list[str]], values: Values) -> None:
        self.marked.setdefault(address, []).extend(paths)
        for path in paths:
            value: Any = values
            for name in path:
                value = value.get(name) if isinstance(value, dict) else value
            self.secrets.update(_texts(value))


def _under(name: str, paths: list[list[str]]) -> list[list[str]]:
    return [path[1:] for path in paths if path[:1] in ([name], [])]


def _hidden(value: Any, paths: list[list[str]]) -> Any:
    if not paths or value is None:
        return value
    if [] in paths or not isinstance(value, dict):
        return HIDDEN
    return {name: _hidden(item, _under(name, paths)) for name, item in value.items()}


def _texts(value: Any) -> Iterator[str]:
    return (str(each) for each in leaves(value) if not isinstance(each, bool | None))
