"""What happens around the running services: the clock steps, the home goes, the code changes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import backout as package
from backout.connection.processes import identify, is_alive, stop
from tests.support.isolation import eventually, is_running
from tests.team.test_starting import services_of

pytestmark = pytest.mark.slow

# Linux moves the boot time with the clock, and derives every start time from it.
STEPPED_CLOCK = """
import pathlib, time, psutil._pslinux as linux
def stepped(read):
    return lambda: read() + float(pathlib.Path(__file__).with_name("step").read_text() or 0)
linux.boot_time, time.time = stepped(linux.boot_time), stepped(time.time)
"""
WAITS = "touch began; until [ -e ../go ]; do sleep 0.1; done; touch ended"


def services(product):
    return [psutil.Process(pid) for pid in product.json("status")["pids"].values()]


def have_ended(processes):
    return not any(map(is_running, processes))


def begin_a_step(product):
    step = product.spawn("run", "--", "sh", "-c", WAITS)
    eventually((product.workspace / "began").exists, "the step")
    return step


def end_the_step(product, step):
    (product.workspace.parent / "go").touch()
    error = step.communicate(timeout=90)[1]
    assert (step.returncode, error) == (0, "")
    last = product.json("log")["steps"][-1]
    names = {Path(change["id"]).name for change in last["changes"]}
    assert (last["state"], names) == ("done", {"began", "ended"})


def as_the_first_release_wrote_it(home, clock_step=0):
    published = json.loads((home / "server.json").read_text())
    for key in ("database", "package", "edition"):
        del published[key]
    for role in ("worker", "server"):
        known = published[role]
        published[role] = {"pid": known["pid"], "started": known["started"] - clock_step}
    (home / "server.json").write_text(json.dumps(published))


def test_a_step_of_the_clock_ends_no_step_and_hides_no_service(own_backout, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STEPPED_CLOCK)
    (clock := tmp_path / "step").touch()
    product = own_backout.using(PYTHONPATH=str(tmp_path))
    step = begin_a_step(product)
    running = services_of(product.home)

    for seconds in ("2", "-3600"):
        clock.write_text(seconds)
        # Reading a ledger has the worker close the steps whose process has died.
        assert product.json("log")["steps"][0]["state"] == "running"
    end_the_step(product, step)

    assert set(services(product)) == set(running)
    assert product("down").stdout == "Stopped.\n"
    assert have_ended(running)


def test_a_process_is_told_from_another_with_its_id():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        known = identify(child.pid)

        def like(**fields):
            return is_alive(known.model_copy(update=fields))

        assert like(started=0.0)
        assert not like(birth=identify(1).birth)
        assert not like(birth="an-earlier-boot+" + known.birth.partition("+")[2])
        assert like(birth="", started=known.started - 2), "as the first release recorded it"
        assert not like(birth="", started=known.started - 3600)
    assert not is_alive(known)


def test_the_first_releases_services_are_found_and_replaced_between_steps(own_backout):
    step = begin_a_step(own_backout)
    running = services(own_backout)
    as_the_first_release_wrote_it(own_backout.home, clock_step=3600)

    own_backout("up")
    assert services(own_backout) == running
    assert "before an upgrade" in own_backout("doctor").stdout
    end_the_step(own_backout, step)

    own_backout.sh("touch later")
    assert have_ended(running)
    assert own_backout.json("status")["warning"] is None


def test_services_whose_home_is_deleted_stop_and_leave_it_deleted(own_backout):
    own_backout.sh("touch a")
    strays = services(own_backout)

    shutil.rmtree(own_backout.home)

    eventually(lambda: have_ended(strays), "the strays to stop")
    assert not own_backout.home.exists()
    own_backout.sh("touch b")
    assert len(own_backout.json("log")["steps"]) == 1


@pytest.mark.parametrize("command", [("run", "--", "true"), ("down",)], ids=lambda c: c[0])
def test_strays_that_cannot_notice_are_stopped_by_the_next_command(own_backout, command):
    own_backout("up")
    strays = services(own_backout)
    own_backout.kill("worker", signal.SIGSTOP if command[0] == "run" else signal.SIGKILL)
    shutil.rmtree(own_backout.home)

    own_backout(*command)

    assert have_ended(strays)
    published = own_backout.json("status")["pids"].values()
    assert {each.pid for each in services_of(own_backout.home)} == set(filter(None, published))


@pytest.mark.parametrize(
    "restore",
    [
        "rm -rf home; cp -a backup home",
        "mv home home.old; cp -a backup home",
        "tar -C backup -cf - . | tar -C home -xpf -",
        "cp -a backup/. home",
    ],
)
def test_a_home_that_is_restored_under_its_services_is_the_backup(own_backout, restore):
    product = own_backout
    product.sh("touch a")
    strays = services(product)
    # A snapshot of the volume: it names the very processes that still run.
    for each in strays:
        each.suspend()
    shutil.copytree(
        product.home, product.home.with_name("backup"), ignore=shutil.ignore_patterns("*.sock")
    )
    for each in strays:
        each.resume()
    product.sh("touch b")

    strays[1].suspend()  # Or it might write into a file that is being copied over.
    product.outside(f"cd ..; {restore}")
    product.sh("touch c")

    assert have_ended(strays)
    assert set(services(product)) == set(services_of(product.home))
    assert [Path(change["id"]).name for change in product.changes()] == ["a", "c"]
    product.rollback("all")
    assert os.listdir(product.workspace) == ["b"]


def test_a_lost_socket_or_server_json_is_mended(own_backout):
    own_backout("up")
    running = services(own_backout)
    for name in ("worker.sock", "server.json"):
        (own_backout.home / name).unlink()

    own_backout.sh("true")

    assert services(own_backout) == running


class Installation:
    """A copy of the package, whose workers say which release they have loaded."""

    def __init__(self, product, folder):
        self.code, self.log = folder / "backout", folder / "loaded"
        self.product = product.using(PYTHONPATH=str(folder))
        self.install("1")

    def install(self, release):
        """As pip does it: the old files go, and then the new ones come."""
        draft = self.code.with_name("draft")
        shutil.copytree(Path(package.__file__).parent, draft)
        with (draft / "worker/__main__.py").open("r+") as main:
            text = main.read()
            main.seek(0)
            main.write(f"print({release}, file=open({str(self.log)!r}, 'a'), flush=True)\n{text}")
        shutil.rmtree(self.code, ignore_errors=True)
        draft.rename(self.code)

    def loaded(self):
        return self.log.read_text().split()


def test_the_step_after_an_upgrade_is_taken_by_the_new_code(own_backout, tmp_path):
    installed = Installation(own_backout, tmp_path)
    installed.product.sh("touch a")

    installed.install("2")
    installed.product.sh(f"tail -n 1 {installed.log} > release")

    assert (own_backout.workspace / "release").read_text() == "2\n"
    assert installed.product.json("status")["warning"] is None
    assert len(installed.product.json("log")["steps"]) == 2


def test_an_upgrade_waits_for_a_step_and_for_a_rollback(own_backout, tmp_path):
    installed = Installation(own_backout, tmp_path)
    product = installed.product
    product.sh("touch a")
    waiting = product.json("rollback", "all")
    step = begin_a_step(product)

    installed.install("2")
    assert "before an upgrade" in product("status").stdout
    product("cancel", waiting["rollback"])
    assert "before an upgrade" in product("doctor").stdout
    waiting = product.json("rollback", "--item", "1")
    end_the_step(product, step)
    product("up")
    assert installed.loaded() == ["1"]

    product("confirm", waiting["rollback"], "--plan", waiting["plan"])
    assert not (product.workspace / "a").exists()
    # Not only once: `confirm` may start one too, and whichever comes second ends at once.
    eventually(lambda: "2" in installed.loaded(), "the worker to start itself again")
    assert product.json("up")["warning"] is None


def test_two_installations_share_a_worker_until_its_own_is_removed(own_backout, tmp_path):
    other = Installation(own_backout, tmp_path)
    other.product("up")
    worker, _ = services(own_backout)

    for product in (own_backout, other.product, own_backout):
        product.sh("true")

    assert services(own_backout)[0] == worker and other.loaded() == ["1"]
    assert str(other.code) in own_backout.json("status")["warning"]
    shutil.rmtree(other.code)
    own_backout.sh("true")
    assert have_ended([worker])
    assert own_backout.json("status")["warning"] is None


def test_a_home_whose_saved_ports_cannot_work_gets_new_ones(own_backout):
    """The system may hand out one free port twice, for the server and for its web UI."""
    own_backout.sh("echo 1 >> ran")
    own_backout("down")
    saved = json.loads((own_backout.home / "server.json").read_text())
    saved["ui"] = f"http://{saved['address']}"
    (own_backout.home / "server.json").write_text(json.dumps(saved))
    own_backout.sh("echo 2 >> ran")
    assert (own_backout.workspace / "ran").read_text() == "1\n2\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows such a process as a zombie")
def test_a_process_has_not_stopped_until_its_last_thread_has():
    code = (
        "import ctypes, signal, threading, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "threading.Thread(target=time.sleep, args=[60]).start()\n"
        "ctypes.CDLL(None).pthread_exit(0)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as child:
        eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE)
        stop(identify(child.pid), patience=0)
        assert child.poll() == -signal.SIGKILL
