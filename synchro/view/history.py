"""The past of one recorded run, in a size that does not grow with it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from synchro.core import codec
from synchro.core.events import SECOND, Handled, Signal
from synchro.core.rows import Array, Rows
from synchro.recording.previews import preview_data
from synchro.recording.scan import Chunk, Presence, Sent, scan, state_after
from synchro.recording.tally import Kind
from synchro.view import kinds
from synchro.view.activity import Activity, Bounds, Spans, previous
from synchro.view.extremes import Series
from synchro.view.program import Program

STEP_TIME = None
"""The key of the series of seconds that steps took."""
_ENDS = 10
"""So many signals of a kind are kept from its start and from its end."""
_MAX_DELAYS = 4_000_000


@dataclass(frozen=True)
class Budget:
    points: int
    """For all fields together."""
    apart: int
    """Up to so many members each keep their own extremes."""
    cells: int
    """Of the timeline."""
    signals: int
    fields: int
    spans: int = 0


@dataclass
class Fired:
    kind: Kind
    ordinal: int
    """Among those of its kind, from 1."""
    predicate: str
    name: str
    time: float
    to: Array
    data: str
    transfer: tuple[int, int] | None
    """The giver and the taker of the work that it moved."""
    delays: Array
    """Seconds until each member had handled it, or NaN."""
    end: int

    def handled(self, member: int) -> float:
        """When that member had handled it; or else when it was sent."""
        return self.time + float(np.nan_to_num(self.delays[member]))


@dataclass
class Stay:
    member: int
    start: float
    end: float
    state: str


class History:
    def __init__(self, program: Program, budget: Budget) -> None:
        self.program, tally, schema = program, program.tally, program.recording.schema
        self.size = size = len(tally.members)
        self.duration = duration = max(program.seconds(tally.now), 1e-6)
        plotted = [name for name in kinds.shown_fields(schema) if schema.fields[name].kind is not object]
        if program.balanced:  # the timeline has the parcels
            plotted = [name for name in plotted if name not in ("sent", "received")]
        self.omitted, plotted = plotted[budget.fields :], plotted[: budget.fields]
        keys = [*plotted, *[STEP_TIME] * any(member.steps for member in tally.members)]
        self.apart = size <= budget.apart
        limit = budget.points // max(4, len(keys))
        self.series = {key: Series(duration, max(1, size * self.apart), limit) for key in keys}
        bins = min(1200, max(20, budget.cells // max(1, size)))
        self.activity = Activity(size, duration, bins)
        self.bounds = Bounds(size, duration, bins) if program.sign else None
        self.steps, self.rests = Spans(budget.spans), Spans(budget.spans)
        self.stays = [] if program.recording.is_hub else [Stay(each, 0, duration, "running") for each in range(size)]
        self.fired: dict[int, Fired] = {}
        """A sample of the signals, by their number."""
        self._present = {stay.member: stay for stay in self.stays}
        self._wanted = _sample({kind: each.count for kind, each in tally.firings.items()}, self._room(budget))
        self._seen: Counter[Kind] = Counter()
        self._step_began, self._resting, self._changed = np.zeros(size), np.zeros(size, np.int8), np.zeros(size)
        with program.recording.parsing():
            self._read()

    def _room(self, budget: Budget) -> int:
        return min(budget.signals, _MAX_DELAYS // max(1, self.size))

    def _read(self) -> None:
        for item in scan(self.program.follower):
            if isinstance(item, Handled):
                if fired := self.fired.get(item.number):
                    fired.delays[item.member] = max(0.0, self.program.seconds(item.time) - fired.time)
            elif isinstance(item, Sent):
                self._take_signal(item)
            elif isinstance(item, Presence):
                self._take_presence(item.member, self.program.seconds(item.time), item.state)
            else:
                self._take_rows(item)
        if self.program.balanced:
            resting = np.flatnonzero(self._resting)
            ends = np.zeros(self.size)
            for stay in self.stays:
                ends[stay.member] = stay.end
            self.rests.add(resting, self._changed[resting], ends[resting], resting)

    def state(self, fired: Fired) -> Rows | None:
        return state_after(self.program.recording, fired.end)

    def _take_signal(self, sent: Sent) -> None:
        signal = sent.signal
        kind = self.program.tally.kind(signal.predicate, signal.name)
        self._seen[kind] += 1
        if (ordinal := self._seen[kind]) in self._wanted[kind]:
            transfer = self._transfer(signal)
            time, delays = self.program.seconds(sent.time), np.full(self.size, np.nan, np.float32)
            to, data = np.array(signal.to, np.int32), preview_data(signal.encoded)
            fired = Fired(kind, ordinal, signal.predicate, signal.name, time, to, data, transfer, delays, sent.end)
            self.fired[signal.number] = fired

    def _transfer(self, signal: Signal) -> tuple[int, int] | None:
        if self.program.balanced and signal.name == "give" and len(signal.to) == 1:
            taker = codec.decode(signal.encoded)
            if isinstance(taker, (int, np.integer)) and 0 <= taker < self.size:
                return signal.to[0], int(taker)
        elif self.program.recording.is_hub and signal.name == "work moved":
            names = self.program.tally.names
            match codec.decode(signal.encoded):
                case {"from": str(giver), "to": str(taker)} if giver in names and taker in names:
                    return names.index(giver), names.index(taker)
        return None

    def _take_presence(self, member: int, time: float, state: str) -> None:
        if stay := self._present.pop(member, None):
            stay.end, stay.state = time, state
        if state == "running":
            self._present[member] = stay = Stay(member, time, self.duration, state)
            self.stays.append(stay)

    def _take_rows(self, chunk: Chunk) -> None:
        rows, marks = chunk.rows, chunk.rows.records["mark"]
        times, members = (chunk.times - self.program.tally.start) / SECOND, rows.records["member"].astype(np.intp)
        reports = marks == 0
        self.activity.count(members[reports], times[reports])
        for name, series in self.series.items():
            if name is STEP_TIME:
                steps = marks > 0
                began = previous(members[steps], times[steps], self._step_began)
                series.add(times[steps], members[steps], (times[steps] - began).clip(0))
                self.steps.add(members[steps], began, times[steps], marks[steps])
            elif name in rows.schema.columns:
                given = reports & rows.has(name)
                series.add(times[given], members[given], rows[name][given])
            elif name in chunk.arrays:
                places, values = chunk.arrays[name]
                values = np.abs(values) if values.dtype.kind == "c" else values
                both = np.column_stack([values.min(axis=1), values.max(axis=1)]).ravel()
                series.add(times[places].repeat(2), members[places].repeat(2), both)
        for place in np.flatnonzero(marks < 0).tolist():
            self._take_presence(members.item(place), times.item(place), "finished")
        if self.program.balanced:
            self._take_rests(members, times, rows["resting"].astype(np.int8))
        if self.bounds:
            self.bounds.add(members, times, self.program.sign * rows["bound"], rows["sent"] - rows["received"])

    def _take_rests(self, members: Array, times: Array, resting: Array) -> None:
        changes = resting - previous(members, resting, self._resting)
        members, times, changes = (each[changes != 0] for each in (members, times, changes))
        self.activity.change(members, times, changes)
        since, woke = previous(members, times, self._changed), changes < 0
        self.rests.add(members[woke], since[woke], times[woke], members[woke])


def _sample(counts: dict[Kind, int], room: int) -> dict[Kind, set[int]]:
    """Which signals of each kind to keep: all of a rare kind; of the others both ends, and an even spread."""
    wanted: dict[Kind, set[int]] = {kind: set() for kind in counts}
    for served, kind in enumerate(sorted(counts, key=counts.__getitem__)):
        if room <= 0:
            break
        count, share = counts[kind], max(2, room // (len(counts) - served))
        ends = min(_ENDS, share // 4)
        spread = np.linspace(1 + ends, count - ends, share - 2 * ends).round().astype(int).tolist() * (count > share)
        everything = range(1, count + 1)
        wanted[kind] = {*everything[:ends], *spread, *everything[count - ends :]} if spread else set(everything)
        room -= len(wanted[kind])
    return wanted
