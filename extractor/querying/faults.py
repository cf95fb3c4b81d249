"""Where the network itself leaves the machine, on words of any length."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine
from extractor.machines.sampling import distinct, random_words
from extractor.querying.beam_search import hunted
from extractor.querying.evidence import Evidence
from extractor.querying.pumping import lassos, pumped_words, winding_words
from extractor.querying.task import Task
from extractor.verifying.word_tests import by_length
from extractor.words import Symbols, Word, percent, show_word

LONG_WORDS = 96  # random ones, and as many that the machine leads
LEAST_LENGTH = 64
PUMPS = ((192, 384), (24, 4096))  # how many cycles are pumped to what length: many some way, and then a few far
PUMP_PRODUCTS, LEAST_CYCLES = 2**34, 6  # a large model gets fewer: symbols times weights, for about a second
TAIL_LENGTH = 32
MOST_PRODUCTS = 2**32  # symbols times weights for one word, about a second of a call that cannot be interrupted
LONGEST_QUADRATIC = 384
COUNTS = (range(1, 33), (64, 128, 256), (512, 1024, 2048))  # each group is one batch
TASTES, KEPT_TASTES = 16, 4  # ways to choose among like moves when winding counters: tried, and kept
MOST_CUT_SYMBOLS = 2**19  # that the shortening of faults may ask about
KEPT_FAULTS = 8


@dataclass(frozen=True)
class Faults:
    """`words` were each run on the module and on the machine. The shortest found comes first."""

    words: tuple[Word, ...] = ()
    accuracy_by_length: dict[int, float] = field(default_factory=dict)  # the share of test words on which they agree
    length: int = 0  # how far the search of words of all kinds went; 0 if it was cut short
    stops_counting_at: int | None = None  # the least n found at which it errs on counting up to n and down again
    counts_tested: int = 0  # the greatest such n that was tried
    pumped_to: int = 0  # the length to which cycles were repeated, which is done where shorter words show no fault

    @property
    def shortest(self) -> Word | None:
        return self.words[0] if self.words else None

    def __str__(self) -> str:
        if not self.length:
            return "not known, as the search was cut short"
        if self.shortest is None:
            text = f"none found, on words up to length {self.length:,}"
            if self.pumped_to:
                text += f", nor on cycles repeated to length {self.pumped_to:,}"
        else:
            text = f"from length {len(self.shortest):,}, on {show_word(self.shortest)}"
            shown = sorted({self.length // part for part in (8, 4, 2, 1)} & self.accuracy_by_length.keys())
            if shown and len(self.shortest) <= self.length:
                shares = ", ".join(f"{percent(self.accuracy_by_length[n])} at {n}" for n in shown)
                text += f". Accuracy by length: {shares}"
        if self.stops_counting_at:
            text += f". Straight up and down, it stops counting at n = {self.stops_counting_at:,}"
        elif self.counts_tested:
            text += f". Straight up and down, it counts rightly at every n tried, up to {self.counts_tested:,}"
        return text

    def to_dict(self) -> dict[str, Any]:
        return {
            "words": [list(word) for word in self.words],
            "accuracy_by_length": {str(length): share for length, share in self.accuracy_by_length.items()},
            "searched_to_length": self.length,
            "pumped_to_length": self.pumped_to,
            "stops_counting_at": self.stops_counting_at,
        }


def long_words(task: Task, machine: Machine) -> np.ndarray:
    """The same words whenever they are asked for, so the network's outputs on them are remembered."""
    length, rng = search_length(task, machine), task.rng("long words")
    words = machine.sample(LONG_WORDS, length, rng)
    if not task.network.framing.head.predicts:  # where a random word would soon be cut off
        words = np.concatenate([random_words(task.n_tokens, LONG_WORDS, length, rng), words])
    return distinct(words)


def search_length(task: Task, machine: Machine) -> int:
    depth = (
        len(next(reversed(machine.access.values())))
        if isinstance(machine, FiniteMachine) and machine.n_states < 10**5
        else 0
    )
    wanted = max(LEAST_LENGTH, 2 * (task.max_length or 0), 2 * depth, 2 * task.min_length)
    return task.network.longest_within(min(wanted, max(1024, task.max_length or 0, task.first_length)))


def find_faults(task: Task, machine: Machine, known: list[Symbols], explained: bool) -> Faults:
    """`known` words are tried too. Counting is tested only against a machine that explains the network."""
    evidence, length = Evidence(task, task.truth), search_length(task, machine)
    evidence.add(long_words(task, machine))
    accuracy = 1 - evidence.wrong(machine)[0].mean(0)
    found = _confirmed(task, machine, [*known, *evidence.counterexamples(machine), *hunted(task, machine, length)])
    miscount, tried, pumped_to = None, 0, 0
    if explained and isinstance(machine, CounterMachine):
        with task.budget.attempt("testing how far the network counts"):
            miscount, tried, miscounted = _first_miscount(task, machine)
            found = by_length([*found, *miscounted])
    if not found or len(found[0]) > length:
        with task.budget.attempt("repeating the machine's cycles"):
            pumped, pumped_to = _pumped_faults(task, machine, length)
            found = by_length([*found, *pumped])
    if found:
        with task.budget.attempt("shortening the faults"):
            found = _confirmed(task, machine, [*found, *_shortened(task, machine, found[:4])])
    words = tuple(tuple(machine.alphabet[s] for s in symbols) for symbols in found)
    shares = {n: float(accuracy[n]) for n in range(task.min_length, length + 1)}
    return Faults(words, shares, length, miscount, tried, pumped_to)


