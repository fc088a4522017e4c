"""What `undo` and `redo` choose, against an editor's two stacks."""

import random

import pytest

from backout.model.entries import Kept, Turn
from backout.model.errors import BadInput
from backout.planning.fold import fold
from backout.planning.items import unpack_items
from backout.planning.undoing import about_last_turn, to_redo, to_undo
from backout.reports.proposals import left_lines
from tests.core.test_fold import change, result, start
from tests.support.trees import confirm, undo


class History:
    def __init__(self):
        self.entries, self.step = [], 0

    @property
    def ledger(self):
        return fold("t", self.entries)

    def request(self, prompt, *changes):
        """A step, with a change for each set of fields. With no prompt it is in no request."""
        self.step += 1
        made = [change(f"{self.step}.{n}").model_copy(update=c) for n, c in enumerate(changes, 1)]
        turn = prompt and Turn(id=prompt, prompt=prompt)
        self.entries += [start(self.step, turn=turn), result(self.step, *made)]

    def carry_out(self, items):
        self.step += 1
        own = [change(f"{self.step}.{n}", undoes=i) for n, i in enumerate(unpack_items(items), 1)]
        self.entries += [start(self.step, rollback="r"), result(self.step, *own, undone=items)]

    def standing(self):
        return sorted({each.step for each in self.ledger.changes() if each.stands})


@pytest.mark.parametrize("seed", range(10))
def test_any_sequence_of_requests_undos_and_redos_matches_two_stacks(seed):
    history, done, undone, chance = History(), [], [], random.Random(seed)
    for number in range(40):
        move = chance.choice(["ask", "undo", "undo", "redo", "redo", "to"])
        if move == "ask":
            history.request(f"ask {number}", {}, {})
            done.append(history.step)
        elif move == "redo":
            items = to_redo(history.ledger).items
            assert bool(items) == bool(undone)
            if items:
                history.carry_out(items)
                done = sorted([*done, *undone.pop()])
        elif done:
            at = chance.randrange(len(done)) if move == "to" else -1
            to = history.ledger.steps[done[at] - 1].turn if move == "to" else None
            history.carry_out(to_undo(history.ledger, to).items)
            undone.append(done[at:])
            del done[at:]
        assert history.standing() == done


def test_it_goes_past_what_is_not_ticked_and_says_so():
    history = History()
    history.request("good", {})
    history.request("push", {"reversibility": "manual"}, {})
    history.request("serve", {"doubtful": True, "notes": ("a server has it open",)})
    history.request("look")
    history.entries.append(Kept(items=("2.2",)))

    found = to_undo(history.ledger, latest="thanks")

    assert (found.title, found.items, found.offer) == ('Undo request 1 "good"', ("1.1",), "1-4")
    assert found.remarks == (
        'The last request "thanks" recorded nothing, so this is an earlier one.',
        'Request 4 "look" recorded nothing.',
        'Request 3 "serve" has only unticked changes left.',
        'Request 2 "push" has only kept and manual changes left.',
    )
    assert left_lines(found, "backout undo", "--item ") == [
        "Not ticked, so left alone (2 changes):",
        "  2.2  2.2: it was marked to keep",
        "  3.1  3.1: a server has it open",
        "To include one: backout undo --item 2.2",
    ]
    assert '"look" recorded nothing' in about_last_turn(history.ledger, None).remarks[0]


def test_steps_stand_in_for_requests():
    history = History()
    for _ in range(3):
        history.request(None, {})
    assert to_undo(history.ledger).title == "Undo step 3"
    assert to_undo(history.ledger, 2).items == ("2.1", "3.1")
    with pytest.raises(BadInput, match="has no step 0"):
        to_undo(history.ledger, 0)


def test_a_redo_that_was_rolled_back_by_name_is_redone_once():
    history = History()
    history.request("work", {})
    for item in ("1.1", "2.1", "3.1"):
        history.carry_out((item,))
    history.carry_out(to_redo(history.ledger).items)
    assert (history.standing(), to_redo(history.ledger).items) == ([1], ())


def test_redo_follows_the_last_undo_into_an_older_task(backout):
    older = backout.json("start")["task"]
    backout.sh("touch old")
    backout("start")
    backout.sh("touch new")
    backout.rollback("all")
    backout.rollback("all", "--task", older)
    plan = backout.json("redo")
    backout("confirm", plan["rollback"], "--plan", plan["plan"])
    assert [path.name for path in backout.workspace.iterdir()] == ["old"]


async def test_undo_goes_past_a_folder_that_must_stay(task, here, in_process):
    await task.shell("touch a")
    await task.shell("mkdir out; touch out/a")
    (here / "out/mine").touch()
    rollback = await task.undo()
    await confirm(rollback, await rollback.state())
    shown = in_process("undo", "--task", task.id).stdout
    assert "Undo step 1" in shown and "created folder out: the undo in step 3 had to leave" in shown
    (here / "out/mine").unlink()
    rollback = await task.undo(1)
    await confirm(rollback, await rollback.state())
    assert not any(here.iterdir())


async def test_redo_says_that_it_passes_over_an_undo_that_wrote_nothing(task, here):
    await task.write("a", "1")
    await undo(task, "1")
    await task.write("b", "1")
    (here / "b").unlink()
    await undo(task, "3")
    found = to_redo(await task.ledger())
    assert found.items == ("2.1",)
    assert found.remarks == ("Redo passes over the rollback in step 4, which wrote nothing.",)


async def test_nothing_to_undo_names_its_task_and_one_that_has_work(task, client, in_process):
    await task.write("a", "1")
    newer = await client.start()
    shown = in_process("undo").stdout
    assert f"in task {newer.id}." in shown and f"backout undo --task {task.id}" in shown
    await undo(task, "1")
    assert task.id not in in_process("undo").stdout


async def test_a_redo_is_worded_as_one(task, here, in_process):
    for name in "ab":
        (here / name).write_text("0")
    await task.shell("echo 1 | tee a b")
    await undo(task, "1")
    await task.shell("mv b c")
    rollback = await task.redo()
    await confirm(rollback, await rollback.state())
    shown = in_process("show", rollback.id, expect=None).stdout
    assert "Not redone" in shown and "\nChanged\n" in shown and "redo with --force 2." in shown
    assert "Still changed" not in shown and "select it" not in shown
