"""On random histories, however batched, a ready-made predicate decides as a plain one does."""

import math
import random
from itertools import pairwise

import pytest

from synchro import predicate
from synchro import predicates as ready
from synchro.testing import Trial

SEEDS = range(40)
# Every initial value would meet a condition, if it were taken for a report.
STATE = {"flag": True, "x": 0.0, "wild": math.nan, "sent": 7, "received": 3, "load": 0}
CHOICES = {
    "flag": [True, True, False],
    "x": [0.1, -0.2, 0.3, 0.4, -0.1, 0.2, 4.0, math.nan],
    "wild": [1.0, 2.0, -3.0, 1.0, 50.0, math.nan, -math.inf],
    "sent": [0, 0, 1],
    "received": [0, 0, 1],
    "load": range(30),
}


def play(seed, subject, largest_batch):
    chance, batches = random.Random(seed), random.Random(seed)
    size = chance.randint(1, 5)
    region = chance.sample(range(size), chance.randint(1, size))
    trial, active, left = Trial(size, STATE, subject.using(region=region)), list(range(size)), 80
    while left:
        count = min(left, batches.randint(1, largest_batch))
        left -= count
        with trial.together():
            for _ in range(count):
                draw, member = chance.random(), chance.choice(active)
                if draw < 0.02 and len(active) > 1:
                    active.remove(member)
                    trial.finish(member)
                elif draw < 0.3:
                    trial.step()
                else:
                    names = chance.sample(sorted(CHOICES), 2)
                    trial.report(member, **{name: chance.choice(CHOICES[name]) for name in names})
    return trial.signals


def reported(state, field):
    rows = zip(state.members, state[field].tolist(), state.has(field), strict=True)
    return {member: value for member, value, given in rows if given}


def gone(state):
    return set(state.members[state.finished])


def everyone(state, field, test):
    values = reported(state, field)
    return values and all(map(test, values.values())) and values.keys() | gone(state) == set(state.members)


def on_turning_true(condition, on="consistent", data=lambda state: None, times=1):
    @predicate(on=on)
    def plain(state, control):
        control.memory["streak"] = control.memory.get("streak", 0) + 1 if condition(state) else 0
        if control.memory["streak"] == times:
            control.signal("s", data(state))

    return plain


def converged(steps):
    return on_turning_true(
        lambda state: everyone(state, "x", lambda x: abs(x) < 1), "step", lambda state: state.step, steps
    )


def flags(state):
    return sum(reported(state, "flag").values())


def terminated(state):
    idle = {member for member, flag in reported(state, "flag").items() if flag}
    sent, received = (sum(reported(state, field).values()) for field in ("sent", "received"))
    return idle | gone(state) == set(state.members) and sent == received


def wild(state):
    return [member for member, value in reported(state, "wild").items() if not abs(value) < 10]


def broken(state):
    values = reported(state, "sent")
    return len(values) == len(state.members) and sum(values.values()) > 0


PAIRS = {
    "all_of": (ready.all_of("flag", "s"), on_turning_true(lambda state: everyone(state, "flag", bool))),
    "any_of": (ready.any_of("flag", "s"), on_turning_true(flags, "observed")),
    "quorum": (
        ready.quorum("flag", "s"),
        on_turning_true(lambda state: 2 * flags(state) > len(state.members)),
    ),
    "converged": (ready.converged("x", 1, "s"), converged(1)),
    "converged for 3 steps": (ready.converged("x", 1, "s", steps=3), converged(3)),
    "terminated": (ready.terminated("flag", signal="s"), on_turning_true(terminated)),
    "diverged": (ready.diverged("wild", 10, "s"), on_turning_true(wild, "observed", wild)),
    "invariant": (
        ready.invariant(lambda state: not state["sent"].sum(), "sent", "s"),
        on_turning_true(broken),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_same_signals(name):
    subject, reference = PAIRS[name]
    count = 0
    for seed in SEEDS:
        expected = play(seed, reference, 1)
        count += len(expected)
        for largest_batch in (1, 6, 1000):
            assert play(seed, subject, largest_batch) == expected, (seed, largest_batch)
    assert count > len(SEEDS) / 2


@pytest.mark.parametrize("better", [min, max])
def test_best_value_only_improves_and_ends_at_the_best(better):
    @predicate(on="observed")
    def plain(state, control):
        if values := [*reported(state, "load").values(), *control.memory.values()]:
            control.memory["best"] = better(values)
            control.signal("bound", better(values))

    subject = ready.best_value("load", better.__name__)
    for seed in SEEDS:
        expected = play(seed, plain, 1)
        assert play(seed, subject, 1) == expected
        for largest_batch in (6, 1000):
            signals = play(seed, subject, largest_batch)
            assert signals[-1:] == expected[-1:]
            assert all(expected.index(old) < expected.index(new) for old, new in pairwise(signals))


@predicate(latest=True)
def plain_straggler(state, control):
    progress = reported(state, "load")
    ordered = sorted(progress.values())
    late = [each for each, value in progress.items() if value < ordered[len(ordered) // 2] - 8]
    if late := [each for each in late if each not in gone(state)]:
        control.signal("straggler", late)


@predicate(latest=True)
def plain_imbalance(state, control):
    if loads := {each: load for each, load in reported(state, "load").items() if each not in gone(state)}:
        giver, taker = max(loads, key=loads.get), min(loads, key=loads.get)
        if loads[giver] >= max(2 * loads[taker], loads[taker] + 2):
            control.signal("give", {"to": taker, "amount": (loads[giver] - loads[taker]) // 2}, to=giver)


@pytest.mark.parametrize(
    ("subject", "reference"),
    [(ready.straggler("load", 8), plain_straggler), (ready.imbalance().using(settle=False), plain_imbalance)],
)
def test_comparisons_of_the_newest_state(subject, reference):
    count = 0
    for seed in SEEDS:
        for largest_batch in (1, 6):
            expected = play(seed, reference, largest_batch)
            count += len(expected)
            assert play(seed, subject, largest_batch) == expected, (seed, largest_batch)
    assert count > len(SEEDS)
