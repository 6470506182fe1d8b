"""The notes by which a search skips full stretches never hide a gap."""

import math
import random

import pytest

from synchro.flow.planning import timeline
from synchro.flow.planning.timeline import Timeline


@pytest.mark.parametrize(("cores", "memory"), [(1, 0), (3, 0), (3, 8)])
def test_a_search_finds_what_one_without_notes_finds(monkeypatch, cores, memory):
    def starts():
        chance, line, found = random.Random(1), Timeline(cores, memory), []
        for _ in range(1500):
            seconds = chance.choice([0, *[chance.uniform(1, 20)] * 9])
            room = chance.randint(1, cores), chance.randint(0, memory)
            found.append(start := line.earliest(chance.uniform(0, 12_000) * chance.randint(0, 1), seconds, *room))
            line.book(start, start + seconds, *room)
        return found

    with_notes = starts()
    monkeypatch.setattr(timeline, "_BLOCK", math.inf)
    assert with_notes == starts()
