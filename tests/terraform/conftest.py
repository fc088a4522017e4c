import json
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import replace

import pytest

from backout.compensations.recorder import Call
from backout.compensations.registry import recorder_for
from backout.testing import plan_all, record_call, scratch_context, undo_all
from tests.support.terraform import commands, offline, resources, watched


def data(name, value='"1"', extra=""):
    """A resource that needs no provider, and is updated in place."""
    return f'resource "terraform_data" "{name}" {{\n  input = {value}\n  {extra}\n}}\n'


def output(name, value):
    return f'output "{name}" {{ value = {value} }}\n'


class Project:
    """A root module, used through Backout's recorder or by hand."""

    def __init__(self, tmp_path, env, tool="terraform"):
        self.tool, self.env = tool, env
        self.folder = (tmp_path / "repo" / "my infra").resolve()
        self.folder.mkdir(parents=True)
        self.store = scratch_context(tmp_path, env)
        self.ledger = []

    @property
    def context(self):
        def recorded(change_id):
            return [each for each in self.ledger if each.id == change_id]

        return replace(self.store, env=self.env, recorded=recorded)

    def write(self, text, name="main.tf"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def paste(self, command, stdin=""):
        done = subprocess.run(
            ["bash", "-ec", command],
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def by_hand(self, args="apply -auto-approve"):
        return self.paste(f"{self.tool} {args}")

    def call(self, args):
        program = shutil.which(self.tool, path=self.env["PATH"])
        folder = tempfile.mkdtemp(dir=self.store.blobs.temporary)
        argv = [program, *shlex.split(args)]
        return Call(tool=self.tool, argv=argv, cwd=str(self.folder), folder=folder)

    def prepare(self, args):
        return recorder_for(self.tool).prepare(self.call(args), self.context)

    def finish(self, intent):
        """Run a prepared call. Returns its outcome and its changes."""
        recorder = recorder_for(self.tool)
        outcome = recorder.perform(self.call(""), intent, self.context)
        return outcome, recorder.settle(intent, outcome, self.context)

    def record(self, args="apply -auto-approve", run="whole"):
        changes = record_call(self.call(args), self.context, run)
        self.ledger += changes
        return changes

    def apply(self, text, args=""):
        self.write(text)
        return self.record(f"apply -auto-approve {args}")

    def undo(self, changes, *, force=False, everything=False):
        return undo_all(changes, replace(self.context, everything=everything), force=force)

    def watch(self):
        """Call it before the first step, which pins the program."""
        self.env, self.log = watched(self.env, self.folder.parent.with_name("spy"), self.tool)

    def roll_back(self, changes, **options):
        """Show a plan and carry it out. Returns how many plans and applies that took."""
        commands(self.log)
        context = replace(self.context, **options)
        undo_all(changes, context, plan=plan_all(changes, context))
        ran = commands(self.log)
        return ran.count("plan"), ran.count("apply")

    def resources(self, state="terraform.tfstate"):
        return resources(self.folder / state)

    def outputs(self):
        return json.loads((self.folder / "terraform.tfstate").read_text())["outputs"]

    def inputs(self, state="terraform.tfstate"):
        return {
            address.replace("terraform_data.", ""): (values.get("input") or {}).get("value")
            for address, values in self.resources(state).items()
        }

    def files(self):
        return sorted(str(path) for path in self.folder.parent.rglob("*"))


@pytest.fixture
def project(tmp_path, env):
    return Project(tmp_path, offline(env))


@pytest.fixture(params=["terraform", pytest.param("tofu", marks=pytest.mark.slow)])
def either(request, tmp_path, env):
    return Project(tmp_path, offline(env), request.param)


@pytest.fixture
def backout(backout):
    return replace(backout, env=offline(backout.env))


def labels(changes):
    return [change.label.replace("terraform_data.", "") for change in changes]
