"""The pure rules of a case, against a plain reading of what a transition's fields mean."""

import random
from collections import Counter
from pathlib import Path

import pytest

from synchro.flow.net import Net, Transition
from synchro.flow.state import State
from synchro.storage import encode


def random_net(chance):
    places = [f"p{number}" for number in range(6)]
    net = Net(places={place: [None] * chance.choice([0, 0, 1, 2]) for place in places})
    names = [f"t{number}" for number in range(7)]

    def some(among, *counts):
        return chance.choices(among, k=chance.choice(counts))

    for name in names:
        arcs = {"reads": some(places, 0, 0, 1, 3), "unless": some(places, 0, 0, 1), "resets": some(places, 0, 0, 0, 1)}
        more = {"cancels": some(names, 0, 0, 0, 2), "last": chance.random() < 0.15}
        net.add(Transition(name, some(places, 1, 1, 2, 3), {"done": some(places, 0, 1, 2, 3)}, **arcs, **more))
    return net


def plainly_enabled(net, case):
    def may(each):
        return (
            each.name not in case.firings
            and all(len(case.marking.get(place, ())) >= weight for place, weight in Counter(each.takes).items())
            and all(case.marking.get(place) for place in each.reads)
            and not any(case.marking.get(place) for place in each.unless)
            and not any(each.name in net.transitions[other].cancels for other in case.firings)
        )

    enabled = [each for each in net.transitions.values() if may(each)]
    return [each for each in enabled if not each.last] or ([] if case.firings else enabled)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_enabled_fires_and_a_replay_has_the_same_state(seed):
    chance, fired = random.Random(seed), 0
    for _ in range(150):
        net, state = random_net(chance), State(Path("run"))
        state.commit("open", None, "", 0, {place: list(tokens) for place, tokens in net.places.items()})
        (case := state.cases[0]).bind(net)
        for step in range(60):
            if case.firings and chance.random() < 0.4:
                each = net.transitions[chance.choice(sorted(case.firings))]
                if chance.random() < 0.2:
                    state.commit("undo", 0, each.name)
                else:
                    state.commit("end", 0, each.name, each.resets, each.routes["done"], step)
                continue
            expected, chosen = plainly_enabled(net, case), case.next()
            assert chosen in expected if expected else chosen is None
            if chosen:
                fired += 1
                state.commit("begin", 0, chosen.name, chosen.takes)
                (firing := case.firings[chosen.name]).transition = chosen
                if chosen.cancels:
                    case.cancellers[firing] = frozenset(chosen.cancels)
        (again := State(Path("run"))).replay([encode(state.records)])
        assert again.cases[0].marking == case.marking
        assert {name: each.taken for name, each in again.cases[0].firings.items()} == {
            name: each.taken for name, each in case.firings.items()
        }
    assert fired > 300


def test_tokens_leave_oldest_first_and_come_back_in_their_order():
    state = State(Path("run"))
    state.commit("open", None, "", 0, {"p": [1, 2, 3]})
    state.commit("begin", 0, "t", ["p", "p"])
    assert (state.cases[0].firings["t"].taken, state.cases[0].marking) == ([1, 2], {"p": [3]})
    state.commit("undo", 0, "t")
    assert state.cases[0].marking == {"p": [1, 2, 3]}
