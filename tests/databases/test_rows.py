"""The rules for rows, one case at a time."""

import tracemalloc

import pytest

from backout.compensations.shared.rows import (
    ForeignKey,
    UniqueKey,
    compose,
    counts,
    diff_text,
    difference,
    merge,
    pairs,
    scratch,
)
from backout.model.errors import RowConflict, StoreError
from backout.store.blobs import CHUNK, Blobs
from backout.store.database import Database
from tests.databases.rows_model import World, table

USERS, ORDERS = table("users", "id email"), table("orders", "id user")
OWNER = ForeignKey("orders", ("user",), "users", ("id",))
SHOP = World(
    {"users": USERS, "orders": ORDERS},
    {"users": [(1, "ann"), (2, "bob")], "orders": [(10, 1), (20, 2)]},
    [OWNER],
    [UniqueKey("users", ("email",))],
)
WIPED = SHOP.having(users=[], orders=[])


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    return Blobs(Database(tmp_path_factory.mktemp("rows")))


@pytest.fixture
def undo(blobs):
    def undo(before, after, now, mode):
        merged = merge(before.changes_to(after, blobs), now, mode, blobs)
        written = now.written(merged.writes, blobs)
        return merged, {name: sorted(rows, key=repr) for name, rows in written.rows.items()}

    return undo


def test_a_wipe_comes_back_with_no_look_up(undo):
    now = WIPED.having()
    assert undo(SHOP, WIPED, now, "refuse")[1] == SHOP.rows
    assert now.asked == []


def test_a_few_rows_with_keys_need_no_scan(undo):
    after = SHOP.having(users=[(1, "ann"), (2, "robert")])
    assert undo(SHOP, after, after, "refuse")[1] == SHOP.rows
    assert set(after.asked) == {"find users"}


def test_a_row_that_took_an_old_key_never_gets_the_old_rows_children(undo):
    now = WIPED.having(users=[(1, "eve")], orders=[(30, 1)])

    refused, rows = undo(SHOP, WIPED, now, "refuse")
    assert rows == now.rows
    with pytest.raises(RowConflict, match=r"^users: 1 row whose key a later row has$"):
        refused.refuse()

    kept, rows = undo(SHOP, WIPED, now, "keep")
    assert rows == {"users": [(1, "eve"), (2, "bob")], "orders": [(20, 2), (30, 1)]}
    assert (kept.whole, kept.left, kept.fingerprint) == (False, "users: 1 row; orders: 1 row", "")

    forced, rows = undo(SHOP, WIPED, now, "force")
    assert rows == SHOP.rows
    assert forced.notes == (
        "force overrides this: users: 1 row whose key a later row has; "
        "orders: 1 row in the way, to be deleted",
    )


def test_the_fingerprint_is_of_just_what_force_destroys(undo):
    def fingerprint(users, orders=()):
        return undo(SHOP, WIPED, WIPED.having(users=users, orders=orders), "force")[0].fingerprint

    seen = fingerprint([(1, "eve"), (2, "max")])
    assert seen == fingerprint([(3, "kim"), (2, "max"), (1, "eve")], [(30, 3)])
    assert seen != fingerprint([(1, "eve"), (2, "mia")])
    assert seen != fingerprint([(1, "eve"), (2, "max")], [(30, 1)])
    assert fingerprint([(3, "kim")]) == ""


def test_unique_values_that_were_swapped_go_back_together_or_not_at_all(undo):
    after = SHOP.having(users=[(1, "bob"), (2, "ann")])
    assert undo(SHOP, after, after, "refuse")[1] == SHOP.rows
    before = SHOP.having(table("users", "id email age"), users=[(1, "ann", 1), (2, "bob", 1)])
    after = before.having(users=[(1, "bob", 2), (2, "ann", 1)])
    now = before.having(users=[(1, "bob", 3), (2, "ann", 1)])
    kept, rows = undo(before, after, now, "keep")
    assert (kept.held, rows) == ({"users": 2}, now.rows)


