"""A program's membership of a hub. It lasts as long as the process of the program's synchronizer."""

import os
import threading
from collections import deque
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from synchro.core.events import Tell, Upward
from synchro.core.inbox import MAX_KEPT
from synchro.core.synchronizer import Synchronizer
from synchro.core.upward import Outbox
from synchro.hub import protocol
from synchro.hub.client import Client
from synchro.runtime.relay import Incoming
from synchro.system import hosts
from synchro.system.doorbell import Sleeper

if TYPE_CHECKING:
    from synchro.runtime.served import Served


class Uplink:
    """During a run the synchronizer's loop serves it. Between runs a thread does, so that the hub never waits."""

    def __init__(self, file: str, name: str) -> None:
        chosen = os.environ.get("SYNCHRO_NAME")
        self._client = client = Client(file, chosen or name, insist=bool(chosen))
        self._outbox: Outbox[tuple[int, Any, Any]] = Outbox()
        self._minder: threading.Thread | None = None
        self.fd, self.patience = client.fd, client.patience
        self.incoming: deque[Incoming] = deque(maxlen=MAX_KEPT)
        self._take(client.join())

    @property
    def membership(self) -> dict[str, Any]:
        return {key: self._client.welcome[key] for key in ("name", "attempt", "services")}

    @property
    def trouble(self) -> str | None:
        """Why the hub counts as lost, if it does."""
        return self._client.trouble if self._client.lost else None

    @property
    def crowded(self) -> bool:
        return self._client.crowded

    def send(self, command: Upward | Tell) -> None:
        if isinstance(command, Tell):
            self._outbox.put((protocol.TELL, command.name, command.encoded))
        elif values := self._client.checked(command.values):
            self._outbox.put((protocol.REPORT, values, None), command.time)

    def acknowledge(self, number: int) -> None:
        self._outbox.put((protocol.HANDLED, number, None), hosts.now())

    def exchange(self, runs: Collection["Served"]) -> float:
        """Sends and receives. Gives the seconds until it must be called again, unless `fd` wakes."""
        client = self._client
        while True:
            if self._outbox.waiting:
                self._release([run.core for run in runs])
            if not (messages := client.poll()):
                return client.leisure
            self._take(messages)
            if self.incoming:
                return 0

    def _release(self, cores: Collection[Synchronizer]) -> None:
        client = self._client
        for time, (kind, first, second) in self._outbox.release(cores, hosts.now()):
            if kind == protocol.REPORT:
                client.report(time, first)
            elif kind == protocol.TELL:
                client.tell(first, second)
            else:
                client.send(kind, client.stamp(time), first)

    def _take(self, messages: list[Any]) -> None:
        for kind, *parts in messages:
            if kind == protocol.ASK:
                self._outbox.put((protocol.CONFIRM, parts[0], None), hosts.now())
            elif kind == protocol.SIGNAL:
                self.incoming.append(Incoming(*parts))
            elif kind == protocol.NEWS:
                self.incoming.append(Incoming(parts[0], parts[1], 0, news=True))

    def park(self) -> None:
        """No run is going to call `exchange`, until `unpark`."""
        self._sleeper = Sleeper([self.fd])
        self._minder = threading.Thread(target=self._mind, name="synchro", daemon=True)
        self._minder.start()

    def unpark(self) -> None:
        if minder := self._minder:
            self._minder = None
            self._sleeper.wake()
            minder.join()
            self._sleeper.close()

    def _mind(self) -> None:
        while self._minder:
            self._sleeper.sleep(self.exchange(()))

    def leave(self, ending: str, hurry: bool) -> None:
        self.unpark()
        if hurry:  # others are waiting to abort
            self._client.leave(ending, seconds=0.2)
        else:
            self.exchange(())
            self._client.leave(ending)
