"""For the hub: gives every program the least value of all."""

import math

from synchro.predicates import best_value

state = {"best": math.inf}
share = best_value("best", signal="bound")
