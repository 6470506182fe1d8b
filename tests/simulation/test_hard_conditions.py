"""Faulty clocks, starvation and crowds: the synchronizer says so or copes, and its work stays bounded."""

from dataclasses import replace

import pytest
from oracle import Oracle
from schedules import MICROSECOND, MILLISECOND, SECOND, Action, Clock, Stall, steady
from simulator import Reading
from trial import Trial

from synchro.core import backlog
from synchro.core.confirmations import ASK_AHEAD, ASK_EVERY
from synchro.core.events import Confirmed, Report
from synchro.core.synchronizer import Synchronizer

FAULT_AT = 300 * MILLISECOND


def consistent_calls(trial):
    return trial.calls[trial.schedule.views[0]]


@pytest.mark.parametrize(
    ("clock", "stalls"),
    [
        (Clock(drift=3e-3), []),
        (Clock(drift=-3e-3), []),
        (Clock(jump=3600 * SECOND, jump_at=FAULT_AT), []),
        (Clock(jump=5 * MILLISECOND, jump_at=FAULT_AT), []),
        (Clock(jump=-50 * MILLISECOND, jump_at=FAULT_AT), [Stall(1, 240 * MILLISECOND, 70 * MILLISECOND)]),
    ],
    ids=["fast", "slow", "an hour ahead", "a little ahead", "stopped with its member"],
)
def test_a_faulty_clock_is_named_and_then_states_are_right_again(clock, stalls):
    schedule = steady([0, 1, 2], 5 * MILLISECOND, SECOND, 20 * MICROSECOND)
    trial = Trial(replace(schedule, clocks=[Clock(), clock, Clock(offset=77)], stalls=stalls))
    notices = trial.run.notices
    assert 1 <= len(notices) <= 3
    assert all("the clock of rank 1" in text and time < 450 * MILLISECOND for time, text in notices)
    oracle, recovered = Oracle(trial.run, trial.bounds), 500 * MILLISECOND
    for deed, (early, late) in zip(oracle.arrived, trial.bounds, strict=True):
        assert deed.time < recovered or early <= deed.time <= late < early + MILLISECOND
    calls = [call for call in consistent_calls(trial) if call.time > recovered]
    assert all(began < ended for began, ended in (oracle.lifetime((0, 1, 2), call) for call in calls))
    assert len(calls) > 0.8 * sum(deed.time > recovered for deed in oracle.arrived)


@pytest.mark.parametrize("obeys_quiet", [False, True])
def test_a_starved_predicate_is_named_and_quiet_windows_feed_it(obeys_quiet):
    schedule = steady([1, 2], 8 * MILLISECOND, 7 * SECOND, delay=10 * MILLISECOND)
    trial = Trial(replace(schedule, obeys_quiet=obeys_quiet))
    fed = [call for call in consistent_calls(trial) if SECOND < call.time < 6 * SECOND]
    notices = [text.partition(":")[0] for _, text in trial.run.notices]
    starved = ["no state has been certain for 5 s, so note is not being called"]
    assert (bool(fed), notices) == (obeys_quiet, [] if obeys_quiet else starved)


def test_a_long_run_on_many_clocks_keeps_every_promise():
    Trial(steady([0, 1, 1, 2, 3], 20 * MILLISECOND, 3 * SECOND, 50 * MICROSECOND)).judge()


def questions(run):
    return sum(isinstance(each, Reading) and each.asked >= run.began for each in run.heard)


def test_a_crowd_is_not_asked_all_over_for_every_report():
    trial = Trial(steady([0] * 64, 10 * MILLISECOND, 30 * MILLISECOND, 5 * MICROSECOND))
    trial.judge()
    assert questions(trial.run) <= trial.run.now // ASK_EVERY + ASK_AHEAD + 2 * 64


def test_a_near_member_is_not_pestered_until_an_uncertain_row_has_ended():
    schedule = steady([1, 1], MILLISECOND, 0, delay=MILLISECOND)
    # Only the far member has read the clock when the near one reports, so its row ends in the future.
    trial = Trial(replace(schedule, scripts=[[], [Action(0, "report")]], delays=[(10, MILLISECOND), (10, 10)]))
    trial.judge()
    assert questions(trial.run) < 2 * ASK_AHEAD


def noting(members):
    seen = []
    return Synchronizer(members, {"x": 0}, [lambda state, control: seen.append(state["x"].tolist())]), seen


def test_states_from_before_a_member_fell_silent_do_not_wait_for_it():
    sync, seen = noting(2)
    sync.handle(Report(0, 10, {"x": 1}), Report(0, 30, {"x": 2}), now=30)
    sync.handle(Confirmed(1, 20), now=40)
    sync.handle(now=sync.deadline)
    assert seen == [[1, 0]]


def test_rows_of_one_member_with_equal_stamps_keep_their_order_on_the_shelf(monkeypatch):
    monkeypatch.setattr(backlog, "MEMORY_LIMIT", 0)
    sync, seen = noting(2)
    for x, time in enumerate([10, 20, 20, 20, 30, 30, 40]):
        sync.handle(Report(0, time, {"x": x}))
    sync.handle(Confirmed(1, 50))
    assert seen == [[0, 0], [3, 0], [5, 0], [6, 0]]
