"""Reads the whole store back, and says whose records and copies are damaged."""

from collections import defaultdict
from collections.abc import Iterator

from backout.model.errors import StoreError
from backout.model.health import Check
from backout.model.text import count, listed
from backout.store.gc_roots import Root, Surveyor, snapshot
from backout.store.store import Store

_SHOWN = 5
_RESTORE = "Restore the home from a backup to get it back."


def verify(store: Store, *, copies: bool = True) -> list[Check]:
    """It changes nothing, and may run beside steps. Without `copies` it does not hash them."""
    try:
        with snapshot(store.database):
            return list(_checks(store, copies))
    except StoreError as error:
        return [unreadable(error)]


def unreadable(error: StoreError) -> Check:
    cause = str(error).removesuffix(' Run "backout doctor".')
    advice = "" if "Upgrade" in cause else f" {_RESTORE}"
    return Check(name="store", result="failed", detail=f"{cause}{advice}")


def _checks(store: Store, copies: bool) -> Iterator[Check]:
    verdict = store.database.row("PRAGMA quick_check(1)")[0]
    if verdict != "ok":
        raise StoreError(f"{store.database.path} is damaged: {' '.join(verdict.split())}.")
    survey = Surveyor(store.blobs).survey()
    holders = [survey.home, *survey.tasks.values(), *survey.indexes.values()]
    named = {ref for holder in holders for ref in holder.copies} & survey.sizes.keys()
    files = named.intersection(
        ref for (ref,) in store.database.rows("SELECT ref FROM blobs WHERE body IS NULL")
    )
    there = survey.sizes.keys() - {ref for ref in files if not store.blobs.path(ref).exists()}
    # A part is read with each copy that it belongs to.
    named -= {part for ref in named for part in survey.parts.get(ref, ())} - {
        ref for holder in holders for ref in holder.required
    }
    lost = {ref: "missing" for ref in named if not there >= {ref, *survey.parts.get(ref, ())}}
    lost |= {ref: "damaged" for ref in named - lost.keys() if copies and not _is_whole(store, ref)}
    for holder in holders:
        lost |= dict.fromkeys(holder.required - survey.sizes.keys(), "missing")

    for_a_task = "An undo that needs it fails and changes nothing; other tasks work."
    for_an_index = 'Run "touch" on each such file, so that the next step copies it again.'
    advised = [
        ("the home's records", survey.home, f"Whatever needs it will fail. {_RESTORE}"),
        *(
            (f"task {name}", task, f"{for_a_task} {_RESTORE}")
            for name, task in survey.tasks.items()
        ),
        *((f"workspace {index.name}", index, for_an_index) for index in survey.indexes.values()),
    ]
    found = [check for name, root, advice in advised for check in _damage(name, root, lost, advice)]
    read = "read back" if copies else "not read"
    whole = f"{count(len(survey.tasks), 'task')}; {len(named):,} saved copies, {read}"
    yield from found or [Check(name="store", result="ok", detail=whole)]


def _damage(name: str, holder: Root, lost: dict[str, str], advice: str) -> Iterator[Check]:
    places: dict[str, list[str]] = defaultdict(list)
    for place in holder.damaged:
        places["Damaged record"].append(place)
    for ref in sorted(lost.keys() & holder.copies.keys()):
        places[f"{lost[ref].capitalize()} copy"].append(holder.copies[ref])
    if places:
        what = " ".join(
            f"{how}: {listed(sorted(set(where)), _SHOWN)}." for how, where in places.items()
        )
        yield Check(name=name, result="failed", detail=f"{what} {advice}")


def _is_whole(store: Store, ref: str) -> bool:
    try:
        store.blobs.verify(ref)
    except StoreError:
        return False
    return True
