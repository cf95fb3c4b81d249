"""How sure a network is. Drift begins in doubt, and what a network was trained to is firm."""

import numpy as np

from extractor.querying.evidence import Batch, Evidence
from extractor.word_arrays import distinct_values
from extractor.words import Symbols

# These were chosen on trained networks with known languages.
FIRM_MARGIN = 0.4  # the least margin of a firm decision, as a share of the median margin
SHORTEST_MISTAKES = 8  # whose margins are looked at


class Firmness:
    """Margins, each as a share of the median for its output, since a network may be far firmer on one of them."""

    def __init__(self, evidence: Evidence) -> None:
        self.oracle = evidence.oracle
        self._margins = {batch: self.oracle.margins_along(batch.words) for batch in evidence.batches}
        codes = np.concatenate([batch.codes[batch.new] for batch in evidence.batches])
        margins = np.concatenate([self._margins[batch][batch.new] for batch in evidence.batches])
        self.medians = {code: float(np.median(margins[codes == code])) for code in np.unique(codes).tolist()}

    def along(self, batch: Batch) -> np.ndarray:
        """Where the network is firm."""
        if batch not in self._margins:
            self._margins[batch] = self.oracle.margins_along(batch.words)
        codes, places = distinct_values(batch.codes)
        medians = np.array([self.medians.get(code, np.inf) for code in codes.tolist()])
        return self._margins[batch] >= FIRM_MARGIN * medians[places]

    def on(self, word: Symbols) -> bool:
        row = np.array([word], dtype=np.int64)
        median = self.medians.get(int(self.oracle.codes_along(row)[0, -1]), np.inf)
        return bool(self.oracle.margins_along(row)[0, -1] >= FIRM_MARGIN * median)

    def missing_rule(self, mistakes: list[Symbols]) -> Symbols | None:
        """If the network is firm on most of a machine's shortest mistakes, the first of those. The machine then lacks
        a rule, however rarely that applies: as two counters do that stand in for a stack."""
        shortest = mistakes[:SHORTEST_MISTAKES]
        firm = [word for word in shortest if self.on(word)]
        return firm[0] if 2 * len(firm) > len(shortest) else None
