"""The bounds on another clock hold the true time, keep the order of stamps, and survive a faulty clock."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest

from synchro.core.clocks import QUIET_PERIOD, ClockBounds, quiet_period
from synchro.core.events import MILLISECOND, SECOND


def history(random, length=60):
    """(true time, stamp) pairs of a clock whose rate keeps changing within 244 parts in a million."""
    time, shown = 0, Fraction(random.randrange(-(10**17), 10**17))
    rates = random.choice([[244], [-244], range(-244, 245)])
    for _ in range(length):
        gap = int(10 ** random.uniform(1, 10))
        time += gap
        shown += gap * (1 + Fraction(random.choice(rates), 10**6))
        yield time, shown.__floor__()


def read(bounds, random, time, stamp):
    before, after = (random.choice([0, int(10 ** random.uniform(0, 8))]) for _ in range(2))
    return bounds.add(stamp, time - before, time + after)


def mapped(bounds, stamps):
    early, errors = np.array(stamps), np.zeros(len(stamps), np.int64)
    bounds.map(early, errors)
    return list(zip(early.tolist(), (early + errors).tolist(), strict=True))


def exercise(random, moments):
    """Takes readings and maps stamps in a jumbled order. Gives the bounds, the intervals and the verdicts."""
    bounds, given, verdicts = ClockBounds(), {}, []
    jumbled = sorted(enumerate(moments), key=lambda pair: pair[0] + random.uniform(0, 6))
    for _, (time, stamp) in jumbled:
        if not bounds.readings or random.random() < 0.4:
            verdicts.append(read(bounds, random, time, stamp))
        else:
            given[stamp] = bounds.interval(stamp)
    return bounds, given, verdicts


def test_intervals_hold_the_true_time_and_a_sound_clock_is_never_blamed():
    for seed in range(300):
        random = Random(seed)
        moments = list(history(random))
        bounds, _, verdicts = exercise(random, moments)
        assert all(verdicts)
        for time, stamp in moments:
            assert bounds.cap(stamp, time)
            early, late = bounds.interval(stamp)
            assert early <= time <= late


@pytest.mark.parametrize("faulty", [False, True])
def test_the_map_keeps_order_never_revises_and_is_the_same_for_arrays(faulty):
    blamed = 0
    for seed in range(200):
        random = Random(seed)
        moments = [(time + faulty * random.randrange(SECOND), stamp) for time, stamp in history(random)]
        bounds, given, verdicts = exercise(random, moments)
        blamed += not all(verdicts)
        stamps = [stamp for _, stamp in moments]
        intervals = mapped(bounds, stamps)
        assert intervals == [bounds.interval(stamp) for stamp in stamps]
        assert intervals == [mapped(bounds, [stamp])[0] for stamp in stamps]
        assert given.items() <= dict(zip(stamps, intervals, strict=True)).items()
        assert [early for early, _ in intervals] == sorted(early for early, _ in intervals)
        assert all(early <= late for early, late in intervals)
        bounds.forget_before(stamps[30])
        assert mapped(bounds, stamps[30:]) == intervals[30:]
    assert bool(blamed) == faulty


def test_the_error_is_half_the_best_round_trip_and_grows_only_by_drift():
    bounds = ClockBounds()
    for time, trip in [(0, 900_000), (MILLISECOND, 40_000), (2 * MILLISECOND, 700_000)]:
        bounds.add(time + 5 * SECOND, time - trip // 2, time + trip // 2)
    for duration in (0, SECOND):
        offset, error = bounds.outlook(duration)
        assert offset == -5 * SECOND
        assert error == pytest.approx(20_000 + 244e-6 * (MILLISECOND + duration), rel=1e-3)


@pytest.mark.parametrize("jump", [3600 * SECOND, 50 * MILLISECOND, -SECOND // 2])
def test_one_jump_is_blamed_once_and_then_forgotten(jump):
    bounds, verdicts = ClockBounds(), []
    for time in range(0, 10 * SECOND, SECOND):
        stamp = time + jump * (time >= 3 * SECOND)
        verdicts.append(bounds.add(stamp, time - 1000, time + 1000))
        early, late = bounds.interval(stamp + 5000)
        assert early <= time + 5000 <= late <= early + 2100
    assert verdicts.count(False) == 1


def test_a_stamp_from_the_future_is_not_placed_there():
    bounds = ClockBounds()
    bounds.add(0, 0, 1000)
    assert not bounds.cap(3600 * SECOND, latest=SECOND)
    assert bounds.interval(3600 * SECOND) == pytest.approx((0, SECOND), abs=10)


def test_quiet_periods_divide_each_other_and_dwarf_their_windows():
    random = Random(0)
    for width in [0, *(int(10 ** random.uniform(0, 10)) for _ in range(500))]:
        multiple, rest = divmod(quiet_period(width), QUIET_PERIOD)
        assert (multiple.bit_count(), rest) == (1, 0)
        assert 64 * width < quiet_period(width) <= max(QUIET_PERIOD, 128 * width)
