"""Building a large net, state or plan makes no garbage, and the collector's searches for some would double its time."""

import contextlib
import gc
from collections.abc import Iterator

_MANY = 200_000


@contextlib.contextmanager
def in_bulk() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()  # they are now in the oldest generation, without having been searched on the way
            gc.enable()
