"""The decisions of `migration`, on simulated time, for a program whose true speed in each place is given."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import synchro
from synchro.fleet import FleetError, Place, migration
from synchro.flow.planning import Resource
from synchro.testing import Trial


class Row(dict):
    members, finished = ("p",), np.array([False])

    def has(self, field):
        return np.array([True])


def moves(policy, speed, resources, load=lambda place: 1.0, seconds=300, avoid=(), **options):
    """The places of a program that takes `speed(place, time)` steps a second."""
    fleet = synchro.Fleet(resources=resources)
    program = fleet.start("p", __file__, **{"checkpoint": "file"} | options)
    program.status, program.history, program.startup, program.avoid = "running", [Place("a", program.workers)], 2, avoid
    fleet.move = lambda name, *place: program.history.append(Place(*place))
    control, step = SimpleNamespace(fleet=fleet, memory={}), 0.0
    for time in range(seconds):
        step += speed(program.history[-1], time)
        state = Row(step=np.array([step]), load=np.array([load(program.history[-1])]))
        state.stamps = np.array([float(time)])
        policy(state, control)
    return [f"{resource}{workers}" for resource, workers in program.history]


ENDLESS = migration("step", math.inf)


def scaling(place, time):
    return place.workers


def test_it_takes_more_cores_only_if_it_may():
    assert moves(ENDLESS, scaling, {"a": 1, "b": 8, "c": 3}, max_workers=4) == ["a1", "b4"]
    assert moves(ENDLESS, scaling, {"a": 4}, max_workers=8) == ["a1", "a4"]
    assert moves(ENDLESS, scaling, {"a": 2, "b": 9}, max_workers=8, cores=2) == ["a1", "b4"]
    assert moves(ENDLESS, scaling, {"a": 1, "b": 8, "c": 3}, max_workers=4, avoid={"b"}) == ["a1", "c3"]
    assert moves(ENDLESS, scaling, {"a": 1, "b": 8}) == ["a1"]
    assert moves(ENDLESS, scaling, {"a": 1, "b": 8}, max_workers=4, checkpoint=None) == ["a1"]


def test_it_stays_when_the_move_would_not_pay():
    resources = [Resource("a", cores=1), Resource("b", speed=2)]
    # After the first window 10 s are left here. There it would take 5 s, and 4 s to move.
    assert moves(migration("step", 21), scaling, resources, seconds=20) == ["a1"]
    assert moves(migration("step", 21, cost=1), scaling, resources, seconds=20) == ["a1", "b1"]


def test_a_move_that_disappoints_is_undone_and_not_repeated():
    assert moves(ENDLESS, lambda place, _: 1 / place.workers, {"a": 1, "b": 4}, max_workers=4) == ["a1", "b4", "a1"]


@pytest.mark.parametrize("slowed", [0.3, 0])
def test_it_leaves_a_resource_that_has_become_slow(slowed):
    def speed(place, time):
        return slowed if place.resource == "a" and time > 100 else 1

    assert moves(ENDLESS, speed, {"a": 1, "b": 1}) == ["a1", "b1"]


def test_it_leaves_a_resource_that_was_loaded_from_the_start():
    def load(place):
        return 3.0 if place.resource == "a" else 1.0

    policy = migration("step", math.inf, load="load")
    assert moves(policy, lambda place, _: 1 / load(place), {"a": 1, "b": 1}, load) == ["a1", "b1"]


def test_noise_moves_nothing():
    noise = np.random.default_rng(5)
    assert moves(ENDLESS, lambda *_: noise.uniform(0.6, 1.4), {"a": 1, "b": 1}, seconds=3000) == ["a1"]


def test_it_needs_a_fleet():
    with pytest.raises(FleetError, match=r"give it to a synchro\.Fleet"):
        Trial(1, {"remaining": 0}, migration()).report(0, remaining=5)
