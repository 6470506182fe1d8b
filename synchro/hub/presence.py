"""Finds the members that are out of reach, and gives them up in time. It looks less often when they are many."""

from collections import OrderedDict
from collections.abc import Callable
from math import inf

from synchro.hub.attempt import Attempt
from synchro.system import hosts

CHECK, RECHECK = 5.0, 0.05
TOLL = 0.00025
"""The seconds by which a look is put off, for each attempt that it must try."""
MAX_BACKLOG = 1 << 30


class Presence:
    """`probe(attempt)` tries its connection. `drop(attempt)` and `dismiss(attempt, reason)` must call `forget`."""

    def __init__(
        self,
        patience: float,
        probe: Callable[[Attempt], bool],
        drop: Callable[[Attempt], None],
        dismiss: Callable[[Attempt, str], None],
    ) -> None:
        self.attempts: dict[str, Attempt] = {}
        """By token; without those that have left and gone."""
        self.due = inf
        """When `review` must be called."""
        self._patience = patience
        self._probe, self._drop, self._dismiss = probe, drop, dismiss
        self._unreached: dict[Attempt, float] = {}  # for how long
        self._gone: OrderedDict[str, tuple[Attempt, float]] = OrderedDict()  # since when
        self._check_due = self._recheck_due = inf
        self._pause = 0.0

    def find(self, token: str) -> Attempt | None:
        """One that has left may come again, if it missed the acknowledgement of that."""
        return self._gone[token][0] if token in self._gone else self.attempts.get(token)

    def connected(self, attempt: Attempt, now: float) -> None:
        self.forget(attempt)
        self.attempts[attempt.token] = attempt
        self._check_by(now + CHECK)

    def forget(self, attempt: Attempt) -> None:
        self.attempts.pop(attempt.token, None)
        self._unreached.pop(attempt, None)
        self._gone.pop(attempt.token, None)

    def disconnected(self, now: float) -> None:
        """ZeroMQ does not say who."""
        self._check_by(now + RECHECK + TOLL * len(self.attempts))

    def _check_by(self, time: float) -> None:
        self._check_due, self.due = min(self._check_due, time), min(self.due, time)

    def review(self, now: float) -> None:
        if now >= self._recheck_due:
            self._recheck(now)
        if now >= self._check_due:
            self._check(now)
        self.due = min(self._check_due, self._recheck_due)

    def _check(self, now: float) -> None:
        while self._gone and next(iter(self._gone.values()))[1] < now - self._patience:
            self._gone.popitem(last=False)
        self._check_due = now + CHECK if self.attempts or self._gone else inf
        for attempt in list(self.attempts.values()):
            if attempt.token not in self.attempts:  # it was given up in answer to an earlier one
                continue
            if attempt.channel.backlog > MAX_BACKLOG:
                self._dismiss(attempt, f"it is not reading its signals, and {MAX_BACKLOG >> 30} GiB of them wait")
            elif attempt not in self._unreached and not self._probe(attempt):
                self._unreached[attempt] = 0.0
        if self._unreached and self._recheck_due == inf:
            self._recheck_due, self._pause = now, 0.0

    def _recheck(self, now: float) -> None:
        """Time in which the hub itself was held up does not count against anyone."""
        elapsed = self._pause + min(now - self._recheck_due, RECHECK)
        for attempt in list(self._unreached):
            if attempt not in self._unreached:
                continue
            self._unreached[attempt] += elapsed
            if attempt.ended:
                self._drop(attempt)
                self._gone[attempt.token] = (attempt, now)
            elif hosts.has_ended(attempt.process):
                self._dismiss(attempt, "its process is gone")
            elif self._unreached[attempt] > self._patience:
                self._dismiss(attempt, f"out of reach for {self._patience:g} s")
        self._pause = RECHECK + TOLL * len(self._unreached)
        self._recheck_due = now + self._pause if self._unreached else inf
