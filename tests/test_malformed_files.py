"""A file that parses, and holds what synchro never writes, gives an error that names it, or is passed over."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from synchro import cli, recording
from synchro.apps.heat import files as heat
from synchro.balance.across import service
from synchro.core.control import resolve
from synchro.core.errors import HubError
from synchro.flow import journal, requests, running
from synchro.flow.net import FlowError
from synchro.flow.planning import history
from synchro.flow.planning.resources import read_resources
from synchro.flow.planning.values import PlanningError
from synchro.flow.reader import Run
from synchro.hub import Hub, keys, register
from synchro.launchers import processes, record
from synchro.launchers.adoption import Adopted
from synchro.launchers.allocation import Allocation
from synchro.launchers.job import Job, LaunchError
from synchro.recording import format
from synchro.search import checkpoint_file
from synchro.search.ledger import SearchLedger
from synchro.storage import StorageError, encode, frame
from synchro.view.folder import Folder

HERE = Path(__file__).parent


def write(path, kind, *records):
    path.write_bytes(kind.title + b"".join(piece for each in records for piece in frame(each)))
    return path


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(HERE / "flow/version-1/run", tmp_path / "run")


@pytest.mark.parametrize(
    "note",
    [
        [],
        ["state", 1.5, "lambda", "done", None],
        ["finish", "lambda", "elsewhere", "done", None, 1.0, 0],
        ["start", "lambda", "folder", math.nan, "local", "running", "local"],
        ["unopened", "case", "many"],
    ],
)
def test_a_note_in_a_journal(run, note):
    with (run / "journal").open("ab") as file:
        file.writelines(frame([], [encode([note])]))
    with pytest.raises(FlowError, match="journal is damaged after byte"):
        Run(run)


@pytest.mark.parametrize("change", [{"graph": {"a": 1}}, {"signatures": 1}, {"file": []}])
def test_the_header_of_a_journal(run, change):
    write(run / "journal", journal.FILE, next(journal.FILE.records(run / "journal"))[0] | change)
    with pytest.raises(FlowError, match="journal has a header that synchro did not write"):
        running.resume(run, file=HERE / "flow/version-1/flow.py")


@pytest.mark.parametrize(
    ("settings", "cause"), [({"x": 1}, "has the setting 'x'"), ({"scheduler": 5}, "scheduler is 5")]
)
def test_the_settings_in_a_journal(run, settings, cause):
    write(run / "journal", journal.FILE, next(journal.FILE.records(run / "journal"))[0] | {"settings": settings})
    with pytest.raises(FlowError, match=cause):
        running.resume(run, file=HERE / "flow/version-1/flow.py")


def test_a_file_is_given_for_a_run_that_had_none(run):
    header = next(journal.FILE.records(run / "journal"))[0] | {"signatures": {}}
    write(run / "journal", journal.FILE, header | dict.fromkeys(["file", "file from run", "folder from file"]))
    with pytest.raises(FlowError, match="the flow is not the one that this run began with"):
        running.resume(run, file=HERE / "flow/version-1/flow.py")
    with pytest.raises(FlowError, match="is gone"):
        running.resume(run, file="x" * 300)


def test_a_report_of_text_that_is_not_unicode(run):
    with (run / "journal").open("ab") as file:
        file.writelines(frame([], [encode([["state", "lambda", "lambda", "\udc80", None]])]))
    assert cli.main(["report", str(run), "-o", str(run / "page.html")]) == 0
    assert r"\udc80" in (run / "page.html").read_text("utf-8")


def test_a_plan_that_ends_beyond_all_time(run):
    (run / "plan.json").write_text((run / "plan.json").read_text().replace('"end": 2.0', '"end": 1e308'))
    with pytest.raises(StorageError, match="is not a plan that synchro wrote"):
        Folder(run).read(run)


def test_a_status_is_only_advice(run):
    (run / "status.json").write_text(json.dumps({"state": "running", "host": "far", "pid": 1, "time": 10**400}))
    assert journal.engine_of(run) is None


@pytest.mark.parametrize("request_", [5, {"version": 1}, {"version": 1, "do": "open"}, {"version": 2, "do": "halt"}])
def test_a_request_never_reaches_the_engine(tmp_path, request_):
    (tmp_path / "requests").mkdir()
    (tmp_path / "requests/1.asked").write_text(json.dumps(request_))
    assert list(requests.take(tmp_path)) == []
    assert "does not know the request" in json.loads((tmp_path / "requests/1.answered").read_text())["error"]


@pytest.mark.parametrize("change", ["successes = 'x'", "seconds = 1e999", "failures = -1", "time = NULL", None])
def test_a_history_never_stops_a_run(tmp_path, monkeypatch, capfd, change):
    monkeypatch.setenv("SYNCHRO_HISTORY", str(path := tmp_path / "history"))
    history.record([("kind", "local", 1.0, True)])
    if change:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"UPDATE tallies SET {change}")
    else:
        path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE \xbbABLE"))
    assert history.read(["kind"]) == []
    assert "going on without the history" in capfd.readouterr().err


@pytest.mark.parametrize("line", ["cores = 0x" + "f" * 5000, "cores" + ".a" * 1600 + " = 1"], ids=["digits", "levels"])
def test_a_resource_that_cannot_be_quoted(tmp_path, line):
    (tmp_path / "r.toml").write_text(f"[a]\n{line}")
    with pytest.raises(PlanningError, match=r"r\.toml"):
        read_resources(tmp_path / "r.toml")


@pytest.mark.parametrize("line", ['{"state":5}', '{"state":"exited","status":{}}', "[" * 5000], ids=range(3))
def test_a_line_of_a_launcher_counts_as_torn(tmp_path, line):
    (tmp_path / "attempt").write_text(f'{{"version":1}}\n{line}\n')
    assert record.read(tmp_path) == {"version": 1}


def test_records_of_a_launcher_that_lack_a_key(tmp_path):
    record.create(tmp_path, record.ATTEMPT, processes.machine())
    (adopted := Adopted(Job(["true"], tmp_path))).advance()
    assert adopted.end["state"] == "unknown"
    assert "is damaged" in adopted.end["reason"]

    record.create(tmp_path, record.REQUEST, {"name": "a"})
    with pytest.raises(LaunchError, match="request is damaged"):
        Allocation(str(tmp_path), inherited=True)
    record.append(tmp_path, record.REQUEST, {"request": {"tasks": 1}})
    record.append(tmp_path, record.OUTBOX, {"state": "exited"})
    assert list(Allocation(str(tmp_path), inherited=True).ends()) == []


@pytest.mark.parametrize("change", [{"common": {"a": 1, "b": 2}}, {"port": 5.0}, {"version": "a key"}])
def test_a_file_of_keys(tmp_path, change):
    keys.save(path := tmp_path / "keys", keys.Secrets.at(path))
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(HubError, match="is not a hub's file of keys"):
        keys.load(path, keys.Secrets)


@pytest.mark.parametrize(
    "entry", [None, ["a", "running", 1, (), {}], ["", "failed", 1, (), {}], [None, "stop", None, b"\xc1"]]
)
def test_a_register(tmp_path, entry):
    with pytest.raises(HubError, match="members is damaged"):
        register.Register(write(tmp_path / "members", register.FILE, entry), afresh=False)


def test_a_hub_whose_field_has_changed_since_it_was_interrupted(tmp_path):
    entries = ["a", "running", 1, ("far", 7, 9), {}], ["b", "finished", 1, (), {"n": 0.5}]
    write(tmp_path / "hub.json.members", register.FILE, *entries)
    with pytest.raises(HubError, match=r'cannot take its members back, since b gave 0.5 for the field "n"'):
        Hub({"n": 0}, file=tmp_path / "hub.json").__enter__()
    assert len(list(register.FILE.records(tmp_path / "hub.json.members"))) == 2


def test_a_checkpoint_of_a_search(tmp_path):
    with pytest.raises(StorageError, match="saved is damaged"):
        checkpoint_file.read(write(tmp_path / "saved", checkpoint_file.FILE, [np.zeros(2), {}]), {})


@pytest.mark.parametrize("change", [{"done": 1.5}, {"pool_bound": {}}, {"facts": {}}, {"done": {}}, {"id": "x" * 300}])
def test_a_ledger(change):
    records = [each for each, _ in service.FILE.records(HERE / "balance/version-1.ledger")]
    records[0][1] |= change
    with pytest.raises(ValueError, match=r"damaged|not that of a search"):
        SearchLedger("one", {}, 1, print).restore(iter(records), 0)


@pytest.mark.parametrize(("header", "block"), [({}, (2, 2)), ({"shape": (2, 2), "step": 1}, (2, 3))])
def test_a_checkpoint_of_the_plate(tmp_path, header, block):
    strip = SimpleNamespace(shape=(2, 2), comm=SimpleNamespace(rank=0, bcast=lambda value: value))
    with pytest.raises(StorageError, match="plate is cut short, or damaged"):
        heat.resume(strip, write(tmp_path / "plate", heat.CHECKPOINT, header, np.zeros(block)))


def test_endless_targets_are_refused_at_the_first_wrong_one(tmp_path):
    with pytest.raises(ValueError, match="there is no member 2"):
        resolve(range(2**62), 2, {})
    with pytest.raises(TypeError, match="0 is not a member"):
        Hub({}, file=tmp_path / "hub.json").signal("stop", to=range(2**62))


def test_a_recording_whose_time_or_failure_is_of_another_type(tmp_path):
    header = next(format.records(HERE / "recording/version-1-hub.rec"))[0]
    path = write(tmp_path / "a.rec", format.FILE, header, [format.EVENTS, -1e300, []], [format.FAILURE, np.zeros(0)])
    assert recording.read(path).failure == "[]"
    with pytest.raises(StorageError, match="a time that never comes"):
        list(recording.read(path).turns())


def test_a_recording_with_endless_names(tmp_path):
    header = next(format.records(HERE / "recording/version-1-hub.rec"))[0]
    path = write(tmp_path / "a.rec", format.FILE, header, [format.NAMES, range(2**62)])
    with pytest.raises(StorageError, match="a record that synchro did not write"):
        _ = recording.read(path).names
    for key in ("names", "clocks", "predicates"):
        with pytest.raises(StorageError, match="are not a list"):
            recording.read(write(path, format.FILE, [format.HEADER, header[1] | {key: range(2**62)}]))
    with pytest.raises(StorageError, match="are not numbers"):
        recording.read(write(path, format.FILE, [format.HEADER, header[1] | {"clocks": [0, range(2**62)]}]))
