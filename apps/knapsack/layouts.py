"""Reads knapsack files in the plain layout, in Pisinger's CSV layout and in Jooken's."""

import os
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from ..inputs import Line, Source, quoted
from .instance import MAX_ITEMS, MAX_TOTAL_PROFIT, MAX_TOTAL_WEIGHT, Instance

_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][+-]?\d{1,2})?")
_SEPARATORS = re.compile(r"[\s,;]+")
_HEADER = re.compile(r"(n|c|z|time)[\s,;:=]+([-+.\d]\S*)", re.IGNORECASE)

Number = int | Decimal
Item = tuple[Line, Number, Number]


def read(path: str | os.PathLike[str]) -> list[Instance]:
    """The instances in a file, in order. Raises `InputError` if there is none, or one is damaged."""
    return _Reader(path).instances()


def _unquoted(line: Line) -> Line:
    return Line(line.number, line.text.replace('"', "").rstrip(",; \t"))


def _words(line: Line) -> list[str]:
    return [word for word in _SEPARATORS.split(line.text) if word]


def _numeric(line: Line) -> bool:
    return bool(_NUMBER.fullmatch((_words(line) or [""])[0]))


class _Reader(Source):
    def instances(self) -> list[Instance]:
        # A spreadsheet may quote cells, and writes an empty row as separators alone.
        lines = [line for line in map(_unquoted, self.lines) if _words(line)]
        start = next((i for i, line in enumerate(lines) if _numeric(line)), len(lines))
        if any(match and match[1] in "nN" for match in (_HEADER.fullmatch(line.text) for line in lines[:start])):
            return list(self._pisinger(lines))
        if start == len(lines):
            raise self.error(self.lines[0], "no line starts with the number of items; is it a knapsack file?")
        # What comes before the first number is a title.
        head, *rest = lines[start:]
        words = _words(head)
        if len(words) > 2:
            raise self.error(head, f"expected the number of items and the capacity, not {quoted(head.text)}")
        count = self._size(head, words[0])
        if len(words) == 2:
            items = self._items(head, rest, count, "profit weight")
            self._check_selection(rest[count:], count)
            return [self._instance(self.path.stem, items, head, words[1])]
        items = self._items(head, rest, count, "id profit weight")
        if len(rest) != count + 1 or len(_words(rest[-1])) != 1:
            raise self.error(
                rest[count:][0] if rest[count:] else lines[-1],
                f"after {count} items, the capacity must follow alone, on the last line",
            )
        return [self._instance(self.path.stem, items, rest[-1], _words(rest[-1])[0])]

    def _pisinger(self, lines: list[Line]) -> Iterator[Instance]:
        at = 0
        while at < len(lines):
            name, header = self.path.stem, {}
            while at < len(lines) and not _numeric(lines[at]):
                if match := _HEADER.fullmatch(lines[at].text):
                    if match[1].lower() in header:
                        raise self.error(lines[at], f"{match[1]} is given twice, with no items in between")
                    header[match[1].lower()] = lines[at], match[2]
                elif not header:
                    name = lines[at].text
                at += 1
            for key, meaning in (("n", "the number of items"), ("c", "the capacity")):
                if key not in header:
                    raise self.error(lines[max(at - 1, 0)], f"{quoted(name)} lacks the line {key}, {meaning}")
            count = self._size(*header["n"])
            items = self._items(lines[at - 1], lines[at : at + count], count, "index profit weight x")
            yield self._instance(name, items, *header["c"])
            at += count
            if at < len(lines) and _numeric(lines[at]):
                raise self.error(lines[at], f"{quoted(name)} has more than the {count} items that it announces")
            while at < len(lines) and lines[at].text.startswith("--"):
                at += 1

    def _size(self, line: Line, word: str) -> int:
        return self.count(line, word, "the number of items", 0, MAX_ITEMS)

    def _number(self, line: Line, word: str) -> Number:
        if not _NUMBER.fullmatch(word):
            raise self.error(line, f"{quoted(word)} is not a number of at most 40 digits")
        return int(word) if word.isdecimal() else Decimal(word)

    def _items(self, head: Line, lines: list[Line], count: int, layout: str) -> list[Item]:
        columns = layout.split()
        profit = columns.index("profit")
        items: list[Item] = []
        for line in lines[:count]:
            words = _words(line)
            # "1,5 2,5" would otherwise pass for four numbers.
            if "," in line.text and re.search(r"\d[\s;]+\d", line.text):
                raise self.error(line, f"the commas in {quoted(line.text)} are ambiguous; write decimals as 1.5")
            # Where spreadsheets separate cells by semicolons, 1.020 mostly means 1020.
            if ";" in line.text and re.search(r"\b[1-9]\d{0,2}\.\d{3}\b", line.text):
                cause = f"a point in {quoted(line.text)} may mark thousands; remove it, or separate by commas"
                raise self.error(line, cause)
            if len(words) != len(columns):
                cause = f"expected item {len(items) + 1} of {count} as '{layout}', not {quoted(line.text)}"
                raise self.error(line, cause)
            numbers = [self._number(line, word) for word in words]
            if numbers[profit + 1] < 0:
                raise self.error(line, f"the weight {words[profit + 1]} is negative")
            items.append((line, numbers[profit], numbers[profit + 1]))
        if len(items) < count:
            raise self.error(lines[-1] if lines else head, f"the file ends after {len(items)} of {count} items")
        return items

    def _check_selection(self, lines: list[Line], count: int) -> None:
        """A known solution may follow the items. Anything else there means that their number is wrong."""
        marks = [word for line in lines for word in _words(line)]
        if marks and (len(marks) != count or not set(marks) <= {"0", "1"}):
            raise self.error(lines[0], f"after {count} items, only a selection of {count} zeros and ones may follow")

    def _instance(self, name: str, items: list[Item], line: Line, word: str) -> Instance:
        capacity = self._number(line, word)
        if capacity < 0:
            raise self.error(line, f"the capacity {word} is negative")
        profits, scale = _whole([profit for _, profit, _ in items])
        (room, *weights), weight_scale = _whole([capacity, *(weight for _, _, weight in items)])
        self._check_total("profits", items, profits, scale, MAX_TOTAL_PROFIT)
        self._check_total("weights", items, weights, weight_scale, MAX_TOTAL_WEIGHT)
        return Instance(name, tuple(profits), tuple(weights), room, scale)

    def _check_total(self, what: str, items: list[Item], numbers: list[int], scale: int, limit: int) -> None:
        total = 0
        for (line, _, _), number in zip(items, numbers, strict=True):
            total += abs(number)
            if total > limit:
                hint = f" in units of {1 / scale:.0e}; round them to fewer decimals" if scale > 1 else ""
                raise self.error(line, f"the {what} add up to more than the limit of {limit:.0e}{hint}")


def _whole(numbers: Sequence[Number]) -> tuple[list[int], int]:
    """`numbers` times the least power of ten that makes them all whole, and that power."""
    ratios = [number.as_integer_ratio() for number in numbers]
    scale = 1
    for _, denominator in ratios:
        while scale % denominator:
            scale *= 10
    return [numerator * (scale // denominator) for numerator, denominator in ratios], scale
