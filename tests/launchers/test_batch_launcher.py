"""Jobs with an allocation each, on a real Slurm that refuses them, loses them or does not answer."""

import dataclasses
import re
import shutil
import sys
import time
from pathlib import Path

import pytest
from jobs import until
from launching import HOLD, ONCE, SAVING, adopt, ends, file, go, output, run, states, up

from synchro.launchers import Job, program

SLURM = "slurm:poll=0.1"
TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"


@pytest.fixture(autouse=True)
def _slurm_outlasts_the_bench(slurm, bench):
    pass


def shown(slurm, number):
    return dict(re.findall(r"(\S+?)=(\S*)", slurm.ask("scontrol", "show", "job", number)))


def held(bench, slurm, *jobs, text=SLURM):
    """Leaves the jobs in the queue, as an earlier caller would."""
    with bench.launcher(f"{text},slurm.hold=", survive=True) as launcher:
        for job in jobs:
            launcher.start(job)
    return slurm.submitted()


def test_slurm_is_asked_for_what_the_job_needs_and_never_to_requeue_it(bench, slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "p")
    monkeypatch.setenv("SBATCH_REQUEUE", "1")
    name, when = slurm.reserve(cores=8), time.time() + 600
    needs = {"ranks": 3, "cores": 2, "memory": 600 << 20, "wall_time": 61, "queue": "short", "reservation": name}
    jobs = bench.job("true", name="my job", start_time=when, **needs), bench.job("true")
    asked, plain = (shown(slurm, each) for each in held(bench, slurm, *jobs, text="slurm:account=a,slurm.comment=$x'"))
    wanted = {"NumTasks": "3", "CPUs/Task": "2", "MinMemoryCPU": "100M", "TimeLimit": "00:02:00", "Partition": "short"}
    assert asked.items() >= {**wanted, "Reservation": name, "Requeue": "0", "Account": "a", "Comment": "$x'"}.items()
    assert asked["JobName"].startswith("my_job.")
    assert time.mktime(time.strptime(asked["StartTime"], "%Y-%m-%dT%H:%M:%S")) == pytest.approx(when, abs=60)
    assert plain["TimeLimit"] == "UNLIMITED"  # not PSI/J's ten minutes


def test_what_slurm_rejects_or_would_never_start_is_refused_in_its_words(bench, slurm):
    launcher = bench.launcher(SLURM)
    groups = {
        "reservation is invalid": [bench.shell(ONCE, reservation="absent"), bench.shell(ONCE)],
        "PENDING, Partition(TimeLimit|Config)": [bench.shell(ONCE, queue="short", wall_time=3600)],
        "PartitionConfig|More processors|not available": [bench.shell(ONCE, ranks=9), bench.shell(ONCE, ranks=9)],
        "the same queue, not p and short": [bench.shell(ONCE, queue="p"), bench.shell(ONCE, queue="short")],
    }
    for words, group in groups.items():
        launcher.start_together(group)
        for ended in ends(launcher, *group):
            assert ended.state == "refused" and re.search(words, ended.reason), ended
    launcher.close()
    assert not slurm.queue() and not list(bench.folder.rglob("runs"))


def test_two_groups_that_do_not_fit_side_by_side_take_turns_in_a_reservation(bench, slurm):
    name, launcher = slurm.reserve(cores=6), bench.launcher(SLURM)
    groups = [[bench.shell(HOLD, cores=2, reservation=name) for _ in range(2)] for _ in range(2)]
    for group in groups:
        launcher.start_together(group)
    up(*groups[0])
    until(lambda: list(slurm.queue().values()).count("PENDING") == 1)
    assert not any(file(job, "up").exists() for job in groups[1])
    for group in groups:
        up(*group)
        go(*group)
        assert all(each.ok for each in ends(launcher, *group))


def test_a_queued_group_ends_when_one_of_it_is_cancelled(bench, slurm):
    launcher, group = bench.launcher(f"{SLURM},slurm.hold="), [bench.shell(ONCE) for _ in range(2)]
    launcher.start_together(group)
    until(slurm.queue)
    launcher.cancel(group[0])
    assert states(ends(launcher, *group)) == ["cancelled", "refused"]
    until(lambda: not slurm.queue())


