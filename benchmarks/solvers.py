"""`synchro solve` on the public TSPLIB and knapsack files: the whole command, on two workers.

python benchmarks/solvers.py [DATA]    DATA holds tsplib/ and knapsack/; by default ../shared/data
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import table


def timed(kind, path, optimum, env=None):
    """Seconds to prove the published optimum."""
    command = [sys.executable, "-m", "synchro", "solve", kind, path, "-n", "2", "--json"]
    began = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True, timeout=300, env=env).stdout
    seconds = time.perf_counter() - began
    results = json.loads(output)
    results = results if isinstance(results, list) else [results]
    for result, published in zip(results, optimum.split(","), strict=True):
        assert result["status"] == "optimal", (path, result["status"])
        assert round(result["value"], 4) == float(published), (path, result["value"], published)
    return seconds


def answers(folder):
    with (folder / "answers.tsv").open() as file:
        return [row | {"path": folder / row["file"]} for row in csv.DictReader(file, delimiter="\t")]


def show(what, kind, rows, limit, env=None):
    times = {row["file"]: timed(kind, row["path"], row["optimum"], env) for row in rows}
    worst = max(times, key=times.get)
    verdict = table.target(f"{limit} s", times[worst] <= limit) if limit else ""
    table.row(what, len(times), f"{times[worst]:.1f} s, {Path(worst).name}", verdict)


def main(data):
    table.table("files", "proved", "slowest", "target")
    tours, packs = answers(data / "tsplib"), answers(data / "knapsack")
    symmetric = [row for row in tours if row["type"] == "TSP"]
    small = [row for row in symmetric if int(row["dimension"]) <= 76]
    with tempfile.TemporaryDirectory() as cache:
        largest = [max(small, key=lambda row: int(row["dimension"]))]
        show(
            "TSP, first run, compiling the kernels",
            "tsp",
            largest,
            10,
            os.environ | {"NUMBA_CACHE_DIR": cache},
        )
    for kind, row in (("tsp", small[0]), ("knapsack", packs[0])):
        timed(kind, row["path"], row["optimum"])  # fills the cache
    show("TSP, up to 76 cities", "tsp", small, 10)
    show(
        "TSP, 77 to 130 cities",
        "tsp",
        [row for row in symmetric if 76 < int(row["dimension"]) <= 130],
        60,
    )
    show("ATSP", "tsp", [row for row in tours if row["type"] == "ATSP"], 60)
    show("knapsack, Pisinger", "knapsack", [row for row in packs if "jooken" not in row["file"]], 20)
    show("knapsack, Jooken", "knapsack", [row for row in packs if "jooken" in row["file"]], None)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared" / "data")
