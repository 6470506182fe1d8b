"""The ranks of the job: how they meet before a run, and part after it."""

import atexit
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from synchro.core import codec
from synchro.core.errors import SynchroError, listed
from synchro.runtime import board, relay, stream
from synchro.runtime.link import Doors, Link
from synchro.runtime.wire import Wire
from synchro.system import exits, failure, hosts, output, segments
from synchro.system.doorbell import LOOPBACK, Bell, backoff

Value = TypeVar("Value")

WORLD = MPI.COMM_WORLD
"""The real one, also while `run_rest` has put the workers in its place."""
MAX_STREAMS = 256
_CARD = 512
_LAUNCHERS = {
    "SYNCHRO_WORLD_SIZE": "PMI_RANK",
    "PMI_SIZE": "PMI_RANK",
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}


def worker_count() -> int:
    """The last rank is the synchronizer, unless it is the only one."""
    return max(1, WORLD.size - 1)


def threads_allowed() -> bool:
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE and os.environ.get("SYNCHRO_THREADS") != "0"


def check_launch() -> None:
    """Ends a job whose launcher does not match the MPI library, and so made every process rank 0."""
    environment = dict(os.environ)
    os.environ.pop("SYNCHRO_WORLD_SIZE", None)  # it does not hold for what a rank starts
    if WORLD.size > 1 or "SLURM_PTY_PORT" in environment:  # the latter: a shell from srun --pty
        return
    for name in _LAUNCHERS:
        if (size := environment.get(name, "1")) != "1":
            rank = next((environment[each] for each in _LAUNCHERS.values() if each in environment), "0")
            library = " ".join(MPI.Get_library_version().split("\n")[0].split(",")[0].split())
            error = SynchroError(
                f"the launcher started {size} processes ({name}), but each is a world of one rank, because the "
                f"launcher does not match the MPI library ({library}). Use the mpiexec that came with it, or "
                "srun --mpi=pmi2 or --mpi=pmix; `synchro doctor` shows both"
            )
            if rank != "0":
                time.sleep(2)  # a launcher may kill the first process, which explains, once another exits
                os._exit(1)
            failure.abort(*failure.describe(error, "rank 0"))


def sleep_until(done: Callable[[], bool], waiting_for: str = "") -> None:
    """MPI's own waits spin."""
    began = time.monotonic()
    while not done():
        waited = time.monotonic() - began
        if waiting_for and waited > 60:
            failure.say(waiting_for)
            waiting_for = ""
        time.sleep(backoff(waited))


def exchange(comm: MPI.Intracomm, card: Any, waiting_for: str = "") -> list[Any]:
    """Every rank's card, a small encodable value."""
    data = codec.encode(card)
    mine = (len(data).to_bytes(2) + data).ljust(_CARD)
    cards = memoryview(bytearray(_CARD * comm.size))
    sleep_until(comm.Iallgather([mine, MPI.BYTE], [cards, MPI.BYTE]).Test, waiting_for)
    starts = range(2, len(cards), _CARD)
    return [codec.decode(cards[start : start + int.from_bytes(cards[start - 2 : start])]) for start in starts]


def duplicate(comm: MPI.Intracomm, wait: Callable[[Callable[[], bool]], object] = sleep_until) -> MPI.Intracomm:
    copy, request = comm.Idup()
    wait(request.Test)
    return copy


@cache
def _communicators() -> list[MPI.Intracomm]:
    """For the link, the program, safepoints, and runs inside others. MPI has only so many, so they are kept."""
    control = duplicate(WORLD)
    if WORLD.size > 1:
        opened = segments.opened_together(os.getpid())
        # In its first such call mpi4py holds the GIL. Made by mistake in a run, that could not even be reported.
        WORLD.allreduce(0)
        segments.free(opened)  # every rank has them by now, and a kill from outside would leave them behind
    works = WORLD.rank < worker_count()
    workers = MPI.Intracomm(control.Split(0 if works else MPI.UNDEFINED, WORLD.rank))
    return [control, workers, *(duplicate(workers) if works else workers for _ in range(2))]


def broadcast(value: Value) -> Value:
    control = _communicators()[0]
    sleep_until(control.Ibarrier().Test)
    shared: Value = control.bcast(value)
    return shared


def _answer_roll_call(pid: int) -> None:
    """Tells ranks that start another run that this one has gone. It also sleeps, where MPI_Finalize spins."""
    if os.getpid() != pid:
        return
    endings = [exits.verdict()]
    if failure.world():
        failure.flush_output()
        endings = exchange(WORLD, endings[0])
        if not all(isinstance(each, str) for each in endings):
            time.sleep(60)  # until they abort; Open MPI's launcher can hang if a rank is finalizing then
            endings = ["failed"]
    relay.leave(max(endings, key=exits.ENDINGS.index), hurry=exits.crashed())


