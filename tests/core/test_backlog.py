"""Rows that wait long take bounded memory, and no more of the disk than they need."""

import tempfile
from collections import deque

import numpy as np
import pytest

from synchro.core import backlog
from synchro.core.backlog import Backlog, keep_in_memory
from synchro.core.fields import Schema
from synchro.core.rows import Rows
from synchro.system.shelf import Shelf

LIMIT = 100_000


@pytest.fixture(autouse=True)
def _small_limit(monkeypatch):
    monkeypatch.setattr(backlog, "MEMORY_LIMIT", LIMIT)


def rows_of(schema, member, start, count=200):
    rows = Rows.initial(schema, [member] * count, 0)
    rows.records["time"] = range(start, start + count)
    return rows


def times(rows):
    return rows.records["time"]


@pytest.fixture
def on_disk(monkeypatch):
    """Gives the bytes in the temporary files that are still open."""
    files, create = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: files.append(create(**options)) or files[-1])
    yield lambda: sum(file.seek(0, 2) for file in files if not file.closed)
    for file in files:
        file.close()


@pytest.mark.parametrize("lag", [0, 10_000, 20_000])
def test_rows_come_back_a_few_at_a_time_however_far_a_member_lags(lag):
    schema, waiting, given = Schema({"x": 0}), Backlog(times, keep_in_memory), []
    for start in range(0, 40_000, 200):
        waiting.add(rows_of(schema, 0, start + lag))
        waiting.add(rows_of(schema, 1, start))
        waiting.trim()
    for rows, keys, known in waiting.runs(10**6):
        assert rows.records.nbytes < 2 * LIMIT
        count = keys.searchsorted(known, "right")
        given += keys[:count].tolist()
        waiting.add(rows.slice(count))
    assert given == sorted([*range(40_000), *range(lag, lag + 40_000)])


def test_a_bulky_value_that_many_rows_share_is_not_stored_again_and_again(on_disk):
    schema, waiting = Schema({"x": 0, "grid": None}), Backlog(times, Shelf())
    rows = rows_of(schema, 0, 0, 2000)
    rows.bulk.fill(np.ones(LIMIT // 8))
    waiting.add(rows, LIMIT)
    waiting.trim()
    assert LIMIT < on_disk() < 4 * LIMIT


def test_the_disk_is_given_back_although_some_rows_always_wait(on_disk):
    shelve, rows, fetches = Shelf(), rows_of(Schema({"x": 0}), 0, 0), deque()
    for _ in range(500):
        fetches.append(shelve(rows))
        if len(fetches) > 10:
            assert fetches.popleft()().records.tobytes() == rows.records.tobytes()
        assert on_disk() < 35 * rows.records.nbytes
    for fetch in fetches:
        fetch()
    assert on_disk() == 0
