"""Gives each rank its part in a run: worker, synchronizer, or in a single process both."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from synchro.core.errors import SynchroError
from synchro.runtime import guard
from synchro.runtime.plan import Plan
from synchro.runtime.server import Server
from synchro.runtime.worker import Unwind, Worker
from synchro.runtime.world import Meeting
from synchro.system import exits

Result = TypeVar("Result")

_running = threading.Lock()


def take_part(plan: Plan, work: Callable[[Worker], Result], served: Callable[[dict[str, Any]], None]) -> Result | None:
    """Collective. Calls `work` on the workers, and `served` with the statistics on the synchronizer."""
    if threading.current_thread() is not threading.main_thread():
        raise SynchroError("run() works only in the main thread, where Python delivers signals")
    if not _running.acquire(blocking=False):
        raise SynchroError("an App is already running; name it with run(main, inside=app), or app=app in a library")
    with ExitStack() as stack:
        stack.callback(_running.release)
        meeting = Meeting()
        stack.callback(meeting.part)
        exits.forget()
        try:
            if meeting.rank < meeting.workers:
                return _work(meeting, plan, work)
            server = Server(meeting, plan)
            server.serve(server.fail)
        except SystemExit as error:
            exits.note(error)
            raise
        served(server.statistics)
        return None


def _work(meeting: Meeting, plan: Plan, work: Callable[[Worker], Result]) -> Result:
    worker = Worker(meeting)
    try:
        with ExitStack() as stack:
            worker.listen(stack)
            guard.deliveries.append(worker.delivery)
            stack.callback(guard.deliveries.clear)
            if meeting.alone:
                server = Server(meeting, plan)
                thread = threading.Thread(target=server.serve, args=[worker.fail_from_thread], daemon=True)
                thread.start()
                stack.callback(thread.join, 5)  # no longer: it may be in a predicate that never returns
                stack.callback(server.stop)
            return work(worker)
    except Unwind as unwind:
        error = unwind.error
    except Exception as failed:
        if not meeting.alone:  # the others would wait for this rank to part
            worker.fail(failed)
        raise
    raise error
