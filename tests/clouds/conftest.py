import copy
import shlex
import subprocess
from dataclasses import replace

import pytest

from backout.compensations.recorder import Call
from backout.compensations.registry import recorder_for
from backout.testing import Scenario, record_call, scratch_context, undo_all
from tests.support.azure import azure
from tests.support.gcloud import google


class World:
    """One task that uses a cloud's tool against its emulator."""

    def __init__(self, tool, emulator, env, folder, blobs):
        emulator.reset()
        self.tool, self.emulator, self.folder = tool, emulator, folder
        self.resources, self.ledger = emulator.resources, []
        self.env = emulator.env(env) | _collecting_seldom(folder / "site")
        self.context = replace(
            scratch_context(folder, self.env),
            blobs=blobs,
            recorded=lambda key: [change for change in self.ledger if change.id == key],
        )

    def call(self, line):
        argv = [self.context.which(self.tool), *shlex.split(line)]
        return Call(tool=self.tool, argv=argv, cwd=str(self.folder))

    def step(self, line, run="whole"):
        found = record_call(self.call(line), self.context, run)
        self.ledger += found
        return found

    def prepare(self, line):
        return recorder_for(self.tool).prepare(self.call(line), self.context)

    def finish(self, line, intent):
        """Run a prepared call. Returns its exit code and what was recorded."""
        recorder = recorder_for(self.tool)
        outcome = recorder.perform(self.call(line), intent, self.context)
        return outcome.exit_code, recorder.settle(intent, outcome, self.context)

    def scrubbed(self):
        """As in the worker: none of the variables that led the tool to the emulator."""
        prefixes = ("CLOUDSDK_", "AZURE_", "REQUESTS_")
        return {name: value for name, value in self.env.items() if not name.startswith(prefixes)}

    def undo(self, changes=None, **options):
        context = replace(self.context, env=self.scrubbed())
        return undo_all(self.ledger if changes is None else changes, context, **options)

    def by_hand(self, line, env=None):
        done = subprocess.run(["sh", "-ec", line], env=env or self.env, capture_output=True)
        assert done.returncode == 0, done.stderr

    def names(self):
        return sorted(name.rpartition("/")[2] for name in self.resources)


def _collecting_seldom(site):
    """Both tools spend a third of a run searching their own imports for cycles."""
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(
        "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze)"
    )
    return {"PYTHONPATH": str(site), "CLOUDSDK_PYTHON_SITEPACKAGES": "1"}


class Create(Scenario):
    def __init__(self, world, line, drift, drift_again):
        self.world, self.context, self.line, self.drift = world, world.context, line, drift
        self.drift_again = drift_again

    def observe(self):
        return copy.deepcopy(self.world.resources)

    def record(self, run):
        return self.world.step(self.line, run)


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """One store for all, as in a home, so that each command's help is read once."""
    return scratch_context(tmp_path_factory.mktemp("home"), {}).blobs


@pytest.fixture(scope="session")
def google_emulator():
    with google() as emulator:
        yield emulator


@pytest.fixture(scope="session")
def azure_emulator(proxy):
    with azure(proxy) as emulator:
        yield emulator


@pytest.fixture
def gcloud(google_emulator, env, tmp_path, blobs):
    return World("gcloud", google_emulator, env, tmp_path, blobs)


@pytest.fixture
def az(azure_emulator, env, tmp_path, blobs):
    return World("az", azure_emulator, env, tmp_path, blobs)
