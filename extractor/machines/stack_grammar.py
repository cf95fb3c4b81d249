"""The grammar of a pushdown acceptor.

A nonterminal stands for the words that lead from one situation to another on the same level of the stack, or from a
situation to acceptance, without ever popping that level. Each rule reads the first token, and if that pushes, goes on
to the token that pops it again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from extractor.budget import keep_time
from extractor.errors import TooLarge
from extractor.machines.grammar import Grammar, Rules
from extractor.machines.stack_search import Situation, StackSearch
from extractor.machines.stacked import Stacked, alone

MOST_RULES = 5000  # before they are simplified. It bounds time, and no one could read more
Goal = tuple[Situation, Situation | None]  # where the words begin and end, and None for acceptance


def grammar_of(machine: Stacked, alphabet: Sequence[str]) -> Grammar:
    chunked = alone(machine)
    search = StackSearch(chunked.start, chunked.row, 10 * MOST_RULES)
    search.finish()
    too_large = TooLarge(f"The grammar would have more than {MOST_RULES:,} rules. Use the machine itself.")
    if not search.complete:
        raise too_large

    def bodies(here: Situation, end: Situation | None) -> Iterator[tuple[str | Goal, ...]]:
        if here == end or (end is None and chunked.outputs(*here)[0]):
            yield ()
        for token, (target, pop, push) in moves(here):
            if push and not pop:
                if end is None:
                    yield token, ((target, push), None)
                for last in search.inside[target, push]:
                    for closing, (after, pops, pushes) in moves(last):
                        if pops and not pushes:
                            yield token, ((target, push), last), closing, ((after, here[1]), end)
            elif push or not pop:
                yield token, ((target, push or here[1]), end)

    def moves(situation: Situation) -> Iterator[tuple[str, Any]]:
        return zip(alphabet, search.rows[situation])

    goals: list[Goal] = [(chunked.start, None)]
    numbers = {goals[0]: 0}
    rules: Rules = {}
    count = 0
    for goal in goals:
        keep_time("writing the grammar")
        found = list(bodies(*goal))
        for symbol in (symbol for body in found for symbol in body):
            if not isinstance(symbol, str) and symbol not in numbers:
                numbers[symbol] = len(goals)
                goals.append(symbol)
        rules[numbers[goal]] = [tuple(s if isinstance(s, str) else numbers[s] for s in body) for body in found]
        count += len(found)
        if count > MOST_RULES:
            raise too_large
    return Grammar.of(rules, alphabet)
