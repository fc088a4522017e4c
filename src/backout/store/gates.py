"""Questions put to a person, and their answers."""

import time

from backout.model.entries import Answer
from backout.store.database import Table, load, pack


class GateTable(Table):
    def asked(self, key: str, deadline: float) -> None:
        self.database.execute("INSERT OR IGNORE INTO gates VALUES (?, ?, NULL)", key, deadline)

    def deadline(self, key: str) -> float | None:
        row = self.database.row("SELECT deadline FROM gates WHERE key = ?", key)
        return row[0] if row else None

    def put_answer(self, answer: Answer) -> None:
        """The first answer stands."""
        self.database.execute(
            "INSERT INTO gates VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET answer = excluded.answer WHERE answer IS NULL",
            *(answer.key, time.time(), pack(answer)),
        )

    def answer(self, key: str) -> Answer | None:
        row = self.database.row("SELECT answer FROM gates WHERE key = ?", key)
        return load(Answer, row[0]) if row and row[0] else None

    def grant(self, name: str, answer: Answer, seconds: float) -> None:
        row = (name, time.time() + seconds, pack(answer))
        self.database.execute("INSERT INTO grants VALUES (?, ?, ?)", *row)

    def use_grant(self, name: str) -> Answer | None:
        with self.database.transaction():
            sql = "SELECT rowid, answer FROM grants WHERE name = ? AND expires > ?"
            row = self.database.row(sql, name, time.time())
            if row is None:
                return None
            self.database.execute("DELETE FROM grants WHERE rowid = ?", row[0])
        return load(Answer, row[1])
