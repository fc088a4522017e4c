"""`/rollback`, as a person types it in an agent, through the installed hook."""

import re
import socket

import pytest

from backout.local.home import socket_path
from tests.agents.driver import Conversation, context, denial, install, tree
from tests.support.isolation import eventually
from tests.support.keys import approvers, new_key
from tests.support.tools import need

pytestmark = pytest.mark.slow


def typed(conversation, words, **variables):
    answer = conversation.send("prompt", variables, prompt=f"/rollback {words}")
    assert answer["decision"] == "block" and not context(answer)
    return answer["reason"]


def confirmation(plan):
    return re.search(r"\n/rollback (confirm \w+)\Z", plan)[1]


def test_a_code_confirms_one_plan_of_one_conversation_once(backout, claude):
    here, other = backout.workspace, Conversation(backout, "claude-code").started()
    other.write("other", "0")
    claude.write("first", "1")
    claude.prompt("second request")
    claude.write("second", "2")
    replaced = confirmation(typed(claude, "1"))
    plan = typed(claude, "last")
    confirm = confirmation(plan)
    assert plan.startswith('Undo request 2 "second request"')

    assert "not the code" in typed(claude, replaced)
    assert "not the code" in typed(other, confirm)
    for inherited in ("BACKOUT_CONVERSATION", "BACKOUT_STEP", "GEMINI_CLI"):
        assert "only from a person" in typed(claude, confirm, **{inherited: "1"})
    for tool in ("ScheduleWakeup", "CronCreate"):
        call = claude.call({"prompt": f"/rollback {confirm}"}, tool)
        assert "only a person" in denial(claude.send("before", **call))
    assert tree(here) == {"other": "0", "first": "1", "second": "2"}

    assert "The agent is told" in typed(claude, confirm)
    assert tree(here) == {"other": "0", "first": "1"}
    assert "used up" in typed(claude, confirm)
    assert "created second" in context(claude.prompt("and now?"))

    typed(claude, confirmation(typed(claude, "redo")))
    assert tree(here) == {"other": "0", "first": "1", "second": "2"}
    assert [each.prompt for each in claude.ledger().turns] == ["first request", "second request"]


def test_a_gate_is_answered_and_the_retry_runs(backout, claude):
    (backout.workspace / ".backout.yaml").write_text("ask: [pay.py]\n")
    claude.env["BACKOUT_HOOK_GATE_WAIT"] = "0.1"
    call = claude.call({"file_path": str(backout.workspace / "pay.py"), "content": "x"}, "Write")
    assert "/rollback approve" in denial(claude.send("before", **call))

    assert "Step 1 is approved" in typed(claude, "approve 1")

    claude.write("pay.py", "x")
    assert [answer.approved for answer in claude.ledger().steps[0].answers] == [True]


def test_a_code_does_not_reach_the_model_when_backout_does_not_answer(offline):
    install(offline, "claude-code")
    claude = Conversation(offline, "claude-code")
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(socket_path(str(offline.home)))
        silent.listen()

        assert "in time" in typed(claude, "confirm k3m9x", BACKOUT_HOOK_DEADLINE="0.3")


def test_a_worker_with_approvers_takes_only_a_signed_confirmation(backout, claude, tmp_path):
    key = new_key(tmp_path / "key")
    claude.env["PATH"] = backout.using(need("openssh")).env["PATH"]
    claude.write("first", "1")
    (backout.home / "settings.toml").write_text(approvers(captain=key))
    confirm = confirmation(typed(claude, "last"))

    assert "needs a signature" in typed(claude, confirm) and tree(backout.workspace)
    assert "captain" in typed(claude, confirm, BACKOUT_SIGNING_KEY=str(key))
    assert tree(backout.workspace) == {}


def test_an_earlier_plugin_which_shows_answers_to_the_model_gets_no_plan(offline):
    install(offline, "opencode")
    conversation = Conversation(offline, "opencode")

    answer = conversation.send("prompt", prompt="/rollback last", hides_answers=None)

    assert "backout install opencode" in answer["show"]


def test_an_undo_that_outlasts_the_hook_goes_on_and_status_shows_its_end(backout, claude):
    check = "check_after_rollback: until [ -e ../go ]; do sleep 0.1; done\n"
    (backout.workspace / ".backout.yaml").write_text(check)
    claude.write("first", "1")
    try:
        assert "/rollback status" in typed(claude, confirmation(typed(claude, "to 1")))
    finally:
        (backout.workspace.parent / "go").touch()

    eventually(lambda: "The agent is told" in typed(claude, "status"))
    assert tree(backout.workspace) == {".backout.yaml": check}
