"""`synchro flow plan`, judged by the checker."""

import csv
import json
import os
from pathlib import Path

import pytest
from jobs import SYNCHRO
from plan_cases import EQUAL, UNEQUAL, trace
from plan_checker import check, textbook_heft

from synchro.cli import main

TRACE = {
    "name": "tiny",
    "workflow": {
        "tasks": [
            {"name": "a", "runtime": 10, "parents": []},
            {"name": "b\x1b[2J", "runtime": 100, "parents": ["a"]},
            {"name": "c", "runtime": 20, "parents": ["a"], "cores": 4},
        ]
    },
}


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    (tmp_path / "tiny.json").write_text(json.dumps(TRACE))

    def plan(*words, status=0):
        assert main(["flow", "plan", *map(str, words)]) == status, capsys.readouterr().err
        said = capsys.readouterr()
        return said.err if status else json.loads(said.out) if "--json" in words else said.out

    return plan


def answers(shared):
    with open(shared / "wfformat" / "answers.tsv", newline="") as file:
        return {shared / "wfformat" / row["file"]: row for row in csv.DictReader(file, delimiter="\t")}


def test_every_trace_of_every_version(shared, plan, tmp_path):
    tables = (f'[{name}]\nspeed = {r["speed"]}\nbandwidth = "{r["bandwidth"]:.0f} B/s"' for name, r in UNEQUAL.items())
    (tmp_path / "unequal.toml").write_text("\n".join(tables))
    for path in answers(shared):
        for choice, resources in [(4, EQUAL), ("unequal.toml", UNEQUAL)]:
            found, tasks = plan(path, "--resources", choice, "--scheduler", "HEFT", "--json"), trace(path, resources)
            assert check(found["schedule"], tasks, resources) == found["makespan"]
            assert found["makespan"] == pytest.approx(textbook_heft(tasks, resources), rel=0.02), path


def test_one_resource_takes_the_sum_and_many_take_the_critical_path(shared, plan):
    for path, answer in answers(shared).items():
        if int(answer["tasks"]) < 60:
            assert plan(path, "--resources", 1, "--json")["makespan"] == pytest.approx(
                float(answer["sum_runtime_s"]), abs=1e-3
            )
            found = plan(path, "--resources", 60, "--json")
            seconds = {row["task"]: row["end"] - row["start"] for row in found["schedule"]}
            along = sum(seconds[name] for name in found["critical_path"])
            assert found["makespan"] == pytest.approx(along)
            assert round(along, 3) == float(answer["critical_path_s"])


def test_very_many_resources(plan, tmp_path):
    assert plan("tiny.json", "--resources", 10_000, "--json")["makespan"] == 110
    tasks = [{"name": f"t{number}"} for number in range(3000)]
    (tmp_path / "wide.json").write_text(json.dumps({"workflow": {"tasks": tasks}}))
    assert "3,000 activities times 2,000 resources are over" in plan("wide.json", "--resources", 2000, status=2)


def test_a_dag(shared, plan):
    found = plan(shared / "dagman" / "htcondor-example" / "diamond.dag", "--resources", 2, "--json")
    assert [(row["task"], row["start"], row["guessed"]) for row in found["schedule"]] == [
        ("A", 0, True),
        ("B", 1, True),
        ("C", 1, True),
        ("D", 2, True),
    ]


def test_the_stored_sample_of_version_1(plan):
    assert plan("tiny.json", "--resources", 2, "--json") == json.loads(
        Path(__file__).with_name("plan-1.json").read_text()
    )


def test_the_table(plan, tmp_path):
    (tmp_path / "r.toml").write_text("[small]\ncores = 1\nspeed = 2\n[wide]\ncores = 4\ncost = 9")
    assert plan("tiny.json", "--resources", "r.toml").splitlines() == [
        "   start   end  resource  cores  task",
        "*    0.0   5.0  small         1  a",
        "     5.0  25.0  wide          4  c",
        "*    5.0  55.0  small         1  b\\x1b[2J",
        "",
        "makespan       55.0 s",
        "cost           0.20",
        "critical path  a -> b\\x1b[2J",
    ]


