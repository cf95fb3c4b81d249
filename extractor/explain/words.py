"""A network and its limit side by side, along one word."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractor.display.tables import as_grid, as_html_grid
from extractor.explain.activity import gates, gates_along, has_steps
from extractor.labels import show_output
from extractor.machines import Machine
from extractor.networks.network import Network
from extractor.networks.oracles import LimitOracle, true_oracle
from extractor.words import Word, show_word, symbols_of


@dataclass(frozen=True)
class Parting:
    """A gate that is on one side of its middle in the network, and on the other in the limit."""

    step: int
    unit: str
    network: float
    limit: float


@dataclass(frozen=True, repr=False)
class WordStory:
    word: Word
    steps: list[dict[str, Any]]
    parting: Parting | None  # the first, in the order of evaluation
    remark: str

    def __repr__(self) -> str:
        return f"{as_grid(self.steps)}\n{self.remark}"

    def _repr_html_(self) -> str:
        return f"{as_html_grid(self.steps)}<p>{html.escape(self.remark)}</p>"


def explain_word(network: Network, machine: Machine, word: Iterable[str]) -> WordStory:
    words = np.array([symbols_of(word, network.alphabet)], dtype=np.int64)
    tokens = tuple(network.alphabet[s] for s in words[0])
    real, limit = (
        [side.label(code) for code in side.codes_along(words)[0].tolist()]
        for side in (true_oracle(network), LimitOracle(network))
    )
    partings = _partings(network, words) if has_steps(network.traced) and tokens else []
    steps = []
    for t, (token, config, said) in enumerate(machine.trace(tokens)):
        apart = [f"{p.unit}: {p.network:.2f} against {p.limit:g}" for p in partings if p.step == t]
        steps.append(
            {
                "step": t,
                "token": show_word((token,)) if token else "",
                "machine": f"{machine.show_config(config)}, {show_output(said)}",
                "network": show_output(real[t]),
                "limit": show_output(limit[t]) + ("" if real[t] == limit[t] else " ≠"),
                "units that part": "; ".join(apart if len(apart) <= 2 else [*apart[:2], f"{len(apart) - 2} more"]),
            }
        )
    remark = "No gate is on different sides in the two." if has_steps(network.traced) else ""
    if partings:
        first = partings[0]
        remark = (
            f"They first part at step {first.step}: {first.unit} is {first.network:.2f} in the network, and "
            f"{first.limit:g} in the limit."
        )
    return WordStory(tokens, steps, next(iter(partings), None), remark)


def _partings(network: Network, words: np.ndarray) -> list[Parting]:
    real, limit = (gates_along(network.graph, words, side) for side in (False, True))
    found = []
    for index, (name, low, high) in gates(network.graph.circuit).items():
        a, b = real[index][0], limit[index][0]
        for t, i in np.argwhere(np.sign(2 * a - low - high) != np.sign(2 * b - low - high)).tolist():
            found.append(Parting(t + 1, f"{name}[{i}]", float(a[t, i]), float(b[t, i])))
    return sorted(found, key=lambda parting: parting.step)
