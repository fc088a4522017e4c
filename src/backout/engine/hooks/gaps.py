"""Pausing, which must work with no worker, and the gaps that it leaves in ledgers."""

import json
import os
import time
from contextlib import suppress
from datetime import UTC, datetime

from backout.local import hook_state as state
from backout.local.wire import WorkerError, ask_once
from backout.model.entries import Note, NoteKind

_PATIENCE_SECONDS = 5


def set_paused(home: str, paused: bool, by: str) -> bool:
    """False if it was so already. With no worker, a ledger shows the gap from its next step."""
    changed = (_pause if paused else _resume)(home, by)
    if changed:
        with suppress(WorkerError, OSError):
            ask_once(home, {"op": "hook.pause"}, timeout=_PATIENCE_SECONDS)
    return changed


def _pause(home: str, by: str) -> bool:
    if state.is_paused(home):
        return False
    state.write_state(home, "paused", text=by)
    return True


def _resume(home: str, by: str) -> bool:
    if (paused := _current(home)) is None:
        return False
    lines = "".join(json.dumps(each) + "\n" for each in (paused, (time.time(), "resume", by)))
    state.write_state(home, "gaps", text=state.read_state(home, "gaps") + lines)
    state.remove_state(home, "paused")
    return True


def notes_since(home: str, conversation: str, moment: float) -> list[tuple[float, Note]]:
    """The pauses and resumptions after the moment that fell into the conversation, in order."""
    marks: list[tuple[float, NoteKind, str]] = []
    for line in state.read_state(home, "gaps").splitlines():
        with suppress(ValueError, TypeError):
            at, kind, by = json.loads(line)
            marks.append((float(at), kind, by))
    marks += filter(None, [_current(home)])
    if not marks or marks[-1][0] <= moment:
        return []
    began = os.stat(state.state_path(home, "conversations", conversation)).st_mtime
    resumed_before = max(
        (at for at, kind, _ in marks if kind == "resume" and at < began), default=0
    )
    return [
        (at, Note(kind=kind, by=by or None, text=_time(at)))
        for at, kind, by in marks
        if at > max(moment, resumed_before)
    ]


def _current(home: str) -> tuple[float, NoteKind, str] | None:
    try:
        at = os.stat(state.state_path(home, "paused")).st_mtime
    except FileNotFoundError:
        return None
    return at, "pause", state.read_state(home, "paused").strip()


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"
