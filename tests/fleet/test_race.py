"""The rules of a race, against a hub that only keeps its signals; then races between real programs."""

import math
import random
import time
from collections import Counter
from pathlib import Path

import pytest
from hubs import serving
from jobs import until

import synchro
from synchro.fleet import FleetError, Race, compete, runner


class Desk(synchro.Hub):
    def __init__(self):
        self.listeners, self.sent, self.services, self.watchers, self.returned = {}, [], {}, [], set()

    def on(self, name):
        return lambda listener: self.listeners.update({name: listener})

    def on_status(self, watcher):
        self.watchers.append(watcher)

    def status_of(self, *news):
        for watcher in self.watchers:
            watcher(*news)

    def signal(self, name, data, to):
        self.sent.append((name, *data[1:], to))

    def tell(self, member, name, *data, race=None):
        """Gives the signals that this leads to."""
        self.sent = []
        self.listeners[name](member, (race or self.services[runner.READY], *data))
        return self.sent


def begun(members, *arguments, **options):
    race = Race(desk := Desk(), *arguments, **options)
    for member in members:
        desk.tell(member, runner.READY)
    return desk, race


@pytest.mark.parametrize(("sense", "sign"), [("min", 1), ("max", -1)])
def test_the_worse_half_is_stopped_also_after_it_has_passed(sense, sign):
    desk, race = begun("abcd", range(9), [10], sense=sense)
    assert desk.tell("a", runner.PASSED, 10, sign * 5.0) == []
    assert desk.tell("b", runner.PASSED, 10, sign * 1.0) == [(runner.STOP, 0, "a")]
    assert desk.tell("c", runner.PASSED, 10, sign * 1.0) == []
    assert desk.tell("d", runner.PASSED, 10, math.nan) == [(runner.STOP, 3, "d")]
    assert desk.tell("a", runner.ENDED, False, 11, 0.0, None) == [(runner.ORDER, runner.START, 4, 4, [10], "a")]
    assert race.best is None


def test_an_entry_outlives_one_program_but_not_two():
    desk, race = begun("abc", ["poison"], [1])
    desk.tell("a", runner.PASSED, 1, 1.0)
    desk.status_of("a", "failed")
    assert desk.tell("b", runner.PASSED, 1, 1.1) == []  # it does not lose to its own earlier score
    with pytest.raises(FleetError, match="not over"):
        race.winner()
    desk.status_of("b", "failed")
    assert (race.entries[0].status, race.done, desk.sent) == ("failed", True, [(runner.ORDER, runner.OVER, "c")])
    with pytest.raises(FleetError, match="none of the race's 1 entries"):
        race.winner()


def test_what_a_program_did_for_an_earlier_race_counts_for_nothing():
    desk, race = begun("a", ["x", "y"], [1])
    assert desk.tell("a", runner.PASSED, 1, 1.0, race="earlier") == []
    assert desk.tell("a", runner.ENDED, True, 1, 1.0, None, race="earlier") == desk.tell("a", runner.READY) == []
    assert [(entry.status, entry.scores) for entry in race.entries] == [("running", [])]


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_of_events_every_entry_ends_once_and_the_best_wins(seed):
    chance, ends = random.Random(seed), []
    desk, race = begun("abcde", chance.sample(range(100), 30), [1, 2, 3], keep=chance.choice([0.1, 0.5, 1]))
    race.on_end(ends.append)
    race.on_end(lambda entry: entry.number < 5 and race.add(100 + entry.number))
    while race.running:
        member, entry = chance.choice(list(race.running.items()))
        if chance.random() < 0.1:
            desk.status_of(member, "checkpointed")
            desk.tell(member, runner.READY)
        elif len(entry.scores) == 3 or (entry.status == "stopping" and chance.random() < 0.5):
            desk.tell(member, runner.ENDED, len(entry.scores) == 3, 4, entry.parameters, None)
        else:
            desk.tell(member, runner.PASSED, len(entry.scores) + 1, entry.parameters)
    assert sorted(entry.number for entry in ends) == list(range(35))
    assert race.winner().parameters == min(entry.parameters for entry in race.entries)


