"""Whatever fails, the whole job ends: non-zero, with one traceback that names the rank, and no process left."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from jobs import assert_freed, mpiexec, open_mpi, shared_memory
from programs import hold_the_gil_until, poll_until, relaying, spin_until

import synchro

SECONDS = 30  # far above what is needed, and far below a hang


def fail():
    print("printed before the failure")
    raise ValueError("boom")


def assert_one_report(job, *texts):
    job.finish("failure", SECONDS)
    assert job.stderr.count("synchro: rank") == 1, job.stderr
    for text in texts:
        assert text in job.stderr


@pytest.mark.parametrize(
    ("place", "who"),
    [
        ("main", "rank 1 failed"),
        ("every main", "failed"),
        ("handler", "rank 1 failed"),
        ("when", "rank 1 failed"),
        ("predicate", "rank 2 (the synchronizer) failed"),
        ("main, with the synchronizer stuck", "rank 1 failed"),
        ("main, with a thread left running", "rank 1 failed"),
        ("background thread", "rank 1 failed"),
        ("before the App", "rank 1 failed"),
        ("everywhere before the App", "rank 0 failed"),
        ("before the run", "rank 2 failed"),
        ("after the run", "rank 1 failed"),
    ],
)
def test_an_exception_ends_the_job(mpi, place, who):
    def program():
        from mpi4py import MPI

        rank = MPI.COMM_WORLD.rank
        if (place == "before the App" and rank == 1) or place == "everywhere before the App":
            fail()

        def judge(state, control):
            if place == "predicate":
                fail()
            if "stuck" in place:
                Path("judging").touch()
                time.sleep(1000)

        app = synchro.App({"x": 0}, [synchro.predicate(on="observed")(judge)])
        app.on("poke")(lambda _: fail())

        def main(comm):
            if place == "every main":
                fail()
            if comm.rank == 1:
                if place in ("predicate", "main, with the synchronizer stuck"):
                    app.report(x=1)
                    poll_until(Path("judging").exists)
                if "left running" in place:
                    threading.Thread(target=time.sleep, args=[1000]).start()
                if place.startswith("main"):
                    fail()
                if place == "background thread":
                    app._run.worker.meeting.back.drain = fail
                if place in ("handler", "when"):
                    try:
                        app.send("poke" if place == "handler" else "cut", to=1)
                        app.cancellable("cut", when=lambda _: fail())(spin_until)(lambda: False)
                    except Exception:
                        print("the failure was hidden")
            if place != "after the run":
                comm.recv()

        if place == "before the run" and rank == 2:
            fail()
        app.run(main)
        if rank == 1:
            fail()
        MPI.COMM_WORLD.Barrier()

    job = mpi.start(program)
    assert_one_report(job, who, "ValueError: boom")
    assert "printed before the failure" in job.stdout


@pytest.mark.parametrize(("code", "status"), [(0, 1), (3, 3), ("bad input", 1), (75, 1)])
def test_sys_exit_on_one_rank_ends_the_job(mpi, code, status):
    def program():
        relaying().run(lambda comm: sys.exit(code) if comm.rank else comm.Barrier())

    job = mpi.start(program, env={"SYNCHRO_CHECKPOINT_GRACE": "1"})
    assert_one_report(job, f"rank 1 called sys.exit({code!r})")
    assert job.status == status


@pytest.mark.parametrize("rank", [0, 2])
def test_sys_exit_before_the_run_ends_the_job(mpi, rank):
    def program():
        from mpi4py import MPI

        app = relaying()
        if MPI.COMM_WORLD.rank == rank:
            sys.exit()
        app.run(print)

    assert_one_report(mpi.start(program), f"rank {rank} exited, but every rank must call run()")


@pytest.mark.parametrize("code", [0, 75])
def test_sys_exit_on_all_ranks_is_a_clean_end(mpi, code):
    def program():
        relaying().run(lambda comm: sys.exit(code))

    for workers in (2, None):
        assert "Traceback" not in mpi.run(program, workers, status=code).stderr


@pytest.mark.parametrize("place", ["main", "handler", "predicate"])
def test_a_single_process_raises_as_python_does(mpi, place):
    def program():
        app = synchro.App({"x": 0}, [lambda state, control: state["x"].any() and fail()])
        app.on("poke")(lambda _: fail())

        def main(comm):
            if place == "main":
                fail()
            try:
                app.send("poke", to=0) if place == "handler" else app.report(x=1)
                spin_until(lambda: False)
            except Exception:
                return

        with pytest.raises(ValueError, match="boom"):
            app.run(main)
        return app.run(lambda comm: "and it runs again")

    assert mpi.run(program, None).values == ["and it runs again"]


def ready(job, workers=2):
    job.until(lambda: all((job.folder / f"ready {rank}").exists() for rank in range(workers)))


@pytest.mark.parametrize("doing", ["computing", "waiting", "deadlocked", "holding the GIL"])
def test_ctrl_c_ends_the_job(mpi, doing):
    def program():
        app = relaying()

        def main(comm):
            Path(f"ready {comm.rank}").touch()
            if doing == "computing":
                spin_until(lambda: False)
            app.wait("never") if doing == "waiting" else comm.recv() if doing == "deadlocked" else None
            sum(range(10**13))

        app.run(main)

    job = mpi.start(program)
    ready(job)
    job.process.send_signal(signal.SIGINT)
    if open_mpi():  # its launcher kills the ranks itself
        job.finish("failure", SECONDS)
    else:
        assert_one_report(job, "rank", "KeyboardInterrupt")


def interrupt_all(job, number):
    for rank in range(3):
        os.kill(job.pid(rank), number)


def test_a_program_may_handle_ctrl_c(mpi):
    def program():
        app = relaying()

        def main(comm):
            try:
                Path(f"ready {comm.rank}").touch()
                spin_until(lambda: False)
            except KeyboardInterrupt:
                app.order("still there", to=comm.rank)
                app.wait("still there")
                with pytest.raises(TimeoutError):  # beyond the time in which an unseen Ctrl-C ends the job
                    app.wait("never", timeout=3.5)
                return "saved"

        return app.run(main)

    job = mpi.start(program)
    ready(job)
    interrupt_all(job, signal.SIGINT)
    assert job.finish().values == ["saved", "saved", None]


@pytest.mark.parametrize("target", ["one worker", "the synchronizer", "all", "the launcher", "a single process"])
def test_an_os_signal_becomes_one_signal_to_all(mpi, target):
    if target == "the launcher" and open_mpi():
        pytest.skip("Open MPI's launcher kills the ranks a second after SIGTERM")

    def program():
        app = relaying(os_signals={"SIGTERM": "checkpoint"})

        def main(comm):
            Path(f"ready {comm.rank}").touch()
            while not app.safepoint("checkpoint"):
                pass
            poll_until(Path("sent").exists)
            app.order("fence", to=comm.rank)
            app.wait("fence")
            return any(app.safepoint("checkpoint") for _ in range(20))

        return app.run(main)

    alone = target == "a single process"
    job = mpi.start(program, None if alone else 2)
    ready(job, 1 if alone else 2)
    if target == "all":
        interrupt_all(job, signal.SIGTERM)
    else:
        pids = {"one worker": 1, "the synchronizer": 2}
        os.kill(job.pid(pids[target]) if target in pids else job.process.pid, signal.SIGTERM)
    (mpi.folder / "sent").touch()
    assert job.finish().values == ([False] if alone else [False, False, None])


def test_a_second_ctrl_c_always_aborts(mpi):
    def program():
        app = relaying(os_signals={"SIGINT": "checkpoint"})

        def main(comm):
            Path(f"ready {comm.rank}").touch()
            app.wait("checkpoint")
            hold_the_gil_until(f"never{comm.rank}") if comm.rank else comm.recv()

        app.run(main)

    job = mpi.start(program)
    ready(job)
    os.kill(job.pid(2), signal.SIGINT)
    job.until((mpi.folder / "never1.held").exists)
    os.kill(job.pid(2), signal.SIGINT)
    job.until(lambda: "KeyboardInterrupt" in job.stderr)
    (mpi.folder / "never1").touch()
    assert_one_report(job, "a second Ctrl-C")


def test_a_launcher_that_starts_worlds_of_one_rank_is_refused(mpi):
    def program():
        relaying().run(lambda comm: print("worked alone"))

    # As with a launcher of another MPI: the ranks are told the size, but cannot reach each other.
    hidden = '$(env | grep -oE "^(PMI_(FD|PORT|ID)|PMIX_[A-Za-z0-9_]*)" | sed "s/^/-u /")'
    job = mpi.command(*mpiexec(3), "sh", "-c", f'exec env {hidden} "$@"', "sh", *mpi.python(program))
    assert_one_report(job, "the launcher started 3 processes", "world of one rank")
    assert "worked alone" not in job.stdout


def test_ranks_with_different_fields_are_refused(mpi):
    def program():
        from mpi4py import MPI

        synchro.App({"x": 0.0 if MPI.COMM_WORLD.rank == 1 else 0}).run(print)

    assert_one_report(mpi.start(program), "rank 1 has x: float, not x: int")


def test_importing_synchro_initialises_no_mpi():
    code = "import sys; from synchro import testing, recording, predicates; print('mpi4py.MPI' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


def test_a_second_sigterm_leaves_a_checkpointed_job_its_status(mpi):
    def program():
        try:
            synchro.App({}, os_signals={"SIGTERM": "checkpoint"}).run(lambda comm: sys.exit(75))
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    assert mpi.run(program, status=None).status == 75


def test_a_job_that_fails_leaves_no_shared_memory(mpi):
    def main(comm):
        Path(f"segments-{comm.rank}").write_text(" ".join(shared_memory(os.getpid())))
        comm.Barrier()
        raise ValueError

    mpi.run(lambda: synchro.App({}).run(main), status=1)
    assert_freed([path for file in mpi.folder.glob("segments-*") for path in file.read_text().split()])


@pytest.mark.parametrize("number", [0, signal.SIGKILL])
def test_a_plain_process_leaves_no_shared_memory(mpi, number):
    def program():
        Path("segments").write_text(" ".join(shared_memory(os.getpid())))
        synchro.App({}).run(lambda comm: os.kill(os.getpid(), number))

    assert not mpi.run(program, workers=None, status=-number).stderr
    assert_freed((mpi.folder / "segments").read_text().split())


def test_a_job_that_is_ended_from_outside_leaves_no_shared_memory(mpi):
    def main(comm):
        comm.Barrier()
        Path("running").touch()
        spin_until(lambda: False)

    job = mpi.start(lambda: synchro.App({}).run(main))
    job.until((mpi.folder / "running").exists)
    used = shared_memory(job.pid(0)) + shared_memory(job.pid(1))
    job.process.terminate()
    job.finish(None)
    assert_freed(used)
