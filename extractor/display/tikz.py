"""A diagram in TikZ, for its automata library. It is laid out here, so it needs no Graphviz."""

from __future__ import annotations

from collections.abc import Sequence

from extractor.display.diagrams import Diagram, Edge, Node
from extractor.display.latex import document, latex, latex_name
from extractor.display.pictures import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY
from extractor.display.placing import in_layers, on_circle
from extractor.display.routing import LOOP_REACH, LOOP_SPREAD, Route, routes
from extractor.errors import TooLarge
from extractor.formats.dot.syntax import parse_dot
from extractor.formats.dot.text import unescaped

PACKAGES = r"\usepackage{tikz}\usetikzlibrary{automata}"
CM = 0.8 * 2.54 / 72  # for each point of a diagram, whose type is larger than a paper's
LOOPS = {90: "loop above", 270: "loop below", 0: "loop right", 180: "loop left"}
# The pictures' colours, in xcolor's own names.
COLOURS = {BLUE: "blue!70!black", GREEN: "green!50!black", ORANGE: "orange!90!black", PINK: "magenta!80!black"}
COLOURS |= {SKY: "cyan!80!black", RED: "red!80!black", GREY: "black!60"}
WIDEST = 400  # cm. TeX has no length of over 575
SPLIT_WIDTH = 3  # characters that fit in each half of a state
STYLES = f"""  ->, >=stealth, auto, semithick, initial text=, every node/.style={{align=center, inner sep=2pt}},
  every state/.style={{minimum size=9mm, inner sep=3pt}}, every loop/.style={{distance={LOOP_REACH * CM:.1f}cm}},
  box/.style={{rectangle, rounded corners, inner sep=4pt}}"""


def tikz_file(diagram: Diagram, layout: str, caption: Sequence[str], note: str = "") -> str:
    """The caption becomes a comment, since a paper sets its own. `note` is written under the picture."""
    places = on_circle(diagram) if layout == "circle" else in_layers(diagram, layout == "vertical")
    if max(abs(a - b) for a in places.values() for b in places.values()) * CM > WIDEST:
        raise TooLarge("This picture is too large for TeX. Use the layout table, or shorter names.")
    lines = ["\\begin{tikzpicture}[", STYLES + "]"]
    initial = "initial above" if layout == "vertical" else "initial"
    is_split = all(len(node.lines) == 2 and max(map(len, node.lines)) <= SPLIT_WIDTH for node in diagram.nodes.values())
    for q, node in diagram.nodes.items():
        x, y = (round(part * CM, 1) + 0.0 for part in (places[q].real, places[q].imag))
        lines.append(_node(node, f"(s{q}) at ({x:g}, {y:g})", initial if q == diagram.start else "", is_split))
    for (source, target), route in sorted(routes(diagram, places, 1j if layout == "vertical" else -1).items()):
        edge = _edge(diagram.edges[source, target], route, source == target, diagram.is_two_way(source, target))
        lines.append(f"  \\path (s{source}) {edge} (s{target});")
    if note:
        lines.append(f"  \\node[below=2mm, font=\\footnotesize] at (current bounding box.south) {{{latex(note)}}};")
    return document("\n".join([*lines, "\\end{tikzpicture}"]), PACKAGES, caption)


def boxes_file(dot: str, caption: str) -> str:
    """For the picture of a circuit: its boxes and their wires."""
    graph = parse_dot(dot, "the picture")
    fed = {edge.target for edge in graph.edges}
    number = {name: i for i, name in enumerate(sorted(graph.nodes, key=fed.__contains__))}  # the input comes first
    nodes = {i: Node(unescaped(graph.nodes[name].get("label", name)).split("\\n"), "box") for name, i in number.items()}
    edges = {(number[e.source], number[e.target]): Edge([], dashed="style" in e.attributes) for e in graph.edges}
    return tikz_file(Diagram(nodes, edges, start=None), "horizontal", [caption])


def _node(node: Node, place: str, initial: str, is_split: bool) -> str:
    name, *rest = node.lines
    kind, text = "state", " \\\\ ".join([latex_name(name), *map(latex, rest)])
    if node.shape == "box" and is_split:
        kind, text = "state with output", f"{latex_name(name)} \\nodepart{{lower}} {latex(rest[0])}"
    elif node.shape != "circle":
        kind = "state, box"
    styles = {initial: initial, "accepting": node.accepts, COLOURS[GREY]: node.dead, "dashed": node.leads_on}
    styles["fill=orange!25"] = node.ends_path
    return (
        f"  \\node[{', '.join([kind, *(style for style, applies in styles.items() if applies)])}] {place} {{{text}}};"
    )


def _edge(edge: Edge, route: Route, is_loop: bool, is_two_way: bool) -> str:
    if is_loop:
        shape = LOOPS.get(route.angle, f"out={route.angle + LOOP_SPREAD}, in={route.angle - LOOP_SPREAD}, loop")
    else:
        shape = f"bend {'left' if route.angle > 0 else 'right'}={abs(route.angle)}" if route.angle else ""
    styles = [shape, "<->" * is_two_way, COLOURS.get(edge.colour or "", ""), "very thick" * edge.bold]
    where = [f"pos={route.position}" * (route.position != 0.5), "swap" * route.is_right]
    label = " \\\\ ".join(map(latex, edge.lines))
    return f"edge{_options([*styles, 'dashed' * edge.dashed])}" + (
        f" node{_options(where)} {{{label}}}" if label else ""
    )


def _options(options: list[str]) -> str:
    return f"[{', '.join(filter(None, options))}]" if any(options) else ""
