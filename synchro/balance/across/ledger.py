"""The hub's record of one piece of work: what is unassigned, and what each program holds. No I/O, no clock.

One rule makes it safe. The pool and the leases together always cover all the work that is not yet accounted for, and
an account replaces a lease, adds its gift to the pool and books its results in one step. So any lease can go back
into the pool at any time, and any earlier copy of a ledger is still true.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, count
from math import inf
from typing import Any

from synchro.balance.across.protocol import NUMBER, Account, Ending, Join, batches

MAX_GRANT = 256 << 20
"""Bytes. The rest of a larger pool waits for the next idle program."""
MAX_RESULTS = 768 << 20
"""Bytes. They go to each program in one piece, and a hub keeps at most 1 GiB waiting for a member."""
NEWS_PERIOD = 0.5


@dataclass
class Holder:
    """A program, as the ledger knows it."""

    grant: str | None = None
    moves: int = 0
    bound: Any = inf
    earlier: int = 0
    """What it had done before that grant."""
    lease: list[bytes] = field(default_factory=list)
    address: tuple[str, int] | None = None
    """None until it has joined this hub."""
    ticket: str = ""
    idle: bool = False
    halted: bool = False
    open: int = 0
    load: float = 0
    asked: float | None = None
    """Since when it has owed an account."""
    due: float = inf
    parts: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))


class Ledger:
    """Entries are encoded pieces of work, which it never looks into. A subclass may gather `facts` about them.

    epoch     unique to this object, so that nothing that was meant for another can fit
    patience  seconds for which a program may owe an account while others wait for its work
    send      takes a program's name and a message
    """

    def __init__(self, epoch: str, terms: dict[str, str], patience: float, send: Callable[[str, Any], None]) -> None:
        self.id = epoch
        self.terms = terms
        self.pool: list[bytes] = []
        self.pool_bound: Any = -inf
        self.results: list[bytes] = []
        self.result_bytes = 0
        self.holders: dict[str, Holder] = {}
        self.done: dict[str, int] = {}
        """By each program that has taken part."""
        self.facts: dict[str, Any] = {}
        self.stop: str | None = None
        self.over = False
        self.changed = False
        self.save_wanted = False
        self.transfers: list[tuple[str, str]] = []
        """Who last added to the pool, and who then took from it. Its owner empties this."""
        self._giver: str | None = None
        self._workers = 0
        self._unique = (f"{epoch}-{serial}" for serial in count())
        self._patience = patience
        self._revoked: dict[str, float] = {}
        self._send = send
        self._now = self._news_due = 0.0
        self._error: str | None = None

    def begin(self, opening: Any) -> None:
        """Fills the pool of a new ledger. Raises Refused."""
        self.pool = [memoryview(opening).tobytes()]

    def learn(self, facts: Any) -> None:
        """Takes the facts of an account or a message."""

    def news(self, newcomer: bool) -> tuple[Any, Any] | None:
        """The data and the notice for a message "facts"."""
        return None

    def save(self) -> str | None:
        """Writes the user's checkpoint, if there is one. Gives the reason if it cannot."""
        return None

    def join(self, name: str, join: Join) -> None:
        holder = self.holders.get(name)
        intact = holder is not None and (join.ledger, join.grant, join.moves) == (self.id, holder.grant, holder.moves)
        if holder is None or not intact:
            self._release(name)
            holder = self.holders[name] = Holder(earlier=self.done.setdefault(name, 0))
        if name in self._revoked:  # it was only busy, and the next program will be as long over the same work
            self._patience = max(self._patience, 2 * (self._now - self._revoked.pop(name)))
        holder.address, holder.ticket = (join.call, join.term), next(self._unique)
        holder.idle, holder.halted, holder.asked = False, False, self._now
        holder.parts.clear()
        if self.over:
            self._end(name)
            return
        self._tell(name, "welcome", [holder.ticket, self.id, intact, self._workers])
        self._workers += join.workers
        if news := self.news(newcomer=True):
            self._tell(name, "facts", *news)
        if self.stop:
            self._tell(name, "halt", self.stop)
        self._advance()

    def part(self, name: str, ticket: str, role: str, entries: list[bytes]) -> None:
        if (holder := self.holders.get(name)) and holder.address and holder.ticket == ticket:
            holder.parts[role] += entries

    def account(self, name: str, account: Account) -> None:
        holder = self.holders.get(name)
        if not (holder and holder.address and holder.ticket == account.ticket):
            return
        self.learn(account.facts)
        parts = holder.parts
        if account.grant == holder.grant:  # or else it was idle, and has not yet seen its new work
            if account.whole:
                holder.lease = parts["kept"]
            self._add(name, parts["gift"], account.bound)
            self.results += parts["results"]
            self.result_bytes += sum(map(len, parts["results"]))
            self.done[name] = holder.earlier + account.done
            holder.moves, holder.bound, holder.open = account.moves, account.bound, account.open
            holder.idle, holder.load = not holder.lease, account.spare
        parts.clear()
        holder.asked, holder.due, holder.halted = None, self._now + account.period, account.stop is not None
        self.changed, self.save_wanted = True, self.save_wanted or account.save
        if account.stop is not None and self.stop is None:
            self._halt(account.stop)
        if self.result_bytes > MAX_RESULTS and self.stop is None and self.unfinished:
            self._halt(f"their results take more than the limit of {MAX_RESULTS >> 20} MiB; write them to files")
        if account.leave is not None and self.unfinished:
            self._release(name)
            error = self.save()
            self._send(name, [*holder.address, "end", list(self._ending(account.leave, error)), None])
        self._advance()

    def load(self, name: str, load: float) -> None:
        if holder := self.holders.get(name):
            holder.load = load
            self._advance()

    def lose(self, name: str) -> None:
        """The program has ended, or gone on to other work."""
        if name in self.holders:
            self._release(name)
            self.save_wanted = True
            self._advance()

    def revoke(self, name: str) -> None:
        """Takes back what the program holds, and has it join again."""
        self._tell(name, "again")
        self._release(name)

    def tick(self, now: float) -> None:
        self._now = now
        awaited = self.stop or any(holder.idle for holder in self.holders.values())
        for name, holder in list(self.holders.items()):
            if not holder.lease or holder.halted:
                continue
            if holder.asked is None:
                if now >= holder.due:
                    self._ask(name, give=False)
            elif awaited and now - holder.asked > self._patience:
                self._revoked[name] = holder.asked
                self.revoke(name)
        if self.holders and now >= self._news_due and (news := self.news(newcomer=False)):
            self._news_due = now + NEWS_PERIOD
            self.tell_all(*news)
        self._advance()

    @property
    def unfinished(self) -> bool:
        return bool(self.pool) or any(holder.lease for holder in self.holders.values())

    @property
    def open_bound(self) -> Any:
        bounds = [holder.bound for holder in self.holders.values() if holder.lease]
        return min([*bounds, self.pool_bound if self.pool else inf])

    def entries(self) -> Iterator[bytes]:
        """All that is left to do."""
        yield from self.pool
        for holder in self.holders.values():
            yield from holder.lease

    def tell_all(self, data: Any, notice: Any) -> None:
        for name in self.holders:
            self._tell(name, "facts", data, notice)

    def records(self) -> Iterator[list[Any]]:
        """For `restore`."""
        holders = {name: [each.grant, each.moves, each.bound, each.earlier] for name, each in self.holders.items()}
        yield ["ledger", {name: getattr(self, name) for name in _STORED}, holders]
        yield from (["pool", batch] for batch in batches(self.pool))
        yield from (["results", batch] for batch in batches(self.results))
        for name, holder in self.holders.items():
            yield from (["lease", name, batch] for batch in batches(holder.lease))
        yield ["end"]

    def restore(self, records: Iterator[Any], now: float) -> None:
        """Raises ValueError unless they are whole."""
        self._now = now
        for record in records:
            match record:
                case ["ledger", dict(stored), dict(holders)] if _is_sound(stored, holders):
                    vars(self).update(stored)
                    self.holders = {name: Holder(*each, asked=now) for name, each in holders.items()}  # type: ignore[misc]
                case ["pool" | "results" as place, list(batch)] if _only(bytes, batch):
                    getattr(self, place).extend(batch)
                case ["lease", str(name), list(batch)] if name in self.holders and _only(bytes, batch):
                    self.holders[name].lease += batch
                case ["end"]:
                    return
                case _:
                    break
        raise ValueError("it is cut short, or damaged")

    def _tell(self, name: str, kind: str, data: Any = None, notice: Any = None) -> None:
        if address := self.holders[name].address:
            self._send(name, [*address, kind, data, notice])

    def _ask(self, name: str, give: bool) -> None:
        self.holders[name].asked = self._now
        self._tell(name, "ask", give)

    def _add(self, giver: str, entries: list[bytes], bound: Any) -> None:
        if entries:
            self.pool_bound = min(self.pool_bound, bound) if self.pool else bound
            self.pool += entries
            self._giver = giver

    def _release(self, name: str) -> None:
        if holder := self.holders.pop(name, None):
            self._add(name, holder.lease, holder.bound)
            self.changed = True

    def _halt(self, reason: str) -> None:
        self.stop = reason
        for name, holder in self.holders.items():
            if not holder.halted:
                holder.asked = self._now if holder.asked is None else holder.asked
                self._tell(name, "halt", reason)

    def _advance(self) -> None:
        if self.over:
            return
        working = any(holder.lease and not holder.halted for holder in self.holders.values())
        if not working and (self.stop is not None or not self.pool):
            self.over, self._error = True, self.save()
            for name in list(self.holders):
                self._end(name)
        elif self.stop is None:
            self._deal()

    def _deal(self) -> None:
        idle = [name for name, holder in self.holders.items() if holder.idle]
        while idle and self.pool:
            self._grant(idle.pop(0), takers=sum(not holder.lease for holder in self.holders.values()))
        if idle:
            busy = [(name, holder) for name, holder in self.holders.items() if holder.lease and holder.load > 0]
            busy.sort(key=lambda pair: -pair[1].load)
            # One that is slow to answer must not keep the others from being asked.
            prompt = [(name, each) for name, each in busy if each.asked is None or each.asked == self._now]
            for name, holder in prompt[: len(idle)]:
                if holder.asked is None:
                    self._ask(name, give=True)

    def _grant(self, name: str, takers: int) -> None:
        holder, share = self.holders[name], self.pool[::takers]
        fitting = max(1, sum(size <= MAX_GRANT for size in accumulate(map(len, share))))
        del self.pool[: fitting * takers : takers]
        holder.lease, holder.bound, holder.open = share[:fitting], self.pool_bound, fitting
        holder.grant, holder.moves, holder.earlier = next(self._unique), 0, self.done[name]
        holder.idle, holder.load, self.changed = False, 0, True
        for batch in batches(holder.lease):
            self._tell(name, "part", batch)
        self._tell(name, "work", holder.grant)
        if self._giver not in (None, name):
            self.transfers.append((str(self._giver), name))

    def _ending(self, reason: str | None, error: str | None) -> Ending:
        news = self.news(newcomer=True)
        return Ending(reason, self.unfinished, self.done, news and news[0], error if self.unfinished else None)

    def _end(self, name: str) -> None:
        for batch in () if self.unfinished else batches(self.results):
            self._tell(name, "part", batch)
        self._tell(name, "end", list(self._ending(self.stop, self._error)))
        self._release(name)


class Refused(Exception):
    """Why a program cannot take part."""


_STORED: dict[str, Any] = {"id": str, "terms": dict, "pool_bound": NUMBER, "result_bytes": int}
_STORED |= {"done": dict, "facts": dict, "stop": str | None}
_HOLDER: tuple[Any, ...] = (str | None, int, NUMBER, int)


def _only(kind: type, values: Iterable[Any]) -> bool:
    return {kind}.issuperset(map(type, values))


def _is_sound(stored: dict[str, Any], holders: dict[str, Any]) -> bool:
    """A record's checksum may be right and its content wrong."""
    return (
        stored.keys() == _STORED.keys()
        and all(isinstance(stored[name], kind) for name, kind in _STORED.items())
        and stored["id"].isalnum()
        and len(stored["id"]) <= 32  # it names the file
        and _only(str, [*stored["terms"], *stored["terms"].values(), *stored["done"]])
        and _only(int, stored["done"].values())
        and holders.keys() <= stored["done"].keys()
        and all(len(each) == 4 and all(map(isinstance, each, _HOLDER)) for each in holders.values())
    )
