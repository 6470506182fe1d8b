"""The ranks of one program, as they work on a ledger's work: they balance among themselves, and stop to account."""

import uuid
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from synchro import Control, HubError, Predicate, State, on_signal, predicate
from synchro.balance.across.protocol import VERSION, Ending, batches
from synchro.balance.across.tenant import Tenant
from synchro.balance.balancer import Balancer
from synchro.balance.streams import gathered

if TYPE_CHECKING:
    from synchro import App

ACCOUNT_PERIOD = 1.0
LOAD_PERIOD = 0.25
THRIFT = 50
"""An account that nothing calls for waits this many times as long as the last one took."""
SMALL, HUGE = 2 << 20, 256 << 20
"""Open work of up to SMALL bytes goes with every account, and of more than HUGE only with one that needs it."""
GIFT = 32 << 20
"""Bytes. Open work that is plentiful comes in small pieces, and a few of those would not pay for their way."""
BYTES_A_SECOND, ENTRY_BYTES = 100e6, 500
"""The rough cost of sending work, with what an entry costs beside its bytes."""

_calls: Counter[str] = Counter()


class Stock(NamedTuple):
    """Of one rank."""

    done: int
    """Pieces of work so far."""
    stop: str | None = None
    leave: str | None = None
    save: bool = False


def relays(topic: str) -> list[Predicate]:
    """The predicates that a Partner needs. They do nothing until a ledger speaks to the program."""
    heard: dict[str, Any] = {}

    @on_signal(topic)
    def from_ledger(message: Any, control: Control) -> None:
        call, _, kind, _, notice = message
        if kind in ("welcome", "end"):
            heard["seated"] = kind == "welcome"
        if notice is not None:
            control.signal("balance.notice", (call, notice), repeat=True)
        control.signal("balance.ledger", message[:4], to=0, repeat=True)

    def about_the_link(kind: str) -> Predicate:
        # Under the same name as the ledger's messages, which keeps them in order.
        @on_signal(kind)
        def link_news(data: Any, control: Control) -> None:
            control.signal("balance.ledger", [None, 0, kind, data], to=0, repeat=True)

        return link_news

    @predicate(on="observed", latest=True)
    def tell_load(state: State, control: Control) -> None:
        if not heard.get("seated"):
            return
        load, memory = 0.0 if state["idle"].any() else float(state["load"].sum()), control.memory
        situation = (load > 0, int(state["phase"].min()))
        if situation != memory.get("situation") or (load != memory["load"] and control.now >= memory["due"]):
            memory.update(situation=situation, load=load, due=control.now + LOAD_PERIOD)
            control.tell(topic, ["load", None, load])

    return [from_ledger, about_the_link("hub_lost"), about_the_link("hub_back"), tell_load]


def is_served(app: "App", topic: str) -> bool:
    """Whether the running App has a hub that serves this kind of work."""
    version = app.hub.services.get(topic) if app.hub else None
    if version not in (None, VERSION):
        raise HubError(f'the hub has version {version} of "{topic}", and this program {VERSION}; use one synchro')
    return version is not None


