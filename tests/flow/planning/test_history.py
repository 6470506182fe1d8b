import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from synchro.flow.planning import Needs, Resource, history
from synchro.flow.planning.history import Tally
from synchro.flow.planning.needs import Way
from synchro.flow.planning.predicting import RECENT, Predictor

SAMPLE = Path(__file__).with_name("history-1.sqlite")
RESOURCES = [Resource("a"), Resource("b"), Resource("c", speed=2)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNCHRO_HISTORY", str(tmp_path / "new" / "history.sqlite"))
    return tmp_path / "new" / "history.sqlite"


def tallies(*kinds):
    return [(each.resource, each.successes, each.failures, each.seconds) for each in history.read(kinds)]


def test_a_run_is_summed_up_and_only_the_last_runs_are_kept(path):
    odd = "it's \udcff"
    assert tallies(odd) == [] and not path.exists()
    history.record([(odd, "a", 1, True), (odd, "a", 2, True), (odd, "a", 50, False), (odd, "b", 7, True)])
    assert tallies(odd) == [("a", 2, 1, 3), ("b", 1, 0, 7)]
    for run in range(10):
        history.record([(odd, "a", run, True)])
    assert [each[3] for each in tallies(odd)] == [*range(2, 10), 7]


def test_the_file_is_bounded(path, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 100_000)
    for run in range(20):
        history.record((f"{run}:{number}", "a", 1, True) for number in range(500))
    assert path.stat().st_size < 200_000 and tallies("19:499") and not tallies("0:0")


def test_the_stored_sample_of_version_1(path):
    path.parent.mkdir()
    path.write_bytes(SAMPLE.read_bytes())
    history.record([("flow:solve", "cluster", 5, True)])
    assert tallies("flow:solve") == [("cluster", 2, 1, 30), ("cluster", 1, 0, 5)]


def test_runs_at_once_lose_nothing_and_import_nothing_heavy(path):
    code = (
        "import sys; from synchro.flow.planning import history\n"
        "for n in range(10): history.record([(sys.argv[1], str(n), 1, True)]); history.read(['0'])\n"
        "assert not {'numpy', 'tomllib', 'synchro.flow.planning.problem'} & sys.modules.keys()"
    )
    runs = [subprocess.Popen([sys.executable, "-c", code, str(n)], stderr=subprocess.PIPE) for n in range(5)]
    assert [run.communicate(timeout=60)[1] for run in runs] == [b""] * 5
    assert len(tallies(*"01234")) == 50


@pytest.mark.parametrize(
    ("statement", "cause"),
    [(None, "not a database"), ("PRAGMA user_version = 2", "version 2"), ("PRAGMA application_id = 7", "program's")],
)
def test_a_file_that_we_cannot_use_is_named_and_left_alone(path, capfd, statement, cause):
    path.parent.mkdir()
    path.write_bytes(SAMPLE.read_bytes() if statement else b"notes\n" * 200)
    if statement:
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)
    before = path.read_bytes()
    history.record([("k", "a", 1, True)])
    assert tallies("flow:solve") == [] and path.read_bytes() == before
    assert capfd.readouterr().err.count(cause) == 2


def test_a_file_that_stays_locked_is_given_up(path, capfd, monkeypatch):
    monkeypatch.setattr(history, "_PATIENCE", 0.01)
    history.record([("k", "a", 1, True)])
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("BEGIN EXCLUSIVE")
        history.record([("k", "a", 1, True)])
    assert "locked" in capfd.readouterr().err and len(tallies("k")) == 1


def test_the_place_in_the_home_and_a_home_that_cannot_be_written(tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SYNCHRO_HISTORY", "off")
    history.record([("k", "a", 1, True)])
    assert os.listdir(tmp_path) == []
    monkeypatch.delenv("SYNCHRO_HISTORY")
    history.record([("k", "a", 1, True)])
    assert (tmp_path / ".local/state/synchro/history.sqlite").exists()
    monkeypatch.setenv("HOME", os.devnull)
    history.record([("k", "a", 1, True)])
    assert tallies("k") == [] and "going on without the history" in capfd.readouterr().err


def way(kind, family="", **needs):
    return Way(kind, family, 1, Needs(**needs))


def taught(ways, *seen):
    predictor, now = Predictor(), time.time()
    predictor.strangers(ways)
    for kind, resource, seconds, failures, age in ((*each, 0, 1)[:5] if len(each) == 3 else each for each in seen):
        predictor.learn(Tally(kind, resource, now - age, 1, failures, seconds), now)
    predictor.fit(RESOURCES)
    return predictor


def predicted(predictor, way):
    return [predictor.seconds(way, resource) for resource in RESOURCES]


def test_what_one_activity_shows_of_a_resource_counts_for_the_others():
    ways = [way("both"), way("once"), way("never", seconds=100)]
    predictor = taught(ways, ("both", "a", 1), ("both", "b", 4), ("once", "b", 40))
    assert predicted(predictor, ways[0])[:2] == [1, 4]
    assert 9 < predicted(predictor, ways[1])[0] < 15
    on_a, on_b, _ = predicted(predictor, ways[2])
    assert 2.5 < on_b / on_a <= 4


def test_a_long_activity_does_not_make_its_resource_seem_slow():
    ways = [way("short"), way("long")]
    predictor = taught(ways, ("short", "a", 1), ("long", "b", 1000))
    assert predicted(predictor, ways[0]) == pytest.approx([1, 0.99, 0.495])


def test_guesses_come_from_the_same_program_and_then_from_any():
    ways = [way("x", "gzip"), way("y", "solver"), way("z", "solver"), way("w", "new")]
    predictor = taught(ways, ("x", "a", 2), ("y", "a", 100))
    assert [predicted(predictor, each)[0] for each in ways[2:]] == pytest.approx([100, 51])
    assert [predictor.knows(each) for each in ways] == [True, True, False, False]


def test_a_program_that_has_become_quicker_is_soon_known_anew():
    predictor = taught([way("k")], *[("k", "a", 100)] * 4, *[("k", "a", 10)] * 4)
    assert predicted(predictor, way("k"))[0] < 30


def test_only_recent_failures_count():
    predictor = taught([way("k")], ("k", "a", 1, 3, RECENT - 60), ("k", "b", 1, 3, RECENT + 60))
    assert [predictor.reliability(way("k"), resource) for resource in RESOURCES] == [0.25, 1, 1]


def test_a_program_that_failed_and_was_mended_keeps_its_best_resource():
    def distrusted(age_of_the_success):
        predictor = Predictor()
        predictor.learn(Tally("k", "c", 900, 0, 2, 0), 1000)
        predictor.learn(Tally("k", "a", 1000 - age_of_the_success, 1, 0, 5), 1000)
        return [resource.name for resource in RESOURCES if predictor.distrusts(way("k"), resource)]

    assert distrusted(50) == [] and distrusted(100) == ["c"]
