"""How often the network gives the machine's output on words of each length."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.machines import Machine
from extractor.querying.agreement import Share, as_noun, shares_of
from extractor.querying.evidence import Confusion, Evidence, coded, coded_along
from extractor.words import Symbols

SHOWN_OUTPUTS = 4


@dataclass(frozen=True)
class Accuracy:
    """On the distinct words of one length."""

    overall: Share
    by_output: dict[str, Share]

    def __str__(self) -> str:
        """Where any is wrong, only the outputs that are, so that no 100% stands beside a fault."""
        wrong = {output: share for output, share in self.by_output.items() if share.both < share.either}
        parts = [
            f"{as_noun(output)} {share}" for output, share in sorted(wrong.items(), key=lambda item: item[1].share)
        ]
        parts = parts or [
            f"{as_noun(output)} {share.both:,} of {share.either:,}" for output, share in self.by_output.items()
        ]
        shown = ", ".join(parts[:SHOWN_OUTPUTS]) + (", …" if len(parts) > SHOWN_OUTPUTS else "")
        return f"{self.overall}: {shown}" if shown else str(self.overall)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self.overall), "by_output": {output: vars(share) for output, share in self.by_output.items()}}


class LengthCounts:
    """It starts with the prefixes of the evidence's one batch."""

    def __init__(self, evidence: Evidence, machine: Machine) -> None:
        self.task, self.machine, (batch,) = evidence.task, machine, evidence.batches
        said = coded_along(self.task.head, machine, batch.words)
        self.tables: dict[int, Confusion] = {}
        for length in np.flatnonzero(batch.new.any(0)).tolist():
            new = batch.new[:, length]
            self.tables[length] = Counter(zip(said[new, length].tolist(), batch.codes[new, length].tolist()))

    def add(self, suspects: list[Symbols]) -> None:
        """Each that is a fault is counted, at a length that has none so far."""
        for word in map(self.task.tokens, suspects):
            table = self.tables.get(len(word))
            if table and _right(table) == table.total():
                ours, theirs = coded(self.task.head, [self.machine.run(word), self.task.truth.run(word)])
                if ours != theirs:
                    table[ours, theirs] += 1

    def accuracies(self) -> dict[int, Accuracy]:
        return {
            length: Accuracy(Share(_right(table), table.total()), shares_of(table, self.task.head))
            for length, table in self.tables.items()
        }


def _right(table: Confusion) -> int:
    return sum(count for (ours, theirs), count in table.items() if ours == theirs)
