"""Which steps a restored home may still compare with the disk."""

import shutil
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from backout.compensations.docker.engine import DockerEngine
from backout.compensations.docker.settling import Comparison
from backout.compensations.docker.watch import StateBefore, Watchlist
from backout.compensations.files.entry import Entry, read_entry
from backout.compensations.files.kept import KeptBatch, KeptFiles
from backout.compensations.recorder import Outcome
from backout.engine.takeover import note_landmarks, take_over
from backout.model.entries import Header, StepStart
from backout.model.order import Order, TaskRecord
from backout.model.spec import Policy, StepSpec
from backout.store.remote.rows import Rows
from backout.store.store import Store


def recreated(folder):
    shutil.copytree(folder, copy := folder.with_name("copy"))
    shutil.rmtree(folder)
    copy.rename(folder)


@pytest.mark.parametrize(
    ("fate", "why", "gated"),
    [
        (lambda top: None, None, False),
        (lambda top: shutil.rmtree(top / "work"), "its workspace", True),
        (lambda top: recreated(top / "work"), "its workspace", True),
        (lambda top: (top / "work/app").unlink(), "its workspace", False),
        (lambda top: recreated(top / "etc"), "outside its workspace", False),
    ],
    ids=["same", "gone", "copied", "its file is gone", "another machine"],
)
def test_an_open_step_on_another_disk_is_left_to_a_person(tmp_path, fate, why, gated):
    app, conf, store = tmp_path / "work/app", tmp_path / "etc/conf", Store(tmp_path / "home")
    for path in (app, app.with_name("other"), conf):
        path.parent.mkdir(exist_ok=True)
        path.write_text(path.name)
    task = {"workspace": str(app.parent), "header": Header(), "policy": Policy(), "planned": 2}
    store.tasks.add(TaskRecord(id="t", seed="s", **task))
    order = Order.executing("t", StepSpec(write={"path": "app", "content": ""}), None, None)
    for ticket in ("s.1", "s.2"):
        store.tickets.issue(ticket, order)
    states = {
        str(path): read_entry(str(path), store.blobs, 100) for path in (app, conf.parent, conf)
    }
    before = {"paths": {str(app): states[str(app)]}}
    store.tickets.claim(StepStart(step=1, ticket="s.1", summary="write"), order, before, 1)
    # A folder further up belongs to each container, or has no time of birth.
    above = {str(conf.parent): states[str(conf.parent)], str(tmp_path): Entry("folder", inode=1)}
    kept = KeptBatch({str(conf): states[str(conf)]}, above)
    KeptFiles(store.blobs, "t", "s.1", None).add(kept)
    note_landmarks(store, "t", [str(app)])
    Rows(store.database)
    store.database.execute("INSERT INTO mirrored (restored) VALUES (1)")

    fate(tmp_path)
    for _ in ("restored", "only restarted"):
        take_over(SimpleNamespace(store=store, make_room=None))

    assert ("paths" in store.tickets.find("s.1").before) == (why != "its workspace")
    assert KeptFiles(store.blobs, "t", "s.1", None).is_empty == bool(why)
    assert bool(store.tickets.find("s.2").order.gate) == gated
    assert store.changes.count("t", 1) == bool(why)
    if why:
        listed = store.changes.finding("t", "1.1")
        assert why in listed.notes[0]
        assert store.blobs.get(store.blobs.get_json(listed.data["copies"])[str(conf)]) == b"conf"


@pytest.mark.parametrize(("folder", "listed"), [(".", 0), ("lost", 1)])
def test_a_container_whose_id_was_lost_with_the_home_is_listed(tmp_path, folder, listed):
    watch = Watchlist(effects=["create"], id_file=str(tmp_path / folder / "container-id"))
    engine = MagicMock(DockerEngine, target=None)
    found = Comparison(engine, watch, StateBefore(), Outcome()).findings()
    assert [each.label for each in found] == ["may have created a container"] * listed