def test_a_parent_that_is_gone_stops_even_force_where_the_key_is_enforced(undo):
    after = SHOP.having(orders=[])
    now = after.having(users=[(2, "bob")])
    forced, rows = undo(SHOP, after, now, "force")
    assert (forced.left, rows["orders"]) == ("orders: 1 row", [(20, 2)])
    now.references = [OWNER._replace(enforced=False)]
    forced, rows = undo(SHOP, after, now, "force")
    assert (forced.whole, rows["orders"]) == (True, SHOP.rows["orders"])


def test_force_spares_the_children_that_the_step_left_without_a_parent(undo):
    after = SHOP.having(users=[])
    now = after.having(users=[(1, "eve")])
    now.references = [OWNER._replace(enforced=False)]
    assert undo(SHOP, after, now, "force")[1] == SHOP.rows


def test_force_deletes_nothing_for_a_row_that_cannot_come_back(undo):
    before = SHOP.having(table("orders", "id user code"), orders=[(10, 1, "x")])
    after = before.having(orders=[])
    now = after.having(users=[(2, "bob")], orders=[(30, 2, "x")])
    now.uniques = [UniqueKey("orders", ("code",))]
    forced, rows = undo(before, after, now, "force")
    assert (rows, forced.fingerprint) == (now.rows, "")


def test_force_follows_a_long_line_of_later_rows(undo):
    boss = ForeignKey("t", ("boss",), "t", ("id",))
    before = World({"t": table("t", "id boss")}, {"t": []}, [boss])
    now = before.having(t=[(0, None), *((n + 1, n) for n in range(300))])
    forced, rows = undo(before, before.having(t=[(0, None)]), now, "force")
    assert (rows, forced.conflicts) == ({"t": []}, {"t": {"in the way, to be deleted": 300}})


def test_later_data_keeps_an_added_column_but_its_default_does_not(undo, blobs):
    wider = table("users", "id email plan", plan="free")
    after = SHOP.having(wider, users=[(1, "ann", "free"), (2, "bob", "free")])
    assert [each.rows for each in SHOP.changes_to(after, blobs)] == [0]

    now = after.having(users=[*after.rows["users"], (3, "kim", "free")])
    assert undo(SHOP, after, now, "refuse")[1]["users"] == [(1, "ann"), (2, "bob"), (3, "kim")]

    now = after.having(users=[(1, "ann", "paid"), (2, "bob", "free")])
    assert undo(SHOP, after, now, "refuse")[0].problems == [
        "users: 1 row with later data in a column that would be dropped"
    ]
    kept, rows = undo(SHOP, after, now, "keep")
    assert (kept.needed, rows) == ({("users", "plan")}, now.rows)
    assert undo(SHOP, after, now, "force")[1] == SHOP.rows


def test_later_rows_and_columns_survive_a_column_that_comes_back(undo):
    after = SHOP.having(table("users", "id"), users=[(1,), (2,)])
    now = after.having(table("users", "id age"), users=[(1, 30), (2, None), (3, 50)])
    rows = undo(SHOP, after, now, "refuse")[1]
    assert rows["users"] == [(1, "ann", 30), (2, "bob", None), (3, None, 50)]


def test_names_and_types_go_back_with_the_values_that_a_cast_changed(undo):
    before = World({"t": table("t", "id price")}, {"t": [(1, 1.5), (2, 2)]})
    key, price = before.tables["t"].columns
    columns = key, price.model_copy(update={"name": "cost", "type": "int"})
    renamed = before.tables["t"].model_copy(update={"name": "u", "columns": columns})
    after = before.having(renamed, t=[(1, 1), (2, 2)])
    merged, rows = undo(before, after, after, "refuse")
    assert (merged.writes[0].after, rows) == (before.tables["t"], before.rows)


def test_later_rows_keep_an_added_table(undo):
    before = SHOP.having(without="orders")
    now = SHOP.having(orders=[(10, 1), (20, 2), (30, 1)])
    kept, rows = undo(before, SHOP, now, "keep")
    assert (kept.needed, rows["orders"]) == ({("orders", None)}, [(30, 1)])
    assert undo(before, SHOP, now, "force")[1] == before.rows


