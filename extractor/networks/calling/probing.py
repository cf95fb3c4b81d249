"""Finds how to call a module by trying. Shapes are not enough, since many modules run either way round."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from extractor.errors import InputError, TimedOut, UnsupportedModel, first_line
from extractor.global_state import without_warnings
from extractor.networks.calling.convention import READINGS, STEP_LAYOUTS, Convention, with_masks_turned

Probes = tuple[tuple[int, int], tuple[int, int]]  # (batch, length), twice: no number divides another
LONG_PROBES, SHORT_PROBES = ((5, 17), (3, 19)), ((5, 7), (3, 8))  # a table of positions may end before the long ones
ADVICE = "Check that the alphabet fits the model. Otherwise pass forward=lambda model, ids: ..., or inputs=."


SCORES_NAME = re.compile(r"(?i)logit|prob|score|pred")


def find_convention(module: nn.Module, candidates: Iterable[Convention], element: Any = None) -> Convention:
    """The first way in which each word has its own output, and that output depends on earlier symbols.

    `element` is the place or key of that output among the module's results, if the user has said.
    """
    errors: dict[str, str] = {}
    forgetful: dict[Probes, Convention] = {}
    offered: list[Any] = []
    with torch.no_grad(), without_warnings():
        for probes, candidate in itertools.product((LONG_PROBES, SHORT_PROBES), candidates):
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
                raise UnsupportedModel(
                    "The model gives different outputs for the same word, even in eval mode",
                    advice="Take the randomness out of its forward and of its initial state.",
                ) from None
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
    pass


def _words(convention: Convention, batch: int, length: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(
        len(convention.encoding.table), (1 if convention.single else batch, length), generator=generator
    )


def _close(a: Tensor, b: Tensor, tolerance: float = 1e-6) -> bool:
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
        convention = replace(candidate, output=key, reading=reading)
        try:
            a, b, c = (convention.read(r, *words.shape) for r, words in zip(results, (first, second, mixed)))
        except (RuntimeError, KeyError):
            continue
        if a.shape[2] == b.shape[2] and _close(a[0], c[-1], 1e-4):
            shorter = convention(module, first[:, :-2]) if a.shape[1] > 1 else None
            convention = replace(convention, causal=shorter is not None and _close(shorter, a[:, :-2], 1e-3))
            if key not in found or (_looks_ahead(found[key][0]) and not _looks_ahead(convention)):
                found[key] = convention, a
    return found


def _looks_ahead(convention: Convention) -> bool:
    return convention.reading.startswith("every") and not convention.causal


def _chosen(
    module: nn.Module, readings: dict[Any, tuple[Convention, Tensor]], element: Any, probes: Probes
) -> Convention | None:
    """The scores are floats that are named so, or come last in the computation, or are as wide as a linear layer."""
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
    words = _words(convention, probes[0][0], 1 if convention.layout in STEP_LAYOUTS else probes[0][1], 0)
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
    words = torch.cat([_words(convention, 8, length, seed) for seed in range(4)])
    words[:, -1] = 0
    outputs = convention(module, words)[:, -1]
    return not _close(outputs, outputs[:1].expand_as(outputs), 1e-7)


def _rightly_masked(module: nn.Module, convention: Convention, length: int) -> Convention:
    """True may mark tokens or padding. Under the right reading, what is marked as padding changes nothing."""

    def ignores_padding(way: Convention) -> bool:
        words = torch.cat([_words(way, 8, length, seed) for seed in range(4)])
        changed = torch.cat([words[:, :-3], (words[:, -3:] + 1) % len(way.encoding.table)], 1)
        try:
            first, second = (replace(way, padded=3)(module, batch)[:, -1] for batch in (words, changed))
        except TimedOut:
            raise
        except Exception:
            return False
        return _close(first, second) and not first.isnan().any()

    other = replace(convention, extras=with_masks_turned(convention.extras))
    turned = other.extras != convention.extras and not ignores_padding(convention) and ignores_padding(other)
    return other if turned else convention
