"""A search as its hub keeps it: the best solution, the global bound, and the checkpoint. Values are minimised."""

import os
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synchro.balance.across.ledger import Ledger, Refused
from synchro.balance.across.service import Service
from synchro.search import checkpoint_file
from synchro.search.frontier import Entry
from synchro.search.goal import plain_bound, restored, stored
from synchro.storage import StorageError, decode, encode

if TYPE_CHECKING:
    from synchro import Hub

TOPIC = "search"


def serve(hub: "Hub") -> Service:
    """Has the programs of this hub share their searches. Call it before the hub runs."""
    return Service(hub, TOPIC, SearchLedger)


def entry(bound: Any, node: Any) -> bytes:
    return encode([stored(bound), node])


def from_entry(data: bytes) -> Entry:
    bound, node = decode(data)
    return restored(bound), node


class SearchLedger(Ledger):
    """A program's facts are `(floor, best value, its encoded node)`, with the numbers `stored`."""

    _told: Any = None

    def begin(self, opening: Any) -> None:
        root, identity, proof = opening
        self.facts = {"best": inf, "solution": b"", "floor": inf, "bound": -inf, "earlier": 0, "identity": identity}
        self.pool = [entry(*from_entry(root))]
        if (path := self._checkpoint) is None:
            return
        # So a member cannot have the hub write where it could not write itself.
        if not (proof.isalnum() and os.path.exists(f"{path}.{proof}")):
            raise Refused(f"the hub writes the checkpoint, and does not see the folder of {path}; choose a shared one")
        if os.path.exists(path):
            try:
                self._resume(path)
            except StorageError as error:
                raise Refused(str(error)) from None
        elif trouble := self.save():
            raise Refused(trouble)

    @property
    def _checkpoint(self) -> Path | None:
        return Path(path) if (path := self.terms.get("checkpoint")) else None

    def _resume(self, path: Path) -> None:
        header, chunks = checkpoint_file.read(path, self.facts["identity"])
        self.pool, self.pool_bound = [], inf
        for chunk in chunks:
            self.pool += (entry(*each) for each in chunk)
            self.pool_bound = min([self.pool_bound, *(plain_bound(bound) for bound, _ in chunk)])
        self.facts |= {"floor": stored(header.floor), "earlier": header.nodes}
        if header.solution:
            self.facts |= {"best": stored(header.solution[0]), "solution": encode(header.solution[1])}

    def restore(self, records: Iterator[Any], now: float) -> None:
        super().restore(records, now)
        match self.facts:
            case {"best": best, "floor": floor, "bound": bound, "solution": bytes(), "earlier": int(), "identity": {}}:
                for number in (best, floor, bound):
                    restored(number)
            case _:
                raise ValueError("it is not that of a search")

    def learn(self, facts: Any) -> None:
        floor, value, solution = facts
        known = self.facts
        if restored(value) < restored(known["best"]):
            decode(solution)  # what prunes every program must at least be readable
            known["best"], known["solution"], self.changed = value, solution, True
            self.tell_all(*self.news(newcomer=True))  # type: ignore[misc]
        if restored(floor) < restored(known["floor"]):
            known["floor"] = floor

    @property
    def bound(self) -> Any:
        """No solution beats it. A bound that was true once stays true, though a lease falls back to an older one."""
        known = self.facts
        present = min(restored(known["best"]), restored(known["floor"]), self.open_bound)
        known["bound"] = stored(bound := max(restored(known["bound"]), present))
        return bound

    @property
    def nodes(self) -> int:
        return int(self.facts["earlier"] + sum(self.done.values()))

    def news(self, newcomer: bool) -> tuple[Any, Any] | None:
        """A program gets the solution with its value, so that it can give both to a hub that has lost them."""
        known = self.facts
        notice = [known["best"], stored(self.bound)]
        if not newcomer:
            told, self._told = self._told, notice
            return None if notice == told else (None, notice)
        return [*notice, known["solution"], self.nodes, known["earlier"] > 0], notice

    def save(self) -> str | None:
        if (path := self._checkpoint) is None:
            return None
        known = self.facts
        solution = (restored(known["best"]), decode(known["solution"])) if known["solution"] else None
        header = checkpoint_file.Header(known["identity"], solution, restored(known["floor"]), self.nodes)
        try:
            checkpoint_file.write(path, header, checkpoint_file.chunks(map(from_entry, self.entries())))
        except (OSError, TypeError, ValueError) as error:
            return f"the hub cannot write the checkpoint {path}: {getattr(error, 'strerror', None) or error}"
        return None
