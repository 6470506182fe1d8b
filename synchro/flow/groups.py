"""Opens the cases of sweeps, loops and sub-flows a few at a time, and gathers their results."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from synchro.flow import jobs
from synchro.flow.case import Case, Firing, Group
from synchro.flow.values import digest, fingerprint
from synchro.flow.work import Cases, Outcome

if TYPE_CHECKING:
    from synchro.flow.stepper import Stepper

MAX_DEPTH = 100


def _digests(items: Sequence[Any]) -> bytes:
    return bytes.fromhex("".join([digest(fingerprint(each)) for each in items]))


def continues(group: Group, work: Cases) -> bool:
    """Whether the work has the group's items, and perhaps more after them."""
    return group.items == _digests(work.items[: group.size])


class Groups:
    def __init__(self, stepper: "Stepper") -> None:
        self.due: dict[Firing, None] = {}
        """The firings that may have a case to open or to stop, or all their results."""
        self._stepper, self._commit, self._policy = stepper, stepper.state.commit, stepper.attempts.policy

    def count_waiting(self, firing: Firing, change: int) -> None:
        opener = firing.case.opener
        while opener and (group := opener.group):
            group.waiting += change
            if change < 0 and group.waiting < self._policy.lookahead:
                self.due[opener] = None
            opener = opener.case.opener

    def gather(self, firing: Firing, work: Cases) -> None:
        if firing.case.origin.count("/") >= MAX_DEPTH:
            return self._stepper.conclude(
                firing, Outcome(None, error=f"sub-flows are nested more than {MAX_DEPTH} deep")
            )
        number, name = firing.case.number, firing.name
        if not (group := firing.group) or group.size != len(work.items):
            digests = _digests(work.items)
            if not group:
                remains = firing.case.remains.get(name)
                self._commit("revive" if remains and (remains.usable or work.resumes) else "gather", number, name)
            assert firing.group
            if firing.group.items != digests:
                if not work.labels:
                    self._vacate({f"{firing.activity}/{index}" for index in firing.group.outdated(digests)})
                self._commit("items", number, name, digests)
        self._stepper.note(firing, "running")
        self._stepper.timers.arm(firing, work.timeout)
        self.due[firing] = None
        return None

    def _vacate(self, cases: set[str]) -> None:
        """The case that next has one of these names must not find the checkpoints of the last, nor its orders."""
        state = self._stepper.state
        for case in cases:
            jobs.set_aside(state.run_folder, case)
        for activity in list(state.orders) if cases else ():
            if not cases.isdisjoint(accumulate(activity.split("/"), "{}/{}".format)):
                self._commit("order", activity, None, None)

    def open_next(self, firing: Firing) -> None:
        work, group = firing.work, firing.group
        if not (self._stepper.is_open(firing) and group and isinstance(work, Cases)):
            return
        size = len(work.items)
        if firing.stop or (work.eager and group.failed):
            for case in group.open.values():
                self._stop_case(case)
            group.next = size
        while group.next in group.results or group.next in group.open or group.next in group.failed:
            group.next += 1
        if group.next >= size:
            if not group.open:
                self._gathered(firing, work)
            return
        room = work.free or firing.case.free or group.waiting < self._policy.lookahead
        if not group.open or (room and len(group.open) < (work.width or size)):
            self.due[firing] = None
            if dormant := group.dormant.get(group.next):
                self._stepper.bind(dormant, work.net)
                self._stepper.retry(dormant)
            else:
                self._stepper.open(work.net, firing, group.next)
            self._stepper.state.notes.append(["unopened", firing.activity, size - group.next - 1])

    def _stop_case(self, case: Case) -> None:
        if not case.stopping:
            case.stopping = True
            self._stepper.touch(case)
            for firing in list(case.firings.values()):
                self._stepper.stop(firing, "undo")

    def _gathered(self, firing: Firing, work: Cases) -> None:
        group = firing.group
        assert group
        size = len(work.items)
        if all(index in group.results for index in range(size)):
            return self._stepper.conclude(firing, Outcome(value=[group.results[index] for index in range(size)]))
        self._stepper.state.notes.append(["unopened", firing.activity, 0])
        self._commit("shelve", firing.case.number, firing.name, firing.case.stopping)
        if firing.stop:
            return self._stepper.conclude(firing, Outcome.stopped(*firing.stop[1:]))
        first = next(iter(group.failed.values()))
        many = f"{len(group.failed):,} of its {size:,} cases failed, first " * (size > 1)
        return self._stepper.conclude(firing, Outcome(first.status, error=f"{many}{first.error}"))
