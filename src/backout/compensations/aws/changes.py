"""A change to one thing: the states on either side of it, the calls back, and its finding."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from backout.compensations.aws.commands import manual_command, script_in
from backout.compensations.aws.identity import same
from backout.compensations.aws.resource import ApiCall, Part, PendingWrite, Thing
from backout.compensations.aws.states import State, absent, changed_entries, unentry, visible
from backout.compensations.aws.ties import ties_of
from backout.compensations.manual import manual
from backout.compensations.shared.diffs import state_diff
from backout.model.change import Effect, Finding, Target
from backout.model.errors import LeftAlone
from backout.model.text import listed, redact, shorten

VERSION = 1


@dataclass(frozen=True)
class Transition:
    thing: Thing
    before: State | None
    after: State | None
    part: Part | None = None
    """If only this part changed. The states are then the part's."""
    parts: dict[str, State] = field(default_factory=dict)
    """For a create or a delete: all parts, on the side where the thing exists."""
    between: tuple[str, ...] = ()
    """For joined changes: the versions that AWS keeps of the states in between."""

    @property
    def id(self) -> str:
        thing = self.thing
        return thing.resource.id_of(thing.account, thing.key, self.part.name if self.part else None)

    @property
    def effect(self) -> Effect:
        return "create" if absent(self.before) else "delete" if absent(self.after) else "update"

    @property
    def is_whole(self) -> bool:
        """Whether it leaves a new thing, which its undo destroys with all that was added since."""
        overwrites = self.effect == "update" and self.thing.resource.replaced_whole
        return self.effect == "create" or overwrites

    @property
    def subject(self) -> str:
        whole = f"{self.thing.resource.noun} {self.thing.name}"
        return f"{self.part.name} of {whole}" if self.part else whole

    @property
    def changes_anything(self) -> bool:
        return not same(self.thing, self.before, self.after)

    @property
    def reverse(self) -> str:
        verb = {"create": "delete", "delete": "recreate", "update": "restore"}[self.effect]
        return f"{verb} {self.subject}"

    @property
    def obstacle(self) -> str | None:
        """Why there is no way back, if there is none."""
        resource = self.thing.resource
        if self.effect == "delete" and not resource.create:
            return resource.lost
        return (self.before or {}).get("_lost")

    def calls_back(self) -> list[ApiCall]:
        """The calls that lead from `after` to `before`. For a thing that they recreate, the
        calls of `refill` must follow."""
        thing, resource, now, wanted = self.thing, self.thing.resource, self.after, self.before
        if absent(now) and absent(wanted) and not self.between:
            return []
        if self.part:
            return list(self.part.write(thing, now or {}, wanted or {}))
        seen = now and {**now, "_between": self.between}
        if resource.restore and (calls := resource.restore(thing, seen, wanted)) is not None:
            return list(calls)
        if wanted is None or absent(wanted):
            attached = [p for p in resource.parts if p.detach and visible(self.parts.get(p.name))]
            first = [
                api for part in attached for api in part.write(thing, self.parts[part.name], {})
            ]
            return [*first, *resource.delete(thing, now or {})]
        if now is not None and not absent(now) and resource.update:
            return list(resource.update(thing, now, wanted))
        assert resource.create, "a change with an obstacle has no undo"
        return list(resource.create(thing, wanted))

    def all_calls_back(self) -> list[ApiCall]:
        fresh = {part.name: part.initial for part in self.thing.resource.parts}
        rest = refill(self.thing, fresh, self.parts) if self.effect == "delete" else []
        return self.calls_back() + rest

    def finding(self, target: Target, extra: dict[str, Any] | None = None) -> Finding:
        resource = self.thing.resource
        created = self.effect == "create" and not absent(self.after)
        ties = ties_of(self.thing, self.part, self.after, created=created)
        if obstacle := self.obstacle:
            return manual(
                self._label(),
                obstacle,
                change_id=self.id,
                reversibility="irreversible",
                target=target,
            )
        lost = self.part.lost if self.part else resource.lost if self.effect == "delete" else ""
        caveats = (self.part or resource).caveats(self.before, self.after)
        lost = " ".join(filter(None, [lost, *caveats]))
        by_hand = (self.part or resource).by_hand
        if why := by_hand and by_hand(self.before or {}, self.after or {}):
            try:
                command = manual_command(self.thing, target, self.all_calls_back())
            except LeftAlone:
                command = None
            return self._listed(why, command, target).tied(ties)
        command = manual_command(self.thing, target, self.all_calls_back())
        blind = self.effect == "create" and resource.unread
        unread = f"The undo deletes, unseen, {resource.unread}." if blind else ""
        return Finding(
            kind=resource.kind,
            id=self.id,
            effect=self.effect,
            label=self._label(),
            reverse=self.reverse,
            reversibility="lossy" if lost else "exact",
            notes=tuple(filter(None, [lost, unread, resource.remark])),
            target=target,
            manual_command=command,
            depends_on=(self.thing.id,) if self.part else (),
            backup=bool(resource.backup_of) and created,
            data={
                "version": VERSION,
                "key": self.thing.key,
                "part": self.part and self.part.name,
                "before": self.before,
                "after": self.after,
                "parts": self.parts,
                "script": script_in(command),
                **({"between": list(self.between)} if self.between else {}),
                **(extra or {}),
            },
        ).tied(ties)

    def _listed(self, why: str, command: str | None, target: Target) -> Finding:
        old, new = (None if absent(each) else visible(each) for each in (self.before, self.after))
        return manual(
            self._label(),
            why,
            command=command,
            change_id=self.id,
            target=target,
            details=redact(state_diff(self.id, old, new)),
            effect=self.effect,
            data={"before": self.before, "after": self.after, "script": script_in(command)},
        )

    def _label(self) -> str:
        if self.effect != "update":
            return f"{self.effect}d {self.subject}"
        if not (self.part or self.thing.resource.update):
            return f"overwrote {self.subject}"
        old, new = visible(self.before), visible(self.after)
        groups: dict[str, list[str]] = {}
        for name in changed_entries(old, new):
            verb = "added" if name not in old else "removed" if name not in new else "set"
            groups.setdefault(verb, []).append(name)
        details = "; ".join(f"{verb} {safe_list(names)}" for verb, names in groups.items())
        return f"changed {self.subject}: {details}"


def refill(thing: Thing, now: dict[str, State], wanted: dict[str, State]) -> list[ApiCall]:
    """The calls that give a thing's parts the wanted states."""
    return [
        api
        for part in thing.resource.parts
        if part.name in wanted and visible(now[part.name]) != visible(wanted[part.name])
        for api in part.write(thing, now[part.name], wanted[part.name])
    ]


def read_parts(thing: Thing) -> dict[str, State]:
    return {part.name: part.read(thing) for part in thing.resource.parts}


def kept(thing: Thing, state: State | None, part: Part | None, write: PendingWrite) -> State | None:
    """The state with a copy of its contents."""
    if not state or absent(state):
        return state
    if part:
        return part.keep(thing, state) if part.keep else state
    return thing.resource.keep(thing, state, write) if thing.resource.keep else state


def safe_list(names: Iterable[str], most: int = 5) -> str:
    """Names for a label or a plan, where they may hold a secret."""
    names = list(names)
    safe = [shorten(redact(unentry(name)), 120) for name in names[:most]]
    return listed(safe + names[most:], most)
