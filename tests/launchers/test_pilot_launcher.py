"""Many jobs in one allocation of a real Slurm."""

import time

import pytest
import slurm as clusters
from jobs import open_mpi, until
from launching import HOLD, ONCE, STUCK, adopt, ends, file, go, gone, output, run, states, up

PILOT = "pilot:poll=0.1,cores=4"


def most_at_once(ended):
    return max(sum(each.job.width for each in ended if each.started <= now.started < each.finished) for now in ended)


def test_one_allocation_takes_many_jobs_within_its_cores_and_is_released(slurm, bench):
    launcher = bench.launcher(PILOT)
    jobs = [bench.shell("echo $SLURM_JOB_ID", cores=1 + number % 3) for number in range(100)]
    jobs += [bench.shell("echo $SLURM_JOB_ID", ranks=1, memory=100 << 20, cores=2) for _ in range(3)]
    ended = run(launcher, *jobs) + run(launcher, bench.shell("echo $SLURM_JOB_ID"))
    assert all(each.ok for each in ended) and 1 < most_at_once(ended) <= 4
    assert [output(each.job).strip() for each in ended] == slurm.submitted() * len(ended)
    launcher.close()
    until(lambda: not slurm.queue())


def test_groups_take_turns_and_a_waiting_job_can_be_cancelled(slurm, bench):
    launcher, waiting = bench.launcher(PILOT), bench.shell(ONCE, cores=4)
    groups = [[bench.shell(HOLD) for _ in range(3)] for _ in range(2)]
    launcher.start_together(groups[0])
    launcher.start(waiting)
    launcher.start_together(groups[1])
    up(*groups[0])
    launcher.cancel(waiting)
    assert states(ends(launcher, waiting)) == ["cancelled"]
    assert not any(file(job, "up").exists() for job in groups[1])
    for group in groups:
        up(*group)
        go(*group)
        assert all(each.ok for each in ends(launcher, *group))
    assert not file(waiting, "runs").exists()


def test_a_pilot_outlasts_a_time_in_which_its_files_cannot_be_reached(slurm, bench):
    launcher, first, second = bench.launcher(PILOT), bench.shell(HOLD), bench.shell(HOLD)
    launcher.start(first)
    launcher.start(second)
    up(first, second)
    boxes = list(bench.folder.glob("run/pilot-*/*box"))
    for box in boxes:
        box.rename(box.with_suffix(".away"))
    go(first)
    until(lambda: "finished" in output(first, "attempt"))
    for box in boxes:
        box.with_suffix(".away").rename(box)
    assert len(boxes) == 2 and ends(launcher, first)[0].ok
    go(second)
    assert ends(launcher, second)[0].ok


def test_what_no_pilot_could_hold_is_refused(slurm, bench):
    wide, long = run(
        bench.launcher(f"{PILOT},wall_time=1m"), bench.job("true", ranks=5), bench.job("true", wall_time=61)
    )
    assert str(wide) == "refused: it needs 5 cores at once, and the launcher has cores=4"
    assert str(long) == "refused: it needs 61 s, and the pilot's wall time is 60 s"
    assert not slurm.submitted()
    assert states(run(bench.launcher("pilot:poll=0.1,cores=17"), bench.job("true"))) == ["refused"]


def test_jobs_that_an_evicted_pilot_had_not_started_go_to_the_next(slurm, bench):
    launcher, running, waiting = bench.launcher(PILOT), bench.shell(HOLD, cores=4), bench.shell(ONCE)
    launcher.start(running)
    launcher.start(waiting)
    up(running)
    slurm.ask("scancel", *slurm.queue())
    assert states(ends(launcher, running, waiting)) == ["evicted", "exited"]
    assert file(waiting, "runs").read_text() == "ran\n" and len(slurm.submitted()) == 2


def test_a_job_that_needs_more_time_than_is_left_waits_for_the_next_pilot(slurm, bench):
    jobs = [bench.shell("echo $SLURM_JOB_ID", wall_time=seconds) for seconds in (300, 10, 300)]
    assert all(each.ok for each in run(bench.launcher(f"{PILOT},queue=short"), *jobs))
    first, second = slurm.submitted()
    assert [output(job).strip() for job in jobs] == [first, first, second]


def test_an_idle_pilot_ends_and_a_later_job_gets_another(slurm, bench):
    launcher = bench.launcher(f"{PILOT},idle=0.1")
    for _ in range(2):
        assert run(launcher, bench.job("true"))[0].ok
        until(lambda: not slurm.queue())
    assert len(slurm.submitted()) == 2


def test_a_later_caller_takes_over_the_pilot_and_its_queue(slurm, bench):
    running, waiting = bench.shell(HOLD, cores=4), bench.shell(ONCE)
    with bench.launcher(PILOT, survive=True, folder="pilots") as launcher:
        launcher.start(running)
        launcher.start(waiting)
    up(running)
    launcher = bench.launcher(PILOT)
    adopt(launcher, running, waiting)
    launcher.start(new := bench.job("true"))
    go(running)
    assert all(each.ok for each in ends(launcher, running, waiting, new))
    assert file(waiting, "runs").read_text() == "ran\n" and len(slurm.submitted()) == 1
    [pilot] = (bench.folder / "pilots").iterdir()
    assert pilot.stat().st_mode & 0o077 == 0


def test_a_job_with_a_later_start_does_not_hold_up_the_pilot(slurm, bench):
    launcher = bench.launcher(PILOT)
    launcher.start(bench.job("true", cores=4, start_time=time.time() + 600))
    assert run(launcher, bench.job("true"))[0].ok


@pytest.fixture
def two_nodes(monkeypatch):
    """They declare no memory."""
    with clusters.running(nodes=2, cpus=2, memory=None) as cluster:
        monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
        yield cluster


def test_a_pilot_uses_all_its_nodes_and_memory_counts_only_where_declared(two_nodes, bench):
    assert run(bench.launcher("slurm:poll=0.1"), bench.job("true", ranks=1, memory=1 << 30))[0].ok
    launcher = bench.launcher(PILOT)
    jobs = [bench.shell("echo $SLURMD_NODENAME", HOLD, cores=2, memory=1 << 30) for _ in range(2)]
    launcher.start_together(jobs)
    up(*jobs)
    until(lambda: all(map(output, jobs)))
    assert sorted(map(output, jobs)) == ["n1\n", "n2\n"]
    go(jobs[0])
    launcher.cancel(jobs[1])
    assert states(ends(launcher, *jobs)) == ["exited", "cancelled"]
    assert "needs 3 cores on one node" in run(launcher, bench.job("true", cores=3))[0].reason
    if not open_mpi():  # that wheel cannot be started by Slurm
        launcher.start(wide := bench.python(STUCK, ranks=3))
        up(wide)
        launcher.cancel(wide)
        assert states(ends(launcher, wide)) == ["cancelled"]
        assert list(map(gone, file(wide, "pids").read_text().split())) == [True] * 3
