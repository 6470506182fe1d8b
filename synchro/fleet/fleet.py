"""Fleet: a hub with resources, whose predicates can start, stop and move programs."""

import math
import os
import signal
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Self

from synchro.core.control import Control, check_name
from synchro.core.errors import listed, suggest
from synchro.core.predicate import Predicate
from synchro.fleet.lifecycle import Lifecycle
from synchro.fleet.program import FleetError, Place, Program
from synchro.fleet.room import Resources, Room
from synchro.hub import Hub
from synchro.launchers import Launcher, Local, create
from synchro.launchers import check as check_launcher
from synchro.system.failure import say
from synchro.system.interrupts import handling
from synchro.system.sources import Source, as_sources, load

TICK = 0.25


class Fleet:
    """Its predicates find it as `control.fleet`. One thread makes all calls.

    state, predicates  as for Hub
    resources    cores by name, a resources file, or Resource objects; by default this machine, as "local"
    folder       gets the hub's connection file, and the logs of each attempt in NAME/NUMBER
    launchers    a Launcher for some resources, by name, in place of the one that they describe
    obey_within  seconds that a program has to end, after the signal to checkpoint or stop
    options      further arguments of the Hub
    """

    def __init__(
        self,
        state: Mapping[str, Any] | None = None,
        predicates: Source | Iterable[Source] = (),
        resources: Resources = None,
        *,
        folder: str | os.PathLike[str] = "fleet",
        launchers: Mapping[str, Launcher] | None = None,
        obey_within: float = 300,
        **options: Any,
    ) -> None:
        if not obey_within > 0:
            raise ValueError(f"obey_within is a number of seconds above 0, not {obey_within!r}")
        self._room = Room(resources)
        self.resources = self._room.resources
        self.programs: dict[str, Program] = {}
        self.folder = Path(folder).absolute()
        attached = [self._attach(each) for each in load(as_sources(predicates))]
        self.hub = Hub(state or {}, attached, file=self.folder / "hub.json", take_back=False, **options)
        self._launchers = {self._room.known(name).name: each for name, each in (launchers or {}).items()}
        for resource in self.resources.values():
            check_launcher(resource.launcher)
        self._life = Lifecycle(self.hub, self._room, self._launchers, obey_within)
        self._stack: ExitStack | None = None
        self._serving = self._signalled = self._closing = False
        self._orders = 0
        self._error: BaseException | None = None
        self.hub.on_status(self._noticed)
        self.hub.every(TICK, self._life.tick)

    def start(
        self,
        name: str,
        *arguments: object,
        workers: int = 1,
        on: str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        max_workers: int | None = None,
        retries: int = 0,
        mpi: bool = True,
        **settings: Any,
    ) -> Program:
        """Starts a script, or "-m" and a module, with its arguments, as soon as there is room.

        on           the resource; by default the fastest one with room
        checkpoint   the file or folder that it writes on the signal "checkpoint", before it exits with 75
        max_workers  lets a policy give it any number of workers up to this
        retries      how often it is started again after a failure
        mpi          False starts one plain Python process
        settings     `predicates`, `record`, and fields of a Job such as `env` and `wall_time`
        """
        texts, path = tuple(map(str, arguments)), None if checkpoint is None else Path(checkpoint)
        program = Program(name, texts, self.folder / str(name), workers, max_workers, path, retries, mpi, settings)
        if name in self.programs:
            raise FleetError(f'the fleet already has a program "{name}"; choose another name, or move() that one')
        self._room.check(program, on, workers)
        if self._closing:
            program.status = "stopped"
        else:
            self._life.enqueue(program, Place(on, workers) if on else None)
            self._ordered()
        self.programs[name] = program
        return program

    def move(self, name: str, to: str | None = None, workers: int | None = None) -> bool:
        """Has a program checkpoint and restart on that resource, with that many workers; by default the same.

        False, and nothing happens, if it is there already, is moving or stopping, has finished, has ignored the
        signal before, or would find no room. One that is not running is started there when there is room.
        """
        program = self._program(name)
        workers = program.workers if workers is None else workers
        program.check_workers(workers)
        if not to and not (program.history or program.place or program.target):
            raise FleetError(f"{name} has not been on any resource; say which it should move to")
        target = Place(to or (program.place or program.target or program.history[-1]).resource, workers)
        self._room.check(program, *target)
        if self._closing or program.status in ("moving", "stopping", "finished"):
            return False
        if program.place is None:
            self._life.resume(program, target)
        elif target != program.place and not program.ignores and self._room.fits(program, target):
            self._life.move(program, target)
        else:
            return False
        self._ordered()
        return True

    def stop(self, name: str, signal: str | None = "stop") -> None:
        """Sends the signal, and cancels the program if it has not ended in time; with None, cancels it at once."""
        if signal is not None:
            check_name(signal)
        program = self._program(name)
        if self._stack:
            self._life.stop(program, signal)
        elif program in self._life.waiting:  # the hub hears of it when it opens
            self._life.waiting.remove(program)
            program.status, program.target = "stopped", None
        self._ordered()

    def free(self, resource: str, without: str | None = None) -> float:
        """Its cores that no program holds or is moving to, apart from the program `without`."""
        return self._room.free(resource, self._program(without) if without else None)

    def room_for(self, name: str, resource: str) -> float:
        """The most workers that the program could have there now."""
        return self._room.most_workers(self._program(name), resource)

    def idle(self) -> list[str]:
        """The resources that no program is on or is moving to."""
        return [name for name, each in self.resources.items() if self.free(name) == (each.cores or math.inf)]

    @property
    def status(self) -> dict[str, str]:
        return {name: program.status for name, program in self.programs.items()}

    def run(
        self, until: Callable[[], object] | None = None, timeout: float | None = None, check: bool = True
    ) -> dict[str, str]:
        """Serves until every program has ended, or else `until()`, and returns `status`.

        With `check` it raises FleetError if all have ended and some have failed. Outside `with fleet:` it
        then stops the programs that are left, as it does at Ctrl-C and any exception.
        """
        if self._stack is None:
            with self:
                self.run(until, timeout, check)
            return self.status
        life, end = self._life, monotonic() + (math.inf if timeout is None else timeout)
        self._serving, self._signalled = True, False
        try:
            life.admit()
            while (life.attempts or life.waiting) and not (self._error or (until and until())):
                if monotonic() >= end:
                    left = [f"{each.name} ({each.status})" for each in (*life.attempts, *life.waiting)]
                    raise TimeoutError(f"after {timeout} s the fleet still has {listed(left, 'the program')}")
                self.hub.turn(end - monotonic())
        finally:
            self._serving = False
        if error := self._error:
            self._error = None
            raise error
        failed = [name for name, status in self.status.items() if status == "failed"]
        if check and failed and not (life.attempts or life.waiting):
            raise FleetError(f"{listed(failed, 'the program')} failed; the logs are in {self.folder}")
        return self.status

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FleetError(f"cannot make the fleet's folder {self.folder}: {error.strerror}") from None
        with ExitStack() as stack:
            stack.enter_context(self.hub)
            for name in [name for name, status in self.status.items() if status == "stopped"]:
                self.hub.give_up(name, ending="finished")
            self._open_launchers(stack)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                usual = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
                if usual and threading.current_thread() is threading.main_thread():
                    stack.enter_context(handling(number, self._interrupted))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """The hub serves on while the programs end, since each waits for it to take its last words."""
        assert self._stack
        life, self._closing = self._life, True
        with self._stack:
            try:
                for program in (*life.waiting, *life.attempts):
                    saves = (program.checkpoint or program.status == "moving") and not program.ignores
                    life.stop(program, "checkpoint" if saves else None)
                if names := [each.name for each in life.attempts]:
                    say(f"stopping {listed(names, 'the program')}; Ctrl-C kills at once")
                while life.attempts:
                    self.hub.turn()
            finally:
                self._kill()

    def _kill(self) -> None:
        for attempt in self._life.attempts.values():
            attempt.launcher.cancel(attempt.job, 0)
        end = monotonic() + self.hub.patience
        for launcher in self._launchers.values():
            while launcher.jobs and monotonic() < end:
                launcher.wait(end - monotonic())

    def _interrupted(self, number: int, _: object) -> None:
        """An exception could leave the hub unfit to see the programs out, so the first signal only ends its loop."""
        again, self._signalled = self._signalled or self._closing, True
        if again and number != signal.SIGINT:  # `timeout` and closing terminals send theirs twice
            return
        error = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        if again or not self._serving:
            raise error
        self._error = error

    def _attach(self, predicate: Predicate) -> Predicate:
        def steer(state: Any, control: Control) -> None:
            if self._closing or self._error or retired:
                return
            vars(control)["fleet"], orders, usual = self, self._orders, self._life.signal
            # Through `control`, so that a recording has the state that led to the signal.
            self._life.signal = lambda name, to: control.signal(name, to=to, repeat=True)
            try:
                predicate.function(state, control)
            except Exception as error:  # raised from `run`, for the same reason as an interrupt
                error.add_note(f"in the predicate {predicate.name}")
                self._error = error
            finally:
                self._life.signal = usual
            if predicate.once and self._orders != orders:
                retired.append(predicate)

        retired: list[Predicate] = []
        return replace(predicate, function=steer)

    def _program(self, name: str) -> Program:
        if name not in self.programs:
            raise FleetError(f'the fleet has no program "{name}"{suggest(name, self.programs)}')
        return self.programs[name]

    def _ordered(self) -> None:
        self._orders += 1
        if self._stack:
            self._life.admit()

    def _noticed(self, name: str, status: str) -> None:
        if program := self.programs.get(name):
            self._life.noticed(program, status)

    def _open_launchers(self, stack: ExitStack) -> None:
        """All of them now, since one that cannot be made must not come to light in the middle of a move."""
        local = None
        for name, resource in self.resources.items():
            if name in self._launchers:
                continue
            if resource.local:
                self._launchers[name] = local = local or stack.enter_context(Local())
            else:
                launcher = create(
                    resource.launcher,
                    folder=self.folder / ".launchers" / str(len(self._launchers)),
                    cores=resource.cores,
                )
                self._launchers[name] = stack.enter_context(launcher)
        for launcher in set(self._launchers.values()):
            self.hub.wake_on(launcher.fileno(), partial(self._collect, launcher))

    def _collect(self, launcher: Launcher) -> None:
        for ended in launcher.collect():
            self._life.ended(ended)
        self._life.admit()
