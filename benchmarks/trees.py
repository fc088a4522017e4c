"""Workspaces to measure in, and git's checkpoint of them."""

import os
import random
import subprocess
from functools import cache
from pathlib import Path

FILES_IN_A_FOLDER = 50
FIRST_LINE = "# revision 0"


@cache
def _source():
    return "".join(
        path.read_text(errors="replace") for path in sorted(Path(os.__file__).parent.glob("*.py"))
    )


class Tree:
    """Pieces of Python's standard library, no two alike, of about 4 kB on average."""

    def __init__(self, root, files, env):
        self.root, self.size = root, files
        self._git = {**env, "GIT_DIR": f"{root}.git", "GIT_WORK_TREE": str(root)}
        chance, source = random.Random(root.name), _source()
        for number in range(files):
            path = self.file(number)
            if number % FILES_IN_A_FOLDER == 0:
                path.parent.mkdir(parents=True)
            start = chance.randrange(len(source) - 100_000)
            text = source[start : start + min(int(chance.lognormvariate(7.8, 1)), 100_000)]
            path.write_text(f"{FIRST_LINE}\n# {root.name} {number}\n{text}")
        self._run("init", "-q")
        os.sync()

    def file(self, number):
        folder = number % self.size // FILES_IN_A_FOLDER
        return self.root / f"package{folder // 50}/module{folder}/file{number % self.size}.py"

    def checkpoint(self):
        self._run("add", "-A")
        self._run("commit", "-q", "-m", "checkpoint")

    def _run(self, *arguments):
        # Its housekeeping would run in the background, during other samples.
        command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments]
        subprocess.run(command, cwd=self.root, env=self._git, check=True)
