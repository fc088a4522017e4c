"""Opens a conflict in the person's merge tool, or else in their editor. It works on copies."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backout.cli.common import home
from backout.client.approver import approver
from backout.compensations.files.sides import Sides
from backout.model.errors import BackoutError
from backout.model.text import one_line
from backout.store.blobs import reference

_DRAFTS, _KEPT_SECONDS = "merges", 30 * 86400
_STDERR = 2
"""A tool draws there, since the command's own output may be JSON."""
_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding\n"


def run(sides: Sides) -> bytes | None:
    """What the person saved, or None if they saved nothing. It raises if the tool failed, or if
    conflict markers are left. Their work is kept, and the next run for these sides opens it."""
    approver(None)
    _forget_old_drafts()
    draft, marked = _draft(sides), sides.marked()
    settings = _git_settings(os.path.dirname(sides.path))
    with saying_where(sides), tempfile.TemporaryDirectory(prefix="merge-", dir=home()) as folder:
        file = Path(folder, draft.name)
        file.write_bytes(draft.read_bytes() if draft.is_file() else marked)
        tool = settings.get("merge.tool")
        try:
            code = _through_git(sides, file, settings) if tool else _edit(file)
        finally:
            result = file.read_bytes() if file.is_file() else None
            if result not in (None, marked):
                draft.parent.mkdir(0o700, parents=True, exist_ok=True)
                file.replace(draft)
        if code or result is None:
            what = f"The merge tool {one_line(tool)}" if tool else "The editor"
            how = f"exit code {code}" if code else "its file is gone"
            raise BackoutError(f"{what} did not succeed ({how}), so nothing is settled.")
        if result == marked:
            return None
        if line := sides.new_marker(result):
            raise BackoutError(f"Line {line} is still a conflict marker, so nothing is settled.")
    return result


def earlier_work(sides: Sides) -> str:
    """Says where the person's work on this conflict is, if there is any."""
    if (draft := _draft(sides)).is_file():
        return f"Your work is kept, and is reopened unless the file changes: {one_line(str(draft))}"
    others = draft.parent.parent.glob(f"*/{draft.name}")
    if newest := max(others, key=lambda each: each.stat().st_mtime, default=None):
        return f"Your work on the file as it was earlier is kept: {one_line(str(newest))}"
    return ""


@contextmanager
def saying_where(sides: Sides) -> Iterator[None]:
    """A refusal also says where the person's work is."""
    try:
        yield
    except BackoutError as error:
        if where := earlier_work(sides):
            error.args = (f"{error} {where}",)
        raise


def _draft(sides: Sides) -> Path:
    """Work on another `now` would take out what was saved since, so each has its own."""
    change = reference([os.fsencode(sides.path), b"\0", sides.before, b"\0", sides.after])
    # Tools colour a file by its extension, and git reads some names as patterns or as its own.
    name = "settle-" + re.sub(r"[^\w.-]", "_", Path(sides.path).name)[-50:]
    return home() / _DRAFTS / change[-12:] / reference([sides.now])[-12:] / name


def _forget_old_drafts() -> None:
    for folder in (home() / _DRAFTS).glob("*/*/"):
        with suppress(OSError):
            if all(time.time() - each.stat().st_mtime > _KEPT_SECONDS for each in folder.iterdir()):
                shutil.rmtree(folder)
                folder.parent.rmdir()


def _edit(file: Path) -> int:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor:
        raise BackoutError("There is no merge tool. Set git's merge.tool, or VISUAL or EDITOR.")
    return subprocess.call(["sh", "-c", f'{editor} "$1"', "sh", file], stdout=_STDERR)


def _git_settings(folder: str) -> dict[str, str]:
    """As git has them where the file is, so a project's own choice counts."""
    if not shutil.which("git"):
        return {}
    near = next(each for each in (Path(folder), *Path(folder).parents) if each.is_dir())
    command = ["git", "config", "-z", "--get-regexp", r"^(merge\.(gui)?tool$|mergetool\.)"]
    found = subprocess.run(command, cwd=near, capture_output=True, check=False).stdout
    entries = (each.partition("\n") for each in os.fsdecode(found).split("\0") if each)
    return {name: value if given else "true" for name, given, value in entries}


def _through_git(sides: Sides, file: Path, own: dict[str, str]) -> int:
    """`git mergetool` knows how to start each tool. It gets a repository with this one conflict."""
    settings = {
        f"mergetool.{own['merge.tool']}.trustexitcode": "true",
        **own,
        "mergetool.writetotemp": "false",
        "core.hookspath": os.devnull,
        "core.fsmonitor": "false",
    }
    local = subprocess.check_output(["git", "rev-parse", "--local-env-vars"], text=True).split()
    env = {name: value for name, value in os.environ.items() if name not in local}
    env["GIT_CONFIG_COUNT"] = str(len(settings))
    for number, (name, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}

    def git(*words: str, given: bytes = b"") -> bytes:
        done = subprocess.run(
            ["git", *words], cwd=file.parent, env=env, input=given, capture_output=True, check=False
        )
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace").strip())
            raise BackoutError(f"git {words[0]} failed, so nothing is settled: {said}")
        return done.stdout.strip()

    git("init", "--quiet", "--template=")
    (info := file.parent / ".git" / "info").mkdir()
    (info / "attributes").write_text(_AS_THEY_ARE)
    for stage, content in enumerate((sides.after, sides.now, sides.before), 1):
        stored = git("hash-object", "-w", "--stdin", given=content)
        entry = b"100644 %b %d\t%b\0" % (stored, stage, os.fsencode(file.name))
        git("update-index", "-z", "--index-info", given=entry)
    command = ["git", "mergetool", "--no-prompt"]
    return subprocess.call(command, cwd=file.parent, env=env, stdout=_STDERR)
