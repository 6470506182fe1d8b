"""What is particular to jobs on this host."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jobs import assert_freed, mpiexec, open_mpi, shared_memory, until
from launching import HOLD, ONCE, STUCK, adopt, ends, file, go, gone, output, run, states, up

from synchro.launchers import Job, LaunchError, Local, Taken, local, processes, program, record

SAMPLES = Path(__file__).parent / "version-1"
PRINTING = """
import synchro
class Late:
    def __init__(self, comm, step):
        self.comm, self.step = comm, step
    def __str__(self):
        self.comm.Barrier()  # both ranks are in the middle of a line
        return f"step {self.step}"
app = synchro.App({})
def main(comm):
    for step in range(2):
        print("rank", comm.rank, Late(comm, step))
    app.wait("never")
app.run(main)
"""
PARENT = """
import sys
from mpi4py.MPI import COMM_WORLD as world
from synchro.launchers import Job, Local
if world.rank == 0:
    with Local() as launcher:
        launcher.start(Job([sys.executable, "-c", sys.argv[1]], "inner", ranks=3))
        assert launcher.wait()[0].ok, open("inner/stderr").read()
"""
CHILD = """
import json, os
from mpi4py.MPI import COMM_WORLD as world
cores = world.gather(sorted(os.sched_getaffinity(0)))
if world.rank == 0:
    print(json.dumps([cores, os.environ["OMPI_MCA_pml"], os.environ["MPIR_CVAR_NOLOCAL"]]))
"""


def test_a_rank_that_is_bound_to_a_core_starts_a_new_world_that_is_not(mpi):
    bound = ["--bind-to", "core:overload-allowed"] if open_mpi() else ["-bind-to", "core"]
    outer = [word for word in mpiexec(2) if word not in ("--bind-to", "none")]
    mpi.command(
        *outer,
        *bound,
        sys.executable,
        "-c",
        PARENT,
        CHILD,
        env={"MPIR_CVAR_NOLOCAL": "0", "OMPI_MCA_btl": "self,vader"},
    ).finish()
    cores, *tuning = json.loads((mpi.folder / "inner/stdout").read_text())
    assert tuning == ["ob1", "0"]
    assert len(cores) == 3 and all(os.sched_getaffinity(0) <= set(each) for each in cores)


def test_jobs_side_by_side_are_bound_to_no_core_even_by_an_mpiexec_of_their_own(bench):
    code = "import os; print(*sorted(os.sched_getaffinity(0)))"
    jobs = [bench.python(code, ranks=1), bench.job(mpiexec(1)[0], "-n", "1", sys.executable, "-c", code)]
    assert all(each.ok for each in run(bench.launcher(), *jobs))
    assert [set(map(int, output(job).split())) for job in jobs] == [os.sched_getaffinity(0)] * 2


def test_the_caller_loads_nothing_heavy(mpi):
    code = """
import sys
from synchro.launchers import Job, create
with create("local") as launcher:
    launcher.start(Job(["true"], "job", ranks=1))
    assert launcher.wait()[0].ok
