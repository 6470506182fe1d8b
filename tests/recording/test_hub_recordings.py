"""A hub's recording reads and replays, with members that join, fail and come back."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hubs import serving
from jobs import DEADLINE, SYNCHRO, until
from recorded import hub_predicates, random_hub, telling

import synchro
from synchro import recording
from synchro.core.errors import SynchroError
from synchro.hub import Member, send_signal
from synchro.recording import format, writer
from synchro.recording.follower import Follower
from synchro.recording.scan import Sent, scan, state_after

SAMPLE = Path(__file__).with_name("version-1-hub.rec")
PREDICATES = """
from synchro import predicates
bound, alarm = predicates.best_value(), predicates.member_failed("alarm")
"""


def test_a_real_hub(mpi):
    (mpi.folder / "rules.py").write_text(PREDICATES)
    (mpi.folder / "new.py").write_text(
        "import synchro\n"
        "@synchro.predicate(region=['first', 'second'], once=True)\n"
        "def both(state, control):\n"
        "    if state.reported.all():\n"
        "        control.signal('both', state['best'].tolist())\n"
    )
    with (
        serving(mpi.folder, {"best": 1e9}, mpi.folder / "rules.py", record=mpi.folder / "record") as hub,
        Member("first", hub.file) as first,
    ):
        first.report(best=9.0)
        assert first.wait("bound", DEADLINE) == 9
        with suppress(ZeroDivisionError), Member("second", hub.file) as second:
            second.report(best=7.0)
            assert first.wait("bound", DEADLINE) == 7
            second.report(best=7.5)
            raise ZeroDivisionError
        assert first.wait("alarm", DEADLINE) == ["second"]
        with Member("second", hub.file) as second:
            second.report(best=5.0)
            assert first.wait("bound", DEADLINE) == 5
        until(lambda: hub.status["second"] == "finished")
        send_signal(hub.file, "enough", to="first")
        first.wait("enough", DEADLINE)

    def replayed(*options):
        rows = json.loads(mpi.command(*SYNCHRO, "replay", "record", "--json", *options).finish().stdout)
        return [(each["name"], each["data"], each["to"]) for each in rows]

    both = ["first", "second"]
    sent = [("bound", 9, ["first"]), ("bound", 7, both), ("alarm", ["second"], both), ("bound", 5, both)]
    assert replayed() == [*sent, ("enough", None, ["first"])]
    assert replayed("--predicates", "rules.py") == sent
    assert replayed("--predicates", "new.py") == [("both", [9, 7], both)]
    assert "from outside: enough to member first" in mpi.command(*SYNCHRO, "replay", "record").finish().stdout


@pytest.mark.parametrize("seed", range(20))
def test_random_comings_and_goings(tmp_path, seed):
    path, reports = random_hub(tmp_path, seed)
    run = recording.read(path)
    assert [run.names[each] for each in run.reports.member] == [name for name, _, _ in reports]
    assert run.reports["n"].tolist() == [n for _, _, n in reports]
    for (_, truth, _), earliest, error in zip(reports, run.reports.time, run.reports.error, strict=True):
        assert earliest - 1e-9 <= truth <= earliest + error + 1e-9
    assert {each.predicate for each in run.signals} == {each.name for each in hub_predicates()}
    assert list(recording.replay(run, hub_predicates())) == run.signals


@pytest.mark.parametrize("seed", range(20))
def test_a_new_consistent_predicate_sees_every_report_in_order(tmp_path, seed):
    """The run asked for no confirmations, and its reports are far apart beside the clocks' error."""
    path, reports = random_hub(tmp_path, seed, predicates=[])
    newest = [max(each.data[1]) for each in recording.replay(recording.read(path), telling("consistent"))]
    assert [n for n in dict.fromkeys(newest) if n] == [n for _, _, n in reports]


def test_a_region_of_members_that_never_came():
    with pytest.raises(SynchroError, match='had no member "z"'):
        list(recording.replay(recording.read(SAMPLE), synchro.predicate(region=["z"])(lambda state, control: None)))


@pytest.mark.parametrize("seed", range(5))
def test_skipping_to_a_tally_gives_what_reading_everything_gives(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(writer, "TALLY_EVERY", 500)
    followers = []

    def compare(made):
        made.recorder.flush()
        late = Follower(recording.read(made.path))
        if not followers:
            followers.append(Follower(recording.read(made.path)))
            del followers[0].recording.header["marker"]
        for each in (late, followers[0]):
            each.catch_up()
        assert late.tally.dump() == followers[0].tally.dump()
        assert late.status == "running"

    path, reports = random_hub(tmp_path, seed, 150, each_turn=compare)
    assert sum(record[0] == format.TALLY for record, _, _ in format.records(path)) > 1
    assert sum(member.reports for member in followers[0].tally.members) == len(reports)


def test_the_stored_sample():
    run = recording.read(SAMPLE)
    kinds = {record[0] for record, _, _ in format.records(SAMPLE)}
    assert {format.STATE, format.TALLY, format.NAMES} < kinds
    assert (run.names, run.complete) == (["a", "b", "c", "d"], True)
    assert run.reports["n"].tolist() == [6, 10, 11, 12, 13, 14]
    assert list(recording.replay(run, telling("observed"))) == run.signals
    follower = Follower(run)
    follower.catch_up()
    assert sum(member.reports for member in follower.tally.members) == len(run.reports)
    states = [state_after(run, each.end) for each in scan(follower) if isinstance(each, Sent)]
    assert [state["n"].tolist() for state in states] == [each.data[1] for each in run.signals]
