"""Pollution from city traffic: the flow is composed from the result that is wanted.

    synchro flow plan traffic.py --resources resources.toml
    synchro flow run traffic.py --resources resources.toml

The case is that of the K-Wf Grid project. The town and its figures are made up.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, product

import synchro
from synchro.flow.planning import Catalogue


@dataclass
class Town:
    """A square grid of streets, with homes at the rim and work in the middle."""

    side: int
    block_km: float


@dataclass
class Fleet:
    grams_per_km: dict[str, float]
    shares: dict[str, float]


class Roads(dict):
    """The length of each road, by its two ends."""


class Homes(list): ...


class Workplaces(list): ...


class Routes(list):
    """The crossings on the way from each home to each workplace."""


class Traffic(Counter):
    """Cars an hour on each road."""


class RushHourTraffic(Traffic): ...


class EmissionFactor(float): ...


class Pollution(dict):
    """Grams of nitrogen oxides an hour on each road."""


catalogue = Catalogue()


@catalogue.operation(seconds=0.2)
def map_roads(town: Town) -> Roads:
    crossings = set(product(range(town.side), repeat=2))
    pairs = (((x, y), end) for x, y in crossings for end in ((x + 1, y), (x, y + 1)))
    return Roads({pair: town.block_km for pair in pairs if pair[1] in crossings})


@catalogue.operation(seconds=0.2)
def find_zones(town: Town) -> tuple[Homes, Workplaces]:
    crossings = list(product(range(town.side), repeat=2))
    rim = [each for each in crossings if {0, town.side - 1} & set(each)]
    return Homes(rim), Workplaces(each for each in crossings if each not in rim)


@catalogue.operation(seconds=0.2, effects="roads are checked")
def check_roads(roads: Roads) -> None:
    assert all(length > 0 for length in roads.values())


@catalogue.operation(seconds=0.5, requires="roads are checked")
def find_routes(homes: Homes, workplaces: Workplaces) -> Routes:
    def between(start, end):
        return range(start, end, 1 if start < end else -1)

    return Routes(
        [*((x, y0) for x in between(x0, x1)), *((x1, y) for y in between(y0, y1)), (x1, y1)]
        for (x0, y0), (x1, y1) in product(homes, workplaces)
    )


@catalogue.operation(seconds=2)
def simulate(routes: Routes, cars: int = 10) -> RushHourTraffic:
    """Car by car."""
    return RushHourTraffic(tuple(sorted(road)) for route in routes for _ in range(cars) for road in pairwise(route))


@simulate.implementation(seconds=0.5, software="flows")
def simulate_flows(routes, cars):
    """Route by route. It stands for a quicker program that only some resources have."""
    uses = Counter(tuple(sorted(road)) for route in routes for road in pairwise(route))
    return RushHourTraffic({road: cars * count for road, count in uses.items()})


@catalogue.operation(seconds=0.2)
def weigh_fleet(fleet: Fleet) -> EmissionFactor:
    return EmissionFactor(sum(share * fleet.grams_per_km[kind] for kind, share in fleet.shares.items()))


@catalogue.operation(seconds=0.2)
def emit(traffic: Traffic, roads: Roads, factor: EmissionFactor) -> Pollution:
    return Pollution({road: cars * roads[road] * factor for road, cars in traffic.items()})


@catalogue.operation
def map_noise(traffic: Traffic, homes: Homes) -> str:
    """Nothing that is wanted below needs it, so it is left out."""
    return f"{sum(cars for road, cars in traffic.items() if road[0] in homes)} cars pass by homes"


def report(pollution):
    print(f"{sum(pollution.values()) / 1000:.3f} kg of nitrogen oxides an hour")


flow = synchro.Flow()
fleet = Fleet({"petrol": 0.06, "diesel": 0.5, "electric": 0}, {"petrol": 0.5, "diesel": 0.3, "electric": 0.2})
pollution = catalogue.compose(flow, Pollution, given=[Town(6, 0.25), fleet], settings={"simulate": {"cars": 20}})
flow.call(report, pollution, inline=True)

if __name__ == "__main__":
    flow.run()
