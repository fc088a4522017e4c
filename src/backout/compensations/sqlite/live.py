"""A connection to a user's database, held by a child process.

A process loses its locks on a file when any of its threads closes any descriptor of that file, and
the worker's threads read every file of a workspace. So the worker never connects by itself.
"""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import apsw

from backout.model.errors import BackoutError

_BATCH_ROWS, _BATCH_BYTES = 2_000, 4_000_000


class LiveConnection:
    """It raises apsw's own errors. Whatever is not committed when it ends is rolled back."""

    def __init__(self, pipe: Connection, seconds: float) -> None:
        self._pipe, self._seconds, self._cursors = pipe, seconds, count()

    def execute(self, statements: str, bindings: Any = None, /) -> Iterator[Any]:
        """Runs at once, as far as its first rows. Several results may be read side by side."""
        cursor = next(self._cursors)
        return self._rows(cursor, *self._ask("execute", cursor, statements, bindings))

    def executemany(self, statements: str, bindings: Iterable[Any], /) -> None:
        left = iter(bindings)
        while batch := _batch(left)[0]:
            self._ask("call", "executemany", statements, batch)

    def call(self, method: str, *arguments: Any) -> Any:
        """Any other method of `apsw.Connection`, such as `config` or `total_changes`."""
        return self._ask("call", method, *arguments)

    def _rows(self, cursor: int, batch: list[Any], more: bool | Exception) -> Iterator[Any]:
        yield from batch
        while more is True:
            batch, more = self._ask("more", cursor)
            yield from batch
        if more:
            raise more

    def _ask(self, *request: Any) -> Any:
        try:
            self._pipe.send(request)
            if not self._pipe.poll(self._seconds):
                self._pipe.close()
                raise BackoutError(f"SQLite gave no answer in {self._seconds:g} seconds.")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise BackoutError("The process that held the database's connection ended.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


@contextmanager
def connect(
    path: str, *, busy_seconds: float = 5, seconds: float = 600
) -> Iterator[LiveConnection]:
    """It never creates the file. It waits `busy_seconds` for a lock, and `seconds` for an answer.

    Connecting recovers a crashed program's log. To look and change nothing, read a
    `files.database_files.copied` copy.
    """
    ours, theirs = Pipe()
    command = [sys.executable, "-P", __file__, str(theirs.fileno())]
    with theirs:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    try:
        ours.send(path)
        connection = LiveConnection(ours, seconds)
        connection.call("set_busy_timeout", int(busy_seconds * 1000))
        yield connection
    finally:
        ours.close()
        try:
            child.wait(30)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def _batch(rows: Iterator[Any]) -> tuple[list[Any], bool]:
    """Some rows, and whether there may be more."""
    batch: list[Any] = []
    return batch, _fill(batch, rows)


def _fill(batch: list[Any], rows: Iterator[Any]) -> bool:
    size = 0
    for row in islice(rows, _BATCH_ROWS):
        batch.append(row)
        if (size := size + sum(map(sys.getsizeof, row))) > _BATCH_BYTES:
            return True
    return len(batch) == _BATCH_ROWS


class _Server:
    def __init__(self, path: str) -> None:
        self.path, self.cursors = path, dict[int, apsw.Cursor]()
        self.connection: apsw.Connection | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        self.connection = self.connection or apsw.Connection(self.path, apsw.SQLITE_OPEN_READWRITE)
        result = getattr(self.connection, method)(*arguments)
        return list(result) if isinstance(result, apsw.Cursor) else result

    def execute(self, cursor: int, statements: str, bindings: Any) -> Any:
        assert self.connection
        self.cursors[cursor] = self.connection.execute(statements, bindings)
        return self.more(cursor)

    def more(self, cursor: int) -> tuple[list[Any], bool | Exception]:
        batch: list[Any] = []
        try:
            more: bool | Exception = _fill(batch, self.cursors[cursor])
        except (apsw.Error, UnicodeDecodeError) as error:
            if not batch:
                self.cursors.pop(cursor).close(True)
                raise
            more = error
        if more is not True:
            self.cursors.pop(cursor).close(True)
        return batch, more


def _serve(pipe: Connection) -> None:
    server = _Server(pipe.recv())
    try:
        while True:
            name, *arguments = pipe.recv()
            try:
                answer = getattr(server, name)(*arguments)
            except Exception as error:
                answer = error
            pipe.send(answer)
    except (EOFError, OSError):  # The worker is done with it, or has died.
        if server.connection:
            server.connection.close(True)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
