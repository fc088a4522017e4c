"""The moments at which a step and gc can cross, forced one at a time."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from backout.model.settings import StoreSettings
from backout.store.gc import Collector, Surroundings, without_gc
from backout.store.gc_roots import Surveyor
from backout.store.store import Store


@pytest.mark.parametrize("size", [10, 2**21])
def test_a_copy_stored_again_after_the_survey_stays(tmp_path, monkeypatch, size):
    store, content = Store(tmp_path), os.urandom(size)
    again, garbage = store.blobs.put(content), store.blobs.put(os.urandom(size))
    collector = Collector(store, StoreSettings(min_free_mb=0), Surroundings(time.monotonic()))
    sweep = collector._sweep
    monkeypatch.setattr(collector, "_sweep", lambda t: (store.blobs.put(content), sweep(t)))
    stored = len(Surveyor(store.blobs).survey().sizes)
    assert collector.collect().copies == stored - len(Surveyor(store.blobs).survey().sizes)
    assert store.blobs.get(again) == content
    assert garbage not in Surveyor(store.blobs).survey().sizes


def test_a_copy_that_no_record_names_yet_keeps_the_older_ones_that_it_names(tmp_path):
    store = Store(tmp_path)
    older = store.blobs.put(b"older")
    settled = time.monotonic()
    store.blobs.put_json({"before": older})
    assert Collector(store, StoreSettings(), Surroundings(settled)).collect().copies == 0
    assert store.blobs.get(older) == b"older"


def test_it_waits_for_another_process_to_name_what_it_has_stored(tmp_path):
    blobs = Store(tmp_path).blobs
    with ThreadPoolExecutor() as threads:
        with without_gc(blobs):
            ref = blobs.put(b"part of a snapshot")
            gc = threads.submit(Collector(Store(tmp_path), StoreSettings(), Surroundings()).collect)
            wait([gc], timeout=0.3)
            blobs.remember("snapshot", ref)
        gc.result()
    assert blobs.get(ref) == b"part of a snapshot"
