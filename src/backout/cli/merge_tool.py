"""Opens a conflict in the person's merge tool, or else in their editor. It works on copies."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from backout.cli.common import home
from backout.client.approver import approver
from backout.compensations.files.sides import Sides
from backout.model.errors import BackoutError
from backout.model.text import one_line

_STDERR = 2
"""A tool draws there, since the command's own output may be JSON."""
_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding\n"


def run(sides: Sides) -> bytes | None:
    """What the person saved, or None if they saved nothing. It raises if the tool failed, or if
    conflict markers are left."""
    approver(None)
    marked, settings = sides.marked(), _git_settings(os.path.dirname(sides.path))
    with tempfile.TemporaryDirectory(prefix="merge-", dir=home()) as folder:
        # Tools colour a file by its extension, and git reads some names as patterns or as its own.
        file = Path(folder, "settle-" + re.sub(r"[^\w.-]", "_", Path(sides.path).name)[-50:])
        file.write_bytes(marked)
        tool = settings.get("merge.tool")
        code = _through_git(sides, file, settings) if tool else _edit(file)
        if code or not file.is_file():
            what = f"The merge tool {one_line(tool)}" if tool else "The editor"
            how = f"exit code {code}" if code else "its file is gone"
            raise BackoutError(f"{what} did not succeed ({how}), so nothing is settled.")
        result = file.read_bytes()
    if result == marked:
        return None
    if line := sides.new_marker(result):
        raise BackoutError(f"Line {line} is still a conflict marker, so nothing is settled.")
    return result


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