def test_a_queued_job_is_adopted_in_its_place_unless_its_folder_moved(bench, slurm):
    stays, moves = bench.shell(ONCE), bench.shell(ONCE)
    numbers = held(bench, slurm, stays, moves)
    moves = dataclasses.replace(moves, folder=Path(moves.folder).rename("elsewhere"))
    launcher = bench.launcher(SLURM)
    adopt(launcher, stays, moves)
    assert states(ends(launcher, moves)) == ["unstarted"]
    until(lambda: list(slurm.queue()) == numbers[:1])
    slurm.ask("scontrol", "release", numbers[0])
    assert ends(launcher, stays)[0].ok
    assert slurm.submitted() == numbers and len(list(bench.folder.rglob("runs"))) == 1


def test_jobs_that_slurm_ends_can_checkpoint_and_never_count_as_done(bench, slurm):
    Path("saving.py").write_text(SAVING)
    saving = program(bench.folder / "saving.py", "1.5", workers=2, folder="s", cwd=bench.folder / "s/w")
    polite = bench.shell("trap 'exit 0' TERM", "touch up", "sleep 600 & wait")
    launcher = bench.launcher(SLURM)
    for job in (saving, polite):
        launcher.start(job)
    up(saving, polite)
    slurm.ask("scancel", *slurm.queue())
    ended = ends(launcher, saving, polite)
    assert states(ended) == ["evicted", "evicted"]
    assert ended[0].checkpointed and len(list(Path("s/w").glob("saved-*"))) == 2, output(saving, "stderr")


def test_a_warning_for_the_batch_script_goes_to_the_job(bench, slurm):
    launcher, job = bench.launcher(SLURM), bench.shell("trap 'exit 75' USR2", HOLD)
    launcher.start(job)
    up(job)
    slurm.ask("scancel", "--batch", "--signal=USR2", *slurm.queue())
    assert ends(launcher, job)[0].checkpointed


def test_a_job_whose_keeper_dies_is_unknown(bench, slurm):
    launcher, job = bench.launcher(SLURM), bench.shell(HOLD)
    launcher.start(job)
    up(job)
    [keeper] = bench.processes("resident")
    for process in [keeper, *keeper.children()]:
        process.kill()
    [ended] = ends(launcher, job)
    assert ended.state == "unknown" and "FAILED" in ended.reason
    assert ends(launcher, *adopt(launcher, job))[0].reason == ended.reason


@pytest.mark.parametrize("first_time", ['{sbatch} "$@"; ' + TIMED_OUT, TIMED_OUT], ids=["accepted", "lost"])
def test_an_sbatch_that_times_out_leads_to_one_job(bench, slurm, monkeypatch, first_time):
    sbatch = shutil.which("sbatch")
    script = f'if mkdir {bench.folder}/tried; then {first_time.format(sbatch=sbatch)}; fi; exec {sbatch} "$@"'
    bench.command("sbatch", script, monkeypatch)
    [ended] = run(bench.launcher(SLURM), bench.shell(ONCE))
    assert ended.ok and len(slurm.submitted()) == 1


def test_a_job_that_is_queued_twice_by_a_caller_that_never_learns_its_id_runs_once(bench, slurm, monkeypatch):
    job, sbatch = bench.shell(ONCE, HOLD), shutil.which("sbatch")
    with monkeypatch.context() as patch:
        bench.command("sbatch", f'{sbatch} "$@"; {sbatch} "$@"; exec sleep 600', patch)
        caller = bench.caller(SLURM, [job])
    up(job)
    until(lambda: len(slurm.submitted()) == 2 and len(slurm.queue()) == 1)
    [broker] = bench.processes("broker")
    for process in [caller, broker, *broker.children()]:
        process.kill()
    launcher = bench.launcher(SLURM)
    adopt(launcher, job)
    go(job)
    assert ends(launcher, job)[0].ok and file(job, "runs").read_text() == "ran\n"


def test_a_broker_that_is_killed_is_replaced(bench, slurm):
    launcher, job = bench.launcher(SLURM), bench.shell(ONCE, HOLD)
    launcher.start(job)
    up(job)
    bench.processes("broker")[0].kill()
    launcher.start(later := bench.job("true"))
    go(job)
    assert all(each.ok for each in ends(launcher, job, later)) and len(slurm.submitted()) == 2


