"""Training words for a target: balanced between its outputs, and with near misses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from extractor.labels import Label
from extractor.machines.base import Machine
from extractor.machines.finite import FiniteMachine
from extractor.machines.pushdown import PushdownMachine
from extractor.machines.sampling import distinct, random_words
from extractor.targets.predicate import Predicate

POOL = 1500  # walks, whose prefixes are the candidates of every length


@dataclass(frozen=True)
class Samples:
    """Words of one length. `outputs` has a place in the labels after every prefix, and `odds` balances the last."""

    words: np.ndarray
    outputs: np.ndarray
    odds: np.ndarray


def samples_by_length(
    language: Machine | Predicate, longest: int, rng: np.random.Generator
) -> tuple[dict[int, Samples], list[Label]]:
    """Near misses are words of the rarest output with one symbol changed, put in or taken out."""
    n_tokens, labels = len(language.alphabet), {}  # type: ignore[var-annotated]

    def outputs_of(words: np.ndarray) -> np.ndarray:
        places, found = language.along(words)
        used = np.unique(places)
        return np.array([labels.setdefault(found[p], len(labels)) for p in used])[np.searchsorted(used, places)]

    walks = random_words(n_tokens, POOL, longest, rng)
    if isinstance(language, Machine):
        walks = np.concatenate([walks[: POOL // 3], language.sample(POOL, longest, rng)])
    said = outputs_of(walks)
    rare = np.bincount(said[:, 1:].ravel(), minlength=len(labels))
    rarest = np.where(rare > 0, rare, rare.max() + 1).argmin()
    seeds = {n: distinct(walks[said[:, n] == rarest, :n]) for n in range(1, longest + 1)}
    found = {}
    for n in seeds:
        misses = [_edited(seeds[m], n, n_tokens, rng) for m in (n - 1, n, n + 1) if len(seeds.get(m, ()))]
        plain = distinct(np.concatenate([seeds[n], walks[rng.permutation(len(walks))[: POOL // 4], :n]]))
        words = np.concatenate([plain, *misses])
        outputs = outputs_of(words)
        odds = 1 / np.bincount(outputs[:, -1])[outputs[:, -1]]
        found[n] = Samples(words, outputs, odds / odds.sum())
    return found, list(labels)


def _edited(words: np.ndarray, length: int, n_tokens: int, rng: np.random.Generator) -> np.ndarray:
    words = words[rng.integers(len(words), size=POOL // 8)]
    at, positions = rng.integers(length, size=(len(words), 1)), np.arange(length)
    shift = words.shape[1] - length
    edited = np.take_along_axis(words, (positions + shift * (positions >= at)).clip(0, words.shape[1] - 1), 1)
    return distinct(edited if shift > 0 else np.where(positions == at, rng.integers(n_tokens, size=at.shape), edited))


def continuations(acceptor: Machine, words: np.ndarray) -> np.ndarray:
    """(n, length + 1, tokens + 1): after each prefix, which tokens may come next, and whether it may end."""
    live = acceptor.prefixes() if isinstance(acceptor, FiniteMachine) else None
    machine, sinks = live or acceptor, getattr(acceptor, "sinks", ())
    rows: dict[object, list[bool]] = {}
    table = np.zeros((len(words), words.shape[1] + 1, len(acceptor.alphabet) + 1), dtype=bool)
    for word, out in zip(words.tolist(), table):
        config = machine.start
        for t, symbol in enumerate([*word, 0]):
            if config not in rows:
                (following,) = machine.successors([config])
                rows[config] = [bool(machine.output(c) or (not live and c[0] not in sinks)) for c in following]
            out[t, :-1], config = rows[config], machine.advance(config, symbol)
    places, labels = acceptor.along(words)
    table[..., -1] = np.array(labels, dtype=bool)[places]
    return table


def stack_actions(machine: Machine, words: np.ndarray) -> np.ndarray:
    """(n, length, 3): whether the machine pops and pushes at each step, and whether that matters.

    One counter is a stack as deep as its size. Other machines have no actions to show.
    """
    actions = np.zeros((*words.shape, 3), dtype=bool)
    if not isinstance(machine, PushdownMachine) and machine.n_counters != 1:
        return actions
    for word, out in zip(words.tolist(), actions):
        config = machine.start
        for t, symbol in enumerate(word):
            before, config = config, machine.advance(config, symbol)
            old, new = (len(c[1]) if isinstance(machine, PushdownMachine) else abs(c[1][0]) for c in (before, config))
            replaced = new == old and before[1] != config[1]
            out[t] = new < old or replaced, new > old or replaced, config[0] not in getattr(machine, "sinks", ())
    return actions


def move_kinds(machine: Machine, words: np.ndarray) -> np.ndarray:
    """(n, length): a number for each step, the same where the state, the token and the top or sign are."""
    numbers: dict[object, int] = {}
    kinds, sinks = np.zeros(words.shape, dtype=np.int64), getattr(machine, "sinks", ())
    for word, out in zip(words.tolist(), kinds):
        config = machine.start
        for t, symbol in enumerate(word):
            state, memory = (config, ()) if isinstance(machine, FiniteMachine) else config
            top = memory[-1:] if isinstance(machine, PushdownMachine) else tuple(np.sign(memory))
            out[t] = numbers.setdefault(state if state in sinks else (state, top, symbol), len(numbers))
            config = machine.advance(config, symbol)
    return kinds
