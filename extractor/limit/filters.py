"""Which n-grams each max-pooled filter detects."""

from collections.abc import Iterator

import numpy as np

from extractor.circuit import Builder, Circuit, ExactEvaluator, Slot
from extractor.machines.sampling import all_words, exhaustive_length
from extractor.words import Word, word_over

MOST_NGRAMS = 20_000  # bounds the time: a filter with more possible windows is left out
SETTLING = 50  # symbols after which no filter sees the start of the word


def filters(limit: Circuit, alphabet: tuple[str, ...]) -> dict[str, tuple[Word, ...]]:
    """Inside the word, away from the padding. Filters over a recurrent layer have no n-grams, and are left out."""
    found = {}
    for slot, detector, length in _pools(limit):
        if length is None or length > exhaustive_length(len(alphabet), MOST_NGRAMS, length):
            continue
        builder = Builder(limit.nodes)
        kept = builder.copy(limit.nodes[slot.node], ())
        slots = [*limit.slots_beneath([detector]), Slot("fired", kept, slot.initial, detector)]
        evaluator = ExactEvaluator(builder.finish(slots, kept, limit.n_symbols))
        words = all_words(len(alphabet), length)
        states = evaluator.initial()[None]
        for _ in range(SETTLING):
            states = evaluator.step(states, np.zeros(1, dtype=np.int64))
        states = states.repeat(len(words), 0)
        for symbols in words.T:
            states = evaluator.step(states, symbols)
        for i, fires in enumerate(states[:, -limit.nodes[slot.node].width :].T > 0.5):
            grams = np.argwhere(_trimmed(fires.reshape((len(alphabet),) * length))).tolist()
            found[f"{slot.name}[{i}]"] = tuple(word_over((alphabet[s] for s in gram), alphabet) for gram in grams)
    return found


def _trimmed(fires: np.ndarray) -> np.ndarray:
    """Without the first and last places of the window that make no difference."""
    for axis in (0, -1):
        while fires.ndim > 1 and (fires == fires.take([0], axis)).all():
            fires = fires.take(0, axis)
    return fires


def window(circuit: Circuit) -> int | None:
    """The most symbols that a filter sees. None unless the model is max-pooled filters and nothing else."""
    pools = list(_pools(circuit))
    pooled, lengths = {slot for slot, _, _ in pools}, [length for _, _, length in pools]
    recurs = any(slot in circuit.slots_beneath([slot.next]) for slot in circuit.slots if slot not in pooled)
    return None if not pools or recurs or None in lengths else max(filter(None, lengths), default=1)


def _pools(circuit: Circuit) -> Iterator[tuple[Slot, int, int | None]]:
    """Each running maximum, the node that feeds it, and how many symbols that sees."""
    for slot in circuit.slots:
        for node in (circuit.nodes[i] for i in circuit.cone([slot.next])):
            if node.op == "max" and slot.node in node.args:
                detector = next(arg for arg in node.args if arg != slot.node)
                yield slot, detector, _reach(circuit, detector, ())
                break


def _reach(circuit: Circuit, node: int, path: tuple[Slot, ...]) -> int | None:
    """How many of the latest symbols a node of the step sees. None if there is no bound."""
    cone = set(circuit.cone([node]))
    reaches = [None if s in path else _reach(circuit, s.next, (*path, s)) for s in circuit.slots if s.node in cone]
    if None in reaches:
        return None
    return max([int(bool(cone & set(circuit.having("symbol")))), *(r + 1 for r in reaches if r)])
