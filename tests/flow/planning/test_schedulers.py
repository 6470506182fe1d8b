import copy
import csv
import random
from statistics import mean

import pytest
from plan_cases import EQUAL, UNEQUAL, awkward, generated, paper, problem, rows, trace
from plan_checker import check, optimum, textbook_heft

from synchro.flow.planning import Objective, PlanningError, place
from synchro.flow.planning.schedulers import annealing, best_of, default, game, heft, upward_ranks
from synchro.flow.planning.schedulers import random as at_random

BRIEF = {
    "default": lambda problem: default(problem, effort=8000),
    "heft": heft,
    "random": at_random,
    "best-of-n": lambda problem: best_of(problem, n=4),
    "annealing": lambda problem: annealing(problem, effort=8000),
    "game": game,
}


def task(*ways, parents=(), **groups):
    return {"ways": [(*way, 1, 0)[:4] if len(way) == 2 else way for way in ways], "parents": dict(parents), **groups}


def test_heft_gives_the_papers_ranks_and_schedule(shared):
    tasks, resources, data = paper(shared)
    assert upward_ranks(problem(tasks, resources)) == pytest.approx(list(data["expected_upward_rank"].values()), 1e-4)
    plan = heft(problem(tasks, resources))
    expected = [(str(row["processor"]), row["start"], row["end"]) for row in data["expected_schedule"]]
    assert [(row["resource"], row["start"], row["end"]) for row in rows(plan)] == expected
    assert check(rows(plan), tasks, resources) == plan.makespan == 80
    assert [plan.problem.tasks[each].name for each in plan.critical_path()] == ["1", "4", "6", "8", "10"]


def test_the_default_reaches_the_optimum_of_the_papers_example_whatever_its_seed(shared):
    tasks, resources, _ = paper(shared)
    for seed in range(3):
        assert check(rows(default(problem(tasks, resources), seed=seed)), tasks, resources) == 73


def test_the_default_finds_the_optimum_of_small_generated_graphs_and_heft_does_not():
    cases = [generated(seed, 6) for seed in range(12)]
    best = [optimum(*case) for case in cases]
    assert [default(problem(*case)).makespan for case in cases] == pytest.approx(best)
    assert sum(heft(problem(*case)).makespan > least + 1e-6 for case, least in zip(cases, best, strict=True)) >= 3


def test_the_default_gains_on_larger_generated_graphs_and_repeats_itself():
    cases = [problem(*generated(seed, 60, width=4)) for seed in range(5)]
    plans = [default(case, effort=40_000) for case in cases]
    gains = [1 - plan.makespan / heft(case).makespan for plan, case in zip(plans, cases, strict=True)]
    assert min(gains) >= 0 and mean(gains) > 0.03
    assert rows(default(problem(*generated(0, 60, width=4)), effort=40_000)) == rows(plans[0])


@pytest.mark.parametrize(("seed", "count"), [(1, 20), (2, 100), (3, 1500)])
def test_heft_agrees_with_the_textbook(seed, count):
    case = generated(seed, count)
    assert check(rows(heft(problem(*case))), *case) == pytest.approx(textbook_heft(*case))


@pytest.mark.parametrize("resources", [EQUAL, UNEQUAL], ids=["equal", "unequal"])
def test_plans_for_the_traces_are_valid_and_never_longer_than_hefts(shared, resources):
    with open(shared / "wfformat" / "answers.tsv", newline="") as file:
        answers = list(csv.DictReader(file, delimiter="\t"))
    for answer in answers:
        tasks = trace(shared / "wfformat" / answer["file"], resources)
        assert len(tasks) == int(answer["tasks"])
        makespan = check(rows(BRIEF["default"](problem(tasks, resources))), tasks, resources)
        assert makespan <= textbook_heft(tasks, resources) + 1e-9, answer["file"]


@pytest.mark.parametrize("name", BRIEF)
def test_every_plan_is_valid_with_cores_memory_and_groups(name):
    for seed in range(25):
        case = awkward(seed, 22)
        plan = BRIEF[name](problem(*case))
        assert check(rows(plan), *case) == plan.makespan
        path = plan.critical_path()
        assert plan.ends[path[-1]] == plan.makespan and plan.starts[path[0]] in (0, 25)
        if name in ("default", "annealing"):
            assert plan.makespan <= heft(problem(*case)).makespan


def test_any_turns_and_choices_give_a_valid_plan():
    chance = random.Random(0)
    for seed in range(30):
        case = awkward(seed, 30)
        given = problem(*case)
        choices = [chance.choice([None, *each.options]) for each in given.tasks]
        check(rows(place(given, [chance.choice([0, 1, 2]) for _ in choices], choices)), *case)


