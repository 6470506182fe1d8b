"""Judges a schedule from plain data. It imports nothing from synchro, and shares no logic with it."""

import itertools
import math
from collections import defaultdict

CLOSE = 1e-7


def check(schedule, tasks, resources):
    """Returns the makespan of a valid schedule, and fails an assertion for any other.

    `schedule` is as `synchro flow plan --json` prints it. `resources` maps names to cores, memory, bandwidth and
    opens. `tasks` maps names to parents ({name: bytes}), ways ([(resource, seconds, cores, memory)]), affinity
    and together.
    """
    rows = {row["task"]: row for row in schedule}
    assert len(rows) == len(schedule) and rows.keys() == tasks.keys(), "each task is placed once"
    events, shared = defaultdict(list), defaultdict(set)
    for name, task in tasks.items():
        where, start, end = (rows[name][key] for key in ("resource", "start", "end"))
        ways = [way for way in task["ways"] if way[0] == where and abs(end - start - way[1]) < CLOSE]
        assert ways, f"{name} cannot run on {where} in {end - start} s"
        assert start >= resources[where].get("opens", 0), f"{name} starts before {where} opens"
        for parent, data in task["parents"].items():
            source = rows[parent]["resource"]
            rate = min(resources[each].get("bandwidth", math.inf) for each in (source, where))
            arrival = rows[parent]["end"] + (0 if source == where else data / rate)
            assert start > arrival - CLOSE, f"{name} starts before it has the result of {parent}"
        events[where].append((start, end, *ways[0][2:]))
        if task.get("affinity"):
            shared["affinity", task["affinity"]].add(where)
        if task.get("together"):
            shared["together", task["together"]].add(start)
    assert all(len(values) == 1 for values in shared.values()), f"a group is split: {shared}"
    for where, uses in events.items():
        # At one instant: what ends leaves, then each task of no length comes and goes, then what starts arrives.
        changes = [(end, 0, -cores, -memory) for start, end, cores, memory in uses if end > start]
        changes += [(start, 2 if end > start else 1, cores, memory) for start, end, cores, memory in uses]
        used = (0, 0)
        for time, phase, cores, memory in sorted(changes):
            peak = (used[0] + cores, used[1] + memory)
            assert peak[0] <= resources[where].get("cores", 1), f"{where} lacks cores at {time}"
            assert peak[1] <= resources[where].get("memory", math.inf), f"{where} lacks memory at {time}"
            used = used if phase == 1 else peak
    return max((row["end"] for row in schedule), default=0)


def optimum(tasks, resources):
    """The shortest makespan of a few tasks on resources of one core, by trying every order and place."""
    best = math.inf

    def extend(placed, free, latest):
        nonlocal best
        if len(placed) == len(tasks):
            best = min(best, max(free.values()))
        for name, task in tasks.items():
            if name not in placed and placed.keys() >= task["parents"].keys():
                for where, seconds, *_ in task["ways"]:
                    start = _start(task, where, placed, resources, free[where])
                    if start >= latest and start + seconds < best:
                        extend(placed | {name: (where, start + seconds)}, free | {where: start + seconds}, start)

    extend({}, dict.fromkeys(resources, 0), 0)
    return best


def textbook_heft(tasks, resources):
    """HEFT's makespan on resources of one core, computed the slow and obvious way. Parents must be listed first."""
    rates = [each.get("bandwidth", math.inf) for each in resources.values()]
    delays = [1 / min(pair) for pair in itertools.combinations(rates, 2)] or [0]
    ranks, tails = {}, defaultdict(float)
    for name, task in reversed(tasks.items()):
        ranks[name] = sum(way[1] for way in task["ways"]) / len(task["ways"]) + tails[name]
        for parent, data in task["parents"].items():
            tails[parent] = max(tails[parent], ranks[name] + data * sum(delays) / len(delays))
    placed, busy = {}, defaultdict(list)
    for name in sorted(tasks, key=lambda name: -ranks[name]):
        offers = []
        for where, seconds, *_ in tasks[name]["ways"]:
            start = _start(tasks[name], where, placed, resources, 0)
            for begin, end in sorted(busy[where]):
                if start + seconds > begin:
                    start = max(start, end)
            offers.append((start + seconds, len(offers), start, where))
        end, _, start, where = min(offers)
        placed[name] = where, end
        busy[where].append((start, end))
    return max(end for _, end in placed.values())


def _start(task, where, placed, resources, start):
    for parent, data in task["parents"].items():
        source, end = placed[parent]
        rate = min(resources[each].get("bandwidth", math.inf) for each in (source, where))
        start = max(start, end + (0 if source == where else data / rate))
    return start
