"""The quick ways to print give what the libraries' own do."""

import json

import pytest
from hypothesis import given
from rich.text import Text

from backout.cli import screen
from backout.cli.common import _indented
from tests.performance.test_entry_points import VALUES


@given(VALUES)
def test_json_is_ascii_and_reads_back_as_the_standard_library_s(value):
    text = _indented(value)
    assert json.loads(text) == json.loads(json.dumps(value))
    assert all(" " <= each <= "~" for each in text.replace("\n", ""))


@pytest.mark.parametrize("env", [{}, {"FORCE_COLOR": "1"}, {"FORCE_COLOR": "1", "NO_COLOR": "1"}])
def test_a_line_is_printed_as_rich_would(env, monkeypatch, capsys, request):
    for name in ("FORCE_COLOR", "NO_COLOR"):
        monkeypatch.setenv(name, env[name]) if name in env else monkeypatch.delenv(name, False)
    monkeypatch.setenv("TERM", "xterm")
    screen.console.cache_clear()
    request.addfinalizer(screen.console.cache_clear)
    flag = Text.assemble(" [", screen.word("failed"), "]")
    for words in ("", "plain [b]", "a\tb", "\ntwo\nlines", "\x1b[2J\r", "日本" * 200):
        screen.line(words, flag, style="bold yellow")
        ours = capsys.readouterr().out
        whole = Text.assemble(screen.text(words, "bold yellow"), flag)
        screen.console().print(whole, soft_wrap=True)
        assert ours == capsys.readouterr().out
        assert ("\x1b[31m" in ours) == (env == {"FORCE_COLOR": "1"})
