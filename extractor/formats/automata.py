"""What a reader of machine files gives and a writer takes: plain data, so that no format knows a kind of machine."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from extractor.budget import paced
from extractor.errors import InputError
from extractor.files import PathLike
from extractor.labels import Label

EMPTY_STACK = "empty-stack"  # as a `format`


@dataclass
class Nfa:
    """A missing arc rejects. The token None is an ε-move. `declared` tokens need be on no arc."""

    starts: list[Hashable] = field(default_factory=list)
    finals: set[Hashable] = field(default_factory=set)
    declared: Sequence[str] = ()
    arcs: dict[tuple[Hashable, str | None], list[Hashable]] = field(default_factory=lambda: defaultdict(list))

    def add(self, source: Hashable, token: str | None, target: Hashable) -> None:
        self.arcs[source, token].append(target)

    @property
    def alphabet(self) -> list[str]:
        return list(dict.fromkeys([*self.declared, *(token for _, token in paced(self.arcs) if token is not None)]))


class Transducer(NamedTuple):
    """A Moore or Mealy machine. The start, and each move on a state and a token, is a state and an output."""

    start: tuple[Hashable, Label]
    moves: dict[tuple[Hashable, str], tuple[Hashable, Label]]
    stays_mealy: bool = False  # it was saved from a Mealy machine of ours. Any other is read as a Moore machine


class PdaMove(NamedTuple):
    source: Hashable
    token: str | None  # None reads nothing
    pop: tuple[Hashable, ...]  # with the top last
    push: tuple[Hashable, ...]
    target: Hashable


class Pda(NamedTuple):
    """A pushdown automaton, deterministic or not. A missing move rejects."""

    start: Hashable
    stack: tuple[Hashable, ...]  # at the start
    moves: list[PdaMove]
    finals: set[Hashable]
    accepts_only_empty: bool = False  # a final state accepts only with an empty stack

    @property
    def alphabet(self) -> list[str]:
        return list(dict.fromkeys(move.token for move in paced(self.moves) if move.token is not None))


class Table(NamedTuple):
    """A complete finite machine that starts in state 0."""

    alphabet: Sequence[str]
    transitions: list[list[int]]
    outputs: list[Label]
    is_acceptor: bool


class Savable(Protocol):
    def to_dict(self) -> dict[str, Any]: ...
    def to_dot(self) -> str: ...
    def as_table(self) -> Table | None: ...
    def as_pda(self) -> Pda | None: ...
    def summary(self) -> str: ...


class TextFile(NamedTuple):
    name: str  # as the user gave it
    path: Path
    text: str
    symbols: PathLike | None  # a symbol table that the user gave with it
    format: str | None = None  # as the user named it

    @property
    def ending(self) -> str:
        return self.path.suffix.lower()

    @property
    def head(self) -> str:
        """Enough of the text to tell its format by."""
        return self.text[:4096].lstrip()


Automaton = Nfa | Transducer | Pda | dict[str, Any]  # the last is what `Machine.to_dict` gave


class Reading(NamedTuple):
    automaton: Automaton
    dialect: str = ""  # what the file was taken for, to follow "read as". Our own files need none
    caveats: Sequence[str] = ()  # sentences on what its author may not have meant


class MachineFormat(NamedTuple):
    recognises: Callable[[TextFile], bool]
    read: Callable[[TextFile], Reading]
    writers: Mapping[str, Callable[[Savable], str]]  # by ending
    choices: Sequence[str] = ()  # the values of `format` that settle how a file is read


def acceptor_reading(nfa: Nfa, dialect: str, caveats: Sequence[str] = ()) -> Reading:
    if not nfa.finals:
        caveats = [*caveats, "No state accepts, so this is the empty language."]
    return Reading(nfa, dialect, caveats)


def either_acceptance(pda: Pda, states: Iterable[Hashable], dialect: str, format: str | None) -> Reading:
    """For a tool that runs a PDA by final state or by empty stack, and does not save which."""
    if format == EMPTY_STACK or not pda.finals:
        return Reading(
            pda._replace(finals=set(states), accepts_only_empty=True), f"{dialect}, accepting by empty stack"
        )
    return Reading(pda, f"{dialect}, accepting by final state; --format {EMPTY_STACK} is the other way")


def table_for(machine: Savable, ending: str) -> Table:
    table = machine.as_table()
    if table is None:
        raise InputError(f"A {ending} file cannot hold a {machine.summary()}. Write .json.")
    return table
