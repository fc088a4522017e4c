"""Works out the reverse of an update that has no row.

The model only suggests a reverse. The reads on either side of the call must then prove it: they
show what the call sent, and nothing else that the reverse would not put back.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from botocore import xform_name

from backout.compensations.aws.account import members_of, required_of, service_model
from backout.compensations.aws.derived import REMARK, noun_of, title_of
from backout.compensations.aws.readers import Reader
from backout.compensations.aws.resource import ApiCall, Resource, Thing, call, private
from backout.compensations.aws.spelling import birth_entry, lock_source, parts_of, texts
from backout.compensations.aws.states import State, changed_entries, in_order, visible
from backout.compensations.shared.masking import strings_in
from backout.model.errors import FirmConflict
from backout.model.text import listed

Json = dict[str, Any]

_SETS = ("Update", "Modify", "Set", "Put", "Change")
_OPPOSITES = {"Enable": "Disable", "Disable": "Enable"}
_ONCE = re.compile(r"(?:client|idempotency|request)\w*token|DryRun", re.I)
_HOW = ("ApplyImmediately",)
_BOOKKEEPING = re.compile(
    r"(?i:modifi(?:ed|cation)|updated|lastupdate|etag|revision|token$|^(?:request)id$"
    r"|version(?:id|number)?$|status(?:reason|message)?$|state$|time(?:stamp)?$|date$)|[a-z]At$"
)
_ONE_WAY = re.compile(r"Version$|Storage|^Size$|VolumeSize|Shard|Partitions|Nodes$|Encrypt", re.I)
"""AWS refuses to take these back, or loses data if it does."""
_EXPIRES = re.compile("Retention|Retain|Expir|Lifecycle|TimeToLive", re.I)
_ON_OR_OFF = re.compile("true|false|enabled|disabled", re.I)


@dataclass(frozen=True, kw_only=True)
class Update(ABC):
    """Stored with the change, so that a later botocore undoes it in the same way."""

    form: str
    service: str
    operation: str
    reader: Json
    key: list[str]

    @property
    def subject(self) -> str:
        return parts_of(self.operation)[2]

    @property
    def noun(self) -> str:
        return noun_of(self.service, self.subject)

    def resource(self) -> Resource:
        return Resource(
            name="derived",
            noun=self.noun,
            service=self.service,
            key=tuple(self.key),
            title=title_of,
            namespace=f"{self.service}-{xform_name(self.subject, '-')}-{self.form}",
            read=lambda thing: self.state(Reader(**self.reader).read(thing.account, thing.key)),
            update=lambda thing, now, wanted: map(private, self.calls(thing, now, wanted)),
            part_of=lambda thing, _state: strings_in(thing.key),
            caveats=_may_have_expired,
            remark=REMARK,
            patience=300,
        )

    @abstractmethod
    def state(self, response: Json | None) -> State | None: ...

    @abstractmethod
    def calls(self, thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]: ...

    def doubt(self, params: Json, before: Json) -> str | None:
        """Why there will be no undo, as far as can be told before the call."""
        return None

    @abstractmethod
    def has_arrived(self, params: Json, before: Json, after: Json) -> bool:
        """Whether the reading shows what the call asked for."""

    def proven(self, params: Json, before: Json, after: Json) -> Self | str:
        """The recipe to store, or why there is none."""
        return self

    def _about(self, thing: Thing) -> Json:
        return {name: value for name, value in thing.key.items() if "." not in name}


@dataclass(frozen=True, kw_only=True)
class Settings(Update):
    """The same call again, with the old values."""

    form: str = "settings"
    how: Json = field(default_factory=dict)
    locks: list[str] = field(default_factory=list)
    spared: Json = field(default_factory=dict)
    """What the call left out, and yet stayed. Many updates reset what they are not given, so only
    these very values may be left out again."""

    def state(self, response: Json | None) -> State | None:
        described = Reader(**self.reader).described(response)
        if response is None or described is None:
            return None
        named = {name.lower(): value for name, value in {**described, **response}.items()}
        return self._split(described)[0] | {
            "_born": described.get(birth_entry(described) or "", ""),
            "_locks": {name: named.get(lock_source(name) or "") for name in self.locks},
        }

    def calls(self, thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        sent = {
            name: value
            for name, value in visible(wanted).items()
            if not value == now.get(name) == self.spared.get(name)
        }
        if hidden := [name for name, value in sent.items() if _is_hidden(value)]:
            raise FirmConflict(
                f"AWS hides the value of {listed(hidden)}, which the undo could lose."
            )
        yield call(self.operation, **self._about(thing), **self.how, **now["_locks"], **sent)

    def doubt(self, params: Json, before: Json) -> str | None:
        old = self.state(before)
        if old is None:
            return "Backout could not tell which thing it changes."
        sent = self._sent(params)
        return self._obstacle(old, {n: v for n, v in sent.items() if not shows(old.get(n), v)})

    def has_arrived(self, params: Json, before: Json, after: Json) -> bool:
        new, sent = self.state(after), self._sent(params)
        changed = changed_entries(self.state(before), new)
        return shows(new, sent) if changed else is_repeat(new, sent)

    def proven(self, params: Json, before: Json, after: Json) -> Self | str:
        old, new, reader = self.state(before) or {}, self.state(after) or {}, Reader(**self.reader)
        changed = changed_entries(old, new)
        rests = [self._split(reader.described(each) or {})[1] for each in (before, after)]
        if others := changed_entries(*rests) + ["its identity"] * (old["_born"] != new["_born"]):
            return f"It also changed {', '.join(others)}, which the same call cannot set."
        for name in changed:
            if name in params and _outgrew(new.get(name), old.get(name), params[name]):
                return f"It added to {name}, and the same call may not take that away."
        spared = {n: v for n, v in visible(old).items() if n not in params and n not in changed}
        obstacle = self._obstacle(old, {name: new.get(name) for name in changed})
        if hidden := [name for name in old if name in params and _is_hidden(old[name])]:
            return f"AWS hides the old value of {listed(hidden)}."
        return obstacle or replace(self, spared=spared)

    def _obstacle(self, old: State, changes: Json) -> str | None:
        for name, value in changes.items():
            if name not in old or _has_more_entries(value, old[name]):
                return f"It sets {name}, or a part of it, that had no value to go back to."
            was = dict(_leaves(old[name], name))
            for path in (name, *(n for n, each in _leaves(value, name) if was.get(n) != each)):
                if any(map(_ONE_WAY.search, path.split("."))):
                    return f"Putting {path} back may be refused, or may lose data."
            if _is_hidden(old[name]):
                return f"AWS hides the old value of {name}."
        return None

    def _sent(self, params: Json) -> Json:
        sent = {name: value for name, value in params.items() if name in self.reader["fields"]}
        return dict(in_order(sent, policies=True))

    def _split(self, described: Json) -> tuple[State, State]:
        """What the call can set, under its own names, and the rest."""
        shapes = members_of(self.service, self.operation)
        described = in_order(described, policies=True)
        names = {its: name for name, its in self.reader["fields"].items()}
        return _split_entries(
            {names.get(n, n): v for n, v in described.items()},
            {name: shapes[name] for name in names.values()},
        )


@dataclass(frozen=True, kw_only=True)
class Switch(Update):
    """`enable-x` and `disable-x`, where one flag shows which of them holds."""

    form: str = "switch"
    opposite: str
    flag: str = ""
    position: Any = None
    """The flag's value after `operation`."""

    def state(self, response: Json | None) -> State | None:
        return None if response is None else {self.flag: _flags(response).get(self.flag)}

    def calls(self, thing: Thing, now: State, wanted: State) -> Iterator[ApiCall]:
        again = wanted[self.flag] == self.position
        yield call(self.operation if again else self.opposite, **self._about(thing))

    def has_arrived(self, params: Json, before: Json, after: Json) -> bool:
        return _flags(before) != _flags(after)

    def proven(self, params: Json, before: Json, after: Json) -> Self | str:
        old, new = dict(_leaves(before)), dict(_leaves(after))
        flags = _flags(before).keys() & _flags(after).keys()
        changed = [n for n in changed_entries(old, new) if n in flags or not _BOOKKEEPING.search(n)]
        if len(changed) != 1 or changed[0] not in flags:
            return "It changed more than a flag, so its opposite may not put everything back."
        return replace(self, flag=changed[0], position=new[changed[0]])


