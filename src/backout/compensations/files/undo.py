"""Undoing one path's change, or one database's."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from backout.compensations.base import LiveUser, Reversal
from backout.compensations.context import Context
from backout.compensations.files import databases
from backout.compensations.files.by_hand import by_hand
from backout.compensations.files.databases import Files
from backout.compensations.files.draft import ReversalDraft
from backout.compensations.files.entry import Entry, in_words, is_folder, same
from backout.compensations.files.hunks import Edit, Indivisible, read_text
from backout.compensations.files.names import in_version_control, is_real_folder, spelled
from backout.compensations.files.open_files import OpenFiles
from backout.compensations.files.record import (
    FOLLOWERS,
    FileRecord,
    FollowersRecord,
)
from backout.compensations.files.wanted import Overlap, content_diff
from backout.compensations.files.writes import DiskCompensation
from backout.model.change import Finding
from backout.model.errors import Conflict, FirmConflict, LeftAlone
from backout.model.text import listed


class FileCompensation(DiskCompensation):
    kind = "file"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        record, draft = FileRecord.of(change), ReversalDraft(context, force=force)
        _refuse_a_part(record, draft)
        draft.check_branch(record)
        # An undo by rows brings back what a step left in a database, but not the same bytes.
        by_rows = databases.goes_by_rows(record, record.after, context.blobs)
        old, new = record.before, record.after
        is_rewritten = (old and old.content) != (new and new.content)
        if record.sidecars or _has_logs_now(record, draft) or (by_rows and is_rewritten):
            _take_out_of_database(record, draft)
        elif by_rows:  # Only its mode or owner goes back, whatever its rows are by now.
            draft.destroys_nothing = True
            draft.take_out(_with_content(record, draft.look(record)))
        else:
            draft.take_out(record)
        draft.mind_the_index(record)
        if record.settled:
            return draft.reversal(
                f"write {record.name} as settled", "it stays as it is, as settled"
            )
        gone = record.before is None
        return draft.reversal(change.reverse, "already gone" if gone else "already as before")

    def users(self, change: Finding, context: Context) -> Iterable[LiveUser]:
        if not change.id.endswith(
            (".tf", ".tf.json", ".tofu", ".tofu.json", ".tfvars", ".tfvars.json")
        ):
            return ()
        # Terraform's family builds on this one, and few tasks need it loaded.
        from backout.compensations.terraform.sources import moves_that_need

        return moves_that_need(FileRecord.of(change), context)

    def by_hand_with_copy(self, change: Finding) -> str | None:
        record = FileRecord.of(change)
        path, main = record.path, databases.database_of(record.path)
        is_a_part = record.sidecars or databases.is_database(path) or databases.is_database(main)
        reachable = is_real_folder(os.path.dirname(path)) and spelled(path) == path
        return None if is_a_part or not reachable or OpenFiles().holder(path) else by_hand(record)

    def diff(self, change: Finding, context: Context) -> str:
        return _diff(FileRecord.of(change), context)


class FollowersCompensation(DiskCompensation):
    kind = FOLLOWERS

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        draft = ReversalDraft(context, force=force)
        for record in reversed(_followers(change)):
            try:
                with suppress(LeftAlone):
                    draft.take_out(record)
            except Conflict as conflict:
                kind = Conflict if isinstance(conflict, Overlap) else type(conflict)
                raise kind(f"{record.name}: {conflict}") from None
        draft.notes = list(dict.fromkeys(draft.notes))
        return draft.reversal(change.reverse)

    def diff(self, change: Finding, context: Context) -> str:
        return "".join(_diff(record, context) for record in _followers(change))


def _followers(change: Finding) -> list[FileRecord]:
    record = FollowersRecord.of(change)
    return [FileRecord(record.root, path, *states) for path, states in record.files.items()]


def _refuse_a_part(record: FileRecord, draft: ReversalDraft) -> None:
    """Earlier releases recorded these as ordinary files."""
    if in_version_control(record.path.removeprefix(record.root)):
        raise LeftAlone("it is part of a repository's own records, which Backout never edits")
    main = databases.database_of(record.path)
    if main and databases.is_database(draft.view.real(main)):
        draft.refuse_if_open(main)
        raise FirmConflict("It is part of a SQLite database, which would lose rows without it.")


def _has_logs_now(record: FileRecord, draft: ReversalDraft) -> bool:
    """A program that was killed leaves its newest rows there, and not in the database's file."""
    before, after = record.before, record.after
    if (before and before.content) == (after and after.content) or is_folder(before or after):
        return False
    real = draft.view.real(record.path)
    if not (real and any(os.path.lexists(real + end) for end in databases.LOGS)):
        return False
    return databases.is_database(real) or os.path.lexists(f"{real}-wal")


