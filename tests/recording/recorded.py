"""Makes recordings of any size without MPI: a real core and a real Recorder, fed with made-up events."""

import random

import numpy as np

import synchro
from synchro.core.events import SECOND, Batch, Confirmed, Depart, Handled, Join, Leave, Report, Signal, Step
from synchro.core.predicate import as_predicate
from synchro.core.roster import OpenSynchronizer
from synchro.core.rows import Unpacker
from synchro.core.synchronizer import Synchronizer
from synchro.recording.writer import Recorder

START = 1000 * SECOND
HUB_STATE = {"n": 0, "x": 0.0, "pair": np.zeros(2), "note": None}


def at(seconds):
    return START + round(seconds * SECOND)


class Made:
    """`members` is a count of ranks, or the names of a hub's first members."""

    def __init__(self, folder, members, fields, predicates=(), name="made", clocks=None, delay=None):
        predicates = [as_predicate(each) for each in predicates]
        if isinstance(members, int):
            self.core = Synchronizer(members, fields, predicates, clocks=clocks, start=START, emit=self._emit)
        else:
            self.core = OpenSynchronizer(members, fields, predicates, start=START, emit=self._emit)
        self.recorder = Recorder(folder, name, self.core, clocks or [0] * self.core.size, predicates)
        self.path = max(folder.glob("*.rec"))
        self.delay = delay
        """`delay(member)` is the seconds after which a member handles a signal."""
        self._unpackers, self._answers = {}, []

    def _emit(self, command):
        if isinstance(command, Signal):
            self.recorder.signal(self.core.now, command)
            for member in command.to if self.delay else ():
                handled = self.core.now + round(self.delay(member) * SECOND)
                self._answers.append(Handled(member, handled, command.number))

    def turn(self, seconds, *events):
        """Events may be spelt out."""
        answers, self._answers = self._answers, []
        events = [*answers, *map(self._packed, events)]
        self.recorder.events(at(seconds), events)
        self.core.handle(*events, now=at(seconds))

    def report(self, seconds, member, **values):
        self.turn(seconds, Report(member, at(seconds), values))

    def _packed(self, event):
        if isinstance(event, Join) or event.member not in self._unpackers:
            self._unpackers[event.member] = Unpacker(self.core.schema, event.member)
        return self._unpackers[event.member].batch(event) if isinstance(event, Report | Step | Leave) else event

    def burst(self, member, seconds, **columns):
        """A batch with a report of all the scalar fields at each of `seconds`."""
        schema = self.core.schema
        rows = np.zeros(len(seconds), schema.dtype)
        rows["time"], rows["member"], rows["given"] = START + np.round(seconds * SECOND).astype(np.int64), member, 255
        for name, values in columns.items():
            rows[schema.columns[name]] = values
        return Batch(member, rows.tobytes())

    def end(self, seconds=None):
        """With `seconds`, all ranks leave then."""
        if seconds is None:
            self.turn((self.core.now - START) / SECOND)
        else:
            self.turn(seconds, *(Leave(member, at(seconds)) for member in range(self.core.size)))
        self.recorder.end(self.core.statistics())
        return self.path


def telling(on, **terms):
    """A predicate that signals all that it sees."""

    def tell(state, control):
        control.signal("told", (list(state.members), state["n"].tolist(), state.finished.tolist()))

    return synchro.predicate(on=on, name=f"{on} {terms}", **terms)(tell)


def hub_predicates():
    return [telling("observed"), telling("consistent"), telling("observed", settle=True, latest=True, every=0.02)]


def random_hub(folder, seed, turns=80, predicates=None, each_turn=lambda made: None):
    """Members come, report, fail and come back, some on clocks of their own. Gives the reports too."""
    chance = random.Random(seed)
    made = Made(folder, ["a"], HUB_STATE, hub_predicates() if predicates is None else predicates, "hub")
    ahead, reports = {}, []
    for turn in range(1, turns + 1):
        seconds, member = turn / 100, made.core.enrol(chance.choice("abcd"))
        now = at(seconds)
        if member not in ahead:
            ahead[member] = offset = chance.choice([0, chance.randrange(-500, 500) * SECOND])
            made.turn(seconds, Join(member, (now + offset - 5000, now - 10_000, now) if offset else None))
        elif (luck := chance.random()) < 0.15:
            del ahead[member]
            made.turn(seconds, Depart(member, luck < 0.08))
        elif luck < 0.4:
            made.turn(seconds, *(Confirmed(each, now + ahead[each] - 5000, now - 10_000, now) for each in ahead))
        else:
            values = {"n": turn, "x": chance.random()} | (
                {"pair": [turn, 0], "note": {"a": (turn,)}} if turn % 3 else {}
            )
            made.turn(seconds, Report(member, now + ahead[member] - 100_000, values))
            reports.append((made.core.names[member], seconds - 1e-4, turn))
        each_turn(made)
    made.turn(turns / 100 + 0.01, *map(Depart, ahead))
    return made.end(), reports
