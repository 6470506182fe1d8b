"""A net without its colours and actions: the place/transition net that analysis and export see."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from synchro.flow.net import Net


class Move(NamedTuple):
    """One route of a transition. Places go by their numbers, each with its weight."""

    name: str
    transition: str
    takes: dict[int, int]
    gives: dict[int, int]
    unless: list[int]
    resets: list[int]
    last: bool


@dataclass
class Structure:
    name: str
    places: list[str]
    tokens: list[int]
    moves: list[Move]
    ends: set[int]
    failures: set[int]


def structure(net: Net) -> Structure:
    """A place that is read is taken from and given back. Events, which come from outside the net, are left out."""
    number = {place: index for index, place in enumerate(net.places)}

    def weights(places: list[str]) -> dict[int, int]:
        found = dict.fromkeys(map(number.__getitem__, places), 1)
        return found if len(found) == len(places) else Counter(map(number.__getitem__, places))

    moves = []
    for name, each in net.transitions.items():
        reads = [place for place in dict.fromkeys(each.reads) if place not in each.takes]
        takes = weights([*each.takes, *reads])
        kept = [place for place in reads if place not in each.resets]
        unless, resets = [number[place] for place in each.unless], [number[place] for place in each.resets]
        for label, places in each.routes.items():
            title = name if len(each.routes) == 1 else f"{name} [{label}]"
            moves.append(Move(title, name, takes, weights([*places, *kept]), unless, resets, each.last))
    ends, failures = ({number[place] for place in places if place in number} for places in (net.ends, net.failures))
    return Structure(net.name, list(net.places), [len(tokens) for tokens in net.places.values()], moves, ends, failures)
