"""Unpickles a file that the user trusts. That runs whatever the file says."""

import contextlib
import io
import pickle
import sys
import types
from typing import IO, Any

import torch

from extractor.errors import InputError, first_line
from extractor.formats.checkpoints import Container
from extractor.networks.copying import Undistributed
from extractor.networks.redirecting import script_on_cpu


def run_pickle(stream: IO[bytes], container: Container, name: str, user_code: Any) -> Any:
    """A class is looked for in the user's file first, since it was often pickled as part of `__main__`."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, attribute: str) -> Any:
            if (module, attribute) == ("torch.nn.parallel.distributed", "DistributedDataParallel"):
                return Undistributed
            if (module, attribute) == ("torch.storage", "_load_from_bytes"):  # which would ask for the same GPU
                return lambda content: load(io.BytesIO(content))
            own = getattr(user_code, attribute, None)
            if own is not None and getattr(own, "__module__", None) == user_code.__name__:
                return own
            try:
                return super().find_class(module, attribute)
            except (ImportError, AttributeError) as error:
                if own is not None:
                    return own
                raise _missing(name, module, attribute, error) from None

    def load(source: IO[bytes]) -> Any:
        unpickling = types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
        return torch.load(source, map_location="cpu", weights_only=False, pickle_module=unpickling)

    with contextlib.redirect_stdout(sys.stderr), script_on_cpu():
        return Unpickler(stream).load() if container is Container.PICKLE else load(stream)


def _missing(name: str, module: str, attribute: str, error: Exception) -> InputError:
    cause = first_line(error, 80) if isinstance(error, ImportError) else f"{module} has no {attribute}"
    return InputError(
        f"{name} needs {module}.{attribute}, which cannot be imported ({cause}). Install the package that it was saved "
        f"with, or name the file that defines it, with --module FILE.py:{attribute}. "
        "For a state dict, leave --trust out."
    )
