"""Whether a worker with `[approvers]` can keep its promise on this machine."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from backout.local.home import SETTINGS_VARIABLE, settings_path
from backout.model.health import Check
from backout.model.settings import Settings
from backout.model.text import listed


def check_approvers(home: Path, settings: Settings) -> Iterator[Check]:
    if not settings.approvers:
        return
    if shutil.which("ssh-keygen") is None:
        detail = "ssh-keygen is not on PATH, so nothing can be approved. Install OpenSSH's client."
        yield Check(name="approvers", result="failed", detail=detail)
    elif place := _changeable(Path(settings_path(str(home)))):
        detail = (
            f"This user can change {place}, so a step could edit [approvers]. Keep the settings "
            f"where only another user can write, and name them in {SETTINGS_VARIABLE}."
        )
        yield Check(name="approvers", result="warning", detail=detail)
    else:
        detail = f"every approval must be signed, by {listed(settings.approvers, 10, ' or ')}"
        yield Check(name="approvers", result="ok", detail=detail)


def _changeable(file: Path) -> Path | None:
    """The file, or a folder on the way to it in which another could be put in its place."""
    real = file.resolve()
    for path in (real, *real.parents, *file.parents):
        # An owner can give themselves any permission, except on a read-only mount.
        owned = path.stat().st_uid == os.getuid() and not os.statvfs(path).f_flag & os.ST_RDONLY
        if owned or os.access(path, os.W_OK):
            return path
    return None
