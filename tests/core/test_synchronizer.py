import numpy as np
import pytest

import synchro
from synchro.core.events import (
    SECOND,
    Ask,
    Confirmed,
    Handled,
    Leave,
    Notice,
    Remind,
    Report,
    Signal,
    Silent,
    Step,
)
from synchro.core.synchronizer import Synchronizer


def collect(seen, field="x", **terms):
    return synchro.predicate(**terms)(lambda state, control: seen.append(state[field].tolist()))


def signals(commands):
    return [command for command in commands if isinstance(command, Signal)]


def all_idle(state, control):
    if not state["busy"].any():
        control.signal("stop")


def test_a_consistent_state_waits_for_the_quiet_member():
    sync = Synchronizer(members=2, fields={"busy": True}, predicates=[all_idle])
    assert sync.handle(Report(member=0, time=10, values={"busy": False})) == [Ask((1,))]
    assert sync.handle(Report(member=1, time=12, values={"busy": False})) == [Ask((0,))]
    assert sync.handle(Confirmed(member=0, time=13)) == [Signal("stop", to=(0, 1))]


def test_an_observed_state_may_never_have_existed_but_a_consistent_one_did():
    observed, consistent = [], []
    sync = Synchronizer(2, {"x": 1}, [collect(observed, on="observed"), collect(consistent)])
    for event in [
        Report(0, 10, {"x": 0}),
        Report(1, 30, {"x": 0}),
        Report(0, 20, {"x": 1}),
        Confirmed(0, 40),
    ]:
        sync.handle(event)
    assert observed == [[0, 1], [0, 0], [1, 0]]
    assert consistent == [[0, 1], [1, 1], [1, 0]]


def test_equal_stamps_have_no_order():
    seen = []
    sync = Synchronizer(2, {"x": 0}, [collect(seen)])
    sync.handle(Report(0, 10, {"x": 1}), Report(1, 10, {"x": 1}))
    assert seen == [[1, 1]]
    assert sync.statistics()["missed"] == 1


def test_a_step_state_never_mixes_steps_and_outlives_a_member():
    seen = []
    sync = Synchronizer(2, {"x": 0}, [collect(seen, on="step")])
    for step in (1, 2, 3):
        sync.handle(Report(0, 10 * step, {"x": step}), Step(0, 10 * step + 1))
    assert seen == []
    sync.handle(Report(1, 50, {"x": -1}), Step(1, 51), Report(1, 52, {"x": -2}))
    assert seen == [[1, -1]]
    sync.handle(Leave(1, 53))
    sync.handle(Leave(0, 54))
    assert seen == [[1, -1], [2, -2], [3, -2]]


def test_a_region_sees_and_signals_its_own_members_without_the_others():
    @synchro.predicate(region="ocean")
    def hottest(state, control):
        control.signal("hot", state.argmax("x"))

    sync = Synchronizer(4, {"x": 0}, [hottest], {"ocean": [3, 1]})
    assert sync.handle(Report(0, 5, {"x": 9})) == []
    assert sync.handle(Report(3, 10, {"x": 2})) == [Ask((1,))]
    assert sync.handle(Confirmed(1, 11)) == [Signal("hot", 3, (1, 3))]


@pytest.mark.parametrize(("terms", "repeat", "expected"), [({}, False, 2), ({}, True, 4), ({"once": True}, True, 1)])
def test_a_condition_that_stays_true_signals_once(terms, repeat, expected):
    @synchro.predicate(on="observed", **terms)
    def positive(state, control):
        if state["x"][0] > 0:
            control.signal("up", repeat=repeat)

    sync = Synchronizer(1, {"x": 0}, [positive])
    assert len(sync.handle(*(Report(0, time, {"x": x}) for time, x in enumerate([1, 2, 3, 0, 1])))) == expected


def test_kept_states_never_change_and_cannot_be_changed():
    kept = []
    sync = Synchronizer(1, {"x": 0, "v": np.zeros(2), "o": None}, [lambda state, control: kept.append(state)])
    sync.handle(Report(0, 1, {"x": 1, "v": [1, 2]}), Report(0, 2, {"o": (1, 2)}), Report(0, 3, {"v": [3, 4]}))
    assert [state["v"].tolist() for state in kept] == [[[1, 2]], [[1, 2]], [[3, 4]]]
    assert [state["o"][0] for state in kept] == [None, (1, 2), (1, 2)]
    assert [bool(state.has("o")[0]) for state in kept] == [False, True, True]
    for field in "xvo":
        with pytest.raises(ValueError, match="read-only"):
            kept[0][field][0] = 5


