import os

import pytest


def tree(root, *more):
    """Each path's mode and content, and any more of its stat."""
    return {
        str(path.relative_to(root)): (
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            *(getattr(path.lstat(), name) for name in ("st_mode", *more)),
        )
        for path in root.rglob("*")
    }


@pytest.fixture
def name():
    return f"kb-{os.urandom(4).hex()}"


@pytest.fixture
def kb(backout, files):
    files({"kb/faq.md": "true\n", "kb/old/gone.md": "gone\n", "kb/run.sh": "ls\n"})
    (backout.workspace / "kb/latest").symlink_to("faq.md")
    return backout.workspace / "kb"


def spoil(backout):
    backout.outside(
        "cd kb; cp -p faq.md ../stamp; echo lies > faq.md; touch -r ../stamp faq.md; rm -r old; "
        r"chmod +x run.sh; ln -sfn run.sh latest; echo new > $'new\xff.md'"
    )


async def test_verify_and_plan_find_every_difference_and_alter_nothing(kb, name, cli, backout):
    before = tree(kb, "st_ctime_ns")
    assert (await cli.json("snapshot", "create", name, "kb"))["files"] == 3
    assert (await cli.json("snapshot", "verify", name))["matches"]
    assert (await cli.json("snapshot", "restore", name))["phase"] == "empty"
    assert tree(kb, "st_ctime_ns") == before

    spoil(backout)
    spoiled = tree(kb, "st_ctime_ns")
    found = await cli.json("snapshot", "verify", name, expect=1)
    assert found["added"] == ["new\\udcff.md"] and found["removed"] == ["old", "old/gone.md"]
    assert found["tampered"] == ["faq.md", "latest", "run.sh"]
    assert "tampered faq.md" in (await cli("snapshot", "verify", name, expect=1)).stdout
    assert "recreate old/gone.md" in (await cli("snapshot", "plan", name)).stdout
    assert tree(kb, "st_ctime_ns") == spoiled


async def test_a_restore_is_a_confirmed_rollback_that_can_be_undone(
    kb, name, cli, backout, client, files
):
    good, working = tree(kb), await client.start(kb)
    await cli("snapshot", "create", name, kb)
    spoil(backout)
    files({"kb/.backout.yaml": {"notify": "touch ran", "check_after_rollback": "touch ran"}})
    spoiled = tree(kb)

    state = await cli.json("snapshot", "restore", name)
    assert state["phase"] == "confirming" and tree(kb) == spoiled
    report = await cli.json("confirm", state["rollback"], "--plan", state["plan"])
    assert tree(kb) == good
    await cli("snapshot", "verify", name)

    redo = await cli.json("rollback", "--task", state["task"], "--item", report["step"])
    await cli("confirm", redo["rollback"], "--plan", redo["plan"])
    assert tree(kb) == spoiled
    os.chdir(kb)
    assert client.task().id == working.id


async def test_a_snapshot_is_not_replaced_by_mistake_or_by_an_agent(kb, name, cli, monkeypatch):
    await cli("snapshot", "create", name, "kb")
    (kb / "faq.md").write_text("lies\n")
    assert "--replace" in (await cli("snapshot", "create", name, "kb", expect=2)).stderr
    await cli("snapshot", "create", "../up", "kb", expect=2)
    await cli("snapshot", "create", "other", "kb/faq.md", expect=2)
    with monkeypatch.context() as agent:
        agent.setenv("CLAUDECODE", "1")
        await cli("snapshot", "create", name, "kb", "--replace", expect=3)
        await cli("snapshot", "delete", name, expect=3)
    await cli("snapshot", "verify", name, expect=1)

    await cli("snapshot", "create", name, "kb", "--replace")
    await cli("snapshot", "verify", name)
    assert name in (await cli("snapshot", "list")).stdout
    await cli("snapshot", "delete", name)
    await cli("snapshot", "verify", name, expect=2)


@pytest.mark.slow
def test_a_snapshot_outlives_gc(own_backout):
    (own_backout.workspace / "faq.md").write_text("true\n")
    own_backout("snapshot", "create", "kb")
    (own_backout.workspace / "faq.md").unlink()
    own_backout("gc")
    state = own_backout.json("snapshot", "restore", "kb")
    own_backout("confirm", state["rollback"], "--plan", state["plan"])
    assert (own_backout.workspace / "faq.md").read_text() == "true\n"
