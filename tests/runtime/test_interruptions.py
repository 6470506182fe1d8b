"""Handlers and cancels that land in the middle of a computation."""

import contextlib
import logging
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from programs import OVER_MPI, poll_until, relaying, spin_until

import synchro
from synchro import Cancelled

MODES = pytest.mark.parametrize(
    ("workers", "env"),
    [(1, {}), (1, OVER_MPI), (None, {}), (1, {"SYNCHRO_THREADS": "0"})],
    ids=["streams", "mpi", "alone", "no-threads"],
)


def forever():
    while True:
        pass


def storm(app, comm, name, count):
    """Rank 1 sends numbered signals to rank 0 at odd moments, never more than a few ahead."""
    generator = np.random.default_rng(0)
    for number in range(count):
        for _ in range(generator.integers(3000)):
            pass
        app.send(name, number, to=0)
        if number >= 3:
            app.wait("got")
    for _ in range(3):
        app.wait("got")
    comm.Barrier()  # its leaving would be one more state among rank 0's


def test_thousands_of_handlers_in_prints_logs_and_reports_lose_nothing(mpi):
    def program():
        seen = []
        app = synchro.App({"n": 0, "h": -1}, [lambda state, _: seen.append((state["n"][0], state["h"][0]))])
        handled, depth = [], []
        log = logging.getLogger("test")
        log.addHandler(logging.FileHandler("log"))

        @app.on("poke")
        def poke(number):
            depth.append(number)
            assert len(depth) == 1
            assert threading.current_thread() is threading.main_thread()
            print("handler", number)
            log.warning("handler %d", number)
            app.report(h=number)
            handled.append(depth.pop())
            app.send("got", to=1)

        def main(comm):
            if comm.rank:
                return storm(app, comm, "poke", 3000)
            n, write = 0, sys.stdout.write
            while len(handled) < 3000:
                n += 1
                print("main", n, flush=n % 3 == 0)
                write("")
                if n % 5 == 0:
                    log.warning("main %d", n)
                app.report(n=n)
            comm.Barrier()
            return n, handled

        return app.run(main), seen

    job = mpi.run(program)
    (count, handled), _ = job.values[0]
    assert handled == list(range(3000))
    for text, step in ((job.stdout, 1), ((mpi.folder / "log").read_text(), 5)):
        lines = [line.split() for line in text.splitlines()]
        assert [int(n) for who, n in lines if who == "main"] == list(range(step, count + 1, step))
        assert [int(n) for who, n in lines if who == "handler"] == handled
    assert [n + h for n, h in job.values[-1][1]][:-2] == list(range(count + 3000))


