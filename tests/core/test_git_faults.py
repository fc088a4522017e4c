"""Undo leaves git's records alone, and never mixes branches."""

import pytest

from tests.support.trees import changes, results, tree, undo


async def test_undo_after_a_commit_leaves_the_branch_and_the_commit(repository, task, here):
    before = tree(here)
    await task.edit("a.txt", "\n2\n", "\ntwo\n")
    head = repository("git commit -qam mine; git rev-parse HEAD; git branch --show-current")
    records = tree(here / ".git")
    await undo(task)
    assert (tree(here), tree(here / ".git")) == (before, records)
    assert repository("git rev-parse HEAD; git branch --show-current") == head


async def test_a_checkout_is_one_manual_item_whose_command_goes_back(repository, task, here):
    before = tree(here)
    await task.shell("git checkout -q other")
    after = tree(here)
    (change,) = await changes(task)
    assert change.reversibility == "manual"
    report = await undo(task)
    assert (results(report), report.failed, tree(here)) == ({"1.1": "skipped"}, False, after)
    repository(change.manual_command)
    assert tree(here) == before


async def test_a_change_is_not_undone_under_another_branch(repository, task, here):
    await task.write("a.txt", "other\n")
    repository("git commit -qam mine; git checkout -q other")
    report = await undo(task)
    assert "recorded on git branch main, but other is checked out" in report.items[0].detail
    assert (here / "a.txt").read_text() == "other\n"


@pytest.mark.parametrize("command", ["git reset -q --hard", "git clean -qfd", "git stash -qu"])
async def test_uncommitted_work_that_git_destroyed_comes_back(repository, task, here, command):
    repository("echo mine >> a.txt; mkdir notes; echo mine > notes/n")
    before = tree(here)
    await task.shell(command)
    assert tree(here) != before
    await undo(task)
    assert tree(here) == before


@pytest.mark.parametrize("command", ["git checkout -qf other", "git reset -q --hard other"])
async def test_destroyed_work_comes_back_once_head_is_moved_back(repository, task, here, command):
    repository("echo mine >> a.txt")
    before = tree(here)
    await task.shell(command)
    moved, destroyed = await changes(task)
    assert (moved.reversibility, destroyed.label) == ("manual", "edited a.txt")
    repository(moved.manual_command)
    await undo(task, destroyed.item)
    assert tree(here) == before


async def test_what_a_step_edits_and_commits_is_still_its_own_change(repository, task, here):
    before = tree(here)
    await task.shell("echo more >> a.txt; git commit -qam agent")
    assert [c.reversibility for c in await changes(task)] == ["manual", "exact"]
    await undo(task)
    assert tree(here) == before
    assert repository("git log -1 --format=%s") == "agent\n"


async def test_deleting_a_repository_is_listed(repository, task):
    await task.shell("rm -rf .git")
    assert [(c.label, c.reversibility) for c in await changes(task)] == [("deleted .git", "manual")]