def update_for(service: str, operation: str, params: Json, reader: Reader) -> Update | None:
    """The reverse that the model suggests."""
    prefix, verb, noun = parts_of(operation)
    key = sorted(reader.takes.values())
    given = {name for name in params if name not in key and not _ONCE.fullmatch(name)}
    common: Json = {"service": service, "operation": operation, "reader": vars(reader), "key": key}
    if verb in _OPPOSITES and not given:
        opposite = f"{prefix}{_OPPOSITES[verb]}{noun}"
        if opposite in service_model(service).operation_names and (
            set(required_of(service, opposite)) <= set(key) <= set(members_of(service, opposite))
        ):
            return Switch(**common, opposite=opposite)
    how = {name: params[name] for name in _HOW if name in params}
    locks = [name for name in params if lock_source(name)]
    settings = given - {*how, *locks}
    several = any(len(texts(params.get(name))) > 1 for name in key)
    if verb in _SETS and settings and settings <= reader.fields.keys() and not several:
        fields = {
            n: its
            for n, its in reader.fields.items()
            if not (_ONCE.fullmatch(n) or lock_source(n) or n in _HOW)
        }
        common["reader"] = vars(replace(reader, fields=fields))
        return Settings(**common, how=how, locks=locks)
    return None


def _split_entries(entries: Json, shapes: Mapping[str, Any]) -> tuple[Json, Json]:
    taken, rest = {}, {}
    for name, value in entries.items():
        fits, left = _split(value, shapes[name]) if name in shapes else (None, _lasting(value))
        if fits is not None:
            taken[name] = fits
        if left not in (None, "", [], {}) and not _BOOKKEEPING.search(name):
            rest[name] = left
    return taken, rest


