"""The built-in languages that count. Their letters stand for any tokens, in order."""

from __future__ import annotations

from collections.abc import Sequence

from extractor.machines.counter import CounterMachine
from extractor.machines.finite import FiniteMachine, crawl

Tokens = Sequence[str]


def anbn(tokens: Tokens) -> CounterMachine:
    return CounterMachine(tokens, ["c"], _matched(*tokens), accept={"B": "c=0"})


def anbnc(tokens: Tokens) -> CounterMachine:
    return CounterMachine(tokens, ["c"], [*_matched(*tokens[:2]), ("B", tokens[2], "c=0", "", "C")], accept=["C"])


def anbncn(tokens: Tokens) -> CounterMachine:
    a, b, c = tokens
    edges = [("A", a, "", "m+1", "A"), ("B", c, "m=0", "n-1", "C"), ("C", c, "n>0", "n-1", "C")]
    edges += [(state, b, "m>0", "m-1, n+1", "B") for state in "AB"]
    return CounterMachine(tokens, ["m", "n"], edges, accept={"C": "n=0"})


def balanced(tokens: Tokens) -> CounterMachine:
    """Each pair of tokens is a kind of bracket, and each kind is balanced by itself."""
    names = ["c"] if len(tokens) == 2 else [f"c{i + 1}" for i in range(len(tokens) // 2)]
    edges = []
    for name, opening, closing in zip(names, tokens[::2], tokens[1::2]):
        edges += [
            ("open", opening, "", f"{name}+1", "open"),
            ("open", closing, f"{name}>0", f"{name}-1", "open"),
        ]
    return CounterMachine(tokens, names, edges, accept={"open": ", ".join(f"{name}=0" for name in names)})


def difference(tokens: Tokens, accept: str) -> CounterMachine:
    return CounterMachine(
        tokens, ["c"], [("q", t, "", u, "q") for t, u in zip(tokens, ("c+1", "c-1"))], accept={"q": accept}
    )


def bounded_dyck(tokens: Tokens, depth: int) -> FiniteMachine:
    """Well nested, with at most `depth` brackets open at once."""
    closes = dict(zip(tokens[::2], tokens[1::2]))

    def step(stack: tuple[str, ...] | None, token: str) -> tuple[str, ...] | None:
        if stack is not None and token in closes and len(stack) < depth:
            return (*stack, closes[token])
        return stack[:-1] if stack and stack[-1] == token else None

    return crawl(tokens, (), step, lambda stack: stack == (), doing="building the target").minimized()


def _matched(a: str, b: str) -> list[tuple[str, ...]]:
    return [("A", a, "", "c+1", "A"), ("A", b, "c>0", "c-1", "B"), ("B", b, "c>0", "c-1", "B")]
