"""Checks on the alphabet and the table of transitions that a machine is made from."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from extractor.budget import paced_closely
from extractor.errors import InputError

ROWS_AT_ONCE = 2**16  # of a table, between two looks at the clock


def permutes(transitions: np.ndarray) -> bool:
    """Whether each column has every state."""
    return all(np.bincount(column, minlength=len(column)).all() for column in transitions.T)


def checked_alphabet(alphabet: Iterable[str]) -> tuple[str, ...]:
    tokens = tuple(alphabet)
    if not all(isinstance(token, str) and token for token in tokens) or len(set(tokens)) < len(tokens):
        raise InputError(f"An alphabet is a list of distinct, non-empty strings, unlike {list(tokens)!r:.80}.")
    return tokens


def checked_table(transitions: Any, n_states: int, n_tokens: int) -> np.ndarray:
    problem = InputError(
        f"The transitions need a row for each of the {n_states} states, and in each a state number for each "
        f"of the {n_tokens} tokens."
    )
    try:
        if isinstance(transitions, list) and len(transitions) > ROWS_AT_ONCE:
            starts = paced_closely(range(0, len(transitions), ROWS_AT_ONCE))
            table = np.concatenate([np.array(transitions[i : i + ROWS_AT_ONCE]) for i in starts])
        else:
            table = np.array(transitions)
    except ValueError:
        raise problem from None
    if not n_states or table.shape != (n_states, n_tokens):
        raise problem
    if table.size and (table.dtype.kind not in "iu" or table.min() < 0 or table.max() >= n_states):
        raise problem
    table = table.astype(np.int64, copy=False)
    table.setflags(write=False)
    return table