output.keep_lines_whole()
atexit.register(_answer_roll_call, os.getpid())
if WORLD.size == 1:  # no other rank will look for them, and there may be no launcher to remove them
    segments.free(segments.mapped_by(os.getpid()))


class Meeting:
    """Collective: all that this rank needs for one run. Alone, it holds the synchronizer's link too."""

    def __init__(self) -> None:
        self.rank = WORLD.rank
        self.alone = WORLD.size == 1
        self.workers = worker_count()
        cards = self._roll_call()
        places = [hosts.Place(*card[0]) for card in cards]
        self.threads = self.alone or all(card[1] for card in cards)
        numbers = {places[-1].clock: 0}
        self.clocks = [numbers.setdefault(place.clock, len(numbers)) for place in places[: self.workers]]
        control, self.comm, self.private, self.spare = _communicators()
        remote = len({place.network for place in places}) > 1
        self._bells = [Bell("" if remote else LOOPBACK) for _ in range(3 if self.alone else 2)]
        front, self.back = self._bells[:2]
        self._near = [place.network == places[self.rank].network for place in places]
        direct = [rank for rank in range(self.workers) if places[rank].network == places[-1].network]
        direct = direct[:MAX_STREAMS] if all(card[2] for card in cards) else []
        listener = stream.Listener() if direct and self.rank == self.workers else None
        card = (hosts.interfaces() if remote else [], front.port, self.back.port, listener and listener.invitation)
        self._cards = exchange(control, card)
        self._closing = ExitStack()
        self.slots: dict[int, memoryview] = {}
        """The places on the board, by rank."""
        if self.alone:
            self.slots[0] = board.unshared()
            self._link_within(front)
            return
        streams = listener.accept(direct) if listener else {}
        if self.rank in direct:
            streams[self.workers] = stream.connect(self._cards[-1][3], self.rank)
        self._share_board([rank for rank in direct if not self.clocks[rank]], streams)
        self._streams, self._wire = list(streams.values()), Wire(control)
        self.link = self.server_link = Link(self._wire, front, streams, self._doors)

    def _share_board(self, sharing: list[int], streams: dict[int, stream.Stream]) -> None:
        serves = self.rank == self.workers
        if 0 < len(sharing) <= board.MAX_WORKERS and (serves or self.rank in sharing):
            descriptor = board.create() if serves else streams[self.workers].share()
            for rank in sharing if serves else ():
                streams[rank].share(descriptor)
            self.slots = dict(zip(sharing, board.slots(descriptor, self._closing), strict=False))
            os.close(descriptor)

    def _link_within(self, front: Bell) -> None:
        """Between two threads. It needs no thread support from MPI."""
        self._cards.append(([], self._bells[2].port, 0, None))
        self._near.append(True)
        self._streams = [stream.Stream(end) for end in socket.socketpair()]
        self.link = Link(None, front, {1: self._streams[0]}, self._doors)
        self.server_link = Link(None, self._bells[2], {0: self._streams[1]}, self._doors)

    def _roll_call(self) -> list[Any]:
        waiting_for = f"rank {self.rank} has waited a minute for the others to call run()"
        streams = sys.platform == "linux" and os.environ.get("SYNCHRO_LINK") != "mpi"
        first_or_last = self.rank in (0, self.workers)
        cards = exchange(WORLD, (tuple(hosts.here()), threads_allowed(), streams), waiting_for * first_or_last)
        if gone := [rank for rank, card in enumerate(cards) if isinstance(card, str)]:
            error = SynchroError(f"{listed(gone)} exited, but every rank must call run()")
            turn = self.rank - sum(rank < self.rank for rank in gone)
            failure.abort_in_turn(*failure.describe(error, f"rank {self.rank}"), turn)
        return cards

    def _doors(self, rank: int) -> Doors:
        addresses, front, back, _ = self._cards[rank]
        host = LOOPBACK if self._near[rank] else hosts.route(self._cards[self.rank][0], addresses)
        return ((host, front), (host, back)) if host else (None, None)

    def part(self) -> None:
        """Collective. Receives every frame that was sent, so that no request outlives the run."""
        if not self.alone:
            wire = self._wire
            self.link.close()
            totals = np.array(wire.sent, np.int64)
            request = _communicators()[0].Iallreduce(MPI.IN_PLACE, totals)

            def drained() -> bool:
                self.link.receive()
                return request.Test() and wire.received == totals[self.rank] and not self.link.busy

            sleep_until(drained)
        self._closing.close()
        for bell in self._bells:
            bell.close()
        for each in self._streams:
            each.close()
