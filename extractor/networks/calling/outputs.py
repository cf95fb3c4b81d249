"""What a model's outputs mean: logits or probabilities, and which label each class has."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from extractor.circuit import Builder, Circuit, Head, Node, Slot
from extractor.circuit.heads import DEFAULT_THRESHOLD, HEADS
from extractor.errors import InputError, require_choice
from extractor.networks.options import ModelOptions
from extractor.words import END, Alphabet, counted, show_tokens, token_ids

MAX_PREDICTED = 62  # a set of next symbols is the bits of one integer
SUM_TOLERANCE = 1e-4  # how far float32 rounding may leave a sum of probabilities from 1; chosen by trial
HEAD_OF_OPTION = {"classes": "classes", "accept_class": "accept", "threshold": "next", "output_ids": "next"}


class Form(StrEnum):
    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    LOG_PROBABILITIES = "log-probabilities"


EVEN_ODDS = {Form.PROBABILITIES: 0.5, Form.LOG_PROBABILITIES: float(np.log(0.5))}
ACCEPTING = {
    Form.LOGITS: "a logit {} 0 accepts",
    Form.PROBABILITIES: "a probability {} 1/2 accepts",
    Form.LOG_PROBABILITIES: "a log-probability {} log 1/2 accepts",
}


def output_form(given: str | None, last_operations: tuple[str, ...], samples: Tensor) -> Form:
    """As given, or by values that add up to 1, or by the last operation, or else by the range."""
    one_whole_number = not samples.is_floating_point() and samples.shape[-1] == 1
    samples = samples.double()
    low, high = samples.min().item(), samples.max().item()
    if given is None and one_whole_number and low >= 0 and high > 1:
        raise InputError(
            f"The model gives whole numbers up to {int(high)}, which look like classes and not scores. "
            "Return the scores that they were chosen by, or give --scores logits if above 0 accepts."
        )
    if given is not None:
        require_choice("value of scores", given, list(Form))
        if (given == Form.PROBABILITIES and low < 0) or (given == Form.LOG_PROBABILITIES and high > 0):
            raise InputError(
                f"The model's outputs run from {low:.3g} to {high:.3g}, so they are not {given}. "
                "Check --scores and --element."
            )
        return Form(given)
    in_range = low >= 0 and high <= 1
    if in_range and _add_up_to_one(samples):
        return Form.PROBABILITIES
    if _add_up_to_one(samples.exp()):
        return Form.LOG_PROBABILITIES
    last = last_operations[:1]
    if last in (("affine",), ("tanh",), ("erf",)):
        return Form.LOGITS
    if last == ("log_softmax",) or last_operations in (("log", "sigmoid"), ("log", "softmax")):
        return Form.LOG_PROBABILITIES
    return Form.PROBABILITIES if in_range else Form.LOGITS


def _add_up_to_one(samples: Tensor) -> bool:
    return samples.shape[-1] > 1 and bool(((samples.sum(-1) - 1).abs() < SUM_TOLERANCE).all())


def as_scores(outputs: Tensor, form: Form, head: Head) -> Tensor:
    """Numbers that the head can read as it would logits."""
    outputs = outputs.double()
    if form is not Form.LOGITS and head.by_sign(outputs.shape[-1]):
        return outputs - EVEN_ODDS[form]
    return torch.log(outputs) if form is Form.PROBABILITIES and head.kind == "next" else outputs


def scoring(circuit: Circuit, form: Form, head: Head) -> Circuit:
    """`as_scores` for a circuit. A final sigmoid or softmax is taken off."""
    builder, output = Builder(circuit.nodes), circuit.output
    if circuit.nodes[output].name == "log" and form is Form.LOG_PROBABILITIES:
        output, form = circuit.nodes[output].args[0], Form.PROBABILITIES
    node = circuit.nodes[output]
    by_sign = head.by_sign(node.width)
    if node.name == "sigmoid":
        undone = form is Form.PROBABILITIES and head.kind != "next"
    else:
        undone = not by_sign and (node.op == "log_softmax" or (node.op == "softmax" and form is Form.PROBABILITIES))
    if undone:
        output = node.args[0]
    elif form is not Form.LOGITS and by_sign:
        output = builder.binary("sub", output, builder.constant(np.full(node.width, EVEN_ODDS[form])))
    elif form is Form.PROBABILITIES and head.kind == "next":
        output = builder.add(Node("function", node.width, (output,), name="log"))
    return builder.finish(circuit.slots, output, circuit.n_symbols)


def head_of(options: ModelOptions, n_outputs: int, ids: dict[str, int], form: Form) -> tuple[Head, str]:
    """The head, and a phrase that says how it reads the outputs."""
    kind, n_classes = _head_kind(options, n_outputs), max(n_outputs, 2)
    if kind == "classes":
        return Head(kind, _class_labels(options, n_classes)), f"the output is the highest of {n_classes} classes"
    if kind != "accept":
        return _next_head(options, kind, n_outputs, ids)
    accepting = 1 if options.accept_class is None else options.accept_class
    if accepting not in range(n_classes):
        raise InputError(f"accept_class is {accepting!r}, and the model has classes 0 to {n_classes - 1}.")
    head = Head(kind, tuple(c == accepting for c in range(n_classes)))
    if n_outputs == 1:
        return head, ACCEPTING[form].format("above" if accepting else "of at most")
    return head, f"class {accepting} accepts"


def _head_kind(options: ModelOptions, n_outputs: int) -> str:
    is_acceptor = options.classes is None and (n_outputs <= 2 or options.accept_class is not None)
    kind = options.head or ("accept" if is_acceptor else "classes")
    require_choice("head", kind, HEADS)
    for option, needs in HEAD_OF_OPTION.items():
        fits = kind == needs or (option, kind) == ("output_ids", "next-set")
        if getattr(options, option) is not None and not fits:
            raise InputError(f'{option} goes with the head "{needs}", and the head here is "{kind}". Leave one out.')
    return kind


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
    """Output i stands for the token with id i, unless `output_ids` says otherwise."""
    bos, eos = options.bos, options.eos
    if options.output_ids is not None:
        ids = _output_ids(options.output_ids, ids)
        bos, eos = None, ids.pop(END, None)
    needed = max([*ids.values(), eos or 0]) + 1
    if not needed <= n_outputs <= MAX_PREDICTED:
        raise InputError(
            f'The head "{kind}" needs an output for each id, so from {needed} to {MAX_PREDICTED} here, and the '
            f"model has {n_outputs}. If its outputs are numbered apart from its inputs, give --output-ids."
        )
    threshold = DEFAULT_THRESHOLD if options.threshold is None else options.threshold
    if not 0 < threshold < 1:
        raise InputError(f"threshold is a share of the highest probability, between 0 and 1, not {threshold}.")
    labels: dict[int, Hashable] = {i: token for token, i in ids.items()}
    spare = [i for i in range(n_outputs) if i not in labels and i != bos]
    if eos is None and len(spare) == 1 and options.output_ids is None:
        eos = spare[0]
    rule = "above 1/2" if kind == "next-set" else f"above {threshold:g} of the highest"
    how = f"a symbol may come next if its probability is {rule}"
    if eos is not None:
        labels[eos] = END
        how += f"; output {eos} ends a word"
    return Head(kind, tuple(labels.get(i) for i in range(n_outputs)), threshold), how


def _output_ids(given: Alphabet, tokens: Collection[str]) -> dict[str, int]:
    ids = token_ids(given)
    if ids.keys() - {END} != set(tokens):
        raise InputError(
            f"output_ids names {show_tokens(ids)}, and the alphabet is {show_tokens(tokens)}. Give an output for "
            f"each token, and for {END} if there is one, as in a=0,b=1,{END}=2."
        )
    return ids


def with_short_words(circuit: Circuit, shortest: int, scores: np.ndarray) -> Circuit:
    """The circuit, with these scores on words of fewer than `shortest` symbols."""
    builder, output = Builder(circuit.nodes), circuit.output
    constant = builder.constant(scores)
    clock: list[Slot] = []
    for length in range(shortest):
        output = builder.choose(builder.clock(clock, length), constant, output)
    flags = [replace(slot, name=f"length{i}") for i, slot in enumerate(clock)]
    return builder.finish([*circuit.slots, *flags], output, circuit.n_symbols)
