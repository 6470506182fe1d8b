"""The processes of hub.py. Each prints its figure, a median in microseconds."""

import itertools
import os
import random
import statistics
import sys
import threading
import time
from contextlib import ExitStack
from time import perf_counter

import zmq

import synchro

SAMPLES = 400

if "dask" in sys.argv:  # here, so that it also holds in Dask's worker processes
    import distributed

    distributed.utils._get_ip = lambda *_, **__: "127.0.0.1"  # else it looks for a route to an outside host


def paced():
    for _ in range(SAMPLES):
        time.sleep(random.uniform(0.002, 0.003))
        yield perf_counter()


def compute(seconds):
    end = perf_counter() + seconds
    while perf_counter() < end:
        pass


def say(delays):
    print(statistics.median(delays) * 1e6, flush=True)


def reporting(kind):
    @synchro.predicate(on=kind)
    def upward(state, control):
        control.report(sent=state["sent"].item(0))

    return upward


def forwarding(kind):
    @synchro.predicate(on=kind)
    def forward(state, control):
        if (sent := state["sent"].item(0)) and not state.finished.any():
            control.signal("go", sent, to="receiver")

    return forward


def sender(kind):
    app = synchro.App({"sent": 0.0}, reporting(kind), name="sender")

    def main(comm):
        for sent in paced():
            app.report(sent=sent)
        time.sleep(0.1)

    app.run(main)


def receiver():
    app, delays = synchro.App({}, name="receiver"), []
    app.on("go")(lambda sent: delays.append(perf_counter() - sent))

    def main(comm):
        while len(delays) < SAMPLES:
            compute(0.0005)
        say(delays)

    app.run(main)


def spin():
    compute(600)


def echo():
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.curve_server, socket.curve_secretkey = True, os.environ["KEY"].encode()
    print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
    while True:
        socket.send(socket.recv(), zmq.SNDMORE)
        socket.send(socket.recv())


def ping(port):
    socket, delays = zmq.Context().socket(zmq.DEALER), []
    socket.curve_serverkey = os.environ["KEY"].encode()
    socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
    socket.connect(f"tcp://127.0.0.1:{port}")
    for sent in paced():
        socket.send(bytes(8))
        socket.recv()
        delays.append(perf_counter() - sent)
    say(delays)


def dask(way):
    """Unencrypted. The busy task looks at a Variable every 0.5 ms, or has a thread wait on a Queue."""

    def send(box):
        for sent in paced():
            box.set(sent) if way == "Variable" else box.put(sent)
        box.set(-1) if way == "Variable" else box.put(-1)

    def receive(box):
        sys.setswitchinterval(0.00005)  # or Dask's own threads would wait 5 ms for the GIL
        inbox, delays, last = [0], [], 0

        def listen():
            while inbox[0] >= 0:
                inbox[0] = box.get()

        if way == "Queue":
            box.qsize()  # it finds its client only from the task's own thread
            threading.Thread(target=listen, daemon=True).start()
        while (sent := box.get() if way == "Variable" else inbox[0]) >= 0:
            if sent != last:
                delays.append(perf_counter() - (last := sent))
            compute(0.0005 if way == "Variable" else 0.00001)
        return delays

    terms = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**terms, silence_logs=50) as cluster, distributed.Client(cluster) as client:
        box = getattr(distributed, way)("box")
        if way == "Variable":
            box.set(0)
        first, second = client.scheduler_info()["workers"]
        delays = client.submit(receive, box, workers=[first])
        time.sleep(0.5)
        client.submit(send, box, workers=[second]).result()
        say(delays.result())


def crowd(count):
    """Its members report in turn, so that none makes a burst of its own."""
    with ExitStack() as stack:
        members = [stack.enter_context(synchro.Member()) for _ in range(int(count))]
        members[0].wait("go")
        for n in itertools.count():
            for member in members:
                member.report(n=n)


def visitors(count):
    delays = []
    for _ in range(int(count)):
        began = perf_counter()
        with synchro.Member() as member:
            member.report(n=0)
        delays.append(perf_counter() - began)
    say(delays[:100])
    say(delays[-100:])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
