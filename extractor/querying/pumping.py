"""Looks for faults on long words that repeat a cycle. Drift adds up along one, and random words soon leave it."""

import itertools

import numpy as np

from extractor.budget import keep_time
from extractor.machines import Machine
from extractor.machines.sampling import random_words
from extractor.querying.evidence import Evidence, confirmed_faults
from extractor.querying.task import Task
from extractor.verifying.word_tests import by_length
from extractor.words import Symbols

Lasso = tuple[Symbols, Symbols]  # a word that leads to a cycle, and the cycle
Pumps = tuple[tuple[int, int], ...]
# These bound time, and were chosen by trial.
LASSO_WORDS, LASSO_LENGTH = 64, 24  # of the guided words in which cycles are looked for, and of the random ones
PIECE_STARTS, PIECE_LENGTHS, LEAST_CUT_LENGTH = range(4), range(2, 7), 8  # pieces are cut from words at least so long
PUMPS = ((192, 384), (24, 4096))  # how many cycles are pumped to what length: many some way, and then a few far
PUMP_PRODUCTS, LEAST_CYCLES = 2**34, 6  # a large model gets fewer: symbols times weights, for about a second
TAIL_LENGTH, TAIL_PART = 32, 16  # the most symbols after the last turn, and the least ratio of the word's length to it


def pumped_faults(task: Task, machine: Machine, searched: int, pumps: Pumps = PUMPS) -> tuple[list[Symbols], int]:
    """Faults past the length that has been `searched`, and the length that was reached."""
    rng = task.rng("pumping")
    lassos = lassos_of(machine, min(searched, LASSO_LENGTH), rng)
    reached = 0
    for most, wanted in pumps:
        length = task.longest_call(wanted)
        if length <= max(searched, reached):
            continue
        count = min(most, max(PUMP_PRODUCTS // (length * max(task.network.n_weights, 1)), LEAST_CYCLES))
        found, answered = faults_on_lassos(task, machine, _some(lassos, count, rng), length, rng, searched)
        if not answered:
            break
        if not found and not reached:
            found = _faults_off_runs(task, machine, lassos, length, count // 2)
        reached = length
        if found:
            return found, reached
    return [], reached


def faults_on_lassos(
    task: Task, machine: Machine, lassos: list[Lasso], length: int, rng: np.random.Generator, searched: int = 0
) -> tuple[list[Symbols], bool]:
    """And whether the module could be asked. Each word has a random tail, as drift may show only off the cycle."""
    tail = min(length // TAIL_PART, TAIL_LENGTH)
    pumped = [(stem + cycle * (length // len(cycle) + 1))[: length - tail] for stem, cycle in lassos]
    evidence = Evidence(task, task.truth)
    evidence.add(np.hstack([np.array(pumped, dtype=np.int64), machine.guided_words(len(lassos), tail, rng)]), long=True)
    asked = evidence.batches[0].asked
    found = confirmed_faults(task, machine, evidence.counterexamples(machine))
    if found and not asked[0, task.min_length : len(found[0])].all():
        found.append(_first_along(task, machine, found[0], searched))
    return by_length(found), bool(asked.any())


def _faults_off_runs(task: Task, machine: Machine, lassos: list[Lasso], length: int, most: int) -> list[Symbols]:
    """A long run of one token, and then each other token. A leak may show on just one, which a random tail can miss."""
    runs = [stem + cycle * (length - 1 - len(stem)) for stem, cycle in lassos if len(cycle) == 1]
    words = [(*run, symbol) for run in runs for symbol in range(task.n_tokens) if symbol != run[-1]][:most]
    if not words:
        return []
    evidence = Evidence(task, task.truth)
    evidence.add(np.array(words, dtype=np.int64), long=True)
    return confirmed_faults(task, machine, evidence.counterexamples(machine))


def lassos_of(machine: Machine, length: int, rng: np.random.Generator) -> list[Lasso]:
    """Cycles that walks of the machine go round, and runs of one token. The shortest and the nearest come first."""
    guided = machine.guided_words(LASSO_WORDS, length, rng)
    uniform = random_words(len(machine.alphabet), LASSO_WORDS, length, rng)
    words = [tuple(word) for word in np.concatenate([guided, uniform]).tolist()]
    found: dict[object, Lasso] = {}
    configs = [machine.start] * len(words)
    met: list[dict[object, int]] = [{} for _ in words]
    for t in range(length):
        keep_time()
        for word, config, seen in zip(words, configs, met):
            found.setdefault((config, word[t : t + 1]), (word[:t], word[t : t + 1]))
            if config in seen:
                found.setdefault((config, word[seen[config] : t]), (word[: seen[config]], word[seen[config] : t]))
            seen[config] = t
        configs = [machine.advance(config, word[t]) for config, word in zip(configs, words)]
    # A short piece repeated comes round to a cycle too, though it may take several turns to.
    cuts = zip(words, itertools.cycle(PIECE_STARTS), itertools.cycle(PIECE_LENGTHS))
    pieces = [(word[:i], word[i : i + n]) for word, i, n in cuts if length >= LEAST_CUT_LENGTH]
    return sorted(dict.fromkeys([*found.values(), *pieces]), key=lambda lasso: (len(lasso[1]), len(lasso[0])))


def _some(lassos: list[Lasso], count: int, rng: np.random.Generator) -> list[Lasso]:
    """Two thirds are the first lassos, and the rest are drawn."""
    first, others = lassos[: count * 2 // 3], lassos[count * 2 // 3 :]
    return first + [others[i] for i in rng.permutation(len(others))[: count // 3]]


def _first_along(task: Task, machine: Machine, fault: Symbols, right: int) -> Symbols:
    """Where only some prefixes were asked, halve the gap between a length that is right and one that is wrong."""
    wrong = len(fault)
    while wrong - right > 1:
        middle = (right + wrong) // 2
        if found := confirmed_faults(task, machine, [fault[: middle - 1], fault[:middle]]):
            wrong = len(found[0])
        else:
            right = middle
    return fault[:wrong]
