"""Reports, and the states that are built from them, under real MPI."""

import itertools
import math
import os
import sysconfig
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from programs import OVER_MPI, hold_the_gil_until, poll_until, relaying, spin_until

import synchro
from synchro.predicates import all_of, when

NO_THREADS = {"MPI4PY_RC_THREAD_LEVEL": "funneled"}
LINKS = pytest.mark.parametrize("env", [{}, OVER_MPI], ids=["streams", "mpi"])
MODES = pytest.mark.parametrize(
    ("workers", "env"),
    [(2, {}), (2, OVER_MPI), (None, {}), (2, NO_THREADS), (2, NO_THREADS | OVER_MPI)],
    ids=["streams", "mpi", "alone", "no-threads", "no-threads-mpi"],
)


@MODES
def test_every_report_is_seen_once_and_in_order_by_each_kind_of_state(mpi, workers, env):
    def program():
        seen = {}

        def note(kind):
            rows = seen[kind] = []
            return synchro.predicate(on=kind)(lambda state, _: state.finished.any() or rows.append(state["n"].tolist()))

        app = synchro.App({"n": 0}, [note("observed"), note("consistent"), note("step")])

        def main(comm):
            for n in range(1, 5001):
                app.report(n=n)
                if n % 100 == 0:
                    app.safepoint()
            comm.Barrier()
            return comm.rank, comm.size

        return app.run(main), app.is_worker, app.statistics, seen

    values = mpi.run(program, workers, env).values
    size = workers or 1
    assert [value[:2] for value in values] == [((rank, size), True) for rank in range(size)] + [(None, False)] * bool(
        workers
    )
    _, _, statistics, seen = values[-1]
    assert statistics["reports"] == 5000 * size
    assert values[0][2] == statistics
    for kind in ("observed", "consistent"):
        changes = np.diff(seen[kind], axis=0, prepend=0)
        assert changes.min() >= 0
        assert changes.max() == 1
    assert len(seen["consistent"]) + statistics["missed"] == 5000 * size
    assert seen["step"] == [[n] * size for n in range(100, 5001, 100)]


@LINKS
def test_a_token_is_never_seen_in_two_places_in_a_consistent_state(mpi, env):
    def program():
        holders = []
        app = synchro.App({"token": False}, [lambda state, _: holders.append(int(state["token"].sum()))])

        def main(comm):
            for lap in range(300):
                if lap or comm.rank:
                    app.wait("token")
                app.report(token=True)
                app.report(token=False)
                if lap < 299 or comm.rank < comm.size - 1:
                    app.send("token", to=(comm.rank + 1) % comm.size)

        app.run(main)
        return holders

    holders = mpi.run(program, 7, env).values[-1]
    assert [count for count, _ in itertools.groupby(holders)] == [1, 0] * 2100


def test_a_report_that_does_not_fit_raises_at_the_caller_and_changes_nothing(mpi):
    def program():
        last = []
        fields = {"n": 0, "residual": 1.0, "ok": False, "v": np.zeros(2), "any": None, "other": 0, "a b": 0}
        app = synchro.App(fields, [lambda state, _: last.append({name: state[name][0] for name in fields})])
        wrong = [
            {"n": 0.5},
            {"n": 2**70},
            {"residul": 1},
            {"residual": "x"},
            {"ok": 1},
            {"v": [1]},
            {"any": object()},
        ]
        with pytest.raises(synchro.SynchroError, match=r"inside the function given to app\.run"):
            app.report(n=1)

        def main(comm):
            messages = []
            for first in (True, False):  # the first report of a field takes another path
                for values in wrong:
                    with pytest.raises((TypeError, ValueError)) as caught:
                        app.report(other=9, **values)
                    messages.append(str(caught.value))
                app.report(n=np.int32(3), residual=np.float32(0.5), ok=np.True_, other=0)
                assert first or messages[:7] == messages[7:]
            array, items = np.array([1.0, 2.0]), [(1, 2)]
            app.report(v=array, any=items, **{"a b": 4})
            array[0] = items[0] = 7
            return messages

        return app.run(main), last[-1]

    [(messages, last)] = mpi.run(program, None).values
    assert messages[2] == 'rank 0 reported "residul", which is not a field of this App; did you mean "residual"?'
    assert last.pop("v").tolist() == [1, 2]
    assert last == {"n": 3, "residual": 0.5, "ok": True, "any": [(1, 2)], "other": 0, "a b": 4}


