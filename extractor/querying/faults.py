"""Where the network itself leaves the machine, on words of any length."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from extractor.machines import CounterMachine, FiniteMachine, Machine, PushdownMachine
from extractor.machines.sampling import distinct, random_words
from extractor.querying.beam_search import beam_counterexamples
from extractor.querying.by_length import Accuracy, LengthCounts
from extractor.querying.counting import first_miscount
from extractor.querying.evidence import Evidence, confirmed_faults
from extractor.querying.pumping import pumped_faults
from extractor.querying.task import Task
from extractor.verifying.word_tests import by_length
from extractor.words import Symbols, Word, show_word, symbols_of

# These bound time, and were chosen by trial.
LONG_WORDS = 96  # random ones, and as many that the machine guides
LEAST_SEARCHED, MOST_SEARCHED = 64, 1024  # their length, unless the user asks for more
MOST_MEASURED_STATES = 10**5  # a larger machine's depth is not worked out
SHORTENED_FAULTS, CUT_SIZES, CUT_PLACES = 4, (1, 2, 3, 4, 8, 16), 64  # a piece of each size is cut at so many places
MOST_CUT_SYMBOLS = 2**19  # that the shortening of faults may ask about
QUADRATIC_DISCOUNT = 32  # where each prefix is a call of its own, a word of n symbols counts as n² over this


@dataclass(frozen=True)
class Faults:
    """`words` were each run on the module and on the machine. The shortest found comes first."""

    words: tuple[Word, ...] = ()
    accuracy_by_length: dict[int, float] = field(default_factory=dict)  # the share of test words on which they agree
    length: int = 0  # how far the search of words of all kinds went; 0 if it was cut short
    stops_counting_at: int | None = None  # the least n found at which it errs on counting up to n and down again
    counts_tested: int = 0  # the greatest such n that was tried
    pumped_to: int = 0  # the length to which cycles were repeated, which is done where shorter words show no fault
    of_stack: bool = False  # n is the depth of a stack
    by_length: dict[int, Accuracy] = field(default_factory=dict)  # the counts behind `accuracy_by_length`

    @property
    def shortest(self) -> Word | None:
        return self.words[0] if self.words else None

    def __str__(self) -> str:
        if self.shortest is not None:
            text = f"from length {len(self.shortest):,}, on {show_word(self.shortest)}"
        elif not self.length:
            return "not known, as the search was cut short"
        else:
            text = f"none found, on words up to length {self.length:,}"
            if self.pumped_to:
                text += f", nor on cycles repeated to length {self.pumped_to:,}"
        return f"{text}. {self.show_counting()}" if self.show_counting() else text

    def show_lengths(self) -> str:
        """A line for the length of the first fault, and for some others."""
        first = len(self.words[0]) if self.words else 0
        if first > self.length:  # every length that was measured would show 100%
            return ""
        shown = sorted({first, *(self.length // part for part in (4, 2, 1))} & self.by_length.keys())
        return "\n".join(f"at {length}, {self.by_length[length]}" for length in shown if length >= first)

    def show_counting(self) -> str:
        if self.stops_counting_at:
            stops = "stops following the stack at depth" if self.of_stack else "stops counting at n ="
            return f"Straight up and down, it {stops} {self.stops_counting_at:,}"
        if self.counts_tested:
            goes = "follows the stack at every depth" if self.of_stack else "counts rightly at every n"
            return f"Straight up and down, it {goes} tried, up to {self.counts_tested:,}"
        return ""

    def to_dict(self) -> dict[str, Any]:
        return {
            "words": [list(word) for word in self.words],
            "accuracy_by_length": {str(length): share for length, share in self.accuracy_by_length.items()},
            "by_length": {str(length): accuracy.to_dict() for length, accuracy in self.by_length.items()},
            "searched_to_length": self.length,
            "pumped_to_length": self.pumped_to,
            "stops_counting_at": self.stops_counting_at,
        }


def long_words(task: Task, machine: Machine) -> np.ndarray:
    """The same words whenever they are asked for, so the network's outputs on them are remembered."""
    if machine not in task.long_words:
        length, rng = search_length(task, machine), task.rng("long words")
        words = machine.guided_words(LONG_WORDS, length, rng)
        if not task.head.predicts:  # where a random word would soon be cut off
            words = np.concatenate([random_words(task.n_tokens, LONG_WORDS, length, rng), words])
        task.long_words[machine] = distinct(words)
    return task.long_words[machine]