def test_a_scheduler_of_ones_own(plan, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from synchro.flow.planning import place\n"
        "def last(problem):\n"
        "    print('thinking')\n"
        "    return place(problem, range(len(problem.tasks)), [task.options[-1] for task in problem.tasks])\n"
        "def idle(problem): pass\n"
        "def broken(problem): 1 / 0\n"
    )
    found = plan("tiny.json", "--resources", 3, "--scheduler", "mine.py:last", "--json")
    assert found["makespan"] == 130 and {row["resource"] for row in found["schedule"]} == {"r3"}
    for name, message in [("idle", "must return a Plan"), ("broken", "ZeroDivision"), ("none", 'no function "none"')]:
        assert message in plan("tiny.json", "--scheduler", f"mine.py:{name}", status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tiny.json --scheduler hefft", 'did you mean "heft"'),
        ("tiny.json --scheduler gone.py:f", "gone.py cannot be used"),
        ("tiny.json --resources 0", "give 1 to 10,000"),
        ("tiny.json --resources -3", "give 1 to 10,000"),
        ("tiny.json --resources gone.toml", "gone.toml: No such file"),
        ("tiny.json --objective soon", 'give "time", "cost"'),
        ("tiny.json --resources narrow.toml", 'no resource can run "c": on narrow, it has 2 of the 4 cores needed'),
        ("net.pnml", "no fixed tasks"),
        ("gone.json", "gone.json"),
    ],
)
def test_what_is_refused(plan, tmp_path, words, message):
    (tmp_path / "narrow.toml").write_text("[narrow]\ncores = 2")
    assert message in plan(*words.split(), status=2)


FLOW = """
import sys, synchro.flow.handlers, helper
print("building")
flow = synchro.Flow()
def work(flow, n):
    return flow.command("touch ran", name="work", needs={"seconds": 10})
size = flow.command("touch ran", name="size", cores=2, needs={"seconds": 1, "output": "5 MB"})
size.on("failure", synchro.flow.handlers.compensate("true"), synchro.flow.handlers.fail())
far = flow.command("touch ran", name="far", after=size, needs={"seconds": 1, "resource": "b"})
wide = flow.sweep(work, {"n": range(int(sys.argv[1]))}, name="wide", after=far, width=2)
flow.subflow(work, 0, name="part", after=flow.sleep(100, after=wide))
flow.sweep(work, {"n": size}, name="open")
flow.run()
"""


def test_a_python_flow_is_planned_and_nothing_is_run_or_written(mpi):
    files = {"f.py": FLOW, "helper.py": "", "r.toml": '[a]\ncores = 2\n[b]\ncores = 1\nbandwidth = "1 MB/s"'}
    for name, text in files.items():
        (mpi.folder / name).write_text(text)
    words, env = [*SYNCHRO, "flow", "plan", "f.py", "--resources", "r.toml", "--json"], {"PYTHONDONTWRITEBYTECODE": ""}
    found = json.loads(mpi.command(*words, "--arg", 3, env=env).finish().stdout)
    starts = {row["task"]: row["start"] for row in found["schedule"]}
    del starts["open/work"]
    assert starts == {"size": 0, "far": 6, "wide/0/work": 7, "wide/1/work": 7, "wide/2/work": 17, "part/work": 127}
    assert found["open_ended"] == ["open"] and found["makespan"] == 137
    assert {file.name for file in mpi.folder.iterdir() if file.suffix not in (".out", ".err")} == files.keys()
    assert not os.path.exists(os.environ["SYNCHRO_HISTORY"])
    assert "has over 250,000 activities" in mpi.command(*words, "--arg", 10**7).finish(2).stderr


def test_replays_at_another_speed_do_not_change_the_durations_of_a_trace(plan, mpi):
    mpi.command(*SYNCHRO, "flow", "run", "tiny.json", env={"SYNCHRO_REPLAY_SPEED": "5000"}).finish()
    words = ["tiny.json", "--resources", 2]
    mpi.command(*SYNCHRO, "flow", "run", *words, "--dir", "run", env={"SYNCHRO_REPLAY_SPEED": "1000"}).finish()
    assert json.loads(Path("run/plan.json").read_text())["makespan"] == pytest.approx(0.11)
    assert plan(*words, "--json")["makespan"] == 110