def test_reports_decorator_regions_modules_and_files(mpi):
    (mpi.folder / "rules.py").write_text(
        "import synchro\n"
        "@synchro.predicate(region='odd')\n"
        "def hottest(state, control):\n"
        "    if state.reported.all():\n"
        "        control.signal('hottest', (state.members.tolist(), state.argmax('heat')))\n"
    )
    (mpi.folder / "more rules.py").write_text(
        "from synchro.predicates import all_of\nready = all_of('n', 'ready', lambda n: n == 2)\n"
    )

    def program():
        app = synchro.App({"heat": 0.0, "n": 0}, ["rules.py"], regions={"odd": range(1, 4, 2)})

        @app.reports("heat", "n")
        def measure(rank):
            return 10.0 * rank, 2

        def main(comm):
            assert measure(comm.rank) == (10.0 * comm.rank, 2)
            app.wait("ready")
            return app.wait("hottest") if comm.rank % 2 else None

        return [app.run(main) for _ in range(2)]  # the second run starts afresh

    values = mpi.run(program, 4, {"SYNCHRO_PREDICATES": "more rules.py"}).values
    assert values == [[None] * 2, [([1, 3], 3)] * 2] * 2 + [[None] * 2]


@LINKS
def test_the_tail_of_a_burst_leaves_and_a_blocked_rank_confirms(mpi, env):
    def program():
        app = synchro.App({"n": 0}, [all_of("n", "go", lambda n: n == 9999)])

        def main(comm):
            if comm.rank == 0:
                comm.recv(source=1)  # rank 1's burst is older, so only a confirmation completes the state
            for n in range(10000):
                app.report(n=n)
            if comm.rank == 1:
                comm.send(None, dest=0)
            elif comm.rank == 0:
                app.wait("go")
            return comm.allreduce(1)

        return app.run(main)

    assert mpi.run(program, 3, env).values == [3, 3, 3, None]


@MODES
def test_payloads_from_nothing_to_many_megabytes(mpi, workers, env):
    sizes = [0, 1, *range(3950, 4010, 5), 8191, 8192, 16384, 32767, 32768, 65536, 1 << 20, 40 << 20]

    def program():
        app = relaying()

        def main(comm):
            generator = np.random.default_rng(1)
            for size in sizes:
                data = generator.bytes(size)
                app.order("down", data, comm.rank)
                app.send("across", data, to=(comm.rank + 1) % comm.size)
                app.send("across", size, to=(comm.rank + 1) % comm.size)
                assert (app.wait("down"), app.wait("across"), app.wait("across")) == (data, data, size)
            burst = [generator.bytes(size) for size in generator.choice(sizes[:-1], 100)]  # they queue for credit
            for data in burst:
                app.send("across", data, to=(comm.rank + 1) % comm.size)
            assert [app.wait("across") for _ in burst] == burst
            for _ in range(5):
                app.order("late", bytes(1 << 20))  # still in flight at the end

        app.run(main)

    mpi.run(program, workers, env)


def test_threads_may_report(mpi):
    def program():
        seen = []
        app = synchro.App({"a": 0, "b": 0}, [lambda state, _: seen.append((state["a"][0], state["b"][0]))])

        def main(comm):
            def count(field):
                for n in range(1, 20001):
                    app.report(**{field: n})

            other = threading.Thread(target=count, args=["b"])
            other.start()
            count("a")
            other.join()

        app.run(main)
        return seen

    assert [a + b for a, b in mpi.run(program, 1).values[-1]] == [*range(1, 40001), 40000]


