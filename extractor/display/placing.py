"""Where the states of a diagram go: on a circle, or in layers by their distance from the start. Units are points."""

from __future__ import annotations

import cmath
import math
from itertools import combinations
from statistics import fmean

from extractor.display.diagrams import Diagram, text_size

Places = dict[int, complex]
GAP, LOOP_ROOM = 44.0, 26.0  # the shortest edge, and how far a loop stands out
ROOM_PER_EDGE = 6.0  # of a circle's radius


def on_circle(diagram: Diagram) -> Places:
    """Clockwise from the left."""
    order = _ring_order(diagram)
    chords = [edge for (source, target), edge in diagram.edges.items() if source != target]
    widest = max((text_size(edge.lines)[0] for edge in chords), default=0)
    side = 2 * max(max(node.radii) for node in diagram.nodes.values()) + GAP
    if any(q != to and (to, q) in diagram.edges and not diagram.is_two_way(q, to) for q, to in diagram.edges):
        side += GAP  # for two arcs, and a label beside each
    radius = side / (2 * math.sin(math.pi / max(len(order), 2)))
    if len(chords) > 2 * len(order) or crossings(diagram, order):  # then labels need room inside
        radius = max(radius, ROOM_PER_EDGE * len(chords) * math.sqrt(max(widest, 14) / 14))
    radius = max(radius, side / 2 + widest / 2)
    first = 3 * math.pi / 4 if len(order) == 4 else math.pi  # a square, and not a diamond
    return {q: cmath.rect(radius, first - 2 * math.pi * i / len(order)) for i, q in enumerate(order)}


def in_layers(diagram: Diagram, vertical: bool) -> Places:
    """A dead state that several layers lead to goes beside them all."""
    along, across = (1, 0) if vertical else (0, 1)
    entered = [target for source, target in diagram.edges if source != target]
    aside = [q for q, node in diagram.nodes.items() if node.dead and entered.count(q) > 1 and q != diagram.start][:1]
    layers = _layers(diagram, aside)
    labels = {pair: text_size(edge.lines) for pair, edge in diagram.edges.items()}

    def reach(q: int, axis: int) -> float:
        return diagram.nodes[q].radii[axis]

    def loop(q: int) -> float:
        return LOOP_ROOM + labels[q, q][across] if (q, q) in labels else 0

    broadest = max((size[across] for (source, target), size in labels.items() if source != target), default=0)
    pitch = max(2 * reach(q, across) + loop(q) for q in diagram.nodes) + max(GAP * 0.7, 1.6 * broadest)
    places: dict[int, complex] = {}
    distance = 0.0
    for before, layer in zip([[], *layers], layers):
        if before:
            between = [
                size[along] for (p, q), size in labels.items() if p != q and {p, q} & {*before} and {p, q} & {*layer}
            ]
            loops = [labels[q, q][along] / 2 for q in (*before, *layer) if (q, q) in labels]
            span = max(reach(q, along) for q in before) + max(reach(q, along) for q in layer)
            fan = pitch * (max(len(layer), len(before)) - 1) / 4  # so that no edge is steep
            distance += max(span + GAP + max(between, default=0) + fan, 2 * max(loops, default=0) + 10)
            layer.sort(key=lambda q: fmean([places[p].imag for p in before if (p, q) in labels] or [0]))
        places |= {q: complex(distance, pitch * (i - (len(layer) - 1) / 2)) for i, q in enumerate(layer)}
    for q in aside:
        sources = [place.real for p, place in places.items() if (p, q) in labels]
        places[q] = complex(fmean(sources), max(place.imag for place in places.values()) + max(pitch, distance / 4))
    return {q: complex(z.imag, -z.real) if vertical else z.conjugate() for q, z in places.items()}


def crossings(diagram: Diagram, order: list[int]) -> int:
    """Of straight edges, with the states on a circle in this order."""
    place = {q: i for i, q in enumerate(order)}
    chords = sorted({(min(place[p], place[q]), max(place[p], place[q])) for p, q in diagram.edges})
    return sum(a < c < b < d for (a, b), (c, d) in combinations(chords, 2))


def _layers(diagram: Diagram, aside: list[int]) -> list[list[int]]:
    waiting = [q for q in diagram.nodes if q not in aside]
    layers: list[list[int]] = []
    while waiting:
        reached = [q for q in waiting if layers and any((p, q) in diagram.edges for p in layers[-1])]
        layers.append(reached or waiting[:1])
        waiting = [q for q in waiting if q not in layers[-1]]
    return layers


def _ring_order(diagram: Diagram) -> list[int]:
    """Along the edges as far as they go. Then stretches are turned round while that makes the edges shorter."""
    order = list(diagram.nodes)[:1]
    while others := [q for q in diagram.nodes if q not in order]:
        order.append(next((q for q in others if (order[-1], q) in diagram.edges), others[0]))

    def length(order: list[int]) -> int:
        place = {q: i for i, q in enumerate(order)}
        return sum(min(gap := abs(place[p] - place[q]), len(order) - gap) for p, q in diagram.edges)

    while True:
        stretches = combinations(range(1, len(order) + 1), 2)
        best = min((order[:i] + order[i:j][::-1] + order[j:] for i, j in stretches), key=length, default=order)
        if length(best) >= length(order):
            return order
        order = best
