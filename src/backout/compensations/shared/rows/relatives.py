"""Keeping a child from passing to another parent that has, or had, the same number."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from backout.compensations.shared.rows.edits import Edit, Edits, Kind, State, token
from backout.compensations.shared.rows.live import Earlier, ForeignKey, Live
from backout.compensations.shared.rows.sameness import spelled
from backout.compensations.shared.rows.table_merge import FEW, TableMerge, batches
from backout.compensations.shared.rows.tables import Row, TableChange, Value, picker

PARENT_REPLACED = "whose parent's key may now be another row's"
CHILD_OF_NEW = "that the step may have replaced, and that a later row refers to"
_WRITING = (Kind.STEP, Kind.REPLACE)


class Relatives:
    """Force takes the two parents for one, and deletes nothing."""

    def __init__(
        self, tables: Mapping[str, TableMerge], live: Live, edits: Edits, earlier: Earlier
    ) -> None:
        self.tables, self.live, self.edits, self.earlier = tables, live, edits, earlier

    def check(self) -> None:
        for key in self.live.foreign_keys():
            if not {key.table, key.parent} & self.tables.keys() or len(key.columns) != 1:
                continue
            child, parent = self._table(key.table), self._table(key.parent)
            if not (child and parent) or parent.empty or parent.wide.key != key.parent_columns:
                continue
            added = {each.id for each in child.change.added}
            if key.columns[0] in set(child.wide.ids) - added:
                self._restored_children(key, child, parent)
                self._later_children(key, child, parent)

    def _table(self, name: str) -> TableMerge | None:
        if name not in self.tables and (now := self.live.table(name)):
            return TableMerge(TableChange(before=now, after=now), now, self.live, self.edits)
        return self.tables.get(name)

    def _writes(self, table: TableMerge) -> Iterator[tuple[int, Edit]]:
        for _, page in self.edits.pages(table=table.id) if table.change.rows else ():
            yield from (each for each in page if each[1][3] in _WRITING)

    def _restored_children(self, key: ForeignKey, child: TableMerge, parent: TableMerge) -> None:
        """Their parents, which the step left alone, must still be who they were."""
        refers, own = _reader(child, key.columns), _reader(parent, key.parent_columns)
        is_part = key.columns[0] in child.wide.key

        def restored() -> Iterator[tuple[int, Value]]:
            for _, page in self.edits.pages(table=child.id) if child.change.rows else ():
                for number, (now, wanted, _, kind) in page:
                    value = refers(wanted)
                    if value is not None and (
                        value != refers(now) or (is_part and kind in _WRITING)
                    ):
                        yield number, value

        wanted = _few(value for _, value in restored())
        if wanted == set() or not (saved := self.earlier(parent.id)):
            return
        ids, rows = saved
        if key.parent_columns[0] not in ids:
            return
        at, replaced = ids.index(key.parent_columns[0]), {}
        places = [ids.index(c) if c in ids else None for c in parent.wide.ids]
        sameness = parent.sameness_by(ids)
        asked = (r for r in rows if r[at] is not None and (not wanted or spelled(r[at]) in wanted))
        for batch in batches(asked):
            for n, row in self.live.find(parent.id, key.parent_columns, [(r[at],) for r in batch]):
                now, was = parent.widen(row), tuple(p if p is None else batch[n][p] for p in places)
                if sameness.replaced(was, now):
                    replaced[own(now)] = token(now)
        for _, (written, *_) in self._writes(parent) if replaced else ():
            replaced.pop(own(written), None)  # Its own edit answers for it.
        for number, value in restored() if replaced else ():
            if value in replaced:
                self.edits.contest(number, child.id, PARENT_REPLACED, replaced[value])

    def _later_children(self, key: ForeignKey, child: TableMerge, parent: TableMerge) -> None:
        """A parent that turns back into another row must have gained none."""
        if (
            child.empty
            or not parent.change.updated
            or key.columns[0] not in child.wide.ids[: child.have]
        ):
            return
        disk, at = self.edits.disk, parent.wide.ids.index(key.parent_columns[0])
        turning = (
            (number, edit[0][at])
            for number, edit in self._writes(parent)
            if edit[0] and self.edits.states[number] == State.GOES and parent.turns(edit)
        )
        disk.execute("CREATE TABLE IF NOT EXISTS children (row PRIMARY KEY, edit) WITHOUT ROWID")
        disk.execute("DELETE FROM children")
        saved = None
        for batch in batches(turning):
            if not (saved := saved or self.earlier(child.id)):
                return
            name = _namer(child, key, child.wide.ids, saved[0])
            found = self.live.find(child.id, key.columns, [(value,) for _, value in batch])
            disk.executemany(
                "INSERT OR IGNORE INTO children VALUES (?, ?)",
                ((name(child.widen(row)), batch[n][0]) for n, row in found),
            )
        if not saved or not disk.execute("SELECT 1 FROM children LIMIT 1").fetchall():
            return
        (ids, rows), refers, forget = (
            saved,
            _reader(child, key.columns),
            "DELETE FROM children WHERE row = ?",
        )
        if key.columns[0] in ids:
            disk.executemany(forget, zip(map(_namer(child, key, ids, ids), rows)))
        # If one of these stays after all, it holds its parent back.
        ours = (
            now
            for _, (now, wanted, earlier, _) in self._writes(child)
            if now and (refers(wanted) != refers(now) or refers(earlier or wanted) == refers(now))
        )
        disk.executemany(forget, zip(map(name, ours)))
        for number, row in disk.execute("SELECT edit, min(row) FROM children GROUP BY edit"):
            self.edits.contest(number, parent.id, CHILD_OF_NEW, row)


def _reader(table: TableMerge, columns: Sequence[str]) -> Callable[[Row | None], Value]:
    at = table.wide.ids.index(columns[0])
    return lambda row: None if row is None else spelled(row[at])


def _namer(
    child: TableMerge, key: ForeignKey, ids: Sequence[str], saved: Sequence[str]
) -> Callable[[Row], bytes]:
    """What a child with the columns `ids` is known by, now and in the `saved` columns."""
    known = [each for each in child.wide.ids[: child.have] if each in saved]
    own = child.wide.key if child.wide.key and set(child.wide.key) <= set(known) else known
    pick = picker([ids.index(c) for c in (*key.columns, *(own or child.wide.ids[: child.have]))])
    return lambda row: token([*map(spelled, pick(row))])


def _few(values: Iterable[Value]) -> set[Value] | None:
    """None if they are too many to hold."""
    found = set()
    for value in values:
        found.add(value)
        if len(found) > FEW:
            return None
    return found
