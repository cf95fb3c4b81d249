"""Makes a pushdown machine smaller, by merging states and stack symbols wherever their known moves agree."""

from collections.abc import Sequence

import networkx as nx

from extractor.labels import Label
from extractor.machines.pushdown import EMPTY, Move, PushdownMachine, Situation

Moves = dict[Situation, list[Move]]
Outputs = dict[Situation, Label]
STATE, SYMBOL = 0, 1  # the two parts of a situation
MOST_WORK = 3_000_000  # situations looked at, over all the merges that are tried. It bounds time


def minimized(alphabet: Sequence[str], moves: Moves, outputs: Outputs) -> PushdownMachine:
    """A merge stands only if situations that it makes one have the same output and, once merged, the same moves.
    So the result has the same outputs, though it need not be the smallest that has."""
    moves, outputs = _without_twins(*_with_sinks(moves, outputs))
    names = [{key[kind]: key[kind] for key in moves} for kind in (STATE, SYMBOL)]
    work = 0
    for kind in (STATE, SYMBOL, STATE):
        for later in sorted(set(names[kind].values()) - {0}):
            for earlier in sorted(name for name in set(names[kind].values()) if name < later):
                if kind == SYMBOL and earlier == EMPTY:
                    continue
                work += len(moves)
                may_merge = work < MOST_WORK and names[kind][later] == later
                if may_merge and (merged := _merged(moves, outputs, names, kind, earlier, later)):
                    names = merged
                    break
    states, symbols = ({old: sorted(set(n.values())).index(new) for old, new in n.items()} for n in names)
    return PushdownMachine(
        alphabet,
        {
            (states[q], symbols[top]): [Move(states[m.target], m.pop, symbols[m.push]) for m in row]
            for (q, top), row in moves.items()
        },
        {(states[q], symbols[top]): label for (q, top), label in outputs.items()},
    )


def _with_sinks(moves: Moves, outputs: Outputs) -> tuple[Moves, Outputs]:
    """A state from which the output can never change leaves the stack alone, and stays as it is."""
    graph = nx.DiGraph((q, move.target) for (q, _), row in moves.items() for move in row)
    said: dict[int, set[Label]] = {q: set() for q in graph}
    for label in set(outputs.values()):
        graph.add_edges_from((q, ("says", label)) for (q, _), own in outputs.items() if own == label)
        for q in nx.ancestors(graph, ("says", label)):
            said[q].add(label)
    settled = {q for q, labels in said.items() if len(labels) == 1}
    tops = {top for _, top in moves}
    kept = {
        (q, top): [Move(move.target) if move.target in settled else move for move in row]
        for (q, top), row in moves.items()
        if q not in settled
    }
    width = len(next(iter(moves.values())))
    kept |= {(q, top): [Move(q)] * width for q in settled for top in tops}
    return kept, {key: next(iter(said[key[0]])) if key[0] in settled else outputs[key] for key in kept}


def _without_twins(moves: Moves, outputs: Outputs) -> tuple[Moves, Outputs]:
    """Moore's refinement, on states that meet the same tops. It is quick, and leaves few merges to try."""
    situations: dict[int, list[Situation]] = {}
    for key in sorted(moves):
        situations.setdefault(key[0], []).append(key)
    block, count = dict.fromkeys(situations, 0), 0
    while count < len(set(block.values())):
        count = len(set(block.values()))
        numbers: dict[object, int] = {}
        signatures = {
            q: tuple((key[1], outputs[key], *((block[m.target], m.pop, m.push) for m in moves[key])) for key in keys)
            for q, keys in situations.items()
        }
        block = {q: numbers.setdefault(signature, len(numbers)) for q, signature in signatures.items()}
    return (
        {(block[q], top): [m._replace(target=block[m.target]) for m in row] for (q, top), row in moves.items()},
        {(block[q], top): label for (q, top), label in outputs.items()},
    )


def _merged(
    moves: Moves, outputs: Outputs, names: list[dict[int, int]], kind: int, a: int, b: int
) -> list[dict[int, int]] | None:
    """The names after this merge and all that it forces, or None if two moves or outputs clash."""
    names, forced = [dict(n) for n in names], [(kind, a, b)]
    while forced:
        for kind, a, b in forced:
            low, high = sorted((names[kind][a], names[kind][b]))
            names[kind] = {old: low if new == high else new for old, new in names[kind].items()}
        forced = []
        first: dict[Situation, Situation] = {}
        for key, row in moves.items():
            other = first.setdefault((names[STATE][key[STATE]], names[SYMBOL][key[SYMBOL]]), key)
            if outputs[other] != outputs[key]:
                return None
            if other == key:
                continue
            for x, y in zip(row, moves[other]):
                if x.pop != y.pop or bool(x.push) != bool(y.push):
                    return None
                implied = (STATE, x.target, y.target), (SYMBOL, x.push, y.push)
                forced += [(k, u, v) for k, u, v in implied if names[k][u] != names[k][v]]
    return names
