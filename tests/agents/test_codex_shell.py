"""`doctor`'s advice for Codex's shell is followed to the letter, with a real zsh."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.agents import story
from tests.agents.driver import install
from tests.agents.test_install import doctor
from tests.agents.test_real_clients import Client
from tests.support.agents import scripted_model
from tests.support.aws import moto_server
from tests.support.tools import need


def with_zsh(product):
    return product.using(SHELL=str(need("zsh") / "bin/zsh"))


def advice(product, monkeypatch):
    """The file and the line, if it has any."""
    said = "\n".join(detail for _, detail in doctor(product, monkeypatch))
    found = re.search(r"infrastructure commands are not.*[Ee]nd (\S+) with: (.*)", said)
    return found and (Path(found[1]), found[2])


def append(path, line):
    with path.open("a") as file:
        file.write(f"{line}\n")


@pytest.mark.slow
@pytest.mark.parametrize("dotdir", [False, True])
def test_only_a_line_that_zsh_really_runs_satisfies_it(offline, monkeypatch, tmp_path, dotdir):
    folder = tmp_path if dotdir else Path(offline.env["HOME"])
    product = with_zsh(offline.using(ZDOTDIR=str(folder)) if dotdir else offline)
    install(product, "codex")
    path, line = advice(product, monkeypatch)
    assert path == folder / ".zshenv"

    append(folder / ".zprofile", line)
    append(path, f"# {line}")
    assert advice(product, monkeypatch) == (path, line)

    append(path, line)
    assert advice(product, monkeypatch) is None
    assert list((product.home / "agents/shells").iterdir()) == []


@pytest.mark.slow
def test_a_profile_that_puts_the_real_tool_first_is_found(offline, monkeypatch):
    product, user = with_zsh(offline.using(need("aws2"))), Path(offline.env["HOME"])
    append(user / ".zprofile", f"PATH={need('aws2')}/bin:$PATH")
    install(product, "codex")

    for name in (".zshenv", ".zlogin"):
        path, line = advice(product, monkeypatch)
        assert path == user / name
        append(path, line)

    assert advice(product, monkeypatch) is None


def test_a_bash_env_that_the_profile_sets_is_found(offline, monkeypatch):
    user = Path(offline.env["HOME"])
    append(user / ".profile", f"export BASH_ENV={user}/mine.sh")
    install(offline, "codex")

    assert "if your profile sets BASH_ENV" in doctor(offline, monkeypatch)[0][1]


@pytest.mark.slow
def test_the_real_codex_then_records_a_bucket_made_in_zsh(backout, monkeypatch, tmp_path):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("it needs a mount namespace")
    with moto_server() as moto, scripted_model() as model:
        client = Client(with_zsh(backout.using(need("aws2"), **moto.env)), "codex", model)
        product = client.backout
        append(*advice(product, monkeypatch))
        assert advice(product, monkeypatch) is None

        command = 'aws s3 mb "s3://made-in-${ZSH_NAME}"'
        # After 10 seconds it would go on, and end, without waiting for the command.
        model.script = [story.shell("codex", command, yield_time_ms=30_000)]
        # Codex takes its shell from the account, so it alone is shown another one.
        accounts = tmp_path / "passwd"
        accounts.write_text(f"root:x:0:0::{product.env['HOME']}:{product.env['SHELL']}\n")
        codex = f"{need('agents')}/bin/codex exec --skip-git-repo-check Go </dev/null"
        product.outside(f"unshare -rm sh -ec 'mount --bind {accounts} /etc/passwd; {codex}'")

        assert [b["Name"] for b in moto.client("s3").list_buckets()["Buckets"]] == ["made-in-zsh"]
        product.rollback("all")
        assert moto.client("s3").list_buckets()["Buckets"] == []
