"""Networks from machines, the worked examples, and the word that no CNN gets right."""

from __future__ import annotations

from typing import Any

import numpy as np

from extractor.api import network_of, own_torch_modes
from extractor.errors import InputError, require_choice
from extractor.experiments.constructions import compiled
from extractor.experiments.examples import EXAMPLES
from extractor.limit.filters import window
from extractor.networks.architectures import Architecture
from extractor.targets.resolve import target
from extractor.verifying.verdict import Verdict, different
from extractor.words import Alphabet


def compile(language: Any, arch: str = "srn", alphabet: Alphabet | None = None) -> Architecture:
    """A network whose limit is this machine or target. `arch` is "srn", "gru", "cnn" or "lstm"."""
    with own_torch_modes():
        return compiled(target(getattr(language, "language", language), alphabet), arch)


def example(name: str) -> Architecture:
    """One of the networks that are worked out by hand in docs/paper.md."""
    require_choice("example", name, EXAMPLES)
    with own_torch_modes():
        return EXAMPLES[name]()


def cnn_counterexample(
    model: Any, alphabet: Alphabet | None = None, *, scale: float | None = None, **options: Any
) -> Verdict:
    """Lemma E.1: a word on which a CNN, in the limit or at N = `scale`, differs from a*ba*.

    The first two tokens are a and b. One b and two bs far apart show the filters the same n-grams.
    """
    with own_torch_modes():
        graph = network_of(model, alphabet, options).graph
        width = window(graph.circuit)
        if width is None or len(graph.alphabet) < 2 or graph.framing.head.kind != "accept":
            raise InputError("Lemma E.1 is about an acceptor with max-pooled filters, over at least two tokens.")
        a, b = graph.alphabet[:2]
        words = [((a,) * width + (b,)) * count + (a,) * width for count in (1, 2)]
        said = graph.run(words, scale)
    wrong = int(np.argmax(np.array(said) != [True, False]))
    return different(words[wrong], ("the CNN", f"{a}*{b}{a}*"), (said[wrong], wrong == 0), False)
