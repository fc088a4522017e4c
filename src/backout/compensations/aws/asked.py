"""Compares what a call asked for with a state, for when no read shows what the call did.

No model says how a call's parameters become a thing's settings. So both are taken apart into
facts, each a name with a plain value, and only what agrees to the letter counts.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from botocore import xform_name

from backout.compensations.aws.resource import Key
from backout.compensations.aws.states import State, canonical, revealed, unentry, visible

Fact = tuple[str, str]

_ADDRESS = re.compile(r"(?:name|id|arn|url|identifier|resource|service|cluster|rule)s?$", re.I)
_NO_SETTING = re.compile("Token$|^(?:Overwrite|DryRun|ResourceType|ApplyImmediately|RevisionId)$")
_ADDS = re.compile("Tag|Add|Attach|Create(?:OrUpdate)?Tags")
_REMOVES = re.compile("Delete|Remove|Untag|Detach|Revoke|Deregister")
_LINKED = "true"


@dataclass(frozen=True)
class Asked:
    operation: str
    settings: Mapping[str, Any]
    """The call's parameters, less those that name the thing."""
    goes: tuple[str, ...] = ()
    """For a removal with no settings, such as DeleteBucketPolicy: the entries that it is about."""

    @classmethod
    def of(
        cls, operation: str, params: Mapping[str, Any], key: Key, before: State, *, is_part: bool
    ) -> "Asked":
        def names_it(name: str, value: Any) -> bool:
            ends = tuple(f"{mark}{each}" for each in key.values() for mark in ":/")
            values = value if isinstance(value, list) else [value]
            found = any(f":{each}".endswith(ends) for each in values)
            return name in key or bool(found and _ADDRESS.search(name))

        kept = {n: v for n, v in params.items() if not (names_it(n, v) or _NO_SETTING.search(n))}
        if kept or not _REMOVES.match(operation):
            return cls(operation, kept or _switched(operation, before))
        words = xform_name(operation).split("_")
        goes = (n for n in visible(before) if is_part or xform_name(n).split("_")[0] in words)
        return cls(operation, {}, tuple(goes))

    @property
    def removes(self) -> bool:
        return bool(_REMOVES.match(self.operation))

    def said(self, before: State, answer: Mapping[str, Any]) -> set[Fact]:
        """The facts that tell the call's effect from someone else's work."""
        said = facts(self.settings) | facts(answer)
        if not self.removes:
            return said
        # A removal of what was not there must not answer for whoever adds that later.
        words = _words(before)
        return {fact for fact in said if words & {*fact}} | {(name, "") for name in self.goes}

    def agrees_with(self, state: State) -> bool:
        """Whether the state already has all that was asked, or nothing that was to go."""
        asked, held = facts(self.settings), facts(revealed(state))
        if self.removes:
            return not (self.goes or _words(state) & {word for fact in asked for word in fact})
        return bool(asked) and all(_holds(held, fact) for fact in asked)

    def leaves_as_it_is(self, state: State, *, by_entry: bool) -> bool:
        """Whether the call can have changed nothing. It may replace a list or, unless it works
        `by_entry`, the whole state, and so remove what it does not mention."""
        if not self.agrees_with(state):
            return False
        if self.removes:
            # What is to go may be spelled otherwise, as a rule is by its id.
            by_name = self.operation.startswith(("Untag", "Detach"))
            return by_name or not (self.settings and visible(state))
        if _ADDS.match(self.operation):
            return True
        asked = facts(self.settings)
        entries = [facts({name: value}) for name, value in visible(state).items()]
        mentioned = [each for each in entries if each & asked or not by_entry]
        return not _has_order(self.settings) and all(each <= asked for each in mentioned)

    def differs_from(self, state: State) -> bool:
        """Whether it gives one of the state's own settings another value."""
        held = facts(revealed(state))
        names = {name for name, _ in held}
        return not self.removes and any(name in names for name, _ in facts(self.settings) - held)


def facts(value: Any) -> set[Fact]:
    return set(_facts("", value))


def accounts_for(said: set[Fact], name: str, old: Any, new: Any) -> bool:
    """Whether a call and its answer, which `said` this, explain an entry's new value."""
    if new is None or new is True:
        return (name, "true" if new else "") in said or any(
            value == unentry(name) for _, value in said
        )
    fresh = facts({name: new}) - facts({name: old})
    return bool(fresh) and fresh <= said


def _switched(operation: str, state: State) -> State:
    """What `EnableRule` or the like asks for, if the state has just one flag."""
    verb, flags = xform_name(operation).partition("_")[0], State()
    for name, value in state.items() if verb in ("enable", "disable") else ():
        if value in ("ENABLED", "DISABLED"):
            flags[name] = f"{verb}d".upper()
        elif name.endswith("Enabled"):
            flags[name] = verb == "enable"
    return flags if len(flags) == 1 else {}


def _words(state: State) -> set[str]:
    names = map(unentry, visible(state))
    return {*names, *(word for fact in facts(visible(state)) for word in fact)}


def _holds(held: set[Fact], fact: Fact) -> bool:
    name, value = fact
    unset = not value and all(name != each for each, _ in held)
    return unset or fact in held or (value, _LINKED) in held


def _facts(name: str, value: Any) -> Iterator[Fact]:
    if pair := _pair(value):
        yield from _facts(*pair)
    elif name and isinstance(value, dict) and set(value) == {"Value"}:
        yield from _facts(name, value["Value"])  # EC2 wraps an attribute so.
    elif isinstance(value, dict) and (value or not name):
        for inner, each in value.items():
            yield from _facts(unentry(inner), each)
    elif isinstance(value, list) and value:
        for each in value:
            yield from _facts(name, each)
    elif isinstance(value, str):
        with suppress(ValueError):
            value = canonical(value) if value.lstrip().startswith("{") else value
        yield name, value
    else:
        yield name, str(value).lower()


def _pair(value: Any) -> tuple[str, Any] | None:
    """A tag, or a call's `AttributeName` and `AttributeValue`."""
    if not isinstance(value, dict) or len(value) != 2:
        return None
    names = [each for n, each in value.items() if n.lower().endswith(("key", "name"))]
    values = [each for n, each in value.items() if n.lower().endswith(("value", "document"))]
    return (str(names[0]), values[0]) if names and values else None


def _has_order(value: Any) -> bool:
    """Facts do not tell which member of a list they came from."""
    if isinstance(value, dict):
        return any(map(_has_order, value.values()))
    if not isinstance(value, list):
        return False
    return (len(value) > 1 and not all(map(_pair, value))) or any(map(_has_order, value))
