"""MPI libraries, clocks and neighbours that do not behave as one would like."""

import os
import socket
import sys
import time

import pytest
from jobs import mpiexec
from programs import OVER_MPI, relaying

import synchro
from synchro.predicates import all_of
from synchro.runtime import stream


def test_a_library_with_plain_probes_only_that_answer_nothing_many_times(mpi):
    def program():
        from synchro.runtime import link, wire

        link.SLOW_TICK = link.DEAF_TICK = 1000  # no timer comes to the rescue
        original = wire.Wire.__init__

        class Reluctant:
            def __init__(self, comm):
                self.Isend, self.Irecv, self.size, self.probes = comm.Isend, comm.Irecv, comm.size, 0
                self.Iprobe = lambda *arguments: comm.Iprobe(*arguments) and self.admits()

            def admits(self):
                self.probes += 1
                return self.probes % 25 == 0

        wire.Wire.__init__ = lambda self, comm: original(self, Reluctant(comm))
        app = relaying()

        def main(comm):
            for number in range(30):
                app.order("n", number, comm.rank)
                assert app.wait("n") == number

        app.run(main)

    mpi.run(program, env=OVER_MPI)


def test_all_ranks_go_without_threads_if_one_must(mpi):
    def program():
        app = relaying()

        def main(comm):
            with pytest.raises(synchro.SynchroError, match="THREAD_MULTIPLE"):
                app.flag("stop")
            app.order("stop", comm.rank, comm.rank)
            return app.wait("stop")

        return app.run(main)

    python = mpi.python(program)
    job = mpi.command(*mpiexec(2), *python, ":", "-n", 1, "env", "MPI4PY_RC_THREAD_LEVEL=serialized", *python)
    assert job.finish().values == [0, 1, None]


def test_the_wall_clock_is_never_consulted(mpi):
    def program():
        time.time = time.time_ns = None
        app = synchro.App({"done": False}, [all_of("done", "stop").using(every=0.01)])

        def main(comm):
            with pytest.raises(TimeoutError):
                app.wait("stop", timeout=0.05)
            app.safepoint()
            app.report(done=True)
            app.wait("stop")

        app.run(main)

    mpi.run(program)


def test_no_wait_spins(mpi):
    """While rank 0 sleeps, the others wait: before the run, for a signal, at a safepoint, and for the end."""

    def program():
        app = relaying()
        app.run(lambda comm: None)

        def dawdle():
            if app.is_worker and rank == 0:
                time.sleep(0.5)

        def main(comm):
            dawdle()
            if rank == 0:
                app.order("go")
            app.wait("go")
            dawdle()
            app.safepoint()
            dawdle()

        rank, began = sys.modules["mpi4py.MPI"].COMM_WORLD.rank, time.process_time()
        dawdle()
        app.run(main)
        return time.process_time() - began

    assert max(mpi.run(program).values) < 0.25  # of CPU, where any one spinning wait would take 0.5 s


def test_more_workers_than_the_board_holds(mpi):
    def program():
        app = synchro.App({"lap": 0}, [all_of("lap", f"lap {n}", lambda lap, n=n: lap >= n) for n in (1, 2, 3)])

        def main(comm):
            for lap in (1, 2, 3):
                app.report(lap=lap)
                app.wait(f"lap {lap}")

        app.run(main)
        return app.statistics["signals"]

    assert mpi.run(program, workers=17).values == [3] * 18


@pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets are Linux's")
def test_a_stream_needs_the_secret():
    listener = stream.Listener()
    address, _ = listener.invitation
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(address)
        stranger.sendall(b"short")
        impostor, worker = stream.connect((address, os.urandom(16)), 0), stream.connect(listener.invitation, 0)
        [accepted] = listener.accept([0]).values()
    impostor.send(b"forged")
    worker.send(b"real")
    assert accepted.receive(memoryview(bytearray(5))) == [b"real"]
    for each in (impostor, worker, accepted):
        each.close()
