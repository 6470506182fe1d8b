"""Each ready-made predicate, in short stories."""

import math

import numpy as np
import pytest

from synchro import predicates as ready
from synchro.testing import Signal, Trial

BOTH = (0, 1)


@pytest.mark.parametrize(
    ("initial", "predicate"),
    [
        (True, ready.all_of("x", "s")),
        (True, ready.any_of("x", "s")),
        (True, ready.quorum("x", "s")),
        (None, ready.any_of("x", "s", test=lambda x: x > 0)),
        (0.0, ready.converged("x")),
        (True, ready.terminated("x", "other", "other")),
        (0.0, ready.best_value("x")),
        (math.nan, ready.diverged("x")),
        (0, ready.invariant(lambda state: False, "x")),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_initial_value_is_not_a_report(initial, predicate):
    trial = Trial(2, {"x": initial, "other": 0}, predicate)
    trial.step({"other": 1}, {"other": 1})
    trial.finish(0)
    trial.step()
    assert trial.signals == []


@pytest.mark.parametrize("predicate", [ready.imbalance("x"), ready.straggler("x", 1)])
def test_nobody_is_compared_with_an_initial_value_or_nan(predicate):
    trial = Trial(3, {"x": 0.0}, predicate)
    assert trial.report(0, x=100.0) + trial.report(1, x=math.nan) == []
    assert len(trial.report(2, x=0.0)) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: ready.quorum("x", "s", 0),
        lambda: ready.quorum("x", "s", 1.0),
        lambda: ready.converged(below=0),
        lambda: ready.converged(below=math.nan),
        lambda: ready.converged(steps=0),
        lambda: ready.converged(steps=1.5),
        lambda: ready.best_value(sense="least"),
        lambda: ready.diverged(above=math.nan),
        lambda: ready.stalled(0),
        lambda: ready.imbalance(ratio=0.5),
        lambda: ready.straggler("x", -1),
        lambda: ready.time_budget(0),
        lambda: ready.time_budget(10, margin=10),
    ],
)
def test_parameters_that_cannot_work_are_refused(make):
    with pytest.raises(ValueError, match=r"needs|give|sense"):
        make()


def test_convergence_does_not_mix_steps():
    trial = Trial(2, {"residual": math.inf}, ready.converged(below=1))
    assert trial.step({"residual": 5.0}, {"residual": 0.0}) == []
    assert trial.step({"residual": 0.0}, {"residual": -5.0}) == []  # in between, both were 0
    assert trial.step({"residual": 0.0}, {"residual": math.nan}) == []
    assert trial.step({"residual": 0.0}, {"residual": -0.5}) == [Signal("stop", 4, BOTH)]
    assert trial.step() == []


def test_a_member_that_leaves_without_the_field_is_excused():
    trial = Trial(2, {"residual": np.ones(2)}, ready.converged(below=1))
    trial.finish(0)
    assert trial.step({"residual": [0.0, 2.0]}) == []
    assert trial.step({"residual": [0.0, 0.5]}) == [Signal("stop", 2, BOTH)]


@pytest.mark.parametrize(("members", "needed", "least"), [(100, 0.29, 30), (3, 1 / 3, 2), (4, np.int64(2), 2)])
def test_the_size_of_a_quorum(members, needed, least):
    trial = Trial(members, {"x": False}, ready.quorum("x", "s", needed))
    assert [count + 1 for count in range(members) if trial.report(count, x=True)] == [least]


def test_a_quorum_larger_than_its_region_is_an_error():
    with pytest.raises(ValueError, match="never be met by 2"):
        Trial(2, {"x": False}, ready.quorum("x", "s", 3)).report(0, x=True)


def test_a_test_sees_reported_values_only_and_must_judge_each():
    trial = Trial(2, {"x": None}, ready.all_of("x", "s", lambda x: x > 1, data=lambda state: sum(state["x"])))
    assert trial.report(0, x=2) + trial.report(1, x=3) == [Signal("s", 5, BOTH)]
    with pytest.raises(ValueError, match="each element"):
        Trial(2, {"x": 0}, ready.all_of("x", "s", lambda x: x.sum() > 1)).report(0, x=2)


