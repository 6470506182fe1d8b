"""Reads TSPLIB instance files and writes TSPLIB tour files."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..inputs import Line, Source, quoted
from .instance import MAX_CITIES, MAX_WEIGHT, Instance
from .metrics import METRICS, Floats

_KEYS = ("NAME", "TYPE", "DIMENSION", "EDGE_WEIGHT_TYPE", "EDGE_WEIGHT_FORMAT")
_SECTIONS = ("NODE_COORD_SECTION", "EDGE_WEIGHT_SECTION", "FIXED_EDGES_SECTION", "DISPLAY_DATA_SECTION")
_KEYWORD = re.compile(
    rf"({'|'.join(_KEYS)}|COMMENT|EOF|[A-Z_]+_(?:SECTION|TYPE|FORMAT)|[A-Z]\w*(?=\s*:))\b\s*:?\s*(.*)",
    re.IGNORECASE,
)

# Which cells a format lists, row by row, as a test of row against column. In a symmetric matrix,
# one triangle by columns is the other by rows.
_FORMATS: dict[str, np.ufunc | None] = {
    "FULL_MATRIX": None,
    "UPPER_ROW": np.less,
    "LOWER_COL": np.less,
    "LOWER_ROW": np.greater,
    "UPPER_COL": np.greater,
    "UPPER_DIAG_ROW": np.less_equal,
    "LOWER_DIAG_COL": np.less_equal,
    "LOWER_DIAG_ROW": np.greater_equal,
    "UPPER_DIAG_COL": np.greater_equal,
}


def read(path: str | os.PathLike[str]) -> Instance:
    """The TSP or ATSP instance in a TSPLIB file. Raises `InputError` if there is none."""
    return _Reader(path).instance()


def write_tour(path: str | os.PathLike[str], instance: Instance, tour: Sequence[int]) -> None:
    """Writes `tour`, given as city numbers from 1, as a TSPLIB tour file."""
    if sorted(tour) != list(range(1, instance.cities + 1)):
        raise ValueError(f"a tour of {instance.name} must hold each of 1 to {instance.cities} once")
    lines = [
        f"NAME : {instance.name}.tour",
        f"COMMENT : Length {instance.length([city - 1 for city in tour])}",
        "TYPE : TOUR",
        f"DIMENSION : {instance.cities}",
        "TOUR_SECTION",
        *map(str, tour),
        "-1",
        "EOF",
    ]
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")


class _Reader(Source):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.entries: dict[str, Line] = {}
        self.sections: dict[str, list[Line]] = {}
        self._split()
        self.kind = self._choice("TYPE", ("TSP", "ATSP")) if "TYPE" in self.entries else None
        size = self._entry("DIMENSION")
        self.cities = self.count(size, size.text, "DIMENSION", 1, MAX_CITIES)

    def instance(self) -> Instance:
        for section in self.sections:
            if section not in _SECTIONS:
                raise self.error(self.entries[section], f"{quoted(section)} is not supported")
        metric = self._choice("EDGE_WEIGHT_TYPE", ("EXPLICIT", *METRICS))
        weights = self._matrix() if metric == "EXPLICIT" else self._distances(metric)
        if "DISPLAY_DATA_SECTION" in self.sections:
            # Unused, but a short one shows that the file was cut, perhaps before its fixed edges.
            self._points("DISPLAY_DATA_SECTION", 2)
        name = self.entries["NAME"].text if "NAME" in self.entries else ""
        one_way = self.kind == "ATSP" or not np.array_equal(weights, weights.T)
        return Instance(name or self.path.stem, weights.astype(np.int64), self._fixed(one_way), one_way)

    def _split(self) -> None:
        section: list[Line] | None = None
        for line in self.lines:
            match = _KEYWORD.match(line.text) if line.text[0].isalpha() else None
            if match is None:
                if section is not None:
                    section.append(line)
                elif "DIMENSION" in self.entries and not line.text[0].isalpha():
                    raise self.error(line, f"expected a keyword or a section name, not {quoted(line.text)}")
                continue
            key, rest = match[1].upper(), Line(line.number, match[2])
            if key == "EOF":
                break
            if key in self.entries and key != "NAME" and key in _KEYS + _SECTIONS:
                raise self.error(line, f"{key} was already given on line {self.entries[key].number}")
            self.entries[key] = rest
            if key.endswith("_SECTION"):
                section = self.sections[key] = [rest] if rest.text else []

    def _entry(self, key: str) -> Line:
        if key not in self.entries:
            raise self.error(self.lines[-1], f"the file ends without {key}; is it a whole TSPLIB file?")
        return self.entries[key]

    def _choice(self, key: str, choices: Collection[str]) -> str:
        line = self._entry(key)
        # A remark may follow, as in "TYPE: TSP (M.~Hofmeister)".
        word = (line.text.upper().split() or [""])[0]
        if word not in choices:
            raise self.error(line, f"{key} {quoted(line.text)} is not supported; use {', '.join(choices)}")
        return word

    def _rows(self, section: str) -> tuple[list[Line], Line]:
        """The lines of a section, and the line where it ends."""
        heading = self._entry(section)
        rows = self.sections[section]
        return rows, rows[-1] if rows else heading

    def _numbers(self, line: Line) -> list[float]:
        numbers = []
        for word in line.text.split():
            try:
                numbers.append(float(word))
            except ValueError:
                hint = "; use blanks between numbers and a point for decimals" if "," in word else ""
                raise self.error(line, f"{quoted(word)} is not a number{hint}") from None
        return numbers

    def _city(self, line: Line, word: str) -> int:
        return self.count(line, word, "the city number", 1, self.cities) - 1

    def _points(self, section: str, axes: int) -> Floats:
        rows, end = self._rows(section)
        points: dict[int, list[float]] = {}
        for line in rows:
            coordinates = self._numbers(line)[1:]
            if len(coordinates) != axes:
                raise self.error(line, f"expected a city and {axes} coordinates, not {quoted(line.text)}")
            if not all(abs(coordinate) <= 1e15 for coordinate in coordinates):
                raise self.error(line, "coordinates must lie between -1e15 and 1e15")
            city = self._city(line, line.text.split()[0])
            if city in points:
                raise self.error(line, f"city {city + 1} is listed twice")
            points[city] = coordinates
        if len(points) < self.cities:
            raise self.error(end, f"{section} ends after {len(points)} of {self.cities} cities")
        return np.array([points[city] for city in range(self.cities)])

    def _distances(self, metric: str) -> Floats:
        axes, function = METRICS[metric]
        weights = function(self._points("NODE_COORD_SECTION", axes))
        np.fill_diagonal(weights, 0)
        if weights.max() > MAX_WEIGHT:
            a, b = np.argwhere(weights > MAX_WEIGHT)[0] + 1
            cause = f"cities {a} and {b} are further apart than the limit of {MAX_WEIGHT:.0e}"
            raise self.error(self.entries["NODE_COORD_SECTION"], cause)
        return weights

    def _matrix(self) -> Floats:
        layout = self._choice("EDGE_WEIGHT_FORMAT", _FORMATS)
        rows, end = self._rows("EDGE_WEIGHT_SECTION")
        test, index = _FORMATS[layout], np.arange(self.cities)
        listed = test(index[:, None], index) if test else np.ones((self.cities, self.cities), bool)
        parts = [np.array(self._numbers(line)) for line in rows]
        ends = np.cumsum([0, *map(len, parts)])
        if ends[-1] != listed.sum():
            cause = f"{layout} with {self.cities} cities needs {listed.sum()} weights, but there are {ends[-1]}"
            raise self.error(end, cause)
        weights = np.zeros(listed.shape)
        weights[listed] = np.concatenate([[], *parts])
        # Files mark the diagonal with anything from 0 to infinity.
        np.fill_diagonal(weights, 0)

        def refuse(wrong: NDArray[np.bool_], cause: str) -> None:
            if wrong.any():
                a, b = np.argwhere(wrong)[0]
                line = rows[np.searchsorted(ends, wrong[listed].argmax(), side="right") - 1]
                raise self.error(line, f"the weight {weights[a, b]:.15g} from city {a + 1} to {b + 1} {cause}")

        refuse(~(np.abs(weights) <= MAX_WEIGHT), f"is not within the limit of {MAX_WEIGHT:.0e}")
        refuse(weights != np.floor(weights), "is not a whole number; scale the weights by a power of ten")
        if test:
            return weights + weights.T
        if self.kind == "TSP":
            refuse(weights != weights.T, "differs from the way back; if that is meant, write TYPE: ATSP")
        return weights

    def _fixed(self, one_way: bool) -> tuple[tuple[int, int], ...]:
        if "FIXED_EDGES_SECTION" not in self.sections:
            return ()
        rows, end = self._rows("FIXED_EDGES_SECTION")
        words = [(line, word) for line in rows for word in line.text.split()]
        if len(words) % 2 == 0 or words[-1][1] != "-1":
            raise self.error(end, "FIXED_EDGES_SECTION must hold pairs of cities and end with -1")
        edges: dict[tuple[int, int], None] = {}
        # Fixed edges form paths. A city at the end of one maps to the other end; an inner city is absent.
        far_end = {city: city for city in range(self.cities)}
        for (line, first), (_, second) in zip(words[:-1:2], words[1::2], strict=True):
            a, b = self._city(line, first), self._city(line, second)
            if (a, b) in edges or (not one_way and (b, a) in edges):
                continue
            clash = one_way and any(a == start or b == stop for start, stop in edges)
            if clash or a not in far_end or b not in far_end or a == b:
                raise self.error(line, f"no tour has the edge {a + 1} {b + 1} and the fixed edges before it")
            if far_end[a] == b and len(edges) + 1 < self.cities:
                raise self.error(line, f"the fixed edge {a + 1} {b + 1} closes a cycle that leaves cities out")
            left, right = far_end.pop(a), far_end.pop(b)
            far_end[left], far_end[right] = right, left
            edges[a, b] = None
        return tuple(edges)
