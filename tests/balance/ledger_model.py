"""Programs and a hub on a seeded schedule, with the real Service, Ledger and Tenant and no process or socket.

The work is a tree whose nodes are ranges of numbers. A visit takes the first number, and splits the rest.
"""

import random
import sys
from collections import deque
from math import inf

from synchro.balance.across.ledger import Ledger
from synchro.balance.across.service import TICK, Service
from synchro.balance.across.tenant import Tenant
from synchro.search.ledger import SearchLedger
from synchro.storage import decode, encode

PATIENCE = 5


def children(node):
    first, end = node[0] + 1, node[1]
    cut = first + (end - first) * (first * 7919 % 9 + 1) // 10
    return [pair for pair in ((first, cut), (cut, end)) if pair[0] < pair[1]]


class ModelHub:
    """What a Service uses of a Hub."""

    def __init__(self, world, status):
        self.world, self.status = world, status
        self.file, self.patience, self.services = world.folder / "hub.json", world.patience, {}

    def on(self, topic):
        return lambda listener: setattr(self, "listener", listener)

    def on_status(self, watcher):
        self.watcher = watcher

    def every(self, seconds, act):
        self.tick = act

    def signal(self, topic, message, to):
        for name in to:
            if self.status[name] == "running":
                self.world.programs[name].down.append(encode(message))

    def set_status(self, name, status):
        self.status[name] = status
        self.watcher(name, status)

    def say(self, text):
        print(text, file=sys.stderr)

    def give_up(self, name, reason):
        raise AssertionError(reason)


