"""What every launcher promises: here, on a real Slurm, and in a pilot on it."""

import dataclasses
import json
import signal
import time
from pathlib import Path

import psutil
import pytest
from jobs import until
from launching import HOLD, ONCE, SAVING, STUCK, adopt, ends, file, go, gone, output, run, states, up

from synchro.launchers import Job, Taken, program

ODD = ["a b", "$(touch hacked)", "`touch hacked`", "", "é'\"\\", "two\nlines", "%j", ":", "\udcff"]
ECHO = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['ODD'], os.getcwd()]))"


def test_jobs_end_with_their_status_and_logs_and_text_stays_text(kind, bench, monkeypatch):
    monkeypatch.setenv("INHERITED", "from the caller")
    odd = bench.folder / 'it\'s $(touch hacked) "%j"\n#SBATCH -x'
    (bench.folder / "input").write_text("fed\n")
    jobs = [
        bench.shell('cat; echo "$INHERITED" >&2; exit 3', stdin=bench.folder / "input"),
        bench.shell("kill -SEGV $$"),
        bench.job("no-such-program"),
        bench.job("true", cwd=bench.folder / "absent"),
        Job(bench.python(ECHO, *ODD).command, odd, cwd=odd / "w", env={"ODD": " ".join(ODD)}, name=odd.name),
    ]
    launcher, before = bench.launcher(kind), time.time()
    failed, crashed, absent, homeless, echoed = run(launcher, *jobs)
    assert (failed.state, failed.status, failed.ok) == ("exited", 3, False)
    assert before <= failed.started <= failed.finished <= time.time()
    assert (output(failed.job), output(failed.job, "stderr")) == ("fed\n", "from the caller\n")
    assert str(crashed) == f"killed by signal {signal.SIGSEGV:d}"
    assert absent.state == homeless.state == "error"
    assert "cannot start no-such-program" in absent.reason and "working folder" in homeless.reason
    assert echoed.ok and json.loads(output(echoed.job)) == [ODD, " ".join(ODD), str(odd / "w")]
    assert not list(bench.folder.rglob("hacked"))
    with pytest.raises(Taken):
        launcher.start(dataclasses.replace(failed.job))


def test_ranks_form_one_world_and_a_failing_rank_leaves_its_words(kind, bench):
    code = "import sys\nfrom mpi4py.MPI import COMM_WORLD as w\nif not w.rank: print(w.size, sys.argv[1:])"
    (bench.folder / "fails.py").write_text(
        "import synchro\nsynchro.App({}).run(lambda comm: comm.recv() if comm.rank else (print('so far'), 1 / 0))"
    )
    failing = program(bench.folder / "fails.py", workers=2, folder="failing")
    world, failed = run(bench.launcher(kind), bench.python(code, ":", "a b", ranks=2), failing)
    assert world.ok and output(world.job) == "2 [':', 'a b']\n"
    assert failed.state == "exited" and failed.status
    assert "so far" in output(failing) and "ZeroDivisionError" in output(failing, "stderr")


def test_a_cancel_reaches_ranks_in_a_barrier_and_leaves_time_to_checkpoint(kind, bench):
    (bench.folder / "saving.py").write_text(SAVING)
    deaf = bench.python(STUCK, "deaf", ranks=2, grace=600)
    saving = program(bench.folder / "saving.py", "0", workers=2, folder="s", cwd=bench.folder / "s/w", grace=60)
    launcher = bench.launcher(kind)
    for job in (saving, deaf):
        launcher.start(job)
        up(job)
    launcher.cancel(deaf)
    launcher.cancel(deaf, grace=0.1)
    assert states(ends(launcher, deaf)) == ["cancelled"]
    assert all(map(gone, file(deaf, "pids").read_text().split()))
    launcher.cancel(saving)
    [saved] = ends(launcher, saving)
    assert saved.state == "cancelled" and saved.checkpointed, output(saving, "stderr")
    assert file(saving, "saved-0").exists() and file(saving, "saved-1").exists()


