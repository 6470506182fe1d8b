from itertools import permutations

import numpy as np
import pytest

from synchro.apps import tsp
from synchro.apps.tsp import problem as module
from synchro.apps.tsp.instance import MAX_WEIGHT
from synchro.apps.tsp.problem import TravellingSalesman
from synchro.apps.tsp.relaxation import Effort


def distances(points):
    return np.rint(np.linalg.norm(points[:, None] - points, axis=2)).astype(np.int64)


KINDS = {
    "random": lambda rng, n: rng.integers(0, 1000, (n, n)),
    "tied": lambda rng, n: rng.integers(0, 3, (n, n)),
    "zero": lambda rng, n: np.zeros((n, n), np.int64),
    "negative": lambda rng, n: rng.integers(-50, 20, (n, n)),
    "large": lambda rng, n: rng.integers(-MAX_WEIGHT, MAX_WEIGHT, (n, n)),
    "large and close": lambda rng, n: MAX_WEIGHT - rng.integers(0, 9, (n, n)),
    "forbidden edges": lambda rng, n: np.where(rng.random((n, n)) < 0.5, 10**9, rng.integers(0, 50, (n, n))),
    "common factor": lambda rng, n: 700 * rng.integers(-5, 30, (n, n)),
    "duplicate cities": lambda rng, n: distances(10 * rng.integers(0, 3, (n, 2))),
}


def random_weights(kind, rng, n, symmetric):
    weights = KINDS[kind](rng, n)
    np.fill_diagonal(weights, 0)
    return np.triu(weights) + np.triu(weights).T if symmetric else weights


def shortest(weights):
    """The optimum, by trying every set of cities with every last city."""
    n = len(weights)
    paths = np.full((1 << n, n), 2**60)
    paths[1, 0] = 0
    for visited in range(1, 1 << n, 2):
        onward = (paths[visited][:, None] + weights).min(axis=0)
        for city in range(n):
            if not visited >> city & 1:
                paths[visited | 1 << city, city] = onward[city]
    return (paths[-1] + weights[:, 0]).min()


def checked_tour(problem, result):
    tour = [city - 1 for city in TravellingSalesman(problem.instance).describe(result.solution)]
    assert tour[0] == 0
    assert sorted(tour) == list(range(problem.instance.cities))
    assert problem.instance.length(tour) == result.value
    return tour


@pytest.fixture
def no_local_search(monkeypatch):
    monkeypatch.setattr(module, "good_tour", lambda *_, **__: None)


@pytest.fixture(params=["whole solver", "weak bounds"])
def strength(request, monkeypatch):
    """Small instances rarely branch unless the solver is weakened."""
    if request.param == "weak bounds":
        request.getfixturevalue("no_local_search")
        for name in ("OPENING", "VISIT", "PROBE"):
            monkeypatch.setattr(module, name, Effort(rounds=4, patience=1, pace=1e-3, blend=0.5))
        monkeypatch.setattr(module, "SETTLED_PACE", 10)
        monkeypatch.setattr(module, "CANDIDATES", 3)


@pytest.mark.usefixtures("strength")
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_small_instances_match_exhaustive_search(search, kind, symmetric):
    rng = np.random.default_rng(1)
    for n in [*range(1, 10), *range(4, 10)]:
        weights = random_weights(kind, rng, n, symmetric)
        problem = TravellingSalesman(tsp.Instance(kind, weights))
        result = search(problem)
        assert result.value == result.bound == shortest(weights), weights
        assert type(result.value) is int
        checked_tour(problem, result)


@pytest.mark.usefixtures("strength")
@pytest.mark.parametrize("symmetric", [True, False])
def test_twins_may_be_visited_apart_where_that_is_shorter(search, symmetric):
    rng = np.random.default_rng(8)
    for _ in range(60):
        places = rng.integers(0, rng.choice([4, 30]), (5, 5))
        places = np.minimum(places, places.T) if symmetric else places
        np.fill_diagonal(places, rng.integers(-1, 2, 5))
        cities = rng.integers(0, rng.integers(2, 6), rng.integers(4, 10))
        weights = places[cities][:, cities]
        np.fill_diagonal(weights, 0)
        assert search(TravellingSalesman(tsp.Instance("twins", weights))).value == shortest(weights), weights


def test_many_cities_in_few_places_are_proved(search):
    rng = np.random.default_rng(3)
    points = (10_000 * rng.random((30, 2)))[rng.integers(30, size=90)]
    result = search(TravellingSalesman(tsp.Instance("twins", distances(points))), nodes=1000)
    assert result.value == result.bound


@pytest.mark.usefixtures("strength")
@pytest.mark.parametrize("symmetric", [True, False])
def test_fixed_edges_are_honoured(search, symmetric):
    rng = np.random.default_rng(2)
    for n in [3, 4, 5, 6, 7] * 4:
        cycle = rng.permutation(n).tolist()
        fixed = tuple((cycle[i - 1], cycle[i]) for i in rng.permutation(n)[: rng.integers(1, n + 1)])
        instance = tsp.Instance("fixed", random_weights("random", rng, n, symmetric), fixed, not symmetric)
        tours = ([0, *rest] for rest in permutations(range(1, n)))
        problem = TravellingSalesman(instance)
        result = search(problem)
        assert result.value == min(map(instance.length, filter(instance.allows, tours)))
        tour = checked_tour(problem, result)
        for a, b in fixed:
            assert (tour.index(b) - tour.index(a)) % n in ((1, n - 1) if symmetric else (1,))


def test_public_instances_reach_their_optimum(search, answers):
    for path, row in answers("tsplib").items():
        problem = TravellingSalesman(tsp.read(path))
        hard = path.stem in ("dsj1000", "si175")
        result = search(problem, nodes=3 if hard else 5000)
        assert 0 < result.bound <= int(row["optimum"]) <= result.value, path
        assert hard or result.bound == result.value, path
        checked_tour(problem, result)


@pytest.mark.usefixtures("no_local_search")
def test_the_tree_finds_the_optimum_without_local_search(search, answers):
    for path, row in answers("tsplib").items():
        if int(row["dimension"]) <= 45 and path.stem != "p43":
            assert search(TravellingSalesman(tsp.read(path))).value == int(row["optimum"]), path


def test_an_odd_grid_is_proved_despite_its_ties(search):
    points = 100 * np.indices((9, 9)).reshape(2, -1).T
    result = search(TravellingSalesman(tsp.Instance("grid", distances(points))), nodes=200)
    assert result.value == result.bound == 80 * 100 + 141


def test_workers_guess_differently_but_repeatably():
    weights = random_weights("random", np.random.default_rng(3), 60, symmetric=False)
    problem = TravellingSalesman(tsp.Instance("random", weights))
    assert problem.guess(0) == problem.guess(0) != problem.guess(1)


def test_fingerprint_depends_on_the_data_and_not_the_name():
    weights = random_weights("random", np.random.default_rng(4), 5, symmetric=True)

    def fingerprint(*fields):
        return TravellingSalesman(tsp.Instance(*fields)).fingerprint()

    assert fingerprint("a", weights) == fingerprint("b", weights.copy())
    assert fingerprint("a", weights) != fingerprint("a", 2 * weights)
    assert fingerprint("a", weights) != fingerprint("a", weights, ((0, 1),))
