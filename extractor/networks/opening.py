"""From a path, a state dict or an nn.Module to a Network."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from extractor.errors import ExtractorError, InputError, UnsupportedModel, tolerating
from extractor.files import PathLike, expanded
from extractor.networks.architectures import Architecture, RecurrentAcceptor, StackAcceptor
from extractor.networks.calling.convention import EVERY, LAST, Convention
from extractor.networks.calling.probing import find_convention
from extractor.networks.calling.signature import candidates, input_widths
from extractor.networks.calling.vocabulary import Vocabulary, vocabulary_of
from extractor.networks.copying import has_16_bits, private_copy, unwrapped
from extractor.networks.huggingface import layout
from extractor.networks.huggingface.classes import Kind
from extractor.networks.huggingface.folder import ModelFolder, load_folder
from extractor.networks.huggingface.reading import as_saved
from extractor.networks.loading.checkpoint import Checkpoint, checkpoint_of, load_checkpoint, require_finite
from extractor.networks.loading.module_class import build_module, load_weights, own_architecture, user_code
from extractor.networks.loading.rebuild import stock_network
from extractor.networks.narrowing import narrowed
from extractor.networks.network import Network
from extractor.networks.options import STOCK_KEYWORDS, ModelOptions
from extractor.networks.redirecting import redirected
from extractor.networks.special_ids import parse_id
from extractor.networks.stock import StockNetwork, describe, input_of, is_causal
from extractor.words import show_word

RECORDED = ("alphabet", "bos", "eos", "head", "classes", "accept_class")


def open_network(source: Any, options: ModelOptions) -> Network:
    source = source if isinstance(source, nn.Module) else checkpoint_from(source, options)
    module, name, assumed = _module_of(source, options)
    options = replace(options, bos=parse_id(options.bos), eos=parse_id(options.eos))
    folder = source if isinstance(source, ModelFolder) else None
    if isinstance(module, Architecture):
        options = _as_recorded(module, options)
    elif folder:
        options, of_folder = as_saved(folder, options)
        assumed += of_folder
    vocabulary, convention, of_input = _way_to_call(module, options)
    assumed += of_input
    if folder and folder.kind is Kind.TOKEN_CLASSIFIER and convention.reading.every_position:
        convention = replace(convention, unread=int(vocabulary.eos is not None))
        assumed.append("a word's output is the label of its last token")
    if context := folder.context if folder else None:
        assumed.append(f"a context of {context:,} positions, from the config")
    if options.element is not None and convention.output is None:
        raise InputError("The model returns one tensor, so there is no element to choose. Leave --element out.")
    if not isinstance(module, StockNetwork):
        unused = [key for key in (*STOCK_KEYWORDS, "layer_order") if getattr(options, key) is not None]
        assumed += [f"the module's own {key}, and not the one given" for key in unused]
    elif not options.forward:
        name = f"{name}: {describe(module)}"
    if vocabulary.vectors is None:
        ids = [f"{show_word((token,))}={i}" for token, i in vocabulary.ids.items()]
        assumed.append("token ids " + ",".join(ids[:8]) + (",…" if len(ids) > 8 else ""))
    module, convention, narrowing = narrowed(module, convention, vocabulary, options)
    network = Network(module, convention, vocabulary, options, name, assumed, narrowing, context)
    network.was_16_bit = has_16_bits(source.parameters() if isinstance(source, nn.Module) else source.weights.values())
    if isinstance(module, Architecture) and module.conventions.get("min_length") == 0:
        network.shortest_word = 0  # it was built to have an output for the empty word
    return network


def _way_to_call(module: Any, options: ModelOptions) -> tuple[Vocabulary, Convention, list[str]]:
    """With what was assumed. It is known for our own classes, and found by probing for any other."""
    dtype = np.float64 if any(p.dtype == torch.float64 for p in module.parameters()) else np.float32
    if isinstance(module, StockNetwork) and not options.forward:
        takes_ids, width = input_of(module)
        causal = is_causal(module)
    elif type(module) in Architecture.kinds.values() and not options.forward:
        takes_ids, width = True, module.settings.get("n_tokens", 2)
        causal = isinstance(module, RecurrentAcceptor | StackAcceptor)
    else:
        vocabulary = vocabulary_of(options, next(iter(input_widths(module)), None))
        with redirected() as redirection:
            convention = _probed(module, vocabulary, options, dtype)
        convention = replace(convention, names_a_gpu=redirection.needed)
        return vocabulary, convention, [f"called {convention}"]
    vocabulary = vocabulary_of(options, width)
    assumed = vocabulary.require_fit(takes_ids, width)
    if not takes_ids and options.inputs is None:
        assumed.append("one-hot input")
    encoding = vocabulary.as_ids() if takes_ids else vocabulary.as_rows(width, dtype)
    return vocabulary, Convention(encoding, reading=EVERY if causal else LAST, causal=causal), assumed


def checkpoint_from(source: Any, options: ModelOptions) -> Checkpoint:
    if isinstance(source, Checkpoint):
        return source
    if not isinstance(source, str | os.PathLike | Mapping):
        raise InputError(f"A model is an nn.Module, a state dict or a path, not {source!r:.60}.")
    code = None if options.module is None else user_code(options.module)
    if isinstance(source, Mapping):
        return replace(checkpoint_of(source, "the state dict", options.key), user_code=code)
    path = expanded(source)
    if os.path.isdir(path):
        return load_folder(path, options, code)
    if os.path.isfile(path) and path.name in (layout.CONFIG, layout.ADAPTER_CONFIG):
        return load_folder(path.parent, options, code)
    if layout.is_hub_name(str(source)):
        raise InputError(
            f"{source}: no such file or folder. If it is on the Hugging Face Hub, fetch it with "
            f"`hf download {source} --local-dir FOLDER`, and name that folder."
        )

    def alone() -> Checkpoint:
        return replace(load_checkpoint(source, options.key, options.trust, code), user_code=code)

    if options.key is not None or not layout.is_part_of_model(path):
        return alone()
    # Weights that make a model with no config, as an LSTM's do, are read as they would be anywhere else.
    with tolerating(ExtractorError):
        checkpoint = alone()
        _module_of(checkpoint, options)
        return checkpoint
    return load_folder(path.parent, options, code, path if path.name in layout.WEIGHTS else None)


def _module_of(source: nn.Module | Checkpoint, options: ModelOptions) -> tuple[nn.Module, str, list[str]]:
    if isinstance(source, nn.Module):
        if options.module is not None:
            raise InputError("module names the class of a checkpoint, and this is a module already. Leave it out.")
        require_finite(dict(source.named_parameters()), type(source).__name__)
        module = _bare(private_copy(source), options)
        return module, _name_of(module), []
    checkpoint = source
    name = Path(checkpoint.name).name
    assumed = [f"the weights under {checkpoint.key!r}"] if checkpoint.key else []
    if checkpoint.others and options.key is None:
        assumed = [f"the weights under {checkpoint.key!r}, and not {', '.join(checkpoint.others[:4])} (see --key)"]
    if isinstance(checkpoint, ModelFolder) and checkpoint.module is not None:
        module, assumed = checkpoint.module, list(checkpoint.assumed)
    elif checkpoint.module is not None:
        module = _bare(private_copy(checkpoint.module), options)
    elif options.module is not None:
        module = _bare(private_copy(build_module(options.module, checkpoint.user_code)), options)
        load_weights(module, checkpoint)
    elif checkpoint.description is not None:
        module = own_architecture(checkpoint)
    else:
        stock, guesses = stock_network(checkpoint, options)
        return stock, name, assumed + guesses
    return module, f"{name}: {_name_of(module)}", assumed


def _bare(module: nn.Module, options: ModelOptions) -> nn.Module:
    """The user's own `forward` and `hidden` are written for the module as it was given, with any wrapper."""
    return module if options.forward or options.hidden else unwrapped(module)


