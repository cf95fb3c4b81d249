"""What a user can say about a model that its weights do not."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from extractor.errors import InputError
from extractor.words import Alphabet

STOCK_KEYWORDS = ("nonlinearity", "activation", "padding", "pooling")  # only for a network rebuilt from its weights


@dataclass(frozen=True)
class ModelOptions:
    """docs/models.md gives the meaning of each."""

    alphabet: Alphabet | None = None
    module: Any = None
    bos: Any = None  # an id, "none" or a token's text. Once a network is open, only an id or `NO_ID`
    eos: Any = None
    inputs: Mapping[str, Any] | None = None
    nonlinearity: str | None = None
    accept_class: int | None = None
    classes: Sequence[Any] | None = None
    head: str | None = None
    threshold: float | None = None
    forward: Callable[..., Any] | None = None
    device: Any = "auto"
    key: str | None = None
    trust: bool = False
    activation: str | None = None
    padding: int | None = None
    pooling: str | None = None
    element: int | str | None = None
    scores: str | None = None
    output_ids: Alphabet | None = None
    hidden: str | Callable[..., Any] | None = None
    layer_order: str | Sequence[str] | None = None


def parse_inputs(text: str) -> dict[str, list[float]]:
    try:
        pairs = [part.rsplit("=", 1) for part in text.split(",")]
        return {token.strip(): [float(number) for number in vector.split()] for token, vector in pairs}
    except ValueError:
        raise InputError(f"--inputs takes token=numbers, as in 0=0,1=1 or 'a=1 0,b=0 1', not {text!r}.") from None