class Partner:
    """Make one on every worker, in an App with `relays(topic)`. Entries are encoded pieces of work."""

    repeatable = False
    """Whether it is harmless if work that was given away is also done again with the giver's."""
    saving = False
    """Whether open work is wanted when all stop."""

    def __init__(self, app: "App", comm: Any, balancer: Balancer, topic: str) -> None:
        self._app, self._comm, self._balancer, self._topic = app, comm, balancer, topic
        _calls[topic] += 1
        self.call, self._number = comm.bcast((uuid.uuid4().hex, _calls[topic]))
        self.ledger = ""
        self._tenant: Tenant | None = None
        self._working = self._save = False
        self._entry_bytes = self._whole_at = self._whole_took = 0.0
        app.on("balance.ledger")(self._hear)
        app.on("balance.notice")(lambda message: self.notice(message[1]) if message[0] == self.call else None)

    @abstractmethod
    def stock(self) -> Stock:
        """Collective."""

    @abstractmethod
    def take(self, entries: list[bytes]) -> None: ...
    @abstractmethod
    def drop(self) -> None:
        """Forgets all open work, and the results that have not been accounted for."""

    @abstractmethod
    def give(self, most: int) -> list[bytes]:
        """Removes a share of the open work. If it is `repeatable`, no more than `most` entries."""

    @abstractmethod
    def kept(self) -> Iterable[bytes]: ...

    def results(self) -> Iterable[bytes]:
        """Removes those that have not been accounted for."""
        return ()

    def facts(self, last: bool) -> tuple[Any, Any]:
        """Collective. On rank 0: a bound of the open work, and the facts for an account, which may be the last."""
        return -inf, None

    @abstractmethod
    def opening(self) -> Any:
        """On rank 0, for `Ledger.begin`."""

    def begin(self, worker: int) -> None:
        """Once the program is admitted, with a number that no worker of another program has."""

    def work(self, sizes: Sequence[int]) -> None:
        """Collective. `sizes` are the amounts of work on the ranks."""
        self._balancer.run()

    def wants_stock(self) -> bool:
        """Whether `stock` has a request, on a rank 0 that has no work."""
        return False

    def learn(self, data: Any) -> None:
        """In a handler on rank 0: the data of a message "facts"."""

    def notice(self, notice: Any) -> None:
        """In a handler on every rank."""

    def halt(self, reason: str) -> None:
        """In a handler on rank 0: another program has stopped the work."""

    def tell(self, kind: str, *parts: Any) -> None:
        self._app.tell(self._topic, [kind, self._number, *parts])

    def run(self, terms: dict[str, str]) -> tuple[Ending, list[bytes]]:
        """Collective. Gives how the work ended, and on rank 0 the results. Only rank 0's `terms` are read."""
        comm, app = self._comm, self._app
        if comm.rank == 0:
            with app.shielded():
                self._tenant = Tenant(self.call, comm.size, terms, self.opening, self.tell)
                self._tenant.join()
        tenant = self._tenant
        self._wait(lambda: False)
        self.ledger, first = comm.bcast(tenant and (tenant.ledger, None if tenant.ending else tenant.first_worker))
        if first is not None:
            self.begin(first + comm.rank)
        while True:
            with app.shielded():
                self._working = False
                if ending := comm.bcast(tenant and tenant.ending):
                    return ending, tenant.results if tenant else []
                sizes = self._take_stock()
                self._working = any(sizes)
            if any(sizes):
                self.work(sizes)
            else:
                self._wait(self.wants_stock)

    def _hear(self, message: list[Any]) -> None:
        if not (tenant := self._tenant):  # it was left over from an earlier call
            return
        call, _, kind, data = message
        if kind == "hub_back" and data["restarted"]:
            tenant.join()
        elif kind == "hub_lost" and tenant.ledger:  # before that it may be old news, and the runtime ends the wait
            tenant.lose_hub(data)
        elif kind == "facts" and call == self.call:
            self.learn(data)
        else:
            stop = tenant.stop
            tenant.hear(*message)
            if tenant.stop and not stop:
                self.halt(tenant.stop)
        if tenant.stirred and self._working:
            self._balancer.pause()

    def _wait(self, also: Callable[[], bool]) -> None:
        """Collective. No rank spins in MPI meanwhile."""
        began = perf_counter()
        if tenant := self._tenant:
            self._app.wait_until(lambda: tenant.stirred or also())
            if self._comm.size > 1:
                self._app.send("balance.turn")
        else:
            self._app.wait("balance.turn")
        self._balancer.idle_time += perf_counter() - began

    def _take_stock(self) -> Sequence[int]:
        """Collective, with no work in flight. Gives the amount of work on each rank, if they are to do it now."""
        comm, tenant = self._comm, self._tenant
        stocks = comm.allgather(self.stock())
        done = sum(stock.done for stock in stocks)
        drop, work = tenant.collect(done) if tenant else (False, [])
        drop, taking, self.ledger = comm.bcast(tenant and (drop, bool(work), tenant.ledger))
        if drop:
            self.drop()
        if taking:
            self._weigh(work)
            self.take(comm.scatter([work[rank :: comm.size] for rank in range(comm.size)]))
        sizes, delays = zip(*comm.allgather((len(self._balancer.work), self._balancer.held)), strict=True)
        plan, going = comm.bcast(tenant and self._plan(tenant, stocks, sum(sizes)))
        if plan:
            gift, whole = plan
            sizes = self._account(gift, whole, not going, done, sum(delays) / comm.size)
        return sizes if going else ()

    def _plan(self, tenant: Tenant, stocks: list[Stock], size: int) -> tuple[tuple[int, bool] | None, bool]:
        """If an account is due, the most that a rank gives and whether all work goes with it; and whether to go on."""
        for stock in stocks:
            tenant.stop, tenant.leave = tenant.stop or stock.stop, tenant.leave or stock.leave
            self._save |= stock.save
        going = tenant.may_work()
        if not (tenant.owes(idle=not size) or (self._save and tenant.ticket)):
            return None, going
        weight = self._entry_bytes + ENTRY_BYTES
        gift, volume = max(1, int(GIFT / weight / len(stocks))) * (tenant.giving and going), size * weight
        needed = self._save or tenant.leave or (tenant.stop and self.saving) or (gift and not self.repeatable)
        rested = perf_counter() - self._whole_at >= THRIFT * max(self._whole_took, volume / BYTES_A_SECOND)
        return (gift, bool(needed or volume <= SMALL or (rested and going and volume <= HUGE))), going

    def _account(self, most: int, whole: bool, last: bool, done: int, delay: float) -> tuple[int, ...]:
        """Collective. Gives the amount of work that is left on each rank."""
        comm, began = self._comm, perf_counter()
        bound, facts = self.facts(last)
        gift = self.give(most) if most else []
        sizes = tuple(comm.allgather(len(self._balancer.work)))
        parts = gathered(comm, self._parts(gift, whole))
        if tenant := self._tenant:
            spare, period = sum(max(0, size - 1) for size in sizes), max(ACCOUNT_PERIOD, THRIFT * delay)
            rest = {"spare": spare, "bound": bound, "period": period, "save": self._save, "facts": facts}
            tenant.account(self._weighed(parts), whole, sum(sizes), done, **rest)
            self._save = False
            if whole:
                self._whole_at, self._whole_took = perf_counter(), perf_counter() - began
        return sizes

    def _parts(self, gift: list[bytes], whole: bool) -> Iterator[tuple[str, list[bytes]]]:
        yield from (("gift", batch) for batch in batches(gift))
        if whole:
            yield from (("kept", batch) for batch in batches(self.kept()))
            yield from (("results", batch) for batch in batches(self.results()))

    def _weighed(self, parts: Iterable[tuple[str, list[bytes]]]) -> Iterator[tuple[str, list[bytes]]]:
        for role, batch in parts:
            if role != "results":
                self._weigh(batch)
            yield role, batch

    def _weigh(self, entries: list[bytes]) -> None:
        self._entry_bytes = sum(map(len, entries)) / max(1, len(entries))
