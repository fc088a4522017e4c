"""The real command in a pseudo-terminal, read as a screen."""

import re

import pexpect
import pyte

from tests.support.isolation import eventually
from tests.support.product import BACKOUT

DOWN, UP, ENTER, SPACE, ESCAPE, CTRL_C = "\x1b[B", "\x1b[A", "\r", " ", "\x1b", "\x03"
_LEAVES_FULL_SCREEN = b"\x1b[?1049l"


class Terminal:
    def __init__(self, backout, *arguments, size=(110, 80)):
        env = {**backout.env, "TERM": backout.env.get("TEST_TERM", "xterm-256color")}
        self.screen = pyte.Screen(*size)
        self.stream = pyte.ByteStream(self.screen)
        self.output = b""
        self.process = pexpect.spawn(
            BACKOUT, [*map(str, arguments)], cwd=backout.workspace, env=env, dimensions=size[::-1]
        )

    def shows(self, text):
        def read():
            try:
                while True:
                    self.output += (chunk := self.process.read_nonblocking(65536, 0.05))
                    self.stream.feed(chunk)
            except (pexpect.TIMEOUT, pexpect.EOF):
                return text in (shown := "\n".join(self.screen.display)) and shown

        try:
            return eventually(read, f"the screen to show {text!r}")
        except AssertionError as error:
            self.process.close(force=True)
            raise AssertionError("\n".join([f"{error}. It shows:", *self.screen.display])) from None

    def press(self, *keys):
        self.process.send("".join(keys))

    def exit_code(self):
        self.process.expect(pexpect.EOF, timeout=90)
        self.output += self.process.before
        self.process.close()
        return self.process.exitstatus

    @property
    def left_behind(self):
        """What was printed after the last full screen."""
        after = self.output.rpartition(_LEAVES_FULL_SCREEN)[2].decode()
        return re.sub(r"\x1b\[[\d;?<>]*\w", "", after)
