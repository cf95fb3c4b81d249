"""The test behind "explained": on fresh words, and on the module, the machine must match each output separately."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from extractor.circuit.heads import Head
from extractor.labels import show_output
from extractor.machines.base import Machine
from extractor.networks.oracles import NO_OUTPUT
from extractor.querying.evidence import Confusion, Evidence, coded_along
from extractor.querying.rare_words import add_near_misses, add_network_words
from extractor.querying.task import Task
from extractor.verifying.word_tests import listed_words
from extractor.words import Symbols, Word, percent, show_word

HIGH = 0.95  # the least share, for every output, of a machine that explains the network
# These two tell drift from a rule that the machine lacks. They were chosen on trained networks with known languages.
SURE_LENGTH = 9  # an error on a word this short is hardly drift
SHARP = 0.4  # the least margin of a firm decision, as a share of the median margin
RANDOM_WORDS, LED_WORDS, MOST_DATA = 500, 500, 1000
SHORTEST_MISTAKES = 8
SHOWN_OUTPUTS = 8


@dataclass(frozen=True)
class Share:
    """Of the words to which either the machine or the network gives an output, those to which both do."""

    both: int
    either: int

    @property
    def share(self) -> float:
        return self.both / self.either

    def __str__(self) -> str:
        return f"{percent(self.share)} ({self.both:,} of {self.either:,})"


@dataclass(frozen=True)
class Agreement:
    by_output: dict[str, Share]
    words: int  # distinct ones
    length: int
    on_data: dict[str, Share] = field(default_factory=dict)  # the same, on whole words of `data`
    mistakes: tuple[Symbols, ...] = field(default=(), repr=False)  # the shortest first
    sure_of: Word | None = None  # a short word that the machine gets wrong, and on which the network is in no doubt

    @property
    def high(self) -> bool:
        return bool(self.by_output) and is_high(self.by_output) and is_high(self.on_data) and self.sure_of is None

    def __str__(self) -> str:
        text = f"{_listed(self.by_output)}, on {self.words:,} fresh words up to length {self.length}."
        if self.on_data:
            text += f" On the data: {_listed(self.on_data)}."
        if self.sure_of is not None and is_high(self.by_output):
            text += f" But the machine is wrong on {show_word(self.sure_of)}, where the network is in no doubt."
        return text

    def to_dict(self) -> dict[str, Any]:
        by_output, on_data = ({k: vars(v) for k, v in shares.items()} for shares in (self.by_output, self.on_data))
        return {"by_output": by_output, "on_data": on_data, "words": self.words, "length": self.length}


def is_high(shares: dict[str, Share], least: float = HIGH) -> bool:
    return all(share.share >= least for share in shares.values())


def measure_agreement(task: Task, machine: Machine, length: int, attempt: int = 0, depth: int = 0) -> Agreement:
    """Words are drawn from the network's side and from the machine's. Each `attempt` draws others.

    `depth` is the length that it takes to go through the machine. No mistake within that is put down to drift.
    """
    task.budget.tick("testing the machine on fresh words")
    evidence, rng = Evidence(task, task.truth), task.rng(f"agreement {attempt}")
    add_network_words(evidence, length, RANDOM_WORDS, rng)
    evidence.add(listed_words(task.n_tokens, length))  # which the verdicts will see too
    evidence.add(machine.sample(LED_WORDS, length, rng))
    add_near_misses(evidence, length, rng)
    confusion, head = evidence.confusion(machine), task.network.framing.head
    on_data = shares_of(_confusion_on_data(task, machine, rng), head)
    mistakes = tuple(evidence.counterexamples(machine))
    sure = _sure_mistake(evidence, mistakes, max(SURE_LENGTH, depth))
    return Agreement(shares_of(confusion, head), confusion.total(), length, on_data, mistakes, sure)


def _sure_mistake(evidence: Evidence, mistakes: tuple[Symbols, ...], longest: int) -> Word | None:
    """Drift begins late, and in doubt. If the network is firm on most of the shortest mistakes, the machine lacks a
    rule, however rarely that applies: as two counters do that stand in for a stack."""
    oracle, sure = evidence.oracle, []
    short = [word for word in mistakes[:SHORTEST_MISTAKES] if len(word) <= longest]
    if not short:
        return None
    codes = np.concatenate([batch.codes[batch.new] for batch in evidence.batches])
    margins = np.concatenate([oracle.margins_along(batch.words)[batch.new] for batch in evidence.batches])
    for word in short:
        row = np.array([word], dtype=np.int64)
        usual = margins[codes == oracle.codes_along(row)[0, -1]]  # a network may be far firmer on one output
        if len(usual) and oracle.margins_along(row)[0, -1] >= SHARP * np.median(usual):
            sure.append(word)
    return tuple(oracle.alphabet[s] for s in sure[0]) if 2 * len(sure) > len(short) else None


def shares_of(confusion: Confusion, head: Head) -> dict[str, Share]:
    both, either = Counter[str](), Counter[str]()
    for pair, count in sorted(confusion.items(), reverse=True):
        if head.predicts and pair == (0, 0):
            continue  # both have long since refused the word
        ours, theirs = (_claims(code, head) for code in pair)
        both.update({claim: count for claim in ours if claim in theirs})
        either.update(dict.fromkeys([*ours, *theirs], count))
    return {claim: Share(both[claim], count) for claim, count in either.items()}


def _claims(code: int, head: Head) -> list[str]:
    """What an output says. A set of next symbols says something of each symbol."""
    if code == NO_OUTPUT:
        return [show_output(None)]
    label = head.label(code)
    if not isinstance(label, frozenset):
        return [show_output(label)]
    return [f"{token} next" if token in label else f"not {token}" for token in head.labels if token is not None]


def _confusion_on_data(task: Task, machine: Machine, rng: np.random.Generator) -> Confusion:
    """Whole words, at their own lengths, since their prefixes may be nothing like what the network was trained on."""
    by_length: dict[int, list[Symbols]] = {}
    for word in data_sample(task, MOST_DATA, rng):
        if len(word) >= max(task.min_length, task.network.shortest_word):
            by_length.setdefault(len(word), []).append(word)
    confusion: Confusion = Counter()
    for same in by_length.values():
        words = np.array(same, dtype=np.int64)
        ours, theirs = coded_along(task, machine, words)[:, -1], task.truth.last_codes(words)
        confusion.update(zip(ours.tolist(), theirs.tolist()))
    return confusion


def data_sample(task: Task, most: int, rng: np.random.Generator) -> list[Symbols]:
    """Distinct words of the data, cut to `max_length` and to what the model takes."""
    chosen = [task.data[i][: task.max_length] for i in rng.permutation(len(task.data))[:most]]
    longest = task.network.longest_within(max(map(len, chosen), default=0))
    return list(dict.fromkeys(word[:longest] for word in chosen))


def _listed(shares: dict[str, Share]) -> str:
    """The worst first, where there are too many to show."""
    named = list(shares) if len(shares) <= SHOWN_OUTPUTS else sorted(shares, key=lambda name: shares[name].share)
    text = ", ".join(f"{name} {shares[name]}" for name in named[:SHOWN_OUTPUTS])
    if len(shares) > SHOWN_OUTPUTS:
        return f"{text}, and {len(shares) - SHOWN_OUTPUTS} more that are no lower"
    return text
