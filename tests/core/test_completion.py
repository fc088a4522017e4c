"""`--help`, and completion in real shells."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pexpect
import pytest

from backout.cli.group import backout as group
from tests.support.product import BACKOUT
from tests.support.tools import need

GUIDE = Path(__file__).parents[2] / "docs/guides/finding-a-change.md"


def test_the_help_leads_with_the_six_daily_commands_and_imports_none(env):
    script = "from backout.cli.group import *; run_command(['--help']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    page, _, modules = done.stdout.rstrip().rpartition("\n")
    daily = page.partition("Every day:\n")[2].partition("\n\n")[0]
    listed = re.findall(r"^  ([a-z][\w-]+)  ", page, re.M)
    assert listed[:6] == re.findall(r"^  (\w+)", daily, re.M)
    assert listed[:6] == ["install", "log", "diff", "undo", "redo", "rollback"]
    assert "backout.cli.commands." not in modules and "temporalio" not in modules
    context = click.Context(group)
    assert sorted(listed) == sorted(group.list_commands(context))
    for name in listed:
        summary = group.get_command(context, name).get_short_help_str(120)
        assert f"{name}{summary}".replace(" ", "") in "".join(page.split())


def test_completing_or_blaming_in_a_home_that_was_never_used_makes_nothing(own_backout):
    words = {"COMP_WORDS": "backout log --task ", "COMP_CWORD": "3"}
    done = own_backout.using(_BACKOUT_COMPLETE="bash_complete", **words)()
    assert (done.stdout.strip(), done.stderr) == ("", "")
    assert own_backout.json("blame", "a")["changes"] == [] and not own_backout.home.exists()


@pytest.mark.slow
def test_each_shell_completes_from_a_home_whose_services_are_stopped(own_backout):
    own_backout.outside("touch deleted.txt")
    own_backout("start", "--id", "quince", "--title", "Peel: it, $(touch no)")
    own_backout.sh("rm deleted.txt")
    own_backout.sh("touch 'de$(touch no)'")
    own_backout("rollback", "all")
    own_backout("down")
    product = own_backout.using(Path(BACKOUT).parents[1], need("zsh"), need("fish"), TERM="dumb")
    cases = {
        "bla": "blame",
        "log --task qu": "log --task quince",
        "show qu": "show quince-rollback-1",
        "diff 1": "diff 1.1",
        "rollback --item de": "rollback --item deleted.txt",
    }
    switch = dict(re.findall(r"^\| (bash|zsh|fish) \|.*\| `(.*)` \|$", GUIDE.read_text(), re.M))

    # The shells share their cases, since each Tab starts Python.
    for shell, options, typed in (
        ("bash", ["--norc"], list(cases)),
        ("zsh", ["-f"], ["log --task qu", "diff 1"]),
    ):
        env, cwd = product.env, product.workspace
        terminal = pexpect.spawn(shell, options, env=env, cwd=cwd, timeout=90, encoding="utf-8")
        try:
            terminal.sendline("autoload -U compinit; compinit -u -D" if shell == "zsh" else "")
            terminal.sendline(switch[shell])
            terminal.sendline("bindkey -e 2>/dev/null; echo ready$((1+1))")
            terminal.expect_exact("ready2")
            for start in typed:
                terminal.send(f"backout {start}\t\x01echo \x05 end$((2+2))\n")
                terminal.expect(r"\nbackout ([^\r\n]*) end4")
                assert terminal.match[1] == cases[start], shell
        finally:
            terminal.close(force=True)
    script = switch["fish"].replace("\\|", "|") + "; complete -C 'backout diff 1'"
    (product.workspace / "try.fish").write_text(script)
    assert product.outside("fish --no-config try.fish") == "1.1\tdeleted deleted.txt\n"
    assert own_backout.json("blame", "deleted.txt")["changes"][0]["task"] == "quince"
    assert not (product.workspace / "no").exists()
    assert not any(own_backout.json("status", expect=None)["pids"].values())
