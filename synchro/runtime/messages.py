"""The kinds of message on a link. Each is a tuple of its kind, the number of its run, and what is listed."""

from typing import Final

# From a worker to the synchronizer.
OPEN: Final = 0  # the layout of its fields; for a run inside another, rank 0 adds the pickled Plan
ROWS: Final = 1  # rows, bulky values, whether any row marks a step
CONFIRMED: Final = 2  # the worker's time, and the time in the ASK
HANDLED: Final = 3  # the worker's time, and the signal's number
LEFT: Final = 4  # how it called sys.exit, if it did; names sent, names taken, names listened for
FAILED: Final = 5  # a traceback and an exit status
OS_SIGNAL: Final = 6  # its number
INTERRUPTED: Final = 7  # the main thread has seen the Ctrl-C
TELL: Final = 15  # the name and encoded data of a message for the hub
WAITING: Final = 16  # what the main thread has been waiting for since the previous WHERE, or None; if on COMM_WORLD
NOTICE: Final = 19  # something to tell the user once, however many ranks notice it

# To a worker.
START: Final = 8  # whether steps are wanted, and the encoded membership of a hub
SIGNAL: Final = 9  # name, number among those sent to all (or 0), number to acknowledge (or 0), encoded data
ASK: Final = 10  # the synchronizer's time
QUIET: Final = 11  # start, width and period of the quiet window
SILENT: Final = 12  # the ranks that consistent states are waiting for
INTERRUPT: Final = 13  # the synchronizer got a Ctrl-C
END: Final = 14  # encoded statistics
WHERE: Final = 17
STUCK: Final = 18  # why a wait can never end
