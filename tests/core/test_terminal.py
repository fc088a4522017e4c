"""Commands in a pseudo-terminal, read as a screen."""

import pytest

from tests.support.terminal import Terminal

pytestmark = pytest.mark.slow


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