def test_a_finished_member_keeps_its_values():
    kept = []
    sync = Synchronizer(2, {"x": 0}, [lambda state, control: kept.append(state)])
    sync.handle(Report(0, 1, {"x": 7}), Leave(0, 2), Confirmed(1, 3))
    state = kept[-1]
    assert (state["x"].tolist(), state.members[state.finished], state.members[state.reported]) == (
        [7, 0],
        (0,),
        (0,),
    )


def test_latest_skips_to_the_newest_state():
    seen = []
    sync = Synchronizer(1, {"x": 0}, [collect(seen, latest=True)])
    sync.handle(*(Report(0, x, {"x": x}) for x in range(1, 6)))
    assert seen == [[5]]


@pytest.mark.parametrize("kind", ["observed", "consistent"])
def test_settle_skips_states_until_the_signal_is_handled_then_looks_again(kind):
    seen = []

    @synchro.predicate(on=kind, settle=True)
    def shed(state, control):
        seen.append(state["x"].item())
        if state["x"].item() > 5:
            control.signal("shed")

    sync = Synchronizer(1, {"x": 0}, [shed])
    [signal] = sync.handle(Report(0, 1, {"x": 9}))
    assert sync.handle(Report(0, 2, {"x": 10}), Report(0, 3, {"x": 7})) == []
    [signal] = sync.handle(Handled(0, 4, signal.number))
    assert sync.handle(Handled(0, 5, signal.number)) == []
    assert seen == [9, 7]


def test_a_timer_calls_and_signals_again():
    nag = synchro.predicate(on="observed", every=1)(lambda state, control: control.signal("nag"))
    sync = Synchronizer(1, {"x": 0}, [nag])
    assert sync.deadline == SECOND
    assert [len(sync.handle(now=now * SECOND // 2)) for now in (1, 2, 3, 9)] == [0, 1, 0, 1]
    assert sync.deadline == 5 * SECOND


def test_using_renames_and_each_attachment_has_its_own_memory():
    @synchro.predicate(on="observed")
    def count(state, control):
        control.memory["calls"] = control.memory.get("calls", 0) + 1
        control.signal("calls", (control.memory["calls"], state["x"].item()))

    left = count.using(region=[0], fields={"x": "a"}, signals={"calls": "left"})
    sync = Synchronizer(2, {"a": 0, "b": 0}, [left, count.using(region=[1], x="b")])
    assert sync.handle(Report(0, 1, {"a": 4}), Report(1, 2, {"b": 5})) == [
        Signal("left", (1, 4), (0,)),
        Signal("calls", (1, 5), (1,)),
    ]


def test_a_silent_member_is_reminded_named_and_cleared():
    sync = Synchronizer(2, {"busy": True}, [all_idle])
    commands = sync.handle(Report(0, 10, {"busy": False}), now=10)
    while sync.now < 6 * SECOND:
        commands += sync.handle(now=sync.deadline)
    assert commands[:2] == [Ask((1,)), Remind((1,))]
    assert Silent((1,)) in commands
    [notice] = [command for command in commands if isinstance(command, Notice)]
    assert "rank 1" in notice.text
    assert sync.handle(Confirmed(1, sync.now, asked=10, answered=sync.now)) == [Silent(())]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda state, control: state["residul"], 'did you mean "residual"'),
        (lambda state, control: control.signal("s", to="ocaen"), 'did you mean "ocean"'),
        (lambda state, control: control.signal("s", to=2), "no member 2"),
        (lambda state, control: control.signal("s", to=state.reported), "mask"),
        (lambda state, control: control.signal("s", object()), "would not come back"),
    ],
)
def test_mistakes_in_a_predicate_are_named(act, message):
    sync = Synchronizer(2, {"residual": 0.0}, [synchro.predicate(on="observed")(act)], {"ocean": [0]})
    with pytest.raises((TypeError, ValueError), match=message):
        sync.handle(Report(0, 1, {"residual": 1.0}))


def test_a_watched_nan_that_stays_nan_has_not_changed():
    seen = []
    watcher = synchro.predicate(on="observed", watch=lambda changes: changes["x"][changes.size :])
    sync = Synchronizer(1, {"x": 0.0}, [watcher(lambda state, control: seen.append(str(control.watched)))])
    sync.handle(*(Report(0, time, {"x": x}) for time, x in enumerate([1.0, np.nan, np.nan])))
    sync.handle(Report(0, 5, {"x": np.nan}), Report(0, 6, {"x": 2.0}))
    assert seen == ["1.0", "nan", "2.0"]


def test_a_number_too_large_for_an_array_field_is_refused():
    sync = Synchronizer(1, {"v": np.zeros(1, np.float32)})
    with pytest.raises(ValueError, match='field "v"'):
        sync.handle(Report(0, 1, {"v": [1e300]}))
