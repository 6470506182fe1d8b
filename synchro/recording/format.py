"""The records of a recording. See docs/formats.md."""

from synchro.storage import Format

FILE = Format("recording", version=1)
SUFFIX = ".rec"

HEADER, EVENTS, SIGNAL, END, FAILURE = range(5)
BATCH, CONFIRMED, HANDLED = range(3)
