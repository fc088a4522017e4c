"""Keeping a merge within the foreign keys and unique keys, and holding back what depends on what.

Edits meet on *channels*. One `gives` a value there and another `needs` it, so if the first stays
as it is, the second must too. A foreign key has two: on one a parent gives its key to children,
and on the other children give that key up, so that the parent can go. On a unique key's channel
a row gives up a value that another needs.
"""

import marshal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from backout.compensations.shared.rows.edits import Edit, Edits, Kind, State, token
from backout.compensations.shared.rows.live import Live
from backout.compensations.shared.rows.table_merge import TableMerge, batches
from backout.compensations.shared.rows.tables import Picker, Row, TableChange, exact, plain

REFERRED = "that a later row refers to"
ORPHANED = "whose parent row is gone"
VALUE_TAKEN = "whose unique value a later row has"
EVICTED = "in the way, to be deleted"
RESET = "in the way, to be put back whole"

_STAYS, _LEAVES, _OWN = range(3)
"""What an edit does with a value that its row has now. `_OWN`: it had it before the step too."""
_QUIET, _ASK, _ASK_FOR_OTHER = range(3)
"""Whether a need is checked against live rows. `_ASK_FOR_OTHER`: the row that goes is not the
step's, so its children are not those of a row that takes its key."""
_SCHEMA = (
    "CREATE TABLE gives (channel, value, edit, row, fate)",
    "CREATE TABLE needs (channel, value, edit, ask, probe)",
)
_INDEXES = {
    "values": "gives (channel, value)",
    "rows": "gives (channel, row) WHERE row IS NOT NULL",
    "givers": "gives (edit)",
    "needed": "needs (channel, value)",
    "taken": "needs (channel, value) WHERE channel % 2 = 0",
    "needers": "needs (edit)",
}


@dataclass
class _End:
    """The columns of one table in a constraint."""

    table: str
    columns: tuple[str, ...]
    fold: Picker


@dataclass
class _Rule:
    """A foreign key from `holder` to `parent`, or with no parent a unique key."""

    channel: int
    """Where holders give values up. Parents give theirs on the next."""
    holder: _End
    parent: _End | None = None
    enforced: bool = True
    only_parent: bool = True


def _as_reference(values: Row) -> Row:
    """A reference is compared in its parent's type, so '1' refers to 1."""
    return tuple([str(v) if type(v) is int else v for v in plain(values)])


