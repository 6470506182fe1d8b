"""The MPI program behind `synchro doctor`. It also runs under any launcher: `python -m synchro.cli.selftest`."""

import statistics
import threading
import time
from typing import Any

from mpi4py import MPI

from synchro import App, Control, State, predicate
from synchro.runtime import world
from synchro.system import hosts

ROUNDS = 50


@predicate(latest=True)
def answer(state: State, control: Control) -> None:
    if state["round"].min() == state["round"].max() > 0:
        control.signal("next", int(state["round"].max()))


def _say(comm: Any, topic: str, finding: str) -> None:
    if comm.rank == 0:
        print(f"{topic:10}{finding}", flush=True)


def _threads(comm: Any) -> str:
    """A library may claim a thread level that its transport lacks, so really use it."""
    if not all(comm.allgather(world.threads_allowed())):
        return "no THREAD_MULTIPLE: reports are not batched, a blocked rank cannot confirm, and app.flag is refused"
    _say(comm, "threads", "trying two threads at once")
    sums = []

    def ring(tag: int) -> None:
        after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        sums.append(sum(comm.sendrecv(tag * each, after, tag, None, before, tag) // tag for each in range(ROUNDS)))

    second = threading.Thread(target=ring, args=[2], daemon=True)
    second.start()
    ring(1)
    second.join()
    if sums != [sum(range(ROUNDS))] * 2:
        raise RuntimeError("messages from two threads were mixed up; set SYNCHRO_THREADS=0")
    return "THREAD_MULTIPLE works"


def _doorbell(app: App, comm: Any) -> str:
    latest, delays = [0], []
    app.on("next")(latest.append)
    for number in range(1, ROUNDS + 1):
        began = time.perf_counter()
        app.report(round=number)
        while latest[-1] < number:  # busy in Python, as a real rank would be
            pass
        delays.append(time.perf_counter() - began)
    slowest = max(comm.allgather(statistics.median(delays)))
    verdict = "works" if slowest < 0.002 else "is slow: datagrams may be blocked, or cores too few"
    return f"{verdict}; a report comes back as a signal in {slowest * 1e6:,.0f} microseconds"


def main() -> None:
    app = App({"round": 0}, [answer], name="doctor")

    def test(comm: Any) -> None:
        places = comm.allgather(hosts.here())
        _say(comm, "ranks", f"{comm.size} workers on {len({place.network for place in places})} host(s)")
        _say(comm, "threads", _threads(comm))
        _say(comm, "doorbell", _doorbell(app, comm))

    app.run(test)
    error, missed = app.statistics["clock_error"], app.statistics["missed"]
    finding = f"known to within {error * 1e6:,.0f} microseconds; {missed} states missed" if error else "one, shared"
    _say(MPI.COMM_WORLD, "clocks", finding)


if __name__ == "__main__":
    main()