def _name_of(module: nn.Module) -> str:
    if isinstance(module, Architecture):
        return f"{type(module).__name__}({', '.join(f'{key}={value!r}' for key, value in module.settings.items())})"
    return "network" if isinstance(module, StockNetwork) else getattr(module, "original_name", type(module).__name__)


def _as_recorded(module: Architecture, options: ModelOptions) -> ModelOptions:
    """What the user says comes first. To name a head sets aside what was recorded about the outputs."""
    recorded: dict[str, Any] = {key: module.conventions.get(key) for key in RECORDED if getattr(options, key) is None}
    if options.head or options.classes is not None or options.accept_class is not None:
        recorded = {key: value for key, value in recorded.items() if key in ("alphabet", "bos", "eos")}
    return replace(options, **recorded)


def _probed(module: nn.Module, vocabulary: Vocabulary, options: ModelOptions, dtype: type) -> Convention:
    if options.forward:
        encoding = vocabulary.as_ids() if options.inputs is None else vocabulary.as_rows(0, dtype)
        ways = [Convention(encoding, forward=options.forward, single=single) for single in (False, True)]
        return find_convention(module, ways, options.element)
    embeddings = [part.num_embeddings for part in module.modules() if isinstance(part, nn.Embedding)]
    needed = max(vocabulary.fed) + 1
    if vocabulary.vectors is not None:
        rows = vocabulary.as_rows(0, dtype)
        encodings = [rows, replace(rows, scalar=True)] if rows.table.shape[1] == 1 else [rows]
    else:
        if embeddings and needed > max(embeddings):
            vocabulary.require_fit(True, max(embeddings))
        # One-hot rows may have spare columns, for a start and an end symbol.
        widths = dict.fromkeys([needed, *(w for w in input_widths(module)[:1] if w > needed), needed + 1, needed + 2])
        encodings = [vocabulary.as_rows(width, dtype) for width in widths]
        encodings.insert(0 if embeddings else 1, vocabulary.as_ids())
    return find_convention(module, candidates(module, encodings), options.element)


def describe_checkpoint(path: PathLike, options: ModelOptions) -> dict[str, Any]:
    """Its tensors, and then as much as can be worked out: the network, its graph and its limit."""
    checkpoint = checkpoint_from(path, options)
    facts: dict[str, Any] = {
        "tensors": {key: list(tensor.shape) for key, tensor in checkpoint.weights.items()},
        "parameters": sum(tensor.numel() for tensor in checkpoint.weights.values()),
    }
    try:
        network = open_network(checkpoint, options)
        facts |= {"network": network.name, "assumed": "; ".join(network.assumed)}
        facts["graph"] = repr(network.graph).strip("<>").removeprefix("Graph ")
        facts["limit"] = f"state {network.graph.limit_circuit.state_summary()}"
    except (UnsupportedModel, InputError) as error:
        # A folder can be described before some of its many tokens have been chosen.
        if isinstance(error, InputError) and not (isinstance(checkpoint, ModelFolder) and options.alphabet is None):
            raise
        facts[next(key for key in ("network", "graph", "limit") if key not in facts)] = str(error)
    return facts
