"""The interactive rollback, in a pseudo-terminal, read as a screen."""

import pexpect
import pyte
import pytest

from tests.support.isolation import eventually
from tests.support.product import BACKOUT
from tests.support.trees import tree

pytestmark = pytest.mark.slow

DOWN, UP, ENTER, SPACE, CTRL_C = "\x1b[B", "\x1b[A", "\r", " ", "\x03"


class Terminal:
    def __init__(self, backout, *arguments):
        env = {**backout.env, "TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.screen = pyte.Screen(110, 80)
        self.stream = pyte.ByteStream(self.screen)
        self.process = pexpect.spawn(
            BACKOUT, list(arguments), cwd=backout.workspace, env=env, dimensions=(80, 110)
        )

    def shows(self, text):
        def read():
            try:
                while True:
                    self.stream.feed(self.process.read_nonblocking(65536, 0.05))
            except (pexpect.TIMEOUT, pexpect.EOF):
                return text in (shown := "\n".join(self.screen.display)) and shown

        return eventually(read, f"the screen to show {text!r}")

    def press(self, *keys):
        self.process.send("".join(keys))

    def exit_code(self):
        self.process.expect(pexpect.EOF, timeout=90)
        self.process.close()
        return self.process.exitstatus


@pytest.fixture
def three_steps(backout):
    backout.sh("echo 1 > a")
    backout.sh("echo 1 > b; mkdir node_modules")
    backout.sh("echo 1 > c")
    return backout


def test_tick_read_the_plan_confirm_and_read_the_report(three_steps):
    terminal = Terminal(three_steps, "rollback")
    checklist = terminal.shows("Cancel: undo nothing")
    assert "● 3.1" in checklist and "- 2.2    created node_modules (manual" in checklist
    terminal.press(SPACE, DOWN, DOWN, SPACE, ENTER)
    assert "Deletes 1 thing." in terminal.shows("Carry out this plan?")
    assert set(tree(three_steps.workspace)) == {"a", "b", "c", "node_modules"}
    terminal.press(DOWN, ENTER)
    assert "Deleted 1 thing." in terminal.shows("1 ok.")
    assert terminal.exit_code() == 0
    assert set(tree(three_steps.workspace)) == {"a", "c", "node_modules"}


def test_every_way_out_undoes_nothing(three_steps):
    before = tree(three_steps.workspace)
    for arguments, question, keys in [
        ([], "Cancel: undo nothing", [UP, SPACE, ENTER]),
        ([], "Cancel: undo nothing", [UP, ENTER]),
        ([], "Cancel: undo nothing", [CTRL_C]),
        (["all"], "Carry out this plan?", [ENTER]),
    ]:
        terminal = Terminal(three_steps, "rollback", *arguments)
        terminal.shows(question)
        terminal.press(*keys)
        terminal.shows("Nothing was undone")
        assert (terminal.exit_code(), tree(three_steps.workspace)) == (0, before)


def test_a_confirmation_from_elsewhere_ends_the_question(three_steps):
    terminal = Terminal(three_steps, "rollback", "--item", "1")
    terminal.shows("Carry out this plan?")
    rollback = f"{three_steps.json('log')['task']}-rollback-1"
    three_steps(
        "confirm", rollback, "--plan", three_steps.json("show", rollback)["plan"], "--by", "kim"
    )
    assert "confirmed by kim" in terminal.shows("1 ok.")
    assert terminal.exit_code() == 0


def test_a_diff_is_coloured_and_run_gives_its_command_the_terminal(backout):
    terminal = Terminal(
        backout, "run", "--", "sh", "-c", "test -t 0 && test -t 1 && echo on a terminal > a"
    )
    assert terminal.exit_code() == 0
    terminal = Terminal(backout, "diff")
    row = [line.strip() for line in terminal.shows("+on a terminal").splitlines()].index(
        "+on a terminal"
    )
    assert terminal.screen.buffer[row][0].fg == "green"
