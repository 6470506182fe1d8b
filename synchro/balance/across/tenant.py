"""A program's side of the ledger: what it has been told, and what it owes. No I/O, no clock."""

from collections.abc import Callable, Iterable
from typing import Any

from synchro.balance.across.protocol import Account, Ending, Join


class Tenant:
    """`tell(*parts)` sends to the ledger, and `opening()` gives that part of a Join.

    From `collect` to the end of `account`, nothing may be heard.
    """

    def __init__(
        self, call: str, workers: int, terms: dict[str, str], opening: Callable[[], Any], tell: Callable[..., None]
    ) -> None:
        self.ledger: str | None = None
        self.ticket: str | None = None
        """None while it waits for a welcome."""
        self.first_worker = 0
        self.asked = self.giving = False
        self.stop: str | None = None
        self.leave: str | None = None
        self.ending: Ending | None = None
        self.results: list[bytes] = []
        self._call, self._workers, self._terms = call, workers, terms
        self._opening, self._tell = opening, tell
        self._term = self._moves = self._base = 0
        self._grant: str | None = None
        self._parts: list[bytes] = []
        self._work: list[bytes] = []
        self._drop = False
        self._said: tuple[object, ...] = ()

    def join(self) -> None:
        """Also again, when the hub has restarted or has revoked the lease."""
        if self.ending is None:
            self._term += 1
            self.ticket, self._parts = None, []
            held = (self.ledger, self._grant, self._moves)
            self._tell("join", *Join(self._call, self._term, *held, self._workers, self._terms, self._opening()))

    def hear(self, call: str, term: int, kind: str, data: Any) -> None:
        if (call, term) != (self._call, self._term) or self.ending:
            return
        match kind:
            case "welcome":
                self.ticket, self.ledger, intact, self.first_worker = data
                self.asked, self.giving = True, False
                if not intact:
                    self._drop, self._work, self._grant, self._moves = True, [], None, 0
            case "part":
                self._parts += data
            case "work":
                self._work, self._parts, self._grant, self._moves = self._parts, [], data, 0
            case "ask":
                self.asked, self.giving = True, self.giving or data
            case "halt":
                self.stop, self.asked = self.stop or data, True
            case "again":
                self.join()
            case "end":
                self.ending, self.results = Ending(*data), self._parts

    def lose_hub(self, trouble: str) -> None:
        self.ending = self.ending or Ending("hub_lost", True, {}, None, trouble)

    @property
    def stirred(self) -> bool:
        """Whether the ranks should take stock."""
        return bool(self.ending or (self.ticket and (self.asked or self._work)))

    def collect(self, done: int) -> tuple[bool, list[bytes]]:
        """Whether to drop all work and results, and what to take on then. `done` counts all pieces so far."""
        drop, work, self._drop, self._work = self._drop, self._work, False, []
        if drop or work:
            self._base, self._said = done, (False, *self._said[1:])
        return drop, work

    def owes(self, idle: bool) -> bool:
        return self.ticket is not None and (self.asked or self._said != self._situation(idle))

    def may_work(self) -> bool:
        return self.ticket is not None and self.stop is None and self.leave is None

    def account(self, parts: Iterable[tuple[str, list[bytes]]], whole: bool, open: int, done: int, **rest: Any) -> None:
        """`parts` are batches of entries with their roles, and `rest` the other fields of an Account."""
        assert self.ticket
        moved = False
        for role, batch in parts:
            self._tell("part", self.ticket, role, batch)
            moved |= role != "kept"
        self._moves += moved
        self.asked = self.giving = False
        self._said = self._situation(not open)
        rest |= {"done": done - self._base, "stop": self.stop, "leave": self.leave}
        self._tell("account", *Account(self.ticket, self._grant, self._moves, whole, open, **rest))

    def _situation(self, idle: bool) -> tuple[object, ...]:
        return idle, self.stop, self.leave
