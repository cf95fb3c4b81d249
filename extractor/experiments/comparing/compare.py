"""`extractor.compare`: any two models, results, machines or targets. Only a model needs torch."""

import os
import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.errors import InputError, require_seed
from extractor.experiments.comparing.comparison import Comparison
from extractor.experiments.comparing.contest import PLACES, Contest
from extractor.files import PathLike, expanded, is_file
from extractor.formats.checkpoints import meant_as_checkpoint
from extractor.networks.huggingface import layout
from extractor.networks.options import ModelOptions
from extractor.targets.builtin import find_language
from extractor.targets.resolve import is_result, refuse_wildcards, resolve_pair
from extractor.verifying.compare import pair_of
from extractor.words import Alphabet, explaining_commas

MODEL_KEYWORDS = {*(field.name for field in fields(ModelOptions)), "method", "states", "data"}
UNSET = {"trust": False, "method": "auto", "device": "auto"}  # these defaults say nothing of a model


def compare(
    a: Any,
    b: Any,
    *,
    alphabet: Alphabet | None = None,
    symbols: PathLike | None = None,
    format: str | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    seed: int = 0,
    max_states: int | None = None,
    timeout: float | None = None,
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Compare two models, results, machines, automata-lib automata or targets, over the union of their alphabets.

    A model is a checkpoint, an nn.Module or a state dict. Its machine is extracted, with `alphabet` and with `options`,
    which are keywords of `extract`. With no model, `alphabet` adds tokens, which regexes and predicates may need.
    Words shorter than `min_length` are left out: by default none, or those that an extraction left out. `max_length`
    bounds the test of a network or a predicate, and the count of words by length.

    The verdict is on the machines. Its `networks` is the verdict on the networks themselves.
    """
    require_seed(seed)
    given, are_models = [a, b], [_is_model(a), _is_model(b)]
    options = _for_models(options, any(are_models))
    with running(Budget(max_states, timeout), progress) as budget, explaining_commas(alphabet):
        if any(are_models):
            from extractor.experiments.comparing.extracting import extracted

            options |= {"alphabet": alphabet, "symbols": symbols, "format": format, "seed": seed, "progress": progress}
            options |= {"min_length": min_length, "max_length": max_length, "max_states": max_states}
            given, min_length = extracted(given, are_models, options, budget)
            alphabet = None  # the machines have its tokens now
        targets = resolve_pair(given[0], given[1], alphabet, symbols, format)
        pair = pair_of(given, targets, min_length, max_length, seed)
        names = [
            _name(side, place) if model else name
            for side, place, name, model in zip((a, b), PLACES, pair.names, are_models)
        ]
        first, second = (f"the machine of {name}" if model else name for name, model in zip(names, are_models))
        pair = replace(pair, names=(first, second))
        verdict = pair.verdict(budget)
        if verdict and alphabet is None:
            refuse_wildcards(given, targets[0].language.alphabet)
        results = tuple(side if is_result(side) else None for side in given)
        contest = Contest(pair, verdict, (names[0], names[1]), results, any(are_models), timeout)
        if any(are_models):
            contest.test_networks(budget)
        return Comparison.of(contest)


def _is_model(side: Any) -> bool:
    if isinstance(side, str | os.PathLike):
        return _is_saved_model(side)
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    return isinstance(side, Mapping) or (torch is not None and isinstance(side, torch.nn.Module))


def _is_saved_model(path: PathLike) -> bool:
    """A text may also be a built-in name or a regex."""
    text = os.fspath(path)
    if "\0" in text or (isinstance(path, str) and find_language(text)):
        return False
    if meant_as_checkpoint(text):
        return True
    if is_file(text):
        return layout.is_part_of_model(expanded(text)) or bool(layout.files_of_model(text))
    return bool(text) and any(is_file(os.path.join(text, name)) for name in (layout.CONFIG, layout.ADAPTER_CONFIG))


def _for_models(options: dict[str, Any], has_model: bool) -> dict[str, Any]:
    if unknown := options.keys() - MODEL_KEYWORDS:
        raise InputError(f"{min(unknown)} is not a keyword of compare.")
    said = {key: value for key, value in options.items() if value is not None}
    said = {key: value for key, value in said.items() if key not in UNSET or value != UNSET[key]}
    if said and not has_model:
        flag = "--" + min(said).replace("_", "-")
        raise InputError(f"{flag} is for a checkpoint, and neither side is one. Check the paths, or leave it out.")
    return said


def _name(model: Any, place: str) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else place
