"""How a model's output scores become a machine's output. Each output has an integer code."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from extractor.circuit.backends import Array, NumpyBackend

NEXT_SYMBOL_HEADS = ("next", "next-set", "probabilities")  # the model has an output for each token, and is fed no end
HEADS = ("accept", "classes", *NEXT_SYMBOL_HEADS)
DEFAULT_THRESHOLD = 0.1  # a token is allowed if it is a tenth as likely as the likeliest
SUPPORT_THRESHOLD = 0.01  # the same for the support of probabilities, which keeps rare tokens too
FAR = 1e30  # beyond any score, and finite, so that it can be multiplied by 0


@dataclass(frozen=True)
class Head:
    """`labels` has an entry for each output class: True or False, a class label, or a next token.

    A single score is two classes, of which the second wins above 0. A next-symbol class that stands
    for no token has the label None. The code of probabilities is that of the likeliest class.
    """

    kind: str
    labels: tuple[Hashable, ...]
    threshold: float = DEFAULT_THRESHOLD  # the least probability that is allowed, as a share of the highest
    lowest: int = 0  # where the model gives a number, that of the first class

    @property
    def predicts(self) -> bool:
        return self.kind in ("next", "next-set")

    @property
    def is_softmax(self) -> bool:
        """Whether its scores are the logarithms of the probabilities of next symbols, up to a constant."""
        return self.kind in ("next", "probabilities")

    def by_sign(self, width: int) -> bool:
        """Whether each score is read by its own sign, and not against the others."""
        return self.kind == "next-set" or (width == 1 and not self.is_softmax)

    def codes(self, xp: NumpyBackend, scores: Array, decided: bool = False) -> Array:
        """`decided` scores have been through a switch or a hardmax already."""
        if self.predicts:
            if self.kind == "next" and not decided:
                scores = scores - xp.largest(scores) - math.log(self.threshold)
            bits = xp.indices([0 if label is None else 1 << i for i, label in enumerate(self.labels)])
            return ((scores > 0) * bits).sum(-1)
        if scores.shape[-1] <= 2:
            classes = (scores[..., -1] > (scores[..., 0] if scores.shape[-1] == 2 else 0)) * 1
        else:
            classes = scores.argmax(-1)
        first = [self.labels.index(label) for label in self.labels]  # classes may share a label
        return classes if first == list(range(len(first))) else xp.indices(first)[classes]

    def margins(self, xp: NumpyBackend, scores: Array, codes: Array) -> Array:
        """How far the scores are from not giving these codes. Negative where they give others."""
        if scores.shape[-1] <= 2 == len(set(self.labels)) and not self.predicts:
            lead = scores[..., 0] if scores.shape[-1] == 1 else scores[..., 1] - scores[..., 0]
            return lead * (2 * codes - 1)
        bits = xp.indices(range(scores.shape[-1]))
        if self.kind == "next":
            scores = scores - xp.largest(scores) - math.log(self.threshold)
        if self.predicts:
            counted = xp.floats([0 if label is not None else FAR for label in self.labels])
            return -xp.largest(-scores * (2 * (codes[..., None] >> bits & 1) - 1) - counted)[..., 0]
        first = xp.indices([self.labels.index(label) for label in self.labels])
        if scores.shape[-1] == 1:
            scores = xp.join([0 * scores, scores])
        others = FAR * xp.as_floats(first != codes[..., None])
        return (xp.largest(scores - others) - xp.largest(scores - (FAR - others)))[..., 0]

    def label(self, code: int) -> Hashable:
        if self.predicts:
            return frozenset(label for i, label in enumerate(self.labels) if code >> i & 1)
        return self.labels[code]

    def code(self, label: Hashable) -> int:
        if isinstance(label, frozenset):
            return sum(1 << i for i, token in enumerate(self.labels) if token in label)
        return self.labels.index(label)
