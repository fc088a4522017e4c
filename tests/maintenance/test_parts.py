"""Large copies are stored in parts, which their versions share."""

import errno
import io
import os
import random
import signal
import subprocess
import sys

import pytest

from backout.model.errors import StoreError
from backout.model.settings import StoreSettings
from backout.store import parts
from backout.store.blobs import CHUNK, reference
from backout.store.gc import Collector, Surroundings
from backout.store.store import Store
from backout.store.verify import verify
from tests.support.copies import files_of, parts_of

NOISE = random.Random(0).randbytes(6 * CHUNK)
TEXT = NOISE[: 3 * CHUNK].hex().encode()
either = pytest.mark.parametrize("content", [NOISE, TEXT], ids=["in files", "in rows"])


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "home")


def collector(store):
    return Collector(store, StoreSettings(), Surroundings())


def refs(store):
    return {ref for (ref,) in store.database.rows("SELECT ref FROM blobs")}


def lose(store, part, *, whole=True):
    if store.blobs.path(part).exists():
        store.blobs.path(part).unlink() if whole else store.blobs.path(part).write_bytes(b"x")
    else:
        harm = "DELETE FROM blobs" if whole else "UPDATE blobs SET body = x'00'"
        store.database.execute(f"{harm} WHERE ref = ?", part)


@either
def test_an_edit_anywhere_stores_only_the_parts_near_it(store, content):
    blobs, middle = store.blobs, len(content) // 2
    blobs.put(content)
    assert blobs.used_bytes() < len(content) * (1.05 if content is NOISE else 0.7)
    for edited in (content + b"end", b"start" + content, content[:middle] + content[middle + 99 :]):
        used, ref = blobs.used_bytes(), blobs.put_stream(io.BytesIO(edited))
        assert blobs.used_bytes() - used < 2.1 * CHUNK
        assert ref == reference([edited]) and blobs.get(ref) == edited


@pytest.mark.parametrize("size", [CHUNK, CHUNK + 1, 3 * CHUNK])
def test_a_part_that_repeats_or_is_also_a_small_copy_comes_back(store, size):
    blobs, content = store.blobs, bytes(size) + NOISE[: 2 * CHUNK] * 2
    ref = blobs.put(content)
    for part in parts_of(blobs, ref):
        assert blobs.put(blobs.get(part)) == part
    assert blobs.get(ref) == content and blobs.get(blobs.put(bytes(size))) == bytes(size)


@either
def test_gc_takes_only_the_parts_that_no_version_needs(store, content):
    blobs = store.blobs
    old, new = blobs.put(content), blobs.put(b"start" + content)
    blobs.remember("kept", new)
    needed, used = {new, *parts_of(blobs, new)}, blobs.used_bytes()
    report = collector(store).collect()
    assert refs(store) == needed and old not in needed
    assert report.freed_bytes == pytest.approx(used - blobs.used_bytes(), abs=20_000)
    assert blobs.get(new) == b"start" + content
    assert set(blobs.objects.iterdir()) == set(files_of(blobs, new))


def test_a_large_record_keeps_what_it_names_across_a_cut(store):
    with store.database.transaction():
        leaves = [store.blobs.put(b"%d" % number) for number in range(15_000)]
    store.blobs.remember("kept", record := store.blobs.put_json(leaves))
    assert not store.blobs.get(parts_of(store.blobs, record)[0]).endswith((b'"', b","))
    assert collector(store).collect().copies == 0


@either
@pytest.mark.parametrize("whole", [True, False], ids=["missing", "damaged"])
def test_doctor_finds_a_bad_part_and_any_version_mends_it(store, content, whole):
    ref = store.blobs.put(content)
    store.blobs.remember("kept", ref)
    assert verify(store)[0].detail.endswith("1 saved copies, read back")
    lose(store, parts_of(store.blobs, ref)[1], whole=whole)
    with pytest.raises(StoreError):
        store.blobs.get(ref)
    (found,) = verify(store, copies=not whole)
    assert found.detail.startswith(f"{'Missing' if whole else 'Damaged'} copy: note kept.")
    store.blobs.put(content + b"end")
    assert store.blobs.get(ref) == content


@either
def test_a_copy_that_lacks_a_part_is_not_relied_on(store, tmp_path, content):
    ref = store.blobs.put(content)
    lose(store, parts_of(store.blobs, ref)[1])
    assert not store.blobs.renew(ref)
    (tmp_path / "deleted").write_bytes(content)
    assert store.blobs.get(store.blobs.adopt(tmp_path / "deleted")) == content


def test_a_copy_that_is_renewed_after_the_survey_keeps_its_parts(store):
    ref = store.blobs.put(NOISE)
    store.blobs.touched.clear()
    collecting = Collector(store, StoreSettings(), Surroundings(settled=0))
    tally = collecting._survey()[0]
    assert ref in tally.unnamed() and store.blobs.renew(ref)
    collecting._sweep(tally)
    assert store.blobs.get(ref) == NOISE


@pytest.mark.parametrize("damaged", [False, True])
def test_a_copy_that_is_one_file_as_in_the_first_version_stays_or_is_mended(store, damaged):
    blobs, ref = store.blobs, reference([NOISE])
    blobs.path(ref).write_bytes(NOISE[damaged:])
    store.database.execute("INSERT INTO blobs VALUES (?, ?, NULL)", ref, len(NOISE))
    blobs.remember("kept", blobs.put(NOISE))
    collector(store).collect()
    assert (refs(store) == {ref}) is not damaged
    assert blobs.get(ref) == NOISE and blobs.used_bytes() < 1.05 * len(NOISE)


_KILLED = """
import io, os, pathlib, sys
from backout.store import parts
from backout.store.store import Store
class Dying(io.FileIO):
    def read(self, size):
        return super().read(size) if self.tell() < 10 << 20 else os.kill(os.getpid(), 9)
parts._FILES_AT_ONCE = 3
Store(pathlib.Path(sys.argv[1])).blobs.put_stream(Dying(sys.argv[2]))
"""


def test_a_kill_in_mid_write_leaves_only_garbage(store, tmp_path):
    content = TEXT[: 3 * CHUNK] + NOISE + TEXT
    (tmp_path / "large").write_bytes(content)
    command = [sys.executable, "-c", _KILLED, tmp_path / "home", tmp_path / "large"]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert refs(store) and reference([content]) not in refs(store)
    for ref in refs(store):
        store.blobs.verify(ref)
    assert store.blobs.get(store.blobs.put(content)) == content
    collector(store).collect()
    assert not refs(store) and not any(store.blobs.objects.iterdir())


def test_a_full_disk_is_said_and_leaves_no_draft(store, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(parts, "sync", full)
    with pytest.raises(StoreError, match=r"No space left.*backout gc"):
        store.blobs.put(NOISE)
    assert reference([NOISE]) not in refs(store) and not any(store.blobs.temporary.iterdir())
