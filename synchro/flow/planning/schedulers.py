"""The schedulers. Each is a function from a Problem to a Plan, and gives the same plan every time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from random import Random

from synchro.flow.planning.placing import place
from synchro.flow.planning.problem import Option, Plan, Problem, Task

Scheduler = Callable[[Problem], Plan]

EFFORT = 400_000
"""The work of a search, in units of `Problem.size`: a count and not a time, so that plans can be repeated."""


def upward_ranks(problem: Problem) -> list[float]:
    """For each task, the longest way from its start to the end of the flow, in mean run and transfer times."""
    count = len(problem.resources)
    # Of a pair, the slower link counts: in sorted order, each is the slower in as many pairs as precede it.
    slowness = sum(index * each for index, each in enumerate(sorted(problem.slowness))) / (math.comb(count, 2) or 1)
    ranks = list(problem.mean_seconds)
    for unit in reversed(problem.units):
        rank = max(
            ranks[task] + max([ranks[child] + data * slowness for child, data in problem.children[task].items()] or [0])
            for task in unit
        )
        for task in unit:
            ranks[task] = rank
    return ranks


def heft(problem: Problem) -> Plan:
    """Topcuoglu, Hariri and Wu's list scheduler: by falling rank, each task goes where it ends first."""
    return place(problem, [-rank for rank in upward_ranks(problem)])


def random(problem: Problem, seed: int = 0) -> Plan:
    chance = Random(seed)
    return place(problem, [chance.random() for _ in problem.tasks], [chance.choice(t.options) for t in problem.tasks])


def best_of(problem: Problem, n: int | None = None) -> Plan:
    """The best of `n` random plans; by default, of as many as the usual effort allows."""
    return min((random(problem, seed) for seed in range(n or _tries(problem, EFFORT))), key=_merit)


def annealing(problem: Problem, effort: int = 3 * EFFORT, seed: int = 0) -> Plan:
    """Simulated annealing from HEFT's plan, moving one task at a time."""
    chance, tries = Random(seed), _tries(problem, effort)
    best = plan = heft(problem)
    for step in range(tries if best.value else 0):
        temperature = best.value * 0.5 / len(problem.tasks) * 0.01 ** (step / tries)
        moved = _moved(plan, chance)
        if moved.value <= plan.value + temperature * chance.expovariate(1):
            plan, best = moved, min(best, moved, key=_merit)
    return best


def game(problem: Problem) -> Plan:
    """Level by level, the tasks play a congestion game for the resources.

    Each in turn takes the option that is best for itself, given the others' choices, until none wants to
    change (a Nash equilibrium) or the rounds are used up.
    """
    ranks = upward_ranks(problem)
    depths = [0] * len(ranks)
    levels = defaultdict(list)
    for unit in problem.units:
        for task in unit:
            depths[task] = 1 + max((depths[parent] for parent in problem.tasks[task].parents), default=0)
            levels[depths[task]].append(task)
    price = problem.objective.cost / problem.objective.time
    choices: dict[int, Option] = {}
    ends: dict[int, float] = {}
    busy = list(problem.opens)

    def share(option: Option) -> float:
        return option.seconds * option.cores / (problem.resources[option.resource].cores or 1)

    def end(task: int, option: Option) -> float:
        inputs = problem.tasks[task].parents.items()
        arrivals = [ends[one] + problem.transfer(data, choices[one].resource, option.resource) for one, data in inputs]
        return max([busy[option.resource], *arrivals]) + option.seconds

    for _, players in sorted(levels.items()):
        players.sort(key=lambda task: -ranks[task])
        for _ in range(20):
            before = [choices.get(task) for task in players]
            for task in players:
                options = problem.tasks[task].options
                if task in choices:
                    busy[choices[task].resource] -= share(choices[task])
                    options = [choices[task], *options]  # it stays unless it gains
                choices[task] = choice = min(options, key=lambda each: end(task, each) + price * each.cost)
                ends[task] = end(task, choice)
                busy[choice.resource] += share(choice)
            if before == [choices[task] for task in players]:
                break
    return place(problem, [-rank for rank in ranks], [choices[task] for task in range(len(ranks))])