def test_rows_of_a_table_that_was_dropped_since_are_a_conflict(undo):
    merged, _ = undo(SHOP, SHOP.having(orders=[]), SHOP.having(without="orders"), "force")
    assert (merged.writes, merged.held) == ((), {"orders": 2})


def test_with_no_key_copies_are_counted_and_an_edited_row_is_not_doubled(undo):
    before = World({"t": table("t", "a b", key="")}, {"t": [(1, "x"), (1, "x"), (2, "y")]})
    after = before.having(t=[(1, "x"), (2, "z")])
    assert undo(before, after, after, "refuse")[1] == before.rows
    assert undo(before, after, before, "refuse")[0].writes == ()
    now = before.having(t=[(1, "x"), (2, "theirs")])
    assert undo(before, after, now, "keep")[1] == now.rows


def test_two_steps_that_cancel_out_leave_nothing(blobs):
    assert compose(SHOP.changes_to(WIPED, blobs), WIPED.changes_to(SHOP, blobs), blobs) == ()


def test_a_value_of_many_megabytes_is_kept_whole_and_shown_short(blobs):
    rows = [(1, bytes(range(256)) * 20_000), (2, "é" * 3_000_000)]
    change = difference(USERS, USERS, rows, [], blobs)
    assert [old for old, _ in pairs(change, blobs)] == rows
    shown = diff_text([change], blobs)
    assert "… (5,120,000 bytes)" in shown
    assert "… (3,000,000 characters)" in shown
    assert len(shown) < 500


def test_rows_stream_through_small_pages(blobs, monkeypatch):
    monkeypatch.setattr(scratch, "MEMORY_BYTES", 1 << 18)
    old = ((n, f"{n:4000}") for n in range(4000))
    new = ((n, f"{n:<4000}") for n in reversed(range(4000)))
    tracemalloc.start()
    try:
        change = difference(USERS, USERS, old, new, blobs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (change.updated, change.rows) == (4000, 4000)
    assert peak < 5e6
    assert max(len(blobs.get(page)) for page in change.pages) < CHUNK


def test_a_record_of_a_later_format_is_refused(blobs):
    change = SHOP.changes_to(WIPED, blobs)[0].model_copy(update={"format": 2})
    with pytest.raises(StoreError, match="Upgrade Backout"):
        merge([change], WIPED, "force", blobs)


def test_a_diff_shows_rows_harmlessly_and_says_what_it_leaves_out(blobs):
    shape = table("us\ners", "id name password_hash apiKey")
    old = [(1, "ann", "hunter2", None), (2, "\x1b[2J\udcff\n+x", "p", b"k"), (3, "cy", None, None)]
    new = [(1, "ann", "swordfish", None), (3, "postgres://u:pa55@h/d", None, None)]
    new += [(n, "", None, None) for n in range(4, 1300)]
    change = difference(shape, shape, old, new, blobs)
    assert counts([change]) == [r"'us\ners': 1 row deleted, 2 updated, 1,296 inserted"]
    assert diff_text([change], blobs, limit=3).splitlines() == [
        r"--- a/'us\ners'",
        r"+++ b/'us\ners'",
        r"@@ 'us\ners': 1 row deleted, 2 updated, 1,296 inserted @@",
        "-id=1, password_hash=[redacted]",
        "+id=1, password_hash=[redacted]",
        "-id=3, name='cy'",
        "+id=3, name='postgres://u:[redacted]@h/d'",
        r"-id=2, name='\x1b[2J\udcff\n+x', password_hash=[redacted], apiKey=[redacted]",
        r"\ 1,296 rows not shown",
    ]


def test_a_diff_masks_secrets_in_json_and_in_a_table_of_settings(blobs):
    shape = table("settings", "name value", key="name")
    rows = [("smtp_password", "hunter2"), ("db", '{"a": [{"pwd": 12345}], "port": 5}')]
    assert diff_text([difference(shape, shape, rows, [], blobs)], blobs).splitlines()[3:] == [
        "-name='smtp_password', value=[redacted]",
        """-name='db', value='{"a": [{"pwd": "[redacted]"}], "port": 5}'""",
    ]
