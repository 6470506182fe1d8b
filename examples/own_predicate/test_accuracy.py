"""Tests the predicate without MPI. Run it with `pytest`."""

import accuracy

from synchro.testing import Signal, Trial

STATE = {"hits": 0, "samples": 0}


def test_the_samples_of_all_members_count_together():
    trial = Trial(2, STATE, accuracy)
    assert trial.report(0, hits=3_000_000, samples=4_000_000) == []
    assert trial.report(1, hits=3_000_000, samples=4_000_000) == [Signal("enough", 0.75, to=(0, 1))]


def test_a_few_samples_that_all_hit_are_not_enough():
    assert Trial(2, STATE, accuracy).report(0, hits=10, samples=10) == []


def test_it_signals_once():
    trial = Trial(1, STATE, accuracy)
    trial.report(0, hits=6_000_000, samples=8_000_000)
    trial.report(0, hits=7_000_000, samples=9_000_000)
    assert [signal.data for signal in trial.signals] == [0.75]
