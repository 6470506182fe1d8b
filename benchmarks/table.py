"""What the benchmarks share: Markdown tables, and the time and memory of a process."""

import os
import subprocess
import time


def table(*heads):
    print()
    row(*heads)
    print("|---" * len(heads) + "|")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def target(wanted, met):
    return f"{wanted}: {'met' if met else '**missed**'}"


def whole_process(*command, **options):
    """Its seconds, and the peak megabytes of the largest among it and the processes that it waited for."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1000
