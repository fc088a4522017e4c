"""Commands that the home's warm process answers."""

import json
import signal
import subprocess

import pexpect
import psutil
import pytest

from tests.support.homes import own_home, product
from tests.support.isolation import eventually, is_running
from tests.support.product import BACKOUT


def warm_process(backout):
    worker = psutil.Process(backout.json("status")["pids"]["worker"])
    return next((p for p in worker.children() if p.cmdline()[-1:] == ["backout.cli.warm"]), None)


def run(backout, *arguments, **options):
    """The result, and whether the command had to import the CLI itself."""
    env = {
        **backout.env,
        "BACKOUT_WARM": "",
        "PYTHONPROFILEIMPORTTIME": "1",
        **options.pop("env", {}),
    }
    options = {"cwd": backout.workspace, "stdin": subprocess.DEVNULL, **options}
    done = subprocess.run([BACKOUT, *arguments], env=env, capture_output=True, text=True, **options)
    errors = [line for line in done.stderr.splitlines() if not line.startswith("import time:")]
    return (done.returncode, done.stdout, errors), "backout.cli.group" not in done.stderr


def warm_up(backout):
    eventually(lambda: run(backout, "tasks")[1], "a warm answer")
    return warm_process(backout)


@pytest.fixture(scope="module")
def warm_home(proxy):
    with own_home(proxy) as owner:
        owner("up")
        warm_up(owner)
        yield owner.home


@pytest.fixture
def backout(tmp_path, warm_home, proxy):
    made = product(tmp_path, warm_home, proxy)
    made.sh("mkdir docs; echo café > docs/menu.txt")
    return made


def test_an_answer_is_the_same_as_from_a_process_of_its_own(backout):
    for arguments, env in [
        (["log"], {"TZ": "Asia/Kathmandu"}),
        (["diff", "1"], {"PYTHONIOENCODING": "ascii"}),
        (["diff", "7.7"], {}),
        (["log", "--no-such-option"], {}),
        (["log"], {"BACKOUT_TASK": "caf\udce9"}),
        (
            [],
            {"_BACKOUT_COMPLETE": "zsh_complete", "COMP_WORDS": "backout diff", "COMP_CWORD": "2"},
        ),
    ]:
        answer, was_warm = run(backout, *arguments, env=env)
        assert was_warm
        assert (answer, False) == run(backout, *arguments, env=env | {"BACKOUT_WARM": "0"})
    assert "+café" in run(backout, "diff", "1")[0][1]


def test_each_command_has_only_its_callers_folder_and_variables(backout, tmp_path):
    (code, out, _), _ = run(backout, "rollback", "all", "--json", env={"CLAUDECODE": "1"})
    rollback = json.loads(out)["rollback"]
    assert (code, json.loads(out)["plan"]) == (0, None)
    plan = json.loads(run(backout, "show", rollback, "--json")[0][1])["plan"]
    confirm = ("confirm", rollback, "--plan", plan, "--json")
    assert run(backout, *confirm, env={"CLAUDECODE": "1"})[0][0] == 3
    assert "No task has" in run(backout, "log", cwd=tmp_path)[0][2][0]
    assert (backout.workspace / "docs").exists()

    (code, out, _), was_warm = run(backout, *confirm, env={"LOGNAME": "captain"})
    assert (code, json.loads(out)["confirmed_by"], was_warm) == (0, ["captain"], True)
    assert not (backout.workspace / "docs").exists()


@pytest.mark.parametrize("env", [{"PYTHONPATH": "plugins"}, {"BACKOUT_SIGNING_KEY": "key"}])
def test_other_code_or_a_key_needs_a_process_of_its_own(backout, env):
    (code, out, _), was_warm = run(backout, "log", env=env)
    assert (code, "menu.txt" in out, was_warm) == (0, True, False)


def test_a_terminal_gets_its_colours(backout):
    env = {**backout.env, "TERM": "xterm"}
    warm, cold = (
        pexpect.run(f"{BACKOUT} diff 1", cwd=backout.workspace, env=env | {"BACKOUT_WARM": switch})
        for switch in ("", "0")
    )
    assert warm == cold
    assert "\x1b[32m+café".encode() in warm


@pytest.mark.parametrize(
    ("whom", "how", "code", "said"),
    [
        ("caller", signal.SIGINT, 130, "Interrupted."),
        ("caller", signal.SIGKILL, -9, ""),
        ("command", signal.SIGKILL, 1, "The command was killed."),
    ],
)
def test_a_command_and_its_caller_end_together(backout, whom, how, code, said):
    rollback, warm = backout.json("rollback", "all")["rollback"], warm_process(backout)
    caller = backout.using(BACKOUT_WARM="").spawn("show", rollback, "--wait")
    [command] = eventually(lambda: [p for p in warm.children() if p.num_threads() > 2])
    (caller if whom == "caller" else command).send_signal(how)
    errors = caller.communicate(timeout=60)[1]
    assert (caller.returncode, said in errors, "Traceback" in errors) == (code, True, False)
    eventually(lambda: not is_running(command))
    assert backout.json("cancel", rollback)["phase"] == "cancelled"


def test_a_warm_process_that_hangs_does_not_run_the_command_later(backout):
    warm, state = warm_process(backout), backout.json("rollback", "all")
    backout("cancel", state["rollback"])
    warm.suspend()
    try:
        (code, out, _), was_warm = run(backout, "rollback", "all", "--json")
    finally:
        warm.resume()
    assert (code, was_warm) == (0, False)
    warm_up(backout)
    eventually(lambda: not warm.children())
    backout("cancel", json.loads(out)["rollback"])
    backout("show", f"{state['task']}-rollback-3", expect=2)


@pytest.mark.slow
def test_it_ends_with_the_worker_and_reading_goes_on(own_backout):
    own_backout.sh("echo a > a")
    warm = warm_up(own_backout)
    assert warm.environ().keys().isdisjoint({"AWS_CONFIG_FILE", "KUBECONFIG"})
    own_backout.kill("worker")
    eventually(lambda: not is_running(warm))
    (code, out, _), was_warm = run(own_backout, "diff", "1")
    assert (code, "+a" in out, was_warm) == (0, True, False)

    own_backout("up")
    warm = warm_up(own_backout)
    own_backout("down")
    assert not is_running(warm)
