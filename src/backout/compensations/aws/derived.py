"""Works out a row from botocore's model of a service that has no curated one.

`create-x` is undone by `delete-x` only if a read before the call did not show the thing and the
same read afterwards does. `put-x` is undone from what `get-x` gave before. Parameters are matched
by name alone, and whatever does not fit has no recipe.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from botocore import xform_name
from botocore.exceptions import ClientError

from backout.compensations.aws.account import Account, members_of, required_of, service_model
from backout.compensations.aws.resource import Key, Resource, Thing, private
from backout.compensations.aws.states import DELETING, State
from backout.compensations.shared.masking import strings_in

REMARK = "Derived from AWS's model of the API, not curated: check what it will do."

_VERB = re.compile("(Create|Put|Delete)([A-Z].*)")
_GONE = re.compile(r"not ?found|not exist|cannot be found|no such", re.I)
_TOKEN = re.compile("token|DryRun|^Tags?$", re.I)


@dataclass(frozen=True)
class Recipe:
    """Stored with the change, so that a later botocore undoes it in the same way."""

    service: str
    noun: str
    key: list[str]
    """The parameters of the delete."""
    reader: str
    reader_params: dict[str, str] | None
    """The key's name for each parameter of the reader. None if the reader lists all things."""
    watched: list[str] = field(default_factory=list)
    """What the call set. A create has drifted if one differs; a put is restored from them."""
    put: bool = False
    deletable: bool = True

    def resource(self) -> Resource:
        words = xform_name(self.noun, " ")
        return Resource(
            name="derived",
            noun=words if words.startswith(self.service) else f"{self.service} {words}",
            service=self.service,
            key=tuple(self.key),
            title=lambda key: "/".join(map(str, key.values())) or "(account setting)",
            namespace=f"{self.service}-{xform_name(self.noun, '-')}",
            read=self._read,
            create=(lambda t, s: [private(t.api(f"Put{self.noun}", **s))]) if self.put else None,
            delete=lambda thing, _state: [thing.api(f"Delete{self.noun}")],
            lost="" if self.put else "Backout cannot create it again.",
            remark=REMARK + ("" if self.put else " Whatever it holds is deleted with it."),
            secret=True,
            patience=30 if self.put else 1200,
        )

    def everything(self, account: Account) -> list[str]:
        """Every word in the list of all such things."""
        return sorted(set(strings_in(account.get(self.reader, "[@]"))))

    def _read(self, thing: Thing) -> State | None:
        if self.reader_params is None:
            found = _entry_with(thing.account.get(self.reader, "[@]"), thing.first)
        else:
            params = {name: thing.key[own] for name, own in self.reader_params.items()}
            try:
                found = thing.account.get(self.reader, **params)
            except ClientError as error:
                if not _GONE.search(str(error)):
                    raise
                found = None
        if found is None:
            return None
        if self.put:
            return {name: found[name] for name in self.watched if name in found} or None
        described = _flattened(found)
        statuses = {
            value.lower()
            for name, value in described.items()
            if isinstance(value, str) and name in ("status", "state", f"{self.noun}status".lower())
        }
        if statuses & {"deleted", "terminated"}:
            return None
        if statuses & {"deleting", "pending_deletion"}:
            return DELETING
        return {name: described[name.lower()] for name in self.watched if name.lower() in described}


def recipe_for(service: str, operation: str, params: Mapping[str, Any]) -> Recipe | None:
    """How to undo a create or a put, if the model says."""
    verb = _VERB.fullmatch(operation)
    if verb and verb[1] == "Create":
        return _for_create(service, verb[2], params)
    return _for_put(service, verb[2], params) if verb and verb[1] == "Put" else None


def key_from(recipe: Recipe, *sources: Mapping[str, Any]) -> Key | None:
    """The delete's parameters, from the call's own or from its response."""
    key = {}
    for name in recipe.key:
        found = (_lookup(_flattened(each), name, recipe.noun) for each in sources)
        key[name] = next((value for value in found if isinstance(value, str)), None)
    return None if None in key.values() else key


def deleted_id(account: Account, operation: str, params: Mapping[str, Any]) -> str | None:
    """The id that the change would have which created the thing that this call deletes."""
    verb, service = _VERB.fullmatch(operation), account.place.service
    if not verb or operation not in service_model(service).operation_names:
        return None
    names = required_of(service, operation) or sorted(params)
    recipe = Recipe(service, verb[2], names, reader="", reader_params=None)
    return recipe.resource().id_of(account, {name: params.get(name) for name in names})


