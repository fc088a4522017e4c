"""The moments at which a step and gc can cross, forced one at a time."""

import os
import time

import pytest

from backout.model.settings import StoreSettings
from backout.store.gc import Collector, Surroundings
from backout.store.gc_roots import Surveyor
from backout.store.store import Store


@pytest.mark.parametrize("size", [10, 2**21])
def test_a_copy_stored_again_after_the_survey_stays(tmp_path, monkeypatch, size):
    store, content = Store(tmp_path), os.urandom(size)
    again, garbage = store.blobs.put(content), store.blobs.put(os.urandom(size))
    collector = Collector(store, StoreSettings(min_free_mb=0), Surroundings(time.monotonic()))
    sweep = collector._sweep
    monkeypatch.setattr(collector, "_sweep", lambda t: (store.blobs.put(content), sweep(t)))
    assert collector.collect().copies == 1
    assert store.blobs.get(again) == content
    assert garbage not in Surveyor(store.blobs).survey().sizes


def test_a_copy_that_no_record_names_yet_keeps_the_older_ones_that_it_names(tmp_path):
    store = Store(tmp_path)
    older = store.blobs.put(b"older")
    settled = time.monotonic()
    store.blobs.put_json({"before": older})
    assert Collector(store, StoreSettings(), Surroundings(settled)).collect().copies == 0
    assert store.blobs.get(older) == b"older"
