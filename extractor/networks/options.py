"""What a user can say about a model that its weights do not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from extractor.words import Alphabet


@dataclass(frozen=True)
class ModelOptions:
    """docs/models.md gives the meaning of each."""

    alphabet: Alphabet | None = None
    module: Any = None
    bos: int | None = None
    eos: int | None = None
    inputs: Mapping[str, Any] | None = None
    nonlinearity: str | None = None
    accept_class: int | None = None
    classes: Sequence[Any] | None = None
    head: str | None = None
    threshold: float | None = None
    forward: Callable[..., Any] | None = None
    device: Any = "auto"