def _with_content(record: FileRecord, found: Entry | None) -> FileRecord:
    if not (found and found.type == "file" and record.before and record.after):
        return record
    states = (record.before, record.after)
    old, new = (each._replace(content=found.content, size=found.size) for each in states)
    return replace(record, before=old, after=new)


def _take_out_of_database(record: FileRecord, draft: ReversalDraft) -> None:
    ends, blobs = (*databases.SIDECARS, ""), draft.blobs
    before, after = databases.sides(record.files)
    for end in reversed(ends):
        draft.refuse_if_open(record.path + end)
    found = {end: draft.look(record, end) for end in ends}
    main, old = found[""], record.before
    if main and old and record.after and old.mode == record.after.mode:
        old = old._replace(mode=main.mode)  # The step did not set it.
    rows = draft.view.rows_undone(record.path)
    if databases.same_rows(found, before, blobs) and (main and main.mode) == (old and old.mode):
        return
    if not (record.after or databases.has_content(found)) or databases.will_hold(
        found, rows, after, blobs
    ):
        draft.destroys_nothing = True
    else:
        draft.overrule(_what_happened(record, found), main)
    if any(entry and entry.type != "file" for entry in found.values()):
        raise FirmConflict("No copy of what is there now can be kept. Move it away first.")
    if databases.is_torn(before, blobs):
        draft.overrule("its copy was made while a program wrote to it, and is damaged")
    draft.hold_an_only_copy(record, main, old)
    # No log ever lies beside a database that it does not belong to, even after a crash.
    for end, now, wanted in (
        *((end, found[end], None) for end in databases.SIDECARS),
        ("", main, old),
        *((end, None, before.get(end)) for end in databases.SIDECARS),
    ):
        if not same(now, wanted):
            draft.write(replace(record, path=record.path + end), now, wanted)
    logs = {end: (found[end], before.get(end)) for end in databases.SIDECARS}
    redo = replace(draft.redone(record, main, old), sidecars=logs)
    draft.redo.append(redo.finding())


def _what_happened(record: FileRecord, found: Files) -> str:
    if found[""]:
        how = "changed" if record.after else "made again"
        return f"{how} since the step, and a database cannot be merged"
    logs = [record.name + end for end in databases.LOGS if (log := found[end]) and log.size]
    if record.after or not logs:
        return "deleted since the step"
    return (
        f"{record.name} is gone, but a program has written to the leftover {listed(logs)} since "
        "the step. Force brings back the rows from before the step, and discards what was "
        "committed to that log since"
    )


def _diff(record: FileRecord, context: Context) -> str:
    before, after = record.before, record.after
    if record.sidecars:
        return "Not shown as text: it is a SQLite database\n"
    header = ""
    if before and after and before.mode != after.mode:
        header = f"old mode {before.mode:o}\nnew mode {after.mode:o}\n"
    if (before and before.content) == (after and after.content) or is_folder(after or before):
        return header
    with suppress(Indivisible):
        if before and after:
            hunks = Edit(*(read_text(each, context.blobs) for each in (before, after))).texts()
            return "".join([header, f"--- a/{record.name}\n+++ b/{record.name}\n", *hunks])
    shown = content_diff(record.name, before, after, context.blobs)
    return header + (shown or f"Not shown as text: {in_words(before)} became {in_words(after)}\n")
