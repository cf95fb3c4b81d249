"""A target that is a list of labelled words. It can only be agreed with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from extractor.budget import paced, paced_closely, paced_sorted
from extractor.errors import InputError
from extractor.files import PathLike
from extractor.formats.word_files import read_entries, words_of
from extractor.labels import Label, same_output, show_output
from extractor.verifying.verdict import Verdict, different
from extractor.words import Word, counted, show_word

MISTAKES_KEPT = 10


class LabelledWords:
    def __init__(self, labels: dict[Word, Label]) -> None:
        self.labels = {word: labels[word] for word in paced_sorted(list(labels), lambda word: (len(word), word))}
        self.alphabet = tuple(sorted({token for word in paced_closely(labels) for token in word}))

    def run(self, word: Word) -> Label:
        return self.labels[word]


def read_labelled(path: PathLike, alphabet: Sequence[str], strict: bool) -> LabelledWords | None:
    """None if the file has no labelled words. With `strict`, a token outside the alphabet is an error."""
    entries = [entry for entry in paced(read_entries(path, alphabet, labelled=True)) if entry.label is not None]
    first: dict[Word, tuple[Label, int]] = {}
    for entry, word in zip(paced_closely(entries), words_of(entries, alphabet, str(path), strict)):
        label, line = first.setdefault(word, (entry.label, entry.line))
        if label != entry.label:
            raise InputError(
                f"{path}, line {entry.line}: {show_word(word)} has the label {show_output(entry.label)}, and on line "
                f"{line} it has {show_output(label)}. Keep one. A spreadsheet may have dropped leading zeros."
            )
    return LabelledWords({word: label for word, (label, _) in paced_closely(first.items())}) if first else None


def compare_with_labels(
    run: Callable[[list[Word]], list[Label]], words: Sequence[Word], labelled: LabelledWords, names: tuple[str, str]
) -> Verdict:
    """`run` answers for the side named first. `words` are those that count, the shortest first."""
    if not words:
        raise InputError(f"There is no word to compare {names[0]} and {names[1]} on, at the lengths that count.")
    wrong = [(w, said) for w, said in zip(paced(words), run(list(words))) if not same_output(said, labelled.labels[w])]
    accuracy, left_out = 1 - len(wrong) / len(words), len(labelled.labels) - len(words)
    scope = counted(len(words), "labelled word") + f" ({left_out:,} more left out)" * bool(left_out)
    if not wrong:
        return Verdict("agrees", None, f"Right on all {scope}, up to length {len(words[-1])}.", accuracy=1.0)
    mistakes = tuple(word for word, _ in wrong[:MISTAKES_KEPT])
    verdict = different(mistakes[0], names, (wrong[0][1], labelled.labels[mistakes[0]]), False)
    further = f" The next mistakes: {', '.join(map(show_word, mistakes[1:4]))}." * (len(wrong) > 1)
    right = f" Right on {len(words) - len(wrong):,} of {scope}: {int(1000 * accuracy) / 10:g}%."
    return replace(verdict, evidence=verdict.evidence + right + further, accuracy=accuracy, mistakes=mistakes)
