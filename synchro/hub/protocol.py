"""What crosses the link between a hub and a member. Nothing in it is pickled."""

import struct
from typing import Any, Final

from synchro.core import codec
from synchro.core.control import MAX_MESSAGE

VERSION: Final = 1
_ENVELOPE = 4096
MAX_FRAME: Final = MAX_MESSAGE + (2 << 20)

HEADER = struct.Struct("<BBQQ")
"""Version, kind, the frame's number, and the number of the last frame received. It is the same in every version."""

# Kinds of frame. An empty frame, which ZeroMQ sends on every new connection, asks for WHO.
REFUSED: Final = 0  # the reason, as UTF-8, in every version
WHO: Final = 1  # the hub's time
HELLO: Final = 2  # a dict: who the member is, and a reading of its clock
WELCOME: Final = 3  # a dict: its name and attempt, and the hub's epoch, fields and services
DATA: Final = 4  # a list of messages
ACK: Final = 5

# Messages, each a list that starts with its kind. Up:
REPORT: Final = 0  # time, values
CONFIRM: Final = 1  # time, the time in the ASK
HANDLED: Final = 2  # time, the signal's number
TELL: Final = 3  # name, encoded data
FORWARD: Final = 4  # name, encoded data, targets, retain
LEAVE: Final = 5  # one of exits.ENDINGS
# Down:
SIGNAL: Final = 6  # name, encoded data, number to acknowledge (or 0)
ASK: Final = 7  # the hub's time
ANSWER: Final = 8  # to FORWARD: the members that it went to, and an error or None
PACE: Final = 9  # the seconds between two frames of reports, in a long burst
NEWS: Final = 10  # never sent: from a client to its owner, a signal's name and encoded data about the link
WINDOW: Final = 11  # down: how many frames the member may have under way


def is_report(message: bytes) -> bool:
    return message[1] == REPORT  # the first byte heads the list


def outlives_the_hub(message: bytes) -> bool:
    """Whether it means anything to a hub that was restarted."""
    return message[1] in (TELL, FORWARD, LEAVE)


def frame(kind: int, content: Any) -> bytes:
    body = content.encode(errors="replace") if kind == REFUSED else codec.encode(content)
    return HEADER.pack(VERSION, kind, 0, 0) + body


def message(*parts: Any) -> bytes:
    """Of parts that are known to be encodable. One that is too large is refused here, and not sent again and again."""
    encoded = codec.pack([*parts])
    if len(encoded) > MAX_MESSAGE + _ENVELOPE:
        raise ValueError(f"a message of {len(encoded):,} bytes is more than the hub's limit of {MAX_MESSAGE:,}")
    return encoded