def _confirmed(task: Task, machine: Machine, suspects: list[Symbols]) -> list[Symbols]:
    """The shortest that are faults when the module is called on that word alone."""

    def is_fault(symbols: Symbols) -> bool:
        word = [machine.alphabet[s] for s in symbols]
        return len(word) >= task.min_length and task.truth.run(word) != machine.run(word)

    return list(itertools.islice(filter(is_fault, by_length(suspects)), KEPT_FAULTS))


def longest_call(task: Task, wanted: int) -> int:
    """`wanted`, or the greatest length at which the module can be called in good time."""
    affordable = LONGEST_QUADRATIC if task.network.is_quadratic else wanted
    return task.network.longest_within(min(wanted, affordable, MOST_PRODUCTS // max(task.network.n_weights, 1)))


def _pumped_faults(task: Task, machine: Machine, searched: int) -> tuple[list[Symbols], int]:
    """Drift adds up along a cycle, and random words leave every cycle soon. Gives the length reached as well."""
    rng, reached = task.rng("pumping"), 0
    cycles = lassos(machine, searched, rng)
    for most, wanted in PUMPS:
        length = longest_call(task, wanted)
        if length <= max(searched, reached):
            continue
        count = min(most, max(PUMP_PRODUCTS // (length * max(task.network.n_weights, 1)), LEAST_CYCLES))
        others = cycles[count * 2 // 3 :]
        chosen = cycles[: count * 2 // 3] + [others[i] for i in rng.permutation(len(others))[: count // 3]]
        tail = min(length // 16, TAIL_LENGTH)  # drift may show only once a word leaves its cycle
        words = np.hstack([pumped_words(chosen, length - tail), machine.sample(len(chosen), tail, rng)])
        evidence = Evidence(task, task.truth)
        evidence.add_long(words)
        if not evidence.batches[0].asked.any():
            break
        reached = length
        if found := _confirmed(task, machine, evidence.counterexamples(machine)):
            skipped = np.flatnonzero(~evidence.batches[0].asked[0, task.min_length : len(found[0])])
            return [*found, _first_along(task, machine, found[0], searched)] if len(skipped) else found, reached
    return [], reached


def _first_along(task: Task, machine: Machine, fault: Symbols, right: int) -> Symbols:
    """Where only some prefixes were asked, halve the gap between a length that is right and one that is wrong."""
    wrong = len(fault)
    while wrong - right > 1:
        middle = (right + wrong) // 2
        if found := _confirmed(task, machine, [fault[: middle - 1], fault[:middle]]):
            wrong = len(found[0])
        else:
            right = middle
    return fault[:wrong]


def _first_miscount(task: Task, machine: CounterMachine) -> tuple[int | None, int, list[Symbols]]:
    """The least n that fails, the greatest n tried, and a word that fails. Only words that the machine can tell from
    their neighbours by counting are tried, since two dead states agree at any length."""
    tastes = task.rng("counting").random((TASTES, 2, task.n_tokens))
    words, lengths = winding_words(machine, np.full(TASTES, 4), tastes, LEAST_LENGTH)
    working = {words[i, :length].tobytes(): i for i, length in enumerate(lengths.tolist()) if length}
    tastes = tastes[list(working.values())[:KEPT_TASTES]]

    def trial(counts: list[int]) -> dict[int, list[Symbols]]:
        """The faults at each of the counts that could be tested."""
        rows = np.repeat(counts, len(tastes))
        words, lengths = winding_words(machine, rows, np.tile(tastes, (len(counts), 1, 1)), 10**6)
        usable = (lengths > 0) & (lengths <= longest_call(task, int(lengths.max())))
        if not usable.any():
            return {}
        rows, words, lengths = rows[usable], words[usable, : lengths[usable].max()], lengths[usable]
        evidence, found = Evidence(task, task.truth), {n: list[Symbols]() for n in rows.tolist()}
        if task.network.steps:
            evidence.add_long(words, lengths)
        else:
            evidence.add(words, lengths)
        for n, word, wrong in zip(rows.tolist(), words.tolist(), evidence.wrong(machine)[0]):
            if wrong.any():
                found[n].append(tuple(word[: wrong.argmax()]))
        return found

    groups = [list(group) for group in (COUNTS if task.network.steps else COUNTS[:1])]
    right, failing, fault, between = 0, None, list[Symbols](), list[int]()
    while groups and len(tastes):
        for n, suspects in sorted(trial(groups.pop(0)).items()):
            if found := _confirmed(task, machine, suspects):
                failing, fault = n, found[:1]
                break
            right = n
        if failing:  # look between the two, until there is nothing left there or nothing more can be tested
            tried, between = between, list(range(right + 1, failing, (failing - right) // 16 + 1))
            groups = [between] if between and between != tried else []
    return failing, failing or right, fault


def _shortened(task: Task, machine: Machine, words: list[Symbols]) -> list[Symbols]:
    """Cut pieces out of the words for as long as they stay faults."""
    left = MOST_CUT_SYMBOLS
    while words and len(words[0]) > task.min_length:
        evidence, shortest = Evidence(task), len(words[0])
        cuts = {
            w[:i] + w[i + k :]
            for w in words
            for k in (1, 2, 3, 4, 8, 16)
            for i in range(0, len(w) - k + 1, 1 + len(w) // 64)
        }
        left -= sum(len(cut) if task.oracle.reads_along else len(cut) ** 2 // 32 for cut in cuts)
        if left < 0:
            break
        evidence.add_words(by_length(cuts))
        words = by_length([*words, *evidence.counterexamples(machine)])[:4]
        if len(words[0]) == shortest:
            break
    return words
