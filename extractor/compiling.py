"""Inner loops are compiled by numba on first use, and kept on disk for later processes."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], sums_in_any_order: bool = False) -> Any:
    """Floats keep their IEEE meaning, and a division by zero gives what numpy gives. Indices are not checked.

    numba compiles again only when the function's own file changes, so it must call no compiled code of another file.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    if sums_in_any_order:  # they then round differently, but can use vector instructions
        options["fastmath"] = {"reassoc", "contract"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # there is no folder that the cache could be written to
        return numba.njit(function, **options)
