"""Compares two probabilistic machines, by the Kullback-Leibler divergence for each symbol."""

from dataclasses import replace

import numpy as np

from extractor.budget import Budget
from extractor.machines import ProbabilisticMachine
from extractor.machines.crawl import Crawl
from extractor.verifying.verdict import Names, Verdict, proved
from extractor.words import END, counted, joint_alphabet, show_word, word_over

HORIZON = 10_000  # symbols. A word that goes on for longer, or for ever, counts only so far
NOTHING_LEFT = 1e-12  # the probability of still going on, at which the sum stops
ROUNDING = 1e-9  # probabilities that are this near differ only by it
STOPPED = (-1, -1)  # stands for where a token leads that one of the two never gives


def divergences(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """In nats, from each row of `p` to that of `q`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(p > 0, p * (np.log(p) - np.log(q)), 0).sum(-1).clip(0)


def nats(divergence: float) -> str:
    return "infinite" if np.isinf(divergence) else f"{divergence:.3g} nats for each symbol"


def compare_probabilities(a: ProbabilisticMachine, b: ProbabilisticMachine, names: Names, budget: Budget) -> Verdict:
    """It is worked out on the pairs of states that both reach, with no sampling."""
    alphabet = joint_alphabet(a.alphabet, b.alphabet)
    (moves_a, p), (moves_b, q) = _over(a, alphabet), _over(b, alphabet)

    def following(pair: tuple[int, int]) -> list[tuple[int, int]]:
        if pair == STOPPED:
            return [STOPPED] * len(alphabet)
        both = (p[pair[0], :-1] > 0) & (q[pair[1], :-1] > 0)
        pairs = zip(moves_a[pair[0]].tolist(), moves_b[pair[1]].tolist())
        return [to if given else STOPPED for to, given in zip(pairs, both.tolist())]

    search = Crawl(
        [(0, 0)],
        lambda pairs: map(following, pairs),
        budget.max_states,
        lambda count: budget.tick(f"comparing: {count:,} pairs of states"),
    )
    moves = np.array(search.finish())
    if not search.complete:
        raise budget.too_many_states()
    pairs = np.array(search.nodes)
    live = pairs[:, :1] >= 0
    p, q = p[pairs[:, 0]] * live, q[pairs[:, 1]] * live
    gaps = np.abs(p - q)
    if not gaps.any():
        verdict = proved(0, f"checking the {counted(int(live.sum()), 'pair')} of states that they reach")
        return replace(verdict, divergence=0.0)

    there, back = _per_symbol(moves, p, q, budget), _per_symbol(moves, q, p, budget)
    evidence = f"The divergence from {names[0]} to {names[1]} is {nats(there)}, and the other way {nats(back)}."
    if gaps.max() < ROUNDING:
        return Verdict("agrees", None, f"{evidence} They differ only by rounding.", divergence=there)
    pair, symbol = divmod(int(gaps.argmax()), gaps.shape[1])
    word = word_over((alphabet[s] for s in search.path_to(pair)), alphabet)
    digits = max(4, 2 - int(np.log10(gaps.max())))  # enough to tell the two apart
    evidence += (
        f" They differ most after {show_word(word)}, where {show_word(([*alphabet, END][symbol],))} has the "
        f"probabilities {p[pair, symbol]:.{digits}g} and {q[pair, symbol]:.{digits}g}."
    )
    return Verdict("different", word, evidence, divergence=there)


def _over(machine: ProbabilisticMachine, alphabet: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Its two tables over more tokens, which have no probability."""
    own = [alphabet.index(token) for token in machine.alphabet]
    moves = np.zeros((machine.n_states, len(alphabet)), dtype=np.int64)
    probabilities = np.zeros((machine.n_states, len(alphabet) + 1))
    moves[:, own], probabilities[:, [*own, -1]] = machine.transitions, machine.probabilities
    return moves, probabilities


def _per_symbol(moves: np.ndarray, p: np.ndarray, q: np.ndarray, budget: Budget) -> float:
    """The mean divergence over the pairs, each counted as often as a word drawn by `p` is expected to visit it."""
    each = divergences(p, q)
    if np.isinf(each).any():
        return float("inf")
    here, visits = np.eye(1, len(moves))[0], np.zeros(len(moves))
    for done in range(HORIZON):
        budget.tick("working out the divergence", done / HORIZON)
        visits += here
        before, here = here, np.bincount(moves.ravel(), (here[:, None] * p[:, :-1]).ravel(), len(moves))
        if here.sum() < NOTHING_LEFT:
            break
        if np.abs(here - before).sum() < NOTHING_LEFT:  # an endless source has settled
            visits += here * (HORIZON - done - 1)
            break
    return float(visits @ each / visits.sum())
