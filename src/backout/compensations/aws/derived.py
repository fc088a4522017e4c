"""Works out a row from botocore's model, for a create or a put that has no curated one.

`create-x` is undone by `delete-x` only if a read before the call did not show the thing and a
read afterwards does. `put-x` is undone from what `get-x` gave before. Parameters are matched
by name alone, and whatever does not fit has no recipe.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from botocore import xform_name

from backout.compensations.aws.account import Account, members_of, required_of, service_model
from backout.compensations.aws.readers import ask
from backout.compensations.aws.resource import ApiCall, Key, Resource, Thing, private
from backout.compensations.aws.spelling import (
    birth_entry,
    flattened,
    identifies,
    is_own,
    is_secret,
    lock_source,
    parts_of,
    singular,
)
from backout.compensations.aws.states import DELETING, State, in_order, visible
from backout.compensations.shared.masking import strings_in

REMARK = "Derived from AWS's model of the API, not curated: check what it will do."

_TOKEN = re.compile("token|DryRun|^Tags?$", re.I)
_FINAL = re.compile("deleted|delete.?complete|terminated|deregistered|destroyed")
_GOING = re.compile("deleting|pending.?deletion|delete.?in.?progress|terminating|deregistering")
_REFERENCE = re.compile(r"arn:\S+|[a-z][a-z-]*-[0-9a-f]{8,17}")
_UNDOERS = {"Create": ("Delete", "Deregister"), "Register": ("Deregister",)}
_NO_BACKUP = re.compile(r"SkipFinal\w*(?:Snapshot|Backup)")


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
    deleter: str = ""
    lister: str = ""
    """Tells what existed before, where the key is known only afterwards."""
    scope: dict[str, Any] = field(default_factory=dict)
    """The parameters of the list."""
    also: dict[str, Any] = field(default_factory=dict)
    """What the delete needs besides the key."""
    locks: list[str] = field(default_factory=list)
    born: str = ""
    """The entry with its time of creation, if it had one from the start."""
    sources: list[str] | None = None
    """For a backup: the ids of the things that it is a backup of."""

    def resource(self) -> Resource:
        sources = self.sources
        return Resource(
            name="derived",
            noun=noun_of(self.service, self.noun),
            service=self.service,
            key=tuple(self.key),
            title=title_of,
            namespace=f"{self.service}-{xform_name(self.noun, '-')}",
            read=self._read,
            create=(lambda t, s: [private(t.api(f"Put{self.noun}", **s))]) if self.put else None,
            delete=self._delete,
            aliases=lambda _thing, state: state.get("_names", ()),
            part_of=lambda thing, _state: [
                value for n, value in thing.key.items() if self.put or not is_own(n, self.noun)
            ],
            backup_of=None if sources is None else lambda _thing, _state: sources,
            lost="" if self.put else "Backout cannot create it again.",
            remark=REMARK + ("" if self.put else " Whatever it holds is deleted with it."),
            patience=30 if self.put else 1200,
        )

    def everything(self, account: Account) -> list[str]:
        """Every word in the list of all such things, but for those that are gone."""
        listed = (each for each in self.listed(account) if not self._is(_FINAL, each))
        return sorted(set(strings_in(list(listed))))

    def listed(self, account: Account) -> Iterator[State]:
        for entries in (ask(account, self.lister or self.reader, self.scope) or {}).values():
            if isinstance(entries, dict):
                entries = entries.get("Items")
            for each in entries if isinstance(entries, list) else ():
                yield each if isinstance(each, dict) else {"id": each}

    def describe(self, thing: Thing) -> State | None:
        if self.reader_params is not None:
            params = {name: thing.key[own] for name, own in self.reader_params.items()}
            return ask(thing.account, self.reader, params)
        [name] = (value for n, value in thing.key.items() if n not in self.scope)
        named = [
            each
            for each in self.listed(thing.account)
            if any(value == name and identifies(n, self.noun) for n, value in each.items())
        ]
        return min(named, key=lambda each: self._is(_FINAL, each), default=None)

    def state(self, found: State | None) -> State | None:
        if found is None:
            return None
        found = dict(in_order(found, policies=True))
        if self.put:
            return {name: found[name] for name in self.watched if name in found} or None
        if self._is(_FINAL, found):
            return None
        if self._is(_GOING, found):
            return DELETING
        described = flattened(found)
        state = {
            name: described[name.lower()] for name in self.watched if name.lower() in described
        }
        names = [v for n, v in described.items() if is_own(n, self.noun) and isinstance(v, str)]
        uses = [each for each in strings_in(found) if _REFERENCE.fullmatch(each)]
        locks = {name: described.get(lock_source(name) or "") for name in self.locks}
        born = {"_born": described.get(self.born)} if self.born else {}
        return state | born | {"_names": names, "_locks": locks, "_uses": uses}

    def knowing(self, found: State | None) -> "Recipe":
        return self if self.put else replace(self, born=birth_entry(flattened(found or {})) or "")

    def _read(self, thing: Thing) -> State | None:
        state = self.state(self.describe(thing))
        for own in thing.account.context.blobs.recall(_edits(thing)) or ():
            if state and (visible(state), state.get("_born")) == (own["state"], own["born"]):
                return own["first"] | {n: v for n, v in state.items() if n.startswith("_")}  # type: ignore[no-any-return]
        return state

    def _delete(self, thing: Thing, state: State) -> list[ApiCall]:
        deleter = self.deleter or f"Delete{self.noun}"
        return [thing.api(deleter, **self.also, **state.get("_locks", {}))]

    def _is(self, status: re.Pattern[str], found: State) -> bool:
        """Some things stay listed after their deletion."""
        named = flattened(found).items()
        own = (
            v
            for n, v in named
            if (noun := re.fullmatch("(.*)(?:status|state)", n))
            and self.noun.lower().endswith(noun[1])
        )
        words = [each.lower() for each in strings_in(list(own))]
        # Elsewhere an inactive thing is only switched off.
        retired = status is _FINAL and self.service in ("ecs", "batch") and "inactive" in words
        return retired or any(map(status.fullmatch, words))


def noun_of(service: str, noun: str) -> str:
    words = xform_name(noun, " ").lower()
    return words if words.startswith(service) else f"{service} {words}".strip()


def title_of(key: Key) -> str:
    return (
        "/".join(map(str, strings_in(key)))
        or "/".join(map(str, key.values()))
        or "(account setting)"
    )


def accept_edit(recipe: Recipe, thing: Thing, first: State) -> None:
    """The task itself has changed a thing that it made, which is no reason to keep it. From now
    on, the thing's present state reads as its `first`."""
    if state := recipe.state(recipe.describe(thing)):
        own = {"state": visible(state), "born": state.get("_born"), "first": visible(first)}
        blobs = thing.account.context.blobs
        blobs.remember(_edits(thing), [*(blobs.recall(_edits(thing)) or ()), own])


