"""How large N must be (Theorem A.1): for all words up to a length, and for an SRN or CNN, for every length."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from extractor.api import network_of
from extractor.budget import Budget
from extractor.circuit.devices import falling_back
from extractor.display.charts import scale_curve
from extractor.display.progress import running
from extractor.display.tables import Shown
from extractor.errors import InputError, TimedOut, TooLarge, UnsupportedModel, require_whole
from extractor.experiments.margins import margins, scaled_weights
from extractor.graph.graph import Graph
from extractor.limit.explore import explore
from extractor.machines.sampling import all_words, exhaustive_length
from extractor.networks.copying import private_copy
from extractor.networks.network import Network
from extractor.networks.torch_modes import own_torch_modes
from extractor.words import Alphabet, percent

# These bound time and memory.
MOST_WORDS, WORDS_AT_ONCE = 2**20, 2**14  # of one length
USUAL_WORDS, USUAL_LENGTH = 2**12, 12  # where no length is given
DOUBLINGS, BISECTIONS = 30, 4  # of N


@dataclass(frozen=True, eq=False, repr=False)
class Scale(Shown):
    """`sufficient` is the least N found at which all words up to `length` are decided as in the limit.

    `proved` is an N for every length, and `model` then has its weights multiplied by that: it is the DFA.
    """

    length: int
    agreement: dict[float, float]  # for each N tried, the share of those words
    sufficient: float | None
    proved: float | None = None
    margin: float | None = None
    model: nn.Module | None = None
    why_unproved: str = ""
    too_large: bool = False  # whether it was `max_states` that stopped the proof

    def rows(self) -> list[tuple[str, str]]:
        powers = [n for n in self.agreement if n >= 1 and math.log2(n).is_integer()][:8]
        found = f"no N up to {max(self.agreement):g}" if self.sufficient is None else f"N = {self.sufficient:g}"
        proof = self.why_unproved or f"N = {self.proved:g} is proved to, from a smallest margin of {self.margin:.3g}."
        return [
            ("agreement", ", ".join(f"{percent(self.agreement[n])} at N = {n:g}" for n in powers)),
            (f"up to length {self.length}", f"{found} decides every word as the limit does."),
            ("every length", proof),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("model", "too_large")}

    def plot(self, ax: Any = None) -> Any:
        return scale_curve(self.agreement, f"all words up to length {self.length}", ax)


@falling_back
def find_scale(
    model: Any,
    alphabet: Alphabet | None = None,
    *,
    length: int | None = None,
    max_states: int | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Scale:
    """Run every non-empty word up to `length` at ever larger N, and look for an N that holds at every length."""
    require_whole(length=(length, 1, 10_000))
    with running(Budget(max_states, timeout)) as budget, own_torch_modes():
        network = network_of(model, alphabet, options)
        n_tokens = len(network.alphabet)
        length = length or exhaustive_length(n_tokens, USUAL_WORDS, USUAL_LENGTH) or 1
        if exhaustive_length(n_tokens, MOST_WORDS, length) < length:
            raise TooLarge(f"There are over {MOST_WORDS:,} words of length {length}. Lower --length.")
        agreement, sufficient = _searched(network.graph, length, budget)
        try:
            return Scale(length, agreement, sufficient, *_proved(network, budget))
        except TimedOut:
            raise
        except UnsupportedModel as error:
            return Scale(length, agreement, sufficient, why_unproved=f"not proved: {error.problems[0]}.")
        except TooLarge as error:
            return Scale(length, agreement, sufficient, why_unproved=f"not proved. {error}", too_large=True)


def _searched(graph: Graph, length: int, budget: Budget) -> tuple[dict[float, float], float | None]:
    """N doubles until all agree twice running, and then the last gap is halved."""
    if graph.framing.head.kind == "next":
        raise InputError('In the limit a softmax allows only its likeliest symbol. Read it with the head "classes".')
    batches = [all_words(len(graph.alphabet), n) for n in range(1, length + 1)]

    def outputs(scale: float | None) -> np.ndarray:
        parts = []
        for words in (part for batch in batches for part in np.array_split(batch, len(batch) // WORDS_AT_ONCE + 1)):
            budget.tick(f"running words of length {words.shape[1]} at N = {scale or math.inf:g}")
            parts.append(graph.framing.head.codes(graph.network.xp, graph.batch_scores(words, scale), scale is None))
        return torch.cat(parts).cpu().numpy()

    expected = outputs(None)
    shares: dict[float, float] = {}

    def agrees(scale: float) -> bool:
        shares[scale] = shares.get(scale) or float((outputs(scale) == expected).mean())
        return shares[scale] == 1

    high = next((n for n in (2.0**i for i in range(DOUBLINGS + 1)) if agrees(n) and agrees(2 * n)), None)
    if high is not None and high > 1:
        low = high / 2
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if agrees(middle) else (middle, high)
    return dict(sorted(shares.items())), high


def _proved(network: Network, budget: Budget) -> tuple[float, float, nn.Module]:
    """N is a power of two, so that the new weights are exact. The proof is then made again, on those weights."""
    found = margins(network.graph, budget)
    module = private_copy(network.module)
    scale = 2.0 ** math.ceil(math.log2(max(found.scale, 1)))
    names = scaled_weights(network.graph.circuit)
    for name, weight in module.named_parameters():
        weight.mul_(scale if name in names else 1)
    scaled = network.with_module(module).graph
    machines = [explore(graph.limit, budget).to_dict() for graph in (network.graph, scaled)]
    if margins(scaled, budget).scale > 1 or machines[0] != machines[1]:
        problem = f"N = {scale:g} would do, but its weights cannot be multiplied by it one by one"
        raise UnsupportedModel("Not scaled", [problem])
    return scale, found.smallest, module
