"""What a step staged or unstaged, and how it goes back."""

import subprocess
import time

import pytest

from backout.compensations.git.watch import RepositoryWatch
from backout.model.errors import Conflict, DependencyError, FirmConflict
from backout.testing import undo_all
from tests.git.world import COLLECT, MAX_BYTES, World
from tests.support.trees import changes, results, undo

PROJECT = """git init -q -b main; mkdir d; seq 9 | tee a b > d/c; git add .; git commit -qm one
git switch -qc x; echo x > a; echo x > x; git add .; git commit -qm x; git switch -q main
"""
ONLY_STAGED = "echo mine >> a; git add a; seq 9 > a\n"
CLASH = "echo main > a; git commit -qam main\n"
INDEX = "git ls-files -sv | od -c; git diff --cached --name-status"
STATUS = "git status --short"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, PROJECT)


@pytest.fixture
async def task(client, in_process):
    in_process.outside(PROJECT)
    return await client.start(in_process.workspace)


@pytest.mark.parametrize(
    ("arrange", "script"),
    [
        ("", "git mv a e; git rm -q b; echo n > $'n\\n\\xe9*'; chmod +x d/c; git add -A"),
        ("", "git rm -qr d a; echo f > d; mkdir a; echo f > a/f; git add -A"),
        (ONLY_STAGED + "git rm -q b", "git reset -q --hard"),
        (ONLY_STAGED, "git stash -q"),
        (ONLY_STAGED, "rm .git/index"),
        ("echo n > n; touch empty; git add -N n; git add empty", "git reset -q; rm n"),
        ("echo n > n; git add -N n", "git add n"),
        ("echo n > n", "git add -N n"),
        ("git update-index --assume-unchanged a", "git update-index --chmod=+x a"),
        ("git update-index --split-index", "git rm -q a"),
        ("git sparse-checkout set --sparse-index e", "git rm -q --sparse --cached d/c"),
        ("", "git update-index --add --cacheinfo 160000,$(git rev-parse x),module"),
        ("git checkout -q --orphan new", "git rm -qf a; echo n > b; git add b"),
        ("rm -rf .git; git init -q --object-format=sha256", "git add ."),
        (CLASH + "git merge -q x || :", "echo both > a; git add a"),
        ("echo s > a; git stash -q;" + CLASH, "git stash apply -q || :"),
    ],
)
def test_it_goes_back_and_forth_though_git_drops_all_that_it_can(world, arrange, script):
    world.sh(arrange)
    before, found = world.sh(INDEX), world.step(script)
    after = world.sh(INDEX)
    assert before != after and [each.reversibility for each in found] == ["exact"]
    world.sh("git stash clear;" + COLLECT)
    redo = undo_all(found, world.context)
    assert world.sh(f"{INDEX}; git fsck --no-dangling --no-progress 2>/dev/null") == before
    world.sh(COLLECT)
    undo_all(redo, world.context)
    assert world.sh(f"{INDEX}; git fsck --no-dangling --no-progress 2>/dev/null") == after


def test_everyday_work_gives_no_change(world):
    world.sh("echo mine >> b; git add b")
    for script in (
        "touch a; git status",
        "git switch -q x",
        "echo more >> b; echo n > n; git add -A; git commit -qm two",
        "git reset -q --soft HEAD~; git commit -qm again",
        "echo more >> b; git stash -q; git switch -q main",
    ):
        assert world.step(script) == [], script


def test_what_the_person_staged_since_stays_and_holds_up_nothing_else(world):
    found = world.step("echo bad | tee a > b; git add -A")
    world.sh("echo mine | tee b > d/c; git add b d")
    for _ in range(2):
        with pytest.raises(Conflict, match=r"another version of b .* reset -q -- b"):
            undo_all(found, world.context)
        assert world.sh(f"{STATUS}; git show :b") == " M a\nM  b\nM  d/c\nmine\n"
    redo = undo_all(found, world.context, force=True)
    assert world.sh(STATUS + ";" + COLLECT) == " M a\n M b\nM  d/c\n"
    undo_all(redo, world.context)
    assert world.sh("git show :b") == "mine\n"


def test_an_old_version_is_not_staged_over_a_later_commit(world):
    world.sh(ONLY_STAGED)
    found = world.step("git reset -q")
    world.sh(CLASH)
    with pytest.raises(Conflict, match="another version of a"):
        undo_all(found, world.context)
    assert world.sh(STATUS) == ""


def test_staged_work_waits_until_head_is_back(world):
    world.sh(ONLY_STAGED)
    (change,) = world.step("git checkout -qf x")
    with pytest.raises(Conflict, match="another version of a"):
        undo_all([change], world.context)
    assert "HEAD back first" in change.notes[0]
    world.sh("git switch -q main")
    undo_all([change], world.context)
    assert world.sh(f"{STATUS}; git show :a | tail -1") == "MM a\nmine\n"


