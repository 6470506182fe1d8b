"""Which programs hold the cores of each resource."""

import math
import os
from collections.abc import Iterable, Mapping

from synchro.core.errors import suggest
from synchro.fleet.program import FleetError, Place, Program
from synchro.flow.planning.resources import Resource, read_resources
from synchro.launchers import mpiexec

Resources = Mapping[str, int] | Iterable[Resource] | str | os.PathLike[str] | None


class Room:
    """A program's synchronizer mostly sleeps, so only its workers count; unless the launcher packs whole jobs."""

    def __init__(self, resources: Resources) -> None:
        if resources is None:
            resources = {"local": mpiexec.cores()}
        if isinstance(resources, str | os.PathLike):
            resources = read_resources(os.fspath(resources))
        elif isinstance(resources, Mapping):
            resources = [Resource(name, cores=cores) for name, cores in resources.items()]
        listed = list(resources) if isinstance(resources, Iterable) else []
        if not listed or not all(isinstance(each, Resource) for each in listed):
            raise FleetError(
                'resources are cores by name, as in {"a": 2, "b": 4}, a resources file, or Resource objects'
            )
        self.resources = {each.name: each for each in listed}
        if len(self.resources) < len(listed):
            raise FleetError("two resources have the same name")
        for each in listed:
            if each.cores is not None and not (isinstance(each.cores, int) and each.cores > 0):
                raise FleetError(f'the resource "{each.name}" has {each.cores!r} cores; give a whole number, 1 or more')
        self._held: dict[str, dict[Program, int]] = {name: {} for name in self.resources}

    def known(self, name: str) -> Resource:
        if name not in self.resources:
            raise FleetError(f'there is no resource "{name}"{suggest(name, self.resources)}')
        return self.resources[name]

    def check(self, program: Program, name: str | None, workers: int) -> None:
        """Refuses what would wait for ever."""
        places = [Place(each, workers) for each in ([name] if name else self.resources)]
        best = max(places, key=lambda place: self._size(place.resource) - self.needs(program, place))
        if (needed := self.needs(program, best)) > (most := self._size(best.resource)):
            where = f'the resource "{name}"' if name else "the largest resource"
            why = ", with its synchronizer's" * (needed > workers * program.cores)
            raise FleetError(f"{program.name} needs {needed} cores{why}, and {where} has {most}")

    def _size(self, name: str) -> float:
        return self.known(name).cores or math.inf

    def needs(self, program: Program, place: Place) -> int:
        packed = self.known(place.resource).launcher.partition(":")[0].strip().lower() in ("pilot", "steps")
        return (place.workers + (packed and program.mpi)) * program.cores

    def most_workers(self, program: Program, name: str) -> float:
        """That it could have there now."""
        spare = self.free(name, program) - self.needs(program, Place(name, 0))
        return spare if spare == math.inf else max(0, spare // program.cores)

    def free(self, name: str, without: Program | None = None) -> float:
        """A resource of no stated size takes one program of any size."""
        cores = self.known(name).cores
        taken = sum(held for program, held in self._held[name].items() if program is not without)
        return (0 if taken else math.inf) if cores is None else cores - taken

    def fits(self, program: Program, place: Place) -> bool:
        return self.needs(program, place) <= self.free(place.resource, program)

    def find(self, program: Program, workers: int) -> Place | None:
        """The fastest resource with room, and of equal ones the emptiest."""
        names = [name for name in self.resources if self.fits(program, Place(name, workers))]
        best = max(names, key=lambda name: (self.resources[name].speed, self.free(name)), default=None)
        return None if best is None else Place(best, workers)

    def hold(self, program: Program, *places: Place | None) -> None:
        """In place of what it held before. It never runs in two places at once, so these may share cores."""
        for held in self._held.values():
            held.pop(program, None)
        for place in filter(None, places):
            held = self._held[place.resource]
            held[program] = max(held.get(program, 0), self.needs(program, place))
