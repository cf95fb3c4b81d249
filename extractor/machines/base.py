"""What every kind of machine can do. docs/development.md says how to add a kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extractor.budget import Budget, paced_if_long
from extractor.display.figures import Subject, machine_picture
from extractor.display.machines import Sketch, sketched_dot
from extractor.display.pictures import PICTURES, Drawable, Picture
from extractor.display.transitions import Row, TransitionTable
from extractor.errors import InputError, TooLarge, require_whole
from extractor.files import PathLike, write_atomically
from extractor.formats.automata import Pda, Table
from extractor.formats.machine_files import machine_text
from extractor.labels import Label, allows, refusal_among
from extractor.machines.grammar import Grammar
from extractor.machines.regex_search import LONGEST_DRAFT
from extractor.machines.sampling import random_words
from extractor.machines.stack_grammar import grammar_of
from extractor.machines.stacked import Stacked
from extractor.machines.state_names import SHORTEST, Names, given_names, shortest_words
from extractor.words import END, counted, show_tokens, symbols_of, unknown_token

NAMES = {"dfa": "DFA", "moore": "Moore machine", "mealy": "Mealy machine"}
Config = Any  # a state, with whatever memory the kind has. It must be hashable


class Proof(NamedTuple):
    method: str  # a phrase that can follow "by"
    text: str


class Machine(ABC, Drawable):
    """A complete, deterministic machine that reads a token at each step and has an output after each."""

    alphabet: tuple[str, ...]
    saved_kinds: tuple[str, ...] = ()  # the values of `kind` in the files that it loads
    is_listed = True  # whether its states can be listed, and so sketched

    # What each kind must define.

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @property
    @abstractmethod
    def n_states(self) -> int: ...

    @property
    @abstractmethod
    def start(self) -> Config: ...

    @abstractmethod
    def advance(self, config: Config, symbol: int) -> Config:
        """`step`, given the token's place in the alphabet."""

    @abstractmethod
    def output(self, config: Config) -> Label: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The machine as plain data, as `save` writes it."""

    # What a kind may add, or do better.

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Machine:
        raise NotImplementedError

    @classmethod
    def recognises(cls, fields: dict[str, Any]) -> bool:
        return fields["kind"] in cls.saved_kinds

    def sketch(self, state: int) -> Sketch:
        """The texts of a state and of its edges, for pictures and DOT."""
        raise InputError(f"The states of an {self.summary()} are not listed.")

    def drawn_sketch(self, state: int) -> Sketch:
        """For pictures, which may say in short what a DOT file has to spell out."""
        return self.sketch(state)

    def table_rows(self, state: int) -> list[Row]:
        """A state's part of the transition table. There is none if the kind has no table."""
        return []

    def state_name(self, state: int) -> str:
        return f"s{state}"

    @property
    def state_numbers(self) -> Sequence[int]:
        return range(self.n_states)

    @property
    def is_group(self) -> bool:
        """Whether it has no memory but its state, and each token permutes its states."""
        return False

    def regex_within(self, max_length: int) -> str | None:
        """For an acceptor. None if no regex that short was found."""
        raise self._no_regex()

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """Its outputs, as far as it can list them."""
        return (self.output(self.start),)

    @property
    def n_counters(self) -> int:
        return 0

    @cached_property
    def sinks(self) -> frozenset[int]:
        """The states that are never left, and whose output never changes."""
        return frozenset()

    def state_of(self, config: Config) -> int:
        """The number of a configuration's state."""
        return int(config[0])

    def height(self, config: Config) -> int:
        """How much is in a configuration's memory."""
        return 0

    @cached_property
    def leanings(self) -> np.ndarray:
        """For each state: 1 if its memory can next only rise, −1 if it can only fall, and otherwise 0."""
        return np.zeros(len(self.is_sink), dtype=np.int64)

    def guided_words(self, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
        """(count, length) symbols: words that exercise the machine."""
        return random_words(len(self.alphabet), count, length, rng)

    @classmethod
    def prove_equal(cls, a: Machine, b: Machine, min_length: int, budget: Budget) -> Proof | None:
        """For two machines, one of this kind, whose pairs of configurations do not run out."""
        return None

    def as_acceptor(self, ends: bool) -> Machine:
        """For a machine that predicts next symbols. See `allowed_language`."""
        raise InputError(f"This next-symbol machine cannot be made into an acceptor: it is an {self.summary()}.")

    def mealy(self) -> Machine:
        """The minimal Mealy machine: it gives the same output after each token, from its edges."""
        raise InputError(f"Only a DFA or a Moore machine can be made a Mealy machine, and this is a {self.summary()}.")

    def stacked(self) -> Stacked | None:
        """For a machine whose memory is a stack, or can be seen as one. It then has proofs, and a grammar."""
        return None

    def as_table(self) -> Table | None:
        """For the formats that hold only finite machines."""
        return None

    def as_pda(self) -> Pda | None:
        """For the formats that hold acceptors with a stack."""
        return None

    def page_tables(self) -> dict[str, Any] | None:
        """What the script of the HTML report steps through."""
        return None

    def details(self) -> list[tuple[str, str]]:
        """Further rows for a report."""
        return []

    def successors(self, configs: Sequence[Config]) -> list[list[Config]]:
        """For each configuration, the next one for each token."""
        return [[self.advance(config, a) for a in range(len(self.alphabet))] for config in configs]

    def outputs(self, configs: Sequence[Config]) -> list[Label]:
        return [self.output(config) for config in configs]

    def along(self, words: np.ndarray) -> tuple[np.ndarray, list[Label]]:
        """(n, length) symbols give the output after every prefix: (n, length + 1) places in a list."""
        labels: dict[Label, int] = {}
        configs, columns = [self.start] * len(words), []
        for symbols in [None, *words.T.tolist()]:
            if symbols is not None:
                configs = [self.advance(config, a) for config, a in zip(configs, symbols)]
            columns.append([labels.setdefault(label, len(labels)) for label in self.outputs(configs)])
        return np.array(columns, dtype=np.int64).T, list(labels)

    def show_config(self, config: Config) -> str:
        return str(config)

    def summary(self) -> str:
        name = NAMES.get(self.kind, f"{self.kind} machine")
        counters = f" and {counted(self.n_counters, 'counter')}" if self.n_counters else ""
        return f"{name} with {counted(self.n_states, 'state')}{counters}"

    # What follows from those.

    @property
    def is_finite(self) -> bool:
        return self.kind in ("dfa", "moore")

    @cached_property
    def is_acceptor(self) -> bool:
        """Whether every output is True or False."""
        return self.refusal is False

    @property
    def predicts(self) -> bool:
        """Whether its outputs are sets of symbols that may come next."""
        return isinstance(self.output(self.start), frozenset)

    @cached_property
    def refusal(self) -> Label:
        """Its output in a dead state, and after a token that is not in its alphabet."""
        return refusal_among(self.labels)

    @cached_property
    def is_sink(self) -> np.ndarray:
        """For each state."""
        return np.isin(np.arange(self.n_states), list(self.sinks))

    def step(self, config: Config, token: str) -> Config:
        if token not in self._symbols:
            raise unknown_token(token, self.alphabet)
        return self.advance(config, self._symbols[token])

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
        return [self.run(word) for word in paced_if_long(words)]

    def accepts(self, word: Iterable[str]) -> bool:
        if not self.is_acceptor:
            raise InputError("This machine's outputs are not True or False. Use machine.run(word).")
        return bool(self.run(word))

    def allowed_language(self, ends: bool | None = None) -> Machine:
        """The acceptor of the words of which each symbol was predicted, and with `ends`, the end symbol too."""
        if ends is None:
            ends = any(allows(label, END) for label in self.labels)
        return self.as_acceptor(ends)

    def grammar(self) -> Grammar:
        """A context-free grammar for the words that it accepts, or that a next-symbol machine allows."""
        machine = self.allowed_language() if self.predicts else self
        if not machine.is_acceptor:
            raise InputError("This machine's outputs are not True or False, so it has no grammar.")
        stacked = machine.stacked()
        if stacked is None:
            raise InputError(
                f"This {self.summary()} has no grammar. That takes a DFA, a pushdown machine, or one counter that "
                "is tested against and moved by small numbers."
            )
        return grammar_of(stacked, self.alphabet)

    def regex(self, max_length: int = 200) -> str:
        """A short regular expression for the words that a DFA accepts, or that a next-symbol machine allows.

        `compare` reads it back. `max_length` is in characters, roughly: a token counts as one.
        """
        require_whole(max_length=(max_length, 1, LONGEST_DRAFT))
        machine = self.allowed_language() if self.predicts and self.is_finite else self
        if not machine.is_acceptor:
            raise self._no_regex()
        text = machine.regex_within(max_length)
        if text is None:
            raise TooLarge(
                f"No short regex was found for this {machine.summary()}: none of up to {max_length:,} characters. "
                "Use its table or its picture."
            )
        return text

    def table(self, names: Names = None) -> TransitionTable:
        """The transition table. It shows itself, and has `markdown()`, `latex()` and `save(path)`."""
        if not self.table_rows(0):
            raise InputError(f"This {self.summary()} has no transition table. Save it as .json, or draw it.")
        return self._table(self._naming(names))

    def to_dot(self) -> str:
        return sketched_dot(self.kind, [self.sketch(state) for state in range(self.n_states)])

    def draw(
        self,
        hide_dead: bool | None = None,
        word: Iterable[str] | None = None,
        *,
        layout: str = "auto",
        names: Names = None,
        caption: bool = True,
    ) -> Picture:
        """With the path of `word` marked. By default the dead state is hidden beside counters or a stack.

        `layout` is auto, horizontal, vertical, circle or table. `names` is a list, a mapping from states, or
        "shortest" for the shortest word that reaches each state.
        """
        steps = [] if word is None else self.trace(word)
        path = [(token, self.state_of(config)) for token, config, _ in steps]
        name_of = self._naming(names)

        def sketch(state: int) -> Sketch:
            own = self.drawn_sketch(state)
            return own if names is None else own._replace(lines=[name_of(state), *own.lines[1:]])

        table = self._table(name_of) if self.table_rows(0) else None
        subject = Subject(self.summary(), self.alphabet, sketch, table, self.is_finite, self.is_group)
        picture = machine_picture(subject, path, hide_dead, layout, caption)
        return picture if caption else picture.without_caption()

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, which `extractor.load` reads with no model and no torch.

        A name that ends in .dot, .att, .syms, .jff, .svg, .png or .pdf gets that format. .tex gets the picture in
        TikZ, and .md the transition table.
        """
        ending = Path(path).suffix.lower()
        if ending in PICTURES:
            self.draw().save(path)
        elif ending == ".md":
            self.table().save(path)
        else:
            write_atomically(path, machine_text(self, ending))

    def __repr__(self) -> str:
        return f"<{self.summary()} over {show_tokens(self.alphabet)}>"

    def _no_regex(self) -> InputError:
        way_out = "machine.support().regex()" if self.kind == "probabilistic" else "its picture"
        return InputError(f"This {self.summary()} has no regex: that takes a DFA. Use its table, or {way_out}.")

    def _table(self, name_of: Callable[[int], str]) -> TransitionTable:
        return TransitionTable(self.alphabet, self.state_numbers, self.table_rows, name_of, self.summary())

    def _naming(self, names: Names) -> Callable[[int], str]:
        if names is None:
            return self.state_name
        if isinstance(names, str) and names == SHORTEST:
            chosen = shortest_words(self.start, self.successors, self.state_of, self.alphabet, self.n_states)
        else:
            chosen = given_names(names, {q: self.state_name(q) for q in self.state_numbers}).get
        return lambda state: chosen(state) or self.state_name(state)

    @cached_property
    def _symbols(self) -> dict[str, int]:
        return {token: i for i, token in enumerate(self.alphabet)}
