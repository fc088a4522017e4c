"""Works out how to read, add and remove the tags of a thing that has no row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from backout.compensations.aws.account import members_of, required_of, service_model
from backout.compensations.aws.parts import pairs
from backout.compensations.aws.readers import Reader
from backout.compensations.aws.resource import ApiCall, Thing, call
from backout.compensations.aws.spelling import texts
from backout.compensations.aws.states import State, differences, entry
from backout.compensations.aws.updates import Json, Update

_TRIOS = (
    (r"Tag(\w+)", r"Untag(\w+)", "Tag{}", "Untag{}"),
    (r"AddTagsTo(\w+)", r"RemoveTagsFrom(\w+)", "AddTagsTo{}", "RemoveTagsFrom{}"),
    ("AddTags()", "RemoveTags()", "AddTags", "RemoveTags"),
    ("AddTags()", "DeleteTags()", "AddTags", "DeleteTags"),
    ("CreateTags()", "DeleteTags()", "CreateTags", "DeleteTags"),
)
_LISTS = ("ListTagsFor{}", "List{}Tags", "ListTagsOf{}", "ListTags", "GetTags", "DescribeTags")


@dataclass(frozen=True, kw_only=True)
class Tags(Update):
    form: str = "tags"
    add: list[str]
    """The operation, its parameter for the tags, and a tag's two members unless that is a map."""
    remove: list[str]

    @property
    def subject(self) -> str:
        return "Resource"

    @property
    def noun(self) -> str:
        return f"tags of {self.service} resource"

    def state(self, response: Json | None) -> State | None:
        return None if response is None else pairs(_tags_in(response))

    def calls(self, thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        gone, changed = differences(now, wanted)
        if gone:
            yield call(self.remove[0], **thing.key, **{self.remove[1]: gone})
        if changed:
            operation, name, *members = self.add
            listed = [dict(zip(members, pair, strict=False)) for pair in changed.items()]
            yield call(operation, **thing.key, **{name: listed if members else changed})

    def has_arrived(self, params: Json, before: Json, after: Json) -> bool:
        now = pairs(_tags_in(after))
        if self.operation == self.add[0]:
            return pairs(params.get(self.add[1])).items() <= now.items()
        return not now.keys() & set(map(entry, params.get(self.remove[1], ())))


def tags_for(service: str, operation: str, params: Json) -> Tags | None:
    operations = set(service_model(service).operation_names)
    for adds, removes, *templates in _TRIOS:
        if found := re.fullmatch(adds, operation) or re.fullmatch(removes, operation):
            add, remove = (each.format(found[1]) for each in templates)
            lists = (each.format(found[1] or "Resource") for each in _LISTS)
            read = next((each for each in lists if each in operations), None)
            if read and {add, remove} <= operations:
                return _recipe(service, operation, params, add, remove, read)
    return None


def _recipe(
    service: str, operation: str, params: Json, add: str, remove: str, read: str
) -> Tags | None:
    adding, removing = members_of(service, add), members_of(service, remove)
    tags, names = (
        next((n for n, shape in shapes.items() if "tag" in n.lower() and _is_many(shape)), "")
        for shapes in (adding, removing)
    )
    key = sorted(params.keys() - {tags, names})
    if not (tags and names and key) or not set(key) <= adding.keys() & removing.keys():
        return None
    if any(len(texts(params[name])) != 1 for name in key):
        return None
    members = []
    if adding[tags].type_name == "list":
        pair = getattr(adding[tags].member, "members", {})
        members = [n for word in ("key", "value") for n in pair if n.lower().endswith(word)]
        if not len(members) == len(pair) == 2:
            return None
    if removing[names].type_name != "list" or removing[names].member.type_name != "string":
        return None
    asked = {name.lower(): name for name in members_of(service, read)}
    takes = {asked[name.lower()]: name for name in key if name.lower() in asked}
    needed = required_of(service, read)
    if not takes and len(key) == len(needed) == 1:
        takes = {needed[0]: key[0]}
    if len(takes) != len(key) or not set(needed) <= takes.keys():
        return None
    return Tags(
        service=service,
        operation=operation,
        reader=vars(Reader(read, takes)),
        key=key,
        add=[add, tags, *members],
        remove=[remove, names],
    )


def _is_many(shape: Any) -> bool:
    return shape.type_name in ("list", "map")


def _tags_in(response: Json) -> Any:
    """Some services wrap them in a description of the thing."""
    found = next(
        (v for n, v in response.items() if "tag" in n.lower() and isinstance(v, list | dict)), None
    )
    inner = found[0] if isinstance(found, list) and len(found) == 1 else found
    wraps = isinstance(inner, dict) and any(isinstance(v, list | dict) for v in inner.values())
    return _tags_in(inner) if wraps and isinstance(inner, dict) else found
