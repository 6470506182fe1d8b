"""Scheduling problems as the checker's plain data: generated, the paper's, and from traces."""

import json
import math
import random

from synchro.flow.planning.problem import Objective, Option, Problem, Task
from synchro.flow.planning.resources import Resource

EQUAL = {f"r{number}": {} for number in range(1, 5)}
UNEQUAL = {
    "slow": {"speed": 0.5, "bandwidth": 10e6},
    "plain": {"speed": 1, "bandwidth": 100e6},
    "quick": {"speed": 2, "bandwidth": 100e6},
    "far": {"speed": 3, "bandwidth": 5e6},
}


def generated(seed, count, width=3, reach=30):
    """A random graph, on resources of one core whose speed differs from task to task."""
    chance = random.Random(seed)
    resources = {f"r{number}": {"bandwidth": chance.choice([1, 2])} for number in range(width)}
    data = chance.choice([2, 20, 60])
    tasks = {}
    for index in range(count):
        earlier = range(max(0, index - reach), index)
        parents = chance.sample(earlier, min(len(earlier), chance.randint(0, 3)))
        work = chance.uniform(5, 30)
        tasks[f"t{index}"] = {
            "parents": {f"t{parent}": chance.uniform(0, data) for parent in parents},
            "ways": [(name, work * chance.uniform(0.5, 1.5), 1, 0) for name in resources],
        }
    return tasks, resources


def awkward(seed, count):
    """With cores, memory, late resources, tasks of no length, affinity groups and coupled tasks."""
    chance = random.Random(seed)
    tasks, resources = generated(seed, count)
    for resource, cores in zip(resources.values(), (8, 4, 2), strict=True):
        resource.update(cores=cores, memory=2 * cores, opens=chance.choice([0, 0, 25]))
    for task in tasks.values():
        cores, memory, scale = chance.randint(1, 4), chance.randint(0, 8), chance.choice([0, 1, 1, 1])
        ways = [(where, round(seconds) * scale, cores, memory) for where, seconds, *_ in task["ways"]]
        task["ways"] = [way for way in ways if cores <= resources[way[0]]["cores"] >= memory / 2]
        task["affinity"] = chance.choice([None, None, None, "a", "b"])
    for index in range(0, count - 1, 7):
        first, second = tasks[f"t{index}"], tasks[f"t{index + 1}"]
        second["parents"].pop(f"t{index}", None)
        first["together"] = second["together"] = f"g{index}"
        second["affinity"] = first["affinity"] = first["affinity"] if index == 0 else None
    return tasks, resources


def paper(shared):
    data = json.loads((shared / "heft" / "topcuoglu2002.json").read_text())
    resources = {str(name): {"bandwidth": 1} for name in data["processors"]}
    tasks = {
        name: {
            "parents": {str(edge["parent"]): edge["cost"] for edge in data["edges"] if str(edge["child"]) == name},
            "ways": [(where, seconds, 1, 0) for where, seconds in zip(resources, costs, strict=True)],
        }
        for name, costs in data["compute_cost"].items()
    }
    return tasks, resources, data


def trace(path, resources):
    """Reads WfFormat without synchro's reader. Parents come first."""
    flow = json.loads(path.read_text())["workflow"]
    found = {}
    if "specification" in flow:
        sizes = {file["id"]: file["sizeInBytes"] for file in flow["specification"]["files"]}
        times = {task["id"]: task["runtimeInSeconds"] for task in flow["execution"]["tasks"]}
        for task in flow["specification"]["tasks"]:
            files = [{name: sizes[name] for name in task.get(key, ())} for key in ("inputFiles", "outputFiles")]
            found[task["id"]] = task["parents"], times[task["id"]], *files
    for task in flow.get("tasks") or flow.get("jobs") or ():
        files = [
            {file["name"]: file.get("sizeInBytes", file.get("size")) for file in task["files"] if file["link"] == link}
            for link in ("input", "output")
        ]
        found[task["name"]] = task["parents"], task.get("runtimeInSeconds", task.get("runtime")), *files
    tasks = {}

    def add(name):
        parents, seconds, inputs, _ = found[name]
        if name not in tasks:
            data = {add(one): sum(inputs[file] for file in inputs.keys() & found[one][3]) for one in parents}
            ways = [(where, seconds / each.get("speed", 1), 1, 0) for where, each in resources.items()]
            tasks[name] = {"parents": data, "ways": ways}
        return name

    for name in found:
        add(name)
    return tasks


def problem(tasks, resources, objective="time"):
    places, positions = ({name: index for index, name in enumerate(each)} for each in (resources, tasks))
    return Problem(
        [
            Task(
                name,
                [
                    Option(places[where], seconds, cores, memory, seconds * cores * resources[where].get("cost", 0))
                    for where, seconds, cores, memory in task["ways"]
                ],
                {positions[parent]: data for parent, data in task["parents"].items()},
                task.get("affinity"),
                task.get("together"),
            )
            for name, task in tasks.items()
        ],
        [
            Resource(
                name, cores=r.get("cores"), memory=r.get("memory", math.inf), bandwidth=r.get("bandwidth", math.inf)
            )
            for name, r in resources.items()
        ],
        Objective.parse(objective),
        [each.get("opens", 0) for each in resources.values()],
    )


def rows(plan):
    names = [resource.name for resource in plan.problem.resources]
    return [
        {"task": task.name, "resource": names[option.resource], "start": start, "end": end}
        for task, option, start, end in zip(plan.problem.tasks, plan.options, plan.starts, plan.ends, strict=True)
    ]
