"""Undo leaves git's records alone, and never mixes branches."""

import pytest

from tests.support.tools import need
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


@pytest.mark.parametrize(
    "command",
    [
        "git rebase other",
        "git rebase --apply other",
        "(git format-patch --stdout -1 side; git format-patch --stdout -1 other) | git am -3",
        "git cherry-pick side other",
        "git switch other; git merge main",
        "git bisect start main main~2",
    ],
)
async def test_the_command_goes_back_from_where_git_stopped_halfway(repository, task, command):
    repository(
        """echo mine > a.txt; git commit -qam mine; git commit -q --allow-empty -m more
        git switch -qc side; echo s > s; git add s; git commit -qm side; git switch -q main"""
    )
    look = "git status; git rev-parse HEAD; cat a.txt"
    before = repository(look)
    await task.shell(f"{command}; true")
    [back] = [c.manual_command for c in await changes(task) if c.label.startswith("git moved")]
    await undo(task)
    repository(back)
    assert repository(look) == before


async def test_a_change_is_not_undone_under_another_branch(repository, task, here):
    await task.write("a.txt", "other\n")
    repository("git commit -qam mine; git checkout -q other")
    report = await undo(task)
    assert (
        "recorded on git branch main, but other is checked out; switch back to main"
        in report.items[0].detail
    )
    assert (here / "a.txt").read_text() == "other\n"


@pytest.mark.parametrize("command", ["git reset -q --hard", "git clean -qfd", "git stash -qu"])
async def test_uncommitted_work_that_git_destroyed_comes_back(repository, task, here, command):
    repository("echo mine >> a.txt; mkdir notes; echo mine > notes/n")
    before = tree(here)
    await task.shell(command)
    assert tree(here) != before
    await undo(task)
    assert tree(here) == before


async def test_a_popped_stash_comes_back_in_its_place(repository, task, here):
    repository("echo mine >> a.txt; git stash -q; echo other >> a.txt; git stash -q")
    await task.shell("git stash pop -q stash@{1}")
    await undo(task)
    repository("git stash pop -q stash@{1}")
    assert (here / "a.txt").read_text().endswith("mine\n")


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


async def test_deleting_a_repository_unseen_is_listed(repository, task):
    await task.shell("$(echo /bin/rm) -rf .git")
    assert [(c.label, c.reversibility) for c in await changes(task)] == [("deleted .git", "manual")]


async def test_replacing_a_repository_unseen_is_listed(repository, task):
    await task.shell("$(echo /bin/rm) -rf .git; git init -q -b main")
    assert "changed .git" in [change.label for change in await changes(task)]


@pytest.mark.parametrize(
    "since",
    [
        "git switch -qc x",
        "git switch -qc x; git commit -qam mine",
        "git commit -qam mine; git switch -q --detach",
        "git branch -qm renamed",
        "git switch -q other",
    ],
)
async def test_another_branch_is_no_conflict_where_the_files_history_is_the_same(
    repository, task, here, since
):
    await task.edit("same.txt", "same", "agent")
    repository(since)
    assert results(await undo(task)) == {"1.1": "ok"}
    assert (here / "same.txt").read_text() == "same\n"


async def test_a_file_is_undone_on_the_branch_that_its_own_was_merged_into(repository, task, here):
    repository("git switch -qc x")
    await task.edit("same.txt", "same", "agent")
    repository("git commit -qam mine; git switch -q main; git merge -q x")
    await undo(task)
    assert (here / "same.txt").read_text() == "same\n"


@pytest.mark.parametrize(
    "losing", ["git reflog expire --expire=now --all; git gc -q --prune=now", "rm -rf .git"]
)
async def test_files_that_followed_head_come_back_once_their_commit_is_gone(
    repository, task, here, losing
):
    repository("git switch -q other")
    before = tree(here)
    await task.shell("git reset -q --hard HEAD~1; rm .git/ORIG_HEAD")
    repository(losing)
    report = await undo(task)
    assert (results(report), tree(here)) == ({"1.1": "ok"}, before)
    assert "only the files come back" in report.items[0].detail


async def test_the_plan_gives_the_order_and_gits_command_works_in_either(repository, task, here):
    head = repository("git switch -q other; echo mine >> a.txt; git rev-parse HEAD")
    before = tree(here)
    await task.shell("git reset -q --hard HEAD~1")
    destroyed, moved = (await undo(task)).items
    assert "HEAD back first" in destroyed.notes[-1] and "HEAD back first" in moved.notes[0]
    repository(moved.manual_command)
    assert (tree(here), repository("git rev-parse HEAD")) == (before, head)


TOOLS = {
    "jj": ("jj git init --no-colocate", "jj commit -m {}", "jj log -T description"),
    "hg": ("hg init; hg add", "hg commit -u test -m {}", "hg verify -q; hg log"),
    "svn": (
        "svnadmin create ../svn; svn checkout file://${PWD%/*}/svn .; svn add a",
        "svn commit -m {}",
        "svn status; svn log -r 1:HEAD",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_other_tools_records_are_left_alone_too(backout, tool):
    start, commit, log = TOOLS[tool]
    backout = backout.using(need("version-control"))
    backout.outside(f"seq 9 > a; {start}; {commit.format('first')}")
    backout.sh(f"sed -i 1s/1/agent/ a; {commit.format('agents')}")
    backout.outside(f"echo mine >> a; {commit.format('persons')}")
    assert [change["label"] for change in backout.changes()] == ["edited a"]
    backout.rollback("all")
    assert (backout.workspace / "a").read_text() == backout.outside("seq 9; echo mine")
    history = backout.outside(log)
    assert "agents" in history and "persons" in history


async def test_an_edit_after_a_checkout_goes_back_to_what_git_left(repository, task, here):
    before = tree(here)
    await task.shell("git switch -q other; echo agent >> a.txt")
    moved, _ = await changes(task)
    await undo(task)
    assert repository("git status -sb") == "## other\n"
    repository(moved.manual_command)
    assert tree(here) == before


async def test_an_edit_after_a_reset_that_left_the_files_keeps_them(repository, task, here):
    before = tree(here)
    await task.shell("git reset -q other; echo agent >> a.txt")
    await undo(task)
    assert tree(here) == before
