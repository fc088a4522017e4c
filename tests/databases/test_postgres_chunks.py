"""The short cuts in reading and comparing a PostgreSQL table's chunks lose no row."""

import random
import threading
from collections import Counter

import pytest

from backout.compensations.postgres import comparing, fingerprints
from tests.databases.test_postgres_watch import MANY, Watched, once


@pytest.mark.parametrize("fails", [False, True])
def test_no_chunk_that_the_second_connection_took_is_lost(postgres, tmp_path, monkeypatch, fails):
    db = Watched(postgres, tmp_path)
    db.sql(MANY)
    start, real, taken = db.before(), fingerprints._run, threading.Event()

    def run(link, query):
        if threading.current_thread() is threading.main_thread():
            assert taken.wait(30)
        else:
            taken.set()
            query = "SELECT 1 / 0" if fails else query
        return real(link, query)

    monkeypatch.setattr(fingerprints, "_SHARED_PAGES", 1)
    monkeypatch.setattr(fingerprints, "_CHUNKS_IN_A_PART", 2)
    monkeypatch.setattr(fingerprints, "_run", run)
    db.sql("DELETE FROM users WHERE id % 500 = 0")
    gone = (((str(n), f"user {n}"), None) for n in range(500, 6001, 500))
    assert db.rows(db.after(start)) == {"users": once(*gone)}


@pytest.mark.parametrize("stride", [1, 3, 8])
def test_only_whole_lines_that_both_chunks_have_are_trimmed(monkeypatch, stride):
    def surplus(old, new):
        assert all(each.endswith(b"\n") for each in (old, new) if each)
        olds, news = Counter(old.splitlines()), Counter(new.splitlines())
        return olds - news, news - olds

    def lines(most):
        return b"".join(chance.choices([b"\n", b"a\n", b"aa\n", b"ba\n"], k=chance.randrange(most)))

    monkeypatch.setattr(comparing, "_STRIDE", stride)
    chance = random.Random(stride)
    for _ in range(2000):
        start, end = lines(9), lines(9)
        both = start + lines(3) + end, start + lines(3) + end
        assert surplus(*comparing._middles(*both)) == surplus(*both)
