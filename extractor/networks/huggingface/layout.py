"""Which files make up a saved model. This needs neither torch nor transformers."""

import json
import os
import re
from pathlib import Path
from typing import Any

from extractor.errors import ExtractorError, InputError, tolerating
from extractor.files import CHECKPOINT_ENDINGS, PathLike, os_errors, read_text

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
# In the order in which transformers looks for them. An index lists the shards.
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
SHARD = re.compile(r"(pytorch_)?model-\d+-of-\d+\.(safetensors|bin)")
VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model")
TOKENIZER_FILES = (*VOCABULARIES, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
TRAINER_STATE = re.compile(r"(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth|training_args\.bin")


def read_object(path: Path) -> dict[str, Any]:
    """One of the folder's JSON files."""
    try:
        content = json.loads(read_text(path), object_hook=_with_floats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: this is not JSON ({error.msg}). Mend it, or save it again."
        ) from None
    except (ValueError, TypeError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a JSON object of names and values. Save the model again.")
    return content


def _with_floats(fields: dict[str, Any]) -> Any:
    """JSON has no infinity, so transformers writes {"__float__": "Infinity"}."""
    return float(fields["__float__"]) if fields.keys() == {"__float__"} else fields


def weights_in(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHTS if os.path.isfile(folder / name)), None)


def holds_model(folder: Path) -> bool:
    """Whether its config.json is one of transformers. Other programs keep their settings under that name too."""
    if not os.path.isfile(folder / CONFIG):
        return False
    with tolerating(ExtractorError):
        return "model_type" in read_object(folder / CONFIG)
    return False


def is_weights_name(name: str) -> bool:
    return name in WEIGHTS or bool(SHARD.fullmatch(name))


def is_part_of_model(file: Path) -> bool:
    """Whether it holds weights that a config beside it describes."""
    if not os.path.isfile(file):
        return False
    if file.stem == "adapter_model":
        return os.path.isfile(file.with_name(ADAPTER_CONFIG))
    return is_weights_name(file.name) and holds_model(file.parent)


def is_hub_name(text: str) -> bool:
    """Whether it looks like owner/model, and not like a path with a slip in it."""
    match = re.fullmatch(r"(\w[\w-]*)/[\w.-]+", text)
    return match is not None and not os.path.exists(match[1]) and not text.endswith((*CHECKPOINT_ENDINGS, ".bin"))


def files_of_model(path: PathLike) -> list[Path]:
    """All that may be read for a model that is named by its folder or by one of its files. Empty for any other path."""
    given = Path(os.path.expanduser(path))
    folder = given.parent if given.name == CONFIG or is_weights_name(given.name) else given
    if not holds_model(folder):
        return []
    named = (CONFIG, *TOKENIZER_FILES)
    with os_errors(f"{folder} cannot be read"):
        files = sorted(folder.iterdir())
    return [f for f in files if f.name in named or is_weights_name(f.name) or f.suffix == ".py"]
