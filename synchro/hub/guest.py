"""Sends a signal through a hub, without becoming one of its members."""

import os
from contextlib import closing
from typing import Any

from synchro.core import codec
from synchro.core.control import check_name
from synchro.core.errors import HubError
from synchro.hub import protocol
from synchro.hub.client import Client

PATIENCE = 5.0
"""A person is waiting."""


def send_signal(
    file: str | os.PathLike[str], name: str, data: Any = None, to: list[str] | str | None = None, retain: bool = False
) -> list[str] | None:
    """Gives the running members that the signal went to, or None if an `on_signal` function of the hub took it."""
    check_name(name)
    with closing(Client(file, None, insist=False, patience=PATIENCE)) as client:
        client.join()
        client.send(protocol.FORWARD, name, codec.encode(data), to, retain)
        answers: list[Any] = []
        while not answers:
            answers += (message for message in client.poll() if message[0] == protocol.ANSWER)
            if client.lost:
                raise HubError(client.trouble)
            if not answers:
                client.sleep()
        client.leave("finished")
    members: list[str] | None = answers[0][1]
    if error := answers[0][2]:
        raise HubError(error)
    return members
