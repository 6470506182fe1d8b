"""App: what a program declares and calls."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, ParamSpec, TypeVar

import numpy as np
from mpi4py import MPI

from synchro.core.control import Targets, check_name, message, resolve
from synchro.core.errors import Cancelled, SynchroError
from synchro.core.fields import Schema
from synchro.core.inbox import Listeners
from synchro.core.rows import Array
from synchro.core.synchronizer import named_regions
from synchro.runtime import script, sizes, world
from synchro.runtime.delivery import Scope, Shield
from synchro.runtime.launch import take_part
from synchro.runtime.plan import Plan, layout
from synchro.runtime.reporter import Reporter
from synchro.runtime.run import Run
from synchro.runtime.worker import Worker
from synchro.system import interrupts
from synchro.system.sources import Source, as_sources

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Handler = TypeVar("Handler", bound=Callable[[Any], object])


class Membership(NamedTuple):
    """A program's place in a hub."""

    name: str
    attempt: int
    """Counts from 1, for each start under this name."""
    services: dict[str, Any]


class App:
    """An MPI program whose ranks report their state and take signals.

    state       each field's initial value, which fixes its type: bool, int, float, an array, or None for any
    predicates  functions, modules and paths of files
    regions     names for sets of ranks
    os_signals  such as {"SIGTERM": "checkpoint"}: an OS signal on any rank becomes a signal to all
    """

    def __init__(
        self,
        state: Mapping[str, Any],
        predicates: Source | Iterable[Source] = (),
        regions: Mapping[str, Iterable[int]] | None = None,
        name: str | None = None,
        os_signals: Mapping[str, str] | None = None,
    ) -> None:
        world.check_launch()
        self.name = name or Path(sys.argv[0]).stem or "app"
        self.workers = world.worker_count()
        """How many ranks work. The last rank of the world is the synchronizer."""
        self.is_worker = world.WORLD.rank < self.workers
        self.cancelled: Cancelled | None = None
        """The cancel that ended `main` on this rank, if one did."""
        self.statistics: dict[str, Any] = {}
        """After a run: counts of reports, signals, and states seen and missed."""
        self._schema = Schema(state)
        self._regions = named_regions(regions, self.workers)
        translations = interrupts.translations(os_signals)
        self._plan = Plan(self.name, self._schema.initial(), as_sources(predicates), self._regions, translations)
        self._listeners = Listeners()
        self._reporter = Reporter(self._schema)
        self._run: Run | None = None
        self.report = self._reporter.report

    def run(self, main: Callable[[MPI.Intracomm], Result], inside: "App | None" = None) -> Result | None:
        """Collective. Calls `main(comm)` on the workers and returns its value; None on the synchronizer.

        With `inside`, the workers of that running App call this, and its synchronizer serves both.
        """
        if self._run:
            raise SynchroError("this App is already running")
        _require_one_argument(main, "run()", "comm")
        if inside:
            return self._run_inside(main, inside._running("run(inside=app)"))
        extra = filter(None, os.environ.get("SYNCHRO_PREDICATES", "").split(os.pathsep))
        plan = replace(self._plan, predicates=self._plan.predicates + as_sources(extra))

        def work(worker: Worker) -> Result:
            if worker.rank == 0:
                sizes.check_main(main)
            return self._execute(main, worker, worker.meeting.comm, worker.meeting.private, None)

        return take_part(plan, work, lambda statistics: setattr(self, "statistics", statistics))

    def run_rest(self) -> NoReturn:
        """Runs the rest of the calling script as `main`, with the workers as MPI.COMM_WORLD, and then exits."""
        self.run(script.rest_of(sys._getframe(1)))
        sys.exit()

    def _run_inside(self, main: Callable[[MPI.Intracomm], Result], outer: Run) -> Result:
        import cloudpickle

        worker = outer.worker
        outer.require_main_thread("run()")
        worker.delivery.check_collective("run()")
        pickled = cloudpickle.dumps(self._plan) if worker.rank == 0 else None
        with ExitStack() as stack:
            comm, private = (world.duplicate(worker.meeting.spare, worker.await_request) for _ in range(2))
            stack.callback(comm.free)
            stack.callback(private.free)
            return self._execute(main, worker, comm, private, pickled)

    def _execute(
        self,
        main: Callable[[MPI.Intracomm], Result],
        worker: Worker,
        comm: MPI.Intracomm,
        private: MPI.Intracomm,
        pickled: bytes | None,
    ) -> Result:
        # Handlers that `main` adds last for this run only.
        declared, self._listeners = self._listeners, self._listeners.copy()
        run = self._run = Run(worker, self._reporter, self._listeners, private)
        try:
            for name, flag in self._listeners.flags.items():
                flag[0] = 0
                run.watch_flag(name)
            result: Result = run.execute(main, comm, (layout(self._schema), pickled), self._plan.os_signals)
            return result
        finally:
            self._run, self._listeners = None, declared
            self.cancelled, self.statistics = run.cancelled, run.statistics or {}

    def _running(self, what: str) -> Run:
        if self._run is None:
            raise SynchroError(f"{what} works on a worker, inside the function given to app.run()")
        return self._run

    def _listen(self, name: str, aligned: bool) -> None:
        check_name(name)
        self._listeners.names.add(name)
        if aligned:
            self._listeners.aligned.add(name)

    def reports(self, *fields: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
        """Reports what the function returns: the value of one field, or a tuple or dict for several."""
        if not fields or not all(isinstance(field, str) for field in fields):
            raise TypeError('name the fields that the function returns, as in @app.reports("residual")')
        for field in fields:
            self._schema.field(field, "@app.reports names")
        report, only = self.report, fields[0] if len(fields) == 1 else None

        def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
            _require_plain(function, "@app.reports")

            @wraps(function)
            def reporting(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
                result = function(*args, **kwargs)
                report(**({only: result} if only is not None else _by_field(fields, result, function)))
                return result

            return reporting

        return decorate

    def on(self, name: str, aligned: bool = False) -> Callable[[Handler], Handler]:
        """Calls `handler(data)` in the main thread for each such signal: at once, or if aligned at a safepoint."""
        self._listen(name, aligned)

        def decorate(handler: Handler) -> Handler:
            _require_plain(handler, "@app.on")
            _require_one_argument(handler, "@app.on", "data")
            table = self._listeners.aligned_handlers if aligned else self._listeners.handlers
            table[name] = [*table.get(name, ()), handler]
            if self._run:
                self._run.worker.retry()  # its signal may be waiting
            return handler

        return decorate

    def cancellable(
        self, name: str, when: Callable[[Any], object] | None = None, aligned: bool = False
    ) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
        """Such a signal abandons the running call, if `when(data)` agrees, and its caller gets Cancelled."""
        self._listen(name, aligned)

        def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
            _require_plain(function, "@app.cancellable")

            @wraps(function)
            def cancelling(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
                if (run := self._run) is None:
                    return function(*args, **kwargs)
                run.require_main_thread("a cancellable")
                delivery, scope = run.worker.delivery, Scope(run.inbox, name, when, aligned)
                # No cancel is raised in this frame itself, so the scope is always left.
                delivery.enter(scope)
                try:
                    if name in run.inbox.kept:
                        delivery.deliver()
                    return function(*args, **kwargs)
                finally:
                    delivery.leave(scope)

            return cancelling

        return decorate

    def wait(self, name: str, timeout: float | None = None) -> Any:
        """Sleeps until such a signal and returns its data, or raises TimeoutError. Handlers run meanwhile."""
        self._listen(name, False)
        return self._running("wait()").wait(name, timeout)

    def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Sleeps until handlers have made `condition()` true, or raises TimeoutError."""
        self._running("wait_until()").wait_until(condition, timeout, "its condition")

    def share(self, value: Result) -> Result:
        """Collective over the whole world, after a run: rank 0's `value`, on the synchronizer too."""
        if self._run:
            raise SynchroError("share() works after run(); inside it, use comm.bcast")
        return world.broadcast(value)

    def shielded(self) -> AbstractContextManager[None]:
        """Holds back handlers and cancels until the block ends."""
        if self._run is None or threading.current_thread() is not threading.main_thread():
            return nullcontext()
        return Shield(self._run.worker.delivery)

    def safepoint(self, *names: str) -> dict[str, Any]:
        """Collective; ends a step. Gives the data of those of `names` that have arrived, alike on all ranks."""
        for name in names:
            if type(name) is not str or name not in self._listeners.aligned:
                self._listen(name, True)
        return self._running("safepoint()").safepoint(names)

    def send(self, name: str, data: Any = None, to: Targets = None) -> None:
        """Sends a signal straight to a rank, ranks or a region; by default to all the other workers."""
        check_name(name)
        run = self._running("send()")
        ranks = resolve(to, self.workers, self._regions)
        run.send(name, data, [rank for rank in ranks if rank != run.rank] if to is None else ranks)

    @property
    def hub(self) -> Membership | None:
        """Inside `main`: this program's place in its hub, or None if it has none."""
        membership = self._running("app.hub").membership
        return Membership(**membership) if membership else None

    def tell(self, name: str, data: Any = None) -> None:
        """Sends a message to the hub's listener of that name; does nothing without a hub."""
        self._running("tell()").tell(message(name, data))

    def flag(self, name: str) -> Array:
        """A one-element int32 array that such a signal sets to 1, even while a kernel runs without the GIL.

        Read it with `synchro.kernels.is_set` in Numba, and through a volatile pointer in C.
        """
        self._listen(name, False)
        flag = self._listeners.flags.setdefault(name, np.zeros(1, np.int32))
        if self._run:
            self._run.watch_flag(name)
        return flag


def _require_plain(function: Callable[..., Any], decorator: str) -> None:
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"{decorator} needs a plain function; a call of {function.__name__} does not run its body")


def _require_one_argument(function: Callable[..., Any], taker: str, argument: str) -> None:
    """Checked now, since the call may not come for hours."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(argument)
    except ValueError:  # a built-in function that has no signature
        pass
    except TypeError:
        name = getattr(function, "__name__", repr(function))
        raise TypeError(f"{taker} needs a function of ({argument}), and {name:.80} is not one") from None


def _by_field(fields: tuple[str, ...], result: Any, function: Callable[..., Any]) -> dict[str, Any]:
    if isinstance(result, Mapping) and result.keys() >= set(fields):
        return {field: result[field] for field in fields}
    if isinstance(result, (tuple, list, np.ndarray)) and len(result) == len(fields):
        return dict(zip(fields, result, strict=True))
    raise TypeError(
        f"{getattr(function, '__name__', function)} reports {', '.join(fields)}, so it must return "
        f"{len(fields)} values or a dict of them, not {result!r:.80}"
    )
