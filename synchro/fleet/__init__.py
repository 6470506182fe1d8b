"""Live steering of programs: a hub whose predicates start, stop and move them, and races between simulations."""

from synchro.fleet.fleet import Fleet
from synchro.fleet.policies import migration, reinforcement
from synchro.fleet.program import FleetError, Place, Program
from synchro.fleet.race import Entry, Race
from synchro.fleet.runner import Lane, compete

__all__ = ["Entry", "Fleet", "FleetError", "Lane", "Place", "Program", "Race", "compete", "migration", "reinforcement"]
