"""What programs and checkpoints compare of a problem or a function that has no fingerprint."""

import os
import subprocess
import sys

import pytest

from synchro.balance import surroundings as module
from synchro.balance.digests import difference
from synchro.balance.surroundings import surroundings
from synchro.search import checkpoint_file
from synchro.search.identity import identified
from synchro.storage import StorageError

HEAD = """
import argparse, collections, dataclasses, enum, fractions, functools, logging, os, pathlib, random, sys, threading
import types
import numpy as np
from synchro.search import Problem

class Box:
    def __init__(self, **held):
        vars(self).update(held)

class Tree(Problem):
    root = value = branch = lambda self, *node: None
    def __init__(self, **held):
        vars(self).update(held)
    def bound(self, node):
        return 0
"""
HOMES = {
    "text": "GENE = 'ACGT' * N\ndef f(x): return GENE[x]",
    "closure": "f = (lambda scale: lambda x: scale * x)(N)",
    "default": "f = lambda x, scale=N: scale * x",
    "keyword default": "f = lambda x, *, scale=N: scale * x",
    "constant": "f = eval(f'lambda x: {N} * x')",
    "operator": "f = [0, lambda x: x + 2, lambda x: x * 2][N]",
    "builtin": "f = [0, min, max][N]",
    "ufunc": "g = [0, np.sin, np.cos][N]\nf = lambda x: g(x)",
    "partial": "f = functools.partial(pow, exp=N)",
    "cached callee": "W = np.arange(3) * N\ng = functools.cache(lambda i: W[i])\nf = lambda x: sum(g(i) for i in x)",
    "array, not contiguous": "W = np.eye(300)\nW[299, 298] = N\nW = W.T[::2]\nf = lambda x: W",
    "array of objects": "W = np.array([Box(n=N)])\nf = lambda x: W",
    "method": "f = type('C', (Box,), {'f': lambda self, x: self.n})(n=N).f",
    "callable": "f = type('C', (Box,), {'__call__': lambda self, x: self.n})(n=N)",
    "property": "f = type('C', (), {'p': property(lambda self: N), '__call__': lambda self, x: self.p})()",
    "constructor": "class C:\n    def __init__(self): self.n = N\nf = lambda x: C().n",
    "slots": "class C: __slots__ = ['n']\nc = C()\nc.n = N\nf = lambda x: c.n",
    "deep attribute": "box = Box(a=Box(b=Box(c=Box(d=Box(e=[Box(n=N)])))))\nf = lambda x: box",
    "long chain": "box = Box(n=N)\nfor _ in range(5000): box = Box(next=box)\nf = lambda x: box",
    "cycle": "a = [Box(n=0), Box(n=N)]\na[0].to, a[1].to = {a[1]}, {a[0]}\nf = lambda x: a",
    "links alone": "a = [Box(), Box(), Box()]\na[0].to = a[N]\nf = lambda x: a",
    "library objects": "d = collections.defaultdict(list, a=collections.deque([fractions.Fraction(N, 3)]))\nf = d.get",
    "named tuple": "row = collections.namedtuple('Row', 'n')(N)\nf = lambda x: row",
    "enum": "mode = enum.Enum('Mode', 'A B')(N)\nf = lambda x: mode",
    "path": "file = pathlib.Path(f'case{N}')\nf = lambda x: file.read_text()",
    "pattern": "import re\npattern = re.compile('a' * N)\nf = lambda x: pattern.match(x)",
    "compiled": "import numba\nf = numba.njit(lambda x: N * x)",
    "made class": "class C:\n    def __call__(self, x): return N\nf = type('D', (C, Tree), {})()",
    "option": "options = argparse.Namespace(n=N)\nf = lambda x: options.n",
    "command line": "sys.argv[1:] = [str(N)]\nf = lambda x: sys.argv[1]",
    "module": "settings = types.ModuleType('settings')\nsettings.n = N\nf = lambda x: settings.n",
    "beside a lock": "boxes = [Box(lock=threading.Lock(), file=sys.stderr, n=N)]\nf = lambda x: boxes",
}
ALIKE = """
@dataclasses.dataclass(eq=False)
class City:
    place: tuple
    near: set

names = {f"city {n}" for n in range(30)}
cities = {name: City((name, 1), set()) for name in names}
for city in cities.values():
    city.near.update(cities.values())
roads = {frozenset({name, "home"}): 1 for name in names}
options = argparse.Namespace(scale=2, workers=os.getpid())
UNUSED, log, dice = os.getpid(), logging.getLogger(str(os.getpid())), (random.Random(), np.random.default_rng())

def f(x):
    return cities, roads, options.scale, log, dice, os.environ, x in {"a", "b", "c"}
"""


