"""The oracle accepts the real synchronizer on random schedules, and rejects it once a bug is planted."""

import numpy as np
import pytest
from oracle import Violation
from trial import judge_all

from synchro.core import backlog, clocks
from synchro.core.backlog import Backlog
from synchro.core.builders import Consistent, Observed, Steps
from synchro.core.clocks import ClockBounds
from synchro.core.confirmations import Confirmations
from synchro.core.events import NEVER
from synchro.core.state import Changes
from synchro.core.view import View


def test_random_schedules_keep_every_promise():
    counts = judge_all(range(1500))
    # Each kind of check, and each kind of trouble, came up often.
    assert len(counts) == 12
    assert min(counts.values()) >= 40, counts


def around(owner, name, change):
    """A bug that puts `change(original, *arguments)` in place of a method."""
    original = getattr(owner, name)
    return owner, name, lambda *arguments: change(original, *arguments)


def forget_errors(original, self, stamps, errors):
    original(self, stamps, errors)
    errors[:] = 0


def forget_overlap(original, self, *arguments):
    self._overlap = 0
    return original(self, *arguments)


def skip_shelves(original, self, horizon):
    return ((rows, keys, horizon) for rows, keys, _ in original(self, horizon))


def skip_missed(original, self, *arguments):
    original(self, *arguments)
    self.missed = 0


def reverse_arrivals(original, self):
    self._parts.reverse()
    original(self)


def skip_a_step(original, self, member, rows, bulk_size):
    original(self, member, rows, bulk_size)
    self._reached[member] += 1


BUGS = {
    "the sweep ignores errors": (
        (Consistent, "_reach", lambda self, rows, times, count, clocks: np.arange(count)),
        {"never existed"},
    ),
    "errors are left out": (around(ClockBounds, "map", forget_errors), {"never existed", "dishonest bounds"}),
    "drift is ignored": ((clocks, "DRIFT_SHIFT", 60), {"dishonest bounds", "false alarm"}),
    "drift is halved": ((clocks, "DRIFT_SHIFT", 13), {"dishonest bounds", "false alarm"}),
    "drift is doubled": ((clocks, "DRIFT_SHIFT", 11), {"needlessly wide bounds"}),
    "delays are taken to be symmetric": (
        around(ClockBounds, "add", lambda add, self, stamp, a, b: add(self, stamp, *[(a + b) // 2] * 2)),
        {"never existed", "missed", "dishonest bounds", "false alarm"},
    ),
    "states are released before confirmation": (
        around(Consistent, "advance", lambda advance, self: (self._sweep(NEVER), advance(self))),
        {"never existed"},
    ),
    "a confirmation counts for a little more than it says": (
        around(Consistent, "confirm", lambda confirm, self, who, time: confirm(self, who, time + 20_000)),
        {"never existed"},
    ),
    "a sweep forgets the last one's errors": (
        around(Consistent, "_reach", forget_overlap),
        {"never existed"},
    ),
    "equal stamps are taken to be in order": (
        around(
            Consistent,
            "_cuts",
            lambda cuts, self, rows, times, count: (
                np.arange(count) if self._clocks is None else cuts(self, rows, times, count)
            ),
        ),
        {"never existed"},
    ),
    "a shared clock is taken for several": (
        around(
            Consistent,
            "_reach",
            lambda reach, self, rows, times, count, numbers: reach(self, rows, times, count, np.arange(len(numbers))),
        ),
        {"missed"},
    ),
    "a state is skipped": (around(Consistent, "_cuts", lambda cuts, *rest: cuts(*rest)[-1:]), {"missed"}),
    "a state is given twice": (
        around(Consistent, "_cuts", lambda cuts, *rest: cuts(*rest).repeat(2)),
        {"out of order"},
    ),
    "quiet members are never asked": (
        (Confirmations, "after", lambda self, now, answered: None),
        {"held until the end", "late"},
    ),
    "missed states are not counted": (around(View, "advance", skip_missed), {"wrong counts"}),
    "arrivals are reversed": (around(Observed, "advance", reverse_arrivals), {"wrong observed states"}),
    "a step is released early": (around(Steps, "add", skip_a_step), {"wrong step states"}),
    "a count forgets earlier changes": (
        (Changes, "_replacements", lambda self: self._slots),
        {"wrong watch"},
    ),
}


def rule_broken_by(patch, monkeypatch):
    monkeypatch.setattr(*patch)
    with pytest.raises(Violation) as caught:
        judge_all(range(1500))
    return caught.value.rule


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, name):
    patch, rules = BUGS[name]
    assert rule_broken_by(patch, monkeypatch) in rules


@pytest.mark.parametrize(
    ("blocks", "rules"), [(1, {"never existed", "wrong step states"}), (backlog.BLOCKS, {"out of order"})]
)
def test_shelved_rows_that_are_overtaken_are_caught(monkeypatch, blocks, rules):
    monkeypatch.setattr(backlog, "BLOCKS", blocks)
    assert rule_broken_by(around(Backlog, "runs", skip_shelves), monkeypatch) in rules
