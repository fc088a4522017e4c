"""A path, from the current folder, wherever a command takes an item or a filter."""

from dataclasses import replace

import pytest

from backout.model.change import Change
from backout.planning.paths import changes_at
from tests.core.test_history import items, steps


@pytest.fixture
async def below(task, backout, here):
    """In `src/parts`, which it reaches through a link to the workspace."""
    backout.outside(
        "mkdir -p src/parts; for f in src/{App.jsx,App.jsx.bak,gone,old} 3; do seq 9 > $f; done"
    )
    await steps(
        task,
        "echo app >> src/App.jsx",
        "echo bak >> src/App.jsx.bak",
        "rm src/gone",
        "echo old >> src/old",
        "mv src/old src/parts/new",
        "echo three >> 3",
    )
    (link := here.with_name("link")).symlink_to(here)
    return replace(backout, workspace=link / "src/parts")


async def test_log_and_diff_take_a_path(below, backout, here):
    for typed, wanted in {
        "../App.jsx": ["1.1"],
        str(here.with_name("link") / "src/App.jsx"): ["1.1"],
        "../gone": ["3.1"],
        "./new": ["4.1", "5.1"],
        ".": ["4.1", "5.1"],
        "..": ["1.1", "2.1", "3.1", "4.1", "5.1"],
        "../../3": ["6.1"],
    }.items():
        assert items(below.json("log", typed)) == wanted, typed
        assert [change["item"] for change in below.json("diff", typed)] == wanted, typed
    assert "+app" in backout("diff", "src/App.jsx").stdout
    assert "+app" in below("diff", "src/App.jsx").stdout  # As its label spells it.
    assert [change["item"] for change in backout.json("diff", "3")] == ["3.1"]
    assert '"../none" is not' in below("diff", "../none", expect=2).stderr


async def test_keep_rollback_and_select_take_a_path(below, here):
    def text(name):
        return (here / name).read_text()

    nine = "".join(f"{number}\n" for number in range(1, 10))
    assert "is not a step" in below("keep", "src/App.jsx", expect=2).stderr
    below("keep", "../App.jsx.bak")
    assert [c["item"] for c in below.changes() if c["state"] == "kept"] == ["2.1"]
    assert "+bak" in below("diff", "..").stdout

    below.rollback("--item", "new")
    assert text("src/old") == nine and not (here / "src/parts/new").exists()
    assert "already undone" in below("rollback", "--item", "new", expect=2).stderr

    offer = below.json("rollback", "../gone")
    assert [item["item"] for item in offer["items"]] == ["3.1"]
    assert "not among" in below("select", offer["rollback"], "../App.jsx", expect=2).stderr
    plan = below.json("select", offer["rollback"], "../gone")
    below("confirm", plan["rollback"], "--plan", plan["plan"])
    assert text("src/gone") == nine and text("src/App.jsx") == nine + "app\n"

    below.rollback("--item", "..")
    assert text("src/App.jsx") == nine
    assert (text("src/App.jsx.bak"), text("3")) == (nine + "bak\n", nine + "three\n")


def ledger_of(*words):
    """`+a` creates, `-a` deletes, `a>b` moves, and `a` edits."""
    for step, word in enumerate(words, 1):
        source, _, path = word.lstrip("+-").rpartition(">")
        yield Change(
            item=f"{step}.1",
            kind="file:move" if source else "file",
            id=f"file:/{path}",
            depends_on=(f"file:/{source}",) if source else (),
            effect={"+": "create", "-": "delete"}.get(word[0], "update"),
            label=word,
            reverse="",
            reversibility="exact",
        )


@pytest.mark.parametrize(
    ("history", "path", "changed", "carried"),
    [
        ("a a>b b>c c ab", "c", "a a>b b>c c", ""),
        ("a a>b +a a b", "b", "a a>b b", ""),
        ("a -a +a a>b", "b", "+a a>b", ""),
        ("a -a +a", "a", "a -a +a", ""),
        ("d/a d/b d>e e/a", "e/a", "d/a e/a", "d>e"),
        ("d/a -d/a d>e +e/a", "e/a", "+e/a", ""),
        ("d/a d>e e/a", "d/a", "d/a", "d>e"),
        ("d/a d/a>b b d2/a", "d", "d/a d/a>b", ""),
        ("a d/b", "", "a d/b", ""),
    ],
)
def test_a_path_is_followed_back_through_moves_and_no_further(history, path, changed, carried):
    changes = list(ledger_of(*history.split()))
    own = changes_at(f"path:/{path}", changes)
    assert [change.label for change in own] == changed.split()
    read = changes_at(f"path:/{path}", changes, carried=True)
    assert [change.label for change in read if change not in own] == carried.split()
