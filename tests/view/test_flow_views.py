"""Real flows in the terminal, on the page and in a trace; and the layout of graphs and Gantt charts."""

import json
import random
import re
from collections import Counter
from itertools import combinations, pairwise
from types import SimpleNamespace

import pytest
from jobs import SYNCHRO
from viewed import SHOWN, facts, page_data, page_text, runs, screen_of, terminal, trace_events, unpacked, words

from synchro import cli
from synchro.flow.reader import Activity, Attempt
from synchro.view import diagram, gantt

STUDY = """
import synchro
flow = synchro.Flow("study")
mesh = flow.command("true", name="mesh")
cases = flow.sweep(lambda flow, size: flow.command("true", name="solve"), {"size": [1, 2, 3]}, name="cases", after=mesh)
fetch = flow.command("test -e once || { touch once; exit 1; }", name="fetch", retries=1)
plot = flow.command("cat complaint >&2; exit 3", name="plot", after=[cases, fetch])
flow.command("true", name="publish", after=plot)
"""


def made_up(graph, attempts=()):
    """Stands for a FlowRun. An attempt is a name, a state, a start and an end."""
    activities = {name: Activity(name, name) for name in graph}
    for name, state, start, end in attempts:
        activities[name].attempts.append(Attempt(1, state, start, "local", "", end=end))
    run = SimpleNamespace(graph=graph, activities=activities)
    return SimpleNamespace(run=run, plan=[], elapsed=0, span=lambda attempt, _: (attempt.start, attempt.end))


def test_a_flow_with_a_sweep_a_retry_and_a_failure(mpi, opened):
    (mpi.folder / "study.py").write_text(STUDY)
    (mpi.folder / "complaint").write_text(complaint := SHOWN[:42])
    mpi.command(*SYNCHRO, "flow", "run", "study.py", "--dir", "run").finish(1)
    run = mpi.folder / "run"

    lines = words(screen_of(run, 300))
    assert lines[0] == "failed study flow, 8 activities"
    assert f"plot: exit status 3: {complaint}; see {run}/attempts/" in "\n".join(lines)
    assert [line.split()[:3] for line in lines if line.startswith("fetch")] == [["fetch", "done", "2"]]

    page = opened(run)
    boxes = dict(each.split(": ", 1) for each in page.locator(".node title").all_text_contents())
    assert {name: detail.split(",")[0] for name, detail in boxes.items()} == {
        **dict.fromkeys(["mesh", "cases", "fetch"], "done"),
        "cases/solve": "3 done",
        "plot": "failed",
        "publish": "waiting",
    }
    assert page.locator(".barlayer .point").count() == 7
    assert "plot" in page.locator(".ytick text").all_text_contents()
    assert complaint in page.locator("pre").inner_text()
    assert page.locator("img").count() == 0
    assert Counter(each["cat"] for each in trace_events(run) if each["ph"] == "X") == {"done": 5, "failed": 2}


def test_the_names_in_a_flows_file_stay_text(mpi, opened):
    name = "<a href=#><b>x</b></a>&lt;"
    tasks = [{"id": name, "name": name, "parents": [], "children": [], "runtimeInSeconds": 0}]
    workflow = {"specification": {"tasks": tasks, "files": []}, "execution": {"tasks": tasks}}
    (mpi.folder / "odd.json").write_text(json.dumps({"name": name, "schemaVersion": "1.5", "workflow": workflow}))
    mpi.command(*SYNCHRO, "flow", "run", "odd.json", "--dir", "run").finish()
    page = opened(mpi.folder / "run")
    assert [page.locator(each).first.text_content() for each in (".node text", ".ytick text", "td")] == [name] * 3
    assert page.locator("b, a[*|href]").count() == 0


