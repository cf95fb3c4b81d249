"""Finds how to call a module by trying. Shapes are not enough, since many modules run either way round."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from extractor.errors import InputError, TimedOut, UnsupportedModel, first_line, tolerating
from extractor.global_state import without_warnings
from extractor.networks.calling.convention import READINGS, Convention

Probes = tuple[tuple[int, int], tuple[int, int]]  # (batch, length), twice: coprime, so no axis passes for another
LONG_PROBES, SHORT_PROBES = ((5, 17), (3, 19)), ((5, 7), (3, 8))  # a table of positions may end before the long ones
ADVICE = "Check that the alphabet fits the model. Otherwise pass forward=lambda model, ids: ..., or inputs=."
NOT_REPEATABLE = "The model gives different outputs for the same word, even in eval mode"
MAKE_REPEATABLE = "Take the randomness out of its forward and of its initial state."
SCORES_NAME = re.compile(r"(?i)logit|prob|score|pred")
# Outputs this close count as equal. Chosen by trial: float32 rounds differently as the shape of a call changes.
SAME_CALL, ACROSS_ROWS, ACROSS_LENGTHS = 1e-6, 1e-4, 1e-3
NO_MEMORY = 1e-7  # strict, since an untrained model remembers only faintly
SAMPLE_BATCHES, SAMPLE_ROWS = 4, 8  # of random words, to test memory and masks on
PADDED = 3  # last positions that are marked as padding, to test a mask


def find_convention(module: nn.Module, candidates: Iterable[Convention], element: Any = None) -> Convention:
    """The first way in which each word has its own output, and that output depends on earlier symbols.

    `element` is the place or key of that output among the module's results, if the user has said.
    """
    errors: dict[str, str] = {}
    forgetful: dict[Probes, Convention] = {}
    offered: list[Any] = []
    rounds = zip((LONG_PROBES, SHORT_PROBES), itertools.tee(candidates))  # tee makes each candidate on demand
    with torch.no_grad(), without_warnings():
        for probes, candidate in ((probes, way) for probes, ways in rounds for way in ways):
            try:
                readings = _readings(module, candidate, probes)
                offered = offered or list(readings)
                if convention := _chosen(module, readings, element, probes):
                    if _remembers(module, convention, probes[0][1]):
                        return _rightly_masked(module, convention, probes[0][1])
                    forgetful.setdefault(probes, convention)
                cause = "no result has a row of its own for each word"
            except TimedOut:
                raise
            except _NotRepeatable:
                raise UnsupportedModel(NOT_REPEATABLE, advice=MAKE_REPEATABLE) from None
            except Exception as error:
                cause = first_line(error, 140)
            errors.setdefault("with the given forward" if candidate.forward else f"on {candidate.encoding.name}", cause)
    if forgetful:
        return forgetful.get(SHORT_PROBES) or forgetful[LONG_PROBES]
    if offered:
        keys = " or ".join(map(str, offered))
        raise InputError(f"The model returns no element {element!r} with a row for each word. Give {keys}.")
    problems = [f"{way}: {cause}" for way, cause in list(errors.items())[:3]]
    raise UnsupportedModel(f"No way to call {type(module).__name__} was found", problems, ADVICE)


class _NotRepeatable(Exception):
    """The same words gave different outputs."""


def _words(convention: Convention, batch: int, length: int, seed: int) -> Tensor:
    shape = (1 if convention.single else batch, length)
    return torch.randint(len(convention.encoding.table), shape, generator=torch.Generator().manual_seed(seed))


def _sample(convention: Convention, length: int) -> Tensor:
    return torch.cat([_words(convention, SAMPLE_ROWS, length, seed) for seed in range(SAMPLE_BATCHES)])


def _close(a: Tensor, b: Tensor, tolerance: float = SAME_CALL) -> bool:
    return a.shape == b.shape and torch.allclose(a.double(), b.double(), tolerance, tolerance, equal_nan=True)


def _readings(module: nn.Module, candidate: Convention, probes: Probes) -> dict[Any, tuple[Convention, Tensor]]:
    """For each result, a way to read it under which one row does not depend on the others, and a sample."""
    first, second = (_words(candidate, *probe, 0) for probe in probes)
    mixed = torch.cat([_words(candidate, *probes[0], 1)[1:], first[:1]])
    results = [candidate.results(module, words) for words in (first, second, mixed, first)]
    if not all(_close(results[0][key], results[3][key]) for key in results[0]):
        raise _NotRepeatable
    found: dict[Any, tuple[Convention, Tensor]] = {}
    for key, reading in itertools.product(results[0], READINGS):
        try:
            a, b, c = (reading(r[key], *words.shape) for r, words in zip(results, (first, second, mixed)))
        except (RuntimeError, KeyError):
            continue
        if a.shape[2] == b.shape[2] and _close(a[0], c[-1], ACROSS_ROWS):
            convention = replace(candidate, output=key, reading=reading)
            causal = a.shape[1] > 1 and _close(convention(module, first[:, :-2]), a[:, :-2], ACROSS_LENGTHS)
            convention = replace(convention, causal=causal)
            if key not in found or (_looks_ahead(found[key][0]) and not _looks_ahead(convention)):
                found[key] = convention, a
    return found


def _looks_ahead(convention: Convention) -> bool:
    return convention.reading.every_position and not convention.causal


def _chosen(
    module: nn.Module, readings: dict[Any, tuple[Convention, Tensor]], element: Any, probes: Probes
) -> Convention | None:
    """Prefers floats, then a name such as "logits", then what is computed last, then the width of a linear layer."""
    if element is not None and None not in readings:
        return next((way for key, (way, _) in readings.items() if str(key) == str(element)), None)
    if len(readings) <= 1:
        return next((way for way, _ in readings.values()), None)
    weights = {key: _weights_beneath(module, way, probes) for key, (way, _) in readings.items()}
    heads = [part.out_features for part in module.modules() if isinstance(part, nn.Linear)]

    def rank(key: Any) -> tuple[bool, ...]:
        way, sample = readings[key]
        upstream = any(weights[key] < other for other in weights.values())  # as hidden states are of the scores
        named = not SCORES_NAME.search(str(key)), upstream, "out" not in str(key)
        return not sample.is_floating_point(), *named, sample.shape[2] not in heads, _looks_ahead(way)

    best = min(readings, key=rank)
    return replace(readings[best][0], others=tuple(key for key in readings if key != best))


def _weights_beneath(module: nn.Module, convention: Convention, probes: Probes) -> set[int]:
    """The parameters that the output depends on, by autograd. None are found where that cannot follow."""
    weights = [weight for weight in module.parameters() if weight.is_floating_point()]
    frozen = [weight for weight in weights if not weight.requires_grad]
    # From the second step on, an output that is mistaken for the state would feed everything.
    words = _words(convention, probes[0][0], 1 if convention.layout.stepped else probes[0][1], 0)
    try:
        for weight in frozen:
            weight.requires_grad_(True)
        with torch.enable_grad():
            gradients = torch.autograd.grad(convention(module, words).sum(), weights, allow_unused=True)
    except (RuntimeError, ValueError):
        return set()
    finally:
        for weight in frozen:
            weight.requires_grad_(False)
    return {i for i, gradient in enumerate(gradients) if gradient is not None}


def _remembers(module: nn.Module, convention: Convention, length: int) -> bool:
    words = _sample(convention, length)
    words[:, -1] = 0
    outputs = convention(module, words)[:, -1]
    return not _close(outputs, outputs[:1].expand_as(outputs), NO_MEMORY)


def _rightly_masked(module: nn.Module, convention: Convention, length: int) -> Convention:
    """True may mark tokens or padding. Under the right reading, what is marked as padding changes nothing."""
    ways = convention.with_masks_either_way()
    return next((way for way in ways if len(ways) > 1 and _ignores_padding(module, way, length)), convention)


def _ignores_padding(module: nn.Module, convention: Convention, length: int) -> bool:
    words = _sample(convention, length)
    changed = torch.cat([words[:, :-PADDED], (words[:, -PADDED:] + 1) % len(convention.encoding.table)], 1)
    with tolerating(Exception):
        first, second = (replace(convention, padded=PADDED)(module, batch)[:, -1] for batch in (words, changed))
        return _close(first, second) and not first.isnan().any()
    return False
