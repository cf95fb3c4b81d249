"""State complexity (Definitions 2.4 to 2.6): how many values a node takes in the limit, and how that grows."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from extractor.api import network_of, own_torch_modes
from extractor.budget import Budget
from extractor.display.progress import running
from extractor.display.tables import Shown
from extractor.errors import TimedOut, TooLarge, UnsupportedModel, require_whole
from extractor.experiments.configurations import is_bounded, levels, node_names
from extractor.graph.graph import Graph
from extractor.words import Alphabet

MOST_STATES = 100_000  # at one length
LONGEST_PERIOD = 4


@dataclass(frozen=True, repr=False)
class Complexity(Shown):
    """`counts[n]` is exact. `growth` is "constant", "polynomial" or "exponential", and a fit unless `proved`."""

    node: str
    counts: dict[int, int]
    growth: str
    degree: int | None = None  # of a polynomial
    base: float | None = None  # of an exponential
    proved: bool = False
    stopped: str = ""  # why the counts end early
    searched: int = 0  # settings of the weights; the counts are then the greatest found, and a lower bound
    nodes: tuple[str, ...] = ()

    @property
    def order(self) -> str:
        polynomial = "n" if self.degree == 1 else f"n^{self.degree}"
        return {"constant": "1", "polynomial": polynomial}.get(self.growth) or f"{self.base:.3g}^n"

    def rows(self) -> list[tuple[str, str]]:
        shown = [n for n in self.counts if n <= 8 or n == max(self.counts) or not n & (n - 1)]
        growth = self.growth + f" of degree {self.degree}" * bool(self.degree) + f", as {self.order}" * bool(self.base)
        rows = [
            ("node", f"{self.node} (of {', '.join(self.nodes)})"),
            ("configurations", ", ".join(f"{self.counts[n]:,} at n = {n}" for n in shown)),
            (
                "growth",
                f"{growth}: {'proved for these weights' if self.proved else f'fitted up to n = {max(self.counts)}'}",
            ),
            ("stopped", self.stopped),
            (
                "general complexity",
                f"at least this: the most found over {self.searched} other settings of the weights"
                * bool(self.searched),
            ),
        ]
        return [row for row in rows if row[1]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        from extractor.display.charts import growth

        return growth(self.counts, label or f"{self.node}: {'at least ' * bool(self.searched)}order {self.order}", ax)


def complexity(
    model: Any,
    alphabet: Alphabet | None = None,
    *,
    node: str = "state",
    length: int = 24,
    search: int = 0,
    seed: int = 0,
    max_states: int | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Complexity:
    """Count the configurations of `node` for each length up to `length`. The result lists the `nodes`.

    With `search`, that many other settings of the weights are tried too, for a lower bound on general complexity.
    """
    require_whole(length=(length, 3, 1000), search=(search, 0, 10**6), seed=(seed, 0, 2**63 - 1))
    with running(Budget(max_states or MOST_STATES, timeout)) as budget, own_torch_modes():
        graph = model if isinstance(model, Graph) else network_of(model, alphabet, options).graph
        found = _fixed(graph, node, length, budget)
        return _searched(graph, found, search, budget, np.random.default_rng(seed)) if search else found


def _fixed(graph: Graph, node: str, length: int, budget: Budget) -> Complexity:
    counts: dict[int, int] = {}
    seen: set[bytes | None] = set()
    repeats, stopped = (
        False,
        f"one length has over {budget.max_states:,} states, or too many for memory. See --max-states.",
    )
    try:
        for n, (count, key) in enumerate(islice(levels(graph, node, budget), length), 1):
            budget.tick(f"counting configurations: {count:,} at length {n}")
            counts[n], repeats = count, repeats or (key is not None and key in seen)
            seen.add(key)
    except UnsupportedModel as error:
        if len(counts) < 3:
            raise
        stopped = str(error)
    if len(counts) < 3:
        raise budget.too_many_states()
    proved = repeats or is_bounded(graph, node)
    growth = ("constant", None, None) if proved else fitted_growth(list(counts.values()))
    return Complexity(node, counts, *growth, proved, stopped * (len(counts) < length), nodes=tuple(node_names(graph)))


def fitted_growth(counts: list[int]) -> tuple[str, int | None, float | None]:
    """A polynomial, if the last counts are exactly one; otherwise the better of two fits to the later half."""
    n, half = len(counts), len(counts) // 2
    if max(counts[half:]) <= max(counts[: (2 * n + 2) // 3]):
        return "constant", None, None
    for degree in range(1, n // 3 + 1):
        for period in range(1, LONGEST_PERIOD + 1):
            differences = counts[n // 4 :]
            for _ in range(degree + 1):
                differences = [b - a for a, b in zip(differences, differences[period:])]
            if len(differences) >= 3 and not any(differences):
                return "polynomial", degree, None
    lengths, logs = np.arange(half + 1, n + 1), np.log(np.maximum.accumulate(np.array(counts, dtype=float)))[half:]
    fits = [np.polyfit(x, logs, 1, full=True) for x in (lengths, np.log(lengths))]
    if fits[0][1].sum() <= fits[1][1].sum() and fits[0][0][0] * n > 4:
        return "exponential", None, math.exp(fits[0][0][0])
    return "polynomial", max(round(fits[1][0][0]), 1), None


def _searched(graph: Graph, own: Complexity, trials: int, budget: Budget, rng: np.random.Generator) -> Complexity:
    """Climbs by redrawing some of the weights, and now and then all of them."""
    best, counts = (graph, own.counts[max(own.counts)]), own.counts
    for trial in range(trials):
        budget.tick(f"searching the weights: {trial} of {trials}", trial / trials)
        share = rng.choice([0.1, 0.3, 1.0])
        nodes = tuple(
            replace(n, data=np.where(rng.random(n.width) < share, rng.normal(size=n.width).astype(np.float32), n.data))
            if n.op == "weight"
            else n
            for n in best[0].circuit.nodes
        )
        other = replace(graph, circuit=replace(graph.circuit, nodes=nodes))
        try:
            found = _fixed(other, own.node, max(len(counts), 3), budget)
        except TimedOut:
            raise
        except (UnsupportedModel, TooLarge):
            continue
        if not found.stopped or found.stopped.startswith("one length"):
            counts = {n: max(count, found.counts[n]) for n, count in counts.items() if n in found.counts}
            if found.counts[max(found.counts)] >= best[1]:
                best = other, found.counts[max(found.counts)]
    bounded = is_bounded(graph, own.node) and is_bounded(best[0], own.node)
    growth = ("constant", None, None) if bounded else fitted_growth(list(counts.values()))
    return Complexity(own.node, counts, *growth, searched=trials, nodes=own.nodes)