def test_when_signals_as_its_watch_turns_true_and_not_as_it_stays_so():
    predicate = ready.when(lambda changes: changes.count(changes["x"]), "s", lambda state: state["x"].sum())
    trial = Trial(2, {"x": False}, predicate)
    assert trial.report(0, x=True) + trial.report(1, x=True) == [Signal("s", 1, BOTH)]


def test_termination_waits_for_a_message_in_flight():
    trial = Trial(2, {"idle": False, "sent": 0, "received": 0}, ready.terminated())
    assert trial.report(0, sent=1, idle=True) + trial.report(1, idle=True) == []
    assert trial.report(1, received=1, idle=False) == []
    assert trial.report(1, idle=True) == [Signal("done", None, BOTH)]


@pytest.mark.parametrize(
    ("initial", "reports", "sent"),
    [
        (0.0, [math.inf, math.nan, 3.0, 3.0, 4.0, -1.0], [3.0, -1.0]),
        (0, [2**62 + 1, 2**62], [2**62 + 1, 2**62]),
        (None, [None, 10**30, 10**30 - 1], [10**30, 10**30 - 1]),
        (None, [(5, [1, 2]), (7, [2]), (4, [3, 1])], [(5, [1, 2]), (4, [3, 1])]),
    ],
)
def test_best_values_are_exact(initial, reports, sent):
    trial = Trial(2, {"best": initial}, ready.best_value())
    for index, value in enumerate(reports):
        trial.report(index % 2, best=value)
    assert repr([signal.data for signal in trial.signals]) == repr(sent)


@pytest.mark.parametrize("predicate", [ready.best_value("x"), ready.imbalance("x"), ready.straggler("x", 1)])
def test_arrays_cannot_be_compared(predicate):
    with pytest.raises(ValueError, match='"x" holds an array'):
        Trial(2, {"x": np.zeros(3)}, predicate).report(0, x=np.ones(3))


def test_imbalance_waits_for_its_signal_to_be_handled():
    trial = Trial(2, {"load": 0}, ready.imbalance())
    assert trial.report(0, load=1) + trial.report(1, load=10) == [Signal("give", {"to": 0, "amount": 4}, (1,))]
    assert trial.report(1, load=6) + trial.report(0, load=5) + trial.handle() == []
    assert trial.report(1, load=0) == [Signal("give", {"to": 1, "amount": 2}, (0,))]


def test_imbalance_never_asks_for_nothing_or_names_a_member_that_left():
    trial = Trial(3, {"load": 0}, ready.imbalance(gap=0))
    assert trial.report(0, load=0) + trial.report(1, load=1) + trial.finish(0) == []
    assert trial.report(2, load=9) == [Signal("give", {"to": 1, "amount": 4}, (2,))]


def test_one_of_two_members_can_be_a_straggler():
    trial = Trial(2, {"done": 0}, ready.straggler("done", behind=5))
    assert trial.report(0, done=0) + trial.report(1, done=5) == []
    assert trial.report(1, done=6) + trial.report(1, done=7) == [Signal("straggler", [0], BOTH)]


def test_a_stall_is_named_once_each_time():
    trial = Trial(4, {"x": 0}, ready.stalled(10).using(region=[1, 2, 3]))
    trial.finish(3)

    def pass_time(seconds):
        return [each for _ in range(seconds) for each in trial.report(1, x=0) + trial.sleep(1)]

    assert pass_time(9) == []
    assert pass_time(30) == [Signal("stalled", [2], (1, 2, 3))]
    assert trial.report(2, x=0) + pass_time(9) == []
    assert pass_time(3) == [Signal("stalled", [2], (1, 2, 3))]


def test_a_synchronizer_that_was_held_up_blames_nobody():
    trial = Trial(2, {"x": 0}, ready.stalled(10))
    with trial.together() as signals:
        trial.sleep(60)
    assert signals == []


def test_a_trial_refuses_what_no_program_can_do():
    trial = Trial(2, {"x": 0}, ready.any_of("x", "s"))
    trial.finish(0)
    with pytest.raises(ValueError, match="member 0 has finished"):
        trial.report(0, x=1)
    with pytest.raises(ValueError, match=r"members \[1\], not 2"):
        trial.step({"x": 1}, {"x": 1})
    with pytest.raises(TypeError, match="holds an int"):
        trial.report(1, x=0.5)
