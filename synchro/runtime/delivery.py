"""Gives signals to handlers, cancellables and waits, in the main thread."""

import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from synchro.core.errors import Cancelled, SynchroError
from synchro.core.inbox import Inbox, Letter

LOCK: Any = threading.RLock()
"""Guards the link, the inboxes and the rows that wait to be sent. It is never held around a user's code."""


@dataclass(slots=True, eq=False)
class Scope:
    """A cancellable, while it runs."""

    inbox: Inbox
    name: str
    when: Callable[[Any], object] | None
    aligned: bool
    cause: tuple[str, Any] | None = None
    """The name and data of the signal that cancelled it."""
    raised: "weakref.ref[Cancelled] | None" = None


@dataclass(slots=True)
class Wait:
    inbox: Inbox
    name: str
    result: list[Any]


class Delivery:
    """One for each worker. `fail` ends the job, and `retry` has `deliver` called at the next safe place."""

    def __init__(self, rank: int, fail: Callable[[BaseException], None], retry: Callable[[], None]) -> None:
        self.rank = rank
        self.inboxes: list[Inbox] = []
        self.scopes: list[Scope] = []
        self.unaligned = 0
        """How many of the scopes are."""
        self.cancelled: Scope | None = None
        """The scope whose Cancelled is on its way out. No other may land in the clean-up."""
        self.shields = 0
        self.handling: str | None = None
        self.handling_aligned = False
        self.wait: Wait | None = None
        self._fail = fail
        self.retry = retry

    def due(self) -> tuple[Inbox, str] | Scope | None:
        """What `deliver` would act on: the oldest signal with a taker, or a cancel to raise again."""
        if self.shields or self.handling:
            return None
        if (scope := self.cancelled) and scope.raised and scope.raised() is None:
            return scope
        found, oldest = None, 0
        for inbox in self.inboxes:
            for name, queue in inbox.kept.items():
                taken = name in inbox.listeners.handlers or (self.unaligned and self.scopes_of(inbox, name, False))
                if taken and (found is None or queue[0].arrival < oldest):
                    if name in inbox.listeners.aligned_handlers:
                        continue  # a safepoint runs both sorts of handler
                    found, oldest = (inbox, name), queue[0].arrival
        return found

    def deliver(self) -> None:
        """Runs the handlers that are due, and raises Cancelled if a cancel is."""
        while not (self.wait and self.wait.result):
            with LOCK:
                if (due := self.due()) is None:
                    return
                if isinstance(due, Scope):
                    raise self._cancellation(due)
                inbox, name = due
                letter = inbox.take(name)
            data = letter.data()
            handlers = inbox.listeners.handlers.get(name, ())
            self.run_handlers(name, handlers, data, aligned=False)
            scope = self.choose(self.scopes_of(inbox, name, False), name, data) if self.unaligned else None
            self._finish(inbox, letter, scope)
            if scope:
                raise self.cancel(scope, name, data)
            if self.wait and self.wait.inbox is inbox and self.wait.name == name:
                self.wait.result.append(data)

    def run_handlers(self, name: str, handlers: Iterable[Callable[[Any], object]], data: Any, aligned: bool) -> object:
        result = None
        self.handling, self.handling_aligned = name, aligned
        try:
            for handler in handlers:
                result = handler(data)
        except Exception as error:
            # Not raised into the computation, where an `except` meant for something else would hide it.
            error.add_note(f'while handling the signal "{name}"')
            self._fail(error)
        finally:
            self.handling = None
        return result

    def scopes_of(self, inbox: Inbox, name: str, aligned: bool) -> list[Scope]:
        if self.cancelled:
            return []
        return [each for each in self.scopes if each.name == name and each.inbox is inbox and each.aligned == aligned]

    def choose(self, scopes: list[Scope], name: str, data: Any) -> Scope | None:
        """The innermost scope that the signal is meant for."""
        for scope in reversed(scopes):
            if scope.when is None or self.run_handlers(name, [scope.when], data, aligned=False):
                return scope
        return None

    def cancel(self, scope: Scope, name: str, data: Any) -> Cancelled:
        scope.cause = (name, data)
        self.cancelled = scope
        return self._cancellation(scope)

    def enter(self, scope: Scope) -> None:
        self.scopes.append(scope)
        self.unaligned += not scope.aligned

    def leave(self, scope: Scope) -> None:
        self.scopes.pop()
        self.unaligned -= not scope.aligned
        if self.cancelled is scope:
            self.cancelled = scope.raised = None
            if any(inbox.kept for inbox in self.inboxes):
                self.retry()

    def check_communication(self, what: str) -> None:
        """Refuses MPI where a signal, which reaches each rank at another point, could cut across it."""
        if threading.current_thread() is not threading.main_thread():
            return
        if self.handling and not self.handling_aligned:
            where, cure = f'the handler of "{self.handling}"', "or use app.send"
        elif self.unaligned and not self.shields and not self.handling:
            name = next(scope.name for scope in self.scopes if not scope.aligned)
            where, cure = f'a call that "{name}" can cancel', "or put it under `with app.shielded():`"
        else:
            return
        raise SynchroError(
            f"rank {self.rank} called {what} inside {where}. That could lose a message or strand the other "
            f"ranks; declare it with aligned=True and call app.safepoint(), {cure}"
        )

    def check_collective(self, what: str) -> None:
        if self.handling:
            raise SynchroError(f'rank {self.rank} called {what} inside the handler of "{self.handling}"')
        if self.unaligned:
            self.check_communication(what)

    def _finish(self, inbox: Inbox, letter: Letter, scope: Scope | None) -> None:
        if letter.number or letter.sequence:
            with LOCK:
                inbox.done(letter)
                if letter.sequence and not scope:
                    inbox.offer_to_safepoint(letter)

    def _cancellation(self, scope: Scope) -> Cancelled:
        assert scope.cause
        error = Cancelled(*scope.cause)
        if not scope.aligned:
            # If the exception is swallowed, by a bare `except` or a finalizer, the call is cancelled again.
            scope.raised = weakref.ref(error, lambda _: self.retry())
        return error


class Shield:
    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery

    def __enter__(self) -> None:
        self._delivery.shields += 1

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        delivery = self._delivery
        delivery.shields -= 1
        if delivery.cancelled or any(inbox.kept for inbox in delivery.inboxes):
            # A cancel raised here would replace an exception that is on its way out.
            (delivery.retry if kind else delivery.deliver)()