@pytest.mark.parametrize("ranks", [None, 1])
def test_signals_suspension_and_wall_time(kind, bench, ranks):
    job = bench.shell("trap 'touch got' USR1", "echo $$ > pid", HOLD, ranks=ranks)
    late = bench.job("sleep", "600", wall_time=0.2, grace=1, ranks=ranks)
    launcher = bench.launcher(kind)
    launcher.start(job)
    assert states(run(launcher, late)) == ["timeout"]
    up(job)
    process = psutil.Process(int(file(job, "pid").read_text()))
    launcher.send_signal(job, signal.SIGUSR1)
    until(file(job, "got").exists)
    launcher.suspend(job)
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    launcher.resume(job)
    go(job)
    assert ends(launcher, job)[0].ok


def test_files_are_staged_by_path_and_url(kind, bench):
    (bench.folder / "data/deep").mkdir(parents=True)
    (bench.folder / "data/deep/a[1]").write_text("one ")
    (bench.folder / "b").write_text("two")
    url = f"file://{bench.folder}"
    good = bench.shell(
        "mkdir out; cat in/deep/* b > out/c",
        stage_in=[(f"{url}/data", "in"), (bench.folder / "b", "b")],
        stage_out=[("out", f"{url}/results"), ("out/c", bench.folder / "new/c")],
    )
    unfed = bench.shell(ONCE, stage_in=[(bench.folder / "absent", "b")])
    failing = bench.shell("touch c; exit 1", stage_out=[("c", bench.folder / "unwanted")])
    ended = run(bench.launcher(kind), good, unfed, failing)
    assert ended[0].ok and Path("results/c").read_text() == Path("new/c").read_text() == "one two"
    assert ended[1].state == "error" and "absent to b: there is no such file" in ended[1].reason
    assert not file(unfed, "runs").exists() and not Path("unwanted").exists()


def test_a_group_starts_together_or_not_at_all(kind, bench):
    when = time.time() + 0.5
    meeting = [
        bench.shell("touch up", "until [ -e $0/up ]; do sleep 0.05; done".replace("$0", o))
        for o in ("../../1/work", "../../0/work")
    ]
    meeting[1].start_time = when
    broken = [bench.shell(ONCE), bench.job("no-such-program")]
    launcher = bench.launcher(kind)
    launcher.start_together(meeting)
    launcher.start_together(broken)
    ended = ends(launcher, *meeting, *broken)
    assert all(each.ok and each.started >= when for each in ended[:2])
    assert states(ended[2:]) == ["refused", "error"] and not file(broken[0], "runs").exists()


def test_after_the_caller_is_killed_and_the_folder_moved_nothing_runs_twice(kind, bench):
    jobs = [bench.shell(ONCE, HOLD, f"exit {status}") for status in (4, 5, 6)]
    caller = bench.caller(kind, jobs)
    up(*jobs)
    caller.kill()
    caller.wait()
    go(jobs[0])
    until(lambda: '"state"' in output(jobs[0], "attempt"))
    Path("run").rename("moved")
    jobs = [dataclasses.replace(job, folder=f"moved/{n}", cwd=f"moved/{n}/work") for n, job in enumerate(jobs)]
    launcher = bench.launcher(kind)
    meanwhile, running, unwanted, intended = adopt(launcher, *jobs, bench.shell(ONCE))
    first = ends(launcher, meanwhile, intended)
    assert (first[0].status, first[1].state) == (4, "unstarted")
    go(running)
    launcher.cancel(unwanted)
    later = ends(launcher, running, unwanted)
    assert (later[0].status, later[1].state) == (5, "cancelled")
    assert [file(job, "runs").read_text() for job in jobs] == ["ran\n"] * 3
    with pytest.raises(Taken):
        launcher.start(intended)


def test_jobs_that_are_not_to_survive_end_with_their_caller(kind, bench):
    job = bench.python(STUCK, ranks=2, grace=0.1)
    caller = bench.caller(kind, [job], survive=False)
    up(job)
    caller.kill()
    until(lambda: not bench.processes())
    launcher = bench.launcher(kind)
    assert str(ends(launcher, *adopt(launcher, job))[0]) == "cancelled: its caller ended"
