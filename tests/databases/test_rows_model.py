"""Random steps and later writes, against a model."""

import os
import random
from collections import Counter

import pytest

from backout.compensations.shared.rows import ForeignKey, UniqueKey, compose, merge, scratch
from backout.compensations.shared.rows.table_merge import REPLACED
from backout.store.blobs import Blobs
from backout.store.database import Database
from tests.databases.rows_model import CONFLICT, World, by_key, table, three_way

EXAMPLES = int(os.environ.get("ROWS_EXAMPLES", 100))
examples = pytest.mark.parametrize("chance", range(EXAMPLES), indirect=True)
SHOP = World(
    {
        each.id: each
        for each in (
            table("users", "id email note boss favourite"),
            table("orders", "id user note"),
            table("lines", "order place note", key="order place"),
            table("returns", "id order place email"),
            table("log", "user note", key=""),
        )
    },
    {},
    [
        ForeignKey("users", ("boss",), "users", ("id",)),
        ForeignKey("users", ("favourite",), "orders", ("id",)),
        ForeignKey("orders", ("user",), "users", ("id",)),
        ForeignKey("lines", ("order",), "orders", ("id",)),
        ForeignKey("returns", ("order", "place"), "lines", ("order", "place")),
        ForeignKey("returns", ("email",), "users", ("email",)),
        ForeignKey("log", ("user",), "users", ("id",)),
    ],
    [UniqueKey("users", ("email",)), UniqueKey("users", ("id",))],
).having()
KEYED = [name for name, each in SHOP.tables.items() if each.key]
ODD = [None, 0, 1, 1.0, "1", b"1", 0.0, -0.0, float("nan"), float("inf"), "", b"", "\udcff", 2**63]


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    database = Database(tmp_path_factory.mktemp("rows"))
    database.rows("PRAGMA synchronous = OFF")
    return Blobs(database)


@pytest.fixture
def chance(request):
    return random.Random(request.param)


def edited(world: World, chance: random.Random, edits: int, values=(1, 2, 3, 4)) -> World:
    """An edit that breaks a constraint takes the offending rows with it, or is dropped."""
    for _ in range(edits if world.tables else 0):
        name = chance.choice(list(world.tables))
        shape, rows = world.tables[name], list(world.rows[name])
        fresh = [chance.choice([*values, *[None] * 2 * (c not in shape.key)]) for c in shape.ids]
        act = chance.random()
        if rows and act < 0.55:
            row, at = list(rows.pop(chance.randrange(len(rows)))), chance.randrange(len(fresh))
            row[at] = fresh[at]
            rows += [tuple(row)] * (act < 0.42)
        else:
            rows.append(tuple(fresh))
        tried, cascades = world.having(**{name: rows}), act > 0.35 and act < 0.55
        while (found := next(iter(tried.offenders()), None)) and cascades:
            tried.rows[found[0]].remove(found[1])
        world = world if found else tried
    return world


def undone(changes, now, mode, blobs):
    """Also checks what holds for every merge: it can be read back as done, and redone."""
    merged = merge(changes, now, mode, blobs)
    result = now.written(merged.writes, blobs)
    # Whether a key that comes back can hold for later rows is for the schema's undo to say.
    rekeyed = any(
        each.before and each.after and each.before.key != each.after.key for each in changes
    )
    assert rekeyed or not list(result.offenders())
    if mode != "refuse" or not merged.conflicts:
        again = merge(changes, result, "keep", blobs)
        assert not again.writes
        assert again.whole or not merged.whole
        redo = merge(merged.writes, result, "refuse", blobs)
        assert not redo.conflicts
        assert result.written(redo.writes, blobs).dump() == now.dump()
    return merged, result