def test_a_file_in_the_way_of_a_folder_stays(world):
    found = world.step("git rm -qr d")
    before = world.sh(f"echo mine > d; git add d; {INDEX}")
    with pytest.raises(FirmConflict, match="has d in the way"):
        undo_all(found, world.context)
    assert world.sh(INDEX) == before


def test_a_locked_index_says_what_is_still_staged(world):
    found = world.step("echo bad > a; git add a; touch .git/index.lock")
    with pytest.raises(DependencyError, match=r"index\.lock exists.*Still staged: a") as refusal:
        undo_all(found, world.context)
    assert world.sh(f"rm .git/index.lock; {refusal.value.manual_command}; {STATUS}") == " M a\n"


def test_a_merge_is_never_emptied_and_its_command_ends_it(world):
    world.sh(CLASH + ONLY_STAGED)
    merge, unstaged = world.step("git reset -q --hard; git merge -q x || :")
    assert merge.reversibility == "manual" and "a, x" in merge.notes[0]
    with pytest.raises(FirmConflict, match="merge is under way"):
        undo_all([unstaged], world.context, force=True)
    world.sh(f"echo main > a; rm x; {merge.manual_command}; test ! -e .git/MERGE_HEAD")
    undo_all([unstaged], world.context)
    assert world.sh(f"{STATUS}; git show :a") == "MM a\nmain\nmine\n"


def test_a_conflict_does_not_come_back_once_its_merge_is_over(world):
    world.sh(CLASH + "git merge -q x || :")
    found = world.step("echo both > a; git add a") + world.step("git commit -qm merged")
    assert (len(found), undo_all(found, world.context), world.sh(STATUS)) == (1, [], "")


def test_what_has_no_copy_says_so(world):
    world.sh(ONLY_STAGED)
    (uncopied,) = world.step("git reset -q", max_bytes=1)
    assert uncopied.reversibility == "lossy" and "git gc" in uncopied.notes[0]
    undo_all([uncopied], world.context)
    unseen = world.before()
    seen = world.watch.with_objects(unseen, MAX_BYTES)
    world.sh("git reset -q;" + COLLECT)
    assert [each.reversibility for each in world.watch.findings(unseen, MAX_BYTES)] == ["manual"]
    undo_all(world.watch.findings(seen, MAX_BYTES), world.context)
    assert world.sh("git show :a").endswith("mine\n")


@pytest.mark.parametrize(
    ("make", "records"),
    [
        ("git worktree add -q side x", ".git"),
        ("git -c protocol.file.allow=always submodule -q add $PWD side", ".git/modules/side"),
    ],
)
def test_each_working_tree_has_its_own(world, make, records):
    world.sh(make)
    world.watch = RepositoryWatch(f"{world.root}/{records}", world.env, world.context.blobs, id)
    before = world.before(world.root / "side")
    world.sh("git rm -q b; git -C side rm -q --cached a; git -C side add -N a")
    undo_all(world.watch.findings(before, MAX_BYTES), world.context)
    assert (world.sh("git -C side status -s"), world.sh(f"{STATUS} b")) == ("", "D  b\n")


def test_a_step_that_leaves_the_index_starts_no_git(world, monkeypatch):
    world.sh(ONLY_STAGED)
    monkeypatch.delattr(subprocess, "run")
    assert world.watch.findings(world.before(), MAX_BYTES) == []
    time.sleep(0.05)
    world.before()
    monkeypatch.setattr(world.context.blobs, "put_stream", None)
    assert world.watch.findings(world.before(), MAX_BYTES) == []


async def test_an_undo_takes_the_index_back_with_the_files(task, in_process):
    look = f"{STATUS}; git diff --cached; git diff"
    before = in_process.outside(ONLY_STAGED + look)
    await task.shell("git reset -q --hard")
    await task.shell("echo bad > b; git mv d e; git add -A")
    await task.shell("git rm -qf b")
    after = in_process.outside(look)
    report = await undo(task)
    assert set(results(report).values()) == {"ok"} and in_process.outside(look) == before
    assert not any("stays staged" in item.reverse for item in report.items)
    assert not any("stays staged" in item.detail for item in (await undo(task, "4")).items)
    assert in_process.outside(look) == after


async def test_an_undo_across_a_new_branch_and_commits_has_no_conflict(task, in_process):
    in_process.outside("echo mine >> b; git add b")
    await task.shell("git switch -qc new; echo 1 | tee -a a >> b; git add -A")
    await task.shell("echo 2 >> a; git add -A")
    await task.shell("git commit -qm two")
    await task.shell("echo 3 | tee -a a >> b; git commit -qam three")
    assert not (await undo(task)).failed
    assert in_process.outside(f"{STATUS}; git show :b | tail -1") == " M a\nM  b\nmine\n"


async def test_undoing_only_the_file_says_that_it_stays_staged(task, in_process):
    await task.shell("echo bad > a; git mv b e; git add a")
    files = [each.item for each in await changes(task) if each.id.startswith("file:")]
    report = await undo(task, *files)
    for item in (each for each in report.items if each.selected):
        in_process.outside(item.detail.partition("to unstage it: ")[2])
    assert in_process.outside(STATUS) == ""
