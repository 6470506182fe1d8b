"""The sheet of one recorded run: a program's, or a hub's."""

import math
from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from synchro.core.events import SECOND
from synchro.core.rows import Array, Rows
from synchro.recording.follower import Follower
from synchro.recording.reader import Recording
from synchro.view import kinds, text
from synchro.view.sheet import Sheet, Table, urgency

FEW = 16
"""So many members are shown each for itself, and in their own order."""
MAX_COLUMNS = 24
QUIET_AFTER = 10
"""A member is quiet once it has sent nothing for so many seconds, and for so many times its usual pause."""
_RATE_SAMPLES = 6


class Program:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.path = recording.path
        self.began = recording.date.timestamp()
        self.noun = "member" if recording.is_hub else "rank"
        self.predicates: dict[str, set[str]] = {}
        """The kind of state that each is called on; several, if they share a name."""
        with recording.parsing():
            self.follower = Follower(recording)
            for each in recording.header["predicates"]:
                self.predicates.setdefault(each["name"], set()).add(each["on"])
        self.tally = self.follower.tally
        self.sign = kinds.search_sign(recording.schema)
        self.balanced = kinds.is_balanced(recording.schema)
        self._samples: deque[tuple[float, Array]] = deque(maxlen=_RATE_SAMPLES)
        self._bound = -math.inf

    @property
    def name(self) -> str:
        return text.printable(self.recording.name)

    @property
    def status(self) -> str:
        return self.follower.status

    @property
    def elapsed(self) -> float:
        live = self.status in ("running", "silent")
        return self.seconds(self.tally.now) + live * self.follower.silence

    def catch_up(self) -> None:
        self.follower.catch_up()

    def seconds(self, time: int) -> float:
        return (time - self.tally.start) / SECOND

    def label(self, member: int) -> str:
        return text.printable(self.tally.names[member]) if self.recording.is_hub else str(member)

    def title(self, member: int) -> str:
        return self.label(member) if self.recording.is_hub else f"rank {member}"

    def targets(self, members: Sequence[int]) -> str:
        if len(members) == len(self.tally.members) > 1:
            return "all"
        more = f" and {len(members) - 4:,} more" if len(members) > 4 else ""
        return ", ".join(map(self.label, members[:4])) + more

    def sheet(self) -> Sheet:
        """Of the run as far as it has been read."""
        with self.recording.parsing():
            rows = self.tally.latest()
            states, rates = self._states(rows), self._rates()
            tables = [self._signals(), self._members(rows, states, rates)]
            if len(rows) > FEW:
                tables.insert(1, self._fields(rows))
            kind = "hub" if self.recording.is_hub else "program"
            kind = "search" if self.sign else "balanced work" if self.balanced else kind
            return Sheet(
                self.name,
                f"{kind}, {text.counted(len(rows), self.noun)}",
                self.status,
                self._facts(rows, rates),
                dict(Counter(states)),
                states,
                [table for table in tables if table.rows],
                [text.printable(line, 500) for line in (self.follower.failure or "").splitlines()[-80:]],
            )

    def _rates(self) -> Array:
        """Reports a second: lately while the run is watched, and otherwise on average."""
        now, counts = self.elapsed, np.array([member.reports for member in self.tally.members])
        then, before = 0.0, np.zeros(0)
        if self._samples and self.status == "running" and now - self._samples[0][0] > 0.5:
            then, before = self._samples[0]
        if not self._samples or now - self._samples[-1][0] > 0.5:
            self._samples.append((now, counts))
        rates: Array = (counts - np.pad(before, (0, len(counts) - len(before)))) / max(now - then, 1e-9)
        return rates

    def _states(self, rows: Rows) -> list[str]:
        over, now = self.status in ("failed", "killed"), self.elapsed
        states, finished, failed = [], rows.finished, rows.failed
        for index, member in enumerate(self.tally.members):
            if finished[index]:
                states.append("failed" if failed[index] else "finished")
            elif self.recording.is_hub and not member.joins:
                states.append("expected")
            elif over or self.status == "finished":
                states.append("cut off" if over else "left running")
            elif member.heard is None:
                states.append("no report")
            elif self.balanced and rows["resting"][index]:
                states.append("idle" if rows["idle"][index] else "paused")
            else:
                heard = self.seconds(member.heard)
                quiet = now - heard > QUIET_AFTER * max(1, heard / max(1, member.reports + member.steps))
                states.append("quiet" if quiet else "busy" if self.balanced else "running")
        return states

    def _facts(self, rows: Rows, rates: Array) -> list[tuple[str, str]]:
        tally, members = self.tally, self.tally.members
        facts = [("time", text.duration(self.elapsed))]
        if self.sign:
            facts += self._search_facts(rows)
        if steps := max((member.steps for member in members), default=0):
            facts.append(("step", f"{steps:,}"))
        facts.append(("reports", f"{sum(member.reports for member in members):,} ({text.rate(rates.sum())}/s)"))
        facts.append(("signals", f"{sum(firing.count for firing in tally.firings.values()):,}"))
        error = max(self._clock_errors(), default=0)
        facts.append(("clock error", f"±{text.duration(error / SECOND)}" if error else "none"))
        if self.status != "finished" and self.follower.silence > QUIET_AFTER:
            facts.append(("last written", f"{text.duration(self.follower.silence)} ago"))
        return facts

    def _clock_errors(self) -> list[int]:
        """As each member was last heard."""
        return [self.tally.offsets.error(index, member.heard or 0) for index, member in enumerate(self.tally.members)]

    def _search_facts(self, rows: Rows) -> list[tuple[str, str]]:
        best = float((self.sign * rows["best"]).min())
        if rows["sent"].sum() == rows["received"].sum():  # or else nodes are in flight, and in no member's bound
            self._bound = float((self.sign * rows["bound"]).min())
        best, bound = self.sign * best, self.sign * min(best, self._bound)
        gap, nodes = float(kinds.gaps(best, bound)), int(rows["nodes"].sum())
        return [
            ("best", text.value(best, 10) if math.isfinite(best) else "-"),
            ("bound", text.value(bound, 10) if math.isfinite(bound) else "-"),
            ("gap", f"{100 * gap:.3g}%" if gap < 9.99 else "-"),
            ("nodes", f"{nodes:,} ({text.rate(nodes / max(self.elapsed, 1e-9))}/s)"),
            ("open", f"{rows['open'].sum():,}"),
        ]

    def _signals(self) -> Table:
        firings, lines = self.tally.firings, []
        for (predicate, name), firing in sorted(
            firings.items(), key=lambda item: (is_private(item[0][0]), -item[1].time)
        ):
            delays = [firing.total_delay / max(1, firing.handled), firing.worst_delay]
            lines.append(
                [
                    cause(predicate),
                    text.printable(name),
                    f"{firing.count:,}",
                    text.duration(self.seconds(firing.time)),
                    *(text.duration(delay / SECOND) if firing.handled else "-" for delay in delays),
                    self.targets(firing.to),
                    text.printable(firing.preview),
                ]
            )
        fired = {predicate for predicate, _ in firings}
        lines += [
            [cause(name), "", "0", *[""] * 5] for name in self.predicates if name not in fired and not is_private(name)
        ]
        columns = ["predicate", "signal", "sent", "last at", "delay", "worst", "last to", "last data"]
        return Table("Signals", columns, lines, left=(0, 1, 6, 7))

    def _fields(self, rows: Rows) -> Table:
        lines = []
        for name in kinds.shown_fields(rows.schema):
            if name in rows.schema.columns and (reported := np.flatnonzero(rows.has(name))).size:
                order = reported[rows[name][reported].argsort(kind="stable")].tolist()
                low, middle, high = (text.value(rows[name][order[at]]) for at in (0, len(order) // 2, -1))
                lines.append([text.printable(name), low, self.title(order[0]), middle, high, self.title(order[-1])])
        return Table("Fields", ["field", "lowest", "on", "median", "highest", "on"], lines, left=(0, 2, 5))

    def _members(self, rows: Rows, states: list[str], rates: Array) -> Table:
        members, now, live = self.tally.members, self.elapsed, self.status == "running"
        loads = np.nan_to_num(rows["load"] if self.balanced else rates, posinf=0).clip(0)
        heard = [None if member.heard is None else self.seconds(member.heard) for member in members]
        columns = [(self.noun, list(map(self.label, range(len(members))))), ("state", states)]
        if any(member.steps for member in members):
            columns.append(("step", [f"{member.steps:,}" for member in members]))
        if any(member.joins > 1 for member in members):
            columns.append(("joins", [f"{member.joins:,}" for member in members]))
        traffic = [
            ("reports/s", list(map(text.rate, rates.tolist()))),
            ("last heard", ["-" if at is None else _when(at, now, live) for at in heard]),
        ]
        if any(errors := self._clock_errors()):
            traffic.append(("clock ±", [text.duration(error / SECOND) for error in errors]))
        values = [(text.printable(name), cells(rows, name)) for name in kinds.shown_fields(rows.schema)[:MAX_COLUMNS]]
        columns += values + traffic if self.balanced else traffic + values
        order = list(range(len(members)))
        if len(order) > FEW:
            order.sort(key=lambda member: (urgency(states[member]), -loads[member] if self.balanced else loads[member]))
        lines = [[column[member] for _, column in columns] for member in order]
        bars = (loads[order] / (loads.max(initial=0) or 1)).tolist() if live else None
        return Table(f"{self.noun.title()}s", [name for name, _ in columns], lines, (0, 1), state=1, bars=bars)


def is_private(predicate: str) -> bool:
    """Such as the balancer's own, which are shown after the user's."""
    return predicate.startswith("_")


def cause(predicate: str) -> str:
    return text.printable(predicate) or "(from outside)"


def cells(rows: Rows, name: str, digits: int = 6) -> list[str]:
    """One field of rows that hold previews. An initial value is in brackets."""
    schema = rows.schema
    values = rows[name] if name in schema.columns or rows.bulk is None else rows.bulk[:, schema.places[name]]
    spelt = [text.value(each, digits) for each in values.tolist()]
    return [each if given else f"({each})" for each, given in zip(spelt, rows.has(name).tolist(), strict=True)]


def _when(time: float, now: float, live: bool) -> str:
    if not live:
        return f"at {text.duration(time)}"
    return "now" if now - time < 1 else f"{text.duration(round(now - time))} ago"
