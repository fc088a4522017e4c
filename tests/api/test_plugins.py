"""The worker, which is another process, finds actions and undoes them."""

import json
import os

import pytest

from backout import StepFailed, connect_sync
from tests.api.conftest import EXAMPLES, run_example, undo

pytestmark = pytest.mark.slow

FLAG = """
from pathlib import Path
import backout

class SetFlag(backout.Action, name="NAME", reversibility="exact"):
    value: str

    def locate(self) -> str:
        return self.env["FLAG_FILE"]

    def run(self) -> None:
        self.restore(self.locate(), self.value)

    def read(self, id: str) -> str | None:
        return Path(id).read_text() if Path(id).exists() else None

    def restore(self, id: str, state: str | None) -> None:
        Path(id).unlink() if state is None else Path(id).write_text(state)
"""


@pytest.fixture
def backout(own_backout, tmp_path):
    (tmp_path / "site").mkdir()
    return own_backout.using(PYTHONPATH=str(tmp_path / "site"), FLAG_FILE=str(tmp_path / "flag"))


def set_plugins(backout, *plugins):
    backout.home.mkdir(0o700, exist_ok=True)
    (backout.home / "settings.toml").write_text(f"plugins = {json.dumps(list(map(str, plugins)))}")


def test_the_ticket_example_has_a_ledger_a_plan_drift_refusal_force_and_redo(in_process, tracker):
    set_plugins(in_process, EXAMPLES / "tickets/ticket_actions.py")
    run_example(in_process, "tickets/ticket_actions.py", tracker.url)
    closed = {"title": "The disk is full", "status": "closed"}
    assert tracker.tickets == {"1": closed}
    assert '+  "status": "closed"' in in_process("diff", "2").stdout

    with connect_sync() as client:
        task = client.task()
        labels = [change.label for change in task.ledger().changes()]
        assert labels == ["created ticket 1", "changed ticket 1"]
        assert [item.result for item in undo(task, "infra")] == ["ok", "ok"]
        assert tracker.tickets == {}
        undo(task, items=["3"])
        assert tracker.tickets == {"1": closed}

        tracker.tickets["1"] = mine = {"title": "Mine now", "status": "open"}
        [item] = undo(task, items=["2"])
        assert item.result == "failed" and "conflict: ticket 1 changed" in item.detail
        assert tracker.tickets == {"1": mine}
        undo(task, force=["2"])
        assert tracker.tickets == {"1": {**closed, "status": "open"}}
        undo(task, items=["6"])
        assert tracker.tickets == {"1": mine}


def test_a_running_worker_finds_new_plugins_and_says_what_is_wrong(in_process, tmp_path):
    site, file, flag = tmp_path / "site", tmp_path / "flags.py", tmp_path / "flag"
    with connect_sync() as client:
        task = client.start()
        with pytest.raises(StepFailed, match=r'No action named by-file .*"plugins"'):
            task.action("by-file", value="x")

        file.write_text("import not_installed")
        set_plugins(in_process, file, "relative.py", "by_module")
        with pytest.raises(StepFailed, match=r"No module named 'not_installed'.*must be absolute"):
            task.action("by-file", value="x")

        file.write_text(FLAG.replace("NAME", "by-file"))
        (site / "by_module.py").write_text(FLAG.replace("NAME", "by-module"))
        (site / "shipped.py").write_text(FLAG.replace("NAME", "by-entry-point"))
        os.mkdir(package := site / "shipped-1.0.dist-info")
        (package / "METADATA").write_text("Name: shipped\nVersion: 1.0\n")
        (package / "entry_points.txt").write_text("[backout.plugins]\nflags = shipped\n")
        with pytest.raises(StepFailed, match="valeu: unknown key"):
            task.action("by-file", valeu="x")
        assert not flag.exists()

        for name in ("by-file", "by-module", "by-entry-point"):
            task.action(name, value=name)
            assert flag.read_text() == name
        assert [item.result for item in undo(task, "all")] == ["ok"] * 3
        assert not flag.exists()


def test_async_methods_run_and_a_generator_is_refused_before_the_step(in_process, tmp_path):
    plain = FLAG.replace("self.restore(self.locate(), ", 'Path(self.env["FLAG_FILE"]).write_text(')
    sources = {
        "later": plain.replace("    def ", "    async def "),
        "lazy-run": plain.replace("def run(self) -> None:", "def run(self):\n        yield"),
        "lazy-undo": f"{plain}        yield\n".replace("def restore", "async def restore"),
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source.replace("NAME", name))
    set_plugins(in_process, *(tmp_path / f"{name}.py" for name in sources))
    flag = tmp_path / "flag"
    with connect_sync() as client:
        task = client.start()
        for name, method in (("lazy-run", "run"), ("lazy-undo", "restore")):
            with pytest.raises(StepFailed, match=f"SetFlag.{method} is a generator"):
                task.action(name, value="x")
        assert not flag.exists()
        task.action("later", value="on")
        assert flag.read_text() == "on"
        assert [item.result for item in undo(task, "all")] == ["ok"]
        assert not flag.exists()
