"""What a model's outputs mean: logits or probabilities, and which label each class has."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from extractor.circuits.circuit import Builder, Circuit, Node, Slot
from extractor.circuits.heads import DEFAULT_THRESHOLD, HEADS, Head
from extractor.errors import InputError
from extractor.networks.options import ModelOptions
from extractor.words import END, counted

MAX_PREDICTED = 62  # a set of next symbols is the bits of one integer


def output_form(last_operations: tuple[str, ...], samples: Tensor) -> str:
    """ "logits", "probabilities" or "log-probabilities": by the last operation, or else by the range."""
    last = last_operations[:1]
    if last in (("affine",), ("tanh",), ("erf",)):
        return "logits"
    if last == ("log_softmax",) or last_operations in (("log", "sigmoid"), ("log", "softmax")):
        return "log-probabilities"
    return "probabilities" if samples.min() >= 0 and samples.max() <= 1 else "logits"


def as_scores(outputs: Tensor, form: str, head: Head) -> Tensor:
    """Numbers that the head can read as it would logits."""
    outputs = outputs.double()
    if form != "logits" and head.by_sign(outputs.shape[-1]):
        return outputs - _even_odds(form)
    return torch.log(outputs) if form == "probabilities" and head.kind == "next" else outputs


def scoring(circuit: Circuit, form: str, head: Head) -> Circuit:
    """`as_scores` for a circuit. A final sigmoid or softmax is taken off."""
    builder, output = Builder(circuit.nodes), circuit.output
    if circuit.nodes[output].name == "log" and form == "log-probabilities":
        output, form = circuit.nodes[output].args[0], "probabilities"
    node = circuit.nodes[output]
    by_sign = head.by_sign(node.width)
    if (node.name == "sigmoid" if by_sign else node.op in ("softmax", "log_softmax")) or (
        node.name == "sigmoid" and head.kind != "next"
    ):
        output = node.args[0]
    elif form != "logits" and by_sign:
        output = builder.binary("sub", output, builder.constant(np.full(node.width, _even_odds(form))))
    elif form == "probabilities" and head.kind == "next":
        output = builder.add(Node("function", node.width, (output,), name="log"))
    return builder.finish(circuit.slots, output, circuit.n_symbols)


def _even_odds(form: str) -> float:
    return 0.5 if form == "probabilities" else float(np.log(0.5))


def head_of(options: ModelOptions, n_outputs: int, ids: dict[str, int], form: str) -> tuple[Head, str]:
    """The head, and a phrase that says how it reads the outputs."""
    plain = options.classes is None and (n_outputs <= 2 or options.accept_class is not None)
    kind = options.head or ("accept" if plain else "classes")
    if kind not in HEADS:
        raise InputError(f"The head is one of {', '.join(HEADS)}, not {kind!r}.")
    for name, value, needs in (
        ("classes", options.classes, "classes"),
        ("accept_class", options.accept_class, "accept"),
        ("threshold", options.threshold, "next"),
    ):
        if value is not None and kind != needs:
            raise InputError(f'{name} goes with the head "{needs}", and the head here is "{kind}". Leave one out.')
    n_classes = max(n_outputs, 2)
    if kind == "accept":
        accepting = 1 if options.accept_class is None else options.accept_class
        if accepting not in range(n_classes):
            raise InputError(f"accept_class is {accepting!r}, and the model has classes 0 to {n_classes - 1}.")
        even = {"logits": "a logit {} 0", "probabilities": "a probability {} 1/2"}.get(
            form, "a log-probability {} log 1/2"
        )
        how = even.format("above" if accepting else "of at most") if n_outputs == 1 else f"class {accepting}"
        return Head(kind, tuple(c == accepting for c in range(n_classes))), f"{how} accepts"
    if kind == "classes":
        return Head(kind, _class_labels(options, n_classes)), f"the output is the highest of {n_classes} classes"
    return _next_head(options, kind, n_outputs, ids)


def _class_labels(options: ModelOptions, n_classes: int) -> tuple[Hashable, ...]:
    classes = range(n_classes) if options.classes is None else options.classes
    if isinstance(classes, str):
        classes = [label.strip() for label in classes.split(",")] if "," in classes else list(classes)
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
    if len(labels) != n_classes:
        raise InputError(
            f"classes has {counted(len(labels), 'label')}, and the model has {n_classes} classes. Give one for each."
        )
    if not all(isinstance(label, str | int) for label in labels):
        raise InputError("The labels in classes must be strings or whole numbers.")
    return labels


def _next_head(options: ModelOptions, kind: str, n_outputs: int, ids: dict[str, int]) -> tuple[Head, str]:
    """Output i stands for the token with id i."""
    needed = max([*ids.values(), options.eos or 0]) + 1
    if not needed <= n_outputs <= MAX_PREDICTED:
        raise InputError(
            f'The head "{kind}" needs an output for each id, so from {needed} to {MAX_PREDICTED} here, and the '
            f"model has {n_outputs}."
        )
    threshold = DEFAULT_THRESHOLD if options.threshold is None else options.threshold
    if not 0 < threshold < 1:
        raise InputError(f"threshold is a share of the highest probability, between 0 and 1, not {threshold}.")
    labels: dict[int, Hashable] = {i: token for token, i in ids.items()}
    spare = [i for i in range(n_outputs) if i not in labels and i != options.bos]
    end = options.eos if options.eos is not None else spare[0] if len(spare) == 1 else None
    rule = "above 1/2" if kind == "next-set" else f"above {threshold:g} of the highest"
    how = f"a symbol may come next if its probability is {rule}"
    if end is not None:
        labels[end], how = END, f"{how}; output {end} ends a word"
    return Head(kind, tuple(labels.get(i) for i in range(n_outputs)), threshold), how


def rejecting_short_words(circuit: Circuit, shortest: int, head: Head) -> Circuit:
    """A word with no readout, as it has nothing to pool or is shorter than a kernel, is rejected."""
    pools = circuit.having("attend") or any(slot.name.startswith("m") for slot in circuit.slots)
    if head.kind != "accept" or not (pools or shortest > 1):
        return circuit
    builder, output, width = Builder(circuit.nodes), circuit.output, circuit.nodes[circuit.output].width
    rejecting = head.labels.index(False)
    scores = builder.constant(np.eye(width)[rejecting] if width > 1 else [2 * rejecting - 1])
    clock: list[Slot] = []
    for length in range(shortest):
        output = builder.choose(builder.clock(clock, length), scores, output)
    flags = [replace(slot, name=f"length{i}") for i, slot in enumerate(clock)]
    return builder.finish([*circuit.slots, *flags], output, circuit.n_symbols)
