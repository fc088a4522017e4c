"""What a saved plan would do, from `show -json`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from backout.compensations.terraform.adapter import TerraformProgram
from backout.compensations.terraform.state import Values, plain, without_keys
from backout.model.base import Payload


class PlannedResource(Payload):
    """What will happen at one address."""

    action: str
    """`create`, `update`, `delete`, `replace`, `forget` or `no-op`."""
    before: Values = Field(default_factory=dict)
    """As the provider read it while planning."""
    after: Values = Field(default_factory=dict)
    unknown: list[str] = Field(default_factory=list)
    watched: list[str] = Field(default_factory=list)
    """The attributes that the configuration decides. The others may change by themselves."""
    sensitive: list[list[str]] = Field(default_factory=list)
    moved_from: str | None = None
    imported: bool = False


class TerraformPlan(Payload):
    resources: dict[str, PlannedResource] = Field(default_factory=dict)
    deposed: list[str] = Field(default_factory=list)
    """Addresses that lose an object left over from an earlier replacement."""
    variables: Values = Field(default_factory=dict)
    sensitive_variables: list[str] = Field(default_factory=list)
    defaults: Values = Field(default_factory=dict)
    changes_outputs: bool = False
    drifted: bool = False
    invokes: list[str] = Field(default_factory=list)

    @classmethod
    def read(cls, program: TerraformProgram, file: Path) -> "TerraformPlan":
        raw = json.loads(program.output_of("show", "-json", str(file)))
        root = raw.get("configuration", {}).get("root_module", {})
        configured = dict(_configured(root, ""))
        managed = [each for each in raw.get("resource_changes") or [] if each["mode"] == "managed"]
        declared = root.get("variables", {})
        return cls(
            resources={
                each["address"]: _planned(each, configured.get(without_keys(each["address"]), []))
                for each in managed
                if not each.get("deposed")
            },
            deposed=[each["address"] for each in managed if each.get("deposed")],
            variables={
                name: given.get("value")
                for name, given in (raw.get("variables") or {}).items()
                if not declared.get(name, {}).get("ephemeral")
            },
            sensitive_variables=[name for name, each in declared.items() if each.get("sensitive")],
            defaults={
                name: each["default"] for name, each in declared.items() if "default" in each
            },
            changes_outputs=any(
                each["actions"] != ["no-op"] for each in (raw.get("output_changes") or {}).values()
            ),
            drifted=bool(raw.get("resource_drift")),
            invokes=[each["address"] for each in raw.get("action_invocations") or []],
        )

    def doing(self, *actions: str) -> list[str]:
        return [address for address, each in self.resources.items() if each.action in actions]

    @property
    def touched(self) -> list[str]:
        return [
            address
            for address, each in self.resources.items()
            if each.action != "no-op" or each.moved_from or each.imported
        ]


def _planned(raw: dict[str, Any], configured: list[str]) -> PlannedResource:
    change = raw["change"]
    actions, after = change["actions"], plain(change.get("after"))
    unknown = sorted({name for path in _marked(change.get("after_unknown")) for name in path[:1]})
    return PlannedResource(
        action=actions[0] if len(actions) == 1 else "replace",
        before=plain(change.get("before")),
        after=after,
        unknown=unknown,
        watched=sorted({*after} - {*unknown} | {*configured}),
        sensitive=_marked(change.get("before_sensitive")) + _marked(change.get("after_sensitive")),
        moved_from=raw.get("previous_address"),
        imported="importing" in change,
    )


def _marked(marks: Any) -> list[list[str]]:
    """The paths of names that lead to `true`, or to a list that holds one."""
    if isinstance(marks, dict):
        return [[name, *path] for name, inner in marks.items() for path in _marked(inner)]
    return [[]] if marks is True or (isinstance(marks, list) and any(map(_marked, marks))) else []


def _configured(module: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[str]]]:
    for resource in module.get("resources", []):
        yield prefix + resource["address"], list(resource.get("expressions", {}))
    for name, call in module.get("module_calls", {}).items():
        yield from _configured(call.get("module", {}), f"{prefix}module.{name}.")
