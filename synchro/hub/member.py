"""Member: a plain Python process as a member of a hub, with no MPI."""

import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any, Self, TypeVar

from synchro.core.control import check_name, message
from synchro.core.errors import HubError
from synchro.core.inbox import Inbox, Letter, Listeners
from synchro.hub import protocol
from synchro.hub.client import Client
from synchro.system import exits, hosts
from synchro.system.doorbell import Sleeper

Handler = TypeVar("Handler", bound=Callable[[Any], object])


class Member:
    """Use it in a `with` block. A thread of its own keeps the link, and runs the handlers.

    name  by default SYNCHRO_NAME, or else the script's name
    file  the hub's connection file; by default SYNCHRO_HUB
    """

    def __init__(self, name: str | None = None, file: str | os.PathLike[str] | None = None) -> None:
        if not (file := file or os.environ.get("SYNCHRO_HUB")):
            raise HubError("give Member the hub's connection file, or set SYNCHRO_HUB")
        name = name or os.environ.get("SYNCHRO_NAME")
        self._joining = (file, name or Path(sys.argv[0]).stem or "member", bool(name))
        self._changed = threading.Condition()
        self._inbox = Inbox(Listeners(), "this member", self._acknowledge)
        self._handlers = self._inbox.listeners.handlers
        self._client: Client | None = None
        self._ending: str | None = None
        self._error: BaseException | None = None
        self._woken = False
        self._thread = threading.Thread(target=self._serve, name="synchro", daemon=True)

    def __enter__(self) -> Self:
        self._sleeper = Sleeper([])
        self._thread.start()
        with self._changed:
            self._changed.wait_for(lambda: self._client or self._error)
        if self._client is None:
            self.__exit__(None, None)
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        with self._changed:
            self._ending = exits.ending(error)
            self._sleeper.wake()
        self._thread.join()
        self._sleeper.close()
        if self._error and not error:
            raise self._error

    @property
    def name(self) -> str:
        return str(self._link().name)

    def report(self, /, **fields: Any) -> None:
        """Fields that are not named keep their values. It waits while the hub is far behind."""
        values = self._link().checked(fields)
        with self._changed:
            client = self._room()
            client.report(hosts.now(), values)
            if monotonic() >= client.held_until:  # until then, the thread is due to wake anyway
                self._wake()

    def tell(self, name: str, data: Any = None) -> None:
        """Sends a message to the hub's listener of that name."""
        told = message(name, data)
        with self._changed:
            self._room().tell(told.name, told.encoded)
            self._wake()

    def on(self, name: str) -> Callable[[Handler], Handler]:
        """Calls `handler(data)` for each such signal, in the link's thread."""
        check_name(name)

        def decorate(handler: Handler) -> Handler:
            with self._changed:
                self._handlers.setdefault(name, []).append(handler)
                if self._client:
                    self._wake()
            return handler

        return decorate

    def wait(self, name: str, timeout: float | None = None) -> Any:
        """The data of the next such signal. Raises TimeoutError, or HubError if the hub is lost."""
        if threading.current_thread() is self._thread:
            raise HubError("wait() is refused inside a handler, which holds up every signal")
        if name in self._handlers:
            raise HubError(f'a handler takes every signal "{name}", so wait() would never get one')
        with self._changed:
            client, kept = self._link(), self._inbox.kept
            if not self._changed.wait_for(lambda: name in kept or client.lost or self._error, timeout):
                raise TimeoutError(f'{client.name} waited {timeout} s for "{name}"')
            if name not in kept:
                raise self._error or HubError(client.trouble)
            letter = self._inbox.take(name)
            self._inbox.done(letter)
        return letter.data()

    def _link(self) -> Client:
        if self._error:
            raise self._error
        if self._client is None or (self._ending and threading.current_thread() is not self._thread):
            raise HubError("a Member works inside its `with` block")
        return self._client

    def _room(self) -> Client:
        client = self._link()
        if client.crowded and threading.current_thread() is not self._thread:
            self._changed.wait_for(lambda: not client.crowded or self._error)
        return self._link()

    def _acknowledge(self, number: int) -> None:
        self._link().send(protocol.HANDLED, hosts.now(), number)
        self._wake()

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._sleeper.wake()

    def _serve(self) -> None:
        """The socket is made, used and closed in this thread alone."""
        try:
            client = Client(*self._joining)
            messages = client.join()
            self._client = client
            self._sleeper.listen([client.fd])
            while self._turn(client, messages):
                messages = []
                self._sleeper.sleep(client.leisure)
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
        if self._client:
            self._client.leave("failed" if self._error else str(self._ending))

    def _turn(self, client: Client, messages: list[Any]) -> bool:
        """False when it is time to leave."""
        with self._changed:
            self._woken = False
            messages += client.poll()
            while messages:
                for each in messages:
                    self._take(client, *each)
                messages = client.poll()
            self._changed.notify_all()
            kept, due = self._inbox.kept, []
            for name in self._handlers.keys() & kept.keys():
                due += [self._inbox.take(name) for _ in range(len(kept[name]))]
        for letter in sorted(due, key=lambda letter: letter.arrival):
            for handler in self._handlers[letter.name]:
                handler(letter.data())
            with self._changed:
                self._inbox.done(letter)
        return self._ending is None

    def _take(self, client: Client, kind: int, *parts: Any) -> None:
        if kind == protocol.ASK:
            client.send(protocol.CONFIRM, client.stamp(hosts.now()), *parts)
        elif kind == protocol.SIGNAL:
            self._inbox.put(Letter(parts[0], parts[1], 0, parts[2], direct=False))
        elif kind == protocol.NEWS:
            self._inbox.put(Letter(parts[0], parts[1], 0, 0, direct=False))
