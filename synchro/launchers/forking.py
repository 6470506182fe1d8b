"""A keeper's side of its templates: starts a Python job as a fork of a process that has done the imports."""

import contextlib
import marshal
import os
import select
import signal
import socket
from collections.abc import Callable, Sequence

from synchro.launchers.job import Job
from synchro.launchers.processes import MARKS, spawn
from synchro.launchers.template import READY

_OWN = (MARKS.encode(), b"PWD", b"SYNCHRO_NAME")
"""The variables in which forks of one template may differ. Any other could have mattered to an import."""
_OF_THE_START = ("PYTHON", "LD_")
"""These may name folders relative to the job's own."""
_MOST = 4
_PATIENCE = 5000
"""Milliseconds for a fork."""


class Template:
    """Whatever goes wrong with it, a job has either said that it starts, or never will."""

    def __init__(self, command: Sequence[str], environment: dict[bytes, bytes], watch: Callable[[int, int], None]):
        self.ready = self.closed = False
        self.waiting: list[Callable[[], None]] = []
        """Called once it is ready, or closed."""
        self.forks: dict[int, Callable[[int | None], None]] = {}
        """By process id, what takes the exit status, or None if that is lost."""
        self._watch = watch
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.devnull, "r+b") as null:
            line = theirs.fileno()
            self.pid = spawn([*command, str(line)], environment, [null.fileno()] * 3, passed=[line])
        self._line.setblocking(False)
        self._answers = select.poll()
        self._answers.register(self._line, select.POLLIN)
        watch(self._line.fileno(), select.POLLIN)

    def fork(self, job: Job, environment: dict[bytes, bytes], descriptors: Sequence[int]) -> int | None:
        """The job's process id, or None if it must be started afresh."""
        order = list(map(os.fsdecode, job.command[4:])), {name: environment[name] for name in environment.keys() & _OWN}
        with contextlib.suppress(OSError):
            socket.send_fds(self._line, [marshal.dumps(order)], descriptors)
            while not self.closed and self._answers.poll(_PATIENCE):
                if pid := self.listen():
                    return pid
        return self.close()

    def listen(self) -> int | None:
        """Takes in the answers so far. It stops at a fork that starts, and returns its id."""
        with contextlib.suppress(BlockingIOError):
            while not self.closed and (answer := self._receive()):
                pid, status = marshal.loads(answer)
                if (pid, status) == READY:
                    self.ready = True
                    self._wake()
                elif status is None:
                    return int(pid)
                elif pid in self.forks:
                    self.forks.pop(pid)(status)
            self._hang_up()
        return None

    def _receive(self) -> bytes:
        try:
            return self._line.recv(64)
        except ConnectionResetError:  # it died with an order unread; its last answers come after this
            return self._line.recv(64)

    def close(self) -> int | None:
        """Its forks become the keeper's children. Returns the id of one that started at the last moment."""
        late = None
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
        if not self.closed:
            self._line.shutdown(socket.SHUT_RD)
            while pid := self.listen():
                late = pid
            self._hang_up()
        return late

    def reaped(self) -> None:
        self.pid = 0
        self.close()
        for pid in list(self.forks):
            try:
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:  # it died between learning of this end and passing it on
                self.forks[pid](None)
        self.forks.clear()

    def _hang_up(self) -> None:
        if not self.closed:
            self.closed = True
            self._watch(self._line.fileno(), 0)
            self._line.close()
            self._wake()

    def _wake(self) -> None:
        while self.waiting:
            self.waiting.pop()()


class Templates:
    """One for each program and environment in recent use."""

    def __init__(self, watch: Callable[[int, int], None]) -> None:
        self._watch = watch
        self._by_use: dict[object, Template] = {}
        self._living: dict[int, Template] = {}

    def find(self, job: Job, environment: dict[bytes, bytes]) -> Template | None:
        """None if the job must be started afresh."""
        if any(name.startswith(_OF_THE_START) for name in job.env):
            return None
        python, _, _, module = map(os.fsdecode, job.command[:4])
        preload = [word for pair in (job.preload or {}).items() for word in pair]
        command = (python, "-P", "-m", "synchro.launchers.template", module, *preload)
        use = command, frozenset(pair for pair in job.env.items() if os.fsencode(pair[0]) not in _OWN)
        template = self._by_use.pop(use, None)
        if not template or (template.closed and template.ready):  # one that never got ready would fail again
            if not self._make_room():
                return None
            shared = {name: value for name, value in environment.items() if name not in _OWN}
            # The outer marks stay, so that whoever stops the caller's own job finds the template too.
            shared[MARKS.encode()] = b" ".join([*environment[MARKS.encode()].split()[:-1], b" " * 40])
            template = Template(command, shared, self._watch)
            self._living[template.pid] = template
        self._by_use[use] = template
        return template

    def _make_room(self) -> bool:
        idle = (use for use, template in self._by_use.items() if not (template.forks or template.waiting))
        if len(self._by_use) >= _MOST and (oldest := next(idle, None)):
            self._by_use.pop(oldest).close()
        return len(self._by_use) < _MOST

    def listen(self) -> None:
        for template in self._living.values():
            template.listen()

    def reaped(self, pid: int) -> None:
        for template in self._living.values():
            template.forks.pop(pid, None)
        if pid in self._living:
            self._living.pop(pid).reaped()

    def close(self) -> None:
        for pid, template in self._living.items():
            template.close()
            os.waitpid(pid, 0)
