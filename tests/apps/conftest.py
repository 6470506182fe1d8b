import pytest

from synchro.core import codec
from synchro.search import solve


@pytest.fixture
def search():
    """Solves a problem in this process. Every node passes through the codec, as if it had moved."""

    def run(problem, nodes=None):
        branch = problem.branch
        problem.branch = lambda node: [codec.decode(codec.encode(child)) for child in branch(node)]
        return solve(problem, strategy=problem.strategy, node_limit=nodes)

    return run
