"""A predicate module. It knows the names of two fields, and nothing else about the program."""

import math

import synchro

STANDARD_ERROR = 2e-4
LEAST_OF_EACH = 100


# Each member's two counts come from one report, so any mixture of reports is a fair sample.
@synchro.predicate(on="observed", once=True)
def accurate(state, control):
    """Sends "enough", with the share of hits, when all samples together fix that share well enough."""
    counted = state.has("hits") & state.has("samples")
    hits, samples = int(state["hits"][counted].sum()), int(state["samples"][counted].sum())
    if min(hits, samples - hits) < LEAST_OF_EACH:  # with fewer, the error cannot be estimated
        return
    share = hits / samples
    if math.sqrt(share * (1 - share) / samples) < STANDARD_ERROR:
        control.signal("enough", share)
