"""The dispatcher in simulated time, where reality may differ from the predictions as a test likes."""

import heapq
import math
import random
from dataclasses import replace
from datetime import datetime

import pytest
from plan_checker import check

from synchro.flow.planning import Needs, Objective, Resource
from synchro.flow.planning.dispatching import Dispatcher
from synchro.flow.planning.history import Tally
from synchro.flow.planning.matching import Matcher, Step
from synchro.flow.planning.needs import Way
from synchro.flow.planning.schedulers import default, heft

EPOCH = 2e9
TWO = [Resource("a"), Resource("b")]


def step(name, seconds, *parents, cores=1, kind=None, affinity=None, together=None, **needs):
    way = Way(kind or name, "", cores, Needs(seconds=seconds, **needs))
    return Step(name, (way,), dict.fromkeys(parents, 0), affinity, together)


class World:
    """`actual(step, resource)` gives the true seconds; None for an activity that is skipped."""

    def __init__(self, steps, resources, actual=None, scheduler=heft):
        self.steps = {each.name: each for each in steps}
        self.actual = actual or (lambda step, resource: step.ways[0].needs.seconds / resource.speed)
        self.matcher = Matcher(resources, Objective())
        self.dispatcher = Dispatcher(self.matcher, scheduler, self.below)
        for each in steps:
            if each.together:
                self.dispatcher.gangs[each.together].add(each.name)
        self.matcher.refresh(steps, EPOCH)
        self.plan = scheduler(self.matcher.problem(steps, EPOCH, {})[0])
        self.dispatcher.follow(self.plan, steps, EPOCH)
        self.rows, self.refused, self.skipped = {}, {}, set()

    def below(self, names):
        found = set(names)
        for each in self.steps.values():
            if not found.isdisjoint(each.parents):
                found.add(each.name)
        return [each for each in self.steps.values() if each.name in found]

    def run(self, **changes):
        """Each change is a time and the resources from then on. Returns the makespan."""
        now, done, offered = EPOCH, set(), set(self.skipped)
        events = sorted((EPOCH + time, name) for name, (time, _) in changes.items())
        for _ in range(100_000):
            for each in self.steps.values():
                if each.name not in offered and done >= each.parents.keys():
                    offered.add(each.name)
                    self.dispatcher.ready(each)
            decisions = self.dispatcher.choose(now)
            self.refused |= {each.name: reason for each, reason in decisions.refusals}
            for each, slot in (pair for unit in decisions.starts for pair in unit):
                end = now + self.actual(each, slot.resource)
                row = {"task": each.name, "resource": slot.resource.name, "start": now - EPOCH, "end": end - EPOCH}
                self.rows[each.name] = row
                heapq.heappush(events, (end, each.name))
            now = min(self.dispatcher.wake_at, events[0][0] if events else math.inf)
            if now == math.inf:
                return max((row["end"] for row in self.rows.values()), default=0)
            while events and events[0][0] <= now:
                _, name = heapq.heappop(events)
                if name in changes:
                    self.matcher.resources = changes[name][1]
                    self.dispatcher.upset()
                    continue
                done.add(name)
                row, kind = self.rows[name], self.steps[name].ways[0].kind
                self.matcher.predictor.learn(Tally(kind, row["resource"], now, 1, 0, row["end"] - row["start"]), now)
                self.dispatcher.ended(self.steps[name], True, now)
        raise AssertionError("the dispatcher spins")

    def where(self, prefix=""):
        return [row["resource"] for name, row in self.rows.items() if name.startswith(prefix)]


def tangled(seed):
    chance = random.Random(seed)
    steps = []
    for index in range(40):
        earlier = range(index - index % 2)
        parents = [f"t{each}" for each in chance.sample(earlier, min(len(earlier), chance.randint(0, 2)))]
        together = f"g{index // 2}" if index % 8 < 2 else None
        affinity = None if together else chance.choice([None, None, None, "x", "y"])
        needs = {"cores": chance.randint(1, 3), "memory": f"{chance.randint(1, 3)} GB"}
        steps.append(
            step(f"t{index}", 64 * chance.randint(1, 9), *parents, affinity=affinity, together=together, **needs)
        )
    return steps, [Resource("a", cores=4, memory=4e9), Resource("b", cores=3, speed=2), Resource("c", cores=2)]


@pytest.mark.parametrize("seed", range(10))
def test_where_the_predictions_hold_the_run_is_as_short_as_the_plan(seed):
    world = World(*tangled(seed), scheduler=lambda problem: default(problem, effort=5000))
    assert world.run() <= world.plan.makespan
    assert len(world.rows) == 40


@pytest.mark.parametrize("seed", range(25))
def test_whatever_reality_does_all_runs_and_no_rule_is_broken(seed):
    steps, resources = tangled(seed)
    chance = random.Random(seed)
    world = World(steps, resources, lambda step, _: math.ceil(step.ways[0].needs.seconds * chance.lognormvariate(0, 1)))
    world.run()
    tasks = {}
    for each in steps:
        row, way = world.rows[each.name], each.ways[0]
        ways = [(row["resource"], row["end"] - row["start"], way.cores, way.needs.memory)]
        tasks[each.name] = {"ways": ways, "parents": each.parents, "affinity": each.affinity, "together": each.together}
    check(list(world.rows.values()), tasks, {r.name: {"cores": r.cores, "memory": r.memory} for r in resources})


