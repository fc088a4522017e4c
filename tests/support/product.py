"""Drives the real `backout` command, as a user would."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.forked import run_forked
from tests.support.isolation import eventually
from tests.support.tools import need

BACKOUT = str(Path(sys.executable).with_name("backout"))
FORKED = {
    *("log", "diff", "tasks", "status", "note", "record", "eval", "quality", "gc", "snapshot"),
    *("undo", "redo", "rollback", "select", "confirm", "show", "cancel", "keep"),
    *("start", "submit", "approve", "deny", "finish", "abort", "blame"),
    *("up", "down", "doctor", "cat", "runbook", "db"),
}
"""Commands that only ask and print, for which Python's start is most of the time."""


def _checked(args, code, out, err, expect):
    assert "Traceback" not in err, err
    assert expect in (None, code), f"exit {code}\n{out}\n{err}"
    return subprocess.CompletedProcess(args, code, out, err)


@dataclass
class Backout:
    """A home, an environment and a workspace. Commands use the workspace's newest task."""

    env: dict
    workspace: Path

    @property
    def home(self):
        return Path(self.env["BACKOUT_HOME"])

    def using(self, *tool_prefixes, **variables):
        """The same home and workspace, with more tools first on PATH and more variables."""
        path = ":".join([*(str(prefix / "bin") for prefix in tool_prefixes), self.env["PATH"]])
        return replace(self, env={**self.env, "PATH": path, **variables})

    def __call__(self, *args, expect=0, stdin=""):
        """Run a command and check its exit code, unless `expect` is None."""
        if args and args[0] in FORKED and not stdin:
            return self.forked(*args, expect=expect)
        return self._started(*args, expect=expect, stdin=stdin)

    def _started(self, *args, expect, stdin=""):
        process = self.spawn(*args, stdin=subprocess.PIPE)
        try:
            out, err = process.communicate(stdin, timeout=280)
        finally:
            process.kill()
        return _checked(args, process.returncode, out, err, expect)

    def forked(self, *args, expect=0):
        """The same, without the time that Python takes to start, unless that is configured."""
        if any(name.startswith("PYTHON") for name in self.env):
            return self._started(*args, expect=expect)
        ended = run_forked([*map(str, args)], self.env, self.workspace, timeout=280)
        return _checked(args, *ended, expect)

    def spawn(self, *args, stdin=subprocess.DEVNULL, **options):
        """Start a command that will wait, at a gate for example."""
        return subprocess.Popen(
            [BACKOUT, *map(str, args)],
            cwd=self.workspace,
            env=self.env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            **options,
        )

    def json(self, *args, expect=0):
        return json.loads(self.forked(*args, "--json", expect=expect).stdout)

    def sh(self, script, expect=0):
        """One recorded step."""
        return self("run", "--", "bash", "-ec", script, expect=expect)

    def outside(self, script):
        """What a person does by hand: not recorded. Returns its output."""
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.workspace,
            env=self.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def changes(self):
        return [change for step in self.json("log")["steps"] for change in step["changes"]]

    def rollback(self, *args, expect=0):
        """Plan and confirm, as in `rollback("all")` or `rollback("--item", "2")`. With any other
        filter it selects what starts ticked. Returns the report."""
        state = self.json("rollback", *args)
        if state["phase"] == "selecting":
            ticked = [item["item"] for item in state["items"] if item["selected"]]
            state = self.json("select", state["rollback"], *ticked)
        assert state["phase"] == "confirming", state
        return self.json("confirm", state["rollback"], "--plan", state["plan"], expect=expect)

    def waiting_step(self):
        """Wait until a step is at a gate, and return it."""

        def waiting():
            done = self.forked("log", "--json", expect=None)
            steps = json.loads(done.stdout)["steps"] if done.returncode == 0 else []
            return next((step for step in steps if step["state"] == "waiting"), None)

        return eventually(waiting, "a step at a gate")

    def temporal(self, *args, expect=0):
        """The real Temporal CLI against this home's server. Returns its output."""
        address = json.loads((self.home / "server.json").read_text())["address"]
        command = [need("temporal") / "bin/temporal", *map(str, args), "--address", address]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True)
        assert expect in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    def history_and_logs(self, *workflow_ids):
        """The task's history, those of `workflow_ids` and the logs, to search for secrets."""
        ids = [self.json("log")["task"], *workflow_ids]
        shown = [self.temporal("workflow", "show", "-w", each, "--detailed") for each in ids]
        logs = [path.read_text(errors="replace") for path in self.home.glob("*.log")]
        return "\n".join(shown + logs)

    def kill(self, process, how=signal.SIGKILL):
        """Signal this home's `worker` or `server`."""
        os.kill(self.json("status")["pids"][process], how)