class Program:
    """With `costs` it is a search for the cheapest number. Without, every number is a result."""

    def __init__(self, world, name):
        self.world, self.name, self.costs = world, name, world.costs
        self.up, self.down, self.unacknowledged = deque(), deque(), []
        self.stack, self.results, self.done = [], [], 0
        self.best, self.floor = (inf, b""), inf
        self.frozen = self.dead = False
        root = encode((-inf, (0, world.size)))
        opening = (root, {}, "") if self.costs else root
        self.tenant = Tenant(name, 1, {}, lambda: opening, self.tell)
        self.tenant.join()

    def tell(self, kind, *parts):
        self.up.append(encode([kind, 1, *parts]))

    def hear(self):
        call, term, kind, data, _ = decode(self.down.popleft())
        if kind == "hub_back":
            self.tenant.join()
        elif kind == "facts":
            self.best = min(self.best, (data[0], data[2])) if data else self.best
        else:
            self.tenant.hear(call, term, kind, data)

    def work(self):
        if not (self.stack and self.tenant.may_work() and not self.tenant.ending):
            return
        _, (first, end) = self.stack.pop()
        self.done += 1
        bound = min(self.costs[first:end]) - self.world.slack if self.costs else -inf
        if bound >= self.best[0]:
            self.floor = min(self.floor, bound)
            return
        if not self.costs:
            self.results.append(encode(first))
        elif self.costs[first] < self.best[0]:
            self.best = (self.costs[first], encode(first))
            if self.world.draw.random() < 0.7:
                self.tell("facts", self.tenant.ledger, (inf, *self.best))
        self.stack += [(bound, child) for child in children((first, end))]
        if len(self.stack) > 1 and self.world.draw.random() < 0.3:
            self.tell("load", float(len(self.stack) - 1))

    def take_stock(self):
        tenant, stack = self.tenant, self.stack
        if tenant.ending:
            return
        drop, work = tenant.collect(self.done)
        if drop:
            stack.clear()
            self.results.clear()
        stack += map(decode, work)
        if not tenant.owes(idle=not stack):
            return
        bound, giving = min((bound for bound, _ in stack), default=inf), tenant.giving and tenant.may_work()
        gift = [stack.pop(0) for _ in range(len(stack) // 2 * giving)]
        needed = not stack or tenant.leave or (gift and not self.world.overlapping)
        parts = [("gift", list(map(encode, gift)))]
        if whole := bool(needed or self.world.draw.random() < 0.5):
            parts += [("kept", list(map(encode, stack))), ("results", self.results)]
            self.results = []
        rest = {"spare": max(0, len(stack) - 1), "bound": bound, "period": 1, "save": False}
        facts = (self.floor, *self.best) if self.costs else None
        tenant.account([part for part in parts if part[1]], whole, len(stack), self.done, facts=facts, **rest)


class World:
    def __init__(self, folder, seed, searching, patience=PATIENCE):
        self.folder, self.draw, self.patience = folder, random.Random(seed), patience
        draw = self.draw
        self.size, self.slack = draw.randint(1, 250), draw.choice([0, 20, 300, 2000])
        self.costs = [draw.randint(0, 1000) for _ in range(self.size)] if searching else None
        self.overlapping = searching and draw.random() < 0.5
        self.programs, self.now, self.faults = {}, 0.0, []
        self.start_hub({})

    def start_hub(self, status):
        self.hub = ModelHub(self, status)
        self.service = Service(self.hub, "work", SearchLedger if self.costs else Ledger, lambda: self.now)

    def live(self):
        return [each for each in self.programs.values() if not each.dead]

    def start_program(self):
        name = f"p{len(self.programs)}"
        self.programs[name] = Program(self, name)
        self.hub.set_status(name, "running")

    def connect(self, program):
        """As the link does after a restart: what was not acknowledged is sent again."""
        program.up.extendleft(reversed(program.unacknowledged))
        program.unacknowledged = []
        program.down.append(encode([None, 0, "hub_back", None, None]))
        self.hub.set_status(program.name, "running")

    def step(self):
        draw, hub = self.draw, self.hub
        program = draw.choice(list(self.programs.values()))
        status, chance = hub.status[program.name], draw.random()
        if chance < 0.03:
            self.now += TICK
            hub.tick()
        elif program.dead and status in ("running", "expected") and chance < 0.1:
            hub.set_status(program.name, "failed")
        elif status == "expected" and not program.dead and chance < 0.1:
            self.connect(program)
        elif chance < 0.4:
            if program.up and status == "running":
                program.unacknowledged.append(message := program.up.popleft())
                del program.unacknowledged[: draw.choice([0, 0, 0, 0, 1, 99])]
                hub.listener(program.name, decode(message))
        elif program.dead or program.frozen:
            pass
        elif chance < 0.65:
            if program.down:
                program.hear()
        elif chance < 0.8:
            program.take_stock()
        else:
            program.work()

    def fault(self, kinds):
        kind, live = self.draw.choice(kinds), self.live()
        program = self.draw.choice(live) if live else None
        self.faults.append(kind)
        if kind == "join" or not program:
            self.start_program()
        elif kind == "kill":
            program.dead = True
        elif kind == "freeze":
            program.frozen = not program.frozen
        elif kind == "leave":
            program.tenant.leave = "interrupted"
        elif kind == "stop":
            program.tenant.stop = program.tenant.stop or "time_limit"
        elif kind == "restart":
            for each in self.programs.values():  # of what the old hub sent, the end may be lost
                while each.down and b"hub_back" not in each.down[-1] and self.draw.random() < 0.7:
                    each.down.pop()
            self.start_hub({name: each.replace("running", "expected") for name, each in self.hub.status.items()})

    def run(self, kinds, check):
        """Gives the programs that have an ending. A frozen one stays so until the others have theirs."""
        for _ in range(self.draw.randint(1, 4)):
            self.start_program()
        for _ in range(self.draw.randint(0, 12)):
            for _ in range(self.draw.choice([1, 10, 100, 400])):
                self.step()
            check(self)
            self.fault(kinds)
        self.start_program()
        for thawed in (False, True):
            for _ in range(3000):
                if all(each.tenant.ending or (each.frozen and not thawed) for each in self.live()):
                    break
                for _ in range(100):
                    self.step()
                check(self)
            else:
                raise AssertionError(f"no end after {self.faults}")
            for each in self.live():
                each.frozen = False
        return [each for each in self.programs.values() if each.tenant.ending]