def forget_edits(thing: Thing) -> None:
    if thing.account.context.blobs.recall(_edits(thing)):
        thing.account.context.blobs.remember(_edits(thing), [])


def _edits(thing: Thing) -> str:
    return f"aws:edits:{thing.id}"


def recipe_for(service: str, operation: str, params: Mapping[str, Any]) -> Recipe | None:
    """How to undo a create or a put, if the model says."""
    prefix, verb, noun = parts_of(operation)
    if (prefix, verb) == ("", "Put"):
        return _for_put(service, noun, params)
    # A `PrivateDnsNamespace` is deleted as a `Namespace`.
    nouns = [noun[word.start() :] for word in re.finditer("^.|(?<=[a-z])[A-Z]", noun)]
    operations = service_model(service).operation_names
    for each in nouns if prefix != "Batch" else ():
        for deleter in (prefix + undoer + each for undoer in _UNDOERS.get(verb, ())):
            if deleter in operations:
                return _for_create(service, deleter, params)
    return None


def key_from(recipe: Recipe, *sources: Mapping[str, Any]) -> Key | None:
    """The delete's parameters, from the call's own or from its response."""
    if recipe.put:
        return {name: sources[-1][name] for name in recipe.key}
    key = {}
    for name in recipe.key:
        found = (_lookup(flattened(each), name, recipe.noun) for each in sources)
        key[name] = next((value for value in found if isinstance(value, str)), None)
    return None if None in key.values() else key


def _for_create(service: str, deleter: str, params: Mapping[str, Any]) -> Recipe | None:
    operations, taken = service_model(service).operation_names, members_of(service, deleter)
    prefix, _, noun = parts_of(deleter)
    required = required_of(service, deleter)
    locks = [name for name in required if lock_source(name)]
    own = sorted((n for n in taken if is_own(n, noun)), key=lambda n: "arn" in n.lower())
    key = [name for name in required if name not in locks] or own[:1]
    # A delete that lacks a name which the create was given could reach another thing.
    places = [
        name
        for name in taken
        if name in params and name not in key and re.search("(?:Name|Id|^cluster)$", name)
    ]
    key = key and [*places, *key]
    # The key goes into history, and the `id` of an API key may be the secret itself.
    secret = any(is_secret(noun if name == "id" else name) for name in key)
    if not key or secret or any(taken[name].type_name != "string" for name in key):
        return None
    watched = [n for n, v in params.items() if isinstance(v, str | int) and not _TOKEN.search(n)]
    also = {name: True for name in taken if _NO_BACKUP.fullmatch(name)}
    recipe = Recipe(service, noun, key, "", None, watched, deleter=deleter, also=also, locks=locks)
    for reader in (f"{prefix}Describe{noun}", f"{prefix}Get{noun}"):
        if reader in operations and (mapped := _reader_params(service, reader, noun, key)):
            recipe = replace(recipe, reader=reader, reader_params=mapped)
            if key_from(recipe, params):
                return recipe
            break
    plurals = (f"{noun}s", f"{noun}es", f"{noun[:-1]}ies")
    for lister in (verb + plural for verb in ("List", "Describe", "Get") for plural in plurals):
        scope = _scope(service, lister, noun, params) if lister in operations else None
        if scope is not None and (recipe.reader or len(set(key) - set(scope)) == 1):
            return replace(recipe, reader=recipe.reader or lister, lister=lister, scope=scope)
    return None


def _scope(service: str, lister: str, noun: str, params: Mapping[str, Any]) -> Key | None:
    """A list of listeners needs their balancer, though its model does not say so."""
    required, scope = required_of(service, lister), {}
    for name, shape in members_of(service, lister).items():
        places = name == "cluster" or (identifies(name) and not is_own(name, noun))
        if isinstance(params.get(name), str) and (name in required or places):
            scope[name] = params[name]
        elif name in required and name.lower() == "maxresults":
            scope[name] = shape.metadata.get("max", 50)
        elif service == "ec2" and name in ("Owners", "OwnerIds"):
            scope[name] = ["self"]
    return scope if set(required) <= set(scope) else None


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
    spellings = [name.lower(), (noun + name).lower(), name.lower().removeprefix(noun.lower())]
    if singular(name) == singular(noun):
        spellings += [f"{noun}name".lower(), "name"]
    elif bare := is_own(name, noun) and re.search("(?:name|id|arn)$", name.lower()):
        spellings.append(bare[0])
    return next((named[each] for each in spellings if isinstance(named.get(each), str)), None)
