"""Words with their labels, as a target."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence

from extractor.budget import paced, paced_closely, paced_sorted
from extractor.errors import InputError
from extractor.files import PathLike
from extractor.formats.word_entries import Entry
from extractor.formats.word_files import read_word_file, words_of
from extractor.formats.word_labels import PLAIN, TRUTH, normal_spelling, truth_values
from extractor.labels import Label, show_output
from extractor.words import Word, show_tokens, show_word, word_over


class LabelledWords:
    """`dialect` is what the file `name` was taken as. `firsts` has its first entry with each label."""

    refusal = False

    def __init__(self, labels: dict[Word, Label], name: str, dialect: str, firsts: dict[Label, Entry]) -> None:
        self.labels = {word: labels[word] for word in paced_sorted(list(labels), lambda word: (len(word), word))}
        self.alphabet = tuple(sorted({token for word in paced_closely(labels) for token in word}))
        self.name, self.dialect, self.firsts = name, dialect, firsts
        self.spellings = {normal_spelling(entry.spelling) for entry in paced(firsts.values())}

    @property
    def has_truth_values(self) -> bool:
        return all(isinstance(label, bool) for label in self.firsts)

    def run_batch(self, words: Sequence[Word]) -> list[Label]:
        return [self.labels[word] for word in words]

    def against(self, outputs: Collection[Label], other: str) -> LabelledWords:
        """With the labels as `other` gives them, whose outputs are these. To an acceptor F is False, and to a Moore
        machine it is the class F."""
        outputs = [output for output in outputs if output is not None]
        if outputs and all(isinstance(output, bool) for output in outputs):
            self.require_truth_values(other)
            return self
        classes = {show_output(output): output for output in outputs}
        by_spelling = {normal_spelling(text): output for text, output in classes.items()}
        by_truth: dict[Label, Label] = {value: classes[text] for text, value in truth_values(classes).items()}
        meant: dict[Label, Label] = {}
        for label, entry in paced(self.firsts.items()):
            spelling = normal_spelling(entry.spelling)
            if entry.spelling in classes:
                meant[label] = classes[entry.spelling]
            elif spelling in by_spelling:
                meant[label] = by_spelling[spelling]
            elif label in by_truth:
                meant[label] = by_truth[label]
            else:  # among other classes, false may be the class 0, and -1 is not
                meant[label] = label if spelling in PLAIN else entry.spelling
        relabelled = copy.copy(self)
        relabelled.labels = {word: meant[label] for word, label in paced(self.labels.items())}
        relabelled.firsts = {meant[label]: entry for label, entry in paced(self.firsts.items())}
        return relabelled

    def require_truth_values(self, acceptor: str) -> None:
        if self.has_truth_values:
            return
        entries = list(self.firsts.values())
        odd = next((entry for entry in entries if normal_spelling(entry.spelling) not in TRUTH), None)
        odd = odd or next((entry for entry in entries if normal_spelling(entry.spelling) == "-1"), entries[-1])
        raise InputError(
            f"{self.name}, line {odd.line}: with {odd.spelling[:40]!r}, the labels "
            f"({show_tokens((entry.spelling[:40] for entry in entries), 6)}) are classes and not truth values, and "
            f"{acceptor} accepts or rejects. Label each word TRUE or FALSE, or compare with something that has those "
            "classes. For a model, name them with --classes."
        )


def read_labelled(path: PathLike, alphabet: Sequence[str], strict: bool, format: str | None) -> LabelledWords | None:
    """None if the file has no labelled words. With `strict`, a token outside the alphabet is an error."""
    entries, dialect = read_word_file(path, alphabet, labelled=True, format=format)
    entries = [entry for entry in paced(entries) if entry.label is not None]
    words, remark = words_of(entries, alphabet, str(path), strict)
    of_word: dict[Word, Entry] = {}
    of_label: dict[Label, Entry] = {}
    for entry, word in zip(paced_closely(entries), words):
        of_label.setdefault(entry.label, entry)
        first = of_word.setdefault(word, entry)
        if first.label != entry.label:
            raise InputError(
                f"{path}, line {entry.line}: {show_word(word_over(word, alphabet))} has the label "
                f"{show_output(entry.label)}, and on line {first.line} it has {show_output(first.label)}. Keep one. "
                "A spreadsheet may have dropped leading zeros."
            )
    labels = {word: entry.label for word, entry in paced_closely(of_word.items())}
    return LabelledWords(labels, str(path), dialect + remark, of_label) if labels else None
