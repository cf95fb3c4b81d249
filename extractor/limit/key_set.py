"""A hash table of rows of 64-bit words, in numpy."""

import numpy as np

TABLE_BATCH = 2**15  # rows to look up at once
MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing


class KeySet:
    """A hash table that numbers rows in the order of their first appearance. Rows are compared whole."""

    def __init__(self, width: int, most: int = 0) -> None:
        """A large table grows in long strides toward room for `most` rows, since to grow is to insert them all."""
        self.most, self.size = most, 0
        self.keys, self.slots = np.empty((1024, width), dtype=np.uint64), np.zeros(4096, dtype=np.int32)

    def add(self, keys: np.ndarray) -> np.ndarray:
        size, count = self.size, len(keys)
        self._reserve(size + count)
        self.keys[size : size + count] = keys  # for now, each under a number of its own
        drafts = np.arange(size + 1, size + count + 1, dtype=np.int32)
        owners, slots = self._insert(keys, drafts, distinct=False)
        new = np.flatnonzero(owners == drafts)
        self.size += len(new)
        if len(new) < count:
            final = np.empty(count, dtype=np.int32)
            self.slots[slots.take(new)] = final[new] = drafts[: len(new)]
            self.keys[size : self.size] = keys.take(new, 0)
            recent = np.flatnonzero(owners > size)
            owners[recent] = final.take(owners.take(recent) - (size + 1))
        return owners - 1

    def _insert(self, keys: np.ndarray, numbers: np.ndarray, distinct: bool) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first equal row's number plus one, and its slot. Equal rows probe in step."""
        mixed = keys[:, 0] * MIXER
        for column in keys.T[1:]:
            mixed = (mixed ^ (mixed >> np.uint64(32)) ^ column) * MIXER
        mask = len(self.slots) - 1
        probe = ((mixed ^ (mixed >> np.uint64(32))) * MIXER >> np.uint64(64 - mask.bit_length())).view(np.int64)
        owners = slots = waiting = None
        while len(probe):
            found = self.slots.take(probe)
            self.slots[probe[::-1]] = (found + (found == 0) * numbers)[::-1]  # the last write, so the first row, wins
            found = self.slots.take(probe)
            other = np.flatnonzero(found != numbers)
            if waiting is None or owners is None or slots is None:
                owners, slots, waiting = found, probe, other
            else:
                owners[waiting], slots[waiting], waiting = found, probe, waiting.take(other)
            if not distinct:
                differences = self.keys.take(found.take(other) - 1, 0) ^ keys.take(waiting, 0)
                unequal = np.flatnonzero(np.bitwise_or.reduce(list(differences.T)))
                other, waiting = other.take(unequal), waiting.take(unequal)
            numbers, probe = numbers.take(other), (probe.take(other) + 1) & mask
        return owners, slots  # type: ignore[return-value]

    def _reserve(self, size: int) -> None:
        if size > len(self.keys):
            keys = np.empty((4 * size, self.keys.shape[1]), dtype=np.uint64)
            keys[: self.size], self.keys = self.keys[: self.size], keys
        if 5 * size > 2 * len(self.slots):  # these ratios only trade memory for speed
            room = max(6 * size, min(3 * self.most, 40 * size)) if size > 8 * TABLE_BATCH else 6 * size
            self.slots = np.zeros(1 << room.bit_length(), dtype=np.int32)
            for at in range(0, self.size, TABLE_BATCH):
                keys = self.keys[at : min(at + TABLE_BATCH, self.size)]
                self._insert(keys, np.arange(at + 1, at + len(keys) + 1, dtype=np.int32), distinct=True)
