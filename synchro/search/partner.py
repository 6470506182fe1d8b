"""One program's part in a search across programs. Values here are minimised."""

import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from synchro import balance
from synchro.balance.across.partner import Partner, Stock
from synchro.balance.across.protocol import Ending
from synchro.balance.digests import digest
from synchro.search.explorer import Explorer
from synchro.search.frontier import Entry
from synchro.search.goal import as_float, exact, plain_bound, restored, stored
from synchro.search.ledger import TOPIC, entry, from_entry
from synchro.search.requests import LEAVING, STOPPING, Requests, foremost, quota
from synchro.storage import EncodeError, decode, encode

if TYPE_CHECKING:
    from synchro import App

BURST, PACE = 20, 0.005
"""So many solutions in a row go to the hub at once. Further ones go this many seconds apart, or with an account."""


class Outcome(NamedTuple):
    ending: Ending
    found: tuple[Any, bytes]
    bound: Any
    nodes: int


class SearchPartner(Partner):
    repeatable = True

    def __init__(
        self,
        app: "App",
        comm: Any,
        balancer: balance.Balancer,
        explorer: Explorer,
        requests: Requests,
        node_limit: float,
        share: bool,
    ) -> None:
        super().__init__(app, comm, balancer, TOPIC)
        self._explorer, self._requests = explorer, requests
        self._node_limit = self._room = node_limit
        self._known: tuple[Any, bytes] = (math.inf, b"")
        """On rank 0: the hub's best value, and its node in the codec."""
        self._resumed = False
        self._told: Any = math.inf
        self._paced = 0.0
        self._proof: Path | None = None
        self._identity: dict[str, str] = {}
        self._root = b""
        explorer.elsewhere = -math.inf
        if share:
            explorer.publish = self._publish

    def search(self, identity: dict[str, str], checkpoint: Path | None) -> Outcome:
        """Collective. Only rank 0's marks are read."""
        comm, explorer, goal = self._comm, self._explorer, self._explorer.goal
        terms = identity | {"gap": f"{float(goal.absolute_gap)} {float(goal.relative_gap)}"}
        self.saving, self._identity = checkpoint is not None, identity
        if comm.rank == 0:
            root = explorer.problem.encode(explorer.problem.root())
            [self._root] = _entries([(-math.inf, root)])
            terms |= {} if "fingerprint()" in identity else {"root": digest(root)}
            if checkpoint:
                checkpoint.parent.mkdir(parents=True, exist_ok=True)
                terms["checkpoint"] = str(path := checkpoint.parent.resolve() / checkpoint.name)
                self._proof = path.with_name(f"{path.name}.{self.call}")
        try:
            ending, _ = self.run(terms)
        finally:
            self._remove_proof()
        explorer.publish = None
        value, solution = self._best()
        bound, nodes = comm.bcast(explorer.elsewhere), comm.allreduce(explorer.nodes)
        if ending.facts:  # the hub's word, so that all programs agree
            (value, bound), (solution, nodes, _) = map(restored, ending.facts[:2]), ending.facts[2:]
        value, solution = comm.bcast((value, solution))
        explorer.elsewhere = bound = min(bound, value)
        return Outcome(ending, (value, pickle.dumps(decode(solution)) if solution else b""), bound, nodes)

    def opening(self) -> Any:
        if self._proof:
            self._proof.touch()
        return self._root, self._identity, self.call

    def _remove_proof(self) -> None:
        if self._proof:
            self._proof.unlink(missing_ok=True)

    def begin(self, worker: int) -> None:
        if not self._comm.bcast(self._resumed):
            self._explorer.guess(worker)

    def stock(self) -> Stock:
        requests = self._requests.take()
        self._room = self._node_limit - self._comm.allreduce(self._explorer.nodes)
        if self._room <= 0:
            requests.append("node_limit")
        wishes = (foremost(requests, STOPPING), foremost(requests, LEAVING), "checkpoint" in requests)
        return Stock(self._explorer.nodes, *wishes)

    def wants_stock(self) -> bool:
        return bool(self._requests.pending)

    def work(self, sizes: Sequence[int]) -> None:
        explorer = self._explorer
        until = explorer.nodes + quota(self._room, sizes, self._comm.rank)
        self._requests.resume()
        self._balancer.run(lambda: until - explorer.nodes)

    def take(self, entries: list[bytes]) -> None:
        if entries:
            self._explorer.merge(list(map(from_entry, entries)))
            self._explorer.frontier.check_memory()

    def drop(self) -> None:
        self._explorer.frontier.clear()

    def give(self, most: int) -> list[bytes]:
        return list(_entries(self._explorer.split(running=False, most=most) or ()))

    def kept(self) -> Iterable[bytes]:
        return _entries(self._explorer.encoded(self._explorer.frontier))

    def facts(self, last: bool) -> tuple[Any, Any]:
        explorer = self._explorer
        bound = explorer.bound() if last else explorer.recent_bound()
        bounds, floors = zip(*self._comm.allgather((bound, explorer.floor)), strict=True)
        # The best solution goes with the account, since the nodes that it has pruned are no longer in it.
        value, solution = self._best()
        return plain_bound(min(bounds)), (stored(min(map(exact, floors))), stored(value), solution)

    def _best(self) -> tuple[Any, bytes]:
        """Collective. On rank 0: the best value that the program knows, and its node in the codec."""
        comm, found = self._comm, self._explorer.found
        values = comm.allgather(found[0])
        value, pickled = comm.bcast(found, root=values.index(min(values)))
        return (value, _solution(pickled)) if value < self._known[0] and not comm.rank else self._known

    def _publish(self) -> None:
        value, pickled = self._explorer.found
        if value < self._told and self.ledger and (now := perf_counter()) >= self._paced - BURST * PACE:
            self._told, self._paced = value, max(self._paced, now) + PACE
            self.tell("facts", self.ledger, (math.inf, stored(value), _solution(pickled)))

    def learn(self, data: Any) -> None:
        if data:
            self._remove_proof()
            value, _, solution, _, self._resumed = data
            if restored(value) < self._known[0]:
                self._known = (restored(value), solution)

    def notice(self, notice: Any) -> None:
        explorer, (value, bound) = self._explorer, map(restored, notice)
        explorer.elsewhere, self._told = max(explorer.elsewhere, bound), min(self._told, value)
        if value < explorer.best:
            explorer.tighten(value)
            self._app.report(best=explorer.goal.sign * (rounded := as_float(value, math.inf)))
            if explorer.problem.interruptible:
                self._app.send("bound", explorer.goal.sign * rounded, to=self._comm.rank)

    def halt(self, reason: str) -> None:
        self._app.send("stop", to=range(self._comm.size))  # which abandons an interruptible bound


def _entries(entries: Iterable[Entry]) -> Iterator[bytes]:
    for bound, node in entries:
        try:
            yield entry(bound, node)
        except EncodeError as error:
            raise _stranded(error) from None


def _solution(pickled: bytes) -> bytes:
    try:
        return encode(pickle.loads(pickled))
    except EncodeError as error:
        raise _stranded(error) from None


def _stranded(error: EncodeError) -> EncodeError:
    return EncodeError(
        f"a node cannot move between programs; define Problem.encode and decode, or pass across=False: {error}"
    )