def test_the_checker_notices_each_kind_of_fault():
    resources = {"a": {"cores": 2, "memory": 4, "bandwidth": 1}, "b": {"opens": 1}}
    tasks = {
        "x": task(("a", 2, 1, 3), together="g"),
        "y": task(("a", 2, 1, 1), together="g", affinity="k"),
        "z": task(("b", 1), parents={"x": 3}),
        "w": task(("a", 1, 1, 2), ("b", 1), affinity="k"),
    }
    good = rows(heft(problem(tasks, resources)))
    assert check(good, tasks, resources) == 6
    for index, change, fault in [
        (2, {"start": 4, "end": 5}, "before it has the result"),
        (2, {"end": 7}, "cannot run on"),
        (2, {"start": 0, "end": 1}, "before b opens"),
        (3, {"start": 1, "end": 2}, "lacks cores"),
        (3, {"resource": "b"}, "group is split"),
        (1, {"start": 9, "end": 11}, "group is split"),
        (3, {"task": "x"}, "placed once"),
    ]:
        bad = copy.deepcopy(good)
        bad[index] |= change
        with pytest.raises(AssertionError, match=fault):
            check(bad, tasks, resources)
    with pytest.raises(AssertionError, match="lacks memory"):
        check(good, tasks, resources | {"a": {"cores": 2, "memory": 3, "bandwidth": 1}})


def test_small_tasks_fill_the_cores_beside_a_wide_one():
    tasks = {"wide": task(("node", 10, 3, 0)), "whole": task(("node", 5, 4, 0))}
    tasks |= {f"small{number}": task(("node", 2)) for number in range(5)}
    assert default(problem(tasks, {"node": {"cores": 4}})).makespan == 15


@pytest.mark.parametrize("name", ["default", "heft", "annealing", "game"])
def test_the_objective_trades_time_for_cost(name):
    resources = {"own": {}, "rented": {"cost": 1}}
    tasks = {f"t{number}": task(("own", 3600), ("rented", 1800)) for number in range(3)}

    def outcome(objective):
        plan = BRIEF[name](problem(tasks, resources, objective))
        return plan.makespan / 3600, plan.cost / 1800

    assert outcome("time") == (1, 2)
    assert outcome("cost") == outcome(100) == (3, 0)
    assert outcome(1000) == (3, 0) or name in ("heft", "game")  # these look at one task at a time
    assert outcome(5000) == (1, 2)


@pytest.mark.parametrize("text", ["fast", "-1", "nan", ""])
def test_a_bad_objective(text):
    with pytest.raises(PlanningError, match='give "time", "cost", or the price'):
        Objective.parse(text)


def test_an_affinity_group_goes_where_all_of_it_is_best():
    tasks = {
        "open": task(("a", 1), ("b", 2), affinity="db"),
        "work": task(("a", 100), ("b", 10), parents={"open": 0}, affinity="db"),
    }
    assert heft(problem(tasks, {"a": {}, "b": {}})).makespan == 12


def test_a_tight_coupled_group_is_packed():
    resources = {"a": {"cores": 6}, "b": {"cores": 6}}
    tasks = {f"t{n}": task(("a", 1, c, 0), ("b", 9, c, 0), together="g") for n, c in enumerate([3, 3, 2, 2, 2])}
    assert check(rows(heft(problem(tasks, resources))), tasks, resources) == 9


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"x": task(("a", 1), together="g"), "y": task(("a", 1), together="g")}, '"x", "y" must start together, and'),
        ({"x": task(("a", 1), affinity="k"), "y": task(("b", 1), affinity="k")}, 'affinity group "k": tasks "x", "y"'),
        ({"x": task(("a", 1), parents={"y": 0}), "y": task(("a", 1), parents={"x": 0})}, "each other: x -> y -> x"),
        (
            {
                "x": task(("a", 1), together="g"),
                "y": task(("b", 1), together="g", parents={"v": 0}),
                "v": task(("a", 1), together="h"),
                "w": task(("b", 1), together="h", parents={"x": 0}),
            },
            r"start together\): x \+ y -> v \+ w -> x \+ y",
        ),
    ],
)
def test_what_cannot_be_planned_is_named(tasks, message):
    with pytest.raises(PlanningError, match=message):
        problem(tasks, {"a": {}, "b": {}})


@pytest.mark.parametrize("name", BRIEF)
def test_no_tasks(name):
    plan = BRIEF[name](problem({}, EQUAL))
    assert (plan.makespan, plan.critical_path()) == (0, [])
