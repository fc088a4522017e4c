"""The background services of one machine."""

import json
import os
import shutil
import socket
import subprocess
from dataclasses import replace

import psutil
import pytest

pytestmark = pytest.mark.slow


def services_of(home):
    """The workers and servers of this home, as the operating system lists them."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if str(home / "temporal.db") in (words := process.info["cmdline"] or ())
        or (
            "backout.worker" in words
            and (process.info["environ"] or {}).get("BACKOUT_HOME") == str(home)
        )
    ]


def test_commands_that_start_at_once_after_a_reboot_share_one_worker(machine):
    product = machine()
    product.home.mkdir(mode=0o700)
    with (
        socket.socket(socket.AF_UNIX) as stale,
        socket.create_server(("127.0.0.1", 0)) as squatter,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        stale.bind(str(product.home / "worker.sock"))
        reused = {"pid": bystander.pid, "started": 1000.0}
        address = f"127.0.0.1:{squatter.getsockname()[1]}"
        earlier = {"address": address, "embedded": True, "worker": reused, "server": reused}
        (product.home / "server.json").write_text(json.dumps(earlier))
        assert product("down").stdout == "Nothing was running.\n"

        # Temporal's own variable names no cluster for Backout, and its key is not handed on.
        ambient = product.using(TEMPORAL_ADDRESS=address, TEMPORAL_API_KEY="not-for-backout")
        commands = [ambient.spawn("run", "--", "touch", name) for name in "abc"]
        for command in commands:
            error = command.communicate(timeout=200)[1]
            assert command.returncode == 0, error
        assert bystander.poll() is None
        squatter.setblocking(False)
        with pytest.raises(BlockingIOError):
            squatter.accept()

    assert len(product.json("log")["steps"]) == 3
    services = services_of(product.home)
    assert {each.pid for each in services} == set(product.json("status")["pids"].values())
    assert not any("TEMPORAL_API_KEY" in each.environ() for each in services)
    product("down")
    assert services_of(product.home) == []


def test_a_restored_backup_rolls_back_and_leaves_the_original_running(machine):
    product = machine()
    (product.workspace / "a").write_text("before")
    product.sh("echo after > a")
    product("down")
    backup = machine()
    shutil.copytree(product.home, backup.home, ignore=shutil.ignore_patterns("*.sock"))
    pids = product.json("up")["pids"]
    shutil.copy(product.home / "server.json", backup.home)

    restored = replace(backup, workspace=product.workspace)
    restored.rollback("all")
    restored("down")
    assert (product.workspace / "a").read_text() == "before"
    assert product.json("status")["pids"] == pids


def test_a_home_follows_its_settings_to_a_cluster_and_back(cluster, machine):
    product = machine()
    (product.home.parent / "user/.config/temporalio").mkdir(parents=True)
    (product.home.parent / "user/.config/temporalio/temporal.toml").write_text(
        f'[profile.team]\naddress = "{cluster.address}"\n'
    )
    product("start", "--id", "at-home")
    (product.home / "settings.toml").write_text('[cluster]\nprofile = "team"\n')
    assert "changed after it started" in product("doctor").stdout
    product("down")
    product("start", "--id", "moved")
    cluster("workflow", "describe", "-w", "moved")
    product("down")
    os.remove(product.home / "settings.toml")
    assert product.json("log", "--task", "at-home")["state"] == "running"
