"""Dyck languages over the user's own tokens: which of them open, and which close what."""

import re
from collections.abc import Sequence

from extractor.errors import InputError
from extractor.machines import CounterMachine, FiniteMachine, Machine, PushdownMachine
from extractor.machines.counter_guards import counter_names
from extractor.machines.finite import crawl
from extractor.machines.pushdown import EMPTY, Move
from extractor.words import show_tokens, show_word

Tokens = Sequence[str]  # each opening bracket, and after it the one that closes it
MIRRORED = str.maketrans("([{<⟨⟦«‹（［｛〈「『【", ")]}>⟩⟧»›）］｝〉」』】")
OPPOSITES = {"open": "close", "begin": "end", "start": "end", "push": "pop", "left": "right", "call": "return"}


def dyck(tokens: Tokens, neutral: Sequence[str] = ()) -> Machine:
    """Well nested. One kind of bracket needs only a counter."""
    if len(tokens) == 2:
        return balanced(tokens, neutral)
    dead, moves = Move(1), {}
    for top in range(len(tokens) // 2 + 1):
        moves[0, top] = [Move(0)] * (len(tokens) + len(neutral))
        for kind in range(1, len(tokens) // 2 + 1):
            moves[0, top][2 * kind - 2 : 2 * kind] = Move(0, push=kind), Move(0, pop=True) if top == kind else dead
        moves[1, top] = [dead] * len(moves[0, top])
    return PushdownMachine([*tokens, *neutral], moves, {situation: situation == (0, EMPTY) for situation in moves})


def balanced(tokens: Tokens, neutral: Sequence[str] = ()) -> CounterMachine:
    """Each kind of bracket is balanced by itself."""
    names = counter_names(len(tokens) // 2)
    edges = []
    for name, opening, closing in zip(names, tokens[::2], tokens[1::2]):
        edges += [("open", opening, "", f"{name}+1", "open"), ("open", closing, f"{name}>0", f"{name}-1", "open")]
    edges += [("open", token, "", "", "open") for token in neutral]
    return CounterMachine([*tokens, *neutral], names, edges, accept={"open": ", ".join(f"{name}=0" for name in names)})


def bounded_dyck(tokens: Tokens, neutral: Sequence[str] = (), *, depth: int) -> FiniteMachine:
    """Well nested, with at most `depth` brackets open at once."""
    closes = dict(zip(tokens[::2], tokens[1::2]))

    def step(stack: tuple[str, ...] | None, token: str) -> tuple[str, ...] | None:
        if token in neutral:
            return stack
        if stack is not None and token in closes and len(stack) < depth:
            return (*stack, closes[token])
        return stack[:-1] if stack and stack[-1] == token else None

    return crawl([*tokens, *neutral], (), step, lambda stack: stack == (), doing="building the target").minimized()


def paired_by_shape(alphabet: Sequence[str]) -> list[str]:
    """The tokens that look like pairs of brackets: ( and ), (1 and )1, <b> and </b>, open_x and close_x."""
    found: list[str] = []
    for token in alphabet:
        words = (re.sub(f"(?i){a}", lambda m, b=b: _in_case_of(m[0], b), token) for a, b in OPPOSITES.items())  # type: ignore[misc]
        guesses = [re.sub(r"^<(?=\w)", "</", token), token.translate(MIRRORED), token[::-1].translate(MIRRORED), *words]
        closing = next((other for other in guesses if other != token and other in alphabet), None)
        is_opening = closing != token[::-1] or closing == token.translate(MIRRORED)
        if closing and is_opening and token not in found and closing not in found:
            found += [token, closing]
    return found


def _in_case_of(model: str, word: str) -> str:
    return word.upper() if model.isupper() else word.title() if model.istitle() else word


def typed_pairs(text: str, alphabet: Sequence[str]) -> list[str]:
    """What follows "dyck:". Tokens of several characters have spaces between them."""
    tokens = text.split()
    if not set(tokens) <= set(alphabet) and (len(tokens) == 1 or all(len(token) == 2 for token in tokens)):
        tokens = list("".join(tokens))
    if not tokens or len(tokens) % 2 or len(set(tokens)) < len(tokens):
        raise InputError(
            f'After "dyck:" give each opening token and then its closing one, as in "dyck:()[]", not {text!r}.'
        )
    unknown = [token for token in tokens if token not in alphabet]
    if alphabet and unknown:
        raise InputError(
            f"The brackets {show_tokens(unknown)} are not in the alphabet, which is {show_tokens(alphabet)}."
        )
    return tokens


def show_pairs(tokens: Tokens, neutral: Sequence[str], how: str) -> str:
    pairs = [f"{show_word((a,))} with {show_word((b,))}" for a, b in zip(tokens[::2], tokens[1::2])]
    return f"paired {how}: {', '.join(pairs)}" + (f"; passed over: {show_tokens(neutral)}" if neutral else "")
