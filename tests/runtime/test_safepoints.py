"""Aligned signals: every rank acts at the same safepoint."""

import contextlib
import itertools
import random
import time

import pytest
from programs import relaying

from synchro import Cancelled


@pytest.mark.parametrize(
    ("workers", "env"),
    [(3, {}), (None, {}), (2, {"SYNCHRO_THREADS": "0"})],
    ids=["mpi", "alone", "no-threads"],
)
def test_all_ranks_see_each_signal_once_at_the_same_step(mpi, workers, env):
    def program():
        app = relaying()
        log, step, noticed = [], [0], []
        app.on("noticed")(noticed.append)

        def main(comm):
            app.on("save", aligned=True)(lambda data: log.append((step[0], "save", data, comm.allreduce(1))))
            chance, orders = random.Random(comm.rank), iter(range(60))
            while len(log) < 60:
                step[0] += 1
                if comm.rank == 0 and chance.random() < 0.3 and (number := next(orders, None)) is not None:
                    app.order(("save", "named", "noticed")[number % 3], number)
                if chance.random() < 0.02:
                    time.sleep(0.025)  # a slow step, after which the ranks agree at once
                with app.shielded() if chance.random() < 0.2 else contextlib.nullcontext():
                    log.extend((step[0], *each) for each in app.safepoint("named", "noticed").items())
            return log, noticed

        return app.run(main)

    (log, noticed), *others = mpi.run(program, workers, env).values[: workers or 1]
    assert all(other == (log, noticed) for other in others)
    for offset, name in enumerate(("save", "named", "noticed")):
        assert [entry[2] for entry in log if entry[1] == name] == list(range(offset, 60, 3))
    assert noticed == list(range(2, 60, 3))


def test_an_aligned_cancel_takes_all_ranks_out_together_if_any_wants_it(mpi):
    def program():
        app = relaying()

        def main(comm):
            steps = []

            @app.cancellable("stop", when=lambda rank: rank == comm.rank, aligned=True)
            def iterate(target):
                for step in itertools.count():
                    steps.append(step)
                    comm.sendrecv(step, (comm.rank + 1) % comm.size)
                    if comm.rank == 0 and step == 3:
                        app.order("stop", "nobody")
                        app.order("stop", target)
                    app.safepoint()

            ends = []
            for target in range(comm.size):
                with pytest.raises(Cancelled) as caught:
                    iterate(target)
                ends.append((caught.value.data, steps[-1]))
            return ends

        return app.run(main)

    first, second, third, _ = mpi.run(program, 3).values
    assert first == second == third
    assert [data for data, _ in first] == [0, 1, 2]


def test_ranks_may_finish_while_the_others_step_on(mpi):
    def program():
        app = relaying()

        def main(comm):
            for step in itertools.count():
                if comm.rank < 3 and step == 7 * comm.rank:
                    return "left"
                if comm.rank == 3 and step % 5 == 0 and step <= 30:
                    app.order("news", step)
                if app.safepoint("news").get("news") == 30:
                    return step
            raise AssertionError

        return app.run(main)

    values = mpi.run(program, 5).values
    assert values[:3] == ["left"] * 3
    assert values[3] == values[4] >= 30


@pytest.mark.parametrize(
    ("to", "names", "message"),
    [(0, ["stop", "stop"], "must send it to all workers"), (None, ["stop", "halt"], "other ranks would not")],
)
def test_a_signal_that_cannot_be_aligned_is_an_error(mpi, to, names, message):
    def program():
        app = relaying()

        def main(comm):
            app.order("stop", None, to)
            while True:
                app.safepoint(names[comm.rank])

        app.run(main)

    assert message in mpi.run(program, status="failure").stderr
