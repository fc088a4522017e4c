"""The contract suite over files, and the proof that it covers every registered kind."""

import importlib
import subprocess
from pathlib import Path

import pytest

from backout.compensations import registry
from backout.compensations.files.findings import file_findings
from backout.compensations.files.paths import capture, compare
from backout.model.settings import FileSettings
from backout.testing import Contract, Scenario, scratch_context
from tests.support.trees import tree

CASES = {
    "create": ("", "mkdir d; echo 1 > d/x", "mkdir d", "echo 2 > d/x"),
    "edit": ("mkdir d; seq 9 > d/x", "seq 5 > d/x", ": > d/x", "seq 2 > d/x"),
    "delete": ("mkdir d; echo 1 > d/x", "rm -r d", "rm d/x", "mkdir d; echo 2 > d/x"),
    "mode": ("mkdir d; touch d/x", "chmod 700 d/x d", "chmod 700 d", "chmod 400 d/x"),
    "link": ("mkdir d; ln -s a d/x", "ln -sf b d/x", "rm d/x", "ln -sf c d/x"),
}
"""What sets it up, the step, half of the step, and a colleague's change."""


class FileScenario(Scenario):
    def __init__(self, folder, arrange, whole, half, drift):
        self.root, self.context = folder / "root", scratch_context(folder, {})
        self.scripts, self.drifting = {"whole": whole, "half": half, "never": ""}, drift
        self.root.mkdir()
        self.sh(arrange)

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True)

    def observe(self):
        return tree(self.root)

    def record(self, run):
        blobs, settings = self.context.blobs, FileSettings()
        before = capture([f"{self.root}/d", f"{self.root}/d/x"], blobs, settings, lambda _: None)
        self.sh(self.scripts[run])
        return file_findings(str(self.root), compare(before, blobs, settings), {}, blobs)

    def drift(self):
        self.sh(self.drifting)


class TestFiles(Contract):
    kinds = frozenset({"file"})

    @pytest.fixture(params=CASES)
    def scenario(self, request, tmp_path):
        return FileScenario(tmp_path.resolve(), *CASES[request.param])


def test_the_suite_covers_every_registered_kind():
    tests, covered = Path(__file__).parents[1], set()
    for path in tests.glob("*/test_contract*.py"):
        module = importlib.import_module(f"tests.{path.parent.name}.{path.stem}")
        for name, value in vars(module).items():
            if name.startswith("Test") and issubclass(value, Contract):
                covered |= set(value.kinds)
    assert set(registry.kinds()) - covered == set()
