"""The store and its storage, with no worker around them."""

import asyncio
import base64
import os
import random
import shutil
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from temporalio.testing import ActivityEnvironment

from backout.activities.supervise import Supervisor
from backout.connection.settings import read_settings
from backout.model.errors import BackoutError, BadInput, StoreError
from backout.model.settings import StoreSettings
from backout.store.blobs import CHUNK
from backout.store.remote import mirror as sending
from backout.store.remote import rows
from backout.store.remote.bucket import Bucket, Overtaken, StorageDown
from backout.store.remote.head import Lease
from backout.store.remote.opening import open_mirror
from backout.store.remote.verify import verify_storage
from backout.store.store import Store
from backout.worker.storage import open_storage
from tests.support.copies import files_of

HEAD = "east/head"


@pytest.fixture
def bucket(storage):
    return Bucket(StoreSettings(url=storage.url, endpoint=storage.endpoint), storage.secrets)


@pytest.fixture
def start(bucket, tmp_path):
    """Opens the home of that name, as a worker does."""
    opened = []

    def open_home(name, through=bucket):
        lease = Lease(through, 1, open_home.successors.append)
        opened.append(open_mirror(Store(tmp_path / name).blobs, lease, lambda _text: None))
        return opened[-1]

    open_home.successors = []
    yield open_home
    for mirror in opened:
        crash(mirror)


def crash(mirror):
    mirror._closed.set()


def dump(database):
    tables = database.rows(
        "SELECT name, sql FROM sqlite_master WHERE type = 'table'"
        " AND name NOT IN ('unsent', 'mirrored', 'sqlite_sequence')"
    )
    return {
        name: database.rows(f"SELECT {'' if 'WITHOUT' in sql else 'rowid, '}* FROM {name}")
        for name, sql in tables
    } | {"counter": database.rows("SELECT seq FROM sqlite_sequence WHERE name = 'replaced'")}


def meddle(store, chance):
    """Every way in which the store writes: replace, upsert, delete, and a changed key."""
    n, execute = chance.randrange(12), store.database.execute
    chance.choice(
        [
            lambda: store.blobs.remember(f"note {n}", chance.random()),
            lambda: store.blobs.put(chance.randbytes(200)),
            lambda: execute("DELETE FROM notes WHERE key = ?", f"note {n}"),
            lambda: execute(
                "UPDATE OR REPLACE notes SET key = ? WHERE key = 'note 1'", f"note {n}"
            ),
            lambda: execute("INSERT OR REPLACE INTO calls VALUES (?, '', NULL, x'00')", str(n)),
            lambda: execute("DELETE FROM calls WHERE id > ?", str(n)),
            lambda: execute("INSERT INTO grants VALUES ('a', ?, x'')", chance.random()),
            lambda: execute("DELETE FROM grants WHERE expires < 0.5"),
            lambda: execute(
                "INSERT OR REPLACE INTO files VALUES (1, x'', ?, NULL, '')", bytes([n])
            ),
            lambda: execute("DELETE FROM files WHERE name < ?", bytes([n])),
            lambda: execute("INSERT INTO replaced (workspace, path) VALUES (1, x'ff')"),
            lambda: execute("DELETE FROM replaced"),
        ]
    )()


def test_an_existing_home_comes_back_row_for_row_whatever_ran_beside_gc(
    start, tmp_path, monkeypatch, storage
):
    monkeypatch.setattr(sending, "_TAIL_BYTES", 3000)
    monkeypatch.setattr(rows, "PART_BYTES", 5000)
    # Another connection than the mirror's, as a command beside the worker has.
    store, chance = Store(tmp_path / "old"), random.Random(1)
    for _ in range(200):
        meddle(store, chance)
    large = chance.randbytes(2 * CHUNK) + chance.randbytes(CHUNK).hex().encode()
    (tmp_path / "adopted").write_bytes(adopted := chance.randbytes(5 * CHUNK))
    (tmp_path / "empty").touch()
    refs = {store.blobs.put(large): large, store.blobs.adopt(tmp_path / "empty"): b""}
    refs[store.blobs.adopt(tmp_path / "adopted")] = adopted
    old = start("old")
    tidying = threading.Thread(target=lambda: [old.tidy(rewrite=True) for _ in range(2)])
    tidying.start()
    for number in range(300):
        meddle(store, chance)
        if number % 10 == 0:
            old.secure()
    tidying.join()
    old.close()
    new = start("new")
    assert dump(new.database) == dump(store.database)
    assert {ref: new.blobs.get(ref) for ref in refs} == refs
    assert not any(ref[7:23] in name for ref in refs for name in storage.objects())


