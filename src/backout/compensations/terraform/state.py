"""The resources in a state, and how their values compare."""

import json
import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from pydantic import Field

from backout.model.base import Payload
from backout.model.errors import BackoutError

Values = dict[str, Any]

_IDENTIFYING = (
    *("id", "arn", "unique_id", "self_link", "result"),
    *("create_date", "created_date", "creation_timestamp"),
)
_KEY = r'\d+|"(?:[^"\\]|\\.)*"'
_PART = re.compile(rf"([^.\[]+)\.([^.\[]+)(?:\[({_KEY})\])?\.?")


class Instance(Payload):
    """One managed resource at one address."""

    resource: str
    """Its address with no instance keys, which is how dependencies name it."""
    provider: str
    values: Values
    sensitive: list[list[str]] = Field(default_factory=list)
    """Paths of names to what is sensitive. A path stops at a list, whose order may change."""
    dependencies: list[str] = Field(default_factory=list)
    tainted: bool = False


class State(Payload):
    lineage: str = ""
    serial: int = 0
    instances: dict[str, Instance] = Field(default_factory=dict)
    outputs: dict[str, Values] = Field(default_factory=dict)
    """Each with its type, as the state has it."""

    @classmethod
    def parse(cls, text: str) -> "State":
        try:
            raw: Any = json.loads(text) if text.strip() else {"version": 4}
        except ValueError as error:
            raise BackoutError(f"The Terraform state is not valid JSON: {error}.") from None
        if raw.get("version") != 4:
            raise BackoutError("The Terraform state is not in format 4, which Backout reads.")
        instances = {
            address_of(resource, each.get("index_key")): Instance(
                resource=without_keys(address_of(resource, None)),
                provider=resource["provider"].split('"]')[0].rpartition("/")[2],
                values=plain(each.get("attributes")),
                sensitive=[_names(path) for path in each.get("sensitive_attributes") or []],
                dependencies=each.get("dependencies") or [],
                tainted=each.get("status") == "tainted",
            )
            for resource in raw.get("resources") or []
            for each in resource["instances"]
            if resource["mode"] == "managed" and not each.get("deposed")
        }
        return cls(
            lineage=raw.get("lineage", ""),
            serial=raw.get("serial", 0),
            instances=instances,
            outputs=raw.get("outputs") or {},
        )

    def holding(self, address: str, values: Values) -> list[str]:
        """The addresses that hold the object which had this address and these values."""
        return [
            each
            for each, instance in self.instances.items()
            if instance.resource.split(".")[-2] == type_of(address)
            and same_object(values, instance.values)
        ]


def parts_of(address: str) -> list[tuple[tuple[str, ...], int | str | None]]:
    """The type and labels of each block that leads to an address, with its instance's key."""
    return [
        (
            ("module", name) if kind == "module" else ("resource", kind, name),
            json.loads(key.replace("$${", "${").replace("%%{", "%{")) if key else None,
        )
        for kind, name, key in _PART.findall(address)
    ]


def type_of(address: str) -> str:
    return without_keys(address).split(".")[-2]


def without_keys(address: str) -> str:
    return re.sub(rf"\[(?:{_KEY})\]", "", address)


def plain(values: Values | None) -> Values:
    """A state wraps a value of dynamic type together with its type, and a plan does not."""
    return {
        name: value["value"] if isinstance(value, dict) and {*value} == {"type", "value"} else value
        for name, value in (values or {}).items()
    }


def differing(one: Values, other: Values, names: Iterable[str] | None = None) -> list[str]:
    """The attributes, of `names` or else of all, whose values differ."""
    names = {*one, *other} if names is None else names
    return sorted(name for name in names if _normal(one.get(name)) != _normal(other.get(name)))


def identifying(values: Values) -> Values:
    """All that `same_object` looks at."""
    return {name: values[name] for name in (*_IDENTIFYING, "metadata") if values.get(name)}


def same_object(one: Values, other: Values) -> bool:
    """False if one address held two different objects, as far as their attributes tell."""
    known = [name for name in _IDENTIFYING if one.get(name) and other.get(name)]
    return not differing(one, other, known) and _uid(one) == _uid(other)


def _names(path: list[dict[str, Any]]) -> list[str]:
    keys = (step["value"]["value"] if step["type"] == "index" else step["value"] for step in path)
    return list(takewhile(lambda key: isinstance(key, str), keys))


def _uid(values: Values) -> Any:
    metadata = values.get("metadata")
    first = metadata[0] if isinstance(metadata, list) and metadata else None
    return first.get("uid") if isinstance(first, dict) else None


def _normal(value: Any) -> Any:
    """A refresh turns nulls into empty values, and reformats the JSON inside strings."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            return ("json", json.loads(value))
        except ValueError:
            return value
    if isinstance(value, dict):
        value = {k: v for k, item in value.items() if (v := _normal(item)) is not None}
    elif isinstance(value, list):
        value = [_normal(item) for item in value]
    return value or None


def address_of(resource: dict[str, Any], key: int | str | None) -> str:
    name = ".".join(filter(None, (resource.get("module"), resource["type"], resource["name"])))
    if key is None:
        return name
    return (
        f"{name}[{json.dumps(key, ensure_ascii=False).replace('${', '$${').replace('%{', '%%{')}]"
    )