def _for_create(service: str, noun: str, params: Mapping[str, Any]) -> Recipe | None:
    operations = service_model(service).operation_names
    if f"Delete{noun}" not in operations:
        return None
    taken = members_of(service, f"Delete{noun}")
    key = (
        required_of(service, f"Delete{noun}")
        or [name for name in taken if name.lower() in (f"{noun}name".lower(), f"{noun}id".lower())][
            :1
        ]
    )
    if not key or any(taken[name].type_name != "string" for name in key):
        return None
    # A delete that lacks a name which the create was given could reach another thing.
    if any(name in params and name not in key and name.endswith(("Name", "Id")) for name in taken):
        return None
    watched = [n for n, v in params.items() if isinstance(v, str | int) and not _TOKEN.search(n)]
    recipe = Recipe(service, noun, key, reader="", reader_params=None, watched=watched)
    if key_from(recipe, params):
        for reader in (f"Describe{noun}", f"Get{noun}"):
            if reader in operations and (mapped := _reader_params(service, reader, noun, key)):
                return replace(recipe, reader=reader, reader_params=mapped)
    plurals = (f"{noun}s", f"{noun}es", f"{noun[:-1]}ies")
    for reader in (verb + plural for verb in ("List", "Describe", "Get") for plural in plurals):
        if len(key) == 1 and reader in operations and not required_of(service, reader):
            return replace(recipe, reader=reader)
    return None


def _for_put(service: str, noun: str, params: Mapping[str, Any]) -> Recipe | None:
    model, put = service_model(service), members_of(service, f"Put{noun}")
    reader = next(
        (v + noun for v in ("Get", "Describe") if v + noun in model.operation_names), None
    )
    output = reader and model.operation_model(reader).output_shape
    if not reader or not output:
        return None
    key = [name for name in members_of(service, reader) if name in params]
    watched = [
        name
        for name, shape in put.items()
        if name not in key and name in output.members and output.members[name].name == shape.name
    ]
    needed = {*required_of(service, f"Put{noun}"), *required_of(service, reader), *params}
    if not watched or not needed <= {*key, *watched}:
        return None
    delete = f"Delete{noun}"
    deletable = delete in model.operation_names and (
        set(required_of(service, delete)) <= set(key) <= set(members_of(service, delete))
    )
    return Recipe(service, noun, key, reader, {n: n for n in key}, watched, True, deletable)


def _reader_params(service: str, reader: str, noun: str, key: list[str]) -> dict[str, str] | None:
    """The reader must take the whole key, and need nothing else."""
    names = {name.lower(): name for name in key}
    found = {name: _lookup(names, name, noun) for name in members_of(service, reader)}
    mapped = {name: own for name, own in found.items() if own}
    whole = sorted(mapped.values()) == sorted(key)
    return mapped if whole and set(required_of(service, reader)) <= set(mapped) else None


def _lookup(named: Mapping[str, Any], name: str, noun: str) -> Any:
    """A stream's `StreamName` and its `Name` are the same parameter."""
    name, noun = name.lower(), noun.lower()
    spellings = (name, noun + name, name.removeprefix(noun))
    return next((named[each] for each in spellings if each in named), None)


def _flattened(described: Mapping[str, Any]) -> dict[str, Any]:
    """By lower-case name. A response often wraps the description in one structure."""
    inner = [v for n, v in described.items() if isinstance(v, dict) and n != "ResponseMetadata"]
    whole = {**(inner[0] if len(inner) == 1 else {}), **described}
    return {name.lower(): value for name, value in whole.items()}


def _entry_with(listing: Any, name: str) -> State | None:
    """The entry of a list response that is, or directly holds, this name."""
    for page in listing or ():
        for entries in page.values():
            for each in entries if isinstance(entries, list) else ():
                if each == name or (isinstance(each, dict) and name in _identifiers(each)):
                    return each if isinstance(each, dict) else {}
    return None


def _identifiers(described: State) -> list[Any]:
    return [v for n, v in described.items() if re.search("(?:name|id|arn|identifier)$", n, re.I)]