def one_file(blobs):
    (path := blobs.temporary / os.urandom(8).hex()).write_bytes(os.urandom(CHUNK + 1))
    return blobs.adopt(path)


def test_a_new_version_of_a_large_copy_uploads_only_its_new_parts(start, storage):
    old, content = start("old"), os.urandom(4 * CHUNK)
    first = old.blobs.put(content)
    old.secure()
    before = sum(map(len, storage.objects().values()))
    second = old.blobs.put(content + b"end")
    old.close()
    assert sum(map(len, storage.objects().values())) - before < 1.1 * CHUNK
    new = start("new").blobs
    assert (new.get(first), new.get(second)) == (content, content + b"end")


def test_gc_deletes_only_its_own_old_objects_and_stores_lost_ones_again(start, storage, bucket):
    old = start("old")
    kept, dropped = (one_file(old.blobs) for _ in range(2))
    old.secure()
    others = {"east/notes.txt": b"1", f"east/{'0' * 48}": b"2", "east/west/head": b"3"}
    for key, body in others.items():
        storage.put(key, body)
    old.database.execute("DELETE FROM blobs WHERE ref = ?", dropped)
    assert old.tidy(rewrite=True) > CHUNK
    own = storage.objects().keys() - {HEAD, *others}
    assert len(own) == 2
    for key in own:
        storage.delete(key)
    assert "is missing" in verify_storage(bucket, copies=False).detail
    old.tidy(rewrite=False)
    assert verify_storage(bucket, copies=True).result == "ok"
    assert storage.objects().items() >= others.items()
    old.close()
    start("new").blobs.verify(kept)


@pytest.mark.parametrize("harm", [Path.unlink, Path.touch], ids=["lost", "damaged"])
@pytest.mark.parametrize("meanwhile", [False, True], ids=["later", "during its upload"])
def test_a_copy_that_is_stored_again_is_uploaded_again(start, monkeypatch, harm, meanwhile):
    old, content = start("old"), os.urandom(CHUNK + 1)
    ref, upload = old.blobs.put(content), old._upload
    for part in files_of(old.blobs, ref):
        part.write_bytes(b"cut short")
        harm(part)

    def upload_then_store(ref):
        monkeypatch.undo()
        series = upload(ref)
        old.blobs.put(content)
        return series

    if meanwhile:
        monkeypatch.setattr(old, "_upload", upload_then_store)
    else:
        old.secure()
        old.blobs.put(content)
    old.close()
    assert start("new").blobs.get(ref) == content


def test_the_storage_has_an_activitys_work_before_history_hears_of_it(start, tmp_path):
    old = start("old")

    async def deny(_input):
        old.blobs.remember("answer", "denied")

    supervisor = Supervisor(
        Store(tmp_path / "old"), lambda *given: given[2], lambda: asyncio.to_thread(old.offer)
    )
    supervised = supervisor.intercept_activity(SimpleNamespace(execute_activity=deny))
    asyncio.run(ActivityEnvironment().run(supervised.execute_activity, SimpleNamespace(args=[])))
    old.release()
    assert start("new").blobs.recall("answer") == "denied"


@pytest.mark.slow
def test_a_missing_damaged_or_misplaced_object_is_refused(start, storage, bucket, tmp_path):
    old = start("old")
    for _ in range(2):
        old.blobs.put(os.urandom(100_000))
        old.secure()
    one_file(old.blobs)
    old.close()
    whole = storage.objects()
    assert len(whole) == 4
    for key, body in whole.items():
        other = next(whole[each] for each in whole if each != key)
        for harmed in (None, body[:-1], body[:50] + bytes([body[50] ^ 1]) + body[51:], other, b""):
            storage.delete(key) if harmed is None else storage.put(key, harmed)
            with pytest.raises(StoreError, match=f"{key} is (missing|damaged)"):
                start("new")
            assert not Store(tmp_path / "new").database.rows("SELECT 1 FROM blobs")
        assert key in verify_storage(bucket, copies=True).detail
        storage.put(key, body)
    storage.put(HEAD, b"backout\x02" + whole[HEAD][8:])
    with pytest.raises(StoreError, match="newer Backout"):
        start("new")
    storage.put(HEAD, whole[HEAD])
    assert dump(start("new").database) == dump(old.database)