def test_planned_against_actual(mpi, opened, capsys):
    (mpi.folder / "pair.py").write_text(
        "import synchro\n"
        "flow = synchro.Flow('pair')\n"
        "first = flow.command('true', name='first', hints={'seconds': 3600})\n"
        "flow.command('exit 0', name='second', after=first, hints={'seconds': 7200})\n"
    )
    mpi.command(*SYNCHRO, "flow", "run", "pair.py", "--dir", "run", "--resources", 2).finish()
    run = mpi.folder / "run"
    assert facts(run)["planned"] == "3 h 00 min"
    assert re.search(r"second done 1 .* 1 h 00 min .* 2 h 00 min", words(screen_of(run))[-1])
    planned, done = page_data(page_text(run))[0]["timeline"]["data"]
    assert (planned["base"], unpacked(planned["x"]).tolist()) == ([0, 3600], [3600, 7200])
    assert planned["y"] == done["y"] == [0, 1]

    page = opened(run)
    assert page.locator(".xtick text").all_text_contents() == ["0", "1 h", "2 h", "3 h"]
    page.locator(".plot").evaluate("plot => { Plotly.relayout(plot, {'xaxis.range': [0, 10]}) }")
    page.locator(".xtick text").get_by_text("4 s").wait_for()

    for schedule in (5, [{}], [{"task": "first", "resource": "r", "start": "0", "end": None}]):
        (run / "plan.json").write_text(json.dumps({"version": 1, "schedule": schedule}))
        assert cli.main(["top", str(run)]) == 2
        assert "plan.json is not a plan" in capsys.readouterr().err


def test_a_running_flow_and_its_hub_until_the_engine_dies(mpi):
    (mpi.folder / "member.py").write_text(
        "import time, synchro.hub\nwith synchro.hub.Member() as me:\n    me.report(x=41.5)\n    time.sleep(600)\n"
    )
    (mpi.folder / "live.py").write_text(
        "import sys, synchro\n"
        "flow = synchro.Flow('live', state={'x': 0.0})\n"
        "flow.command([sys.executable, 'member.py'], name='slow', after=flow.command('true', name='quick'))\n"
    )
    (run := mpi.folder / "run").mkdir()
    with terminal(run) as top:
        job = mpi.command(*SYNCHRO, "flow", "run", "live.py", "--dir", run)
        for text in ("running live flow, 2 activities", "ended 1 of 2 (50%)", "slow running 1", "run 1 of 2"):
            top.shows(text)
        top.press("l")
        top.shows("41.5")
        top.press("h")
        job.kill()
        top.shows("crashed live")
        top.press("q")
    assert runs(run)[0].status == "crashed"


@pytest.mark.parametrize("seed", range(10))
def test_arrows_join_exactly_the_right_boxes_and_cross_none(seed):
    chance, names = random.Random(seed), [f"{letter}x" for letter in "abcdefghijklmnopqrst"]
    graph = {name: chance.sample(names[:place], min(place, chance.randrange(4))) for place, name in enumerate(names)}
    drawn = diagram.diagram(made_up(graph))
    boxes = drawn["nodes"]
    assert all(a["x"] != b["x"] or abs(a["y"] - b["y"]) > a["height"] for a, b in combinations(boxes, 2))
    arrivals = {(box["x"], box["y"] + box["height"] / 2): box["label"] for box in boxes}
    onward = {}
    for path in drawn["edges"]:
        left, start, *_, right, end = map(float, re.findall(r"[\d.]+", re.split("[mh]", path)[0]))
        if "h" in path:
            assert not any(box["x"] == right + 6 and 0 <= end - box["y"] <= box["height"] for box in boxes)
        onward.setdefault((left, start), []).append((right + (float(path.split("h")[1]) if "h" in path else 6), end))

    def reached(point):
        return [name for to in onward.get(point, ()) for name in ([arrivals[to]] if to in arrivals else reached(to))]

    for box in boxes:
        after = reached((box["x"] + box["width"], box["y"] + box["height"] / 2))
        assert sorted(after) == [name for name in names if box["label"] in graph[name]]


def test_a_huge_flow_gives_small_charts_in_which_its_one_failure_shows():
    names = [f"job-{number}" for number in range(20_000)]
    attempts = [(name, "done", place // 50, place // 50 + 1) for place, name in enumerate(names)]
    attempts[12_345] = (names[12_345], "failed", *attempts[12_345][2:])
    chart = gantt.gantt(made_up(dict.fromkeys(names, ()), attempts))
    assert sum(len(each["y"]) for each in chart["data"]) <= gantt.MAX_BARS
    assert (chart["data"][-1]["name"], chart["data"][-1]["base"]) == ("failed", [246])
    [box] = diagram.diagram(made_up(dict.fromkeys(names, ())))["nodes"]
    assert box["title"] == "job-*: 20,000 waiting"
    chain = {names[0]: []} | {after: [before, names[0]] for before, after in pairwise(names)}
    assert "first 600 boxes" in diagram.diagram(made_up(chain))["note"]
