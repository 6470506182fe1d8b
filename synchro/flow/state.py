"""The state of a run, and the records that change it. A live engine and a replay apply them with the same code.

A record is the name of a method of `State` and its arguments. It says what happened, so no net is needed to apply it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from synchro.flow.bulk import in_bulk
from synchro.flow.case import Attempt, Case, Firing, Group
from synchro.flow.values import restore
from synchro.storage import decode

RECORDS = (
    *("open", "seed", "reopen", "close", "begin", "end", "undo", "put", "fill", "start", "finish", "stop", "timer"),
    *("gather", "items", "shelve", "revive", "forgive", "order", "outcome"),
)


class State:
    def __init__(self, run_folder: Path) -> None:
        self.run_folder = run_folder
        self.cases: dict[int, Case] = {}
        """All but the inner ones that have succeeded. The outermost is number 0."""
        self.opened = 0
        self.attempts: dict[str, int] = {}
        """The last number used, by the stem of the folder."""
        self.orders: dict[str, tuple[str | None, Any]] = {}
        """By activity: "open", "block" or "cancel", and the data."""
        self.ending: str | None = None
        """How the last engine ended; None if it died."""
        self.records: list[Any] = []
        """Applied, and not yet in the journal; like `notes`, which only readers use."""
        self.notes: list[Any] = []
        self.decided = False
        """Whether a record since the last sync might come out differently a second time."""
        self._apply: dict[str, Callable[..., None]] = {kind: getattr(self, f"_{kind}") for kind in RECORDS}

    def commit(self, *record: Any) -> None:
        self._apply[record[0]](*record[1:])
        self.records.append(list(record))

    @in_bulk()
    def replay(self, batches: Iterable[bytes]) -> None:
        apply = self._apply
        for batch in batches:
            for kind, *arguments in decode(batch):
                apply[kind](*arguments)

    def _firing(self, case: int, transition: str) -> Firing:
        return self.cases[case].firings[transition]

    def _group(self, case: int, transition: str) -> Group:
        group = self._firing(case, transition).group
        assert group
        return group

    def _open(self, outer: int | None, transition: str, index: int, tokens: Mapping[str, list[Any]]) -> None:
        opener = None if outer is None else self._firing(outer, transition)
        case = self.cases[self.opened] = Case(self.opened, opener, index, self.run_folder)
        self.opened += 1
        if opener and opener.group:
            opener.group.open[index] = case
        self._seed(case.number, tokens)

    def _seed(self, number: int, tokens: Mapping[str, list[Any]]) -> None:
        self.cases[number].seeded.update(tokens)
        for place, values in tokens.items():
            self._fill(number, place, values)

    def _reopen(self, number: int) -> None:
        case = self.cases[number]
        case.closed, case.stopping, case.status, case.error = False, False, 0, None
        if case.opener and (group := case.opener.group):
            group.dormant.pop(case.index, None)
            group.open[case.index] = case
        for remains in case.remains.values():
            remains.usable = True

    def _close(self, number: int, status: int | None, value: Any) -> None:
        """`value` is the result, or with a status other than 0 the error. A case that was stopped has no status."""
        case = self.cases[number]
        case.closed, case.status, case.error = True, status or 0, value if status else None
        if case.opener and (group := case.opener.group):
            del group.open[case.index]
            if status == 0:
                group.results[case.index] = restore(value)
                del self.cases[number]
            else:
                (group.failed if status else group.dormant)[case.index] = case

    def _begin(self, case: int, transition: str, takes: Sequence[str]) -> None:
        self.cases[case].begin(transition, takes)

    def _end(self, case: int, transition: str, resets: Sequence[str], gives: Sequence[str], value: Any) -> None:
        self.cases[case].end(transition, resets, gives, restore(value))

    def _undo(self, case: int, transition: str) -> None:
        self.cases[case].undo(transition)

    def _put(self, case: int, place: str, value: Any) -> None:
        self.cases[case].put(place, restore(value))

    def _fill(self, case: int, place: str, values: list[Any]) -> None:
        self.cases[case].fill(place, list(map(restore, values)))

    def _start(self, case: int, transition: str, folder: str, time: float, resource: str, choice: Any) -> None:
        firing = self._firing(case, transition)
        firing.attempt, firing.started = Attempt(folder, time, resource, choice), True
        stem, _, number = folder.rpartition("@")
        self.attempts[stem.casefold()] = int(number)

    def _finish(self, case: int, transition: str) -> None:
        firing = self._firing(case, transition)
        firing.attempt = firing.deadline = firing.stop = None

    def _stop(self, case: int, transition: str, how: str, event: str | None, error: str | None) -> None:
        self._firing(case, transition).stop = (how, event, error)

    def _timer(self, case: int, transition: str, deadline: float) -> None:
        """Infinity once it has run out."""
        self._firing(case, transition).deadline = deadline

    def _gather(self, case: int, transition: str) -> None:
        self.cases[case].remains.pop(transition, None)
        firing = self._firing(case, transition)
        firing.group, firing.started = Group(), True

    def _items(self, case: int, transition: str, digests: bytes) -> None:
        group = self._group(case, transition)
        for index in group.outdated(digests):
            del (group.results if index in group.results else group.dormant)[index]
        group.items = digests

    def _shelve(self, case: int, transition: str, usable: bool) -> None:
        group = self._group(case, transition)
        group.usable = usable
        self.cases[case].remains[transition] = group

    def _revive(self, case: int, transition: str) -> None:
        firing = self._firing(case, transition)
        firing.group = group = self.cases[case].remains.pop(transition)
        firing.started = True
        self._forgive(case, transition)
        for inner in group.dormant.values():
            inner.opener = firing

    def _forgive(self, case: int, transition: str) -> None:
        group = self._group(case, transition)
        group.dormant, group.failed, group.next = group.dormant | group.failed, {}, 0

    def _order(self, activity: str, order: str | None, data: Any) -> None:
        self.orders[activity] = (order, restore(data))

    def _outcome(self, ending: str | None) -> None:
        self.ending = ending
