"""Undoing a move: the thing itself goes back, with whatever has happened to it since."""

import os
from dataclasses import replace

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.files import databases
from backout.compensations.files.draft import ReversalDraft
from backout.compensations.files.entry import COPIED, Entry, is_folder
from backout.compensations.files.names import is_terraform_state
from backout.compensations.files.open_files import InUse
from backout.compensations.files.record import FileRecord, MoveRecord, display, file_id
from backout.compensations.files.writes import DiskCompensation, Rename
from backout.model.change import Finding
from backout.model.errors import FirmConflict
from backout.planning.selection import MOVE


class MoveCompensation(DiskCompensation):
    kind = MOVE

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        move, draft = MoveRecord.of(change), ReversalDraft(context, force=force)
        draft.check_branch(move)
        source, place = (_at(move, path) for path in (move.source, move.path))
        # After a change of case alone, each of the two names answers for the other.
        found = None if draft.view.taken_by(move.path) == move.source else draft.look(place)
        occupant = None if draft.view.taken_by(move.source) == move.path else draft.look(source)
        if found is None:
            if not _is_what_moved(move, move.source, occupant, draft):
                draft.overrule(f"{place.name} was deleted or moved since the step")
                _refuse_to_mix_databases(move, occupant, draft)
                _restore_from_copies(move, draft)
        elif occupant and _is_itself(move.moved, occupant) and not _is_itself(move.moved, found):
            pass  # It is back, and something else has taken its later place.
        else:
            _move_back(move, found, occupant, draft)
        draft.mind_the_index(move)
        return draft.reversal(change.reverse, "already back")

    def diff(self, change: Finding, context: Context) -> str:
        move = MoveRecord.of(change)
        source, path = (display(move.root, each) for each in (move.source, move.path))
        return f"rename from {source}\nrename to {path}\n"


def _move_back(
    move: MoveRecord, found: Entry, occupant: Entry | None, draft: ReversalDraft
) -> None:
    source, place = (_at(move, path) for path in (move.source, move.path))
    _refuse_if_in_use(move, draft)
    _refuse_to_mix_databases(move, occupant, draft)
    if not _is_what_moved(move, move.path, found, draft):
        kinds = {found.type, move.moved.type}
        if "folder" in kinds or ("link" in kinds and len(kinds) > 1):
            draft.overrule(f"{place.name} was replaced since the step")
        draft.merged = True
        draft.notes.append("it changed after the move, and those changes go with it")
    if occupant:
        draft.overrule(f"{source.name} was made again since the step", occupant)
        if is_terraform_state(os.path.basename(move.source)):
            raise FirmConflict(f"{source.name} is Terraform state again. Move it away first.")
        draft.put(source, occupant, None)
    draft.make_parents(source)
    draft.view.assume_moved(move.path, move.source)
    draft.writes.append(Rename(move.path, move.source))
    pins = draft.redone(source, None, None)
    moved = found if found.type == move.moved.type else move.moved
    back = replace(move, source=move.path, path=move.source, moved=moved)
    draft.redo.append(replace(back, branch=pins.branch, log_size=pins.log_size).finding())


def _refuse_if_in_use(move: MoveRecord, draft: ReversalDraft) -> None:
    draft.refuse_if_open(move.path)
    real = draft.view.real(move.path)
    if real and (holder := draft.view.open_files.writer_under(real)):
        raise InUse(f"{holder} has a file in it open for writing. Stop it, and roll back again.")
    main = databases.database_of(move.path)
    left = main and file_id(main) not in draft.context.selected
    logs = (draft.view.look(move.path + end, 0) for end in databases.LOGS)
    if (main and left and databases.is_database(draft.view.real(main))) or (
        databases.is_database(real) and any(log and log.size for log in logs)
    ):
        raise FirmConflict(
            "It would part a SQLite database from its log, which holds rows. Select the moves "
            "of both, or open and close the database once."
        )


def _refuse_to_mix_databases(
    move: MoveRecord, occupant: Entry | None, draft: ReversalDraft
) -> None:
    """SQLite plays a log into whichever database lies beside it, and so ruins any but its own."""
    view, main = draft.view, databases.database_of(move.source)
    own = databases.database_of(move.path)
    mixes = main and own and all(databases.is_database(view.real(each)) for each in (main, own))
    for end in databases.LOGS:
        if (log := view.look(move.source + end, 0)) and log.size:
            real, moved_too = view.real(move.path), draft.context.recorded(file_id(move.path + end))
            newer = real and os.path.lexists(real) and log.born > os.lstat(real).st_ctime_ns
            mixes = mixes or bool(occupant or (newer and not moved_too))
    if mixes:
        raise FirmConflict(
            f"Another SQLite database is at {display(move.root, main or move.source)} now. "
            "Move it away first, with its -wal, -shm and -journal files."
        )


def _restore_from_copies(move: MoveRecord, draft: ReversalDraft) -> None:
    entries = move.at(move.source)
    if any(entry.type not in (*COPIED, "regenerable") for _, entry in entries):
        raise FirmConflict("It is gone, and no copy of all of it was kept.")
    for path, entry in entries:
        if entry.type in COPIED:
            draft.take_out(replace(_at(move, path), before=entry, after=None))


def _at(move: MoveRecord, path: str) -> FileRecord:
    return FileRecord(move.root, path, move.moved, move.moved, move.repository, move.branch)


def _is_itself(moved: Entry, found: Entry) -> bool:
    return bool(moved.born) and (moved.inode, moved.born) == (found.inode, found.born)


def _is_what_moved(move: MoveRecord, path: str, found: Entry | None, draft: ReversalDraft) -> bool:
    """A folder still is, whatever it holds by now. So is one that was made anew with its names."""
    moved = move.moved
    if found is None:
        return False
    if is_folder(found) and not _is_itself(moved, found):
        names = (rest for rest in move.contents if rest.count("/") == 1)
        there = (draft.view.taken_by(path + n) or draft.view.look(path + n, 0) for n in names)
        return is_folder(moved) and all(there)
    if moved.type in COPIED and found.type in COPIED:
        if databases.goes_by_rows(_at(move, path), moved, draft.blobs):
            rows = draft.view.rows_undone(path)
            if databases.will_hold({"": found}, rows, {"": moved}, draft.blobs):
                return True
        return (moved.type, moved.content) == (found.type, found.content)
    return _is_itself(moved, found) or (moved.size, moved.mtime) == (found.size, found.mtime)
