"""Serves ledgers at a hub: admits programs, passes their messages on, and keeps the ledgers over a restart."""

import glob
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from synchro.balance.across.ledger import Ledger, Refused
from synchro.balance.across.protocol import VERSION, Account, Ending, Join, checked
from synchro.balance.digests import difference
from synchro.storage import Format, frame, replacing

if TYPE_CHECKING:
    from synchro import Hub

FILE = Format("ledger", version=1)
TICK = 0.25
SAVE_PERIOD = 1.0
THRIFT = 30
"""A save is followed by this many times its duration without one."""
MAX_ENDED, MAX_ENDED_BYTES = 1000, 256 << 20
"""What is kept for programs that trail the others. One that is further behind repeats the work."""


@dataclass(eq=False)
class _Book:
    number: int
    ledger: Ledger
    due: float
    restored: bool = False
    awaited: set[str] = field(default_factory=set)
    """Once it has ended: the members that may yet come for its result."""


class Service:
    """The programs' first shared calls are one piece of work, their second ones the next, and so on."""

    def __init__(
        self, hub: "Hub", topic: str, kind: type[Ledger] = Ledger, clock: Callable[[], float] = monotonic
    ) -> None:
        self._hub, self._topic, self._kind, self._clock = hub, topic, kind, clock
        self._open: dict[int, _Book] = {}
        self._ended: list[_Book] = []
        self._ticked, self._now = clock(), 0.0
        self._sweep_due = 2 * hub.patience + 5
        hub.services[topic] = VERSION
        hub.on(topic)(self._take)
        hub.on_status(self._note_status)
        hub.every(TICK, self._tick)

    @property
    def ledgers(self) -> list[Ledger]:
        """Of the work that is under way."""
        return [book.ledger for book in self._open.values()]

    def close(self) -> None:
        """Saves what is unfinished. Call it before the process ends."""
        for book in self._open.values():
            book.ledger.save_wanted = True
            self._save(book)
        while self._ended:
            self._retire(self._ended[0])

    def _take(self, name: str, message: Any) -> None:
        try:
            self._route(name, message)
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            self._hub.give_up(name, f'it sent a malformed message "{self._topic}": {error}'[:500])
        self._shelve()

    def _route(self, name: str, message: Any) -> None:
        if not isinstance(message, list | tuple):
            raise TypeError("it is not a list")
        kind, number, *parts = message
        book = self._open.get(number)
        match kind, parts:
            case "join", _ if type(number) is int:
                self._join(name, number, checked(Join, parts))
            case "load", [float(load)]:
                for ledger in self.ledgers:
                    ledger.load(name, load)
            case _ if book is None:
                pass
            case "part", [str(ticket), "kept" | "gift" | "results" as role, list(entries)]:
                if not {bytes}.issuperset(map(type, entries)):
                    raise TypeError("its entries are not bytes")
                book.ledger.part(name, ticket, role, entries)
            case "account", _:
                book.ledger.account(name, checked(Account, parts))
            case "facts", [str(meant), facts]:
                if meant == book.ledger.id:
                    book.ledger.learn(facts)
            case _:
                raise ValueError(f"{message!r:.80}")

    def _join(self, name: str, number: int, join: Join) -> None:
        if not {str}.issuperset(map(type, [*join.terms, *join.terms.values()])):
            raise TypeError("its terms are not text")
        for book in self._open.values():
            if book.number != number:
                book.ledger.lose(name)
        self._shelve()
        try:
            book = self._book_for(name, number, join)
        except Refused as refusal:
            self._send(name, [join.call, join.term, "end", list(Ending(None, True, {}, None, str(refusal))), None])
            return
        book.awaited.discard(name)
        book.ledger.join(name, join)

    def _book_for(self, name: str, number: int, join: Join) -> _Book:
        for book in self._ended:
            if book.number == number and _fits(book.ledger, join) and self._is_alive(book, name):
                return book
        present = self._open.get(number)
        if present and _fits(present.ledger, join) and (present.restored or join.ledger == present.ledger.id):
            return present
        # Only a program that was part of it brings a saved ledger back: a new one may run other code.
        if not (present and present.restored) and (saved := self._restore(number, join)):
            return self._replace(saved)
        if present and _fits(present.ledger, join):
            return present
        if present and present.ledger.holders:
            what, others = difference(present.ledger.terms, join.terms), ", ".join(present.ledger.holders)
            raise Refused(
                f"the hub is serving another problem, that of {others:.200}: the {what} differs. "
                "Give this one a hub of its own, or pass across=False"
                + ". If both are one problem, give them the same fingerprint"
                * ("fingerprint()" not in join.terms)
            )
        if present:
            self._retire(present)  # first, since the new ledger may read its checkpoint
        ledger = self._new_ledger(join)
        ledger.begin(join.opening)
        return self._replace(_Book(number, ledger, self._now + SAVE_PERIOD))

    def _new_ledger(self, join: Join) -> Ledger:
        return self._kind(uuid.uuid4().hex, join.terms, self._hub.patience, self._send)

    def _restore(self, number: int, join: Join) -> _Book | None:
        if not (join.ledger and join.ledger.isalnum() and (path := self._path(join.ledger[:32])).exists()):
            return None
        ledger = self._new_ledger(join)
        try:
            ledger.restore((record for record, _ in FILE.records(path)), self._now)
        except (ValueError, TypeError) as error:
            self._hub.say(f"the hub cannot use {path}, so the work that it records is done again: {error}")
            return None
        elsewhere = {name for book in self._open.values() if book.number != number for name in book.ledger.holders}
        for name in list(ledger.holders):
            if name in elsewhere or self._hub.status.get(name) not in ("expected", "running"):
                ledger.lose(name)
        return _Book(number, ledger, self._now, restored=True) if _fits(ledger, join) else None

    def _replace(self, book: _Book) -> _Book:
        if earlier := self._open.get(book.number):
            for name in list(earlier.ledger.holders):
                earlier.ledger.revoke(name)
            self._path(earlier.ledger.id).unlink(missing_ok=True)
        self._open[book.number] = book
        return book

    def _send(self, name: str, message: Any) -> None:
        self._hub.signal(self._topic, message, to=[name])

    def _note_status(self, name: str, status: str) -> None:
        if status == "running":
            return
        for book in self._open.values():
            book.ledger.lose(name)
        self._shelve()
        for book in [*self._open.values(), *self._ended]:
            book.awaited.discard(name)
            if not (book.awaited or book.ledger.holders or self._is_alive(book)):
                self._retire(book)

    def _is_alive(self, book: _Book, asker: str | None = None) -> bool:
        """Work is remembered only while a program that knows it runs. A later one may have other code."""
        return asker in book.awaited or any(self._hub.status.get(name) == "running" for name in book.ledger.done)

    def _shelve(self) -> None:
        for ledger in self.ledgers:
            self._note_transfers(ledger)
        for book in [book for book in self._open.values() if book.ledger.over]:
            self._ended.append(self._open.pop(book.number))
            coming = ("expected",) if book.ledger.unfinished else ("expected", "running")
            book.awaited = {name for name, status in self._hub.status.items() if status in coming}
            book.ledger.save_wanted = False
            if self._path(book.ledger.id).exists():
                self._save(book)
            while len(self._ended) > MAX_ENDED or sum(map(_size, self._ended[:-1])) > MAX_ENDED_BYTES:
                self._retire(self._ended[0])

    def _retire(self, book: _Book) -> None:
        if book in self._ended:
            self._ended.remove(book)
        elif trouble := self._open.pop(book.number).ledger.save():
            self._hub.say(trouble)
        self._path(book.ledger.id).unlink(missing_ok=True)

    def _tick(self) -> None:
        ticked, self._ticked = self._ticked, self._clock()
        self._now += min(self._ticked - ticked, 2 * TICK)  # time in which the hub was held up counts against no one
        for book in self._open.values():
            book.ledger.tick(self._now)
            if book.ledger.changed and self._now >= book.due:
                self._save(book)
        self._shelve()
        if self._now >= self._sweep_due:  # no program can come back to what an earlier hub left
            self._sweep_due, prefix = inf, self._path("")
            ours = {self._path(book.ledger.id) for book in [*self._open.values(), *self._ended]}
            for path in set(prefix.parent.glob(glob.escape(prefix.name) + "[0-9a-f]" * 32)) - ours:
                path.unlink(missing_ok=True)

    def _save(self, book: _Book) -> None:
        ledger, began, path = book.ledger, self._clock(), self._path(book.ledger.id)
        troubles = [ledger.save()] if ledger.save_wanted else []
        ledger.changed = ledger.save_wanted = False
        try:
            with replacing(path) as file:
                file.write(FILE.title)
                file.writelines(piece for record in ledger.records() for piece in frame(record))
        except OSError as error:
            troubles.append(f"cannot write {path} ({error.strerror}), so a restarted hub would repeat work")
        for trouble in filter(None, troubles):
            self._hub.say(trouble)
        book.due = self._now + (60 if any(troubles) else max(SAVE_PERIOD, THRIFT * (self._clock() - began)))

    def _path(self, ledger: str) -> Path:
        return self._hub.file.with_name(f"{self._hub.file.name}.{self._topic}-{ledger}")

    def _note_transfers(self, ledger: Ledger) -> None:
        """As signals to no one, which only a recording keeps."""
        for giver, taker in ledger.transfers:
            self._hub.signal("work moved", {"from": giver, "to": taker}, to=[])
        ledger.transfers.clear()


def _fits(ledger: Ledger, join: Join) -> bool:
    return difference(ledger.terms, join.terms) is None


def _size(book: _Book) -> int:
    return book.ledger.result_bytes + sum(map(len, book.ledger.pool))
