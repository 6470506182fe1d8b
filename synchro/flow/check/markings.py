"""A set of markings, each packed into 64-bit words, that takes a whole array of them at a time."""

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
Numbers = NDArray[np.intp]
Counts = NDArray[np.unsignedinteger]

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Packing:
    """Every place has the same number of bits, a power of two, so that none straddles two words."""

    def __init__(self, places: int, bits: int) -> None:
        self.bits, self.most = bits, (1 << bits) - 1
        self.width = -(-places * bits // 64)
        self.word, shift = np.divmod(np.arange(places) * bits, 64)
        self.shift = shift.astype(np.uint64)
        self.dtype = np.min_scalar_type(self.most)
        self._unit, shift = np.divmod(np.arange(places) * bits, 8 * self.dtype.itemsize)
        self._shift = shift.astype(self.dtype)[:, None]

    def pack(self, rows: int, entries: list[tuple[int, int, int]]) -> Words:
        """Entries are (row, place, count). A negative count wraps around, so adding the row subtracts it."""
        packed = np.zeros((rows, self.width), np.uint64)
        row, place, count = np.array(entries, np.int64).reshape(-1, 3).T
        np.add.at(packed, (row, self.word[place]), count.astype(np.uint64) << self.shift[place])
        return packed

    def unpack(self, packed: Words) -> Counts:
        """One row for each place, and one column for each marking."""
        units = np.ascontiguousarray(packed.astype("<u8", copy=False).view(self.dtype.newbyteorder("<")).T)
        counts: Counts = (units[self._unit] >> self._shift) & self.most
        return counts


class MarkingSet:
    """An open-addressed hash table. Markings are numbered in the order of their arrival."""

    def __init__(self, width: int) -> None:
        self.size = 0
        self.rows: Words = np.zeros((0, width), np.uint64)
        self._table = np.zeros(0, np.int32)
        self._factors = np.random.default_rng(0).integers(0, 2**64, width, np.uint64) | np.uint64(1)

    def _slots(self, rows: Words) -> Numbers:
        mixed = (rows ^ (rows >> np.uint64(29))) @ self._factors
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _MIX
        return np.asarray(mixed >> np.uint64(65 - len(self._table).bit_length()), np.intp)

    def _reserve(self, size: int) -> None:
        if size <= len(self.rows):
            return
        kept, self.rows = self.rows[: self.size], np.empty((1 << size.bit_length(), self.rows.shape[1]), np.uint64)
        self.rows[: self.size] = kept
        self._table = np.full(2 * len(self.rows), -1, np.int32)
        for start in range(0, self.size, 1 << 18):
            slots = self._slots(kept[start : start + (1 << 18)])
            numbers = np.arange(start, start + len(slots))
            while len(slots):
                free = self._table[slots] < 0
                self._table[slots[free]] = numbers[free]
                waiting = self._table[slots] != numbers
                slots, numbers = (slots[waiting] + 1) & (len(self._table) - 1), numbers[waiting]

    def add(self, rows: Words) -> tuple[Numbers, Numbers]:
        """Gives the number of every row, and the positions of the rows that got the new numbers, in order."""
        self._reserve(self.size + len(rows))
        table, numbers, fresh = self._table, np.empty(len(rows), np.intp), [np.empty(0, np.intp)]
        slots, positions = self._slots(rows), np.arange(len(rows))
        while len(positions):
            found = table[slots]
            if len(free := np.flatnonzero(found < 0)):
                # Several rows may want one slot. Each writes its position there, and the one that remains has it.
                wanted = slots[free]
                table[wanted] = free
                winners = free[table[wanted] == free]
                table[slots[winners]] = np.arange(self.size, self.size + len(winners))
                self.rows[self.size : self.size + len(winners)] = rows[winners]
                self.size += len(winners)
                fresh.append(positions[winners])
                found[free] = table[wanted]
            numbers[positions] = found
            others = np.flatnonzero((self.rows.take(found, axis=0) != rows).any(axis=1))
            rows, positions, slots = rows[others], positions[others], (slots[others] + 1) & (len(table) - 1)
        return numbers, np.concatenate(fresh)
