"""The few array operations in which numpy and torch differ. Values have the shape (..., width)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Array = Any  # a numpy array or a torch tensor


class NumpyBackend:
    """Also the interface that other backends follow."""

    device: Any = "cpu"

    def __getattr__(self, name: str) -> Any:
        """Any other function is the library's own of that name. It is kept, so that it is looked up only once."""
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, self._from_library(name))
        return getattr(self, name)

    def _from_library(self, name: str) -> Any:
        return getattr(np, name, None) or np.vectorize(getattr(math, name), otypes=[float])

    def floats(self, values: Any) -> Array:
        return np.array(values, dtype=np.float64)

    def indices(self, values: Any) -> Array:
        return np.array(values, dtype=np.int64)

    def to_numpy(self, values: Array) -> np.ndarray:
        return np.asarray(values)

    def as_floats(self, mask: Array) -> Array:
        return mask.astype(np.float64)

    def rows(self, table: Array, indices: Array) -> Array:
        return table[indices]

    def columns(self, x: Array, indices: Array) -> Array:
        return x[..., indices]

    def sigmoid(self, x: Array) -> Array:
        return (1 + np.tanh(x / 2)) / 2

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def largest(self, x: Array) -> Array:
        return x.max(-1, keepdims=True)

    def total(self, x: Array) -> Array:
        return x.sum(-1)[..., None]

    def join(self, parts: Sequence[Array], axis: int = -1) -> Array:
        return np.concatenate(parts, axis)

    def concat(self, parts: Sequence[Array]) -> Array:
        """End to end, with the leading axes broadcast."""
        leading = {tuple(part.shape[:-1]) for part in parts}
        if len(leading) > 1:
            shape = np.broadcast_shapes(*leading)
            parts = [self.broadcast_to(part, (*shape, part.shape[-1])) for part in parts]
        return parts[0] if len(parts) == 1 else self.join(parts)


NUMPY = NumpyBackend()
