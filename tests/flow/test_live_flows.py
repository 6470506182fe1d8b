"""Predicates and people steer a flow while it runs, and change it."""

import math

import pytest
from flows import after, attempts, held, log, run, states

import synchro
from synchro.flow.handlers import restart
from synchro.flow.net import FlowError

SOLVER = """
    import math, os, time
    def solver():
        with synchro.Member() as member:
            print("joined", file=open("log", "a"), flush=True)
            while not os.path.exists("go"):
                time.sleep(0.02)
            member.report(residual=0.5)
            print(member.wait("stop"), file=open("log", "a"), flush=True)

    @synchro.predicate(on="observed", once=True)
    def close_enough(state, control):
        if (state["residual"] < LIMIT).any():
            control.open("gate", "opened")
            control.signal("stop", "stopped")

    LIMIT = 1
    flow.watch({"residual": math.inf}, close_enough)
    flow.call(solver)
    flow.command(logged(flow.gate("gate")))
"""


def solver():
    def solve(residual):
        with synchro.Member() as member:
            member.report(residual=residual)
            return member.wait("stop")

    return solve


def test_a_predicate_restarts_a_solver_that_diverges_and_the_old_state_is_not_held_against_it(flow):
    def diverged(state, control):
        control.throw("diverged", state.members[state["residual"] > 1e6], data=7)
        control.signal("stop", "converged", to=state.members[state["residual"] < 0])

    flow.watch({"residual": 0.0}, diverged)
    handled = flow.call(solver(), keywords={"residual": math.inf}, name="handled")
    handled.on("diverged", restart(lambda context: {"residual": -context["data"]}))
    flow.call(solver(), math.inf, name="unhandled")
    result = run(flow, check=False)
    assert (result[handled], attempts("handled")) == ("converged", ["cancelled", "done"])
    assert result.errors == {"unhandled": 'it was stopped by the event "diverged"'}


def test_a_predicate_blocks_opens_and_cancels_paths(flow):
    @synchro.predicate(on="observed")
    def steer(state, control):
        if (state["residual"] == 1).any():
            control.block([blocked, "forgotten"])
            control.cancel(["doomed", "inline"])
            control.signal("stop", to="first")
        if (state["residual"] == 2).any():
            control.memory.setdefault("waited", states()["blocked"])
            control.cancel("bystanders")
            control.signal("stop", control.memory["waited"], to="second")
            control.open(blocked)

    bystander = flow.command(held("bystander"), name="bystander")
    first = flow.call(solver(), 1, name="first")
    second = flow.call(solver(), 2, name="second", after=first)
    blocked, *_ = (
        flow.command(f"echo {name} >> log", name=name, after=first) for name in ("blocked", "forgotten", "doomed")
    )
    flow.call(int, inline=True, after=first, name="inline")
    flow.command("true", after=flow.gate("never"), name="behind")
    flow.watch({"residual": 0.0}, steer, {"bystanders": [bystander]})
    assert run(flow)[second] == "waiting"
    assert set(log()) - {"bystander"} == {"blocked"}
    assert {states()[name] for name in ("forgotten", "doomed", "inline", "bystander", "never")} == {"cancelled"}
    assert states()["behind"] == "skipped"


def test_a_member_finds_the_hub_of_the_engine_that_resumes(project):
    engine = project.start(SOLVER)
    project.until_logged(engine, "joined")
    project.kill(engine)
    engine = project.flow("resume", "run")
    project.touch()
    engine.finish()
    assert sorted(project.log) == ["joined", "opened", "stopped"]


def test_a_predicate_that_raises_costs_no_job(project):
    project.touch()
    engine = project.start(SOLVER.replace('"gate", "opened"', '"gaet"'))
    assert engine.process.wait(60) == 2
    assert 'close_enough failed: the flow has no activity "gaet"; did you mean "gate"?' in engine.stderr
    assert "Traceback" not in engine.stderr
    project.flow("cancel", "run").finish()
    engine.finish(2)


def test_fields_that_cannot_work_are_refused_and_leave_no_run(flow, tmp_path):
    flow.watch({"residual": 0.0}, "absent.py")
    with pytest.raises(FlowError, match="there is no predicate file"):
        run(flow)
    assert not list(tmp_path.iterdir())


