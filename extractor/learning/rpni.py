"""State merging: the smallest automaton that it finds for a tree of labelled words (Oncina and García's RPNI)."""

from collections.abc import Sequence
from itertools import chain

Rows = list[dict[int, int]]  # for each node or state: its successor by letter, or its output by situation


class PrefixTree:
    """A node has a child for each letter, and an output for each situation in which it was seen."""

    def __init__(self) -> None:
        self.children: Rows = [{}]
        self.outputs: Rows = [{}]

    def add(self, letters: Sequence[int], situations: Sequence[int], outputs: Sequence[int]) -> None:
        """There is a situation and an output for each prefix. A negative output is unknown."""
        node = 0
        for letter, situation, output in zip([None, *letters], situations, outputs):
            if letter is not None:
                node = self.children[node].setdefault(letter, len(self.children))
                if node == len(self.children):
                    self.children.append({})
                    self.outputs.append({})
            if output >= 0:
                self.outputs[node][situation] = output

    def merged(
        self, most_states: int, usual: int, modes: Sequence[Sequence[int]] = ((0,),)
    ) -> tuple[Rows, Rows] | None:
        """The transitions and outputs of each state, or None if more than `most_states` are needed.

        A branch in which only the `usual` output is ever seen goes to a dead state, if it can. Nodes in different
        `modes` are kept apart. That table has the next mode for each token, and a letter stands for one modulo those.
        """
        dead = len(self.children)
        children = [*map(dict, self.children), dict.fromkeys(chain.from_iterable(self.children), dead)]
        outputs = [*map(dict, self.outputs), dict.fromkeys(chain.from_iterable(self.outputs), usual)]
        states, mode_of = [0], {0: 0}
        while edge := _first_loose_edge(children, states, dead):
            source, letter = edge
            node = children[source][letter]
            mode_of[node] = modes[mode_of[source]][letter % len(modes[0])]
            alike = (state for state in states if mode_of[state] == mode_of[node])
            for state in [dead, *sorted(alike, key=lambda s: s != source)]:
                children[source][letter] = state
                if _fold(children, outputs, state, node):
                    break
            else:
                children[source][letter] = node
                states.append(node)
                if len(states) > most_states:
                    return None
        if any(dead in children[s].values() for s in states):
            states.append(dead)
        number = {node: i for i, node in enumerate(states)}
        return [{x: number[to] for x, to in children[s].items()} for s in states], [outputs[s] for s in states]


def _first_loose_edge(children: Rows, states: list[int], dead: int) -> tuple[int, int] | None:
    """A state, and a letter that takes it to a node which is not yet a state."""
    settled = {dead, *states}
    for state in states:
        if not settled.issuperset(children[state].values()):
            return state, min(letter for letter, child in children[state].items() if child not in settled)
    return None


def _fold(children: Rows, outputs: Rows, state: int, node: int) -> bool:
    """Fold the tree at `node` into `state`. If outputs clash, leave everything as it was."""
    added: list[tuple[dict[int, int], int]] = []
    waiting = [(state, node)]
    for into, tree in waiting:
        for situation, output in list(outputs[tree].items()):
            if situation not in outputs[into]:
                outputs[into][situation] = output
                added.append((outputs[into], situation))
            elif outputs[into][situation] != output:
                for row, key in added:
                    del row[key]
                return False
        for letter, child in list(children[tree].items()):
            if letter in children[into]:
                waiting.append((children[into][letter], child))
            else:
                children[into][letter] = child
                added.append((children[into], letter))
    return True
