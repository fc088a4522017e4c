"""The tree, its ticks and its search, on changes that are made up."""

import asyncio

from textual.app import App

from backout.cli.picker.app import Picker
from backout.cli.picker.choosing import Choosing
from backout.cli.picker.drawing import details
from backout.cli.picker.outline import Outline, packed
from backout.model.ledger import Ledger, Prompt, Step
from backout.model.rollback import Item
from backout.reports.diffs import Hunk
from tests.picker.person import Person


def item(name, **fields):
    known = {"kind": "file", "id": f"file:/{name}", "effect": "update", "reverse": "restore it"}
    return Item(
        item=name, **{"label": f"edited f{name}", "reversibility": "exact", **known, **fields}
    )


def outline(*items, prompt="a request"):
    steps = [Step(step=n, summary="make", turn=1) for n in {each.step for each in items}]
    return Outline(items, Ledger(task="t", steps=steps, turns=[Prompt(turn=1, prompt=prompt)]))


def hunks(*lines, undone=()):
    return [Hunk(n, f"@@\n+{line}\n", 1, 0, n in undone) for n, line in enumerate(lines, 1)]


class OnePage(App):
    CSS = Picker.CSS

    def __init__(self, *given):
        super().__init__()
        self.given = given

    def on_mount(self):
        self.push_screen(page := Choosing(*self.given))
        page.answer()


def test_a_request_ticks_only_what_can_be_trusted():
    tree = outline(
        item("1.1"),
        item("1.2", doubtful=True),
        item("1.3", state="kept"),
        item("1.4", backup=True),
        item("1.5", reversibility="manual"),
    )
    assert tree.toggle(tree.roots) == 3
    assert tree.selection().items == ["1.1"]
    tree.toggle(tree.changes[1:2])
    assert tree.selection().items == ["1.1", "1.2"]
    tree.toggle(tree.roots)
    assert tree.selection().items == []

    doubted = outline(item("1.1", doubtful=True))
    assert (doubted.toggle(doubted.roots), doubted.selection().items) == (1, [])


def test_hunks_take_over_their_files_tick_and_all_of_them_are_the_file():
    tree = outline(item("1.1"))
    (file,) = tree.changes
    tree.toggle([file])
    tree.learn(file, "", hunks("a", "b", "c", undone=[2]))
    assert tree.selection().items == ["1.1"]
    tree.toggle(file.children[:1])
    assert tree.selection().items == ["1.1@3"]


def test_during_a_search_a_tick_takes_nothing_that_is_hidden():
    tree = outline(item("1.1"), item("2.1"), item("3.1"))
    tree.learn(tree.changes[0], "--- a\n+++ b\n@@\n needle\n+hay\n", [])
    tree.learn(tree.changes[1], "", hunks("hay", "Needle"))
    assert [row.name for row in tree.search("NEEDLE")] == ["@2"]
    tree.toggle(tree.roots)
    assert tree.selection().items == ["2.1@2"]
    assert (tree.search("nowhere"), tree.shown()) == ([], [])


def test_line_ends_are_spelled_out_only_where_they_differ():
    tree = outline(item("1.1"), item("2.1"))
    tree.learn(tree.changes[0], "--- a\n+++ b\n@@\n-a\r\n+b\r\n", [])
    tree.learn(tree.changes[1], "--- a\n+++ b\n@@\n-a\r\n+a\n", [])
    shown = [[line.plain for line in details(tree, row, 80)][-2:] for row in tree.changes]
    assert shown == [["-a", "+b"], [r"-a\r", "+a"]]


async def test_folded_rows_reasons_and_text_that_stays_text():
    held = {"doubtful": True, "notes": ("runserver has it open",), "label": "edited dev.log"}
    built = [item(f"1.{n}", fold="htmlcov/") for n in range(3, 43)]
    tree = outline(item("1.1", **held), item("1.2"), *built, prompt="[red]x[/] \x1b[2J [@click=y]")

    async def read(items):
        return [("@@\n+[bold]\x1b]0;title\x07\n", ())] * len(items)

    async with OnePage("[b]", tree, read).run_test() as pilot:
        person = Person(pilot)
        screen = await person.sees("40 changes", r"+[bold]\x1b]0;title\x07", without="reading")
        assert r"[red]x[/] \x1b[2J [@click=y]" in screen and "\x1b" not in screen
        assert "htmlcov/" in screen and "f1.3" not in screen
        await person.press("down", "down")
        await person.sees("runserver has it open")
        await pilot.click("Tree", offset=(8, 4))
        await person.sees("40 changes ticked")


async def test_5000_items_can_be_worked_before_their_diffs_are_read():
    tree = outline(*(item(f"1.{n}") for n in range(1, 5001)))
    asked, go = [], asyncio.Event()

    async def read(items):
        asked.append(len(items))
        await go.wait()
        return [(f"@@\n+text of {each.item};\n", ()) for each in items]

    async with OnePage("", tree, read).run_test() as pilot:
        person = Person(pilot)
        await person.press("space", "down", "right", "end", "space")
        await person.sees("4,999 changes ticked", "reading 5,000 more diffs")
        assert "1.5000" in person.row and sum(asked) < 100
        assert packed(tree.selection().items) == ["1.1-4999"]
        await person.search("4321;")
        go.set()
        await person.sees("1 of 1 found", "+text of 1.4321;", without="reading")
