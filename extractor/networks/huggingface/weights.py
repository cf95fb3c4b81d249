"""A folder's weights. They are read as any checkpoint is, so no code in them runs."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from extractor.budget import keep_time
from extractor.errors import InputError, TooLarge
from extractor.files import readable
from extractor.networks.huggingface.layout import read_object
from extractor.networks.loading.checkpoint import StateDict, require_finite
from extractor.networks.loading.files import SAVE_WEIGHTS, read_checkpoint

# These bound memory. They are above the limits for a lone file, since such a model is neither copied nor traced.
MAX_FOLDER_WEIGHTS, MAX_FOLDER_BYTES = 10**9, 2**32


def read_weights(file: Path, trust: bool) -> StateDict:
    """`file` holds the weights, or is the index of their shards."""
    shards = _shards(file) if file.suffix == ".json" else [file]
    if sum(readable(shard).stat().st_size for shard in shards) > MAX_FOLDER_BYTES:
        raise TooLarge(f"{file.parent} has over {MAX_FOLDER_BYTES >> 30} GB of weights, the limit for a folder.")
    weights: StateDict = {}
    for shard in shards:
        keep_time()
        content, _ = read_checkpoint(shard, trust, most_bytes=MAX_FOLDER_BYTES)
        tensors = {k: t for k, t in content.items() if isinstance(t, Tensor)} if isinstance(content, Mapping) else {}
        if not tensors:
            raise InputError(f"{shard} is not a bare state dict. Use save_pretrained, or {SAVE_WEIGHTS}.")
        if sum(tensor.numel() for tensor in tensors.values()) > 2 * MAX_FOLDER_WEIGHTS:  # tied ones are listed twice
            raise TooLarge(f"{shard} has more than {MAX_FOLDER_WEIGHTS:,} weights, the limit for a folder.")
        require_finite(tensors, str(shard))
        weights |= tensors
    return weights


def _shards(index: Path) -> list[Path]:
    places = read_object(index).get("weight_map")
    names = list(places.values()) if isinstance(places, dict) else []
    if not names or not all(isinstance(name, str) and name == Path(name).name for name in names):
        raise InputError(f"{index} has no weight_map that names files beside it. Save or download the model again.")
    shards = [index.with_name(name) for name in sorted(set(names))]
    if missing := [shard.name for shard in shards if not shard.exists()]:
        raise InputError(f"{index.parent} lacks the shard {missing[0]}. Save or download the model again.")
    return shards
