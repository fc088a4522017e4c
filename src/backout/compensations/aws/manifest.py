"""Many objects from one command, such as a sync, as one change."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import TypeVar

from backout.compensations.aws.changes import VERSION, safe_list
from backout.compensations.aws.commands import script, script_in
from backout.compensations.aws.compensation import AwsCompensation, RowCompensation
from backout.compensations.aws.credentials import account_of
from backout.compensations.aws.planner import MANIFEST_KIND, members_of_manifests
from backout.compensations.aws.services.s3_objects import OBJECT
from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.shared.drift import Several, fingerprint
from backout.model.change import Effect, Finding
from backout.model.errors import BackoutError, Conflict
from backout.model.text import count

MOST_LISTED = 10
"""A command that changes more objects than this gives one change."""

_objects = RowCompensation(OBJECT)
_Member = tuple[Finding, Reversal]
_In = TypeVar("_In")
_Out = TypeVar("_Out")


@dataclass(frozen=True)
class _MemberUndos:
    members: list[_Member]
    failures: list[str] = field(default_factory=list)


def folded(findings: Sequence[Finding], context: Context) -> list[Finding]:
    """The findings, with the objects of each target as one change where there are many."""
    groups: dict[str, list[Finding]] = {}
    for index, finding in enumerate(findings):
        many = finding.kind == OBJECT.kind and finding.target
        groups.setdefault(repr(finding.target) if many else str(index), []).append(finding)
    return [
        finding
        for group in groups.values()
        for finding in ([_as_one(group, context)] if _foldable(group) else group)
    ]


def _foldable(group: list[Finding]) -> bool:
    # Members are undone in no order, so none may follow another on the same object.
    return len(group) > MOST_LISTED and len({each.id for each in group}) == len(group)


def _as_one(members: Sequence[Finding], context: Context) -> Finding:
    manifest = context.blobs.put_json([member.model_dump() for member in members])
    folders = zip(*(_name(member).split("/")[:-1] for member in members), strict=False)
    where = "".join(f"{each[0]}/" for each in takewhile(lambda f: len(set(f)) == 1, folders))
    effects = Counter(member.effect for member in members)
    words: dict[Effect, str] = {"create": "created", "update": "overwritten", "delete": "deleted"}
    tally = ", ".join(f"{effects[e]:,} {word}" for e, word in words.items() if effects[e])
    subject = f"{count(len(members), 'object')} in {where if where != 's3://' else 'S3'}"
    command = script(context.blobs, (m.manual_command or "" for m in reversed(members)))
    return Finding(
        kind=MANIFEST_KIND,
        id=f"{MANIFEST_KIND}:{where}:{manifest[7:19]}",
        effect=next(iter(effects)) if len(effects) == 1 else "update",
        label=f"changed {subject}: {tally}",
        reverse=f"restore {subject}",
        reversibility="lossy" if any(m.reversibility == "lossy" for m in members) else "exact",
        notes=tuple(dict.fromkeys(note for member in members for note in member.notes)),
        target=members[0].target,
        manual_command=command,
        touches=tuple(sorted({f"s3://{member.data['key']['Bucket']}" for member in members})),
        data={"version": VERSION, "manifest": manifest, "script": script_in(command)},
    )


class ManifestCompensation(AwsCompensation):
    kind = MANIFEST_KIND

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        assert change.target
        account_of(change.target, context)
        alone = replace(context, selected=frozenset(), memo={**context.memo, "aws:members": {}})

        def look(member: Finding) -> tuple[Finding, Reversal | None]:
            try:
                return member, _objects.check(member, alone, force=force)
            except Conflict:
                return member, None

        looked = _in_parallel(look, _members(change, context))
        if drifted := [member for member, reversal in looked if reversal is None]:
            conflict = Conflict(
                f"{count(len(drifted), 'object')} changed after the step: "
                f"{safe_list(map(_name, drifted), 10)}. All were left alone."
            )
            # In the plan, newer changes to those objects have yet to be undone.
            others = replace(context, selected=context.selected - {change.id}, memo={})
            if all(
                m.id in others.selected or m.id in members_of_manifests(others) for m in drifted
            ):
                return Reversal(change.reverse, data=conflict)
            raise conflict
        left = [(member, reversal) for member, reversal in looked if reversal and not reversal.done]
        if not left:
            return Reversal("already as it was", done=True)
        bound = {_name(member): reversal.binds for member, reversal in left if reversal.binds}
        notes = tuple(dict.fromkeys(note for _, reversal in left for note in reversal.notes))
        if force and bound:
            notes = (f"Force overwrites later changes to {safe_list(bound, 10)}.",)
        return Reversal(
            change.reverse,
            notes=notes,
            binds=fingerprint(Several(bound.items())) if bound else "",
            data=_MemberUndos(left),
        )

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        def keep_one(member: _Member) -> Sequence[Finding]:
            try:
                return _objects.keep(*member, context)
            except BackoutError:
                return ()  # Its undo tries once more, and fails alone.

        members = [] if isinstance(reversal.data, Conflict) else reversal.data.members
        made = _in_parallel(keep_one, members)
        return folded([finding for each in made for finding in each], context)

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if isinstance(reversal.data, Conflict):
            raise reversal.data

    def undo(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        work: _MemberUndos = reversal.data

        def undo_one(member: _Member) -> Sequence[Finding]:
            try:
                return _objects.undo(*member, context)
            except BackoutError as error:
                # Raising would lose the others' redo, and with it the copies of what they replaced.
                work.failures.append(f"{_name(member[0])}: {error}")
                return ()

        redo = [finding for made in _in_parallel(undo_one, work.members) for finding in made]
        return folded(redo, context)

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        work: _MemberUndos = reversal.data
        if work.failures:
            raise BackoutError(
                f"{count(len(work.failures), 'object')} of {len(work.members):,} failed; the rest "
                "are undone. Roll back again to retry them.\n" + "\n".join(work.failures[:10])
            )
        super().verify(change, reversal, context)

    def diff(self, change: Finding, context: Context) -> str:
        return "".join(f"{member.label}\n" for member in _members(change, context))


def _members(change: Finding, context: Context) -> list[Finding]:
    return list(map(Finding.model_validate, context.blobs.get_json(change.data["manifest"])))


def _name(member: Finding) -> str:
    return OBJECT.title(member.data["key"])


def _in_parallel(work: Callable[[_In], _Out], items: Sequence[_In]) -> list[_Out]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))
