"""How the edges of a placed diagram bend, and where their labels go, so that as little as possible overlaps.

The curves are those that TikZ draws for `bend left` and `loop`. A point is a complex number.
"""

from __future__ import annotations

import cmath
import math
from typing import NamedTuple

import numpy as np

from extractor.display.diagrams import Diagram, Node, text_size
from extractor.display.placing import Places

BENDS = (0, 15, -15, 30, -30, 45, -45, 60, -60)  # degrees to the left
LOOPS = (90, 270, 0, 180, 45, 135, 315, 225)  # the directions in which a loop may stand out, the best first
LOOP_SPREAD, LOOP_REACH = 18, 32.0  # degrees to each side, and points to the curve's controls
POSITIONS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.22, 0.78, 0.15)  # of a label along its edge
LOOSENESS = 0.3915  # TikZ's distance to a control point, as a share of that between the ends
START_ARROW, RING, MARGIN = 24.0, 4.0, 2.0
ALONG = np.linspace(0, 1, 41)
Curve = tuple[complex, complex, complex, complex]  # cubic Bézier
Box = tuple[complex, float, float]  # its centre, half its width, and half its height


class Route(NamedTuple):
    curve: Curve
    angle: int  # the bend, or the direction of a loop
    position: float = 0.5
    is_right: bool = False  # whether the label is on the right hand of the edge
    label: complex = 0j  # its centre


def routes(diagram: Diagram, places: Places, start_from: complex = -1) -> dict[tuple[int, int], Route]:
    """One for each edge, but only one for both of a two-way pair. The start's arrow comes from `start_from`."""
    boxes = {q: (places[q], node.radii[0] + RING, node.radii[1] + RING) for q, node in diagram.nodes.items()}
    lines = {}
    if diagram.start is not None:
        tip = border(diagram.nodes[diagram.start], places[diagram.start], start_from)
        lines[-1, -1] = tip + start_from * START_ARROW * ALONG
    found: dict[tuple[int, int], Route] = {}
    # Short edges choose first, and loops take what room is left.
    for pair in sorted(
        diagram.edges, key=lambda pair: (pair[0] == pair[1], round(abs(places[pair[0]] - places[pair[1]])))
    ):
        if not (diagram.is_two_way(*pair) and pair[::-1] in found):
            others = [box for q, box in boxes.items() if q not in pair]
            choose = _loop if pair[0] == pair[1] else _bend
            found[pair] = choose(diagram, places, pair, others, np.array(list(lines.values())).reshape(-1, len(ALONG)))
            lines[pair] = _points(found[pair].curve, ALONG)
    labels: dict[tuple[int, int], Box] = {}
    for _ in range(2):  # the second time, each label knows of all the others
        for pair, route in found.items():
            taken = [*boxes.values(), *(box for other, box in labels.items() if other != pair)]
            foreign = np.array([line for other, line in lines.items() if other != pair]).ravel()
            positions = POSITIONS[:1] if pair[0] == pair[1] else POSITIONS
            found[pair], labels[pair] = _labelled(route, diagram.edges[pair].lines, positions, taken, foreign)
    return found


def border(node: Node, centre: complex, direction: complex) -> complex:
    x, y = (radius + RING * node.accepts for radius in node.radii)
    dx, dy = abs(direction.real) / x, abs(direction.imag) / y
    return centre + direction / (max(dx, dy) if node.shape == "box" else math.hypot(dx, dy))