class Constraints:
    def __init__(self, tables: dict[str, TableMerge], live: Live, edits: Edits) -> None:
        """`tables` gains those in which force deletes rows."""
        self.tables, self.live, self.edits, self.disk = tables, live, edits, edits.disk
        self.recorded = set(tables)
        self.rules: list[_Rule] = []
        self._linked = 0
        self._indexed: set[str] = set()
        self._evictions: list[range] = []
        for key in live.foreign_keys():
            fold = key.fold or _as_reference
            ends = _End(key.table, key.columns, fold), _End(key.parent, key.parent_columns, fold)
            self.rules.append(_Rule(2 * len(self.rules), *ends, key.enforced, key.only_parent))
        for unique in live.unique_keys():
            # Rows that are restored to an empty table were there together before.
            if unique.table in tables and not tables[unique.table].empty:
                end = _End(unique.table, unique.columns, unique.fold or plain)
                self.rules.append(_Rule(2 * len(self.rules), end))

    def settle(self) -> None:
        """Find the conflicts with other rows, and set the state of every edit."""
        if not self.rules:
            return
        for statement in _SCHEMA:
            self.disk.execute(statement)
        checked = 0
        self._link()
        while (last := self._one("SELECT max(rowid) FROM needs") or 0) > checked:
            for rule in self.rules:
                self._make_room(rule, checked, last)
            checked = last
        for rule in self.rules:
            if rule.parent:
                self._find_parents(rule, rule.parent)
            else:
                self._find_twins(rule)
        self._hold_back()

    def _table(self, name: str) -> TableMerge | None:
        if name not in self.tables and (now := self.live.table(name)):
            unchanged = TableChange(before=now, after=now)
            self.tables[name] = TableMerge(unchanged, now, self.live, self.edits)
        return self.tables.get(name)

    def _reader(self, end: _End) -> Callable[[Row | None], bytes | None]:
        table = self.tables[end.table].wide
        if not set(end.columns) <= set(table.ids):
            return lambda _row: None
        pick, fold = table.pick(end.columns), end.fold

        def read(row: Row | None) -> bytes | None:
            if row is None or None in (values := pick(row)):
                return None
            return exact(fold(values))

        return read

    def _link(self) -> None:
        """Put the edits that are new on their channels."""
        start, self._linked = self._linked, len(self.edits.states)
        if start == self._linked:
            return
        for name, page in self.edits.pages(start):
            held = [rule for rule in self.rules if rule.holder.table == name]
            given = [
                (rule, rule.parent)
                for rule in self.rules
                if rule.parent
                and rule.parent.table == name
                and (rule.holder.table in self.recorded or not self.tables[name].empty)
            ]
            edits = list(page) if held or given else []
            for rule in held:
                self._link_holders(rule, edits)
            for rule, parent in given:
                self._link_parents(rule, parent, edits)

    def _link_holders(self, rule: _Rule, edits: list[tuple[int, Edit]]) -> None:
        read, wide = self._reader(rule.holder), self.tables[rule.holder.table].wide
        if not set(rule.holder.columns) <= set(wide.ids):
            return
        pick, channel = wide.pick(rule.holder.columns), rule.channel + bool(rule.parent)
        gives, needs = [], []
        for number, (now, wanted, earlier, kind) in edits:
            has, wants = read(now), read(wanted)
            if has:
                own = kind != Kind.OTHER and (earlier is None or read(earlier) == has)
                fate = _LEAVES if has != wants else _OWN if own else _STAYS
                gives.append((rule.channel, has, number, token(now), fate))
            if wanted and wants and wants != has:
                needs.append((channel, wants, number, _ASK, exact(pick(wanted))))
            elif wants and rule.parent and kind in (Kind.STEP, Kind.REPLACE):
                needs.append((channel, wants, number, _QUIET, b""))
        self._insert(gives, needs)

    def _link_parents(self, rule: _Rule, parent: _End, edits: list[tuple[int, Edit]]) -> None:
        read, wide = self._reader(parent), self.tables[parent.table].wide
        gives, needs = [], []
        for number, edit in edits:
            now, wanted, _, kind = edit
            has, wants = read(now), read(wanted)
            if wants:
                gives.append((rule.channel + 1, wants, number, None, _LEAVES))
            other = kind in (Kind.REPLACE, Kind.EVICT)
            if now and has and (other or has != wants):
                probe = exact(wide.pick(parent.columns)(now))
                needs.append((rule.channel, has, number, _ASK_FOR_OTHER if other else _ASK, probe))
                needs.append((rule.channel + 1, has, number, _QUIET, b""))
            elif has and not self.edits.force and self.tables[parent.table].turns(edit):
                needs.append((rule.channel, has, number, _QUIET, b""))
        self._insert(gives, needs)

    def _insert(self, gives: list[Any], needs: list[Any]) -> None:
        self.disk.executemany("INSERT INTO gives VALUES (?, ?, ?, ?, ?)", gives)
        self.disk.executemany("INSERT INTO needs VALUES (?, ?, ?, ?, ?)", needs)

    def _askable(self, end: _End) -> TableMerge | None:
        table = self._table(end.table)
        there = table and table.now and set(end.columns) <= set(table.now.ids)
        return table if table and there and not table.empty else None

    def _make_room(self, rule: _Rule, after: int, last: int) -> None:
        """Deal with the live rows that hold a value which an edit needs them to give up."""
        asking = (
            "SELECT edit, ask, value, probe FROM needs"
            " WHERE rowid > ? AND rowid <= ? AND +channel = ? AND ask"
        )
        for batch in batches(self.disk.execute(asking, (after, last, rule.channel))):
            if not (table := self._askable(rule.holder)):
                return
            batch = [need for need in batch if self._matters(rule, *need[:3])]
            probes = [marshal.loads(need[3]) for need in batch]
            evicted: dict[bytes, int] = {}
            for place, row in (
                self.live.find(table.id, rule.holder.columns, probes) if batch else ()
            ):
                self._clear(rule, table, table.widen(row), batch[place], evicted, place)
            self._link()

    def _matters(self, rule: _Rule, number: int, ask: int, value: bytes) -> bool:
        if self.edits.states[number] != State.GOES:
            return False
        if not rule.parent:
            return True
        if ask == _ASK:
            return not self._is_given(rule.channel + 1, value)
        # Where nothing enforces the key, the step may have left the earlier row's children behind.
        children = self.tables[rule.holder.table].change
        return (
            rule.enforced or bool(children.deleted) or not self._is_given(rule.channel + 1, value)
        )

    def _clear(
        self,
        rule: _Rule,
        table: TableMerge,
        row: Row,
        need: tuple[int, int, bytes, bytes],
        evicted: dict[bytes, int],
        place: int,
    ) -> None:
        number, ask, value, _ = need
        edits, name = self.edits, token(row)
        needer, reason = (rule.parent.table, REFERRED) if rule.parent else (table.id, VALUE_TAKEN)
        self._index("rows")
        found = self.disk.execute(
            "SELECT edit, fate, value FROM gives WHERE channel = ? AND row = ?",
            (rule.channel, name),
        ).fetchall()
        if not found:
            if not edits.force:
                edits.block(number, needer, reason)
            elif evicted.setdefault(name, place) == place:
                self._evict(table, row)
        for other, fate, spelling in found:
            if spelling != value:
                self._insert([(rule.channel, value, other, None, fate)], [])
            if fate == _LEAVES or other == number or edits.states[other] == State.VOID:
                continue
            if fate == _OWN and rule.parent and self._may_stay(rule, ask, value):
                continue
            if not edits.force or fate == _OWN or edits.states[other] != State.GOES:
                edits.block(number, needer, reason)
                continue
            _, _, earlier, kind = edits.get(other)
            edits.states[other] = State.VOID
            if kind == Kind.OTHER:
                self._evict(table, row)
            else:
                edits.add(table.id, (row, earlier, None, Kind.STEP))
                edits.contest(None, table.id, RESET, row)

    def _may_stay(self, rule: _Rule, ask: int, value: bytes) -> bool:
        """Whether a child that referred to this value before the step still can."""
        return not rule.enforced or (
            ask == _ASK_FOR_OTHER and self._is_given(rule.channel + 1, value)
        )

    def _evict(self, table: TableMerge, row: Row) -> None:
        number = self.edits.add(table.id, (row, None, None, Kind.EVICT))
        self.edits.evicts, runs = True, self._evictions
        runs.append(
            range(runs.pop().start if runs and runs[-1].stop == number else number, number + 1)
        )

    def _is_given(self, channel: int, value: bytes) -> bool:
        self._index("values")
        found = self.disk.execute(
            "SELECT edit FROM gives WHERE channel = ? AND value = ?", (channel, value)
        )
        return any(self.edits.states[number] != State.VOID for (number,) in found)

    def _find_parents(self, rule: _Rule, parent: _End) -> None:
        """Block the rows that would refer to a parent which neither stays nor comes back."""
        if rule.holder.table not in self.recorded or not rule.only_parent:
            return
        self._index("values")
        if State.VOID in self.edits.states:
            self._forget_void()
        unmet = self.disk.execute(
            "SELECT value, probe, group_concat(edit) FROM needs WHERE +channel = ?1 AND ask"
            " AND NOT EXISTS (SELECT 1 FROM gives WHERE channel = ?1 AND value = needs.value)"
            " GROUP BY value",
            (rule.channel + 1,),
        )
        for batch in batches(unmet):
            present = set()
            if table := self._askable(parent):
                probes = [marshal.loads(probe) for _, probe, _ in batch]
                read = self._reader(parent)
                for place, row in self.live.find(table.id, parent.columns, probes):
                    if not self._is_taken(rule, read(table.widen(row))):
                        present.add(place)
            for place, (value, _, numbers) in enumerate(batch):
                for number in () if place in present else map(int, numbers.split(",")):
                    if rule.enforced:
                        self.edits.block(number, rule.holder.table, ORPHANED)
                    else:
                        self.edits.contest(number, rule.holder.table, ORPHANED, value)

    def _is_taken(self, rule: _Rule, value: bytes | None) -> bool:
        """Whether an edit means to remove the parent that has this value."""
        self._index("taken")
        query = "SELECT 1 FROM needs WHERE channel = ? AND value = ? AND channel % 2 = 0"
        return bool(self._one(query, rule.channel, value))

    def _find_twins(self, rule: _Rule) -> None:
        """Block the rows that would all get one unique value."""
        twins = self.disk.execute(
            "SELECT group_concat(edit) FROM needs WHERE +channel = ? GROUP BY value"
            " HAVING count(*) > 1",
            (rule.channel,),
        )
        for (listed,) in twins:
            numbers = [n for n in map(int, listed.split(",")) if self.edits.states[n] != State.VOID]
            for number in numbers if len(numbers) > 1 else ():
                self.edits.block(number, rule.holder.table, VALUE_TAKEN)

    def _forget_void(self) -> None:
        self.disk.create_function("void", 1, lambda n: self.edits.states[n] == State.VOID)
        for table in ("gives", "needs"):
            self.disk.execute(f"DELETE FROM {table} WHERE void(edit)")

    def _hold_back(self) -> None:
        states = self.edits.states
        if not any(states):
            return
        self._forget_void()
        blocked = (n for n, state in enumerate(states) if state == State.CONFLICT)
        for number in self._reach(blocked, "gives", "needs"):
            states[number] = states[number] or State.HELD
        if self._evictions:
            free = [n for run in self._evictions for n in run if states[n] == State.GOES]
            for run in self._evictions:
                states[run.start : run.stop] = bytes([State.SPARED]) * len(run)
            going = (n for n, state in enumerate(states) if state == State.GOES)
            for number in set(free).intersection(self._reach(going, "needs", "gives")):
                states[number] = State.GOES

    def _reach(self, numbers: Iterator[int], source: str, target: str) -> Iterator[int]:
        """These edits, and all that they lead to from one end of a channel to the other."""
        for name in ("givers", "needed") if source == "gives" else ("needers", "values"):
            self._index(name)
        self.disk.execute(f"CREATE TABLE from_{source} (edit)")
        self.disk.executemany(f"INSERT INTO from_{source} VALUES (?)", zip(numbers))
        # A value is a stop of its own, so that many edits on both sides cost only their sum.
        found = self.disk.execute(
            f"WITH RECURSIVE reached (edit, channel, value) AS ("
            f" SELECT edit, NULL, NULL FROM from_{source}"
            f" UNION SELECT NULL, s.channel, s.value FROM reached JOIN {source} s USING (edit)"
            f" UNION SELECT t.edit, NULL, NULL FROM reached JOIN {target} t USING (channel, value)"
            ") SELECT edit FROM reached WHERE edit IS NOT NULL"
        )
        return (number for (number,) in found)

    def _index(self, name: str) -> None:
        """Made when first needed, since most undos need none."""
        if name not in self._indexed:
            self._indexed.add(name)
            self.disk.execute(f"CREATE INDEX by_{name} ON {_INDEXES[name]}")

    def _one(self, query: str, *values: object) -> Any:
        return (self.disk.execute(query, values).fetchone() or [None])[0]
