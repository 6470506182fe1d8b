"""The MPI programs of runtime.py, on two workers and a third rank. Each returns its figures on rank 0."""

import contextlib
import fcntl
import json
import os
import random
import signal
import socket
import statistics
import struct
import sys
import time
from time import perf_counter, process_time

import numpy as np
import psutil
from mpi4py import MPI

import synchro
from synchro.predicates import all_of, terminated

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank
SAMPLES = 400


def compute(seconds):
    end = perf_counter() + seconds
    while perf_counter() < end:
        pass


def pauses():
    return [random.uniform(0.002, 0.003) for _ in range(SAMPLES)]


def median_delay(delays):
    """In microseconds; rank 1 has measured them."""
    return WORLD.bcast(statistics.median(delays) * 1e6 if RANK == 1 else None, root=1)


def latency(kind):
    @synchro.predicate(on=kind)
    def forward(state, control):
        if sent := state["sent"].item(0):
            control.signal("go", sent, to=1)

    app = synchro.App({"sent": 0.0}, [forward])
    delays = []
    app.on("go")(lambda sent: delays.append(perf_counter() - sent))

    def main(comm):
        for pause in pauses() if RANK == 0 else ():
            compute(pause)
            app.report(sent=perf_counter())
        compute(0.01)
        while RANK == 1 and len(delays) < SAMPLES:
            compute(0.0005)

    app.run(main)
    return median_delay(delays)


def polling(pause):
    """The coordinator probes and sleeps, or with no pause blocks."""
    delays = []
    WORLD.Barrier()
    if RANK == 0:
        for each in pauses():
            compute(each)
            WORLD.send(perf_counter(), 2)
        compute(0.01)
    while RANK == 1 and len(delays) < SAMPLES:
        compute(0.0005)
        while WORLD.Iprobe(2) or WORLD.Iprobe(2):
            sent = WORLD.recv(source=2)
            delays.append(perf_counter() - sent)
    for _ in range(SAMPLES if RANK == 2 else 0):
        while pause and not (WORLD.Iprobe(0) or WORLD.Iprobe(0)):
            time.sleep(pause)
        WORLD.send(WORLD.recv(source=0), 1)
    return median_delay(delays)


