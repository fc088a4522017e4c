"""`backout rollback` itself, in a pseudo-terminal of 80 by 24."""

import re
import time

import pytest

from tests.support.keys import approvers, new_key
from tests.support.terminal import CTRL_C, DOWN, ENTER, ESCAPE, SPACE, Terminal
from tests.support.tools import need
from tests.support.trees import tree

pytestmark = pytest.mark.slow


def rollback(backout, *arguments):
    return Terminal(backout, "rollback", *arguments, size=(80, 24))


@pytest.fixture
def two_steps(backout):
    backout.sh("echo first > a")
    backout.sh("echo second > b")
    return backout


def test_with_no_colour_fast_keys_undo_one_change_and_the_report_stays(two_steps):
    terminal = rollback(two_steps.using(NO_COLOR="1"))
    assert ">  [ ] 2.1 created b" in terminal.shows("+second")
    # No letter of the search is a command, and the y comes before there is a plan to read.
    terminal.press("/first", ENTER, SPACE, ENTER, "y")
    terminal.shows("Carry out this plan?")
    for pasted in ("yes", "why"):
        terminal.press("?")
        terminal.shows("change the selection")
        terminal.press("?")
        terminal.shows("delete a")
        time.sleep(0.3)
        terminal.press(pasted)
        terminal.shows("That y came with other keys")
    time.sleep(0.3)
    assert set(tree(two_steps.workspace)) == {"a", "b"}
    terminal.press("y")
    terminal.shows("This report stays")
    terminal.press(ENTER)
    assert terminal.exit_code() == 0
    assert set(tree(two_steps.workspace)) == {"b"}
    assert "1 ok" in terminal.left_behind and "delete a" in terminal.left_behind
    assert not re.search(rb"\x1b\[(\d+;)*(3[0-8]|4[0-8]|9[0-7])[;m]", terminal.output)


def test_every_way_out_undoes_nothing(two_steps):
    before = tree(two_steps.workspace)
    for arguments, question, keys in [
        ([], "Nothing ticked", [DOWN, SPACE, ESCAPE]),
        (["files"], "2 changes ticked", [CTRL_C]),
        (["all"], "Carry out this plan?", [ENTER, ENTER, ESCAPE]),
    ]:
        terminal = rollback(two_steps, *arguments)
        terminal.shows(question)
        terminal.press(*keys)
        assert (terminal.exit_code(), tree(two_steps.workspace)) == (0, before)
        assert "Nothing was undone" in terminal.left_behind


def test_a_confirmation_from_elsewhere_closes_it(two_steps):
    terminal = rollback(two_steps, "--item", "1")
    terminal.shows("Carry out this plan?")
    name = f"{two_steps.json('log')['task']}-rollback-1"
    two_steps("confirm", name, "--plan", two_steps.json("show", name)["plan"], "--by", "kim")
    assert terminal.exit_code() == 0
    assert "answered from somewhere else" in terminal.left_behind
    assert "confirmed by kim" in terminal.left_behind


def test_a_passphrase_is_asked_for_on_the_plain_terminal(two_steps, tmp_path):
    key = new_key(tmp_path / "key", passphrase="open sesame")
    (two_steps.home / "settings.toml").write_text(approvers(kim=key))
    terminal = rollback(two_steps.using(need("openssh")), "all", "--by", "kim", "--key", key)
    terminal.shows("Carry out this plan?")
    terminal.press("y")
    terminal.shows("Enter passphrase")
    terminal.press("open sesame", ENTER)
    terminal.shows("This report stays")
    terminal.press("q")
    assert (terminal.exit_code(), tree(two_steps.workspace)) == (0, {})
    assert "SHA256:" in terminal.left_behind and b"sesame" not in terminal.output


def test_a_dumb_terminal_gets_the_plain_list_with_its_ticks(two_steps):
    terminal = rollback(two_steps.using(TEST_TERM="dumb", PYTHONPROFILEIMPORTTIME="1"))
    assert terminal.exit_code() == 0
    assert re.search(r"backout select \S+ 1.1 2.1", terminal.output.decode())
    assert b"\x1b" not in terminal.output
    assert b"rollback_view" in terminal.output and b"textual" not in terminal.output


def test_the_merge_tool_gets_the_terminal_and_gives_it_back(backout, tmp_path):
    (file := backout.workspace / "a").write_text("old\n")
    backout.sh("echo agent > a")
    file.write_text("mine\n")
    (editor := tmp_path / "editor").write_text('printf "Text? "; read text && echo $text > "$1"')
    terminal = rollback(backout.using(EDITOR=f"sh {editor}"), "all")
    terminal.shows("s settle")
    terminal.press("s")
    for typed, then in [("\x04", "The editor did not succeed"), ("both\r", "undo 1 item")]:
        terminal.shows("m merge tool")
        terminal.press("m")
        terminal.shows("Text?")
        terminal.press(typed)
        terminal.shows(then)
    assert file.read_text() == "mine\n"
    terminal.press("y")
    terminal.shows("This report stays")
    terminal.press(ESCAPE)
    assert (terminal.exit_code(), file.read_text()) == (0, "both\n")
