"""Sets of words that are likely to leave a network's memory empty, whatever kind of memory it is."""

from collections.abc import Iterator

import numpy as np

from extractor.learning.modes import Sample
from extractor.networks.oracles import NO_OUTPUT
from extractor.querying.evidence import Evidence, grouped
from extractor.querying.firmness import Firmness
from extractor.querying.rare_words import rank_in_group
from extractor.words import END, Symbols

# These were chosen by trial.
MOST_WORDS, WORDS_PER_LENGTH = 100, 24  # in a set. The short ones come first, since a network seldom slips on them
PROBED_PER_LENGTH = 96  # of one output, that are extended by each token
MOST_OUTPUTS, MOST_KINDS = 2, 2  # that get a set: outputs, and kinds of word among those of an output
LEAST_WORDS = 3  # fewer words are balanced by nearly anything


def balanced_samples(evidence: Evidence, firmness: Firmness) -> Iterator[Sample]:
    """First the words that are accepted, or may end, or have a rare output.

    Where a word need not close all that it opens, those are of any height. But an empty memory still shows in what
    the next token does, so then come the words that are alike in that.
    """
    task, rng = evidence.task, evidence.task.rng("balanced words")
    counts = evidence.output_counts()
    del counts[NO_OUTPUT]
    rarest = sorted(counts, key=counts.__getitem__)
    if task.head.predicts:
        end = task.head.code(frozenset({END})) if END in task.head.labels else 0
        ending = [code for code in rarest if code & end]
        narrowest = sorted(filter(None, rarest), key=int.bit_count)  # with nothing open, nothing can be closed
        classes = [ending] if ending else []
        classes += [[code] for code in narrowest[: MOST_OUTPUTS + MOST_KINDS] if not ending]
    else:
        classes = [[code] for code in rarest[:MOST_OUTPUTS] if task.oracle.label(code) is not False]
    groups = [_words_with(evidence, firmness, codes, rng) for codes in classes]
    for words in groups:
        yield from _sample_of(words, task.n_tokens)
    for words in groups[:1]:
        kinds = _by_next_outputs(evidence, words)
        for alike in kinds[:MOST_KINDS] if len(kinds) > 1 else []:
            yield from _sample_of(alike, task.n_tokens)


def _words_with(evidence: Evidence, firmness: Firmness, codes: list[int], rng: np.random.Generator) -> list[Symbols]:
    """The shortest first, and some of each length. Those on which the network is in doubt are left out."""
    places = []
    for number, batch in enumerate(evidence.batches):
        rows, lengths = np.nonzero(batch.new & np.isin(batch.codes, codes) & firmness.along(batch))
        places.append(np.column_stack([lengths, np.full(len(rows), number), rows])[lengths > 0])
    found = rng.permutation(np.concatenate(places))
    found = found[rank_in_group(found[:, 0]) < PROBED_PER_LENGTH]
    words = (tuple(evidence.batches[number].words[row, :length].tolist()) for length, number, row in found.tolist())
    return sorted(words, key=len)


def _by_next_outputs(evidence: Evidence, words: list[Symbols]) -> list[list[Symbols]]:
    """Words that have the same outputs after each token. The kind in which most tokens end the output comes first."""
    task = evidence.task
    kinds: dict[tuple[int, ...], list[Symbols]] = {}
    for same in grouped(word for word in words if len(word) < task.network.longest_within(len(word) + 1)):
        longer = np.array([(*word, symbol) for word in same for symbol in range(task.n_tokens)])
        own, following = task.oracle.codes_along(longer)[:, -2:].T.reshape(2, len(same), task.n_tokens)
        for word, code, row in zip(same, own[:, 0].tolist(), following.tolist()):
            kinds.setdefault((code, *row), []).append(word)
    common = [kind for kind, alike in kinds.items() if len(alike) >= LEAST_WORDS]
    return [kinds[kind] for kind in sorted(common, key=lambda kind: (kind.count(kind[0]), len(kinds[kind][0])))]


def _sample_of(words: list[Symbols], n_tokens: int) -> Iterator[Sample]:
    chosen = [word for same in grouped(words) for word in same[:WORDS_PER_LENGTH]][:MOST_WORDS]
    if len(chosen) >= LEAST_WORDS:
        yield Sample(chosen, n_tokens)