def search_length(task: Task, machine: Machine) -> int:
    """Twice as far as the user asks, or as it takes to get to the machine's farthest state."""
    depth = 0
    if isinstance(machine, FiniteMachine) and machine.n_states < MOST_MEASURED_STATES:
        depth = max(map(len, machine.access.values()))
    wanted = max(LEAST_SEARCHED, 2 * max(task.max_length or 0, depth, task.min_length))
    return task.network.longest_within(min(wanted, max(MOST_SEARCHED, task.max_length or 0, task.first_length)))


def find_faults(task: Task, machine: Machine, known: list[Symbols], explained: bool) -> Faults:
    """`known` words are tried too. Counting is tested only against a machine that explains the network."""
    length = search_length(task, machine)
    evidence = Evidence(task, task.truth)
    evidence.add(long_words(task, machine))
    suspects = [*known, *evidence.counterexamples(machine), *beam_counterexamples(task, machine, length)]
    found, counts = confirmed_faults(task, machine, suspects), LengthCounts(evidence, machine)
    counts.add([*found, *known])

    def joined(more: list[Symbols]) -> list[Symbols]:
        counts.add(more)  # first, so that a timeout cannot leave a fault that its length does not show
        return by_length([*found, *more])

    miscount, tried, pumped_to = None, 0, 0
    if explained and isinstance(machine, CounterMachine | PushdownMachine):
        with task.budget.attempt("testing how far the network counts"):
            miscount, tried, miscounted = first_miscount(task, machine)
            found = joined(miscounted)
    if not found or len(found[0]) > length:
        with task.budget.attempt("repeating the machine's cycles"):
            pumped, pumped_to = pumped_faults(task, machine, length)
            found = joined(pumped)
    if found:
        with task.budget.attempt("shortening the faults"):
            shortened = shortened_faults(task, machine, found)
            counts.add(shortened)
            found = shortened
    words, of_stack = tuple(map(task.tokens, found)), isinstance(machine, PushdownMachine)
    return _with_counts(Faults(words, {}, length, miscount, tried, pumped_to, of_stack), counts)


def recounted(task: Task, machine: Machine, faults: Faults) -> Faults:
    """After another search has added to `faults.words`."""
    evidence = Evidence(task, task.truth)
    evidence.add(long_words(task, machine))
    counts = LengthCounts(evidence, machine)
    counts.add([tuple(symbols_of(word, machine.alphabet)) for word in faults.words])
    return _with_counts(faults, counts)


def _with_counts(faults: Faults, counts: LengthCounts) -> Faults:
    accuracies = counts.accuracies()
    shares = {length: accuracy.overall.share for length, accuracy in accuracies.items()}
    return replace(faults, accuracy_by_length=shares, by_length=accuracies)


def shortened_faults(task: Task, machine: Machine, faults: list[Symbols]) -> list[Symbols]:
    return confirmed_faults(task, machine, [*faults, *_shortened(task, machine, faults[:SHORTENED_FAULTS])])


def _shortened(task: Task, machine: Machine, words: list[Symbols]) -> list[Symbols]:
    """Cut pieces out of the words for as long as they stay faults."""
    left = MOST_CUT_SYMBOLS
    while words and len(words[0]) > task.min_length:
        shortest = len(words[0])
        places = [(word, i) for word in words for i in range(0, len(word), 1 + len(word) // CUT_PLACES)]
        cuts = {word[:i] + word[i + size :] for word, i in places for size in CUT_SIZES if i + size <= len(word)}
        left -= sum(len(cut) if task.oracle.reads_along else len(cut) ** 2 // QUADRATIC_DISCOUNT for cut in cuts)
        if left < 0:
            break
        evidence = Evidence(task)
        evidence.add_words(by_length(cuts))
        words = by_length([*words, *evidence.counterexamples(machine)])[:SHORTENED_FAULTS]
        if len(words[0]) == shortest:
            break
    return words
