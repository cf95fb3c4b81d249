"""The tensors in what torch.save or pickle.dump wrote, read with no code from the file."""

import io
import re
import sys
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from extractor.errors import InputError
from extractor.formats.checkpoints import Container
from extractor.networks.loading.pickles import Name, PickleReader, Unread, name_in, name_of, set_items, short_text

MAX_DIMENSIONS = 64
TENSOR_COST = 10  # it counts as so many objects, for the memory that it takes
STORAGE_TYPES = {
    **{"Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16},
    **{"Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Bool": torch.bool},
    **{"ComplexDouble": torch.complex128, "ComplexFloat": torch.complex64, "QInt32": torch.int32},
    **dict.fromkeys(("Byte", "Untyped", "QInt8", "QUInt8", "QUInt4x2", "QUInt2x4"), torch.uint8),
}
DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
DENSE = re.compile(r"torch\._utils\._rebuild_tensor(_v2|_v3)?")
TYPED_TENSOR = re.compile(r"torch\.(cuda\.)?\w+Tensor")  # the oldest files make one empty, and then set its state
WRAPS_A_TENSOR = re.compile(
    r"torch\.(nn\.parameter\.Parameter|_utils\._rebuild_(parameter(_with_state)?|device_tensor_from_cpu_tensor))"
)
NUMPY_SCALAR, NUMPY_NUMBER = re.compile(r"numpy\._?core\.multiarray\.scalar"), re.compile(r"[iu][1248]|f[248]")
# Nothing is called in any case. A file that would call anything else is refused, since it is more than data.
MAKES_DATA = re.compile(
    r"""(.*\.)?_*[A-Z]\w*  # a class
    | .*(reconstruct|rebuild|restore|unpickle)\w*
    | (array|collections|copyreg|datetime|dateutil|enum|itertools|numpy|pandas|pytz|re|typing|types)\..*
    | builtins\.(bool|bytearray|bytes|complex|dict|float|frozenset|int|list|long|object|range|set|slice|str|tuple)
    | builtins\.(type|unicode|xrange) | _?operator\.(getitem|or_|itemgetter|attrgetter) | functools\.partial
    | (builtins|_functools)\.reduce  # as int | None is pickled
    | time\.struct_time | logging\.getLogger | torch\.(device|serialization\._get_layout) | dill\._dill\._load_type""",
    re.VERBOSE,
)


class NotAPickle(InputError):
    """The file only begins as one, so trusting it would not help."""


class TorchReader(PickleReader):
    """Reads one file. A storage is a flat tensor."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.would_call: str | None = None  # the first function that does more than make data
        self._storages: dict[str, Tensor] = {}
        self._new_storage: Callable[[str, torch.dtype, int], Tensor] | None = None
        self._converted: dict[int, tuple[Any, Any]] = {}

    def read_file(self, stream: IO[bytes], container: Container) -> Any:
        # Pickles are read from memory, where a false length cannot ask for more than there is.
        if container is Container.TORCH_ZIP:
            return self._read_zip(stream)
        if container is Container.TORCH_LEGACY:
            return self._read_legacy(stream.read())
        return self.read(io.BytesIO(stream.read()))

    def module_classes(self) -> list[str]:
        """Those of the whole modules that were met, the outermost first."""
        return list(dict.fromkeys(thing.name for thing in reversed(self.built) if is_module(thing)))

    def _read_zip(self, stream: IO[bytes]) -> Any:
        with zipfile.ZipFile(stream) as archive:
            members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
            for member in members.values():
                if member.CRC == 0:  # torch can be told to write no checksums
                    del member.CRC
            byteorder = archive.read(members["byteorder"]).decode() if "byteorder" in members else "little"

            def from_member(key: str, dtype: torch.dtype, size: int) -> Tensor:
                storage = _bytes_as_tensor(archive.read(members[f"data/{key}"]))
                if byteorder != sys.byteorder:
                    storage.untyped_storage().byteswap(dtype)
                return storage

            self._new_storage = from_member
            return self.read(io.BytesIO(archive.read(members["data.pkl"])))

    def _read_legacy(self, content: bytes) -> Any:
        """A magic number, a version, facts of the system, the content, the keys of the storages, and their bytes."""
        stream, room = io.BytesIO(content), len(content)
        unfilled: dict[str, tuple[Tensor, torch.dtype]] = {}

        def to_be_filled(key: str, dtype: torch.dtype, size: int) -> Tensor:
            nonlocal room
            room -= size * dtype.itemsize
            if room < 0:
                raise EOFError("its tensors are larger than the file")
            unfilled[key] = torch.empty(size * dtype.itemsize, dtype=torch.uint8), dtype
            return unfilled[key][0]

        self._new_storage = to_be_filled
        *_, result, keys = (self.read(stream) for _ in range(5))
        for key in keys:
            storage, dtype = unfilled.pop(short_text(key))
            size = int.from_bytes(stream.read(8), "little") * dtype.itemsize
            if size != len(storage) or stream.readinto(storage.numpy().data) != size:
                raise EOFError("a tensor is cut short")
            if sys.byteorder != "little":
                storage.untyped_storage().byteswap(dtype)
        if unfilled:
            raise EOFError("a tensor is missing")
        return result

    def stored(self, reference: Any) -> Any:
        if reference[0] == "module":  # the old format keeps each module's class beside its source
            return reference[1]
        if self._new_storage is None:
            return super().stored(reference)
        _, kind, key, _device, size, *view = reference[:6]
        key, dtype = short_text(key), STORAGE_TYPES[name_of(kind).rpartition(".")[2].removesuffix("Storage")]
        if not isinstance(size, int) or size.bit_length() > 63:
            raise ValueError("a storage has no proper size")
        if key not in self._storages:
            self._storages[key] = self._new_storage(key, dtype, size)
        storage = self._storages[key].view(dtype)
        return storage.narrow(0, *view[0][1:3]) if view and view[0] else storage

    def call(self, function: str, arguments: tuple[Any, ...]) -> Any:
        if function.startswith("torch._tensor._rebuild_from_type"):  # a tensor with attributes, or of a subclass
            function, arguments = name_of(arguments[0]), arguments[2]
        if DENSE.fullmatch(function):
            self.count(TENSOR_COST)
            return _dense(function, arguments)
        if TYPED_TENSOR.fullmatch(function):
            self.count(TENSOR_COST)
            return torch.empty(0)
        if WRAPS_A_TENSOR.fullmatch(function):
            return arguments[0]
        if function.startswith("torch._utils._rebuild"):  # sparse, quantized and so on: refused if it is a weight
            self.count(TENSOR_COST)
            return torch.empty(0, 0, device="meta")
        if function == "torch.storage._load_from_bytes" and self._new_storage is None:  # as pickle.dump has a storage
            return self._once(arguments[0], self._inner_storage)
        if function == "_codecs.encode":  # as protocol 2 has bytes
            return self._once(arguments[0], lambda text: text.encode("latin-1", "replace"))
        if function == "builtins.getattr":  # a nested class, a method, or a member of an enum
            return name_in(name_of(arguments[0]) if isinstance(arguments[0], Name | Unread) else "object", arguments[1])
        if function == "collections.OrderedDict" and arguments:  # as Python 2 wrote it
            self.count(len(arguments[0]))
            set_items(mapping := Unread(function), arguments[0])
            return mapping
        if function == "numpy.dtype" and arguments:
            dtype = Unread(function)
            dtype["code"] = arguments[0]
            return dtype
        if NUMPY_SCALAR.fullmatch(function) and len(arguments) == 2:  # such as a mean of losses
            number = numpy_number(*arguments)
            return Unread(function) if number is None else number
        if not MAKES_DATA.fullmatch(function):
            self.would_call = self.would_call or function
        return Unread(name_of(arguments[0]) if function == "copyreg._reconstructor" else function)

    def set_state(self, thing: Any, state: Any) -> None:
        if isinstance(thing, Tensor) and isinstance(state, tuple) and len(state) == 4:
            thing.data = _dense("", state)
        if isinstance(thing, Unread) and thing.name.endswith("NumpyArrayWrapper"):  # raw bytes follow, in mid-pickle
            raise NotAPickle(f"{self.name} was written by joblib.dump, which is not read. Use torch.save.")
        super().set_state(thing, state)

    def _once(self, source: Any, convert: Callable[[Any], Any]) -> Any:
        """A pickle can name one long text any number of times."""
        if id(source) not in self._converted:
            self._converted[id(source)] = source, convert(source)  # the source is kept, so that its id stays its own
        return self._converted[id(source)][1]

    def _inner_storage(self, content: bytes) -> Any:
        try:
            return self._read_legacy(content)
        finally:
            self._storages, self._new_storage = {}, None


def is_module(thing: Any) -> bool:
    return isinstance(thing, Unread) and isinstance(thing.state, dict) and isinstance(thing.state.get("_modules"), dict)


def numpy_number(dtype: Any, content: Any) -> float | None:
    """From a pickled dtype and the bytes of one element. None if they are anything else."""
    code = dtype.get("code") if isinstance(dtype, Unread) else None
    if not (isinstance(code, str) and NUMPY_NUMBER.fullmatch(code)):
        return None
    if not isinstance(content, bytes) or len(content) != int(code[1]):
        return None
    is_big_endian = isinstance(dtype.state, tuple) and dtype.state[1:2] == (">",)
    return np.frombuffer(content, (">" if is_big_endian else "<") + code).item()


def _bytes_as_tensor(content: bytes) -> Tensor:
    storage = torch.empty(len(content), dtype=torch.uint8)
    storage.numpy().data[:] = content
    return storage


def _dense(function: str, arguments: tuple[Any, ...]) -> Tensor:
    storage, offset, shape, strides = arguments[:4]
    more = arguments[6:8]  # past requires_grad and the hooks
    if function.endswith("_v3"):
        storage, more = storage.view(DTYPES[name_of(more[0])]), more[1:]
    if max(len(shape), len(strides)) > MAX_DIMENSIONS:
        raise ValueError("a tensor has too many dimensions")
    tensor = storage.as_strided(shape, strides, storage.storage_offset() + offset)  # this checks the bounds
    flags = more[0] if more and more[0] else {}
    tensor = tensor.conj() if flags.get("conj") else tensor
    return torch._neg_view(tensor) if flags.get("neg") else tensor
