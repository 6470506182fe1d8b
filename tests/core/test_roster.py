"""Members that join, leave, fail and come back, and what a program may tell its hub when."""

import random
from collections import deque

import pytest

import synchro
from synchro import predicates
from synchro.core import roster
from synchro.core.events import SECOND, Confirmed, Depart, Join, Report, Signal
from synchro.core.roster import OpenSynchronizer
from synchro.core.synchronizer import Synchronizer
from synchro.core.upward import Outbox
from synchro.testing import Trial


class Story:
    """A hub whose members act one after another, and always confirm."""

    def __init__(self, fields, *attached, members=()):
        self.core, self.time = OpenSynchronizer(members, fields, attached), 0

    def _tell(self, event=None, after=10):
        core, self.time = self.core, self.time + after
        commands = core.handle(*filter(None, [event]), now=self.time)
        self.time += 10
        running = [Confirmed(member, self.time) for member in range(core.size) if member not in core.finished]
        commands += core.handle(*running, now=self.time)
        return [(each.name, each.data) for each in commands if isinstance(each, Signal)]

    def join(self, name):
        return self._tell(Join(self.core.enrol(name)))

    def report(self, name, **values):
        return self._tell(Report(self.core.enrol(name), self.time + 5, values))

    def end(self, name, failed=False):
        return self._tell(Depart(self.core.enrol(name), failed))

    def sleep(self, tenths):
        return [signal for _ in range(tenths) for signal in self._tell(after=SECOND // 10)]


@pytest.mark.parametrize("seed", range(100))
def test_consistent_states_are_those_that_existed_however_late_reports_arrive(seed):
    dice, seen, truth, values = random.Random(seed), [], [], {}

    def watch(state, control):
        held = {name: int(n) for name, n in zip(state.members, state["n"], strict=True) if n}
        if held != (seen[-1] if seen else {}):
            seen.append(held)

    core, links = OpenSynchronizer(["a"] * (seed % 2), {"n": 0}, [watch]), {}
    for time in range(10, 3000, 10):
        name = dice.choice("abcde"[: 1 + time // 300])
        action = dice.choices(["report", "confirm", "deliver", "leave"], [4, 2, 5, 0.3])[0]
        if name not in links:
            links[name] = deque()
            core.handle(Join(core.enrol(name)), now=time)
            if values.pop(name, None):
                truth.append(dict(values))
        elif action == "report":
            links[name].append(Report(core.enrol(name), time, {"n": time}))
            values[name] = time
            truth.append(dict(values))
        elif action == "confirm":
            links[name].append(Confirmed(core.enrol(name), time))
        elif action == "deliver":
            core.handle(*(links[name].popleft() for _ in range(dice.randint(0, len(links[name])))), now=time)
        else:
            core.handle(*links.pop(name), Depart(core.enrol(name), failed=dice.random() < 0.5), now=time)
        assert seen == truth[: len(seen)]
    for name, link in links.items():
        core.handle(*link, Depart(core.enrol(name)), now=3000)
    assert seen == truth


def test_an_expected_member_holds_back_a_condition_on_all():
    hub = Story({"ready": False}, predicates.all_of("ready", "go"), members=["a", "b"])
    assert hub.join("a") + hub.report("a", ready=True) + hub.join("b") == []
    assert hub.report("b", ready=True) == [("go", None)]


def test_a_quorum_may_wait_for_members_that_are_not_known_yet():
    hub = Story({"ready": False}, predicates.quorum("ready", "go", 2))
    assert hub.join("a") + hub.report("a", ready=True) + hub.join("b") == []
    assert hub.report("b", ready=True) == [("go", None)]


def test_there_is_no_termination_while_a_program_is_failed():
    hub = Story({"idle": False, "sent": 0, "received": 0}, predicates.terminated(), members=["a", "b"])
    assert hub.join("a") + hub.join("b") + hub.end("b", failed=True) + hub.report("a", idle=True) == []
    assert hub.join("b") == []
    assert hub.report("b", idle=True) == [("done", None)]


def test_member_failed_speaks_once_for_each_failure():
    hub = Story({}, predicates.member_failed("alarm"))
    assert hub.join("a") + hub.join("b") + hub.join("c") + hub.end("a") == []
    assert hub.end("b", failed=True) == [("alarm", ["b"])]
    assert hub.join("d") + hub.join("b") == []
    assert hub.end("b", failed=True) == [("alarm", ["b"])]
    assert hub.end("c", failed=True) == [("alarm", ["b", "c"])]


def test_stalled_counts_from_when_a_program_joined():
    hub = Story({"n": 0}, predicates.stalled(1))
    assert hub.join("a") + hub.sleep(7) + hub.join("b") == []
    assert hub.sleep(6) == [("stalled", ["a"])]
    assert hub.end("a") + hub.sleep(7) == [("stalled", ["b"])]


def test_names_are_checked_and_counted(monkeypatch):
    monkeypatch.setattr(roster, "MAX_MEMBERS", 2)
    core = OpenSynchronizer([], {}, regions={"ocean": ["east", "west"]})
    for name, error in [("", "printable"), ("a\nb", "printable"), ("ocean", "a region"), ("air", "at most 2 members")]:
        with pytest.raises(ValueError, match=error):
            core.enrol(name)
    with pytest.raises(ValueError, match='did you mean "east"'):
        core.resolve("eastt")
    assert core.resolve(["west", "ocean"]) == (0, 1)


def test_a_program_confirms_no_further_than_it_has_evaluated():
    core, outbox = Synchronizer(2, {"n": 0}, [synchro.predicate(lambda state, control: None)]), Outbox()
    core.handle(Confirmed(0, 50), Confirmed(1, 20), now=50)
    outbox.put("confirmation", 40)
    outbox.put("message")
    assert list(outbox.release([core], 50)) == [(core.evaluated, "message")]
    assert core.evaluated <= 20
    assert core.deadline <= 50  # it is going to ask the member that lags
    core.handle(Confirmed(1, 60), now=60)
    assert list(outbox.release([core], 60)) == [(40, "confirmation")]
    assert not outbox.waiting


def test_summary_reports_changes_of_what_was_reported():
    trial = Trial(2, {"load": 99, "best": 0.0}, predicates.summary(load=sum, best=min))
    trial.report(0, load=1)
    trial.report(1, load=2, best=5.0)
    trial.report(0, best=6.0)
    assert trial.upward == [{"load": 1}, {"load": 3, "best": 5.0}]


def test_a_trial_takes_signals_from_above():
    @synchro.on_signal("work")
    def to_one(data, control):
        control.signal("job", data + 1, to=1)

    trial = Trial(2, {}, to_one)
    assert trial.signal("work", 1) == [Signal("job", 2, (1,))]
    assert trial.signal("stop", "now") == [Signal("stop", "now", (0, 1))]
