"""Reads the objects that a call names before it runs, and afterwards says what it changed."""

from collections.abc import Iterator, Mapping, Sequence

from backout.compensations.context import Context
from backout.compensations.kubernetes import findings
from backout.compensations.kubernetes.cluster import Cluster
from backout.compensations.kubernetes.contents import contents, gate
from backout.compensations.kubernetes.fields import ABSENT, edits, put_back
from backout.compensations.kubernetes.kinds import CLAIM, HOLDERS
from backout.compensations.kubernetes.objects import (
    Json,
    Ref,
    controller_of,
    present,
    settings,
    uid,
)
from backout.compensations.kubernetes.ownership import managers, writers
from backout.compensations.manual import manual
from backout.compensations.recorder import Outcome
from backout.model.change import Finding
from backout.model.text import listed


def look_before(
    cluster: Cluster, states: Mapping[Ref, Json | None], doomed: Sequence[Json], context: Context
) -> tuple[str, str | None]:
    """Stores the states, with what the doomed objects hold. Returns the reference, and any gate."""
    holdings = [(each, contents(cluster, each)) for each in doomed]
    held = {Ref.of(each): inside for each, inside in holdings}
    entries = [
        {
            "ref": ref,
            "before": before,
            "held": held[ref].objects if ref in held else [],
            "unread": held[ref].unread if ref in held else [],
        }
        for ref, before in states.items()
    ]
    return context.blobs.put_json(entries), gate(cluster, holdings, context)


def look_after(
    cluster: Cluster, saved: Json, outcome: Outcome, context: Context
) -> Iterator[Finding]:
    """`saved` has that reference as `objects`, the call's field `managers`, and if it `deletes`."""
    target, ours = cluster.target, tuple(saved["managers"])
    entries = context.blobs.get_json(saved["objects"])
    going: dict[str, Json] = {}
    held: dict[str, list[str]] = {}
    gaps: list[Finding] = []
    later: list[Finding] = []
    for entry in sorted(entries, key=lambda each: Ref(*each["ref"]).type not in HOLDERS):
        ref = Ref(*entry["ref"])
        before, after = present(entry["before"]), present(cluster.get(ref))
        if before and after and uid(before) == uid(after):
            own = _own_work(before, after, ours)
            if not saved["deletes"] and any(edits(settings(before), settings(own))):
                later.append(findings.updated(target, before, own, context))
            continue
        if before:
            # Undo runs backwards, so a holder comes after what it held.
            held[uid(before)] = [findings.change_id(target, Ref.of(o)) for o in entry["held"]]
            going |= {uid(each): each for each in (*entry["held"], before)}
            if entry["unread"]:
                why = f"No copy was kept of any {listed(entry['unread'], 10)}, for lack of access."
                gaps.append(manual(f"deleted the contents of {ref}", why, target=target))
        if after and not saved["deletes"] and (outcome.exit_code == 0 or _made_by(after, ours)):
            later.append(findings.created(target, after, context))
    yield from gaps
    for each in sorted(going.values(), key=lambda found: Ref.of(found).type in HOLDERS):
        if (controller_of(each) or {}).get("uid") not in going or Ref.of(each).type == CLAIM:
            deletion = findings.deleted(target, each, context)
            deletion.data["held"] = held.get(uid(each))
            yield deletion
    yield from later


def _own_work(before: Json, after: Json, ours: tuple[str, ...]) -> Json:
    """`after`, without what controllers and other clients wrote while the call ran."""
    theirs = [
        edit
        for edit in edits(settings(before), settings(after))
        if edit.new is not ABSENT
        and (wrote := writers(after, edit.path))
        and not any(name.startswith(ours) for name in wrote)
    ]
    return put_back(after, before, theirs)


def _made_by(found: Json, ours: tuple[str, ...]) -> bool:
    """False if the object is plainly someone else's, who was faster than a call that failed."""
    names = [each["manager"] for each in managers(found)]
    return not names or any(name.startswith(ours) for name in names)
