"""Random schemas, steps and later writes, recorded and undone below the engine.

`DATABASE_SEEDS=100-600` runs other seeds. With `-s`, it prints how many ended each way.
Each test leaves its statements in `story.sql`, in its `tmp_path`.
"""

import os
from collections import Counter
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from random import Random

import pytest

from backout.compensations.chains import join_newest
from backout.compensations.context import Chosen
from backout.compensations.files.findings import file_findings
from backout.compensations.files.index import WorkspaceIndex
from backout.compensations.postgres import watch
from backout.compensations.postgres.registered import Address, register
from backout.compensations.postgres.url import Url
from backout.compensations.registry import compensation_for
from backout.compensations.sqlite.watch import by_rows
from backout.model.errors import Conflict, FirmConflict
from backout.model.settings import FileSettings
from backout.testing import plan_all, scratch_context, undo_all
from tests.databases.apps import SqliteApp, postgres_app
from tests.databases.independent import Independent
from tests.databases.oracle import Oracle
from tests.databases.random_sql import Writer, by_number

pytestmark = pytest.mark.slow

FIRST, LAST = map(int, os.environ.get("DATABASE_SEEDS", "1-4").split("-"))
SEEDS = range(FIRST, LAST + 1)
MIXES = [["write"], ["write", "wipe"], ["write", "wipe", "alter"], ["write", "alter"], ["alter"]]


class Story:
    """A random database, and random steps that were recorded."""

    def __init__(self, app, seed, folder):
        self.app, random = app, Random(seed)
        env = {} if app.dialect == "sqlite" else {"URL": app.database.url}
        self.context, self.folder = scratch_context(folder, env), folder
        self.writer = writer = Writer(app, random)
        writer.start()
        self.setup, self.first = list(writer.log), deepcopy(writer.tables)
        self.states, self.changes, mix = [self.rows()], [], random.choice(MIXES)
        record = getattr(self, f"_recorder_for_{app.dialect}")()
        for _ in range(random.choice([1, 1, 2, 3])):
            writer.log.append("-- a step")
            step = [random.randint(1, 5), *mix]
            if "alter" in mix and not writer.sqlite:
                step.append("rename")
            elif "alter" in mix and writer.chance(0.25):
                step = [
                    1,
                    "rename",
                ]  # Among other changes, SQLite's may pass for a drop and an add.
            self.changes += record(partial(writer.do, *step))
            self.states.append(self.rows())
        assert {change.kind for change in self.changes} <= {f"{app.dialect}:database"}
        writer.log.append("-- later")

    def rows(self):
        return by_number(self.app.rows())

    def _recorder_for_sqlite(self):
        root, blobs, settings = str(self.app.path.parent), self.context.blobs, FileSettings()
        index = WorkspaceIndex(root, blobs, lambda _: None)

        def record(act):
            index.mark(name := str(len(self.states)), settings)
            act()
            files = file_findings(root, index.since(name, settings), {}, blobs)
            return [change for file in files for change in by_rows(file, blobs)]

        return record

    def _recorder_for_postgres(self):
        url, blobs = self.app.database.url, self.context.blobs
        [(system,)] = self.app.ask("system_identifier::text FROM pg_control_system()")
        register(blobs, address := Address.of(Url.parse(url), str(self.folder), "URL", system))

        def record(act):
            start = watch.before(address, url, blobs, 10**9)
            act()
            return watch.after(start, url, blobs).findings

        return record

    def undo(self, changes, *, force=False, keep_theirs=False):
        """Returns the redo."""
        context = replace(self.context, keep_theirs=keep_theirs)
        plan = plan_all(changes, context, force=True) if force else None
        redo = undo_all(changes, context, force=force, plan=plan)
        self.app.assert_sound()
        return redo

    def left_by_force(self):
        """It cannot bring back a row whose parent was deleted since, and must say so."""
        chain = [Chosen(change, True) for change in reversed(self.changes)]
        whole, _ = join_newest(chain, self.context)
        return compensation_for(whole.kind).check(whole, self.context, force=True).left

    def assert_redone(self, redo, dump):
        self.undo(redo)
        assert self.app.dump() == dump


@pytest.fixture(params=["sqlite", "postgres"])
def new_app(request, tmp_path):
    def new(name):
        if request.param == "postgres":
            return stack.enter_context(postgres_app(request.getfixturevalue("postgres_server")))
        (folder := tmp_path / name).mkdir()
        journal = Random(request.node.name).choice(["wal", "wal", "delete"])
        return stack.enter_context(closing(SqliteApp(folder / "app.db", journal)))

    with ExitStack() as stack:
        yield new


@pytest.fixture
def story(request, new_app, seed, tmp_path):
    yield (made := Story(new_app("app"), seed, tmp_path))
    (tmp_path / "story.sql").write_text(";\n".join([f"-- {request.node.name}", *made.writer.log]))


@pytest.fixture(scope="module")
def endings():
    yield (counts := Counter())
    print(
        "", *(f"{n:5} {dialect}: {end}" for (dialect, end), n in sorted(counts.items())), sep="\n"
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_independent_writes_never_conflict_and_all_survive(story, new_app, endings):
    twin = new_app("twin")
    for script in story.setup:
        twin.run(script)
    Independent(story.writer, twin, story.first, story.states).do(story.writer.pick([0, 4, 8, 12]))
    now, expected = story.app.dump(), twin.dump()
    redo = story.undo(story.changes)
    assert story.app.dump() == expected
    story.undo(story.changes)
    assert story.app.dump() == expected, "a second undo changed something"
    story.assert_redone(redo, now)
    endings[story.app.dialect, "independent writes, merged"] += 1


@pytest.mark.parametrize("seed", SEEDS)
def test_any_writes_are_merged_or_conflict(story, endings):
    story.writer.do(story.writer.random.randint(1, 6), "write")
    now, states = story.app.dump(), (story.states[0], story.states[-1], story.rows())
    oracle = Oracle(story.first, story.writer.tables, *states)
    try:
        redo = story.undo(story.changes)
    except Conflict:
        assert story.app.dump() == now
    else:
        oracle.assert_merged(story.rows())
        oracle.assert_sound(story.rows())
        story.assert_redone(redo, now)
        endings[story.app.dialect, "any writes, merged"] += 1
        return

    try:
        redo = story.undo(story.changes, keep_theirs=True)
    except Conflict as conflict:
        assert "half undone" in str(conflict) and story.app.dump() == now
    else:
        oracle.assert_later_writes_kept(story.rows())
        oracle.assert_sound(story.rows())
        story.assert_redone(redo, now)

    try:
        redo = story.undo(story.changes, force=True)
    except FirmConflict:
        assert story.app.dump() == now
        endings[story.app.dialect, "any writes, a conflict that force leaves alone"] += 1
        return
    if is_whole := not story.left_by_force():
        oracle.assert_steps_undone(story.rows(), forced=True)
    story.assert_redone(redo, now)
    how = "whole" if is_whole else "in part"
    endings[story.app.dialect, f"any writes, a conflict that force undoes {how}"] += 1
