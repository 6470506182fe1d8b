"""Simulates a cluster that searches an irregular tree, in discrete events.

The synchronizer, its predicates and the stack that splits the work are the real ones. The workers follow the
Balancer's protocol, and the network and the synchronizer take time. Times are nanoseconds.
"""

import random
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from synchro import balance
from synchro.balance.phases import REPORT_PERIOD
from synchro.core.events import NEVER, SECOND, Report, Signal
from synchro.core.synchronizer import Synchronizer
from synchro.search.frontier import Stack


@dataclass(frozen=True)
class Costs:
    node: int = 1_000_000  # the mean of an exponential distribution
    latency: int = 50_000  # one way, and up to as much again
    handler: int = 50_000  # of a worker's time, for each message that it takes
    message: int = 10_000  # of the synchronizer's time, in or out
    turn: int = 300_000  # of its time for each call of the core and the predicates


class Worker:
    def __init__(self, cluster, rank):
        self.cluster, self.rank, self.stack = cluster, rank, Stack()
        self.sent = self.received = self.due = self.stolen = 0
        self.parcels, self.running, self.spare = [], False, False

    def report(self, **fields):
        self.cluster.tell(Report(self.rank, self.cluster.stamp(), fields))

    def report_load(self, resting=False):
        load = max(0, len(self.stack) - 1)
        self.spare, self.due = load > 0, self.cluster.now + REPORT_PERIOD * SECOND
        self.report(load=float(load), idle=resting, resting=resting, received=self.received, phase=1)

    def proceed(self):
        cluster, stack = self.cluster, self.stack
        if self.parcels:
            for parcel in self.parcels:
                stack.add(parcel)
            self.received += len(self.parcels)
            self.parcels = []
            self.report_load()
        self.running = len(stack) > 0
        if not self.running:
            self.report_load(resting=True)
            return
        if cluster.now > self.due or (not self.spare and len(stack) > 1):
            self.report_load()
        cost = int(cluster.random.expovariate(1 / cluster.costs.node))
        cluster.useful += cost
        cluster.after(cost + self.stolen, self.branch, stack.pop()[1])
        self.stolen = 0

    def branch(self, size):
        """A node is the size of its subtree, which nothing else looks at. Most splits are lopsided."""
        chance = self.cluster.random
        smaller = int(size * chance.random() ** 3 / 2)
        children = [each for each in (smaller, size - 1 - smaller) if each]
        self.stack.push(0, children if chance.random() < 0.5 else children[::-1])
        self.cluster.visited += 1
        self.proceed()

    def hear(self, name, data):
        cluster = self.cluster
        self.stolen += cluster.costs.handler * self.running
        if name == "give":
            share = self.stack.split(len(self.stack))
            self.sent, self.spare = self.sent + 1, False
            self.report(sent=self.sent, **({} if share and len(self.stack) else {"load": 0.0}))
            cluster.transfers += bool(share)
            cluster.after(cluster.costs.handler + cluster.delay(), cluster.workers[data].hear, "work", share)
        elif name == "work":
            self.parcels.append(data)
            if not self.running:
                self.running = True
                cluster.after(cluster.costs.handler, self.proceed)
        elif name == "balance.prompt":
            self.report(phase=1)
        elif name == "balance.done":
            cluster.ended = True


class Cluster:
    def __init__(self, workers, nodes, seed, costs=None):
        self.costs, self.random = costs or Costs(), random.Random(seed)
        self.now = self.useful = self.visited = self.transfers = self.serving = 0
        self.ended = False
        self.workers = [Worker(self, rank) for rank in range(workers)]
        self.workers[0].stack.add([(0, nodes)])
        self._core = Synchronizer(workers, balance.FIELDS, balance.steering(balance.feed_idle))
        self._events, self._serial, self._inbox = [], count(), []
        self._arrivals = [0] * workers
        self._free, self._wake, self._stamp = 0, NEVER, 0

    def stamp(self):
        self._stamp = max(self._stamp + 1, self.now)
        return self._stamp

    def delay(self):
        return int(self.costs.latency * (1 + self.random.random()))

    def after(self, wait, action, *arguments):
        heappush(self._events, (self.now + wait, next(self._serial), action, arguments))

    def tell(self, event):
        """One worker's messages stay in order."""
        arrival = self._arrivals[event.member] = max(self._arrivals[event.member], self.now + self.delay())
        self.after(arrival - self.now, self._arrive, event)

    def _arrive(self, event):
        self._inbox.append(event)
        self._wake_at(self.now)

    def _wake_at(self, time):
        if (time := max(time, self._free, self.now)) < self._wake:
            self._wake = time
            self.after(time - self.now, self._turn)

    def _turn(self):
        if self.now != self._wake:
            return
        events, self._inbox, self._wake = self._inbox, [], NEVER
        spent = self.costs.turn + self.costs.message * len(events)
        for command in self._core.handle(*events, now=self.now):
            assert isinstance(command, Signal), "balancing must not need confirmations"
            for rank in command.to:
                spent += self.costs.message
                self.after(spent + self.delay(), self.workers[rank].hear, command.name, command.data)
        self._free, self.serving = self.now + spent, self.serving + spent
        self._wake_at(self._core.deadline)

    def run(self):
        """`busy` is the part of all the workers' time that went into nodes, from the root to "done"."""
        for worker in self.workers:
            worker.proceed()
        while not self.ended:
            self.now, _, action, arguments = heappop(self._events)
            action(*arguments)
        return {
            "busy": self.useful / (self.now * len(self.workers)),
            "seconds": self.now / SECOND,
            "nodes": self.visited,
            "transfers": self.transfers,
            "synchronizer": self.serving / self.now,
        }
