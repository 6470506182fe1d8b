"""Writes a random instance: `python -m synchro.apps.tsp.generate N PATH`."""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

from .instance import MAX_CITIES

SIDE = 10_000


def generate(cities: int, seed: int = 0) -> str:
    """The text of a TSPLIB file with cities spread evenly over a square."""
    rng = random.Random(seed)
    lines = [
        f"NAME : random{cities}",
        f"COMMENT : Uniform in a square, seed {seed}",
        "TYPE : TSP",
        f"DIMENSION : {cities}",
        "EDGE_WEIGHT_TYPE : EUC_2D",
        "NODE_COORD_SECTION",
        *(f"{city} {rng.randrange(SIDE)} {rng.randrange(SIDE)}" for city in range(1, cities + 1)),
        "EOF",
    ]
    return "\n".join(lines) + "\n"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m synchro.apps.tsp.generate", description="Write a random TSPLIB instance."
    )
    parser.add_argument("cities", type=int, metavar="N", help=f"the number of cities, 1 to {MAX_CITIES}")
    parser.add_argument("path", type=Path, metavar="PATH", help="the file to write")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same file (default 0)")
    options = parser.parse_args(arguments)
    if not 1 <= options.cities <= MAX_CITIES:
        parser.error(f"N must be between 1 and {MAX_CITIES}")
    try:
        options.path.write_text(generate(options.cities, options.seed), encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write {options.path}: {error.strerror}")


if __name__ == "__main__":
    main()
