"""The least that hub.py's path can take: its five processes with none of synchro's link or delivery.

python benchmarks/hub_floor.py bytes|states

With `bytes` each process only passes on what it reads. With `states`, the first synchronizer and the hub also give it
to the real core and predicates. Nothing is checked, acknowledged or sent again, and each waits on one socket alone.
"""

import fcntl
import multiprocessing
import os
import signal
import socket
import sys
import time
from time import perf_counter

import zmq
from hub_parts import SAMPLES, compute, forwarding, paced, reporting, say

from synchro.core.codec import decode, encode
from synchro.core.events import Join, Report
from synchro.core.roster import OpenSynchronizer
from synchro.core.synchronizer import Synchronizer

FIELDS = {"sent": 0.0}


def serve(receive, send, core):
    while True:
        data = receive()
        if core:
            core.handle(Report(0, time.monotonic_ns(), {"sent": decode(data)}))
        else:
            send(data)


def hub(secret, addresses, states):
    router = zmq.Context().socket(zmq.ROUTER)
    router.curve_server, router.curve_secretkey = True, secret
    addresses.put(f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}")

    def send(data):
        router.send(b"receiver", zmq.SNDMORE)
        router.send(data)

    names = ["sender", "receiver"]
    core = OpenSynchronizer(names, FIELDS, [forwarding("observed")], emit=lambda signal: send(signal.encoded))
    core.handle(Join(0), Join(1))
    serve(lambda: router.recv() and router.recv(), send, states and core)


def dealer(name, public, address):
    link = zmq.Context().socket(zmq.DEALER)
    link.routing_id, link.curve_serverkey = name, public
    link.curve_publickey, link.curve_secretkey = zmq.curve_keypair()
    link.connect(address)
    return link


def above_sender(rank, ticket, states):
    send = dealer(b"sender", *ticket).send
    core = Synchronizer(1, FIELDS, [reporting("observed")], emit=lambda up: send(encode(up.values["sent"])))
    serve(lambda: rank.recv(9), send, states and core)


def above_receiver(rank, ticket):
    serve(dealer(b"receiver", *ticket).recv, rank.send, None)


def sender(line):
    while True:
        for sent in paced():
            line.send(encode(sent))


def receiver(line):
    delays = []

    def handler(*_):
        if data := line.read(9 * SAMPLES):  # only the last of a backlog counts
            delays.append(perf_counter() - decode(data[-9:]))

    signal.signal(signal.SIGURG, handler)
    fcntl.fcntl(line, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(line, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(line, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    while len(delays) < 2 * SAMPLES:  # the first half is for all to start
        compute(0.0005)
    say(delays[SAMPLES:])


def main(states):
    context = multiprocessing.get_context("spawn")  # forks would share their caches
    (public, secret), addresses = zmq.curve_keypair(), context.SimpleQueue()
    up, down = socket.socketpair(), socket.socketpair()

    def start(target, *arguments):
        context.Process(target=target, args=arguments, daemon=True).start()

    start(hub, secret, addresses, states)
    ticket = (public, addresses.get())
    start(above_receiver, down[0], ticket)
    start(above_sender, up[1], ticket, states)
    start(sender, up[0])
    receiver(down[1].makefile("rb", 0))


if __name__ == "__main__":
    main(sys.argv[1] == "states")
