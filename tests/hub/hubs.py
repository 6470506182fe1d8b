"""A hub in a thread of the test's own process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from jobs import DEADLINE

from synchro.hub import Hub


@contextmanager
def serving(folder, state, predicates=(), prepare=lambda hub: None, **options):
    """Gives the running hub, with `env` for its programs and `told`, the (member, data) of each message "note"."""
    hub = Hub(state, predicates, file=folder / "hub.json", **options)
    hub.env, hub.told, listening = {"SYNCHRO_HUB": str(hub.file)}, [], threading.Event()
    hub.on("note")(lambda *note: hub.told.append(note))
    prepare(hub)

    def serve():
        try:
            with hub:
                listening.set()
                hub.run(until=lambda: False)
        finally:
            listening.set()

    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve)
        assert listening.wait(DEADLINE)
        try:
            if served.done():
                served.result()
            yield hub
        finally:
            hub.stop()
            served.result(DEADLINE)