def test_a_resource_is_kept_idle_for_the_critical_activity():
    steps = [step("gate", 10, resource="b"), step("long", 100, "gate", resource="a"), step("filler", 50, resource="a")]
    world = World([*steps, step("tail", 100, "long", resource="b")], TWO)
    assert world.run() == 210 and world.dispatcher.plans == 1


def test_nothing_waits_long_for_a_branch_that_is_not_taken():
    steps = [step("choice", 10), step("untaken", 10_000, "choice"), *(step(f"t{n}", 100) for n in range(10))]
    world = World(steps, TWO)
    world.skipped = {"untaken"}
    assert world.run() <= 1.25 * 510


def test_work_leaves_a_resource_that_turns_out_slow():
    steps = [step(f"t{n}", 100, kind="same") for n in range(22)]
    world = World(steps, TWO, lambda _, resource: 1000 if resource.name == "b" else 100)
    assert world.plan.makespan == 1100 and world.run() <= 2100 and world.where().count("b") <= 2


def test_a_resource_that_appears_is_used_and_one_that_goes_is_not():
    world = World([step(f"t{n}", 100) for n in range(12)], TWO[:1])
    assert world.run(appears=(150, TWO), goes=(420, TWO[1:])) == 850
    assert world.where().count("a") == 5


def test_an_activity_that_loses_its_last_resource_is_refused_with_the_reasons():
    resources = [Resource("a", software=frozenset({"gpu"})), Resource("b")]
    world = World([step("first", 100), step("second", 100, "first", software="gpu")], resources)
    world.run(goes=(50, resources[1:]))
    assert world.refused == {"second": 'no resource can run "second": on b, it lacks the software "gpu"'}


def test_an_affinity_group_stays_although_a_faster_resource_appears():
    steps = [step("open", 100, affinity="db"), step("use", 100, "open", affinity="db"), step("free", 100, "open")]
    world = World(steps, TWO[:1])
    world.run(appears=(50, [TWO[0], replace(TWO[1], speed=100)]))
    assert [world.rows[name]["resource"] for name in ("open", "use", "free")] == ["a", "a", "b"]


def test_two_groups_that_want_the_same_two_resources_take_turns():
    steps = [step("soon", 10, resource="a"), step("late", 30, resource="b")]
    steps += [step("x1", 100, "soon", together="x", resource="a"), step("x2", 100, "late", together="x", resource="b")]
    steps += [step("y1", 100, "late", together="y", resource="a"), step("y2", 100, "soon", together="y", resource="b")]
    world = World(steps, TWO)
    assert world.run() == 230
    starts = {name: row["start"] for name, row in world.rows.items()}
    assert starts["x1"] == starts["x2"] != starts["y1"] == starts["y2"]


def test_an_incomplete_group_holds_nothing_up_and_is_given_up_at_the_end():
    steps = [step("x1", 10, together="x"), step("x2", 10, together="x"), *(step(f"t{n}", 5) for n in range(4))]
    world = World(steps, TWO)
    world.skipped = {"x2"}
    assert world.run() == 10 and "x1" not in world.rows
    ((_, reason),) = world.dispatcher.stranded()
    assert reason.startswith('"x1" must start together with task "x2", which will not start')


def test_a_resource_is_not_used_before_its_start_time():
    late = Resource("b", speed=10, start=datetime.fromtimestamp(EPOCH + 500))
    world = World([step("big", 10_000), step("small", 50)], [TWO[0], late])
    assert world.run() == 1500 and (world.rows["big"]["start"], world.rows["small"]["resource"]) == (500, "a")


def test_the_rules_on_time_reliability_and_users(monkeypatch):
    monkeypatch.setenv("LOGNAME", "u1")
    resources = [Resource("slow"), Resource("flaky", speed=9), Resource("private", speed=9, users=frozenset({"u2"}))]
    matcher, steps = Matcher(resources, Objective()), [step("t", 100, within=50, reliability=0.9), step("u", 100)]
    matcher.meet(steps, EPOCH)
    for kind in "tu":
        matcher.predictor.learn(Tally(kind, "flaky", EPOCH, 0, 3, 0), EPOCH)
        matcher.predictor.learn(Tally(kind, "slow", EPOCH, 1, 0, 100), EPOCH)
    matcher.refresh(steps, EPOCH)
    problem, impossible = matcher.problem(steps, EPOCH, {})
    assert [option.resource for option in problem.tasks[1].options] == [0]
    assert impossible == {
        "t": 'no resource can run "t": on slow, it would take 100 s, and the limit is 50; '
        "on flaky, 0% of the recent attempts there succeeded, and 90% must; on private, the user u1 may not use it"
    }
