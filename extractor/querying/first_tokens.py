"""Which tokens may begin a word, for a next-symbol model with no start symbol to predict that from."""

from __future__ import annotations

import numpy as np

from extractor.querying.task import Task
from extractor.words import show_tokens

PREDICTED_WORDS, PREDICTED_LENGTH = 200, 12  # that the model leads, to see what it predicts. Chosen by trial


def settle_first_tokens(task: Task) -> None:
    """Set them on the network, and add to what it says was assumed."""
    network = task.network
    if not network.framing.head.predicts or network.framing.bos is not None:
        return
    if any(task.data):
        first, why = sorted({word[0] for word in task.data if word}), "as in the data"
    else:
        first, why = _never_predicted(task), "which the model never predicts"
    if tokens := task.tokens(first):
        network.first_tokens = frozenset(tokens)
        network.assumed += (f"words begin with {show_tokens(tokens)}, {why}",)
    else:
        network.assumed += ("any token may come first, since there is no bos and no data",)


def _never_predicted(task: Task) -> list[int]:
    rng = task.rng("first tokens")
    words, predicted = np.zeros((PREDICTED_WORDS, 0), dtype=np.int64), np.zeros(task.n_tokens, dtype=bool)
    allowed = np.ones((PREDICTED_WORDS, task.n_tokens), dtype=bool)
    for _ in range(task.network.longest_within(PREDICTED_LENGTH)):
        words = np.column_stack([words, (rng.random(allowed.shape) + allowed).argmax(1)])
        allowed = task.oracle.last_codes(words)[:, None] & task.network.framing.token_bits > 0
        predicted |= allowed.any(0)
    return np.flatnonzero(~predicted).tolist()
