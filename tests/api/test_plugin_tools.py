"""A plugin gives a program a shim, with no change to the package."""

import shutil
from pathlib import Path

import pytest

from backout.compensations import registry
from backout.local.launch import worker_is_alive
from backout.local.tools import BUILT_IN, PLUGIN_TOOLS, all_tools
from tests.agents.driver import Conversation, install

SOURCE = Path(__file__).with_name("flagctl")
PLUGIN = (SOURCE / "flagctl_plugin.py").read_text()


class Flags:
    """The program on PATH, its store outside the workspace, and a home that has never run."""

    def __init__(self, backout, folder):
        self.site, self.store = folder / "site", folder / "flags"
        for made in (self.site, self.store, folder / "bin"):
            made.mkdir()
        self.program = shutil.copy(SOURCE / "flagctl", folder / "bin")
        self.backout = backout.using(folder, PYTHONPATH=str(self.site), FLAG_STORE=str(self.store))
        self.package = self.site / "flagctl_plugin-1.0.dist-info"

    def install_plugin(self, source=PLUGIN):
        (self.site / "flagctl_plugin.py").write_text(source)
        self.package.mkdir()
        (self.package / "METADATA").write_text("Name: flagctl-plugin\nVersion: 1.0\n")
        (self.package / "entry_points.txt").write_text("[backout.plugins]\nf = flagctl_plugin\n")

    def remove_plugin(self):
        shutil.rmtree(self.package)
        (self.site / "flagctl_plugin.py").unlink()

    def values(self):
        return {path.name: path.read_text() for path in self.store.iterdir()}

    def last_changes(self):
        changes = self.backout.json("log")["steps"][-1]["changes"]
        return [(change["label"], change["reversibility"]) for change in changes]


@pytest.fixture
def flags(own_backout, tmp_path):
    return Flags(own_backout, tmp_path)


@pytest.mark.slow
def test_calls_are_recorded_from_the_first_step_and_in_scripts_and_undone(flags):
    backout = flags.backout
    flags.install_plugin()
    backout.outside("flagctl set beta off; flagctl set old on")
    (backout.workspace / "release.sh").write_text("echo on | flagctl set new -\nflagctl unset old")

    backout("run", "--", "flagctl", "set", "beta", "on")
    backout("run", "--", "sh", "release.sh")
    assert flags.values() == {"beta": "on", "new": "on\n"}
    assert [c["label"] for c in backout.changes()] == [
        f"changed flag {name}" for name in ("beta", "new", "old")
    ]
    backout.sh("printf locked | flagctl set new -", expect=9)

    backout.rollback("--item", "2")
    assert flags.values() == {"beta": "on", "old": "on"}
    report = backout.rollback("--item", "1")
    assert flags.values() == {"beta": "off", "old": "on"}
    assert '-"off"' in backout("diff", "1.1").stdout
    backout.rollback("--item", report["step"])
    assert flags.values() == {"beta": "on", "old": "on"}

    backout.sh(f"{flags.program} get beta; {flags.program} set beta around")
    assert flags.last_changes() == [("flagctl set was not recorded", "manual")]


@pytest.mark.slow
def test_an_agent_s_calls_are_recorded_and_its_reads_need_no_worker(flags):
    backout = flags.backout
    flags.install_plugin()
    install(backout, "claude-code")
    assert not (backout.home / "server.json").exists()
    claude = Conversation(backout, "claude-code").started()
    in_its_shell = f". {claude.env_file}; flagctl"

    claude.sh(f"{in_its_shell} set beta on")
    assert flags.values() == {"beta": "on"}
    backout("down")
    assert backout.outside(f"{in_its_shell} get beta") == "on"
    assert not worker_is_alive(str(backout.home))
    claude.undo("all")
    assert flags.values() == {}


@pytest.mark.slow
def test_a_plugin_that_comes_breaks_and_goes_stops_no_step(flags):
    backout = flags.backout
    backout.sh("flagctl set a 1")
    assert flags.last_changes() == []

    flags.install_plugin()
    shim = backout.sh("flagctl set b 1; command -v flagctl").stdout.strip()
    assert flags.last_changes() == [("changed flag b", "exact")]

    (backout.home / PLUGIN_TOOLS).write_text('[{"na')
    backout.sh("flagctl set c 1")
    assert flags.last_changes() == [("changed flag c", "exact")]

    (flags.site / "flagctl_plugin.py").write_text("import not_installed")
    backout("down")
    backout.sh("echo 1 | flagctl set d -")
    [listed] = backout.json("log")["steps"][-1]["changes"]
    assert listed["reversibility"] == "manual"
    assert "No module named 'not_installed'" in listed["notes"][0]

    flags.remove_plugin()
    assert backout.sh("flagctl set e 1; command -v flagctl").stdout.strip() == flags.program
    assert flags.last_changes() == []
    backout.sh(f"{shim} set f 1")  # As a shell that began earlier finds it.
    assert [reversibility for _, reversibility in flags.last_changes()] == ["manual"]
    assert sorted(flags.values()) == list("abcdef")


@pytest.mark.slow
def test_a_plugin_whose_import_never_ends_stops_no_step(flags):
    flags.install_plugin("import threading; threading.Event().wait()")
    flags.backout.sh("flagctl set a 1; touch made")
    assert flags.values() == {"a": "1"}
    assert [change["kind"] for change in flags.backout.changes()] == ["file"]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ('Tool("docker")', "Backout uses it"),
        ('Tool("../flagctl")', "bare name"),
        ('Tool("other")', "no recorder for the tool other"),
        ('Tool("flagctl", reads=["get"])', 'like "get list"'),
    ],
)
def test_a_bad_row_is_named_and_gets_no_shim(row, problem, tmp_path, monkeypatch):
    (path := tmp_path / "bad_row.py").write_text(f"{PLUGIN}\nTOOLS = [{row}]")
    monkeypatch.setattr(registry, "_plugins", [str(path)])
    monkeypatch.syspath_prepend(tmp_path)
    [found] = registry.load_tools({})
    assert problem in found and str(path) in found
    assert registry.tools() == BUILT_IN


@pytest.mark.parametrize("text", ["", "[{", "{}", "[1]", '[{"name": "x", "later": 1}]', "null"])
def test_a_damaged_list_leaves_the_built_in_tools(text, tmp_path):
    (tmp_path / PLUGIN_TOOLS).write_text(text)
    assert all_tools(str(tmp_path)) == BUILT_IN


@pytest.mark.parametrize(
    ("line", "copied"),
    [
        ("kubectl apply -f -", True),
        ("kubectl exec pod -- cat -", False),
        ("helm install app chart --values=/dev/stdin", True),
        ("docker compose -f - up", True),
        ("docker build -", False),
        ("aws s3 cp - s3://bucket/key", False),
    ],
)
def test_a_row_says_when_standard_input_is_copied(line, copied):
    argv = line.split()
    assert BUILT_IN[argv[0]].takes_file_on_stdin(argv) == copied