def test_a_person_opens_blocks_cancels_and_throws(project):
    source = """
        asked = flow.gate("asked", manual=True)
        flow.command(logged(asked), name="answer")
        flow.command(held("job", "never"), name="job").on("enough", complete())
        flow.sweep(lambda flow, n: flow.command(held(n, "never"), name="case"), {"n": [0]}, name="sweep")
    """
    engine = project.start(source)
    project.until_logged(engine, "job", "0")

    def steer(*words, status=0):
        return project.flow("steer", "run", *words).finish(status).stderr

    assert 'did you mean "answer"' in steer("block", "anser", status=2)
    steer("block", "answer")
    steer("throw", "job", "--event", "enough")
    steer("cancel", "sweep/0/case")
    steer("open", "asked", "--data", "yes")
    project.until_state("sweep", "done")
    project.kill(engine)
    assert "no engine is running" in steer("open", "answer", status=2)
    assert "yes" not in project.log
    engine = project.flow("resume", "run")
    engine.until(lambda: "running" in project.flow("status", "run").finish().stdout)
    steer("open", "answer")
    engine.finish()
    assert (project.log[-1], project.states["sweep/0/case"]) == ("yes", "cancelled")


def test_parts_and_rules_are_added_and_replaced_while_the_flow_runs(project):
    source = """
        def usual(flow, n):
            flow.command(logged(f"usual{n}"))
        def special(flow, n):
            flow.command(logged(f"special{n}"))
        def case(flow, n):
            wait = flow.command(held(f"case{n}"), name="wait")
            flow.select(rules, n, after=wait)
        rules = Rules(usual)
        early = flow.command("echo E")
        sweep = flow.sweep(case, {"n": [1, 2]})
        flow.command(logged("old"), after=sweep, name="replaced")
        flow.command(logged("removed"), after=sweep, name="removed")
    """
    engine = project.start(source)
    project.until_logged(engine, "case1", "case2")
    project.write(source + "\n        flow.command(")
    assert "SyntaxError" in project.flow("update", "run").finish(2).stderr
    project.write(source.replace("[1, 2]", "[2, 1]"))
    assert '"case" has started' in project.flow("update", "run").finish(2).stderr
    project.write(source + '    flow.command("true", needs={"memory": "1 MB"})')
    assert "cannot be given needs" in project.flow("update", "run").finish(2).stderr
    changed = source.replace('"old"', '"new"').replace("[1, 2]", "[1, 2, 3]").rpartition("flow.command")[0]
    project.write(changed + 'rules.add(lambda n: n > 1, special)\n        flow.command(logged(early), name="added")')
    assert project.flow("update", "run").finish().stdout == "changed case, replaced; added added; removed removed\n"
    project.until_logged(engine, "E", "case3")
    project.kill(engine)
    project.touch()
    project.flow("resume", "run").finish()
    assert sorted(project.log) == ["E", "case1", "case2", "case3", "new", "special2", "special3", "usual1"]
    assert "removed" not in project.states


def test_an_activity_that_waits_for_a_slot_is_replaced(project):
    source = f'flow.command(held("first"))\nflow.command("{after("first")}; echo old >> log")'
    engine = project.start(source, slots=1)
    project.until_logged(engine, "first")
    project.write(source.replace("old", "new"))
    project.flow("update", "run").finish()
    project.touch()
    engine.finish()
    assert project.log == ["first", "new"]


@pytest.mark.parametrize("how", ["update", "cancel and resume"])
def test_what_failed_runs_again_without_waiting_for_the_rest(project, how):
    source = """
        flow.sweep(lambda flow, n: flow.command(f"echo {n} >> log; [ {n} = 0 ] && sleep 100; BAD"), {"n": [0, 1]})
        flow.command("echo top >> log; BAD", name="top")
    """
    engine = project.start(source.replace("BAD", "false" if how == "update" else "[ -e go ]"))
    project.until_state("top", "failed")
    project.until_state("lambda/1/echo", "failed")
    if how == "update":
        project.write(source.replace("BAD", "true"))
        project.flow("update", "run").finish()
    else:
        project.flow("cancel", "run").finish()
        project.touch()
        engine = project.flow("resume", "run")
    project.until_state("top", "done")
    project.until_state("lambda/1/echo", "done")
    project.flow("cancel", "run").finish()
    engine.finish(130)
    assert (project.log.count("top"), project.log.count("1")) == (2, 2)
