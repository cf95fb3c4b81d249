"""Testing on words: compares any two things that give outputs, such as machines, predicates and networks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from extractor.budget import Budget, paced
from extractor.errors import InputError
from extractor.labels import same_output
from extractor.machines import Machine
from extractor.machines.sampling import all_words, distinct, exhaustive_length, random_words
from extractor.targets.labelled_words import LabelledWords
from extractor.targets.predicate import Predicate
from extractor.verifying.sides import Responder, Side
from extractor.verifying.verdict import Names, Verdict, different, from_length
from extractor.words import Symbols, Word, counted, joint_alphabet, percent, show_word, word_over

# All words of one length are tested if there are no more than this, or than the second if it is the last length.
LISTED_WORDS, LISTED_TO_THE_END = 1024, 4096
MOST_CONFIRMATIONS = 50  # differences in batches that are tried again alone. It bounds time
MISTAKES_KEPT = 10  # in a verdict on labelled words


@dataclass(frozen=True)
class WordSet:
    """Batches of words. Every prefix counts as a word, and all words up to `complete` are among them."""

    alphabet: tuple[str, ...]
    batches: tuple[np.ndarray, ...]
    complete: int

    def plus(self, words: Iterable[Sequence[int]]) -> WordSet:
        groups = itertools.groupby(by_length(map(tuple, words)), len)
        more = [np.array(list(group), dtype=np.int64) for length, group in groups if length]
        return replace(self, batches=(*self.batches, *more))

    def extent(self, min_length: int) -> str:
        sampled = sum(len(batch) for batch in self.batches if batch.shape[1] > self.complete)
        listed = f"any of the {from_length(min_length)} up to length {self.complete}"
        more = f"along {sampled:,} words up to length {max(batch.shape[1] for batch in self.batches)}"
        if self.complete < max(min_length, 1):
            return f"No difference {more}."
        return f"No difference on {listed}" + (f", nor {more}." if sampled else ".")


def listed_words(n_tokens: int, longest: int) -> np.ndarray:
    """All the words of the greatest length that can be listed, up to `longest`."""
    most = LISTED_TO_THE_END if n_tokens**longest <= LISTED_TO_THE_END else LISTED_WORDS
    return all_words(n_tokens, exhaustive_length(n_tokens, most, longest))


def sampled_words(
    alphabet: Sequence[str], count: int, length: int, rng: np.random.Generator, guides: Iterable[object]
) -> np.ndarray:
    """`count` random words, and as many from each guide that is a machine within the alphabet."""
    parts = [random_words(len(alphabet), count, length, rng)]
    for guide in guides:
        if isinstance(guide, Machine) and guide.alphabet and set(guide.alphabet) <= set(alphabet):
            places = np.array([alphabet.index(token) for token in guide.alphabet])
            parts.append(places[guide.guided_words(count, length, rng)])
    return np.concatenate(parts)


def word_set(
    alphabet: Sequence[str], lengths: Sequence[int], count: int, rng: np.random.Generator, guides: Sequence[object] = ()
) -> WordSet:
    """All short words, and `sampled_words` at each greater length."""
    listed = listed_words(len(alphabet), max(lengths))
    sampled = [distinct(sampled_words(alphabet, count, n, rng, guides)) for n in lengths if n > listed.shape[1]]
    return WordSet(tuple(alphabet), (listed, *sampled), listed.shape[1])


def by_length(words: Iterable[Symbols]) -> list[Symbols]:
    return sorted(sorted(set(words)), key=len)


def first_mismatches(words: np.ndarray, wrong: np.ndarray) -> list[Symbols]:
    """For each word that has one, its shortest prefix at which `wrong` is set. The shortest come first."""
    rows = np.flatnonzero(wrong.any(1))
    lengths = wrong[rows].argmax(1)
    prefixes = words[rows, : lengths.max(initial=0)]
    prefixes = distinct(np.where(np.arange(prefixes.shape[1]) < lengths[:, None], prefixes, -1))
    return by_length(tuple(word[:n]) for word, n in zip(prefixes.tolist(), (prefixes >= 0).sum(1).tolist()))


def find_witness(
    a: Side, b: Side, batches: Iterable[np.ndarray], min_length: int, short_enough: float, budget: Budget, doing: str
) -> Word | None:
    """The shortest word in the batches on which the sides differ, or the first found that is `short_enough`.

    A network's rounding depends on its batch, so a difference counts only once it shows on that word alone.
    """
    suspects: set[Symbols] = set()
    for batch in batches:
        budget.tick(f"{doing} on words of length {batch.shape[1]:,}")
        (left, left_labels), (right, right_labels) = a.along(batch, min_length), b.along(batch, min_length)
        differ = np.array([[not same_output(x, y) for y in right_labels] for x in left_labels])
        suspects.update(first_mismatches(batch, differ[left, right] & (np.arange(left.shape[1]) >= min_length)))
        if suspects and min(map(len, suspects)) <= short_enough:
            break
    words = (tuple(a.alphabet[s] for s in symbols) for symbols in by_length(suspects)[:MOST_CONFIRMATIONS])
    return next((word_over(word, a.alphabet) for word in words if not same_output(a.run(word), b.run(word))), None)


def compare_on_words(
    a: Responder, b: Responder, names: Names, words: WordSet, min_length: int, budget: Budget
) -> Verdict:
    left, right, doing = Side(a, words.alphabet), Side(b, words.alphabet), f"comparing {names[0]} with {names[1]}"
    word = find_witness(left, right, words.batches, min_length, words.complete, budget, doing)
    if word is None:
        return Verdict("agrees", None, words.extent(min_length))
    return different(word, names, (left.run(word), right.run(word)), len(word) <= max(words.complete + 1, min_length))


def compare_with_labels(responder: Responder, labelled: LabelledWords, words: Sequence[Word], names: Names) -> Verdict:
    """`words` are those of the labelled ones that count, the shortest first."""
    if not words:
        raise InputError(f"There is no word to compare {names[0]} and {names[1]} on, at the lengths that count.")
    if isinstance(responder, LabelledWords):
        responder, labelled = _in_like_terms(responder, labelled, names)
    outputs = Side(responder).run_batch(words)
    if isinstance(responder, Machine | Predicate):  # a network's judge has done this, and knows all its classes
        labelled = labelled.against({*(responder.labels if isinstance(responder, Machine) else outputs)}, names[0])
    said = zip(paced(words, f"running {len(words):,} labelled words"), outputs)
    wrong = {word: output for word, output in said if not same_output(output, labelled.labels[word])}
    accuracy, left_out = 1 - len(wrong) / len(words), len(labelled.labels) - len(words)
    scope = counted(len(words), "labelled word") + (f" ({left_out:,} more left out)" if left_out else "")
    if not wrong:
        return Verdict("agrees", None, f"Right on all {scope}, up to length {len(words[-1])}.", accuracy=1.0)
    alphabet = joint_alphabet(responder.alphabet, labelled.alphabet)
    first, *others = mistakes = tuple(word_over(word, alphabet) for word in list(wrong)[:MISTAKES_KEPT])
    verdict = different(first, names, (wrong[first], labelled.labels[first]), False)
    evidence = f"{verdict.evidence} Right on {len(words) - len(wrong):,} of {scope}: {percent(accuracy)}."
    if others:
        evidence += f" The next mistakes: {', '.join(map(show_word, others[:3]))}."
    return replace(verdict, evidence=evidence, accuracy=accuracy, mistakes=mistakes)


def _in_like_terms(a: LabelledWords, b: LabelledWords, names: Names) -> tuple[LabelledWords, LabelledWords]:
    """A file of 0 and 1 is an acceptor, unless the other has classes, of which those are some."""
    if a.has_truth_values and not b.has_truth_values and a.spellings.isdisjoint(b.spellings):
        b.require_truth_values(names[0])
    if b.has_truth_values and not a.has_truth_values and a.spellings.isdisjoint(b.spellings):
        a.require_truth_values(names[1])
    if a.has_truth_values and not b.has_truth_values:
        return a.against(b.firsts, names[1]), b
    return a, b.against(a.firsts, names[0])
