"""Timers, conditions and handlers."""

from pathlib import Path

import pytest
from flows import after, attempts, held, log, run, states

from synchro.flow.handlers import compensate, complete, fail, proceed, restart, suspend
from synchro.flow.rules import Rules


def test_a_timeout_with_no_handler_is_a_failure_that_can_be_retried(flow):
    flow.command("sleep 100", timeout=0.05, retries=1, name="job")
    flow.subflow(lambda flow: flow.command("sleep 100"), timeout=0.05, name="inner")
    flow.gate("gate", timeout=0.05)
    assert run(flow, check=False).errors == dict.fromkeys(["job", "inner", "gate"], "it timed out after 0.05 s")
    assert attempts("job") == ["failed", "failed"]


def test_a_timer_races_a_job(flow):
    first = flow.first(flow.command("sleep 100; echo late"), flow.sleep(0.05))
    assert run(flow)[first] is None


@pytest.mark.parametrize("nested", [False, True])
def test_suspend_compensate_continue_on_one_slot(flow, nested):
    def body(flow, **options):
        return flow.command("echo $$ > pid; " + held("job"), name="job", **options)

    job = flow.subflow(body, timeout=0.01) if nested else body(flow, timeout=0.01)
    stopped = f"{after('job')}; until grep -q '^State:.T' /proc/$(cat pid)/status; do sleep 0.02; done; touch go"
    job.on("timeout", compensate(after("job")), suspend(), compensate(stopped), proceed())
    run(flow, slots=1)
    assert attempts("body/job" if nested else "job") == ["done"]


def test_restart_changes_parameters_until_it_works(flow):
    step = flow.parameter("step", 8)
    job = flow.command(f"echo {step} >> log; [ {step} -le 2 ] && echo $HOW", env={"HOW": "plain"})
    job.on("failure", restart(lambda context: {"step": context["parameters"]["step"] // 2}, env={"HOW": "changed"}))
    function = flow.call(lambda order: 6 // order, keywords={"order": 0}).on("failure", restart({"order": 2}))
    result = run(flow)
    assert (log(), result[job], result[function]) == (["8", "4", "2"], "changed", 3)


def test_a_restart_of_a_subflow_changes_the_parameters_inside(flow):
    inner = flow.subflow(lambda flow: flow.command(["expr", flow.parameter("x", 0)]))
    inner.on("failure", restart({"x": 5}))
    assert run(flow)[inner] == "5"


def test_retries_come_first_and_handlers_are_chosen_by_their_conditions_and_counts(flow):
    job = flow.command("echo run >> log; exit 3", retries=1, name="job")
    job.on("failure", complete("wrong"), when=lambda context: context["status"] == 4)
    job.on("failure", restart(), times=2)
    job.on("failure", compensate(lambda context: f"after {context['error']}"), complete(lambda c: c["compensation"]))
    assert run(flow)[job] == "after exit status 3"
    assert len(log()) == 6


def test_a_handler_that_is_used_up_or_does_not_end_the_activity_fails_it(flow):
    flow.command("false", name="endless").on("failure", restart())
    flow.command("false", name="tidy").on("failure", compensate("echo tidied >> log"))
    flow.command("sleep 100", timeout=0.01, name="forced").on("timeout", fail("no patience"))
    flow.command("sleep 100", timeout=0.01, name="broken").on("timeout", suspend(), compensate("false"), proceed())
    flow.command("false", name="raises").on("failure", restart(lambda context: context["nothing"]))
    errors = run(flow, check=False).errors
    assert (len(attempts("endless")), log()) == (11, ["tidied"])
    assert (errors["endless"], errors["tidy"], errors["forced"]) == ("exit status 1", "exit status 1", "no patience")
    assert errors["broken"].startswith("it timed out, and its compensation failed")
    assert "its handler failed: KeyError: 'nothing' (test_exceptions.py" in errors["raises"]


def test_violated_conditions(flow):
    energy = flow.command("echo 5", parse=int)
    flow.command("echo ran >> log", require=energy < 0, name="unhandled")
    before = flow.command("echo ran >> log", require=energy < 0).on("violation", complete("spared"))
    size = flow.parameter("size", 1)
    later = flow.command(["echo", size], parse=int, ensure=lambda found: found > 1).on(
        "violation", restart({"size": 2})
    )
    result = run(flow, check=False)
    assert result.errors == {"unhandled": "its condition `require` does not hold"}
    assert (result[before], result[later], log()) == ("spared", 2, [])


def test_rules_choose_the_compensation(flow):
    def clean(flow, context):
        return flow.command("echo clean")

    def enlarge(flow, context):
        return flow.command(["echo", "enlarge", context["status"]])

    rules = Rules(clean)
    rules.add(lambda context: context["status"] == 9, enlarge)
    jobs = [flow.command(f"exit {status}") for status in (1, 9)]
    for job in jobs:
        job.on("failure", compensate(flow=rules), complete(lambda context: context["compensation"]))
    result = run(flow)
    assert [result[job] for job in jobs] == ["clean", "enlarge 9"]


def test_a_region_is_cancelled_in_the_middle_of_a_handler(flow):
    job = flow.command("sleep 100", timeout=0.01, name="job")
    job.on("timeout", suspend(), compensate(held("compensating")), restart())
    flow.cancel(job, after=flow.command(after("compensating")))
    run(flow)
    assert (states()["job"], attempts("job")) == ("cancelled", ["cancelled"])


@pytest.mark.parametrize("mended", [True, False])
def test_a_handled_activity_that_failed_is_resumed_with_its_handlers(flow, mended):
    job = flow.command("echo run >> log; [ -e mended ]").on("failure", restart(), times=1)
    flow.command("echo next >> log", after=job)
    run(flow, check=False)
    if mended:
        Path("mended").touch()
    assert flow.resume("run", quiet=True, check=False).ok == mended
    assert log() == ["run"] * 3 + ["next" if mended else "run"]