@pytest.mark.parametrize("answer", ["exit 1", "exit 0"], ids=["failing", "forgetful"])
def test_a_running_job_outlasts_an_squeue_that_is(bench, slurm, monkeypatch, answer):
    squeue, job = shutil.which("squeue"), bench.shell(HOLD)
    script = f'[ -e {bench.folder}/polls ] || exec {squeue} "$@"; echo >> {bench.folder}/polls; {answer}'
    with monkeypatch.context() as patch:
        bench.command("squeue", script, patch)
        launcher = bench.launcher(SLURM)
    launcher.start(job)
    up(job)
    Path("polls").touch()
    until(lambda: len(Path("polls").read_text()) > 5)
    assert not launcher.collect()
    go(job)
    assert ends(launcher, job)[0].ok


def test_patience_with_a_silent_job_or_scheduler_ends(bench, slurm, monkeypatch):
    frozen, queued, unsent = bench.shell(HOLD), bench.shell(ONCE), bench.shell(ONCE)
    held(bench, slurm, queued)
    with bench.launcher(SLURM, survive=True) as launcher:
        launcher.start(frozen)
    up(frozen)
    bench.processes("resident")[0].suspend()
    with monkeypatch.context() as patch:
        for name in ("sbatch", "squeue"):
            bench.command(name, TIMED_OUT, patch)
        launcher = bench.launcher(f"{SLURM},patience=0.5")
    adopt(launcher, frozen, queued)
    launcher.start(unsent)
    ended = ends(launcher, frozen, queued, unsent)
    assert states(ended) == ["unknown", "unstarted", "refused"]
    assert all("Socket timed out" in each.reason for each in ended)
    until(lambda: not slurm.queue())


def test_a_cancel_that_a_frozen_keeper_ignores_goes_to_slurm(bench, slurm):
    launcher, job = bench.launcher(f"{SLURM},patience=2"), bench.shell(HOLD, grace=0)
    launcher.start(job)
    up(job)
    bench.processes("resident")[0].suspend()
    launcher.cancel(job)
    assert ends(launcher, job)[0].state in ("cancelled", "evicted")  # Slurm's CONT wakes it


def test_a_stored_allocation_is_read(bench):
    shutil.copytree(Path(__file__).parent / "version-1/submitted", "job")
    launcher = bench.launcher(SLURM)
    assert ends(launcher, *adopt(launcher, Job(["relax"], "job")))[0].status == 3


def test_an_end_is_seen_without_asking_slurm(bench):
    assert run(bench.launcher("slurm:poll=1d"), bench.job("true"))[0].ok


def test_a_node_without_our_python_says_so(bench, slurm, monkeypatch):
    broken = f'for last; do :; done; sed -i "s|^exec /|exec /absent/|" "$last"; exec {shutil.which("sbatch")} "$@"'
    bench.command("sbatch", broken, monkeypatch)
    for text in (SLURM, "pilot:cores=1,poll=0.1"):
        [ended] = run(bench.launcher(text), bench.job("true"))
        assert ended.state == "refused" and "No such file" in ended.reason
    assert len(slurm.submitted()) == 2


INSIDE = """
import os, signal, sys
from synchro.launchers import Job, create
shows = ["sh", "-c", "echo $SLURM_JOB_ID $SLURM_NTASKS"]
with create(sys.argv[1]) as launcher:
    launcher.start(Job(shows, "job", ranks=2))
    assert launcher.wait()[0].ok, open("job/stderr").read()
assert signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
print(os.environ["SLURM_JOB_ID"], open("job/stdout").readline())
"""


def test_a_caller_inside_a_step_submits_a_job_that_inherits_none_of_it(mpi, bench, slurm):
    srun = ["srun", "--ntasks=1", "--cpu-bind=map_cpu:0", "--mem=100"]
    outer, inner, tasks = mpi.command(*srun, sys.executable, "-c", INSIDE, SLURM).finish().stdout.split()
    assert [outer, inner] == slurm.submitted() and tasks == "2"


def test_a_caller_inside_an_allocation_starts_steps_of_it(mpi, bench, slurm):
    outer, inner, *_ = mpi.command("salloc", "-n", 3, sys.executable, "-c", INSIDE, "steps").finish().stdout.split()
    assert [outer] == [inner] == slurm.submitted()
