"""Finds the model in what a checkpoint holds."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from extractor.budget import paced_if_long
from extractor.errors import InputError, TooLarge
from extractor.files import PathLike
from extractor.networks.loading.files import SAVE_WEIGHTS, code_failed, read_checkpoint, whole_module
from extractor.networks.loading.torch_pickles import is_module

StateDict = dict[str, Tensor]
MAX_WEIGHTS = 50_000_000  # bounds memory: a model is copied, and traced in float64
MAX_NESTING = 8  # of the dicts and lists around a state dict; bounds the search
MOST_ALIASES = 8  # top-level keys, such as "model" and "best", under which one dict is found; bounds the search
MAX_DESCRIPTION = 10**7  # roughly its characters, if it were written out
USUAL_KEY = re.compile(r"(model|net|network)?_?(state)?_?(dict)?")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    weights: StateDict
    key: str = ""  # where the weights were, in a nested checkpoint
    description: Any = None  # what one of our own architectures says of itself
    module: nn.Module | None = None  # a whole module, from a trusted file
    others: tuple[str, ...] = ()  # the keys of further models
    user_code: Any = None  # the Python module that `module` names, once it has been run


def load_checkpoint(path: PathLike, key: str | None = None, trust: bool = False, user_code: Any = None) -> Checkpoint:
    content, classes = read_checkpoint(path, trust, user_code)
    return checkpoint_of(content, str(path), key, classes)


def checkpoint_of(content: Any, name: str, key: str | None = None, classes: list[str] | None = None) -> Checkpoint:
    """`key` names a place in nested dicts, or a prefix of the weights' own keys."""
    found = {model.key: model for model in _models(content, name, "", Counter(), 0)}
    unread = [place for place, model in found.items() if not model.weights and model.module is None]
    if unread and (len(unread) == len(found) or key in unread):
        raise whole_module(name, classes or ["nn.Module"])
    found = {place: model for place, model in found.items() if place not in unread}
    if not found:
        raise InputError(f"{name} holds no state dict: {SAVE_WEIGHTS}.")
    models = [place for place, model in found.items() if any("weight" in k for k in model.weights)] or list(found)
    if key is None:
        usual = [place for place in models if USUAL_KEY.fullmatch(place)]
        if len(models) > 1 and len(usual) != 1:
            raise InputError(f"{name} holds several models: {', '.join(models[:12])}. Choose one with --key.")
        key = (usual or models)[0]
    chosen = found.get(key) or _under_prefix(found, key)
    if chosen is None:
        places = ", ".join(place or "one, with no key" for place in models[:12])
        raise InputError(f"{name} has no model under {key!r}. It has: {places}.")
    if sum(tensor.numel() for tensor in chosen.weights.values()) > MAX_WEIGHTS:
        raise TooLarge(f"{name} has more than {MAX_WEIGHTS:,} weights, the limit for a model.")
    if not _is_small(chosen.description):
        raise InputError(f"{name} is damaged: it describes no architecture. Save it again.")
    require_finite(chosen.weights, name)
    return replace(chosen, others=tuple(place for place in models if not key.startswith(place)))


def require_finite(weights: Mapping[str, Any], name: str) -> None:
    for key, tensor in weights.items():
        if not isinstance(tensor, Tensor):
            continue
        odd = tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided
        if odd or (tensor.is_floating_point() and tensor.element_size() < 2):
            raise InputError(f"{name}: {key} is not a dense tensor of 16 bits or more. Save it as one.")
        is_weight = "mask" not in key and tensor.ndim and (tensor.is_floating_point() or tensor.is_complex())
        if is_weight and not tensor.cpu().isfinite().all():  # its GPU may have no room for this
            what = "NaN" if tensor.isnan().any() else "infinite"
            raise InputError(f"{name}: {key} has {what} weights, so training diverged. Use an earlier checkpoint.")


def _under_prefix(found: dict[str, Checkpoint], key: str) -> Checkpoint | None:
    for place, model in found.items():
        prefix = key.removeprefix(f"{place}.").rstrip(".") + "."
        if weights := {k.removeprefix(prefix): t for k, t in model.weights.items() if k.startswith(prefix)}:
            return Checkpoint(model.name, weights, key)
    return None


def _models(content: Any, name: str, key: str, seen: Counter[int], depth: int) -> Iterator[Checkpoint]:
    """Modules, and mappings from names to tensors outside any optimizer's state. An unread module has no weights."""
    if isinstance(content, nn.Module):
        try:
            tensors = {k: t for k, t in content.state_dict().items() if isinstance(t, Tensor)}
        except Exception as error:  # an old pickle may lack what today's class expects
            raise code_failed(name, error) from None
        yield Checkpoint(name, tensors, key, module=content)
    if is_module(content):
        yield Checkpoint(name, {}, key)
    if depth > MAX_NESTING or not isinstance(content, Mapping | list | tuple):
        return
    seen[id(content)] += 1
    if seen[id(content)] > (1 if depth > 1 else MOST_ALIASES):
        return
    if isinstance(content, Mapping) and "param_groups" in content:
        return
    items = list(content.items() if isinstance(content, Mapping) else enumerate(content))
    tensors = {k: value for k, value in items if isinstance(k, str) and isinstance(value, Tensor)}
    if any(tensor.ndim >= 2 for tensor in tensors.values()):
        said = [v for k, v in items if str(k).endswith("_extra_state") and isinstance(v, Mapping)]
        ours = [v for v in said if v.get("format") == "extractor-model"]
        yield Checkpoint(name, tensors, key, ours[0] if len(ours) == 1 else None)
    for k, value in paced_if_long(items):
        if not isinstance(value, float | int | str):  # a long history of losses is passed over quickly
            yield from _models(value, name, f"{key}.{k}" if key else str(k), seen, depth + 1)


def _is_small(description: Any) -> bool:
    """A few bytes of pickle can hold a list twice over at each of many levels, which no message could quote."""
    waiting, room = [description], MAX_DESCRIPTION
    while waiting and room >= 0:
        part = waiting.pop()
        if isinstance(part, Mapping | list | tuple):
            waiting += part.items() if isinstance(part, Mapping) else part
            room -= 10 * len(part)
        room -= len(part) if isinstance(part, str | bytes) else 1
    return room >= 0
