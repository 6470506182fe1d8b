import numpy as np
import pytest

from synchro.apps import knapsack
from synchro.apps.knapsack import problem as module
from synchro.apps.knapsack.items import Items
from synchro.apps.knapsack.problem import Knapsack

# Profits and weights, from one draw of weights.
KINDS = {
    "uncorrelated": lambda rng, w: (rng.permutation(w), w),
    "strongly correlated": lambda rng, w: (w + 10, w),
    "inverse strongly correlated": lambda rng, w: (w, w + 10),
    "subset sum": lambda rng, w: (w, w),
    "common factors": lambda rng, w: (3 * (w // 3 + 1), 2 * w),
    "similar weights": lambda rng, w: (w, 1000 + rng.permutation(w) // 10),
    "zero and negative": lambda rng, w: (rng.integers(-2, 5, len(w)), w % 4),
    "ratios that floats confuse": lambda rng, w: (
        w * 5 * 10**11,
        w * 5 * 10**14 + rng.integers(0, 3, len(w)),
    ),
}


def random_instance(kind, rng, n):
    profits, weights = KINDS[kind](rng, rng.integers(1, 101, n))
    # Near the weight of some selection, where one unit decides what fits.
    capacity = max(int(weights[rng.random(n) < rng.random()].sum() + rng.integers(-2, 3)), 0)
    return knapsack.Instance(kind, tuple(profits.tolist()), tuple(weights.tolist()), capacity)


def richest(instance):
    """The optimum, by trying every selection."""
    totals = np.zeros((1, 2), np.int64)
    for item in zip(instance.profits, instance.weights, strict=True):
        totals = np.vstack([totals, totals + item])
    return totals[totals[:, 1] <= instance.capacity, 0].max()


def check_selection(instance, result):
    chosen = Knapsack(instance).describe(result.solution)
    assert chosen == sorted(set(chosen))
    assert all(1 <= position <= len(instance.weights) for position in chosen)
    assert sum(instance.weights[position - 1] for position in chosen) <= instance.capacity
    assert sum(instance.profits[position - 1] for position in chosen) / instance.profit_scale == result.value


@pytest.fixture(params=["whole solver", "cramped"])
def strength(request, monkeypatch):
    """Cramped, the solver has no guess and splits at every third state, as if the instance were very hard."""
    if request.param == "cramped":
        monkeypatch.setattr(Knapsack, "guess", lambda self, worker: None)
        for name, limit in {"WORK": 1, "MOST_STATES": 2, "FEWEST_STATES": 2}.items():
            monkeypatch.setattr(module, name, limit)


@pytest.mark.usefixtures("strength")
@pytest.mark.parametrize("kind", KINDS)
def test_small_instances_match_exhaustive_search(search, kind):
    rng = np.random.default_rng(5)
    for n in list(range(14)) * 5:
        instance = random_instance(kind, rng, n)
        result = search(Knapsack(instance))
        assert result.value == result.bound == richest(instance), instance
        assert type(result.value) is int
        check_selection(instance, result)


@pytest.mark.parametrize("kind", KINDS)
def test_the_bound_by_number_of_items_is_never_too_low(kind):
    rng = np.random.default_rng(6)
    for n in list(range(12)) * 5:
        instance = random_instance(kind, rng, n)
        items = Items(instance)
        assert items.total(items.ceiling()) >= richest(instance), instance


@pytest.mark.parametrize("kind", ["strongly correlated", "inverse strongly correlated", "subset sum"])
def test_large_correlated_instances_need_no_tree(search, kind):
    result = search(Knapsack(random_instance(kind, np.random.default_rng(7), 10_000)), nodes=3)
    assert result.value == result.bound


@pytest.mark.usefixtures("strength")
def test_decimal_profits_are_compared_exactly(search):
    instance = knapsack.Instance("decimal", (10, 20, 29), (1, 2, 3), 3, profit_scale=100)
    result = search(Knapsack(instance))
    assert result.value == result.bound == 0.3
    assert Knapsack(instance).describe(result.solution) == [1, 2]


def test_public_instances_reach_their_optimum(search, answers):
    for path, row in answers("knapsack").items():
        hard = "c_100000000_g_10" in path.name
        for instance, optimum in zip(knapsack.read(path), map(float, row["optimum"].split(",")), strict=True):
            result = search(Knapsack(instance), nodes=2 if hard else 100)
            assert round(result.value, 4) <= optimum <= round(result.bound, 4), instance.name
            assert hard or result.value == result.bound, instance.name
            check_selection(instance, result)


def test_fingerprint_depends_on_the_data_and_not_the_name():
    def fingerprint(name, capacity):
        return Knapsack(knapsack.Instance(name, (1, 2), (3, 4), capacity)).fingerprint()

    assert fingerprint("a", 5) == fingerprint("b", 5) != fingerprint("a", 6)