print(*sys.modules.keys() & {"mpi4py", "numpy", "psutil", "psij", "asyncio", "zmq"})
"""
    assert mpi.command(sys.executable, "-c", code).finish().stdout == "\n"


def test_no_rank_outlives_an_mpiexec_that_is_killed(bench):
    launcher, job = bench.launcher(), bench.python(STUCK, "deaf", ranks=2, grace=0.1)
    launcher.start(job)
    up(job)
    [keeper] = bench.processes("keeper")
    keeper.children()[0].kill()
    assert ends(launcher, job)[0].status == -signal.SIGKILL
    assert all(map(gone, file(job, "pids").read_text().split()))


def test_a_cancel_frees_the_shared_memory_of_the_ranks(bench):
    launcher, job = bench.launcher(), bench.python(STUCK, ranks=2)
    launcher.start(job)
    up(job)
    maps = psutil.Process(int(file(job, "pids").read_text().split()[0])).memory_maps()
    launcher.cancel(job)
    ends(launcher, job)
    assert not [each.path for each in maps if each.path.startswith("/dev/shm/") and os.path.exists(each.path)]


def test_a_cancel_finds_processes_that_left_the_session_or_are_suspended(bench):
    daemon = (
        "(setsid sh -c 'trap \"\" TERM HUP; echo $$ > pid; exec sleep 600' &); until [ -s pid ]; do sleep 0.01; done"
    )
    hiding, frozen = bench.shell(daemon, HOLD, grace=0.1), bench.shell("trap 'exit 75' TERM", HOLD, grace=600)
    launcher = bench.launcher()
    for job in (hiding, frozen):
        launcher.start(job)
        up(job)
        launcher.suspend(job)
        launcher.cancel(job)
    assert [each.checkpointed for each in ends(launcher, hiding, frozen)] == [False, True]
    assert gone(file(hiding, "pid").read_text())


def test_a_job_that_ends_just_before_its_cancel_has_succeeded(bench):
    launcher, job = bench.launcher(), bench.shell("echo $$ > pid", HOLD)
    launcher.start(job)
    up(job)
    [keeper] = bench.processes("keeper")
    keeper.suspend()
    go(job)
    until(lambda: psutil.Process(int(file(job, "pid").read_text())).status() == psutil.STATUS_ZOMBIE)
    launcher.cancel(job)
    launcher.wait(0)
    keeper.resume()
    assert ends(launcher, job)[0].ok


def test_what_a_job_leaves_in_the_background_ends_with_it(bench):
    [ended] = run(bench.launcher(), bench.shell("sleep 600 & echo $!"))
    assert ended.ok and gone(output(ended.job))


def test_a_job_whose_keeper_is_killed_is_never_a_success_and_can_still_be_cancelled(bench):
    launcher, jobs = bench.launcher(), [bench.shell(ONCE, HOLD) for _ in range(2)]
    launcher.start_together(jobs)
    up(*jobs)
    bench.processes("keeper")[0].kill()
    go(jobs[0])
    launcher.cancel(jobs[1])
    assert states(ends(launcher, *jobs)) == ["unknown", "cancelled"]
    assert run(launcher, bench.job("true"))[0].ok


def test_a_later_process_with_the_id_of_a_dead_job_is_left_alone(bench):
    before = processes.clock() - 1
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:
        Path("job").mkdir()
        ids = {"keeper": other.pid, "since": before, "pid": other.pid, "seen": before, "mark": "gone-0"}
        record.create("job", record.ATTEMPT, processes.machine() | ids)
        launcher = bench.launcher()
        [job] = adopt(launcher, Job(["true"], "job"))
        launcher.cancel(job, grace=0)
        assert states(ends(launcher, job)) == ["unknown"]
    assert other.returncode == 0


def test_a_keeper_that_is_told_to_end_evicts_its_jobs_and_is_replaced(bench):
    launcher, job = bench.launcher(), bench.shell(HOLD)
    launcher.start(job)
    up(job)
    [keeper] = bench.processes("keeper")
    keeper.terminate()
    assert states(ends(launcher, job)) == ["evicted"]
    until(lambda: gone(keeper.pid))
    assert run(launcher, bench.job("true"))[0].ok


def test_two_callers_that_race_for_a_folder_run_it_once(bench):
    launchers, job = [bench.launcher(), bench.launcher()], bench.shell(ONCE, HOLD)
    launchers[0].start(job)
    try:
        launchers[1].start(job)
    except Taken:
        launchers[1].adopt(job)
    up(job)
    go(job)
    assert all(ends(launcher, job)[0].ok for launcher in launchers)
    assert file(job, "runs").read_text() == "ran\n"


def test_more_jobs_at_once_than_descriptors_or_the_pipes_hold(bench, mpi):
    code = """
