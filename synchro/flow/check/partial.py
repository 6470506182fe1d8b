"""What can be said of a net whose markings are too many to visit."""

import random

from synchro.flow.check.exploration import Witness
from synchro.flow.formats.structure import Move, Structure

WALK_WORK = 500_000
"""The arcs that the random runs may look at, all together."""


def _takers(net: Structure) -> list[list[int]]:
    takers: list[list[int]] = [[] for _ in net.places]
    for number, move in enumerate(net.moves):
        for place in move.takes:
            takers[place].append(number)
    return takers


def feedable(net: Structure) -> set[int]:
    """The moves whose every input can get a token somehow. No other can ever fire."""
    takers, missing = _takers(net), [len(move.takes) for move in net.moves]
    found = {number for number, count in enumerate(missing) if not count}
    pending = [place for place, count in enumerate(net.tokens) if count]
    pending += [place for number in found for place in net.moves[number].gives]
    marked: set[int] = set()
    while pending:
        if (place := pending.pop()) not in marked:
            marked.add(place)
            for number in takers[place]:
                missing[number] -= 1
                if not missing[number]:
                    found.add(number)
                    pending += net.moves[number].gives
    return found


def random_dead_end(net: Structure) -> Witness | None:
    """Plays the net at random. A dead end that this finds is real; that it finds none proves nothing."""
    watchers, choose, work = _takers(net), random.Random(0), 0
    for number, move in enumerate(net.moves):
        for place in move.unless:
            watchers[place].append(number)
    while work < WALK_WORK:
        tokens, path = list(net.tokens), list[Move]()
        # Every enabled move is among the candidates, of which the ones that go last are kept apart.
        candidates = [[n for n, move in enumerate(net.moves) if move.last == last] for last in (False, True)]
        listed = set(range(len(net.moves)))
        work += 1 + len(tokens) + len(listed)
        while work < WALK_WORK and (pool := candidates[0] or candidates[1]):
            index = choose.randrange(len(pool))
            move = net.moves[pool[index]]
            work += 1 + len(move.takes)
            if any(tokens[p] < n for p, n in move.takes.items()) or any(tokens[p] for p in move.unless):
                pool[index], pool[-1] = pool[-1], pool[index]
                listed.remove(pool.pop())
                continue
            path.append(move)
            for place, count in move.takes.items():
                tokens[place] -= count
            for place in move.resets:
                tokens[place] = 0
            for place, count in move.gives.items():
                tokens[place] += count
            for place in (*move.takes, *move.resets, *move.gives):
                work += len(watchers[place])
                for number in watchers[place]:
                    if number not in listed:
                        listed.add(number)
                        candidates[net.moves[number].last].append(number)
        marking = {place: count for place, count in enumerate(tokens) if count}
        if not listed and marking.keys() - net.ends and net.failures.isdisjoint(marking):
            return Witness(marking, path)
    return None
