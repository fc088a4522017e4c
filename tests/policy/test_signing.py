"""Keys, signatures and questions, with no server."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from backout.connection import ssh
from backout.connection.settings import read_settings
from backout.engine.exposure import check_approvers
from backout.model import signals
from backout.model.approvals import block_question, gate_question, hold_question, statement
from backout.model.entries import Gate, Note
from backout.model.errors import BadInput
from tests.support.keys import fingerprint, new_key, public, ssh_agent
from tests.support.product import BACKOUT
from tests.support.tools import need

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
CONFIRM = statement("confirm", "r-1", "abc", "captain")


def settings(home, text):
    (home / "settings.toml").write_text(text)
    return read_settings(home)


@pytest.mark.parametrize(
    "table",
    [
        'approvers = "captain"',
        f'[approver]\ncaptain = "{KEY}"',
        '[approvers]\ncaptain = ""',
        "[approvers]\ncaptain = []",
        "[approvers]\ncaptain = 1",
        '[approvers]\ncaptain = "~/.ssh/id_ed25519.pub"',
        f'[approvers]\ncaptain = "{KEY[:-8]}"',
        f'[approvers]\ncaptain = "{KEY}é"',
        f'[approvers]\ncaptain = "{KEY.replace("ssh-ed25519", "ssh-rsa")}"',
        f'[approvers]\ncaptain = "cert-authority {KEY}"',
        f'[approvers]\ncaptain = "{KEY}\\n* {KEY}"',
        f'[approvers]\n"" = "{KEY}"',
        f'[approvers]\ncaptain = "{KEY} one"\nauditor = ["{KEY} two"]',
    ],
)
def test_a_malformed_table_is_an_error_and_not_an_empty_one(tmp_path, table):
    with pytest.raises(BadInput, match="approver") as raised:
        settings(tmp_path, table)
    assert "AAAAC3" not in str(raised.value)


def test_settings_outside_the_home_cannot_be_replaced_or_go_missing(tmp_path, monkeypatch):
    inside = settings(tmp_path, f'[approvers]\nagent = "{KEY} a comment"')
    assert inside.approvers == {"agent": [KEY]}
    monkeypatch.setenv("BACKOUT_SETTINGS", str(outside := tmp_path / "outside.toml"))
    with pytest.raises(BadInput, match="not there"):
        read_settings(tmp_path)
    outside.write_text(f'[approvers]\ncaptain = "{KEY}"')
    assert list(read_settings(tmp_path).approvers) == ["captain"]

    monkeypatch.setenv("PATH", str(tmp_path))
    assert [check.result for check in check_approvers(tmp_path, inside)] == ["failed"]
    (tmp_path / "ssh-keygen").touch(0o700)
    (check,) = check_approvers(tmp_path, inside)
    assert check.result == "warning" and str(outside) in check.detail


def test_a_question_is_asked_once():
    now = datetime.now(UTC)
    later = now + timedelta(microseconds=1)
    gate, block = (
        Gate(step=1, key="k", reason="r", deadline=now),
        Note(kind="quality-block", at=now),
    )
    others = ({}, {"step": 2}, {"key": "other"}, {"reason": "other"}, {"deadline": later})
    questions = [gate_question(gate.model_copy(update=each)) for each in others]
    questions += [hold_question("seed", 1), hold_question("seed", 2), hold_question("reused", 1)]
    questions += [block_question("seed", block), block_question("reused", block)]
    questions.append(block_question("seed", block.model_copy(update={"at": later})))
    assert len(set(questions)) == len(questions)


def test_an_unsigned_approval_has_no_key_that_an_earlier_worker_would_reject():
    assert signals.Confirm(plan="abc", by="sam").model_dump() == {"plan": "abc", "by": "sam"}


@pytest.mark.slow
def test_the_keys_that_people_have_all_sign(tmp_path, monkeypatch):
    env = {"PATH": f"{need('openssh')}/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    monkeypatch.setenv("PATH", env["PATH"])
    (folder := tmp_path / ".ssh").mkdir()

    def sign(key, **more):
        command = [BACKOUT, "sign", "r-1", "--plan", "abc", "--by", "captain", "--key", key]
        done = subprocess.run(
            command, env=env | more, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)["signature"] if done.returncode == 0 else done.stderr

    def signer(signature, message=CONFIRM):
        return ssh.signer(message, signature, known)

    assert "no key of a usual name" in sign("auto")
    usual, held = new_key(folder / "id_rsa", "rsa"), new_key(tmp_path / "held", "ecdsa")
    locked = new_key(tmp_path / "locked", passphrase="open sesame")
    listed = json.dumps([public(key) for key in (usual, held, locked)])
    known = settings(tmp_path, f"approvers.captain = {listed}").approvers["captain"]
    assert signer(signature := sign("auto")) == fingerprint(usual)
    assert signer(signature, statement("confirm", "r-2", "abc", "captain")) is None
    assert "cannot be done from inside" in sign("auto", BACKOUT_STEP="1")

    with ssh_agent(tmp_path / "s", held) as socket:
        held.unlink()
        assert signer(sign(f"{held}.pub", SSH_AUTH_SOCK=socket)) == fingerprint(held)
    assert "Cannot sign with" in sign(f"{held}.pub")

    (typist := tmp_path / "askpass").write_text("#!/bin/sh\necho open sesame\n")
    os.chmod(typist, 0o700)
    asked = {"SSH_ASKPASS": str(typist), "SSH_ASKPASS_REQUIRE": "force"}
    assert signer(sign(str(locked), **asked)) == fingerprint(locked)

    for namespace, proves in (("backout", fingerprint(usual)), ("git", None)):
        by_hand = ["ssh-keygen", "-Y", "sign", "-n", namespace, "-f", usual]
        text = b'["backout-approval-1","confirm","r-1","abc","captain",""]'
        done = subprocess.run(by_hand, input=text, env=env, capture_output=True, check=True)
        assert signer(done.stdout.decode()) == proves
