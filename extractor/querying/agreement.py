"""The test behind "explained": on fresh words, and on the module, the machine must match each output separately."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from extractor.circuit import Head
from extractor.labels import show_output
from extractor.machines import Machine
from extractor.networks.oracles import NO_OUTPUT
from extractor.querying.evidence import Confusion, Evidence, coded_along, grouped
from extractor.querying.firmness import Firmness
from extractor.querying.rare_words import add_near_misses, add_network_words
from extractor.querying.task import Task
from extractor.verifying.word_tests import listed_words
from extractor.words import Symbols, Word, percent, show_word

HIGH_SHARE = 0.95  # the least, for every output, of a machine that explains the network
DRIFT_FREE_LENGTH = 9  # an error on a word this short is hardly drift. Chosen on trained networks with known languages
FRESH_RANDOM_WORDS, FRESH_GUIDED_WORDS, FRESH_DATA_WORDS = 500, 500, 1000  # chosen by trial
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
    sure_of: Word | None = None  # a short word that the machine gets wrong, and on which the network is firm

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


def is_high(shares: dict[str, Share], least: float = HIGH_SHARE) -> bool:
    return all(share.share >= least for share in shares.values())


def own_shares(shares: dict[str, Share], machine: Machine, head: Head) -> dict[str, Share]:
    """Of a next-symbol machine, without what it never says: one slip on a symbol that it always allows would have a
    share of nothing."""
    if not head.predicts:
        return shares
    said = {claim for label in machine.labels if label for claim in _claims(head.code(label), head)}
    return {claim: share for claim, share in shares.items() if claim in said or claim.endswith(" next")}


def measure_agreement(task: Task, machine: Machine, length: int, attempt: int = 0, depth: int = 0) -> Agreement:
    """Words are drawn from the network's side and from the machine's. Each `attempt` draws others.

    `depth` is the length that it takes to go through the machine. No mistake within that is put down to drift.
    """
    task.budget.tick("testing the machine on fresh words")
    evidence = Evidence(task, task.truth)
    rng = task.rng(f"agreement {attempt}")
    listed = listed_words(task.n_tokens, length)  # which the verdicts will see too
    if listed.shape[1] == length:  # these are all the words that there are
        evidence.add(listed)
    else:
        add_network_words(evidence, length, FRESH_RANDOM_WORDS, rng)
        evidence.add(listed)
        evidence.add(machine.guided_words(FRESH_GUIDED_WORDS, length, rng))
        add_near_misses(evidence, length, rng)
    confusion = evidence.confusion(machine)
    on_data = shares_of(_confusion_on_data(task, machine, rng), task.head)
    mistakes = tuple(evidence.counterexamples(machine))
    short = [word for word in mistakes if len(word) <= max(DRIFT_FREE_LENGTH, depth)]
    firm = Firmness(evidence).missing_rule(short) if short else None
    sure_of = None if firm is None else task.tokens(firm)
    return Agreement(shares_of(confusion, task.head), confusion.total(), length, on_data, mistakes, sure_of)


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
    least = max(task.min_length, task.network.shortest_word)
    confusion: Confusion = Counter()
    for same in grouped(word for word in task.data_sample(FRESH_DATA_WORDS, rng) if len(word) >= least):
        words = np.array(same, dtype=np.int64)
        ours, theirs = coded_along(task.head, machine, words)[:, -1], task.truth.last_codes(words)
        confusion.update(zip(ours.tolist(), theirs.tolist()))
    return confusion


def as_noun(output: str) -> str:
    """Before a figure, a class that is a number would read as part of it."""
    return f"class {output}" if output.isdigit() else output


def _listed(shares: dict[str, Share]) -> str:
    """The worst first, where there are too many to show."""
    if len(shares) <= SHOWN_OUTPUTS:
        return ", ".join(f"{as_noun(name)} {share}" for name, share in shares.items())
    worst = sorted(shares.items(), key=lambda item: item[1].share)[:SHOWN_OUTPUTS]
    return f"{_listed(dict(worst))}, and {len(shares) - SHOWN_OUTPUTS} more that are no lower"
