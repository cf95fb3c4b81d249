"""Whatever a user gives as a target, as a machine or a predicate, with a word on what it was taken for."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from extractor.budget import keep_time, paced
from extractor.errors import InputError
from extractor.files import PathLike, is_file
from extractor.formats.automata import Nfa
from extractor.machines import Machine
from extractor.machines.determinize import determinized
from extractor.targets.builtin import LANGUAGES, find_language
from extractor.targets.dpda import dpda_language
from extractor.targets.files import Language, no_machine_in, read_file
from extractor.targets.labelled_words import LabelledWords
from extractor.targets.predicate import Predicate
from extractor.targets.regex import has_wildcard, regex_machine, regex_tokens, wildcard_without_alphabet
from extractor.words import Alphabet, explaining_commas, joint_alphabet, token_ids

LIKENESS = 0.75  # by difflib's ratio, from which a text is taken for a mistyped built-in name. Chosen by trial


@dataclass(frozen=True)
class Target:
    language: Language
    name: str
    origin: str  # "built-in", "file", "regex", "machine", "automata-lib" or "predicate"
    remark: str = ""

    @property
    def min_length(self) -> int:
        """A Mealy machine has no output on the empty word."""
        return int(isinstance(self.language, Machine) and self.language.output(self.language.start) is None)

    def called(self, otherwise: str) -> str:
        """In a message: by the name that the user typed, if there is one."""
        return self.name if self.origin in ("built-in", "file", "regex") else otherwise

    def __str__(self) -> str:
        return f"{self.name} ({self.origin}{self.remark})"


def target(
    name: Any, alphabet: Alphabet | None = None, symbols: PathLike | None = None, *, format: str | None = None
) -> Machine:
    """The machine for a built-in name, a file, a regex or an automata-lib automaton."""
    language = language_of(name, alphabet, symbols, format)
    if not isinstance(language, Machine):
        if isinstance(name, str | os.PathLike):
            raise no_machine_in(name)
        what = (
            "This DPDA can take too much off its stack on one token, so it"
            if hasattr(name, "states")
            else "A predicate"
        )
        raise InputError(f"{what} has no machine. Give it to compare or extract as it is.")
    return language


def language_of(
    name: Any, alphabet: Alphabet | None, symbols: PathLike | None = None, format: str | None = None
) -> Machine | Predicate:
    tokens = tokens_named(name, [] if alphabet is None else list(token_ids(alphabet)))
    with explaining_commas(alphabet):
        language = resolve_target(name, tokens, symbols, format=format).language
    if isinstance(language, LabelledWords):
        raise InputError(f"{name} holds labelled words, and this needs a machine or a language.")
    return language


def is_result(target: object) -> bool:
    return isinstance(getattr(target, "machine", None), Machine)


def is_regex(target: object) -> bool:
    return isinstance(target, str) and find_language(target) is None and not is_file(target)


def _needs_alphabet(target: object) -> bool:
    return is_regex(target) or (callable(target) and not hasattr(target, "input_symbols"))


def tokens_named(target: object, known: Sequence[str]) -> list[str]:
    """The known tokens, and any more that the target names if it is a regex."""
    if not isinstance(target, str) or not is_regex(target):
        return list(known)
    _reject_misspelling(target, known)
    return regex_tokens(target, known)


def refuse_wildcards(targets: Sequence[object], tokens: Sequence[str]) -> None:
    """Where no target has an alphabet but the `tokens` that regexes name. With more, . and [^…] would mean more."""
    if all(map(_needs_alphabet, targets)):
        for target in targets:
            if isinstance(target, str) and has_wildcard(target, tokens):
                raise wildcard_without_alphabet(target)


def resolve_pair(
    a: Any, b: Any, alphabet: Alphabet | None, symbols: PathLike | None, format: str | None
) -> tuple[Target, Target]:
    """Two targets to compare. One that has no tokens of its own, or only placeholders, takes the other's."""
    given, tokens = (a, b), [] if alphabet is None else list(token_ids(alphabet))
    known = [None if _needs_alphabet(side) else resolve_target(side, tokens, symbols, format=format) for side in given]
    for i in (0, 1):
        own, other = known[i], known[1 - i]
        if own is None or other is None or tokens:
            continue
        unsplit = isinstance(own.language, LabelledWords) and isinstance(other.language, Machine)
        if unsplit or (own.origin == "built-in" and other.origin != "built-in"):
            known[i] = resolve_target(given[i], other.language.alphabet, format=format)
    tokens = list(joint_alphabet(tokens, *(side.language.alphabet for side in known if side)))
    for side in given:
        tokens = tokens_named(side, tokens)
    return known[0] or resolve_target(a, tokens), known[1] or resolve_target(b, tokens)


