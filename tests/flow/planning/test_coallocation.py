"""Coupled programs on the real launchers. They meet at a named pipe, so one that started alone would never end."""

import os
import time
from datetime import datetime
from pathlib import Path

import pytest

from synchro import Flow
from synchro.flow.handlers import restart
from synchro.flow.planning.policy import planned
from synchro.flow.planning.values import PlanningError
from synchro.flow.policy import Task
from synchro.flow.running import Settings
from synchro.flow.work import Command, Outcome

CLUSTER = '[cluster]\nlauncher = "slurm:poll=0.2"\ncores = 4\nspeed = 100\n'
SAY = "echo $SLURM_JOB_ID $SLURM_JOB_RESERVATION"


def couple(flow, label, after=(None, None), **needs):
    os.mkfifo(label)
    needs["together"] = label
    ends = {"writes": f"echo > {label}; {SAY}", "reads": f"read _ < {label}; {SAY}"}
    return [
        flow.command(line, name=f"{label}-{end}", needs=needs, after=before)
        for (end, line), before in zip(ends.items(), after, strict=True)
    ]


def test_two_groups_that_each_need_every_resource_take_turns(run):
    flow = Flow()
    early = flow.command("true")
    late = flow.command("true", after=early)
    couple(flow, "x", (early, late))
    couple(flow, "y", (late, early))
    done = run(flow, "[a]\n[b]")
    assert done.ok and all(sorted(done.where[f"{g}-writes"] + done.where[f"{g}-reads"]) == ["a", "b"] for g in "xy")


def test_each_case_of_a_sweep_is_a_group_of_its_own(run):
    def case(flow, pipe):
        flow.command(["sh", "-c", "echo $0 > $0", pipe], needs={"together": "pair"})
        return flow.command(["cat", pipe], needs={"together": "pair"})

    flow = Flow()
    pipes = flow.command("mkfifo p q r && echo p q r", parse=str.split)
    heard = flow.sweep(case, {"pipe": pipes})
    assert run(flow, slots=3).result[heard] == ["p", "q", "r"]


def test_when_a_member_fails_the_others_are_stopped_and_a_retry_starts_all_again(run):
    flow, pair = Flow(), {"together": "pair"}
    os.mkfifo("pipe")
    flow.command("mkdir once && exit 1; echo hello > pipe", name="writes", needs=pair, retries=1)
    reads = flow.command("cat pipe", name="reads", needs=pair)
    done = run(flow, slots=2)
    assert done.result[reads] == "hello"
    assert [[each.state for each in done.attempts[name]] for name in ("writes", "reads")] == [
        ["failed", "done"],
        ["interrupted", "done"],
    ]


def test_a_member_that_cannot_be_started_does_not_cost_the_others_their_resource(run):
    flow, pair = Flow(), {"together": "pair"}
    flow.command([flow.parameter("program", "./absent")], needs=pair).on("failure", restart({"program": "true"}))
    flow.command("true", name="other", needs=pair)
    done = run(flow, slots=2)
    assert done.ok and done.where["other"] == ["local", "local"]


def test_a_member_does_not_start_without_the_others(run):
    flow = Flow()
    couple(flow, "x", (flow.command("false"), None))
    done = run(flow, slots=2)
    assert list(done.where) == ["false"] and 'with task "x-writes", which will not start' in done.errors["x-reads"]


def test_a_group_shares_one_slurm_job_in_its_reservation_at_its_start_time(run, slurm):
    flow, name, start = Flow(), slurm.reserve(cores=4), int(time.time()) + 2
    members = couple(flow, "x", memory="100 MB")
    flow.command("true", name="later", after=members)
    done = run(flow, f'{CLUSTER}reservation = "{name}"\nstart = {datetime.fromtimestamp(start).isoformat()}')
    assert not done.errors
    assert {done.result[each] for each in members} == {f"{min(slurm.submitted(), key=int)} {name}"}
    assert all(attempt.start >= start for (attempt,) in done.attempts.values())


def test_a_refused_reservation_falls_back_to_the_next_plan(run, slurm):
    flow = Flow()
    couple(flow, "x", affinity="home")
    flow.command("true", name="bound", needs={"resource": "cluster"})
    done = run(flow, f'{CLUSTER}reservation = "absent"\n[laptop]\ncores = 2')
    assert done.where == {"x-writes": ["cluster", "laptop"], "x-reads": ["cluster", "laptop"], "bound": ["cluster"]}
    assert list(done.errors) == ["bound"] and "on cluster, it was refused" in done.errors["bound"]
    assert "reservation" in done.errors["bound"]


def test_a_member_that_a_handler_restarts_takes_the_others_with_it(run):
    flow, pair = Flow(), {"together": "pair"}
    os.mkfifo("pipe")
    line = flow.parameter("line", "sleep 600")
    writes = flow.command(["sh", "-c", line], needs=pair, timeout=0.05)
    writes.on("timeout", restart({"line": "echo hello > pipe"}, timeout=600))
    reads = flow.command("cat pipe", needs=pair)
    assert run(flow, slots=2).result[reads] == "hello"


@pytest.mark.parametrize(
    ("option", "message"),
    [({"category": ("c", 1)}, "category"), ({"here": True}, "its own place"), ({"launcher": "local"}, "its own place")],
)
def test_what_would_let_a_member_start_apart_is_refused_before_the_run(run, option, message):
    flow = Flow()
    flow.command("true", needs={"together": "x"}, **option)
    flow.command("true", needs={"together": "x"})
    with pytest.raises(PlanningError, match=message):
        run(flow)
    assert not Path("run").exists()


def test_a_place_that_only_the_run_tells_is_refused_then(run):
    flow = Flow()
    flow.command("true", name="placed", here=flow.all(True)[0], needs={"memory": "1 MB"})
    assert "its own place" in run(flow).errors["placed"]


def test_a_member_whose_companion_is_done_runs_again_only_if_it_is_set_free(run):
    def pair(**needs):
        flow = Flow()
        early = flow.command("true", needs={"together": "pair"})
        flow.command("until [ -e seen ]; do sleep 0.01; done; test -e mended", name="late", needs=needs)
        flow.command("touch seen", after=early)
        return flow

    assert list(run(pair(together="pair"), slots=2).errors) == ["late"]
    Path("mended").touch()
    assert 'drop its need "together"' in run(pair(together="pair"), resume=True).errors["late"]
    assert run(pair(), resume=True).ok


def test_a_group_moves_on_although_its_refusals_come_one_by_one(tmp_path):
    flow = Flow()
    for name in "xy":
        flow.command("true", name=name, needs={"together": "g", "affinity": "home"})
    (tmp_path / "r.toml").write_text("[first]\ncores = 2\nspeed = 9\n[second]\ncores = 2")
    policy, net = planned(Settings(slots=1, launcher="local", resources=tmp_path / "r.toml")), flow.net()
    policy.begin(net, tmp_path)
    for name in "xy":
        policy.ready(Task(name, name, "true", Command(["true"]), net.transitions[name].hints))
    answers = []
    for start in policy.choose(time.time()):
        assert start.resource == "first" and not answers
        assert policy.ended(start, Outcome(None, error="refused: full", event="refused"), 0)
        policy.ready(start.task)
        answers = policy.choose(time.time())
    assert [start.resource for start in answers] == ["second", "second"]
