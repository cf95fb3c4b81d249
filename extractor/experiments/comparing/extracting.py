"""Turns the models among the two sides of a comparison into results."""

import os
from collections.abc import Iterator
from typing import Any

from torch import nn

from extractor.api import extract
from extractor.budget import Budget
from extractor.errors import ExtractorError, TimedOut
from extractor.files import expanded, readable
from extractor.formats.word_files import read_words
from extractor.querying.task import alphabet_with_ids
from extractor.result import Result
from extractor.targets.files import word_format
from extractor.targets.resolve import is_result

FOR_SAVED_WEIGHTS = ("module", "key")
LEAST_SECONDS = 1e-3  # a timeout cannot be 0


def extracted(
    sides: list[Any], are_models: list[bool], options: dict[str, Any], budget: Budget
) -> tuple[list[Any], int | None]:
    """The sides, and the least length that counts, which stays None where the results settle it."""
    if isinstance(options.get("data"), Iterator):  # it is read more than once
        options = options | {"data": list(options["data"])}
    for side, is_model in zip(sides, are_models):
        if is_model and isinstance(side, str | os.PathLike) and not expanded(side).is_dir():
            readable(side)  # a slip in the second path is said before the first is worked on
    found, min_length = list(sides), options["min_length"]
    for i in (0, 1):
        if not are_models[i]:
            continue
        own, other = dict(options), sides[1 - i]
        if isinstance(sides[i], nn.Module) and are_models[1 - i] and not isinstance(other, nn.Module):
            own = {key: value for key, value in own.items() if key not in FOR_SAVED_WEIGHTS}
        if not are_models[1 - i] and not is_result(other):
            own["target"] = other  # so that a fault in it is said before any long work begins
        found[i] = _extract(sides[i], own, budget)
        if min_length is None and _never_saw_empty_word(found[i], options):
            min_length = 1
    if min_length != options["min_length"]:
        min_length = max(min_length, *(side.min_length for side in found if is_result(side)))
    return found, min_length


def _extract(model: Any, options: dict[str, Any], budget: Budget) -> Result:
    """An error says which of the two it is about."""
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    seconds = None if budget.remaining is None else max(budget.remaining, LEAST_SECONDS)
    try:
        return extract(model, **options, timeout=seconds)
    except TimedOut:
        budget.tick(f"extracting from {name or 'a model'}")  # names the user's timeout, and not what was left of it
        raise
    except ExtractorError as error:
        if name and name not in str(error):
            error.args = (f"{name}: {error}",)
        raise


def _never_saw_empty_word(result: Result, options: dict[str, Any]) -> bool:
    """A model with a start symbol has an output there, trained or not. Only its data can tell."""
    network = result._original
    if options.get("data") is None or network.framing.head.predicts:
        return False
    return all(read_words(options["data"], alphabet_with_ids(network), word_format(options["format"])))
