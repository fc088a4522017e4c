"""Each change's record. The worker undoes only what it finds here, never what history says."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from backout.model.change import Change, Described, Finding, Ties
from backout.model.compact import compact
from backout.model.entries import StepResult
from backout.model.errors import StoreError
from backout.model.text import hide_values, redact, shorten
from backout.planning.items import position
from backout.planning.paths import MOVE
from backout.store.database import Table, load, pack, undamaged, unpack

LISTED_IN_HISTORY = 20
_PAGE = 500
_ALIKE = ("kind", "target", "notes", "depends_on", "fold")
UNCOMPARED = "uncompared"
"""In the data of a placeholder for a database that could not be read at its step's end."""


class Uncompared(NamedTuple):
    task: str
    item: str
    saved: dict[str, Any]


class ChangeTable(Table):
    def add(
        self,
        task: str,
        step: int,
        findings: Sequence[Finding],
        env: Mapping[str, str] | None = None,
        at: int | None = None,
        **marks: Any,
    ) -> list[Change]:
        """Number the findings after the step's earlier changes. `marks` are `Change` fields.

        With `at`, the one finding replaces the step's change of that number.
        """
        with self.database.transaction():
            first = at or self.count(task, step) + 1
            changes = [
                compact(Change(item=f"{step}.{number}", **_public(finding, env), **marks))
                for number, finding in enumerate(findings, first)
            ]
            rows = (
                (task, *change.position, change.id, pack(change), pack(finding.data))
                for change, finding in zip(changes, findings, strict=True)
            )
            sql = "INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?, ?, ?)"
            while page := list(islice(rows, _PAGE)):
                self.database.execute_many(sql, page)
            for change, finding in zip(changes, findings, strict=True):
                if at or UNCOMPARED in finding.data:
                    key = f"{UNCOMPARED} {task} {change.item}"
                    self.database.execute("DELETE FROM notes WHERE key = ?", key)
                    if UNCOMPARED in finding.data:
                        note = key, pack([task, *change.position])
                        self.database.execute("INSERT INTO notes VALUES (?, ?)", *note)
        return changes

    def uncompared(self, task: str | None = None) -> list[Uncompared]:
        """Of one task or of all, but for any whose record has expired or is damaged."""

        def read(row: tuple[bytes]) -> Uncompared | None:
            owner, step, number = unpack(row[0])
            sql = "SELECT data FROM changes WHERE task = ? AND step = ? AND number = ?"
            found = task in (None, owner) and self.database.row(sql, owner, step, number)
            if not (found and found[0]):
                return None
            return Uncompared(owner, f"{step}.{number}", unpack(found[0])[UNCOMPARED])

        rows = self.database.rows(f"SELECT body FROM notes WHERE key GLOB '{UNCOMPARED} *'")
        return list(filter(None, undamaged(rows, read)))

    def count(self, task: str, step: int) -> int:
        sql = "SELECT max(number) FROM changes WHERE task = ? AND step = ?"
        return self.database.row(sql, task, step)[0] or 0

    def items(self, task: str) -> list[str]:
        sql = "SELECT step || '.' || number FROM changes WHERE task = ? ORDER BY step, number"
        return [row[0] for row in self.database.rows(sql, task)]

    def of_step(self, task: str, step: int, limit: int | None = None) -> list[Change]:
        return list(islice(self.each_of(task, step, limit or _PAGE), limit))

    def each_of(self, task: str, step: int, at_once: int = _PAGE) -> Iterator[Change]:
        """A step's changes, in their order."""
        sql = (
            "SELECT public, number FROM changes WHERE task = ? AND step = ? AND number > ?"
            " ORDER BY number LIMIT ?"
        )
        page = self.database.rows(sql, task, step, 0, at_once)
        yield from _changes(page)
        while len(page) == at_once:
            yield from _changes(page := self.database.rows(sql, task, step, page[-1][1], at_once))

    def listed(self, task: str, result: StepResult) -> StepResult:
        """The result as history gets it."""
        changes = tuple(self.of_step(task, result.step, LISTED_IN_HISTORY))
        return result.model_copy(
            update={"changes": changes, "count": self.count(task, result.step)}
        )

    def finding(self, task: str, item: str) -> Finding:
        sql = "SELECT public, data FROM changes WHERE task = ? AND step = ? AND number = ?"
        row = self.database.row(sql, task, *position(item))
        if row is None:
            raise StoreError(f"This home has no record of {item}, so it cannot undo it.")
        if row[1] is None:
            raise StoreError(f'The record of {item} has expired: "backout gc" dropped it.')
        return _finding(*row)

    def is_an_undo(self, task: str, item: str) -> bool:
        sql = "SELECT public FROM changes WHERE task = ? AND step = ? AND number = ?"
        row = self.database.row(sql, task, *position(item))
        return bool(row and load(Change, row[0]).undoes)

    def ties(self, task: str, change: Change) -> Ties:
        """None are known of a change whose record is gone."""
        try:
            return self.finding(task, change.record or change.item).ties
        except StoreError:
            return Ties()

    def about(self, task: str, change_id: str) -> list[Finding]:
        """The task's changes to one thing, oldest first."""
        rows = self.database.rows(
            "SELECT public, data FROM changes WHERE id = ? AND +task = ? AND data IS NOT NULL"
            " ORDER BY step, number",
            *(change_id, task),
        )
        return [_finding(*row) for row in rows]

    def under(self, change_id: str) -> list[tuple[str, int]]:
        """The task and step of every change to a path, or to what is under it."""
        sql = "SELECT task, step FROM changes WHERE id = ?1 OR (id > ?1 || '/' AND id < ?1 || '0')"
        return self.database.rows(sql, change_id)

    def with_text(self, text: str) -> list[tuple[str, int, str]]:
        """The task, step and id of every change whose id holds the text, in either case."""
        sql = "SELECT task, step, id FROM changes WHERE instr(lower(id), lower(?))"
        return self.database.rows(sql, text)

    def moves(self, tasks: Iterable[str]) -> list[tuple[str, Change]]:
        """Those that are not damaged, each with its task, oldest first."""
        found: list[tuple[float, str, Change]] = []
        sql = "SELECT claimed FROM steps WHERE task = ? AND number = ?"
        for task in tasks:
            rows = self.database.rows("SELECT public FROM changes WHERE task = ?", task)
            for fields in undamaged(rows, lambda row: unpack(row[0])):
                if fields["kind"] == MOVE and fields.get("depends_on"):
                    move = Change.model_validate(fields)
                    claimed = self.database.row(sql, task, move.step)
                    found.append(((claimed and claimed[0]) or 0, task, move))
        return [each[1:] for each in sorted(found, key=lambda each: (each[0], each[2].position))]


def _changes(rows: Sequence[Any]) -> Iterator[Change]:
    """Each shares with the one before it what the two have in common."""
    earlier: dict[str, Any] = {}
    for row in rows:
        fields = vars(change := load(Change, row[0]))
        same = {name: earlier[name] for name in _ALIKE if earlier and earlier[name] == fields[name]}
        earlier = vars(compact(change, **same) if len(rows) > LISTED_IN_HISTORY else change)
        yield change


def _finding(public: bytes, data: bytes) -> Finding:
    return load(Finding, public).model_copy(update={"data": unpack(data)})


def _public(finding: Finding, env: Mapping[str, str] | None) -> dict[str, Any]:
    fields = {name: getattr(finding, name) for name in Described.model_fields}
    if finding.kind.partition(":")[0] == "file":
        return fields
    return fields | {
        "label": shorten(redact(finding.label, env), 500),
        "safe_label": finding.safe_label and redact(finding.safe_label, env),
        "reverse": shorten(redact(finding.reverse, env), 500),
        "notes": tuple(shorten(redact(note, env), 1000) for note in finding.notes[:20]),
        "manual_command": finding.manual_command and hide_values(finding.manual_command, env),
    }