@examples
def test_a_merge_keeps_later_writes_and_every_constraint(blobs, chance):
    before = edited(SHOP, chance, 90)
    after = edited(before, chance, chance.randrange(1, 25))
    now = edited(after, chance, chance.randrange(20))
    changes = before.changes_to(after, blobs)
    assert before.written(changes, blobs).dump() == after.dump()
    sides = {name: [by_key(each, name) for each in (before, after, now)] for name in KEYED}
    ideal = {
        name: {key: three_way(*(side.get(key) for side in its)) for key in set().union(*its)}
        for name, its in sides.items()
    }
    log = [Counter(each.rows["log"]) for each in (before, after, now)]
    log_is_plain = all(log[1][row] in (log[0][row], log[2][row]) for row in log[0] + log[1])

    refused, result = undone(changes, now, "refuse", blobs)
    if any(CONFLICT in rows.values() for rows in ideal.values()):
        assert refused.conflicts
    elif log_is_plain:
        rows = {name: [*filter(None, each.values())] for name, each in ideal.items()}
        expected = now.having(**rows, log=[*(log[2] + log[0] - log[1]).elements()])
        reasons = {reason for each in refused.conflicts.values() for reason in each}
        # An edit that changed all that tells a row apart is refused too.
        assert bool(reasons) == any(expected.offenders()) or reasons == {REPLACED}
        assert refused.conflicts or result.dump() == expected.dump()
    assert not (refused.conflicts and refused.writes)

    kept, result = undone(changes, now, "keep", blobs)
    for name in KEYED:
        left, there = 0, by_key(result, name)
        for key, row in ideal[name].items():
            assert there.get(key) in (row, sides[name][2].get(key))
            left += there.get(key) != row
        assert kept.held.get(name, 0) == left
    assert not (log[2] - log[1]) - Counter(result.rows["log"])

    forced, result = undone(changes, now, "force", blobs)
    assert bool(forced.fingerprint) <= bool(refused.conflicts)
    for name in KEYED if forced.whole else ():
        there = by_key(result, name)
        for key in ideal[name]:
            old, new, _ = (side.get(key) for side in sides[name])
            if old != new:
                assert three_way(old, new, there.get(key)) == there.get(key)


def reshaped(world: World, chance: random.Random, names: list[str]) -> World:
    """Drops or creates the table, or adds or drops a column."""
    shape, act = world.table("t"), chance.random()
    if shape is None:
        return world.having(table("t", f"id a {names.pop()}", chance.choice(["id", ""])), t=[])
    if act < 0.1:
        return world.having(without="t")
    rows, columns = world.rows["t"], shape.columns
    if act < 0.4:
        name, fill = names.pop(), chance.choice([each for each in ODD if each == each])
        columns += table("t", name, **{name: fill}).columns
        rows = [(*row, chance.choice([fill, fill, 7])) for row in rows]
    elif act < 0.7 and len(columns) > 2:
        at = chance.randrange(1, len(columns))
        columns, rows = columns[:at] + columns[at + 1 :], [r[:at] + r[at + 1 :] for r in rows]
    elif act < 0.78 and shape.key:
        shape = shape.model_copy(update={"key": ()})
    return world.having(shape.model_copy(update={"columns": columns}), t=rows)


def steps(chance: random.Random, number: int) -> list[World]:
    names, values = list("zyxwvutsrq"), chance.sample(ODD, 4)
    worlds = [World({}, {})]
    for _ in range(number + 2):
        world = reshaped(worlds[-1], chance, names)
        if chance.random() < 0.3:
            world = reshaped(world, chance, names)
        worlds.append(edited(world, chance, chance.randrange(10), values))
    return worlds[2:]


@examples
def test_any_values_and_columns_come_back_exactly(blobs, chance):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scratch, "MEMORY_BYTES", chance.choice([0, 1500, scratch.MEMORY_BYTES]))
        before, after = steps(chance, 1)
        chance.shuffle(after.rows.get("t", []))
        changes = before.changes_to(after, blobs)
        assert before.written(changes, blobs).dump() == after.dump()
        merged, result = undone(changes, after, "refuse", blobs)
        assert not merged.conflicts
        assert (result.tables, result.dump()) == (before.tables, before.dump())
        now = edited(after, chance, 3, [1, 2, 8])
        undone(changes, now, "force", blobs)
        _, result = undone(changes, now, "keep", blobs)
        assert str(result.dump()).count(", 8)") == str(now.dump()).count(", 8)")


@examples
def test_composed_steps_go_straight_back(blobs, chance):
    first, second, third = steps(chance, 2)
    older, newer = first.changes_to(second, blobs), second.changes_to(third, blobs)
    both = compose(older, newer, blobs)
    if both is None:
        assert older[0].key != newer[0].key or (older[0].added and not newer[0].key)
        return
    merged, result = undone(both, third, "refuse", blobs)
    assert not merged.conflicts
    assert result.dump() == first.dump()


@examples
def test_composing_leaves_out_what_others_wrote_in_between(blobs, chance):
    words = "wxyz"  # As keys, they are never given to another row.
    worlds = [edited(World({"t": table("t", "id a b")}, {"t": []}), chance, 8, words)]
    for _ in range(3):
        worlds.append(edited(worlds[-1], chance, chance.randrange(4), words))
    older, newer = worlds[0].changes_to(worlds[1], blobs), worlds[2].changes_to(worlds[3], blobs)
    sides = [by_key(each, "t") for each in worlds[:3]]
    expected = [three_way(*(side.get(key) for side in sides)) for key in set().union(*sides)]
    both = compose(older, newer, blobs)
    if CONFLICT in expected:
        assert both is None or merge(both, worlds[3], "refuse", blobs).conflicts
    else:
        _, result = undone(both, worlds[3], "refuse", blobs)
        assert Counter(result.rows["t"]) == Counter(filter(None, expected))
