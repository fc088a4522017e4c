"""What a step staged or unstaged. Its undo puts those paths' entries back in the index."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.files import git
from backout.compensations.files.record import file_id, records_of
from backout.compensations.git.compensation import GitCompensation, git_finding, with_objects
from backout.compensations.git.objects import Kept, ObjectKeeper
from backout.compensations.git.repository import Repository, records_folder
from backout.compensations.git.staged import INTENT, Entries, Index
from backout.compensations.shared.diffs import text_diff
from backout.compensations.shared.drift import Several, judge_drift
from backout.model.change import Finding
from backout.model.errors import BackoutError, Conflict, DependencyError, FirmConflict
from backout.model.text import listed
from backout.store.blobs import Blobs

_GITLINK = "160000"
_MAX_BYTES = 100_000_000
_MOST_TIED = 20


class Row(NamedTuple):
    """One path, stored as a JSON list. None means that nothing is staged, whatever HEAD is."""

    before: Entries | None
    after: Entries | None
    committed: list[Entries]
    """What HEAD had there, before and after."""
    flag: str = ""


class _Work(NamedTuple):
    place: Index
    commit: str
    rows: dict[str, Row]
    """What the undo will change."""
    theirs: list[str]
    """The paths that it leaves, since someone changed them."""


def objects_in(sides: Iterable[Entries | None]) -> list[str]:
    entries = (entry.split() for side in sides for entry in side or ())
    return sorted({name for mode, name, stage in entries if mode != _GITLINK and stage != INTENT})


def changed(repository: Repository, tree: str, rows: Mapping[str, Row], during: str) -> Finding:
    """`during` is the merge or the like that was under way."""
    paths = sorted(rows)
    names, verb, reverse = (
        listed(paths, 3),
        "changed what is staged of",
        "put back what was staged of",
    )
    if all(row.before is None for row in rows.values()):
        verb, reverse = "staged", "unstage"
    elif all(row.after is None for row in rows.values()):
        verb = "unstaged"
    needed = objects_in(row.before for row in rows.values())
    return git_finding(
        repository,
        "index",
        {"tree": tree, "rows": dict(rows), "during": during, "needed": needed},
        id=git.index_id(tree),
        kind=Staging.kind,
        effect="update",
        label=f"{verb} {names} in git",
        reverse=f"{reverse} {names} in git",
        depends_on=tuple(file_id(os.path.join(tree, path)) for path in paths[:_MOST_TIED]),
    )


def with_copy(finding: Finding, kept: Kept, keeper: ObjectKeeper, max_bytes: int) -> Finding:
    kept |= keeper.keep_alone({*finding.data["needed"]} - {*kept.tips}, max_bytes)
    finding = with_objects(finding, kept, keeper.repository, keeper.blobs, "staged files")
    is_lossy = finding.reversible and not {*kept.tips} >= {*finding.data["needed"]}
    return finding.model_copy(update={"reversibility": "lossy"}) if is_lossy else finding


class Staging(GitCompensation):
    """A path that someone changed holds up no other: the rest go back, and then the item fails."""

    kind = "git:index"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        tree = change.data["tree"]
        if records_folder(f"{tree}/.git") == change.data["repository"]:
            return super().check(change, context, force=force)
        if all(row.before is None for row in _rows(change).values()):
            return Reversal("already gone", done=True)
        raise FirmConflict(f"{tree} is not a working tree of that repository any more.")

    def reversal(
        self, change: Finding, repository: Repository, context: Context, force: bool
    ) -> Reversal:
        tree = change.data["tree"]
        index, commit = Index.of(tree, context.env), _commit(tree)
        rows, theirs = _to_change(change, index, commit, context)
        if not rows:
            return Reversal("already as it was", done=True)
        during = git.unfinished(tree, commit)
        if during not in ("", change.data["during"]):
            name = during.split()[0]
            raise FirmConflict(
                f"A git {name} is under way, so what is staged of {listed(rows, 5)} stays. "
                f'Finish it, or run "git {name} --abort", and roll back again.'
            )
        notes, override = [], judge_drift([], None, force=force)
        if force or len(theirs) == len(rows):
            seen = Several([path, rows[path].before, rows[path].committed] for path in theirs)
            override = judge_drift([_drift(tree, theirs)] * bool(theirs), seen, force=force)
            theirs = []
        elif theirs:
            notes.append(f"only in part: {_drift(tree, theirs)}")
            rows = {path: rows[path] for path in rows.keys() - {*theirs}}
        flags = index.flags(rows)
        rows = {path: row._replace(flag=flags.get(path, "")) for path, row in rows.items()}
        redo, work = changed(repository, tree, rows, during), _Work(index, commit, rows, theirs)
        return override.reversal(change.reverse, *notes, redo=[redo], data=work)

    def keep(self, change: Finding, reversal: Reversal, context: Context) -> Sequence[Finding]:
        keeper = ObjectKeeper(Repository.at(change.data["repository"], context.env), context.blobs)
        return [with_copy(redo, Kept(), keeper, _MAX_BYTES) for redo in reversal.redo]

    def write(
        self,
        change: Finding,
        reversal: Reversal,
        repository: Repository,
        blobs: Blobs,
        objects: set[str],
    ) -> None:
        (index, commit, rows, _), saved = reversal.data, _rows(change)
        wanted = {
            p: row.committed[0] if row.after is None else row.after for p, row in rows.items()
        }
        try:
            with index.draft() as draft:
                was = draft.staged(commit)
                moved = (
                    row.before != (was[p].new if p in was else None) for p, row in rows.items()
                )
                if any(moved) or _commit(index.tree) != commit:
                    raise Conflict("git's index changed a moment ago")
                draft.write(
                    wanted, {p: row.flag or saved[p].flag or "H" for p, row in rows.items()}
                )
                # Git drops a file that is in the way of a folder, and the reverse.
                now = draft.staged(commit)
                if others := [p for p in {*was, *now} - {*rows} if was.get(p) != now.get(p)]:
                    raise FirmConflict(f"Git's index now has {listed(others, 5)} in the way.")
        except (DependencyError, FirmConflict) as error:
            if staged := [path for path, row in rows.items() if row.after is None]:
                error.args = (f"{error} Still staged: {listed(staged, 5)}.",)
                error.manual_command = git.unstaging(index.tree, staged)
            raise

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        index, _, written, _ = reversal.data
        left, theirs = _to_change(change, index, _commit(index.tree), context)
        if not left.keys().isdisjoint(written):
            raise BackoutError("The undo was accepted, but git's index shows no such change.")
        if left:
            raise Conflict(f"{_drift(index.tree, theirs or list(left))}; the other paths are back")

    def diff(self, change: Finding, context: Context) -> str:
        def shown(path: str, entries: Entries | None) -> str:
            words = ["as in HEAD"] if entries is None else entries or ["removed"]
            return "".join(f"{path}: {each}\n" for each in words)

        rows = sorted(_rows(change).items())
        before = "".join(shown(path, row.before) for path, row in rows)
        return text_diff("index", before, "".join(shown(path, row.after) for path, row in rows))


def _to_change(
    change: Finding, index: Index, commit: str, context: Context
) -> tuple[dict[str, Row], list[str]]:
    """From now to what is wanted, and which of those paths someone has changed since."""
    saved, staged = _rows(change), index.staged(commit)
    # What a merge had staged means nothing once that merge is over.
    is_over = change.data["during"] not in ("", git.unfinished(index.tree, commit))
    chosen = [each.change for each in context.chosen(change.id)]
    older = [*map(_rows, chosen[chosen.index(change) + 1 :])] if change in chosen else []
    committed: dict[str, Entries] | None = None
    rows, theirs = {}, []
    for path, row in saved.items():
        wanted = None if is_over else row.before
        if path in staged:
            base, now = staged[path]
            if now == (row.committed[0] if wanted is None else wanted):
                continue
            is_ours = now == (row.committed[1] if row.after is None else row.after)
            rows[path] = Row(now, None if wanted == base else wanted, [base, base])
        else:
            if _earliest(path, wanted, older) is None:
                continue
            committed = index.committed(commit) if committed is None else committed
            if (base := committed.get(path, [])) == wanted:
                continue
            # Staging the old version over someone's commit would take that back with the next.
            is_ours = base in (row.after, row.committed[0]) or (
                base != row.committed[1] and _made(index.tree, path, base, context)
            )
            rows[path] = Row(None, wanted, [base, base])
        theirs += [] if is_ours else [path]
    return rows, theirs


def _earliest(path: str, wanted: Entries | None, older: list[dict[str, Row]]) -> Entries | None:
    """Where the rollback's other undos will take it from there."""
    for row in (rows[path] for rows in older if path in rows):
        if wanted is None or row.after != wanted:
            break
        wanted = row.before
    return wanted


def _made(tree: str, path: str, entries: Entries, context: Context) -> bool:
    """Whether the task itself left the file so."""
    name, changes = entries[0].split()[1] if entries else "0", context.recorded
    records = (r for each in changes(file_id(os.path.join(tree, path))) for r in records_of(each))
    return any(git.is_object(record.after, name, context.blobs) for record in records)


def _drift(tree: str, paths: list[str]) -> str:
    return (
        f"another version of {listed(paths, 5)} is staged or in HEAD now "
        f"(to unstage: {git.unstaging(tree, paths)})"
    )


def _commit(tree: str) -> str:
    if not (head := git.read_head(tree)):
        raise BackoutError(f"Cannot read git's HEAD in {tree}.")
    return head.commit


def _rows(change: Finding) -> dict[str, Row]:
    return {path: Row(*row) for path, row in change.data["rows"].items()}
