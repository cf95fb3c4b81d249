"""The class that a checkpoint's weights belong to: the user's own, from `file.py:Class`, or one of ours."""

import ast
import contextlib
import importlib.util
import re
import sys
from typing import Any

import torch
from torch import Tensor, nn

from extractor.errors import InputError, first_line
from extractor.files import expanded, is_file
from extractor.networks.architectures import VERSION, Architecture
from extractor.networks.loading.checkpoint import Checkpoint, StateDict
from extractor.networks.redirecting import script_on_cpu

SPEC = re.compile(r"(.+?\.py)(?::(\w+)\s*(\(.*\))?)?", re.DOTALL)
FORM = "--module takes file.py:Class, or with arguments 'file.py:Class(8, cell=\"gru\")'."


def user_code(spec: Any) -> Any:
    """The Python module that `spec` names or comes from. A file is run."""
    if not isinstance(spec, str):
        return sys.modules.get(getattr(spec, "__module__", ""))
    match = SPEC.fullmatch(spec)
    file = match[1] if match else spec
    path = expanded(file)
    location = importlib.util.spec_from_file_location(f"_extractor_user_{path.stem}", path)
    if not is_file(path) or location is None or location.loader is None:
        raise InputError(f"{file}: no such Python file. {FORM}")
    code = sys.modules[location.name] = importlib.util.module_from_spec(location)
    folder, argv = str(path.resolve().parent), sys.argv
    sys.path.insert(0, folder)
    sys.argv = [str(path)]  # a training script may parse its arguments on import
    try:
        with contextlib.redirect_stdout(sys.stderr), script_on_cpu():
            location.loader.exec_module(code)
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {file} failed with {first_line(error)}.") from error
    finally:
        sys.argv = argv
        sys.path.remove(folder)
    return code


def build_module(spec: Any, code: Any) -> nn.Module:
    """`spec` is a class, a function that builds the model, or a text that names one in `code`."""
    maker, args, kwargs = _named(spec, code) if isinstance(spec, str) else (spec, [], {})
    name = getattr(maker, "__name__", str(spec))
    try:
        with contextlib.redirect_stdout(sys.stderr), script_on_cpu():
            module = maker if isinstance(maker, nn.Module) else maker(*args, **kwargs)
    except Exception as error:
        raise InputError(f"{name}() failed with {first_line(error)}. {FORM}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{name}() gave a {type(module).__name__}, and not an nn.Module.")
    return module


def named_maker(spec: Any, code: Any) -> Any:
    """The class or function that `spec` names, uncalled."""
    return _named(spec, code)[0] if isinstance(spec, str) else spec


def own_architecture(checkpoint: Checkpoint) -> Architecture:
    said, name = checkpoint.description, checkpoint.name
    found = said.get("version")
    if found != VERSION:
        raise InputError(f"{name} has format version {found!r}, and this extractor reads {VERSION}. Upgrade extractor.")
    try:
        if not 1 <= said["settings"].get("layers", 1) <= len(checkpoint.weights):
            raise ValueError("too many layers")
        with torch.device("meta"):  # so that no setting can ask for more memory than the weights take
            model = Architecture.kinds[said["architecture"]](**said["settings"])
        model.conventions = dict(said["conventions"])
    except Exception as error:
        cause = first_line(error, 80)
        raise InputError(f"{name} is damaged: it describes no architecture ({cause}). Save it again.") from None
    weights = _fitted(model, checkpoint)
    dtype = torch.float64 if any(t.dtype == torch.float64 for t in weights.values()) else torch.float32
    model.load_state_dict({k: t.to("cpu", dtype, copy=True) for k, t in weights.items()}, strict=False, assign=True)
    return model.eval()


def load_weights(module: nn.Module, checkpoint: Checkpoint) -> None:
    weights = _fitted(module, checkpoint)
    if any(tensor.dtype == torch.float64 and tensor.ndim for tensor in weights.values()):
        module.double()
    module.load_state_dict(weights, strict=False)


def _fitted(module: nn.Module, checkpoint: Checkpoint) -> StateDict:
    """The weights under the module's own keys, without the prefixes that wrappers add."""
    expected = {key: t for key, t in module.state_dict(keep_vars=True).items() if isinstance(t, Tensor)}
    weights = checkpoint.weights
    if weights.keys() != expected.keys():
        weights = {key.replace("_orig_mod.", ""): tensor for key, tensor in weights.items()}
        first = next((key for key in expected if any(k.endswith(key) for k in weights)), "")
        prefixes = [key.removesuffix(first) for key in weights if f".{key}".endswith(f".{first}")]
        wrapper = "module." if "module." in prefixes else ""  # as DataParallel names it
        prefix = prefixes[0] if len(prefixes) == 1 else wrapper
        weights = {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
        stored = {id(expected[key]): tensor for key, tensor in weights.items() if key in expected}
        weights = {key: stored[id(t)] for key, t in expected.items() if id(t) in stored} | weights  # tied weights
    problems = [f"{key} is missing" for key in expected if key not in weights]
    problems += [f"{key} is not in the class" for key in weights if key not in expected]
    problems += [
        f"{key} is {tuple(weights[key].shape)} in the file and {tuple(expected[key].shape)} in the class"
        for key in expected
        if key in weights and weights[key].shape != expected[key].shape
    ]
    if problems:
        more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
        raise InputError(
            f"{checkpoint.name} does not fit {type(module).__name__}: {'; '.join(problems[:4])}{more}. "
            "Name the class that it was trained with, at the same sizes."
        )
    return weights


def _named(spec: str, code: Any) -> tuple[Any, list[Any], dict[str, Any]]:
    match = SPEC.fullmatch(spec)
    assert match
    file, name, arguments = match.groups()
    if not name or not hasattr(code, name):
        classes = [k for k, v in vars(code).items() if isinstance(v, type) and issubclass(v, nn.Module)]
        missing = name or "class named after a colon"
        raise InputError(f"{file} has no {missing}. Its modules are: {', '.join(classes) or 'none'}.")
    try:
        call: Any = ast.parse(f"f{arguments or '()'}", mode="eval").body
        args = [ast.literal_eval(value) for value in call.args]
        return getattr(code, name), args, {k.arg: ast.literal_eval(k.value) for k in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise InputError(f"The arguments {arguments} must be plain numbers, or texts in quotes. {FORM}") from None
