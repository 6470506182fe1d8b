"""The exploration of markings, against published figures and against the plain firing rule."""

import random

import pytest

from synchro.flow.check import check_file, check_net
from synchro.flow.check.exploration import explore
from synchro.flow.check.partial import feedable
from synchro.flow.formats.structure import structure
from synchro.flow.net import Net, Transition


def test_published_nets(answers):
    columns = {
        "places": "places",
        "transitions": "transitions",
        "arcs": "arcs",
        "markings": "reachable_markings",
        "edges": "reachability_edges",
        "most_tokens": "max_tokens_in_place",
    }
    for path, row in answers("pnml").items():
        report = check_file(path)
        found = {column: str(getattr(report, name)) for name, column in columns.items()}
        found["deadlock"], found["sound"] = ("yes" if it else "no" for it in (report.dead_markings, report.sound))
        if report.bounded is False:
            found["reachable_markings"] = "unbounded"
        assert {key: found[key] for key in found if row[key]} == {key: row[key] for key in found if row[key]}, path
        assert (report.sound is not None) == (row["workflow_net"] == "yes") or not row["workflow_net"]


def net_of(tokens, ends="", **transitions):
    """Each transition is written "takes>gives", with a letter for each token."""
    net = Net(places={place: [None] * tokens.count(place) for place in tokens}, ends=set(ends))
    for name, text in transitions.items():
        takes, gives = text.split(">")
        net.add(Transition(name, takes, {"done": gives}))
    return net


@pytest.mark.parametrize(
    ("net", "problem"),
    [
        (
            net_of("i", "o", left="i>a", right="i>b", join="ab>o"),
            'dead end (one of 2): nothing can fire with tokens in "a"',
        ),
        (net_of("i", "o", split="i>ab", left="a>o", right="b>o"), "the workflow can end more than once"),
        (net_of("i", "o", good="i>o", bad="i>a", spin="a>a", out="aa>o"), "endless loop: the net can never stop with"),
        (net_of("a", make="a>b", again="b>ac"), 'unbounded: tokens pile up in "c" by repeating'),
        (net_of("a" * 1000, grow="aa>aaa"), 'unbounded: tokens pile up in "a"'),
        (net_of("a", source=">a"), 'unbounded: tokens pile up in "a"'),
    ],
)
def test_problems(net, problem):
    assert check_net(net).problems[0].startswith(problem)


def successors(net, marking):
    enabled = [
        move
        for move in net.moves
        if all(marking[p] >= n for p, n in move.takes.items()) and not any(marking[p] for p in move.unless)
    ]
    return [(move, fire(move, marking)) for move in [move for move in enabled if not move.last] or enabled]


def fire(move, marking):
    return tuple(
        (0 if p in move.resets else n - move.takes.get(p, 0)) + move.gives.get(p, 0) for p, n in enumerate(marking)
    )


def random_net(chance):
    places = [str(n) for n in range(chance.choice([3, 5, 70]))]
    used = chance.sample(places, min(6, len(places)))
    net = Net(places={place: [None] * chance.choice([0, 0, 1, 1, 2, 17]) for place in places})
    for number in range(chance.randint(1, 7)):
        takes, gives = (chance.choices(used, k=chance.choice([0, 1, 1, 1, 2, 3])) for _ in range(2))
        rare = {kind: chance.sample(used, chance.random() < 0.15) for kind in ("unless", "resets", "reads")}
        net.add(Transition(str(number), takes, {"done": gives}, last=chance.random() < 0.1, **rare))
    return structure(net)


def test_random_nets_against_the_firing_rule():
    chance, limit, outcomes = random.Random(5), 300, set()
    for _ in range(150):
        net = random_net(chance)
        seen, edges, dead, fired = {tuple(net.tokens)}, 0, 0, set()
        for marking in (pending := list(seen)):
            steps = successors(net, marking)
            edges, dead = edges + len(steps), dead + (not steps)
            fired |= {net.moves.index(move) for move, _ in steps}
            pending += {after for _, after in steps} - seen
            seen |= {after for _, after in steps}
            if len(seen) > limit:
                break
        space = explore(net, limit, must_end=True)
        outcomes.add((space.complete, space.pump is not None))
        assert fired <= feedable(net)
        assert space.complete == (len(seen) <= limit)
        if space.complete:
            assert (space.markings, space.edges, space.dead, space.fired) == (len(seen), edges, dead, fired)
        if space.dead_end:
            marking = tuple(net.tokens)
            for move in space.dead_end.path:
                marking = {each.name: after for each, after in successors(net, marking)}[move.name]
            assert not successors(net, marking)
    assert len(outcomes) == 3


def test_growth_that_an_inhibitor_stops_is_not_unbounded():
    net = net_of("a" + "f" * 40, count="af>ab")
    net.add(Transition("once", "a", {"done": "ac"}, unless="c"))
    assert check_net(net).markings == 82


def test_a_dead_end_is_found_among_too_many_markings():
    net = Net(ends={"done"})
    for n in range(200):
        net.places[f"ready {n}"] = [None]
        net.add(Transition(f"task {n}", [f"ready {n}"], {"done": ["finished"]}))
    net.add(Transition("join", ["finished"] * 201, {"done": ["done"]}))
    report = check_net(net)
    assert (report.markings, report.bounded) == (None, None)
    assert report.notes == ["the markings were not all visited: they are more than the limit of 5,000,000"]
    assert report.problems[0].startswith('dead end: nothing can fire with tokens in "finished", after 188 steps')


def test_a_dag_of_thousands_of_parallel_tasks(write):
    report = check_file(write({"x.dag": "".join(f"JOB n{n} a.sub NOOP\n" for n in range(3000))}))
    assert (report.tasks, report.markings, report.problems) == (3000, None, [])