import resource, time
from synchro.launchers import Job, Local
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
with Local() as launcher:
    jobs = [Job(["true"], f"{'long' * 50}/{number}", start_time=time.time() + 600) for number in range(500)]
    for job in jobs:
        launcher.start(job)
    for job in jobs:
        launcher.cancel(job)
    while launcher.jobs:
        for ended in launcher.wait():
            print(ended.state)
"""
    assert mpi.command(sys.executable, "-c", code).finish().stdout == "cancelled\n" * 500


def test_closing_waits_for_the_cancels_or_leaves_survivors_running(bench):
    doomed, survivor = bench.shell("echo $$", HOLD), bench.shell(HOLD)
    for job in (doomed, survivor):
        with Local(survive=job is survivor) as launcher:
            launcher.start(job)
            up(job)
    assert gone(output(doomed))
    with pytest.raises(LaunchError, match="closed"):
        launcher.start(bench.job("true"))
    go(survivor)
    launcher = bench.launcher()
    assert ends(launcher, *adopt(launcher, survivor))[0].ok


def test_a_script_with_a_bad_first_line_is_told_why(bench):
    scripts = {"Windows line ends": "#!/bin/sh\r\n", "#!/absent": "#!/absent\n", "byte-order": "\ufeff#!/bin/sh\n"}
    launcher = bench.launcher()
    for cause, text in scripts.items():
        Path("script").write_bytes(text.encode())
        Path("script").chmod(0o755)
        assert cause in run(launcher, bench.job("./script", cwd="."))[0].reason


@pytest.mark.parametrize(("first", "ranks"), [("#!/usr/bin/env sh", None), ("#!/bin/sh", 1)])
def test_windows_line_ends_are_named_when_another_program_looks_for_the_interpreter(bench, first, ranks):
    Path("script").write_bytes(f"{first}\r\ntrue\r\n".encode())
    Path("script").chmod(0o755)
    [ended] = run(bench.launcher(), bench.job("./script", cwd=".", ranks=ranks))
    assert ended.state == "error" and "Windows line ends" in ended.reason


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to the keeper")
@pytest.mark.parametrize("start", ["setsid", "env -i timeout 600"])
def test_what_has_left_the_group_of_a_job_that_succeeds_ends_with_it(bench, start):
    job = bench.shell(f"{start} sh -c 'echo $$; touch up; exec sleep 600' &", "until [ -e up ]; do sleep 0.02; done")
    assert run(bench.launcher(), job)[0].ok and gone(output(job))


def test_a_cancel_does_not_undo_a_job_that_has_ended_but_for_what_it_left_behind(bench):
    left = "(trap 'touch swept' TERM; touch up; while :; do sleep 0.05; done) &"
    launcher, job = bench.launcher(), bench.shell(left, "until [ -e up ]; do sleep 0.02; done", grace=600)
    launcher.start(job)
    until(file(job, "swept").exists)
    launcher.cancel(job, 0)
    assert ends(launcher, job)[0].ok


@pytest.mark.parametrize("change", ["none", "variable", "umask"])
def test_a_launcher_made_ahead_serves_only_a_caller_that_has_not_changed(bench, monkeypatch, change):
    with local.ahead():
        until(lambda: bench.processes("keeper"))
        [early] = bench.processes("keeper")
        if change == "variable":
            monkeypatch.setenv("LATE", "set")
        elif change == "umask":
            bench.stack.callback(os.umask, os.umask(0o057))
        launcher = bench.launcher(survive=True)
    run(launcher, job := bench.shell("echo $PPID $LATE; umask"))
    said = output(job).split()
    assert [str(early.pid) in said, "set" in said, "0057" in said] == [
        change == c for c in ("none", "variable", "umask")
    ]


def test_a_folder_that_cannot_be_written_is_an_error_and_runs_nothing(bench):
    Path("file").touch()
    [ended] = run(bench.launcher(), Job(["touch", "ran"], "file/attempt"))
    assert ended.state == "error" and "Not a directory" in ended.reason and not Path("ran").exists()


def test_a_full_disk_is_named_when_the_folder_cannot_be_made(bench, monkeypatch):
    def mkdir(path, *mode, real=os.mkdir):
        if str(path).endswith("second"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        real(path, *mode)

    launcher, jobs = bench.launcher(), [Job(["touch", "ran"], name) for name in ("first", "second")]
    monkeypatch.setattr(os, "mkdir", mkdir)
    launcher.start_together(jobs)
    first, second = ends(launcher, *jobs)
    assert (first.state, second.state) == ("refused", "error") and "No space left on device" in second.reason
    assert not launcher.jobs and not Path("ran").exists()


def test_stored_records_open_and_a_torn_or_newer_one_is_no_success(bench):
    stored = (SAMPLES / "ended/attempt").read_text()
    here = stored.replace("node7", os.uname().nodename)  # before a reboot
    for name, text in {"whole": stored, "torn": here[:-20], "newer": stored.replace(":1,", ":2,", 1)}.items():
        Path(name).mkdir()
        Path(name, "attempt").write_text(text)
    launcher = bench.launcher()
    whole, torn, newer = ends(launcher, *adopt(launcher, *(Job(["x"], name) for name in ("whole", "torn", "newer"))))
    assert whole.checkpointed and whole.finished - whole.started == 60
    assert torn.state == newer.state == "unknown" and "upgrade" in newer.reason


def test_a_missing_or_mismatched_mpi_ends_a_job_with_its_cause(bench):
    Path("app.py").write_text("import synchro\nsynchro.App({}).run(print)")
    # What a launcher of another MPI does: it starts processes that know nothing of each other.
    Path("foreign").write_text('n=$2; shift 2; for i in $(seq $n); do PMIX_FOREIGN=$i "$@" & done; wait $!')
    absent = bench.job("true", ranks=2, env={"SYNCHRO_MPIEXEC": "absent"})
    foreign = program("app.py", workers=1, folder="job", env={"SYNCHRO_MPIEXEC": f"{shutil.which('sh')} foreign"})
    ended = run(bench.launcher(), absent, foreign)
    assert "cannot start absent" in ended[0].reason
    assert not ended[1].ok and "does not match the MPI library" in output(foreign, "stderr")


def test_a_killed_job_leaves_no_shared_memory_and_nothing_in_the_way_of_a_later_launcher(bench):
    launcher, job = bench.launcher(), bench.python(STUCK, "deaf", ranks=3, grace=0.1)
    launcher.start(job)
    up(job)
    used = [path for pid in file(job, "pids").read_text().split() for path in shared_memory(pid)]
    folders = list(Path(os.environ["TMPDIR"]).glob("ompi.*"))
    assert used and bool(folders) == open_mpi()
    launcher.cancel(job)
    assert states(ends(launcher, job)) == ["cancelled"]
    assert_freed(used + folders)


def test_a_job_can_get_the_signals_that_its_caller_ignores_or_blocks(bench):
    quitting = signal.signal(signal.SIGQUIT, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    try:
        launcher = bench.launcher()
    finally:
        signal.signal(signal.SIGQUIT, quitting)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    numbers = [signal.SIGQUIT, signal.SIGPIPE, signal.SIGUSR2]
    jobs = [bench.shell("ulimit -c 0", f"kill -{number} $$") for number in numbers]
    assert [each.status for each in run(launcher, *jobs)] == [-number for number in numbers]


def test_ranks_write_whole_lines_and_a_kill_loses_none(bench, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    launcher, job = bench.launcher(), bench.python(PRINTING, ranks=3)
    launcher.start(job)
    until(lambda: Path(job.folder, "stdout").exists() and output(job).count("\n") == 4)
    launcher.cancel(job)
    assert states(ends(launcher, job)) == ["cancelled"]
    assert sorted(output(job).splitlines()[:4]) == [f"rank {rank} step {step}" for rank in (0, 1) for step in (0, 1)]
