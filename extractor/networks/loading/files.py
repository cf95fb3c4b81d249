"""Reads what a checkpoint file holds, by its content. No code from it runs unless the user trusts it."""

import io
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from extractor.errors import ExtractorError, InputError, TimedOut, TooLarge, first_line
from extractor.files import PathLike, readable
from extractor.formats.checkpoints import Container, container_of
from extractor.global_state import without_warnings
from extractor.networks.loading.pickles import Unread
from extractor.networks.loading.torch_pickles import NotAPickle, TorchReader
from extractor.networks.loading.trusted import run_pickle

MAX_BYTES = 2**30  # of a file, and of an archive once unpacked
SAVE_WEIGHTS = "save the weights alone, with torch.save(model.state_dict(), path)"
TRUST_OR_SAVE = f"If you trust the file, add --trust. Or {SAVE_WEIGHTS}."


def read_checkpoint(
    path: PathLike, trust: bool = False, user_code: Any = None, most_bytes: int | None = None
) -> tuple[Any, list[str]]:
    """The content, and the names of any module classes that were left unread in it."""
    file, name, most_bytes = readable(path), str(path), most_bytes or MAX_BYTES
    if file.stat().st_size > most_bytes:
        raise TooLarge(
            f"{name} is larger than {most_bytes >> 30} GB, the limit for a checkpoint. Save the weights alone."
        )
    try:
        with without_warnings(), file.open("rb") as stream:
            container = _container(stream, name, most_bytes)
            if container is Container.SAFETENSORS:
                return _safetensors(file), []
            if container is Container.NPZ:
                return _npz(file), []
            if container is Container.TORCHSCRIPT:
                return _torchscript(stream, name, trust), []
            return _pickled(stream, container, name, trust, user_code)
    except ExtractorError:
        raise
    except MemoryError:
        raise TooLarge(f"{name} asks for more memory than is free.") from None
    except Exception as error:
        raise InputError(
            f"{name} is truncated or damaged ({first_line(error, 80)}). Save or download it again."
        ) from None


def read_beside_weights(path: PathLike) -> Any:
    """The content with what is saved beside the weights, such as the epoch. No code from the file ever runs."""
    file = readable(path)
    if file.stat().st_size > MAX_BYTES:
        return None
    with without_warnings(), file.open("rb") as stream:
        container = _container(stream, str(path), MAX_BYTES)
        if container is Container.SAFETENSORS:
            from safetensors import safe_open

            with safe_open(file, "pt") as stored:
                return stored.metadata()
        if container is Container.NPZ:
            return _npz(file, least_dimensions=0)
        return None if container is Container.TORCHSCRIPT else TorchReader(str(path)).read_file(stream, container)


def whole_module(name: str, classes: list[str], save: str = SAVE_WEIGHTS) -> InputError:
    own = next((c for c in classes if not c.startswith("torch.")), None)
    flags = f"--trust --module FILE.py:{own.rpartition('.')[2]}" if own else "--trust"
    return InputError(
        f"{name} is a whole pickled module ({', '.join(classes[:6])}), and loading that could run code. If you trust "
        f"the file, add {flags}. Or {save}."
    )


def _container(stream: IO[bytes], name: str, most_bytes: int) -> Container:
    container = container_of(stream)
    if container is None:
        raise InputError(f"{name} is not a PyTorch checkpoint. Give what torch.save wrote, safetensors or .npz.")
    if container is Container.CUT_ZIP:
        raise InputError(f"{name} is truncated. Save or download it again.")
    if container is Container.OTHER_ARCHIVE:
        raise InputError(f"{name} is an archive, but not a checkpoint. Unpack it, and name the checkpoint in it.")
    if container in (Container.TORCH_ZIP, Container.TORCHSCRIPT, Container.NPZ):
        with zipfile.ZipFile(stream) as archive:
            if sum(member.file_size for member in archive.infolist()) > most_bytes:
                raise TooLarge(f"{name} unpacks to more than {most_bytes >> 30} GB, the limit for a checkpoint.")
        stream.seek(0)
    return container


