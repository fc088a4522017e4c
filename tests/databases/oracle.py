"""What an undo must leave after any later writes, from whole copies of the rows.

A state is each table's rows by number. There are three: before the steps, after them, and now.
"""

from collections import Counter
from dataclasses import dataclass

from tests.databases.schemas import AUDIT, FILLER, TAG


def _keyed(rows, key):
    return {tuple(row[c] for c in key): row for row in rows}


def _bag(rows, columns):
    return Counter(tuple(row.get(c, "absent") for c in columns) for row in rows)


def _holds(row, part):
    return row is not None and part.items() <= row.items()


@dataclass
class Versions:
    """One table that both came before the steps and outlasted them."""

    key: list
    shared: list
    """The columns that did so too."""
    before: list
    after: list
    now: list

    def by_key(self, found):
        states = [_keyed(rows, self.key) for rows in (self.before, self.after, self.now, found)]
        return [[state.get(key) for state in states] for key in set().union(*states)]

    def bags(self, found):
        return [_bag(rows, self.shared) for rows in (self.before, self.after, self.now, found)]


class Oracle:
    def __init__(self, first, last, before, after, now):
        """`first` and `last` are the tables before and after the steps."""
        self.first, self.before, self.after, self.now = first, before, after, now
        self.lasting = {}
        for id in before.keys() & after.keys():
            key, shared = [], [TAG]
            if id != AUDIT:
                key, columns = first[id].key, first[id].columns.items()
                shared = [n for n, c in columns if n in last[id].columns and c.role != "generated"]
            self.lasting[id] = Versions(key, shared, before[id], after[id], now[id])

    def later_values(self):
        """(table, tag, column, value) for what was written since, where a step added the place."""

        def cells(state):
            return {
                (id, row[TAG], column, value)
                for id, rows in state.items()
                for row in rows
                for column, value in row.items()
                if id not in self.before
                or (column not in self.lasting[id].shared and value not in (None, FILLER))
            }

        return cells(self.now) - cells(self.after)

    def assert_merged(self, found):
        """For an undo that met no conflict."""
        assert not self.later_values(), "later values were dropped"
        self.assert_steps_undone(found)
        self.assert_later_writes_kept(found)

    def assert_steps_undone(self, found, *, forced=False):
        """Whatever the steps changed is as it was."""
        assert found.keys() == self.before.keys()
        for id in self.before.keys() - self.after.keys():
            columns = list(self.first[id].columns)
            assert _bag(found[id], columns) == _bag(self.before[id], columns)
        for id, table in self.lasting.items():
            if not table.key:
                before, after, now, left = table.bags(found[id])
                assert not (before - after) - left, f"t{id} lacks rows"
                assert forced or left == (now - (after - before)) + (before - after), f"t{id}"
                continue
            for before, after, now, left in table.by_key(found[id]):
                if before is None:
                    assert after is None or left is None, f"t{id} keeps {left}"
                    continue
                changed = {c: v for c, v in before.items() if (after or {}).get(c, "gone") != v}
                # A row that was deleted since need not come back for a dropped column alone.
                if changed.keys() & table.shared or (now and left):
                    assert _holds(left, changed), f"t{id} has {left} for {before}"

    def assert_later_writes_kept(self, found):
        """Each value is the later one if there is one, and else from before or after the steps."""
        kept = {
            (id, r[TAG], *cell) for id, rows in found.items() for r in rows for cell in r.items()
        }
        assert self.later_values() <= kept
        for id, table in self.lasting.items():
            if not table.key:
                before, after, now, left = table.bags(found[id])
                assert not (now - after) - left, f"t{id} lost later rows"
                assert not (now & after & before) - left, f"t{id} lost untouched rows"
                assert not left - (now + (before - after)), f"t{id} has too many rows"
                continue
            for before, after, now, left in table.by_key(found[id]):
                if now is None:
                    assert left is None or (before and not after), f"t{id}: {left} is back"
                    assert left is None or all(left[c] == before[c] for c in table.shared)
                elif left is None:
                    assert (before, now) == (None, after), f"t{id} lost {now}"
                else:
                    for c in table.shared:
                        ours = before and after and now[c] == after[c]
                        assert left[c] in (now[c], *([before[c]] if ours else [])), (id, c, left)

    def assert_sound(self, found):
        """A reference that came back leads to a row, and not to a later one that took its key."""
        earlier = {
            row[TAG] for s in (self.before, self.after) for rows in s.values() for row in rows
        }
        for table in self.first.values():
            for link in table.links.values():
                columns = [TAG, *link.columns]
                back = _bag(found.get(table.id, []), columns)
                back -= _bag(self.now.get(table.id, []), columns)
                parents = _keyed(found.get(link.parent, []), self.first[link.parent].key)
                for tag, *key in back:
                    if None not in key:
                        parent = parents.get(tuple(key))
                        assert parent and parent[TAG] in earlier, f"row {tag} now has {parent}"
