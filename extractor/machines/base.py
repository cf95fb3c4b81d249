"""The face that every machine has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from extractor.display.machines import Sketch, machine_picture, sketched_dot
from extractor.display.pictures import Drawable, Picture
from extractor.errors import InputError
from extractor.files import PathLike, write_atomically
from extractor.labels import Label
from extractor.words import counted, show_tokens, symbols_of, unknown_token

Config = Any


class Machine(ABC, Drawable):
    """A complete, deterministic machine that reads a token at each step and has an output after each."""

    alphabet: tuple[str, ...]

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @property
    @abstractmethod
    def n_states(self) -> int: ...

    @property
    def n_counters(self) -> int:
        return 0

    @property
    @abstractmethod
    def start(self) -> Config: ...

    @property
    @abstractmethod
    def is_acceptor(self) -> bool:
        """Whether every output is True or False."""

    @abstractmethod
    def advance(self, config: Config, symbol: int) -> Config:
        """`step`, given the token's place in the alphabet."""

    @abstractmethod
    def output(self, config: Config) -> Label: ...

    def sketch(self, state: int) -> Sketch:
        raise InputError(f"The states of an {self.summary()} are not listed.")

    def state_of(self, config: Config) -> int:
        """The number of a configuration's state."""
        return int(config[0])

    def to_dot(self) -> str:
        return sketched_dot(self)

    def draw(self, hide_dead: bool | None = None, word: Iterable[str] | None = None) -> Picture:
        """With the path of `word` marked. By default the dead state is hidden beside counters or a stack."""
        return machine_picture(self, self.kind not in ("dfa", "moore") if hide_dead is None else hide_dead, word)

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The machine as plain data, as `save` writes it."""

    def step(self, config: Config, token: str) -> Config:
        if token not in self._symbols:
            raise unknown_token(token, self.alphabet)
        return self.advance(config, self._symbols[token])

    def successors(self, configs: Sequence[Config]) -> list[list[Config]]:
        """For each configuration, the next one for each token."""
        return [[self.advance(config, a) for a in range(len(self.alphabet))] for config in configs]

    def outputs(self, configs: Sequence[Config]) -> list[Label]:
        return [self.output(config) for config in configs]

    def trace(self, word: Iterable[str]) -> list[tuple[str | None, Config, Label]]:
        """(token, configuration, output) at the start, where the token is None, and after each token."""
        config = self.start
        steps: list[tuple[str | None, Config, Label]] = [(None, config, self.output(config))]
        for symbol in symbols_of(word, self.alphabet):
            config = self.advance(config, symbol)
            steps.append((self.alphabet[symbol], config, self.output(config)))
        return steps

    def run(self, word: Iterable[str]) -> Label:
        """The output after the word."""
        config = self.start
        for symbol in symbols_of(word, self.alphabet):
            config = self.advance(config, symbol)
        return self.output(config)

    def run_batch(self, words: Iterable[Iterable[str]]) -> list[Label]:
        return [self.run(word) for word in words]

    def accepts(self, word: Iterable[str]) -> bool:
        if not self.is_acceptor:
            raise InputError("This machine's outputs are not True or False. Use machine.run(word).")
        return bool(self.run(word))

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        """(n, length) symbols give the output after every prefix: (n, length + 1) places in a list."""
        labels: dict[Label, int] = {}
        configs, columns = [self.start] * len(words), []
        for symbols in [None, *words.T.tolist()]:
            if symbols is not None:
                configs = [self.advance(config, a) for config, a in zip(configs, symbols)]
            columns.append([labels.setdefault(label, len(labels)) for label in self.outputs(configs)])
        return np.array(columns, dtype=np.int64).T, list(labels)

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, which `extractor.load` reads with no model and no torch.

        A name that ends in .dot, .att, .syms, .jff, .svg, .png or .pdf gets that format.
        """
        from extractor.machines.writers import content_for

        write_atomically(path, content_for(self, Path(path).suffix.lower()))

    def show_config(self, config: Config) -> str:
        return str(config)

    def summary(self) -> str:
        name = {"dfa": "DFA", "moore": "Moore machine"}.get(self.kind, f"{self.kind} machine")
        counters = f" and {counted(self.n_counters, 'counter')}" if self.n_counters else ""
        return f"{name} with {counted(self.n_states, 'state')}{counters}"

    def __repr__(self) -> str:
        return f"<{self.summary()} over {show_tokens(self.alphabet)}>"

    @cached_property
    def _symbols(self) -> dict[str, int]:
        return {token: i for i, token in enumerate(self.alphabet)}


def checked_alphabet(alphabet: Iterable[str]) -> tuple[str, ...]:
    tokens = tuple(alphabet)
    if not all(isinstance(token, str) and token for token in tokens) or len(set(tokens)) < len(tokens):
        raise InputError(f"An alphabet is a list of distinct, non-empty strings, unlike {list(tokens)!r:.80}.")
    return tokens
