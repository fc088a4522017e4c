"""However it is stopped, Terraform is interrupted once, and leaves no lock and no process."""

import os
import signal
import sys

import psutil
import pytest

from backout.compensations.shared import guarded
from backout.model.errors import BackoutError
from tests.support.isolation import eventually, is_running
from tests.support.terraform import providers, resources
from tests.terraform.conftest import data

HANGS_ONCE = """provisioner "local-exec" {
  when    = destroy
  command = "test -e ../began || { echo $$ > ../pid; mv ../pid ../began; exec sleep 300; }"
}"""
SLOW = data("slow", extra=HANGS_ONCE)


class Hanging:
    """An undo that has destroyed one resource, and hangs in a second."""

    def __init__(self, backout):
        self.backout, self.folder = backout, backout.workspace / "infra"
        self.folder.mkdir()
        text = 'resource "local_file" "f" {\nfilename = "../made"\ncontent = ""\n}\n'
        (self.folder / "main.tf").write_text(providers("local") + text + SLOW)
        backout.outside("terraform -chdir=infra init")
        backout.sh("terraform -chdir=infra apply -auto-approve")
        plan = backout.json("rollback", "--item", "1.1", "--item", "1.2")
        self.id = plan["rollback"]
        self.confirm = backout.spawn("confirm", self.id, "--plan", plan["plan"])
        began = backout.workspace / "began"
        eventually(began.exists, "the provisioner")
        eventually(lambda: "1 of 2 done" in backout.forked("show", self.id).stdout, "progress")
        self.worker = backout.json("status")["pids"]["worker"]
        parents = psutil.Process(int(began.read_text())).parents()
        terraform = next(each for each in parents if each.name() == "terraform")
        self.processes = [terraform.parent(), terraform, *terraform.children(recursive=True)]
        assert self.is_locked()

    def is_locked(self):
        return (self.folder / ".terraform.tfstate.lock.info").exists()

    def left(self):
        assert not self.is_locked() and not any(map(is_running, self.processes))
        return list(resources(self.folder / "terraform.tfstate"))

    def results(self):
        def report():
            state = self.backout.json("show", self.id, expect=None)
            return state["phase"] not in ("running", "undoing") and state

        items = eventually(report, "the report")["items"]
        return {item["label"].split()[1]: item["result"] for item in items if item["selected"]}


@pytest.fixture
def hanging(backout):
    backout.home.mkdir(mode=0o700, exist_ok=True)
    (backout.home / "settings.toml").write_text("[worker]\nshutdown_seconds = 0\n")
    undo = Hanging(backout)
    yield undo
    undo.confirm.kill()
    undo.confirm.communicate()


@pytest.mark.slow
def test_a_cancel_stops_terraform_and_what_it_had_undone_is_reported(hanging, backout):
    backout("cancel", hanging.id, expect=None)
    results = hanging.results()
    assert hanging.left() == ["terraform_data.slow"]
    assert results == {"local_file.f": "ok", "terraform_data.slow": "in_doubt"}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["down", "kill"])
def test_the_next_worker_carries_on(hanging, backout, how):
    hanging.confirm.kill()
    if how == "down":
        backout("down")
    else:
        os.kill(hanging.worker, signal.SIGKILL)
        eventually(lambda: not any(map(is_running, hanging.processes)), "terraform to stop")
    assert hanging.left() == ["terraform_data.slow"]
    backout("up")
    assert hanging.results() == {"local_file.f": "ok", "terraform_data.slow": "ok"}
    assert hanging.left() == []


@pytest.mark.slow
def test_an_abort_interrupts_a_steps_terraform_once(backout):
    folder = backout.workspace
    hangs = 'provisioner "local-exec" { command = "touch began; exec sleep 300" }'
    after = f"depends_on = [terraform_data.quick]\n{hangs}"
    (folder / "main.tf").write_text(data("quick") + data("slow", extra=after))
    step = backout.spawn("run", "--", "sh", "-c", "terraform apply -auto-approve -no-color; true")
    eventually((folder / "began").exists, "the provisioner")
    backout("abort")
    said = "".join(step.communicate(timeout=120))
    assert "Interrupt received" in said and "Two interrupts" not in said
    assert not (folder / ".terraform.tfstate.lock.info").exists()
    assert "terraform_data.quick" in resources(folder / "terraform.tfstate")


def test_a_timeout_leaves_no_lock(project, monkeypatch):
    monkeypatch.setattr("backout.compensations.terraform.runner.APPLY_TIMEOUT", 2)
    changes = project.apply(SLOW)
    with pytest.raises(BackoutError, match="no answer"):
        project.undo(changes)
    assert not (project.folder / ".terraform.tfstate.lock.info").exists()
    assert list(project.inputs()) == ["slow"]


def test_a_program_that_ignores_its_one_interrupt_is_killed_with_its_children(project, monkeypatch):
    monkeypatch.setattr(guarded, "STOP_SECONDS", 0.5)
    script = """trap 'echo >> interrupts' INT; sleep 300 & echo $! > child
        while :; do wait; done"""
    with pytest.raises(BackoutError, match="no answer"):
        guarded.run_guarded(
            ["sh", "-c", script], project.folder, project.env, project.context, what="x", timeout=1
        )
    assert (project.folder / "interrupts").read_text() == "\n"
    child = int((project.folder / "child").read_text())
    eventually(lambda: not (psutil.pid_exists(child) and is_running(psutil.Process(child))), "it")


def test_a_missing_program_is_named(project):
    with pytest.raises(BackoutError, match="Cannot run absent"):
        argv = [os.path.join(os.path.dirname(sys.executable), "absent")]
        guarded.run_guarded(argv, project.folder, {}, project.context, what="x", timeout=60)
