"""Which n-grams each max-pooled filter detects."""

from __future__ import annotations

import numpy as np

from extractor.circuits.circuit import Builder, Circuit
from extractor.circuits.exact import ExactEvaluator
from extractor.graph.whole_words import slots_beneath
from extractor.machines.sampling import all_words, exhaustive_length
from extractor.words import Word

MOST_NGRAMS = 20_000
SETTLING = 50  # symbols after which no filter sees the start of the word


def filters(limit: Circuit, alphabet: tuple[str, ...]) -> dict[str, tuple[Word, ...]]:
    """Inside the word, away from the padding. Filters over a recurrent layer have no n-grams, and are left out."""
    found = {}
    for slot in limit.slots:
        pools = [i for i in limit.cone([slot.next]) if limit.nodes[i].op == "max" and slot.node in limit.nodes[i].args]
        detector = next((arg for arg in limit.nodes[pools[0]].args if arg != slot.node), None) if pools else None
        length = None if detector is None else _reach(limit, detector, 0)
        if detector is None or length is None or length > exhaustive_length(len(alphabet), MOST_NGRAMS, length):
            continue
        builder = Builder(limit.nodes)
        kept = builder.copy(limit.nodes[slot.node], ())
        slots = [*slots_beneath(limit, [detector]), type(slot)("fired", kept, slot.initial, detector)]
        evaluator, words = ExactEvaluator(builder.finish(slots, kept, limit.n_symbols)), all_words(len(alphabet), length)
        states = evaluator.initial()[None]
        for _ in range(SETTLING):
            states = evaluator.step(states, np.zeros(1, dtype=np.int64))
        states = states.repeat(len(words), 0)
        for symbols in words.T:
            states = evaluator.step(states, symbols)
        for i, fires in enumerate(states[:, -limit.nodes[slot.node].width :].T > 0.5):
            found[f"{slot.name}[{i}]"] = tuple(tuple(alphabet[s] for s in word) for word in words[fires].tolist())
    return found


def _reach(limit: Circuit, node: int, depth: int) -> int | None:
    """How many of the latest symbols a node of the step sees. None if there is no bound."""
    cone = set(limit.cone([node]))
    reaches = [_reach(limit, s.next, depth + 1) if depth < SETTLING and s.node not in limit.cone([s.next]) else None for s in limit.slots if s.node in cone]
    if None in reaches:
        return None
    return max([int(bool(cone & set(limit.having("symbol")))), *(r + 1 for r in reaches if r)])