def bare_doorbell():
    bell = socket.socket(type=socket.SOCK_DGRAM)
    bell.bind(("127.0.0.1", 0))
    addresses = WORLD.allgather(bell.getsockname())
    delays, buffer = [], bytearray(8)

    def receive(source):
        bell.recv(1)
        WORLD.Recv(buffer, source)

    def send(data, rank):
        WORLD.Send(data, rank)
        bell.sendto(b".", addresses[rank])

    def handler(*_):
        with contextlib.suppress(BlockingIOError):
            while True:
                receive(2)
                delays.append(perf_counter() - struct.unpack("d", buffer)[0])

    if RANK == 1:
        signal.signal(signal.SIGURG, handler)
        fcntl.fcntl(bell, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(bell, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(bell, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    WORLD.Barrier()
    if RANK == 0:
        for pause in pauses():
            compute(pause)
            send(struct.pack("d", perf_counter()), 2)
        compute(0.01)
    while RANK == 1 and len(delays) < SAMPLES:
        compute(0.0005)
    for _ in range(SAMPLES if RANK == 2 else 0):
        receive(0)
        send(buffer, 1)
    return median_delay(delays)


def report_cost(fields, count=2_000_000):
    """CPU time of the whole process, its second thread included."""
    app = synchro.App(
        {"x": 1.0} if fields == 1 else {"x": 1.0, "n": 0, "ok": False}, [all_of("x", "stop", lambda x: x < 0)]
    )

    def main(comm):
        began = process_time()
        if RANK == 0 and fields == 1:
            for _ in range(count):
                app.report(x=1.5)
        elif RANK == 0:
            for n in range(count):
                app.report(x=1.5, n=n, ok=True)
        return (process_time() - began) / count * 1e9

    return app.run(main)


def send_cost(fields, burst, count=500_000):
    """In a long burst the sender keeps pace with the receiver. In a short one it never has to wait."""
    spent = 0.0
    if RANK == 1:
        time.sleep(1)
    for _ in range(count // burst if RANK != 1 else 0):
        began = perf_counter()
        if RANK == 2:
            for _ in range(burst):
                WORLD.recv(source=0)
            WORLD.send(None, 0)
            continue
        if fields == 1:
            for _ in range(burst):
                WORLD.send({"x": 1.5}, 2)
        else:
            for n in range(burst):
                WORLD.send({"x": 1.5, "n": n, "ok": True}, 2)
        spent += perf_counter() - began
        WORLD.recv(source=2)
    return spent / count * 1e9


def tail():
    @synchro.predicate(watch=lambda changes: changes.count(changes["last"] > 0))
    def note(state, control):
        if control.watched:
            control.signal("seen", perf_counter() - state["last"].item(0), to=1)

    app = synchro.App({"last": 0.0}, [note])

    def main(comm):
        delays = []
        for _ in range(100):
            if RANK == 0:
                for _ in range(random.randrange(100, 30_000)):
                    app.report(last=0.0)
                app.report(last=perf_counter())
            else:
                delays.append(app.wait("seen") * 1e3)
            comm.Barrier()
        delays = comm.bcast(delays, root=1)
        return statistics.median(delays), max(delays)

    return app.run(main)


def idle(seconds=5):
    app = synchro.App({"done": False}, [all_of("done", "stop")])

    def main(comm):
        try:
            app.wait("stop", timeout=seconds)
        except TimeoutError:
            app.report(done=True)

    app.run(lambda comm: None)
    began = process_time()
    app.run(main)
    return WORLD.gather((process_time() - began) / seconds)


def overhead(kind, pairs=10, reports=100):
    """A second of work with synchro and a second without, in turn; the median of the ratios of CPU time.

    A core's speed varies by far more than 1%, so the work is not a count of iterations. It is 10 ms spent in
    one loop, of which no interruption counts.
    """

    def work():
        done, last = 0.0, perf_counter()
        while done < 0.01:
            now = perf_counter()
            done += now - last if now - last < 1e-6 else 0.0
            last = now
        return 1.0 + done

    @synchro.predicate(on=kind)
    def small(state, control):
        if state["x"].max() < 1:
            control.signal("stop")

    app = synchro.App({"x": 1.0}, [small])

    def loop(report):
        began = process_time()
        for _ in range(reports):
            report(x=work())
        return process_time() - began

    ratios = []
    for _ in range(pairs):
        without = loop(lambda x: None) if app.is_worker else 0.0
        app.run(lambda comm: None)  # the third rank sleeps here meanwhile
        began = process_time()
        app.run(lambda comm: None)
        empty, began = process_time() - began, process_time()
        spent = app.run(lambda comm: loop(app.report)) or process_time() - began - empty
        plain, ours = zip(*WORLD.allgather((without, spent)), strict=True)
        ratios.append((sum(ours[:2]) / sum(plain) - 1, sum(ours) / sum(plain) - 1))
    return [statistics.median(column) for column in zip(*ratios, strict=True)]


def throughput(name):
    def plain(state, control):
        if state["x"].max() < 0:
            control.signal("stop")

    chosen = {"all_of": all_of("x", "stop", lambda x: x < 0), "terminated": terminated(), "plain": plain}[name]
    count = 100_000 if name == "plain" else 3_000_000
    app = synchro.App({"idle": False, "sent": 0, "received": 0} if name == "terminated" else {"x": 1.0}, [chosen])

    def main(comm):
        began = perf_counter()
        if name == "terminated":
            for n in range(count):
                app.report(sent=n)
        else:
            for _ in range(count):
                app.report(x=1.5)
        return began

    began = app.run(main)
    assert app.statistics["reports"] == 2 * count
    return began and 2 * count / (perf_counter() - began)


def receive_loop(count=500_000):
    """With one sender and with two: the loop is quicker with a core to itself."""
    rates = []
    for senders in (1, 2):
        WORLD.Barrier()
        began = perf_counter()
        if RANK == 2:
            for _ in range(senders * count):
                WORLD.recv()
        elif senders > RANK:
            for _ in range(count):
                WORLD.send({"x": 1.5}, 2)
        else:
            time.sleep(1)
        rates.append(senders * count / (perf_counter() - began))
    return WORLD.bcast(max(rates), root=2)


def memory(count=5_000_000):
    """Growth between the first tenth of the reports and the last."""
    sizes, seen = [], [0]

    def slow(state, control):
        seen[0] += 1
        if state["n"].min() < 0 or seen[0] == count // 5:
            sizes.append(psutil.Process().memory_info().rss)

    app = synchro.App({"n": 0}, [synchro.predicate(on="observed")(slow)])

    def main(comm):
        for n in range(1, count + 1):
            app.report(n=n)
            if n == count // 10:
                sizes.append(psutil.Process().memory_info().rss)

    app.run(main)
    growth = WORLD.gather(psutil.Process().memory_info().rss - sizes[0])
    return {"growth": growth, "sent": 2 * count, "seen": WORLD.bcast(seen[0] - 2, root=2)}  # 2 for leaving


def transfer(size, way):
    app, data = synchro.App({}), bytes(size)
    count = max(5, min(2000, 200_000_000 // size))

    def main(comm):
        other = 1 - RANK
        send, receive = {
            "app": (lambda: app.send("x", data, to=other), lambda: app.wait("x")),
            "comm": (lambda: comm.send(data, other), lambda: comm.recv(source=other)),
        }[way]
        comm.Barrier()
        began = perf_counter()
        for _ in range(count):
            (receive(), send()) if RANK else (send(), receive())
        return (perf_counter() - began) / count / 2 * 1e6

    return app.run(main)


def steps(count=20_000):
    app = synchro.App({})

    def main(comm):
        times, flag = [], np.zeros(1)
        for step in (lambda: app.safepoint("stop"), lambda: comm.Allreduce(MPI.IN_PLACE, flag)):
            began = perf_counter()
            for _ in range(count):
                step()
            times.append((perf_counter() - began) / count * 1e6)
        return times

    return app.run(main)


def startup(count=100):
    app = synchro.App({"x": 0}, [all_of("x", "stop")])
    app.run(lambda comm: None)
    began = perf_counter()
    for _ in range(count):
        app.run(lambda comm: None)
    return (perf_counter() - began) / count * 1e3


def _argument(text):
    return json.loads(text) if text[0].isdigit() else text


if __name__ == "__main__":
    figures = globals()[sys.argv[1]](*map(_argument, sys.argv[2:]))
    if RANK == 0:
        print(json.dumps(figures))
