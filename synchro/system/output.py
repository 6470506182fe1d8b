"""A launched job's output is unbuffered, so that a kill loses none. Ranks that share a log write whole lines."""

import io
import os
import sys

VARIABLES = {"PYTHONUNBUFFERED": "lines", "GFORTRAN_UNBUFFERED_PRECONNECTED": "y"}
"""To Python any text means the same. This one tells a rank that its user did not ask for it."""


def keep_lines_whole() -> None:
    """Else `print` writes each of its arguments alone, and another rank's come between them."""
    if os.environ.get("PYTHONUNBUFFERED") == VARIABLES["PYTHONUNBUFFERED"]:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(line_buffering=True, write_through=False)
