"""The synchronizer for members that have names, and that join, leave and come back while it runs."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from synchro.core.backlog import Shelve, keep_in_memory
from synchro.core.builders import Consistent
from synchro.core.control import MAX_NAME, Targets
from synchro.core.errors import listed, suggest
from synchro.core.events import MILLISECOND, NEVER, SECOND, Batch, Command, Depart, Event, Join
from synchro.core.predicate import Function, as_predicate
from synchro.core.rows import FAILED, Rows, Unpacker
from synchro.core.synchronizer import Synchronizer

MAX_MEMBERS = 10_000


def check_member(name: object) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise ValueError(f"the name of a member is 1 to {MAX_NAME} printable characters, not {name!r:.80}")


class OpenSynchronizer(Synchronizer):
    """Events and commands give members by their place in `names`; predicates see the names.

    A member that is enrolled has a row in every state, with the initial values until it joins and reports.
    Programs take no steps together, so a predicate on steps gets consistent states.
    """

    ask_every = MILLISECOND // 5
    idle_refresh = 10 * SECOND
    owner = "the hub"

    def __init__(
        self,
        members: Iterable[str],
        fields: Mapping[str, Any],
        predicates: Iterable[Function] = (),
        regions: Mapping[str, Iterable[str]] | None = None,
        *,
        start: int = 0,
        emit: Callable[[Command], None] | None = None,
        shelve: Shelve = keep_in_memory,
    ) -> None:
        attached = [
            each.using(on="consistent") if each.on == "step" else each for each in map(as_predicate, predicates)
        ]
        named = {region: list(_several(names)) for region, names in (regions or {}).items()}
        own = (each.region for each in attached if isinstance(each.region, tuple))
        self.names: list[str] = list(dict.fromkeys(chain(_several(members), *named.values(), *own)))
        self._places = {name: member for member, name in enumerate(self.names)}
        for name in self.names:
            self._check(name, named)
        numbered = {region: [self._places[name] for name in names] for region, names in named.items()}
        super().__init__(len(self.names), fields, attached, numbered, start=start, emit=emit, shelve=shelve)
        self._timeline.precise = self.wants_confirmations
        self._shown = self.size  # the members that have a row in the views
        self._last: dict[int, Rows] = {}
        self._floors: dict[int, int] = {}
        for member in range(self.size):
            self._leave(member)

    def _check(self, name: Any, regions: Mapping[str, object]) -> None:
        check_member(name)
        if name in regions:
            raise ValueError(f'"{name}" is the name of a region, and cannot be that of a member too')
        if self._places.get(name, len(self.names)) >= MAX_MEMBERS:
            raise ValueError(f"a hub has at most {MAX_MEMBERS:,} members")

    def enrol(self, name: str) -> int:
        """The member of that name, which is added if it is new. A predicate may call this."""
        if name not in self._places:
            self._check(name, self.regions)
            self._places[name] = member = self.size
            self.names.append(name)
            self._add_member()
            self.finished.add(member)
        return self._places[name]

    def label(self, member: int) -> str:
        return self.names[member]

    def is_open(self, region: object) -> bool:
        return region is None

    def describe(self, members: Iterable[int]) -> str:
        return listed(map(self.label, members), "the program")

    def resolve(self, to: Targets) -> tuple[int, ...]:
        if to is None:
            return tuple(range(self.size))
        if type(to) is str and to in self._places:
            return (self._places[to],)
        members: set[int] = set()
        for name in _several(to):
            if not isinstance(name, str):
                raise TypeError(f"{name!r} is not a member; those of a hub have names, as in state.members[mask]")
            if name not in self._places and name not in self.regions:
                raise ValueError(f'there is no member or region "{name}"{suggest(name, [*self.names, *self.regions])}')
            members.update(self.regions[name] if name in self.regions else [self._places[name]])
        return tuple(sorted(members))

    def handle(self, *events: Event, now: int | None = None) -> list[Command]:
        while self._shown < self.size:  # only here, since the views must not change under a running predicate
            self._show(self._shown)
            self._shown += 1
        return super().handle(*events, now=now)

    def _show(self, member: int) -> None:
        for view, builder in self._builders.items():
            if view.open:
                view.add(member, self.names[member])
                self._route(member, builder)
                if isinstance(builder, Consistent):
                    builder.expect(member, NEVER, 0)

    def _spelt_out(self, event: Any) -> None:
        if isinstance(event, Join):
            self._join(event)
        elif isinstance(event, Depart):
            self._depart(event)
        else:
            super()._spelt_out(event)

    def _join(self, event: Join) -> None:
        """A member starts afresh, after all the states that were built without it."""
        member, builders = event.member, self._for_confirmations[event.member]
        self._floors[member] = time = max([self.now, *(each.latest for each in builders)]) + 1
        self._unpackers[member] = Unpacker(self.schema, member)
        self.finished.discard(member)
        if event.reading:
            self._timeline.add(member, *event.reading)
        for builder in builders:
            builder.expect(member, time - 1, member + 1 if event.reading else 0)
        self._own_row(member, Rows.initial(self.schema, [member], time))

    def _depart(self, event: Depart) -> None:
        member, builders = event.member, self._for_confirmations[event.member]
        rows = self._last[member].take(np.array([-1]))
        record = rows.records[0]
        # After the last time that it vouched for, a failed member may have been in any state.
        times = [each.confirmed[member] for each in builders] + [self.now] * (not (event.failed and builders))
        record["time"] = max(record["time"] + record["error"], *times) + 1
        record["error"], record["mark"] = 0, FAILED if event.failed else -1
        self._own_row(member, rows)
        self._timeline.remove(member)
        self._confirmations.answered(member)
        self._leave(member)

    def _own_row(self, member: int, rows: Rows) -> None:
        self._last[member] = rows
        for builder in self._for_reports[member]:
            builder.add(member, rows, 0)

    def _rows(self, batch: Batch) -> Rows:
        rows, member = super()._rows(batch), batch.member
        if member in self._floors:
            if rows.records["time"].item(0) > self._floors[member]:
                del self._floors[member]
            else:  # it cannot have reported before it joined, whatever an uncertain clock allows
                rows = rows.take(np.arange(len(rows)))
                rows.records["time"] = rows.records["time"].clip(self._floors[member] + 1)
        self._last[member] = rows
        return rows


def _several(names: Any) -> Iterable[Any]:
    return names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
