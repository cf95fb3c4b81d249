"""Words with their labels, as a target."""

from collections.abc import Sequence

from extractor.budget import paced, paced_closely, paced_sorted
from extractor.errors import InputError
from extractor.files import PathLike
from extractor.formats.word_files import read_entries, words_of
from extractor.labels import Label, show_output
from extractor.words import Word, show_word


class LabelledWords:
    refusal = False

    def __init__(self, labels: dict[Word, Label]) -> None:
        self.labels = {word: labels[word] for word in paced_sorted(list(labels), lambda word: (len(word), word))}
        self.alphabet = tuple(sorted({token for word in paced_closely(labels) for token in word}))

    def run_batch(self, words: Sequence[Word]) -> list[Label]:
        return [self.labels[word] for word in words]


def read_labelled(path: PathLike, alphabet: Sequence[str], strict: bool, format: str | None) -> LabelledWords | None:
    """None if the file has no labelled words. With `strict`, a token outside the alphabet is an error."""
    entries = read_entries(path, alphabet, labelled=True, format=format)
    entries = [entry for entry in paced(entries) if entry.label is not None]
    first: dict[Word, tuple[Label, int]] = {}
    for entry, word in zip(paced_closely(entries), words_of(entries, alphabet, str(path), strict)):
        label, line = first.setdefault(word, (entry.label, entry.line))
        if label != entry.label:
            raise InputError(
                f"{path}, line {entry.line}: {show_word(word)} has the label {show_output(entry.label)}, and on line "
                f"{line} it has {show_output(label)}. Keep one. A spreadsheet may have dropped leading zeros."
            )
    return LabelledWords({word: label for word, (label, _) in paced_closely(first.items())}) if first else None