@LINKS
def test_a_stalled_predicate_slows_its_reporters_and_its_signals_still_arrive(mpi, env):
    def program():
        @synchro.predicate(on="observed", latest=True)
        def stall(state, control):
            if not control.memory.setdefault("done", False):
                control.memory["done"] = True
                for number in itertools.count():
                    if Path("release").exists():
                        break
                    control.signal("tick", number)
                    threading.Event().wait(0.002)

        app = synchro.App({"n": 0}, [stall])
        progress, ticks = [0], []

        @app.on("tick")
        def tick(number):
            ticks.append((number, progress[0]))
            if len(ticks) > 100 and progress[0] == ticks[-100][1]:
                Path("release").touch()

        def main(comm):
            for progress[0] in range(1_000_000):
                app.report(n=progress[0])
            return ticks

        return app.run(main), app.statistics["reports"]

    ticks, reports = mpi.run(program, 1, env).values[0]
    assert [number for number, _ in ticks] == list(range(len(ticks)))
    assert ticks[100][1] < 100_000
    assert reports == 1_000_000


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="this Python has no GIL")
def test_a_rank_that_holds_the_gil_deadlocks_nothing_and_is_named(mpi):
    """Rank 0 is stuck until rank 1 has made 3 M reports, and has got signals past those that wait for rank 0."""

    def program():
        sizes = []

        @synchro.predicate(on="observed", watch=lambda changes: changes.count(changes["n"] // 10_000))
        def count(state, control):
            control.signal("count", control.watched)
            sizes.append(psutil.Process().memory_info().rss)

        app = synchro.App({"n": 0, "done": False}, [count, all_of("done", "finish")])
        counts = []
        app.on("count")(counts.append)

        def main(comm):
            app.report(done=comm.rank == 0)
            if comm.rank == 0:
                hold_the_gil_until("free")
            else:
                poll_until(Path("free.held").exists)
                for n in range(3_000_001):
                    app.report(n=n)
                app.report(done=True)
                spin_until(lambda: counts[-1] == 300)
                message = ""
                while "rank 0, which is silent" not in message:
                    with pytest.raises(TimeoutError) as caught:
                        app.wait("finish", timeout=0.05)
                    message = str(caught.value)
                Path("free").touch()
            app.wait("finish")
            return counts

        return app.run(main), app.statistics, sizes

    first, second, (_, statistics, sizes) = mpi.run(program, env=OVER_MPI).values
    assert first[0] == second[0] == list(range(301))
    assert statistics["seen"]["consistent"] + statistics["missed"] == statistics["reports"] + 2 == 3_000_006
    assert sizes[-1] - sizes[100] < 40 << 20  # the reports in between take 96 MB


def test_on_the_synchronizers_host_a_rank_that_holds_the_gil_holds_nothing_up(mpi):
    def program():
        app = synchro.App({"done": False}, [all_of("done", "finish")])

        def main(comm):
            if comm.rank:
                poll_until(Path("free.held").exists)
            app.report(done=True)
            if comm.rank == 0:
                hold_the_gil_until("free")
            app.wait("finish")
            Path("free").touch()

        app.run(main)

    mpi.run(program)


@LINKS
def test_bursts_of_two_threads_and_two_ranks_never_give_a_state_that_did_not_exist(mpi, env):
    """Rank 0 counts up `a`, and then tells rank 1, which reports it as `b`. So `b` never leads."""

    def program():
        def watch(changes):
            return changes.count(changes["b"] - changes["a"]) > 0

        app = synchro.App({"a": 0, "b": 0, "noise": 0}, [when(watch, "b leads")])
        app.on("b leads")(lambda _: 1 / 0)

        def main(comm):
            noise = threading.Thread(target=lambda: [app.report(noise=n) for n in range(300_000)])
            noise.start()
            for n in range(1, 20_001):
                if comm.rank:
                    app.report(b=comm.recv())
                else:
                    app.report(a=n)
                    comm.send(n, dest=1)
            noise.join()

        app.run(main)
        return app.statistics

    statistics = mpi.run(program, env=env).values[0]
    assert (statistics["reports"], statistics["signals"]) == (640_000, 0)


def test_runs_leak_no_descriptors_threads_or_handlers(mpi):
    def program():
        import signal

        def usage():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return len(os.listdir("/dev/fd")), threading.active_count(), handlers

        signal.signal(signal.SIGURG, lambda *_: None)
        app = synchro.App({"x": math.inf}, [lambda state, control: None], os_signals={"SIGTERM": "bye"})
        inner = synchro.App({"y": 0})
        app.run(lambda comm: None)
        before = usage()
        for _ in range(30):
            app.run(lambda comm: inner.run(lambda comm: inner.report(y=1), inside=app))
        assert usage() == before

    mpi.run(program)
    mpi.run(program, None)


def test_whole_numbers_fit_a_float_field_also_in_a_burst(mpi):
    values = [0.5, 3, np.int64(-4), 2**62, 10**30] * 200

    def program():
        seen = []
        app = synchro.App({"x": 0.0}, lambda state, control: seen.append(state["x"].item(0)))

        def main(comm):
            for value in values:
                app.report(x=value)
            with pytest.raises(ValueError, match="too large"):
                app.report(x=10**400)

        app.run(main)
        return seen

    assert mpi.run(program, 1).values[-1][:-1] == list(map(float, values))


def test_a_single_process_ends_though_large_signals_are_ahead_of_the_last_message(mpi):
    def program():
        called, returned = threading.Event(), threading.Event()

        @synchro.predicate(on="observed", once=True)
        def flood(state, control):
            called.set()
            returned.wait()
            for _ in range(3):
                control.signal("late", bytes(32 << 20), repeat=True)

        app = synchro.App({"n": 0}, flood)
        app.run(lambda comm: (app.report(n=1), called.wait(), returned.set()))
        return app.statistics["signals"]

    assert mpi.run(program, None).values == [3]