def _pickled(stream: IO[bytes], container: Container, name: str, trust: bool, user_code: Any) -> tuple[Any, list[str]]:
    """Even a trusted file is first read as data. That tells a fault in its bytes from a fault in its code."""
    reader, content, damage = TorchReader(name), None, None
    try:
        content = reader.read_file(stream, container)
    except Exception as error:
        if not trust or isinstance(error, TimedOut | NotAPickle):
            raise
        damage = None if isinstance(error, ExtractorError) else error
    if packed := _packed_by_skorch(content):
        return _skorch_module(packed, name, trust, user_code)
    if trust:
        stream.seek(0)
        try:
            return run_pickle(stream, container, name, user_code), []
        except ExtractorError:
            raise
        except (Exception, SystemExit) as error:
            raise damage or code_failed(name, error) from None
    classes = reader.module_classes()
    if reader.would_call and classes:
        raise whole_module(name, classes)
    if reader.would_call:
        raise InputError(f"{name} calls on {reader.would_call}, and loading that could run code. {TRUST_OR_SAVE}")
    return content, classes


def code_failed(name: str, error: BaseException) -> InputError:
    return InputError(
        f"The code that {name} calls on failed with {first_line(error)}. Load it with the versions of torch and of "
        f"its classes that saved it, and {SAVE_WEIGHTS}."
    )


def _torchscript(stream: IO[bytes], name: str, trust: bool) -> Any:
    if not trust:
        raise InputError(f"{name} is TorchScript, which carries code. {TRUST_OR_SAVE}")
    try:
        return torch.jit.load(stream, map_location="cpu")
    except RuntimeError as error:
        raise InputError(
            f"{name} is TorchScript that torch {torch.__version__} cannot load ({first_line(error)}). Where it was "
            f"made, {SAVE_WEIGHTS}."
        ) from None


def _packed_by_skorch(content: Any) -> bytes | None:
    """A pickled skorch net holds its module, criterion and optimizer as a checkpoint of their own."""
    attributes = content.state if isinstance(content, Unread) and isinstance(content.state, dict) else {}
    packed = attributes.get("__cuda_dependent_attributes__")
    return packed if isinstance(packed, bytes) else None


def _skorch_module(packed: bytes, name: str, trust: bool, user_code: Any) -> tuple[Any, list[str]]:
    """The rest of the net is left unread, so skorch need not be installed."""
    stream = io.BytesIO(packed)
    container = _container(stream, name, MAX_BYTES)
    if trust:
        parts, _ = _pickled(stream, container, name, trust, user_code)
    else:
        parts = TorchReader(name).read_file(stream, container)
    if "module_" not in parts:
        raise InputError(f"{name} is a skorch net with no weights. Fit it before saving it.")
    if not trust:
        raise whole_module(name, [parts["module_"].name], "save the weights alone, with net.save_params(f_params=path)")
    return parts["module_"], []


def _safetensors(file: Path) -> dict[str, Any]:
    from safetensors import safe_open

    with safe_open(file, "pt") as stored:
        weights = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
        # `save_model` keeps one of each set of tied weights, and names the others here.
        weights |= {key: weights[twin] for key, twin in (stored.metadata() or {}).items() if twin in weights}
    return dict(sorted(weights.items()))  # the format keeps no order, and sorted keys say so


def _npz(file: Path, least_dimensions: int = 1) -> dict[str, Any]:
    weights = {}
    with np.load(file, allow_pickle=False) as stored:
        for key in stored.files:
            try:
                array = stored[key]
            except ValueError as error:
                if "allow_pickle" in str(error):  # an object, which is no weight
                    continue
                raise
            if array.dtype.kind in "fiub" and array.ndim >= least_dimensions:
                weights[key] = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    return weights
