"""The rows that `services/` is written in."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jmespath

from backout.compensations.aws.account import Account, members_of
from backout.compensations.aws.states import State, revealed
from backout.model.text import redact

Key = dict[str, Any]
"""The parameters that name a thing in its service's calls."""


@dataclass(frozen=True)
class ApiCall:
    """One call of an undo. Being data, it also gives the dry run and the manual command."""

    operation: str
    params: dict[str, Any]
    private: bool = False
    """The parameters may hold a secret or contents, so history must not."""
    waiter: bool = False
    """`operation` names one of botocore's waiters."""
    note: str = ""
    """What the plan and the report must say of it, as in `leaves snapshot NAME`."""


@dataclass(frozen=True)
class Thing:
    """One resource in one account."""

    resource: "Resource"
    account: Account
    key: Key

    @property
    def name(self) -> str:
        return redact(self.resource.title(self.key))

    @property
    def id(self) -> str:
        return self.resource.id_of(self.account, self.key)

    @property
    def first(self) -> Any:
        """The first value of the key, for calls that spell its name differently."""
        return next(iter(self.key.values()))

    def get(self, operation: str, path: str = "@", /, **params: Any) -> Any:
        """`Account.get`, about this thing."""
        return self.account.get(operation, path, **self.key, **params)

    def api(self, operation: str, /, **params: Any) -> ApiCall:
        """A call about this thing."""
        return call(operation, **{**self.key, **params})

    def api_from(self, operation: str, state: State) -> ApiCall:
        """A call about this thing, with every entry of the state that the operation takes."""
        return self.api(operation, **self.inputs(operation, revealed(state)))

    def inputs(self, operation: str, described: Mapping[str, Any]) -> State:
        """The part of a description that the operation takes as parameters."""
        taken = members_of(self.resource.service, operation)
        return {n: v for n, v in described.items() if n in taken and n not in self.key}

    def wait(self, waiter: str, /, **params: Any) -> ApiCall:
        return ApiCall(waiter, params or self.key, waiter=True)


@dataclass(frozen=True)
class PendingWrite:
    """What is about to happen to a thing."""

    deletes: bool
    undo: bool


Locate = Callable[[Account, dict[str, Any]], Iterable[Key]]
"""The things that a call with these parameters is about."""


@dataclass(frozen=True)
class AssignedId:
    """AWS chooses the id, so only the response can tell it."""

    path: str
    """JMESPath of the ids in the response, or of the whole key."""
    existing: tuple[str, str] | None = None
    """The operation and path that list the ids. A caller's ClientToken may return an old one."""
    earlier: Locate | None = None
    """The things that the call may return instead of making one."""


Operations = Mapping[str, Locate | AssignedId | None]
"""None means that the operation takes the resource's key as its parameters."""
Calls = Iterable[ApiCall]
ByHand = Callable[[State, State], str | None]
"""Given the states before and after: why the change is only listed, with its old values, if it is.
Any calls back become its manual command."""


@dataclass(frozen=True)
class Part:
    """Settings of a resource that have their own calls, such as its tags. Never absent: `{}`."""

    name: str
    read: Callable[[Thing], State]
    write: Callable[[Thing, State, State], Calls]
    """The calls that take it from the first state to the second."""
    operations: Operations
    detach: bool = False
    """It must be emptied before the resource can be deleted."""
    link: bool = False
    """It only ties the resource to others, so someone else's entries are no conflict."""
    mirror: Callable[[Thing, str], str] | None = None
    """The id of the change that would have made an entry, when the other side records it."""
    initial: State = field(default_factory=dict)
    """What a new resource starts with."""
    keep: Callable[[Thing, State], State] | None = None
    """As `Resource.keep`, for when this part alone is about to change."""
    by_hand: ByHand | None = None
    harm: Callable[[Thing, str, dict[str, Any], State], str | None] | None = None
    caveats: Callable[[State | None, State | None], Iterable[str]] = lambda *_: ()
    """Both as in `Resource`, with the states of this part."""
    asked_for: Callable[[Thing, Any], bool] = lambda _thing, _value: False
    """Whether an entry that no change recorded came of a call that the task made."""
    secret: bool = False
    lost: str = ""