def default(problem: Problem, effort: int = EFFORT, seed: int = 0) -> Plan:
    """HEFT's plan, or the best one that a short search finds from there."""
    best = heft(problem)
    bound = _lower_bound(problem) * (1 + 1e-9)
    if best.value > bound:
        for plan in islice(_search(best, Random(seed)), _tries(problem, effort)):
            best = min(best, plan, key=_merit)
            if best.value <= bound:
                break
    return best


SCHEDULERS: dict[str, Scheduler] = {
    "default": default,
    "heft": heft,
    "random": random,
    "best-of-n": best_of,
    "annealing": annealing,
    "game": game,
}


def _merit(plan: Plan) -> tuple[float, float]:
    return plan.value, plan.cost


def _tries(problem: Problem, effort: int) -> int:
    return max(2, min(effort // max(problem.size, 1), 30 * len(problem.tasks) ** 2))


def _lower_bound(problem: Problem) -> float:
    """No plan beats the longest chain, or the work spread over every core, each at its best."""
    tasks = problem.tasks
    chains = [min([option.seconds for option in task.options]) for task in tasks]
    for unit in problem.units:
        for task in unit:
            chains[task] += max([chains[parent] for parent in tasks[task].parents], default=0)
    work = sum(min([option.seconds * option.cores for option in task.options]) for task in tasks)
    time = max([*chains, work / sum(resource.cores or 1 for resource in problem.resources)])
    cost = sum(min([option.cost for option in task.options]) for task in tasks)
    return problem.objective.time * time + problem.objective.cost * cost


def _moved(plan: Plan, chance: Random) -> Plan:
    """One task, most often a critical one, gets another option or another turn."""
    problem = plan.problem
    task = chance.choice(plan.critical_path()) if chance.random() < 0.7 else chance.randrange(len(plan.starts))
    turns: list[float] = list(plan.starts)
    choices: list[Option | None] = list(plan.options)
    if chance.random() < 0.5:
        turns[task] = chance.uniform(
            max([turns[each] for each in problem.tasks[task].parents], default=-1), turns[task]
        )
    if chance.random() < 0.7:  # those that follow may answer the move
        choices = [None if turn >= turns[task] else choice for turn, choice in zip(turns, choices, strict=True)]
    choices[task] = chance.choice(problem.tasks[task].options)
    return place(problem, turns, choices)


def _search(best: Plan, chance: Random) -> Iterator[Plan]:
    """A walk through plans that accepts one a little worse than the best, to get out of a dead end."""
    problem, plan = best.problem, best
    count = len(problem.tasks)
    ranks = upward_ranks(problem)
    flipped = zip(problem.tasks, problem.children, strict=True)
    mirror = Problem([Task(t.name, t.options, c, t.affinity) for t, c in flipped], problem.resources, problem.objective)

    def shaken(values: list[float]) -> list[float]:
        strength = 2 * chance.random() ** 2
        return [strength * chance.random() * own - each for each, own in zip(values, problem.mean_seconds, strict=True)]

    while True:
        # One task's gain in time is not the whole plan's, so the right price at which to buy it has to be sought.
        thrift = 10 ** chance.uniform(-0.5, 2.5) if problem.objective.cost else 1
        if chance.random() < 40 / (40 + count):  # in a large plan, one move is seldom worth a whole pass
            tried = _moved(plan, chance)
        elif chance.random() < 0.3:
            tried = place(problem, shaken(ranks), thrift=thrift)
        else:
            # Packing the plan against its end shows how late each task may be, a truer urgency than its rank.
            backwards = place(mirror, shaken(plan.ends), thrift=thrift)
            yield plan  # that pass counts as effort too
            tried = place(problem, [-end for end in backwards.ends], thrift=thrift)
        yield tried
        best = min(best, tried, key=_merit)
        if tried.value <= max(plan.value, best.value * (1 + 0.5 / count * chance.expovariate(1))):
            plan = tried
