"""Why a workspace is scanned at every step, and what to do about it."""

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backout.compensations.files.events import Watch, silent_file_system
from backout.model.settings import FileSettings
from backout.model.text import count, one_line

_FILE = "scanned.json"
_LESS = "If steps are slow, use a smaller workspace, or add large folders to files.ignored."


class Reason(NamedTuple):
    kind: str
    """The person is told once of each."""
    text: str


def _foreseen(root: str, settings: FileSettings) -> Reason | None:
    """What rules out events, and is known without a look."""
    if sys.platform != "linux":
        return _in_full("system", root, "Backout uses file events only on Linux", _LESS)
    if settings.max_watches == 0:
        return _in_full("off", root, "files.max_watches is 0", "Remove it for faster steps.")
    with suppress(OSError):
        if kind := silent_file_system(root):
            why = f"it has files on {one_line(kind)}, which can change with no event"
            return _in_full("mount", root, why, "For faster steps, move it to a local disk.")
    return None


def after_a_look(
    root: str, settings: FileSettings, watch: Watch | None, paths: int
) -> Reason | None:
    if watch is None:
        advice = "For faster steps, close programs that watch files, or raise"
        advice += " fs.inotify.max_user_instances with sysctl."
        why = "the kernel gives Backout no inotify queue"
        return _foreseen(root, settings) or _in_full("queue", root, why, advice)
    if not watch.unwatched:
        return None
    start = f"Each shell step scans {count(watch.unwatched, 'folder')} of {one_line(root)}, since"
    if watch.most is not None and len(watch) >= watch.most:
        why = f"files.max_watches is {watch.most:,}. Raise or remove it for faster steps."
        return Reason("most", f"{start} {why}")
    # Half of it is Backout's, and other workspaces and regenerable folders take some.
    enough = 1 << (2 * max(2 * paths, watch.limit)).bit_length()
    command = f"sudo sysctl fs.inotify.max_user_watches={enough}"
    advice = f'For faster steps, run "{command}" and then "backout down".'
    return Reason("limit", f"{start} the kernel's watches have run out. {advice}")


def _in_full(kind: str, root: str, why: str, advice: str) -> Reason:
    return Reason(kind, f"Each shell step scans all of {one_line(root)}, since {why}. {advice}")


class Reasons:
    """Each workspace's as of its last shell step. A file holds them, so no worker need run."""

    def __init__(self, home: Path) -> None:
        self._path, self._lock = home / _FILE, threading.Lock()
        self._now: dict[str, Reason] = {}
        self._told: set[tuple[str, str]] = set()
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            saved = json.loads(self._path.read_bytes())
            self._now = {r: Reason(*each) for r, each in saved["now"].items() if os.path.isdir(r)}
            self._told = {(root, kind) for root, kind in saved["told"] if os.path.isdir(root)}

    def texts(self) -> dict[str, str]:
        return {root: reason.text for root, reason in self._now.items()}

    def expected(self, root: str, settings: FileSettings) -> Reason | None:
        """At its next step. Only a look finds that watches are lacking."""
        last = self._now.get(root)
        lacked = last if last and last.kind in ("queue", "most", "limit") else None
        return _foreseen(root, settings) or lacked

    def note(self, root: str, reason: Reason | None) -> None:
        with self._lock:
            if self._now.get(root) != reason:
                self._now = {r: each for r, each in {**self._now, root: reason}.items() if each}
                self._save()

    def untold(self, root: str) -> str:
        """What the person has yet to hear, if anything. The caller tells them."""
        with self._lock:
            reason = self._now.get(root)
            if reason is None or (root, reason.kind) in self._told:
                return ""
            self._told.add((root, reason.kind))
            self._save()
            return reason.text

    def _save(self) -> None:
        """It is only advice, so no step fails for it."""
        draft = self._path.with_suffix(".new")
        with suppress(OSError):
            draft.touch(0o600)
            draft.write_text(json.dumps({"format": 1, "now": self._now, "told": [*self._told]}))
            draft.replace(self._path)