def _split(value: Any, shape: Any) -> tuple[Any, Any]:
    """The part of a value that a parameter of this shape takes, and the rest."""
    kind = shape.type_name
    if kind == "blob" or getattr(shape, "is_document_type", False):
        return value, None
    if kind in ("structure", "map") and isinstance(value, dict):
        shapes = shape.members if kind == "structure" else dict.fromkeys(value, shape.value)
        return _split_entries(value, shapes)
    if kind == "list" and isinstance(value, list):
        halves = [_split(each, shape.member) for each in value]
        return [fits for fits, _ in halves if fits is not None], [x for _, x in halves if x]
    plain = kind not in ("structure", "map", "list") and not isinstance(value, dict | list)
    return (value, None) if plain else (None, value)


def _lasting(value: Any) -> Any:
    if isinstance(value, list):
        return [_lasting(each) for each in value]
    return _split_entries(value, {})[1] if isinstance(value, dict) else value


def shows(read: Any, sent: Any) -> bool:
    """AWS may add defaults, reorder a list, or lay a document out anew."""
    if isinstance(sent, dict):
        found = read or {}
        return isinstance(found, dict) and all(shows(found.get(n), v) for n, v in sent.items())
    if isinstance(sent, list):
        if not (sent and isinstance(read, list)):
            return not (sent or read)
        return all(any(shows(each, wanted) for each in read) for wanted in sent)
    if isinstance(sent, str) and isinstance(read, str):
        with suppress(ValueError):
            return bool(json.loads(read) == json.loads(sent))
    return bool(read == sent or (read is None and sent == ""))


def is_repeat(read: Json | None, sent: Json) -> bool:
    """A list or a map that has more than was sent may be a read from before the call."""
    return shows(read, sent) and shows(sent, {n: v for n, v in (read or {}).items() if n in sent})


def _is_hidden(value: Any) -> bool:
    return any(re.search(r"\*{3}|^<?redacted", each, re.I) for each in strings_in(value))


def _has_more_entries(new: Any, old: Any) -> bool:
    return isinstance(new, dict) and any(
        not isinstance(old, dict) or name not in old or _has_more_entries(value, old[name])
        for name, value in new.items()
        if value not in ("", [], {})
    )


def _outgrew(new: Any, old: Any, sent: Any) -> bool:
    """Whether the call added to a list, where it might have replaced it."""
    if isinstance(new, dict) and isinstance(old, dict) and isinstance(sent, dict):
        return any(_outgrew(new.get(name), old.get(name), sent[name]) for name in sent)
    return isinstance(new, list) and len(new) > max(len(old or ()), len(sent))


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and len(value) == 1:
        yield from _leaves(value[0], path)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, f"{path}.{name}".lstrip("."))
    else:
        yield path, value


def _flags(response: Json) -> Json:
    return {name: value for name, value in _leaves(response) if _ON_OR_OFF.fullmatch(str(value))}


def _may_have_expired(before: State | None, after: State | None) -> Iterator[str]:
    if names := [name for name in changed_entries(before, after) if _EXPIRES.search(name)]:
        yield f"What AWS has deleted meanwhile under the new {names[0]} does not come back."