@pytest.mark.parametrize(("workers", "aligned"), [(None, False), (2, False), (2, True)])
def test_a_stopped_process_keeps_its_state_and_a_survivor_is_retuned(mpi, workers, aligned):
    def program():
        app, seen = synchro.App({}), []

        def main(comm):
            def simulate(lane):
                seen.append([lane.number, 0])
                lane.report(1, 0 if comm.rank else lane.parameters)  # a late rank may find them retuned
                while lane.parameters != "enough":
                    if aligned:
                        seen[-1][1] += comm.allreduce(1)
                        lane.report(2, 0)
                return len(seen)

            compete(app, comm, simulate, aligned)
            return seen

        return app.run(main)

    def prepare(hub):
        race = hub.race = Race(hub, [2.0, 3.0, math.nan, 1.0], [1], keep=0.3)
        race.on_milestone(lambda entry: race.retune(entry, "enough"))

    with serving(mpi.folder, {}, prepare=prepare) as hub:
        job = mpi.run(program, workers, hub.env)
    assert [number for number, _ in job.values[0]] == [0, 1, 2, 3]
    assert not aligned or job.values[1] == job.values[0]
    assert [entry.status for entry in hub.race.entries] == ["finished", "stopped", "stopped", "finished"]
    assert [entry.result for entry in hub.race.entries] == [1, None, None, 4]
    assert not job.stderr


def test_a_predicate_stops_a_simulation_and_another_program_takes_over_from_a_killed_one(mpi):
    def program():
        app = synchro.App({"entry": -1}, synchro.predicates.summary(entry=max))

        def simulate(lane):
            app.report(entry=lane.number)
            while lane.parameters == "endless" or not Path("go").exists():
                pass
            lane.report(1, 7)

        app.run(lambda comm: compete(app, comm, simulate, aligned=False))

    def impatient(state, control):
        if (state["entry"] == 0).any():
            hub.race.stop(0)

    def prepare(hub):
        hub.race = Race(hub, ["endless", "short"])

    with serving(mpi.folder, {"entry": -1}, impatient, prepare, patience=1) as hub:
        doomed = mpi.start(program, None, hub.env | {"SYNCHRO_NAME": "doomed"})
        until(lambda: len(hub.race.entries) == 2)
        doomed.kill()
        (mpi.folder / "go").touch()
        mpi.run(program, None, hub.env | {"SYNCHRO_NAME": "heir"})
    assert Counter(entry.status for entry in hub.race.entries) == {"stopped": 1, "finished": 1}
    assert (hub.race.winner().member, hub.race.winner().score) == ("heir", 7)


def test_competing_without_a_hub_is_refused(mpi):
    def program():
        app = synchro.App({})
        app.run(lambda comm: compete(app, comm, print))

    assert "compete() needs a hub with a Race" in mpi.run(program, None, status="failure").stderr


def squaring():
    app = synchro.App({})

    def simulate(lane):
        while lane.parameters == "endless":
            time.sleep(0.005)
            lane.report(0, 0)
        lane.report(1, lane.parameters)
        return lane.parameters**2

    app.run(lambda comm: compete(app, comm, simulate))


def test_competing_under_a_hub_without_a_race_is_refused(mpi):
    with serving(mpi.folder, {}) as hub:
        assert "and this one has none" in mpi.run(squaring, None, hub.env, "failure").stderr


@pytest.mark.parametrize("again", [True, False])
def test_busy_and_idle_programs_enter_the_race_of_a_restarted_hub_or_fail_without_one(mpi, again):
    def racing(*candidates):
        return lambda hub: setattr(hub, "race", Race(hub, candidates, [1], keep=1))

    with serving(mpi.folder, {}, prepare=racing("endless"), patience=4) as hub:
        busy = mpi.start(squaring, 2 if again else None, hub.env)
        until(lambda: hub.race.running)
        idle = mpi.start(squaring, None, hub.env)
        until(lambda: hub.race._free)
    with serving(mpi.folder, {}, prepare=racing(3, 2, 4) if again else id) as hub:
        if not again:
            assert 'no longer serves "race"' in idle.finish("failure").stderr
            return
        assert (busy.finish().stderr, idle.finish().stderr) == ("", "")
    assert [(entry.score, entry.result) for entry in hub.race.entries] == [(3, 9), (2, 4), (4, 16)]
