"""State complexity (Definitions 2.4 to 2.6): how many values a node takes in the limit, and how that grows."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from extractor.api import network_of
from extractor.budget import Budget
from extractor.circuit.devices import falling_back
from extractor.display import charts
from extractor.display.progress import running
from extractor.display.tables import Shown
from extractor.errors import MAX_SEED, TooLarge, UnsupportedModel, require_whole, tolerating
from extractor.experiments.configurations import Level, is_bounded, levels, node_names
from extractor.graph.graph import Graph
from extractor.networks.torch_modes import own_torch_modes
from extractor.words import Alphabet

MOST_STATES_AT_A_LENGTH = 100_000  # by default. It bounds time
FEWEST_COUNTS = 3  # that a fit is made to
# These were chosen by trial.
LONGEST_PERIOD = 4  # of counts that follow several polynomials in turn
LEAST_EXPONENT = 4  # growth is exponential only if the fit multiplies the count by e to this power, over all lengths
REDRAWN_SHARES = (0.1, 0.3, 1.0)  # of the weights, in one step of the search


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
        growth = self.growth
        if self.degree:
            growth += f" of degree {self.degree}"
        if self.base:
            growth += f", as {self.order}"
        basis = "proved for these weights" if self.proved else f"fitted up to n = {max(self.counts)}"
        rows = [
            ("node", f"{self.node} (of {', '.join(self.nodes)})"),
            ("configurations", ", ".join(f"{self.counts[n]:,} at n = {n}" for n in shown)),
            ("growth", f"{growth}: {basis}"),
        ]
        if self.stopped:
            rows.append(("stopped", self.stopped))
        if self.searched:
            bound = f"at least this: the most found over {self.searched} other settings of the weights"
            rows.append(("general complexity", bound))
        return rows

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        order = "at least order" if self.searched else "order"
        return charts.growth(self.counts, label or f"{self.node}: {order} {self.order}", ax)


@falling_back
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
    require_whole(length=(length, FEWEST_COUNTS, 1000), search=(search, 0, 10**6), seed=(seed, 0, MAX_SEED))
    with running(Budget(max_states or MOST_STATES_AT_A_LENGTH, timeout)) as budget, own_torch_modes():
        graph = model if isinstance(model, Graph) else network_of(model, alphabet, options).graph
        found = _fixed(graph, node, length, budget)
        return _searched(graph, found, search, budget, np.random.default_rng(seed)) if search else found


def _counted(graph: Graph, node: str, length: int, budget: Budget) -> Iterator[Level]:
    for n, (count, key) in enumerate(islice(levels(graph, node, budget), length), 1):
        budget.tick(f"counting configurations: {count:,} at length {n}")
        yield count, key


def _fixed(graph: Graph, node: str, length: int, budget: Budget) -> Complexity:
    counts, keys, stopped = [], [], ""
    try:
        for count, key in _counted(graph, node, length, budget):
            counts.append(count)
            keys.append(key)
    except UnsupportedModel as error:
        if len(counts) < FEWEST_COUNTS:
            raise
        stopped = str(error)
    if len(counts) < FEWEST_COUNTS:
        raise budget.too_many_states()
    if len(counts) < length and not stopped:
        stopped = f"one length has over {budget.max_states:,} states, or too many for memory. See --max-states."
    repeats = any(key is not None and times > 1 for key, times in Counter(keys).items())
    proved = repeats or is_bounded(graph, node)
    growth = ("constant", None, None) if proved else fitted_growth(counts)
    return Complexity(node, dict(enumerate(counts, 1)), *growth, proved, stopped, nodes=tuple(node_names(graph)))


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
            if len(differences) >= FEWEST_COUNTS and not any(differences):
                return "polynomial", degree, None
    lengths = np.arange(half + 1, n + 1)
    logs = np.log(np.maximum.accumulate(np.array(counts, dtype=float)))[half:]
    (rate, _), exponential_error, *_ = np.polyfit(lengths, logs, 1, full=True)
    (power, _), polynomial_error, *_ = np.polyfit(np.log(lengths), logs, 1, full=True)
    if exponential_error.sum() <= polynomial_error.sum() and rate * n > LEAST_EXPONENT:
        return "exponential", None, math.exp(rate)
    return "polynomial", max(round(power), 1), None


def _searched(graph: Graph, own: Complexity, trials: int, budget: Budget, rng: np.random.Generator) -> Complexity:
    """Climbs by redrawing some of the weights, and now and then all of them."""
    counts = list(own.counts.values())
    best, most = graph, counts[-1]
    for trial in range(trials):
        budget.tick(f"searching the weights: {trial} of {trials}", trial / trials)
        share = rng.choice(REDRAWN_SHARES)
        nodes = tuple(
            replace(n, data=np.where(rng.random(n.width) < share, rng.normal(size=n.width).astype(np.float32), n.data))
            if n.op == "weight"
            else n
            for n in best.circuit.nodes
        )
        other = replace(graph, circuit=replace(graph.circuit, nodes=nodes))
        found = []
        with tolerating(UnsupportedModel, TooLarge):
            found = [count for count, _ in _counted(other, own.node, len(counts), budget)]
        if len(found) >= FEWEST_COUNTS:
            counts = list(map(max, counts, found))
            if found[-1] >= most:
                best, most = other, found[-1]
    bounded = is_bounded(graph, own.node) and is_bounded(best, own.node)
    growth = ("constant", None, None) if bounded else fitted_growth(counts)
    return Complexity(own.node, dict(enumerate(counts, 1)), *growth, searched=trials, nodes=own.nodes)