@dataclass(frozen=True)
class Contents:
    """What a resource holds, which goes when it does."""

    noun: str
    find: Callable[[Thing], Iterator[tuple[str, str, ApiCall | None, Any]]]
    """For each: a name, the id that a change to it would have, any call that removes it, and
    what tells its value from another."""
    blocks: bool = True
    """Undo deletes a resource that holds any only by force. Otherwise, only if its plan said so."""
    deleted_too: bool = False
    """Deleting the resource records a delete of each, so their undos never need it back."""


@dataclass(frozen=True)
class Extra:
    """Something else that goes when a resource does, and of which no copy is kept."""

    name: str
    read: Callable[[Thing], Any]
    """Its value, or a list of them, without AWS's defaults or anything that changes by itself."""
    writes: str
    """A pattern that is found in the names of the operations that set it."""


@dataclass(frozen=True)
class Loss:
    """Data that an undo destroys in passing, as that of a stack does with its tables."""

    what: str
    """Completes "the undo": `deletes table orders`."""
    seen: Any = None
    """What tells the data from other data. A plan binds it."""
    blocks: bool = False
    """It takes force. Otherwise it is enough that the plan said so."""


@dataclass(frozen=True, kw_only=True)
class Resource:
    name: str
    noun: str
    service: str
    key: tuple[str, ...]
    read: Callable[[Thing], State | None]
    scope: Literal["global", "region", "account", "both"] = "both"
    """What, with its name, makes the thing unique."""
    namespace: str = ""
    """For a kind that covers several types of thing: which this is."""
    title: Callable[[Key], str] = lambda key: "/".join(map(str, key.values()))

    creates: Operations = field(default_factory=dict)
    updates: Operations = field(default_factory=dict)
    deletes: Operations = field(default_factory=dict)
    erases: Locate | None = None
    """For uses of a delete that `deletes` does not locate: the things that lose data for good."""
    covers: Mapping[str, str] = field(default_factory=dict)
    """For operations that can change more than `read` sees: the parameters that it does see.
    If there are none, `unseen` says what the call changes."""
    implies: Mapping[str, State] = field(default_factory=dict)
    """For operations whose name says what they set: those entries, with `""` for one that goes."""
    parts: tuple[Part, ...] = ()

    create: Callable[[Thing, State], Calls] | None = None
    """None if a deleted one cannot be brought back."""
    update: Callable[[Thing, State, State], Calls] | None = None
    """None if `create` overwrites. The state is then one value, and is never merged."""
    delete: Callable[[Thing, State], Calls] = lambda _thing, _state: ()
    restore: Callable[[Thing, State | None, State | None], Calls | None] | None = None
    """A better way between two states than the three above, or None if there is none."""
    by_hand: ByHand | None = None
    keep: Callable[[Thing, State, PendingWrite], State] | None = None
    """Adds a copy of the contents to a state that is about to be lost."""
    same_contents: Callable[[State, State], bool] = lambda _one, _other: True
    """False if the entries that are not compared prove that two states' contents differ."""
    allow_for: Callable[[Thing, State | None, State, State], tuple[State | None, State]] | None = (
        None
    )
    """For a thing that AWS, too, changes. Given the states before a change, after it and now: the
    first two as an undo should take them."""
    contents: Contents | None = None
    extras: tuple[Extra, ...] = ()
    replaced_whole: bool = False
    """An overwrite, too, destroys its extras."""
    unread: str = ""
    """What goes with it that Backout cannot look at."""

    aliases: Callable[[Thing, State], Iterable[str]] = lambda _thing, _state: ()
    """What else others call it, besides the last value of its key: its ARN, its DNS name."""
    part_of: Callable[[Thing, State], Iterable[str]] = lambda _thing, _state: ()
    """The names or ARNs of the things that do not work without it, as a listener's balancer."""
    backup_of: Callable[[Thing, State], Iterable[str]] | None = None
    """For a backup: the ids, from `id_of`, of the things that it is a backup of."""
    harm: Callable[[Thing, str, dict[str, Any], State], str | None] | None = None
    """Given an update's operation, its parameters and the state before: what it would destroy for
    good, if anything, as in `every automated backup of it`. The call then waits for a person."""

    unseen: Callable[[Thing, str, dict[str, Any], State], str | None] | None = None
    """As `harm`: a sentence on what the call changes that no state shows, for manual review."""
    losses: Callable[[Thing, State, State | None], Iterable[Loss]] = lambda *_: ()
    """What an undo destroys on its way from the first state to the second."""
    caveats: Callable[[State | None, State | None], Iterable[str]] = lambda *_: ()
    """Given the states before and after a change: sentences on what its undo does not put back."""
    leaves: Callable[[Thing, State], Iterable[str]] = lambda *_: ()
    """Asked before an undo deletes it: what will be left behind, as in `volume vol-1`."""

    lost: str = ""
    """What does not come back when a deleted one is recreated."""
    remark: str = ""
    """What any undo leaves different."""
    precious: bool = False
    """Deleting one that has contents waits for a person, unless the task created it. So does
    deleting any thing that has no `create`."""
    secret: bool = False
    patience: float = 30
    """Seconds that an undo may take to show."""
    key_in_answer: bool = False
    """A create's response has the key, which its `Locate` looks up and may not find yet."""
    lag: float = 3
    """Seconds for which AWS may still answer with the state before a write. The caller waits
    for up to so long, and the change is then recorded as unconfirmed."""
    longest_lag: float = 30
    """Seconds after which an unconfirmed write that still does not show has changed nothing."""

    @property
    def kind(self) -> str:
        return f"aws:{self.name}"

    @property
    def assigned(self) -> AssignedId | None:
        return next((each for each in self.creates.values() if isinstance(each, AssignedId)), None)

    def id_of(self, account: Account, key: Key, part: str | None = None) -> str:
        region, number = account.place.region, account.id
        where = {"global": [], "region": [region], "account": [number], "both": [region, number]}
        words = [self.kind, *filter(None, [self.namespace]), self.title(key), *where[self.scope]]
        return ":".join([*words, part.replace(" ", "-")] if part else words)

    def thing(self, account: Account, key: Key) -> Thing:
        """From a key that may hold more, or that the store has put in another order."""
        return Thing(self, account, {name: key[name] for name in self.key})

    def part(self, name: str) -> Part:
        return next(part for part in self.parts if part.name == name)


def call(operation: str, /, **params: Any) -> ApiCall:
    """A call. Parameters that are None are left out."""
    return ApiCall(operation, {name: value for name, value in params.items() if value is not None})


def read_later(operation: str, path: str, /, **params: Any) -> dict[str, Any]:
    """A parameter's value that is read just before its call, since an earlier call changes it."""
    return {"$read": [operation, path, params]}


def private(api: ApiCall) -> ApiCall:
    return replace(api, private=True)


def noted(api: ApiCall, *notes: str | None) -> ApiCall:
    return replace(api, note="; ".join(filter(None, notes)))


def on(*operations: str, locate: Locate | None = None) -> dict[str, Locate | AssignedId | None]:
    return dict.fromkeys(operations, locate)


def at(name: str, path: str, clean: Callable[[str], str | None] = str) -> Locate:
    """Locates things by the values at a JMESPath of the parameters. `clean` turns each into the
    key's value, or into None if it names another kind of thing."""

    def locate(_account: Account, params: dict[str, Any]) -> list[Key]:
        found = jmespath.search(path, params) or []
        values = map(clean, found if isinstance(found, list) else [found])
        return [{name: value} for value in values if value]

    return locate
