"""A flow is mended and resumed: no work that is still good runs again, and no result goes to the wrong activity."""

from pathlib import Path

import pytest
from flows import log, run

import synchro
from synchro.flow.handlers import compensate, restart
from synchro.flow.net import FlowError

JOB = "echo job >> log; tee out < data"


@pytest.fixture
def again(flow):
    """Builds the flow anew, and runs it or resumes it."""

    def go(build):
        build(flow := synchro.Flow())
        if not Path("run").exists():
            return run(flow, check=False)
        return flow.resume("run", check=False, accept_changes=True, quiet=True)

    Path("data").write_text("1.5")
    return go


@pytest.mark.parametrize("handled", [False, True])
@pytest.mark.parametrize(
    "faulty",
    [{"parse": int}, {"parse": lambda text: (x for x in text)}, {"ensure": lambda x: x > 2}, {"post": "false"}],
)
def test_mending_a_check_does_not_cost_the_job(again, faulty, handled):
    def build(**checks):
        def add(flow):
            job = flow.command(JOB, name="job", pre="echo pre >> log", **{"parse": float, "post": "true"} | checks)
            if handled:
                job.on("timeout", restart())

        return add

    assert not again(build(**faulty)).ok
    assert "post step failed" in again(build(post="exit 3", retries=2)).errors["job"]
    assert (again(build())["job"], log()) == (1.5, ["pre", "job"])


def test_a_post_step_that_works_now_is_all_that_runs(again):
    def build(flow):
        flow.command(JOB, name="job", post="rmdir place")

    assert not again(build).ok
    Path("place").mkdir()
    assert (again(build)["job"], log()) == ("1.5", ["job"])


@pytest.mark.parametrize("checks", [{"parse": int}, {"post": "grep -q 2 out", "parse": float}])
def test_the_job_runs_again_if_the_same_checks_reject_it_again(again, checks):
    def build(flow):
        flow.command(JOB, name="job", **checks)

    assert [again(build).ok, again(build).ok, len(log())] == [False, False, 2]
    Path("data").write_text("2")
    assert (again(build)["job"], len(log())) == (2, 3)


def test_the_job_runs_again_if_it_was_changed_or_compensated(again):
    def build(flow, word, **checks):
        flow.command(f"echo {word}", name="changed", **checks)
        flow.command(JOB, name="undone", **checks).on("failure", compensate("true"))

    assert not again(lambda flow: build(flow, "old", parse=int)).ok
    assert (again(lambda flow: build(flow, "new"))["changed"], log()) == ("new", ["job", "job"])


def test_sweeps_and_loops_repeat_nothing_for_a_check_or_a_limit(again):
    def step(flow, n):
        return flow.command(f"echo {n} >> log; expr {n} + 1", parse=int)

    def build(flow, limit):
        flow.sweep(step, {"n": [10, 11]}, name="sweep", ensure=lambda values: len(values) < limit)
        flow.loop(step, 0, until=lambda n: n == 3, limit=limit, name="loop")

    assert again(lambda flow: build(flow, 2)).errors.keys() == {"sweep", "loop"}
    assert "rename it" in again(lambda flow: build(flow, 2)).errors["sweep"]
    result = again(lambda flow: build(flow, 3))
    assert (result["sweep"], result["loop"], sorted(map(int, log()))) == ([11, 12], 3, [0, 1, 2, 10, 11])


@pytest.mark.parametrize("name", ["job", "größe 2"])
def test_mending_an_item_runs_only_its_case_and_in_a_new_folder(again, name):
    def case(flow, n):
        line = f"echo {n} >> {Path.cwd()}/log; [ -e saved ] || echo {n} > saved; [ {n} -gt 0 ] && cat saved"
        return flow.command(line, private=True, parse=int, name=name)

    assert not again(lambda flow: flow.sweep(case, {"n": [1, -2, 3, 4, 5]})).ok
    result = again(lambda flow: flow.sweep(case, {"n": [1, 2, 3, 5]}))
    assert (result["case"], sorted(log()[5:])) == ([1, 2, 3, 5], ["2", "5"])


@pytest.mark.parametrize("words", ["cab", "b", "ba"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_result_is_not_handed_to_another_activity_that_got_its_name(again, words, nested):
    def build(words, **names):
        def body(flow):
            flow.command("false", after=[flow.command(["echo", word], name=names.get(word)) for word in words])

        return (lambda flow: flow.subflow(body)) if nested else body

    again(build("ab"))
    with pytest.raises(FlowError, match='echo" may now be another activity'):
        again(build(words))
    assert not again(build(words, a="echo", b="echo-2", c="new")).ok


def test_a_loop_that_its_handler_has_failed_goes_on_with_the_round_that_it_was_in(project):
    source = """
        def step(flow, n):
            return flow.command(f"echo {n} >> log; [ {n} != 2 -o -e go ] || sleep 100; expr {n} + 1", parse=int)
        flow.loop(step, 0, until=lambda n: n == 4).on("enough", fail())
    """
    engine = project.start(source)
    project.until_logged(engine, "2")
    project.flow("steer", "run", "throw", "step", "--event", "enough").finish()
    engine.finish(1)
    project.touch()
    project.flow("resume", "run").finish()
    assert project.log == ["0", "1", "2", "2", "3"]


def test_a_restart_with_a_parameter_that_nothing_uses_says_so(flow):
    flow.command(f"echo {flow.parameter('step', 1)} >> log; false", name="job").on("failure", restart({"stpe": 2}))
    assert 'no parameter or keyword "stpe"; did you mean "step"?' in run(flow, check=False).errors["job"]
    assert log() == ["1"]
