"""A target given as a Python function. It can be tested, and never proved."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from extractor.budget import keep_time, paced_closely
from extractor.errors import InputError, TooLarge, first_line
from extractor.labels import Label
from extractor.words import show_word, word_over


class Letters(tuple[str, ...]):
    """A word of one-character tokens. `"000" in word` and `word[-2:] == "01"` mean what they seem to."""

    def __contains__(self, part: object) -> bool:
        return isinstance(part, str) and part in str(self)

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else tuple(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Letters(item) if isinstance(index, slice) else item

    def __getattr__(self, name: str) -> Any:
        return getattr(str(self), name)

    def __str__(self) -> str:
        return "".join(self)

    def count(self, part: Any) -> int:
        return str(self).count(part) if isinstance(part, str) else 0

    __hash__ = tuple.__hash__


class Predicate:
    refusal = False

    def __init__(self, function: Callable[..., Any], alphabet: Sequence[str]) -> None:
        self.function, self.alphabet = function, tuple(alphabet)
        self._letters = all(len(token) == 1 for token in alphabet)

    def run(self, word: Sequence[str]) -> Label:
        try:
            try:
                said = self.function(Letters(word) if self._letters else tuple(word))
            except TypeError:
                if not self._letters:
                    raise
                said = self.function("".join(word))  # as `re.fullmatch` needs
        except TooLarge:
            raise
        except Exception as error:
            shown = show_word(word_over(word, self.alphabet))
            raise InputError(
                f"The predicate failed on {shown} with {first_line(error)}. It gets a tuple of tokens."
            ) from error
        said = said.item() if hasattr(said, "item") else said
        return said if isinstance(said, str | int | frozenset) else bool(said)

    def run_batch(self, words: Sequence[Sequence[str]]) -> list[Label]:
        return [self.run(word) for word in paced_closely(words)]

    def along(self, words: np.ndarray, min_length: int = 0) -> tuple[np.ndarray, list[Label]]:
        """As `Machine.along`. Prefixes shorter than `min_length` are not asked, and have the output None."""
        labels: dict[Label, int] = {None: 0}
        known: dict[tuple[str, ...], int] = {}
        codes = np.zeros((len(words), words.shape[1] + 1), dtype=np.int64)
        for row, symbols in zip(codes, words.tolist()):
            word = tuple(self.alphabet[s] for s in symbols)
            for length in range(min_length, len(word) + 1):
                prefix = word[:length]
                if prefix not in known:
                    keep_time()
                    known[prefix] = labels.setdefault(self.run(prefix), len(labels))
                row[length] = known[prefix]
        return codes, list(labels)