def _bend(diagram: Diagram, places: Places, pair: tuple[int, int], boxes: list[Box], lines: np.ndarray) -> Route:
    source, target = pair
    heading = cmath.rect(1, cmath.phase(places[target] - places[source]))
    has_twin = pair[::-1] in diagram.edges and not diagram.is_two_way(*pair)

    def route(bend: int) -> Route:
        leaving, arriving = heading * _turn(bend), -heading * _turn(-bend)
        a = border(diagram.nodes[source], places[source], leaving)
        b = border(diagram.nodes[target], places[target], arriving)
        reach = LOOSENESS * abs(b - a)
        return Route((a, a + reach * leaving, b + reach * arriving, b), bend)

    def cost(route: Route) -> float:
        points = _points(route.curve, ALONG)
        crowded = (np.abs(points[4:-4, None] - lines.ravel()).min(1, initial=np.inf) < 5).mean()
        return 20 * sum(_inside(box, points, 4).any() for box in boxes) + 8 * crowded + abs(route.angle) / 15

    bends = [10, *(bend for bend in BENDS if bend > 15)] if has_twin else BENDS
    if has_twin and abs(places[target] - places[source]) < 150:  # a short pair needs more of a bend to part
        bends = [bend for bend in BENDS if bend > 0]
    return min(map(route, bends), key=cost)


def _loop(diagram: Diagram, places: Places, pair: tuple[int, int], boxes: list[Box], lines: np.ndarray) -> Route:
    node, centre = diagram.nodes[pair[0]], places[pair[0]]

    def route(angle: int) -> Route:
        leaving, arriving = _turn(angle + LOOP_SPREAD), _turn(angle - LOOP_SPREAD)
        a, b = border(node, centre, leaving), border(node, centre, arriving)
        return Route((a, a + LOOP_REACH * leaving, b + LOOP_REACH * arriving, b), angle)

    def cost(route: Route) -> float:
        label, points = _label_box(route, diagram.edges[pair].lines), _points(route.curve, ALONG)
        crowded = (np.abs(points[:, None] - lines.ravel()) < 8).any()
        return 2 * sum(_overlap(label, box) for box in boxes) + crowded + _inside(label, lines, 4).any()

    return min(map(route, LOOPS), key=cost)


def _labelled(
    route: Route, lines: list[str], positions: tuple[float, ...], boxes: list[Box], foreign: np.ndarray
) -> tuple[Route, Box]:
    """A label should cover nothing, and be nearer to its own edge than to any other."""
    own = _points(route.curve, ALONG)

    def cost(option: Route) -> float:
        box = _label_box(option, lines)
        covered = 20 * sum(_overlap(box, other) for other in boxes) + 5 * _inside(box, own, -MARGIN - 1).any()
        near = sum(weight * _inside(box, foreign, gap).any() for gap, weight in ((-1, 6), (4, 2), (9, 1)))
        return covered + near + abs(option.position - 0.5) + 0.3 * (option.is_right != (route.angle < 0))

    sides = (False, True) if len(positions) > 1 else (False,)
    best = min((route._replace(position=at, is_right=side) for at in positions for side in sides), key=cost)
    box = _label_box(best, lines)
    return best._replace(label=box[0]), box


def _label_box(route: Route, lines: list[str]) -> Box:
    """As TikZ's `auto` puts it: with a corner on the edge, or with a side where the edge is level or upright."""
    before, at, after = _points(route.curve, route.position + np.array([-0.01, 0, 0.01])).tolist()
    normal = cmath.rect(1, cmath.phase(after - before)) * (-1j if route.is_right else 1j)
    x, y = (side / 2 + MARGIN for side in text_size(lines))
    dx, dy = (math.copysign(abs(part) > 0.05, part) for part in (normal.real, normal.imag))
    return at + complex(dx * x, dy * y), x, y


def _points(curve: Curve, t: np.ndarray) -> np.ndarray:
    a, b, c, d = curve
    return (1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d


def _turn(degrees: float) -> complex:
    return cmath.rect(1, math.radians(degrees))


def _inside(box: Box, points: np.ndarray, gap: float) -> np.ndarray:
    centre, x, y = box
    return (np.abs(points.real - centre.real) < x + gap) & (np.abs(points.imag - centre.imag) < y + gap)


def _overlap(a: Box, b: Box) -> bool:
    return abs(a[0].real - b[0].real) < a[1] + b[1] and abs(a[0].imag - b[0].imag) < a[2] + b[2]