def resolve_target(
    target: Any,
    alphabet: Sequence[str] = (),
    symbols: PathLike | None = None,
    strict: bool = False,
    format: str | None = None,
) -> Target:
    """A string is first a built-in name, then an existing file, then a regex over `alphabet`.

    `symbols` is the table of an .att file, and `format` says how to read a file. With `strict`, labelled words may
    have no other tokens.
    """
    if is_result(target):
        target = target.machine
    if isinstance(target, Machine):
        return Target(target, target.summary(), "machine")
    if isinstance(target, str) and (language := find_language(target)):
        machine, remark = language.over(alphabet)
        return Target(machine, target if ":" in target else target.lower(), "built-in", remark)
    if is_regex(target):
        _reject_misspelling(target, alphabet)
        return Target(regex_machine(target, alphabet), target, "regex")
    if isinstance(target, str | os.PathLike):
        read, remark = read_file(target, alphabet, symbols, strict, format)
        return Target(read, os.fspath(target), "file", remark)
    if hasattr(target, "input_symbols"):
        converted = _from_automata(target)
        remark = (
            ", only run, since one token can take too much off its stack" if isinstance(converted, Predicate) else ""
        )
        return Target(converted, type(target).__name__, "automata-lib", remark)
    if callable(target):
        if not alphabet:
            raise InputError("A predicate has no alphabet of its own. Pass alphabet=.")
        return Target(Predicate(target, alphabet), getattr(target, "__name__", "function"), "predicate")
    raise InputError(
        f"A {type(target).__name__} is not a target. Give a built-in name, a file, a regex, a machine, "
        "an automata-lib automaton or a predicate."
    )


def _reject_misspelling(text: str, alphabet: Sequence[str]) -> None:
    """A mistyped name or path would often pass as a regex."""
    if all(_is_spelt_with(alphabet, word) for word in re.findall(r"\w+", text)):
        return
    if re.search(r"(?i)\.(json|dot|gv|att|jff|jflap|txt|csv|tsv|tok|jsonl|pt|pth)$|^(\.{0,2}|~)/\w", text):
        raise InputError(f"{text}: no such file. Check the path.")
    close = difflib.get_close_matches(text.lower(), LANGUAGES, n=1, cutoff=LIKENESS)
    if close and re.fullmatch(r"[\w -]+", text):
        raise InputError(f"There is no target {text!r}. Did you mean {close[0]}? `extractor languages` lists them.")


def _is_spelt_with(alphabet: Sequence[str], text: str) -> bool:
    """Whether the text is a row of tokens. A regex for this would take exponential time with tokens a and aa."""
    ends = {0}
    for start in range(len(text)):
        keep_time("reading the regex")
        if start in ends:
            ends.update(start + len(token) for token in alphabet if text.startswith(token, start))
    return len(text) in ends


def _from_automata(automaton: Any) -> Machine | Predicate:
    from automata.fa.dfa import DFA
    from automata.fa.nfa import NFA
    from automata.pda.dpda import DPDA

    if isinstance(automaton, DPDA):
        return dpda_language(automaton)
    if not isinstance(automaton, DFA | NFA):
        raise InputError(
            f"automata-lib's {type(automaton).__name__} is not supported. Give a DFA, an NFA, a DPDA or a predicate."
        )
    nfa = Nfa([automaton.initial_state], set(automaton.final_states), sorted(map(str, automaton.input_symbols)))
    for source, row in paced(automaton.transitions.items(), "reading the automaton"):
        for token, targets in row.items():
            for target in [targets] if isinstance(automaton, DFA) else targets:
                nfa.add(source, str(token) or None, target)
    return determinized(nfa, "the automaton")
