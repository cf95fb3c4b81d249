"""From a path, a state dict or an nn.Module to a Network."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from extractor.errors import InputError, UnsupportedModel, first_line
from extractor.networks.calling import find_convention
from extractor.networks.checkpoint import checkpoint_of, load_checkpoint, require_finite
from extractor.networks.convention import Convention, Encoding
from extractor.networks.network import Network
from extractor.networks.options import ModelOptions
from extractor.networks.signature import candidates, input_widths
from extractor.networks.stock import StockNetwork, describe, has_plain_rnn, input_of, stock_network
from extractor.networks.user_module import build_module, load_weights
from extractor.networks.vocabulary import Vocabulary, vocabulary_of
from extractor.words import show_word


def open_network(source: Any, options: ModelOptions) -> Network:
    module, name, assumed = _module_of(source, options)
    dtype = np.float64 if any(p.dtype == torch.float64 for p in module.parameters()) else np.float32
    if isinstance(module, StockNetwork) and not options.forward:
        takes_ids, width = input_of(module)
        vocabulary = vocabulary_of(options, width)
        assumed += vocabulary.require_fit(takes_ids, width)
        convention = Convention(vocabulary.as_ids() if takes_ids else vocabulary.as_rows(width, dtype))
        name = f"{name}: {describe(module)}"
        assumed += ["one-hot input"] * (not takes_ids and options.inputs is None)
    else:
        vocabulary = vocabulary_of(options, next(iter(input_widths(module)), None))
        convention = _convention_of(module, vocabulary, options, dtype)
        assumed.append(f"called {convention}")
    if vocabulary.vectors is None:
        ids = [f"{show_word((token,))}={i}" for token, i in vocabulary.ids.items()]
        assumed.append("token ids " + ",".join(ids[:8]) + ",…" * (len(ids) > 8))
    return Network(module, convention, vocabulary, options, name, assumed)


def private_copy(module: nn.Module) -> nn.Module:
    """A copy on the CPU, in eval mode and at least float32, so that the user's own is never changed."""
    # deepcopy refuses tensors that are part of an autograd graph, such as a hidden state left from training.
    kept = torch.utils._pytree.tree_leaves([list(vars(part).values()) for part in module.modules()])
    memo = {id(t): t.detach().cpu().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
    try:
        duplicate = copy.deepcopy(module, memo).cpu().eval()
    except Exception as error:
        raise UnsupportedModel(
            "The model cannot be copied", [first_line(error)], "Take that attribute off it."
        ) from error
    for part in duplicate.modules():
        for key, value in vars(part).items():
            if isinstance(value, Tensor) and value.device.type != "cpu":
                vars(part)[key] = value.cpu()
            elif key == "device" and isinstance(value, str | torch.device):
                vars(part)[key] = torch.device("cpu")
    halves = any(p.dtype in (torch.float16, torch.bfloat16) for p in duplicate.parameters())
    return duplicate.float() if halves else duplicate


def _module_of(source: Any, options: ModelOptions) -> tuple[nn.Module, str, list[str]]:
    if isinstance(source, nn.Module):
        if options.module is not None:
            raise InputError("module names the class of a checkpoint, and this is a module already. Leave it out.")
        require_finite(dict(source.named_parameters()), type(source).__name__)
        return (
            private_copy(source),
            "network" if isinstance(source, StockNetwork) else type(source).__name__,
            [],
        )
    if isinstance(source, str | os.PathLike):
        checkpoint = load_checkpoint(source)
    elif isinstance(source, Mapping):
        checkpoint = checkpoint_of(source, "the state dict")
    else:
        raise InputError(f"A model is an nn.Module, a state dict or a path, not {source!r:.60}.")
    name, assumed = (
        Path(checkpoint.name).name,
        [f"the weights under {checkpoint.key!r}"] * bool(checkpoint.key),
    )
    if options.module is None:
        stock = stock_network(checkpoint, options.nonlinearity or "tanh")
        assumed += ["tanh units"] * (options.nonlinearity is None and has_plain_rnn(stock))
        return stock, name, [*assumed, "a zero initial state"]
    module = private_copy(build_module(options.module))
    load_weights(module, checkpoint)
    return module, f"{name}: {type(module).__name__}", assumed


def _convention_of(module: nn.Module, vocabulary: Vocabulary, options: ModelOptions, dtype: type) -> Convention:
    if options.forward:
        encoding = vocabulary.as_ids() if options.inputs is None else vocabulary.as_rows(0, dtype)
        return find_convention(module, [Convention(encoding, forward=options.forward, single=s) for s in (False, True)])
    embeddings = [part.num_embeddings for part in module.modules() if isinstance(part, nn.Embedding)]
    needed = max(vocabulary.fed) + 1
    if vocabulary.vectors is not None:
        rows = vocabulary.as_rows(0, dtype)
        encodings = [rows, *[Encoding(rows.name, rows.table, scalar=True)] * (rows.table.shape[1] == 1)]
    else:
        if embeddings and needed > max(embeddings):
            vocabulary.require_fit(True, max(embeddings))
        widths = dict.fromkeys([needed, *(w for w in input_widths(module)[:1] if w > needed), needed + 1, needed + 2])
        encodings = [vocabulary.as_rows(width, dtype) for width in widths]
        encodings.insert(0 if embeddings else 1, vocabulary.as_ids())
    return find_convention(module, candidates(module, encodings))
