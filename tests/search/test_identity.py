"""What programs compare of a problem that has no fingerprint."""

import functools
from os import environ

import numpy as np

from synchro.search.identity import Identity
from synchro.search.problem import Problem


class Settings(dict):
    __getattr__ = dict.__getitem__


WEIGHTS, SETTINGS, NAME, UNUSED = np.arange(3), Settings(scale=2), "east", 7


@functools.cache
def weight(index):
    return WEIGHTS[index]


def test_the_data_that_methods_reach_is_compared_once_and_stays_out_of_checkpoints():
    class Spread(Problem):
        limit = 4

        def __init__(self):
            self.settings = SETTINGS

        def root(self):
            return 0

        def bound(self, node):
            return -SETTINGS.scale

        @staticmethod
        def value(node):
            return sum(weight(index) for index in range(node))

        def branch(self, node):
            return [] if environ.get(NAME) else [node + 1]

    first, second = (Identity(problem := Spread(), problem, across=True) for _ in range(2))
    assert first.outside.keys() == {"attribute limit", "variable WEIGHTS", "variable SETTINGS"}
    assert not second.outside and first.marks == second.marks == Identity(problem, problem, across=False).marks
