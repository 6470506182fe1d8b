"""Pre and post steps, retries, checkpoints, logs and staging; here, on Slurm and in a pilot."""

import signal
from pathlib import Path

import pytest
from flows import attempts, log, run, states
from jobs import until

from synchro.flow import stages
from synchro.flow.handlers import restart
from synchro.flow.reader import Run

SLURM, PILOT = "slurm:poll=0.2", "pilot:cores=2,poll=0.2"
THIRD_TIME = "echo x >> count; echo try $(wc -l < count); [ $(wc -l < count) = 3 ] || exit %d"


def test_pre_and_post_steps_go_with_every_retry(flow):
    def post():
        with open("log", "a") as file:
            print("post", file=file)

    job = flow.command(
        "echo job >> log; " + THIRD_TIME % 1, pre="echo pre >> log", post=post, retries=2, retry_delay=0.01
    )
    assert run(flow)[job] == "try 3"
    assert log() == ["pre", "job"] * 3 + ["post"]


def test_a_failed_step_fails_the_activity(flow):
    flow.command("echo job >> log", pre="exit 2", name="before")
    flow.command("true", post=["false"], name="behind")
    errors = run(flow, check=False).errors
    assert errors == {"before": "its pre step failed: exit status 2", "behind": "its post step failed: exit status 1"}
    assert log() == []


def test_each_attempt_has_a_folder_with_its_logs(flow):
    flow.command("echo oops >&2; " + THIRD_TIME % 1, retries=5, name="odd name, ü")
    run(flow)
    tried = Run("run").activities["odd name, ü"].attempts
    assert [(each.number, each.status) for each in tried] == [(1, 1), (2, 1), (3, 0)]
    assert [Path("run", each.folder, "stdout").read_text() for each in tried] == ["try 1\n", "try 2\n", "try 3\n"]
    assert {Path("run", each.folder, "stderr").read_text() for each in tried} == {"oops\n"}


def test_status_75_restarts_the_job_alone_in_the_same_folder_with_no_retry_spent(flow):
    job = flow.command(THIRD_TIME % 75, private=True, pre="echo pre")
    walled = flow.command(
        "[ -e saved ] && exit; trap 'touch saved; exit 75' TERM; sleep 100 & wait", wall_time=1, name="wall"
    )
    result = run(flow)
    assert (result[job], result[walled]) == ("try 3", "")
    assert attempts(job.name) == ["done", "checkpointed", "checkpointed", "done"]
    assert attempts("wall")[-2:] == ["checkpointed", "done"]


def test_a_job_that_checkpoints_for_ever_fails(flow, monkeypatch):
    monkeypatch.setattr(stages, "MAX_CHECKPOINTS", 3)
    flow.command("exit 75", name="job")
    assert "more than 3 times" in run(flow, check=False).errors["job"]


def test_files_are_staged_by_path_and_by_url(flow, tmp_path):
    pytest.importorskip("fsspec")
    Path("one").write_text("1\n")
    Path("two").write_text("2\n")
    Path("join").write_text("#!/bin/sh\ncat a b c > all\n")
    Path("join").chmod(0o755)
    made = flow.command("echo 3 > three", private=True)
    inputs = {"a": "one", "b": (tmp_path / "two").as_uri(), "c": made.file("three")}
    flow.command(["./join"], inputs=inputs, outputs={"all": "results/all", "a": (tmp_path / "copy").as_uri()})
    flow.command("true", inputs={"a": "absent"}, name="lacking")
    errors = run(flow, check=False).errors
    assert (Path("results/all").read_text(), Path("copy").read_text()) == ("1\n2\n3\n", "1\n")
    assert list(errors) == ["lacking"]
    assert "absent" in errors["lacking"]


@pytest.mark.parametrize(("launcher", "allocations"), [(SLURM, 5), (PILOT, 1)])
def test_a_flow_runs_on_a_cluster(slurm, flow, launcher, allocations):
    def body(flow, n):
        return flow.command(f"echo {n} $SLURM_JOB_ID", pre='[ -z "$SLURM_JOB_ID" ]', timeout=60)

    sweep = flow.sweep(body, {"n": range(2)})
    Path("data").write_text("staged")
    function = flow.call(lambda: Path("here").read_text(), inputs={"here": "data"})
    flow.command("[ -e again ] || { touch again; exit 75; }", name="twice")
    result = run(flow, slots=None, launcher=launcher)
    assert [each.split()[0] for each in result[sweep]] == ["0", "1"]
    assert {each.split()[1] for each in result[sweep]} <= set(slurm.submitted())
    assert (result[function], attempts("twice")) == ("staged", ["checkpointed", "done"])
    assert len(slurm.submitted()) == allocations
    until(lambda: not slurm.queue())


def test_a_handler_restarts_a_job_elsewhere(slurm, flow):
    job = flow.command('[ -n "$SLURM_JOB_ID" ] && echo $SLURM_JOB_ID').on("failure", restart(launcher=SLURM))
    assert [run(flow)[job]] == slurm.submitted()


def test_the_time_in_the_queue_is_not_part_of_a_timeout(slurm, project):
    blocker = slurm.ask("sbatch", "--parsable", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 100").strip()
    source = """
        flow.command(held("job"), timeout=0.05, name="job")
        flow.call(lambda: open("log", "a").write("timer\\n"), inline=True, after=flow.sleep(1))
    """
    engine = project.start(source, "--launcher", SLURM)
    project.until_logged(engine, "timer")
    assert project.states["job"] == "queued"
    slurm.ask("scancel", blocker)
    assert "job failed: it timed out" in engine.finish(1).stderr


@pytest.mark.parametrize("launcher", [SLURM, PILOT])
def test_jobs_on_a_cluster_are_adopted_and_cancelled(slurm, project, launcher):
    source = 'flow.command(held("second", "never"), after=flow.command(held("first"), name="first"))'
    engine = project.start(source, "--launcher", launcher, slots=2)
    project.until_logged(engine, "first")
    project.kill(engine)
    engine = project.flow("resume", "run")
    project.touch()
    project.until_logged(engine, "second")
    assert (project.log, attempts("first")) == (["first", "second"], ["done"])
    if launcher == SLURM:
        engine.process.send_signal(signal.SIGINT)
    else:
        project.kill(engine)
        project.flow("cancel", "run").finish()
    engine.finish("failure")
    until(lambda: not slurm.queue())
    assert states()["echo"] == "interrupted"
