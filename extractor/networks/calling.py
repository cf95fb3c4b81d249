"""Finds how to call a module by trying. Shapes are not enough, since many modules run either way round."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from extractor.errors import UnsupportedModel, first_line
from extractor.networks.convention import READINGS, Convention, with_masks_turned

Probes = tuple[tuple[int, int], tuple[int, int]]  # (batch, length), twice: no number divides another
LONG_PROBES, SHORT_PROBES = ((5, 17), (3, 19)), ((5, 7), (3, 8))  # a table of positions may end before the long ones
ADVICE = "Check that the alphabet fits the model. Otherwise pass forward=lambda model, ids: ..., or inputs=."


def find_convention(module: nn.Module, candidates: Iterable[Convention]) -> Convention:
    """The first way in which each word has its own output, and that output depends on earlier symbols."""
    errors: dict[str, str] = {}
    forgetful: dict[Probes, Convention] = {}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for probes, candidate in itertools.product((LONG_PROBES, SHORT_PROBES), candidates):
            try:
                for convention in _readings(module, candidate, probes):
                    if _remembers(module, convention, probes[0][1]):
                        return _rightly_masked(module, convention, probes[0][1])
                    forgetful.setdefault(probes, convention)
                cause = "no result has a row of its own for each word"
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


def _readings(module: nn.Module, candidate: Convention, probes: Probes) -> Iterator[Convention]:
    """The results, and the ways to read them, under which one row of the batch does not depend on the others."""
    first, second = (_words(candidate, *probe, 0) for probe in probes)
    mixed = torch.cat([_words(candidate, *probes[0], 1)[1:], first[:1]])
    results = [candidate.results(module, words) for words in (first, second, mixed, first)]
    if not all(_close(results[0][key], results[3][key]) for key in results[0]):
        raise _NotRepeatable
    heads = [part.out_features for part in module.modules() if isinstance(part, nn.Linear)]
    found = []
    for place, key in enumerate(results[0]):
        for reading in READINGS:
            convention = replace(candidate, output=key, reading=reading)
            try:
                a, b, c = (convention.read(r, *words.shape) for r, words in zip(results, (first, second, mixed)))
            except RuntimeError:
                continue
            if a.shape[2] == b.shape[2] and _close(a[0], c[-1], 1e-4):
                shorter = convention(module, first[:, :-2]) if a.shape[1] > 1 else None
                causal = shorter is not None and _close(shorter, a[:, :-2], 1e-3)
                unnamed = not re.search(r"(?i)logit|prob|score|pred|out", str(key))
                rank = unnamed, a.shape[2] not in heads, a.shape[1] > 1 and not causal, place
                found.append((rank, replace(convention, causal=causal)))
    return (convention for _, convention in sorted(found, key=lambda pair: pair[0])[:1])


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
        except Exception:
            return False
        return _close(first, second) and not first.isnan().any()

    other = replace(convention, extras=with_masks_turned(convention.extras))
    turned = other.extras != convention.extras and not ignores_padding(convention) and ignores_padding(other)
    return other if turned else convention
