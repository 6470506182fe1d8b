"""One program's part in a `map` or `pool` across programs."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from synchro import HubError
from synchro.balance.across.partner import Partner, Stock
from synchro.balance.across.service import Service
from synchro.balance.balancer import Balancer
from synchro.balance.digests import digest
from synchro.balance.failures import Failure
from synchro.balance.lists import Tasks
from synchro.balance.surroundings import surroundings
from synchro.storage import EncodeError, decode, encode

if TYPE_CHECKING:
    from synchro import App, Hub

TOPIC = "balance"
MAX_TRACE = 20_000


def serve(hub: "Hub") -> Service:
    """Has the programs of this hub share each `map` and `pool` with `across=True`. Call it before the hub runs."""
    return Service(hub, TOPIC)


class TaskPartner(Partner):
    """The first entry is empty. It stands for all the `given` tasks, which every program's rank 0 has."""

    def __init__(
        self, app: "App", comm: Any, balancer: Balancer, tasks: Tasks, given: list[Any], failures: list[Failure]
    ) -> None:
        super().__init__(app, comm, balancer, TOPIC)
        self._tasks, self._given, self._failures = tasks, given, failures

    def share(self, fingerprint: Any) -> list[Any] | HubError:
        """Collective. Gives the results on rank 0, or on every rank the error to raise."""
        slices = (self._given[start : start + 256] for start in range(0, len(self._given), 256))
        items = digest([digest(decode(each)) for each in _encoded(slices, "task")])  # one that cannot move fails now
        terms = {"call": self._tasks.call, "list of items": items}
        with ExitStack() as stack:
            if fingerprint is not None:
                terms["fingerprint()"] = digest(fingerprint)
            elif self._comm.rank == 0:
                terms |= stack.enter_context(surroundings(self._tasks.function))
            ending, results = self.run(terms)
        if trouble := ending.error or ending.reason:
            return HubError(f"the tasks are unfinished, since {trouble}")
        return self._tasks.in_order(list(map(decode, results)))

    def opening(self) -> bytes:
        return b""

    def stock(self) -> Stock:
        if not self._failures:
            return Stock(0)
        failure, program = self._failures[0], self._app.hub and self._app.hub.name
        where = f"rank {failure.rank} of {program}"
        return Stock(0, f"the one for {failure.item_text} failed on {where}:\n{failure.trace[-MAX_TRACE:].rstrip()}")

    def take(self, entries: list[bytes]) -> None:
        if entries == [b""]:
            self._tasks.start(self._given)
        elif entries:
            self._tasks.admit(list(map(decode, entries)))

    def drop(self) -> None:
        self._tasks.clear()

    def give(self, most: int) -> list[bytes]:
        share = self._tasks.split(running=False)
        return [] if share is None else list(_encoded(self._tasks.listed(share), "task"))

    def kept(self) -> Iterable[bytes]:
        return _encoded(self._tasks.listed(), "task")

    def results(self) -> Iterable[bytes]:
        return _encoded(self._tasks.hand_in(), "result")


def _encoded(values: Iterable[Any], what: str) -> Iterator[bytes]:
    for value in values:
        try:
            yield encode(value)
        except EncodeError as error:
            raise EncodeError(f"a {what} cannot move between programs: {error}") from None
