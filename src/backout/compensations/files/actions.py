"""The file steps that the worker executes."""

import os
import shutil

from backout.compensations.files import write
from backout.compensations.files.entry import COPIED, Entry, States, differs, read_entry
from backout.compensations.files.names import is_real_folder
from backout.model.errors import StepFailed
from backout.model.spec import Edit, StepSpec
from backout.model.text import one_line
from backout.store.blobs import Blobs, sync_folder


class ChangedSinceCapture(StepFailed):
    """Someone else changed the file after it was captured, so the step wrote nothing."""


def perform(step: StepSpec, path: str, before: States, blobs: Blobs) -> None:
    """`path` is confined to the workspace, and `before` has its captured state."""
    name, entry = one_line(step.path or ""), before[path]
    if entry is None and not step.write:
        raise StepFailed(f"{name} does not exist.")
    try:
        if step.remove:
            _check_copies(step, before)
            shutil.rmtree(path) if is_real_folder(path) else os.unlink(path)
        else:
            if entry and entry.type != "file":
                what = f"a {entry.type}" if entry.type in COPIED else f"not copied ({entry.type})"
                raise StepFailed(f"{name} is {what}. Name a file, or use a shell step.")
            content = step.write.raw() if step.write else _edited(step.edit, entry, blobs)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if not is_real_folder(os.path.dirname(path)):
                raise StepFailed(f"A folder on the way to {name} has just become a link.")
            write.replace(path, [content], entry, ready=lambda: _check_same(name, path, entry))
        sync_folder(os.path.dirname(path))
    except OSError as error:
        raise StepFailed(f"Cannot change {name}: {error.strerror}.") from error


def _check_same(name: str, path: str, captured: Entry | None) -> None:
    if differs(read_entry(path, None, captured.size if captured else 0), captured):
        raise ChangedSinceCapture(
            f"{name} changed a moment ago, so it was left alone. Read it again."
        )


def _check_copies(step: StepSpec, before: States) -> None:
    lost = [path for path, e in before.items() if e and e.type not in (*COPIED, "regenerable")]
    if lost and not step.irreversible:
        raise StepFailed(
            f"No copy of {one_line(min(lost))} can be kept, so nothing was removed. "
            'To remove it anyway, give the step an "irreversible" reason.'
        )


def _edited(edit: Edit | None, entry: Entry | None, blobs: Blobs) -> bytes:
    assert edit is not None and entry is not None
    content, old, new = blobs.get(entry.content), edit.old.encode(), edit.new.encode()
    if b"\r" not in old + new and content.count(b"\n") == content.count(b"\r\n") > 0:
        old, new = (text.replace(b"\n", b"\r\n") for text in (old, new))
    times = content.count(old)
    if times == 0:
        raise StepFailed(f'{one_line(edit.path)} does not contain the "old" text. Read it again.')
    if times > 1 and not edit.all:
        raise StepFailed(
            f'{one_line(edit.path)} contains the "old" text {times} times. '
            'Give more of the text around it, or set "all".'
        )
    return content.replace(old, new)