def test_a_wrong_key_or_setting_is_refused_and_changes_nothing(start, storage, tmp_path):
    start("old").close()
    before, key = storage.objects(), "BACKOUT_STORE_KEY"
    for secrets, url, cause in (
        ({key: base64.b64encode(bytes(32)).decode()}, storage.url, f"{key} is not the key of"),
        ({key: ""}, storage.url, f"and {key} is not"),
        ({key: "hunter2"}, storage.url, "not 32 bytes"),
        ({"BACKOUT_STORE_ACCESS_KEY_ID": ""}, storage.url, "credentials of its own"),
        ({}, "s3://absent/east", "NoSuchBucket"),
    ):
        settings = StoreSettings(url=url, endpoint=storage.endpoint)
        with pytest.raises(BackoutError, match=cause):
            start("new", Bucket(settings, storage.secrets | secrets))
    assert storage.objects() == before
    own = Bucket(StoreSettings(url="s3://undo/{hostname}/"), storage.secrets)
    assert own.url == f"s3://undo/{socket.gethostname()}"
    for setting in ('url = "https://bucket"', 'endpoint = "https://me:hunter2@host"'):
        (tmp_path / "settings.toml").write_text(f"[store]\n{setting}")
        with pytest.raises(BadInput, match="must be like") as refused:
            read_settings(tmp_path)
        assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match"])
def test_storage_that_ignores_a_condition_is_refused(start, bucket, storage, ignored):
    def drop(request, **_):
        del request.headers[ignored]

    bucket._client.meta.events.register("before-sign.s3", drop)
    with pytest.raises(StoreError, match="ignores conditional writes"):
        start("old")
    assert storage.objects() == {}


def test_one_worker_at_a_time_and_the_replaced_one_stores_nothing(start):
    old = start("old")
    with pytest.raises(StoreError, match="Another worker"):
        start("new")
    with old.lease._lock:  # As if it were paused.
        new = start("new")
    for _ in ("with nothing to store", "with a claim"):
        with pytest.raises(Overtaken):
            old.secure()
        old.blobs.remember("late", True)
    with pytest.raises(Overtaken):
        old.tidy(rewrite=True)
    assert start.successors
    new.close()
    assert start("third").blobs.recall("late") is None


def test_a_write_whose_answer_was_lost_does_not_cost_the_lease(start, bucket, monkeypatch):
    old, put = start("old"), bucket.put

    def unanswered(*args, **condition):
        put(*args, **condition)
        raise StorageDown("no answer")

    old.blobs.remember("first", 1)
    with monkeypatch.context() as patched, pytest.raises(StorageDown):
        patched.setattr(bucket, "put", unanswered)
        old.secure()
    old._rest_until = 0
    old.blobs.remember("second", 2)
    old.secure()
    old.close()
    new = start("new")
    assert (new.blobs.recall("first"), new.blobs.recall("second"), start.successors) == (1, 2, [])


def test_neither_side_is_overwritten_by_an_older_state_or_another_home(start, storage, tmp_path):
    old = start("old")
    old.blobs.remember("value", "early")
    old.close()
    shutil.copytree(tmp_path / "old", tmp_path / "stale")
    early = storage.objects()[HEAD]
    old = start("old")
    old.blobs.remember("value", "late")
    old.close()

    Store(tmp_path / "stale").blobs.remember("value", "stale")
    stale = start("stale")
    assert stale.blobs.recall("value") == "late"
    stale.close()

    Store(tmp_path / "other").blobs.put(b"its own")
    with pytest.raises(BadInput, match="holds another home"):
        start("other")
    storage.put(HEAD, early)
    with pytest.raises(StoreError, match="gone back to an earlier state"):
        start("old")
    for key in storage.objects():
        storage.delete(key)
    with pytest.raises(BadInput, match="is empty"):
        start("old")

    home = tmp_path / "old"
    with pytest.raises(BadInput, match=r"Put store\.url back"):
        open_storage(home, Store(home))
    (home / "settings.toml").write_text('store.url = ""')
    assert open_storage(home, Store(home)) is None
    start("old").close()
    assert start("new").blobs.recall("value") == "late"


def test_the_steps_aws_settings_are_not_the_storages(storage, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("[undo]\naws_access_key_id=OWN\naws_secret_access_key=own\n")
    theirs = {"ACCESS_KEY_ID": "STEPS", "SECRET_ACCESS_KEY": "steps", "PROFILE": "absent"}
    theirs |= {"ENDPOINT_URL": storage.endpoint, "SHARED_CREDENTIALS_FILE": str(tmp_path / "keys")}
    for name, value in theirs.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    key = {"BACKOUT_STORE_KEY": storage.secrets["BACKOUT_STORE_KEY"]}
    for profile, secrets, wanted in ((None, storage.secrets, "AKIASTORAGE"), ("undo", key, "OWN")):
        # Signing sends nothing.
        client = Bucket(StoreSettings(url=storage.url, profile=profile), secrets)._client
        signed = client.generate_presigned_url("get_object", {"Bucket": "undo", "Key": "head"})
        assert wanted in signed
        assert storage.endpoint not in signed