def test_thousands_of_cancels_in_tight_loops_prints_writes_and_reports_lose_nothing(mpi):
    def program():
        seen = []
        app = synchro.App({"n": 0}, [lambda state, _: seen.append(state["n"][0])])
        before, after = [0, 0, 0], [0, 0, 0]

        def looping(kind, act):
            @app.cancellable("stop")
            def loop():
                while True:
                    before[kind] += 1
                    act(before[kind])
                    after[kind] += 1

            return loop

        def main(comm):
            if comm.rank:
                return storm(app, comm, "stop", 4000)
            cancels = []
            with open("file", "w") as file:
                loops = [
                    looping(0, lambda n: print("line", n)),
                    looping(1, lambda n: file.write(f"line {n}\n")),
                    looping(2, lambda n: app.report(n=n)),
                    app.cancellable("stop")(forever),
                ]
                while len(cancels) < 4000:
                    try:
                        loops[len(cancels) // 4 % 4]()
                    except Cancelled as cancelled:
                        cancels.append((cancelled.signal, cancelled.data))
                    app.send("got", to=1)
            comm.Barrier()
            return cancels, before, after

        return app.run(main), seen

    job = mpi.run(program)
    (cancels, before, after), _ = job.values[0]
    assert cancels == [("stop", number) for number in range(4000)]
    written = [
        [int(line[5:]) for line in text.splitlines()] for text in (job.stdout, (mpi.folder / "file").read_text())
    ]
    for kind, numbers in enumerate([*written, [n for n in job.values[-1][1][:-2] if n]]):
        assert numbers == sorted(set(numbers))
        assert 0 < after[kind] <= len(numbers) <= before[kind]  # whatever was completed is there


@MODES
def test_what_takes_a_signal(mpi, workers, env):
    def program():
        app = relaying()
        log = []
        app.on("both")(lambda data: log.append(("handler", data)))
        app.on("mark")(lambda data: log.append("mark"))

        def arrived():
            """Returns when every signal ordered so far has reached this rank."""
            app.order("fence")
            app.wait("fence")

        def cancelled_by(function):
            with pytest.raises(Cancelled) as caught:
                function()
            return caught.value.signal, caught.value.data

        def main(comm):
            # A signal is kept for the next taker, in order.
            for number in range(3):
                app.order("kept", number)
            arrived()
            assert app.wait("kept", timeout=0) == 0
            assert cancelled_by(app.cancellable("kept")(lambda: log.append("never"))) == ("kept", 1)
            app.on("kept")(log.append)
            spin_until(lambda: log)
            assert log.pop() == 2
            with pytest.raises(TimeoutError, match=r'rank 0 waited 0\.01 s for "nothing"'):
                app.wait("nothing", timeout=0.01)

            # Handlers run before the cancel, and `when` drops stale signals.
            @app.cancellable("both", when=lambda data: data == "fresh")
            def search():
                app.order("both", "stale")
                app.order("both", "fresh")
                try:
                    forever()
                finally:
                    log.append("unwound")

            assert cancelled_by(search) == ("both", "fresh")
            assert log == [("handler", "stale"), ("handler", "fresh"), "unwound"]

            # A shield holds both back, exactly until its end.
            @app.cancellable("cut")
            def shielded():
                with app.shielded():
                    app.order("mark")
                    app.order("cut")
                    arrived()
                    log.append("end of the block")
                log.append("never")

            log.clear()
            assert cancelled_by(shielded) == ("cut", None)
            assert log == ["end of the block", "mark"]

            # A wait that is under way gets the data too. In __enter__, only the wait itself runs handlers.
            app.on("first")(lambda _: app.order("both", 5))

            class Protected:
                def __enter__(self):
                    app.order("first")
                    return app.wait("both")

            assert Protected().__enter__() == 5
            assert log[-1] == ("handler", 5)

            # A cancel that leaves main ends the rank normally.
            app.order("cut", "last")
            app.cancellable("cut")(forever)()

        assert app.run(main) is None
        return app.cancelled and app.cancelled.data

    assert mpi.run(program, workers, env).values[0] == "last"


@MODES
def test_a_cancel_reaches_sleeps_and_outlasts_being_swallowed(mpi, workers, env):
    def program():
        app = relaying()

        def swallow():
            for _ in range(3):
                with contextlib.suppress(BaseException):
                    forever()
            forever()

        def confuse():
            while True:
                with contextlib.suppress(Cancelled):  # meant for the inner signal only
                    app.cancellable("other")(forever)()

        blockers = [
            lambda: time.sleep(1000),
            threading.Event().wait,
            queue.Queue().get,
            lambda: app.wait("never"),
            lambda: subprocess.run(["sleep", "1000"], check=False),
            swallow,
        ]

        def main(comm):
            for blocker in [*blockers, confuse]:

                @app.cancellable("stop")
                def block(blocker=blocker):
                    app.order("stop")
                    blocker()

                with pytest.raises(Cancelled):
                    block()
            event = threading.Event()
            app.on("set")(lambda _: event.set())
            app.order("set")
            return event.wait()

        return app.run(main)

    assert mpi.run(program, workers, env).values[0] is True


def test_nothing_lands_in_an_import_a_finalizer_or_the_logging_lock(mpi):
    def program():
        sys.path.insert(0, ".")
        app = relaying()
        arrived, log = app.flag("stop"), []

        def fragile():
            arrived[0] = 0
            app.order("stop")
            spin_until(lambda: arrived[0])
            for _ in range(100_000):
                pass
            log.append("finished")

        class Finalized:
            def __del__(self):
                fragile()

        class Logged:
            def __str__(self):
                fragile()
                return ""

        def importing():
            sys.modules["hooks"] = fragile
            Path("slow_module.py").write_text("import sys\nsys.modules['hooks']()\n")
            import slow_module  # noqa: F401

        def main(comm):
            for act in (importing, Finalized, lambda: logging.warning("%s", Logged())):
                with pytest.raises(Cancelled):
                    app.cancellable("stop")(lambda act=act: (bool(act()), forever()))()
                assert log.pop() == "finished"

        app.run(main)

    mpi.run(program, 1)


def test_a_flag_is_set_and_handlers_wait_while_native_code_runs(mpi):
    def program():
        import ctypes

        app = relaying()
        flag, log = app.flag("stop"), []
        app.on("stop")(log.append)

        def main(comm):
            def release():
                poll_until(Path("in native code").exists)
                for number in range(50):
                    app.order("stop", number)
                poll_until(lambda: flag[0])
                log.append("flag set")
                Path("free").touch()

            threading.Thread(target=release).start()
            ctypes.CDLL(None).system(b"touch 'in native code'; until test -e free; do sleep 0.02; done")
            spin_until(lambda: len(log) == 51)
            return log

        return app.run(main)

    assert mpi.run(program, 1).values[0] == ["flag set", *range(50)]
    assert "THREAD_MULTIPLE" in mpi.run(program, 1, {"SYNCHRO_THREADS": "0"}, "failure").stderr


def test_communication_is_refused_where_a_signal_could_cut_it(mpi):
    def program():
        from mpi4py import MPI

        app = relaying()
        refusals = []

        def refused(call):
            with pytest.raises(synchro.SynchroError, match="aligned=True") as caught:
                call()
            refusals.append(str(caught.value))

        def main(comm):
            cart = comm.Create_cart([2])
            offspring = [comm, cart, cart.Sub([True]), comm.Split(0), comm.Dup()]
            assert isinstance(cart, MPI.Cartcomm)

            @app.cancellable("stop")
            def work():
                for each in offspring:
                    refused(each.Barrier)
                    assert each.size == each.Get_size() == 2
                refused(app.safepoint)
                cart.Shift(0, 1)
                with app.shielded():
                    return comm.allreduce(1)

            assert work() == app.cancellable("stop2", aligned=True)(lambda: comm.allreduce(1))() == 2

            @app.on("poke")
            def poke(_):
                with pytest.raises(synchro.SynchroError, match="inside the handler"):
                    app.wait("x")
                refused(lambda: comm.send(1, dest=0))

            app.order("poke", to=comm.rank)
            spin_until(lambda: len(refusals) == 7)
            return refusals

        return app.run(main)

    refusals = mpi.run(program).values[1]
    assert refusals[0].startswith('rank 1 called comm.Barrier() inside a call that "stop" can cancel')
    assert refusals[-1].startswith('rank 1 called comm.send() inside the handler of "poke"')


def test_stray_rings_and_wakeups_are_harmless_and_a_replaced_handler_loses_nothing(mpi):
    def program():
        import os
        import signal
        import socket

        import psutil

        users = [signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGUSR2)]
        app = relaying()
        got = []
        app.on("n")(got.append)

        def main(comm):
            assert users == [signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGUSR2)]
            bells = [each.laddr for each in psutil.Process().net_connections("udp")]
            assert {bell.ip for bell in bells} == {"127.0.0.1"}
            with socket.socket(type=socket.SOCK_DGRAM) as forger:
                for number in range(300):
                    app.order("n", number)
                    os.kill(os.getpid(), signal.SIGWINCH)
                    for bell in bells:
                        forger.sendto(b"x" * (number % 3), bell)
            spin_until(lambda: len(got) == 300)
            signal.signal(signal.SIGWINCH, lambda *_: None)
            app.order("n", 300)
            app.wait_until(lambda: len(got) == 301)
            return got

        return app.run(main)

    assert mpi.run(program, 1, {"SYNCHRO_SIGNAL": "SIGWINCH"}).values[0] == list(range(301))


def test_a_signal_that_nothing_takes_is_reported_and_what_is_kept_is_bounded(mpi):
    def program():
        from synchro.core import inbox

        inbox.MAX_KEPT = 100
        app = relaying()
        app.on("stop")(print)

        def main(comm):
            app.order("stpo")
            for number in range(150):
                app.send("flood", number, to=0)
            app.order("fence")
            app.send("fence", to=0)
            app.wait("fence")
            app.wait("fence")
            with pytest.raises(synchro.SynchroError, match='rank 0 lost 50 signals "flood"'):
                app.wait("flood")

        app.run(main)

    assert 'the signal "stpo" was never taken by any rank; did you mean "stop"?' in mpi.run(program, 1).stderr