@pytest.fixture(autouse=True)
def _afresh(monkeypatch):
    monkeypatch.setattr(module, "_scratch", set())
    monkeypatch.setattr(sys, "argv", ["script"])


def script(text, **given):
    exec(HEAD + text, names := {"__name__": "script", **given})
    return names


def marks_of(function):
    with surroundings(function) as marks:
        return marks


def terms_of(problem):
    with identified(problem, problem) as marks:
        return marks


@pytest.mark.parametrize("home", HOMES)
def test_an_instance_is_found_wherever_it_lives(home):
    functions, problems = [], []
    for n in (1, 1, 2):
        names = script(HOMES[home], N=n)
        functions.append(marks_of(names["f"]))
        problems.append(terms_of(names["Tree"](cost=names["f"])))
    for first, same, other in (functions, problems):
        assert difference(first, same) is None and difference(first, other)


def test_processes_agree_whatever_their_hashes_addresses_and_unused_data():
    code = f"{HEAD}{ALIKE}from synchro.balance.surroundings import *\nwith surroundings(f) as marks: print(marks)"
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    )
    assert first == second and "variable cities in __main__" in first


def test_later_calls_are_compared_too_but_for_the_caches_that_the_work_has_filled():
    text = "model = Box(scale=1, seen={})\ndef f(x): return use(model, x)\n"
    text += "def use(model, x): return model.seen.setdefault(x, x) * model.scale"
    idle, busy = script(text), script(text)
    untouched = marks_of(idle["f"])
    with surroundings(busy["f"]):
        busy["f"](7)
    busy["f"](8)
    assert difference(untouched, marks_of(busy["f"])) is None
    busy["model"].scale = 2
    assert difference(untouched, marks_of(busy["f"])) == "attribute scale of variable model in script"


@pytest.mark.parametrize(
    "text",
    [
        "def f(x, seen=set(), n=N): seen.add(x)",
        "f = functools.partial(lambda seen, n, x: seen.add(x), set(), N)",
        "f = type('C', (Box,), {'f': lambda self, x: self.seen.add(x)})(seen=set(), n=N).f",
    ],
)
def test_a_cache_hides_nothing_beside_it(text):
    with surroundings(used := script(text, N=1)["f"]):
        used(7)
    assert difference(marks_of(used), marks_of(script(text, N=1)["f"])) is None
    assert difference(marks_of(used), marks_of(script(text, N=2)["f"]))


def test_a_checkpoint_is_refused_for_other_data_anywhere_but_not_for_mended_code(tmp_path):
    def terms(cost, **given):
        return terms_of(script(f"Tree.value = lambda self, node: {cost}", **given)["Tree"]())

    checkpoint_file.write(path := tmp_path / "saved", checkpoint_file.Header(terms("N", N=1), None, 0, 5), [])
    assert checkpoint_file.read(path, terms("N + NOUGHT", N=1, NOUGHT=0))[0].nodes == 5
    with pytest.raises(StorageError, match="the reachable variable N in script differs"):
        checkpoint_file.read(path, terms("N", N=2))


def test_a_checkpoint_that_is_refused_for_a_harmless_difference_says_how_to_resume_it(tmp_path):
    tree, path = script("")["Tree"], tmp_path / "saved"
    checkpoint_file.write(path, checkpoint_file.Header(terms_of(tree(began=1)), None, 0, 5), [])
    with pytest.raises(StorageError, match="the attribute began differs") as refusal:
        checkpoint_file.read(path, terms_of(tree(began=2)))
    with pytest.raises(StorageError, match="another problem"):
        checkpoint_file.read(path, terms_of(tree(fingerprint=lambda: "another")))
    token = str(refusal.value).split('"')[1]
    assert checkpoint_file.read(path, terms_of(tree(began=2, fingerprint=lambda: token)))[0].nodes == 5
