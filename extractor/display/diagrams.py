"""A state diagram as plain data, from which both DOT and TikZ are written."""

from __future__ import annotations

import math
from typing import NamedTuple

from extractor.display.transitions import display_width

CHARACTER, LINE = 7.0, 14.5  # points, in type of 12
SMALLEST_RADIUS = 18.0


class Node(NamedTuple):
    lines: list[str]
    shape: str  # "circle", "ellipse" or "box"
    accepts: bool = False
    dead: bool = False
    ends_path: bool = False
    leads_on: bool = False  # to states that are not drawn

    @property
    def radii(self) -> tuple[float, float]:
        """Half its width, and half its height."""
        x, y = (side / 2 for side in text_size(self.lines))
        if self.shape == "circle":
            x = y = math.hypot(x, y) + 3
        elif self.shape == "ellipse":
            x, y = x * math.sqrt(2) + 3, y * math.sqrt(2) + 3
        else:
            x, y = x + 6, y + 4
        return max(x, SMALLEST_RADIUS), max(y, SMALLEST_RADIUS)


class Edge(NamedTuple):
    lines: list[str]
    colour: str | None = None
    bold: bool = False
    dashed: bool = False


class Diagram(NamedTuple):
    nodes: dict[int, Node]
    edges: dict[tuple[int, int], Edge]
    start: int | None = 0  # the node that an arrow points to
    two_heads: bool = False  # whether a line may have a head at each end

    def is_two_way(self, source: int, target: int) -> bool:
        """Whether the edge back is just the same, so that one line with two heads can stand for both."""
        return self.two_heads and source != target and self.edges.get((target, source)) == self.edges[source, target]


def text_size(lines: list[str]) -> tuple[float, float]:
    return CHARACTER * max(map(display_width, lines), default=0), LINE * len(lines)
