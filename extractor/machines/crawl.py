"""Breadth-first search, behind every construction of a machine and every search for a shortest word."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from extractor.budget import ITEMS_PER_TICK, keep_time

NOWHERE = -1  # the number of a node that there was no room for
EDGES_AT_ONCE = 8192  # that `successors` is asked for: enough for a batch, and few enough to keep time
T = TypeVar("T", bound=Hashable)


class Crawl(Generic[T]):
    """Numbers the nodes that can be reached from `starts`, the nearest first. A crawl is run once.

    `successors` is given several nodes, and gives a row for each. Once there are `most` nodes, new ones are
    passed over and `complete` is False. `tick` is told the number of nodes now and then.
    """

    def __init__(
        self,
        starts: Iterable[T],
        successors: Callable[[Sequence[T]], Iterable[Iterable[T]]],
        most: float = math.inf,
        tick: Callable[[int], None] = lambda _: keep_time(),
    ) -> None:
        self.successors, self.most, self.tick = successors, most, tick
        self.nodes = list(dict.fromkeys(starts))
        self.parents = [(NOWHERE, 0)] * len(self.nodes)  # the node and the edge by which each was first reached
        self.complete = True

    def rows(self) -> Iterator[list[int]]:
        """For each node in turn, the numbers of its successors."""
        nodes, done, edges, at_once = self.nodes, 0, 0, 1
        numbers = {node: i for i, node in enumerate(nodes)}
        while done < len(nodes):
            for following in self.successors(nodes[done : done + at_once]):
                row: list[int] = []
                for node in following:
                    number = numbers.get(node)
                    if number is None and len(nodes) < self.most:
                        number = numbers[node] = len(nodes)
                        nodes.append(node)
                        self.parents.append((done, len(row)))
                    elif number is None:
                        number, self.complete = NOWHERE, False
                    row.append(number)
                    edges += 1
                    if edges % ITEMS_PER_TICK == 0:
                        self.tick(len(nodes))
                done += 1
                yield row
            at_once = max(1, EDGES_AT_ONCE * done // max(edges, done))

    def levels(self) -> Iterator[range]:
        """The numbers of the nodes at each distance in turn, before those further on are known."""
        rows, level = self.rows(), range(len(self.nodes))
        while level:
            yield level
            for _ in level:
                next(rows)
            level = range(level.stop, len(self.nodes))

    def finish(self) -> list[list[int]]:
        """All the rows."""
        return list(self.rows())

    def path_to(self, number: int) -> tuple[int, ...]:
        """The edges of the first shortest path. Where a row has an edge for each token, that is a word."""
        path = []
        while self.parents[number][0] != NOWHERE:
            number, edge = self.parents[number]
            path.append(edge)
        return tuple(reversed(path))

    def paths(self) -> list[tuple[int, ...]]:
        """`path_to` each node that has been numbered."""
        paths: list[tuple[int, ...]] = []
        for parent, edge in self.parents:
            paths.append(() if parent == NOWHERE else (*paths[parent], edge))
        return paths


def reached(starts: Iterable[T], successors: Callable[[T], Iterable[T]], most: float = math.inf) -> list[T]:
    """The nodes alone, the nearest first."""
    search = Crawl(starts, one_by_one(successors), most)
    search.finish()
    return search.nodes


def ancestors(rows: Sequence[Sequence[int]], goals: Iterable[int]) -> set[int]:
    """The nodes from which a goal can be reached, given each node's successors."""
    sources: list[list[int]] = [[] for _ in rows]
    for source, row in enumerate(rows):
        for target in row:
            sources[target].append(source)
    return set(reached(goals, sources.__getitem__))


def one_by_one(successors: Callable[[T], Iterable[T]]) -> Callable[[Sequence[T]], Iterable[Iterable[T]]]:
    """For a Crawl whose nodes gain nothing from a batch."""
    return lambda nodes: map(successors, nodes)
