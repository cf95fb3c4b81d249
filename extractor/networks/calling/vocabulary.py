"""Which id or vector each symbol is fed as."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from extractor.circuit.heads import NEXT_SYMBOL_HEADS
from extractor.errors import InputError
from extractor.networks.calling.convention import Encoding
from extractor.networks.options import ModelOptions
from extractor.networks.special_ids import real_id
from extractor.words import counted, show_tokens, token_ids

MAX_SYMBOLS = 4096  # bounds memory: a machine has a transition for each
MAX_ID = 10**7  # bounds the width of one-hot rows


@dataclass(frozen=True)
class Vocabulary:
    """The symbols are the tokens, then the start symbol if one is fed, then the end symbol."""

    ids: dict[str, int]
    bos: int | None
    eos: int | None  # None for a next-symbol model, which predicts the end and is never fed it
    vectors: np.ndarray | None
    explicit: bool  # the user chose the ids

    @property
    def fed(self) -> list[int]:
        return [*self.ids.values(), *(i for i in (self.bos, self.eos) if i is not None)]

    def as_ids(self) -> Encoding:
        return Encoding("ids", np.array(self.fed, dtype=np.int64)[:, None], scalar=True)

    def as_rows(self, width: int, dtype: type) -> Encoding:
        if self.vectors is not None:
            return Encoding("the given inputs", self.vectors.astype(dtype))
        one_hot = np.array(self.fed)[:, None] == np.arange(width)
        return Encoding(f"one-hot rows of width {width}", one_hot.astype(dtype))

    def require_fit(self, takes_ids: bool, width: int) -> list[str]:
        """Check against a model whose input is known. Gives what is being assumed."""
        if self.vectors is not None:
            if takes_ids or self.vectors.shape[1] != width:
                takes = "ids" if takes_ids else f"vectors of width {width}"
                raise InputError(f"inputs has vectors of width {self.vectors.shape[1]}, and the model takes {takes}.")
            return []
        has = counted(width, "embedding" if takes_ids else "input")
        if max(self.fed) >= width:
            bit = " If it is fed each token as a number, give --inputs 0=0,1=1." if width == 1 else ""
            raise InputError(
                f"The alphabet ({show_tokens(self.ids)}) does not fit the model: it needs id {max(self.fed)}, and "
                f"the model has {has}. List just the tokens that it was trained on, in id order.{bit}"
            )
        unused = sorted(set(range(width)) - set(self.fed))
        if unused and not self.explicit and (not takes_ids or len(self.fed) == 1):
            example = ",".join(f"{token}={i}" for token, i in list(self.ids.items())[:3])
            raise InputError(
                f"The alphabet ({show_tokens(self.ids)}) does not fit the model: it has "
                f"{counted(len(self.ids), 'token')}, and the model has {has}. List them all, or give each "
                f"token's id, as in --alphabet {example}."
            )
        if len(unused) == 1:
            return [f"the id {unused[0]} is never fed"]
        return [f"the ids {show_tokens(map(str, unused))} are never fed"] if unused else []


def vocabulary_of(options: ModelOptions, width: int | None) -> Vocabulary:
    """With no alphabet, each of the model's `width` ids is its own token."""
    options = replace(options, bos=real_id(options.bos), eos=real_id(options.eos))
    for name, special in (("bos", options.bos), ("eos", options.eos)):
        if special is not None and (not isinstance(special, Integral) or special < 0):
            raise InputError(f"{name} is an id: a whole number from 0 up, or none, not {special!r}.")
    alphabet = options.alphabet
    if alphabet is None and options.inputs is not None:
        alphabet = list(options.inputs)
    elif alphabet is None:
        if width is None:
            raise InputError("The model's tokens cannot be told from its layers. Give them, as in --alphabet 01.")
        alphabet = {str(i): i for i in range(width) if i not in (options.bos, options.eos)}
    ids = token_ids(alphabet)
    if len(ids) > MAX_SYMBOLS:
        raise InputError(
            f"There are {len(ids):,} tokens, and the limit is {MAX_SYMBOLS:,}. Choose some, as in --alphabet a=4,b=5."
        )
    if max(ids.values()) > MAX_ID:
        raise InputError(f"The alphabet has the id {max(ids.values()):,}, and the limit is {MAX_ID:,}. Check the ids.")
    clash = [token for token, i in ids.items() if i in (options.bos, options.eos)]
    if clash:
        raise InputError(
            f"The token {clash[0]!r} has id {ids[clash[0]]}, which is also bos or eos. Leave those out of the "
            "alphabet, and give each token's id, as in --alphabet a=1,b=2."
        )
    explicit = isinstance(alphabet, Mapping) or "=" in alphabet[1:] or (options.bos, options.eos) != (None, None)
    fed_eos = None if options.head in NEXT_SYMBOL_HEADS else options.eos
    return Vocabulary(ids, options.bos, fed_eos, _vectors(options, ids), explicit)


def _vectors(options: ModelOptions, ids: dict[str, int]) -> np.ndarray | None:
    if options.inputs is None:
        return None
    if (options.bos, options.eos) != (None, None):
        raise InputError("bos and eos are ids, so they cannot be used together with inputs.")
    missing = [token for token in ids if token not in options.inputs]
    if missing:
        raise InputError(f"inputs has nothing for {show_tokens(missing)}. Give a number or vector for each token.")
    try:
        vectors = np.stack([np.asarray(np.array(options.inputs[token]), dtype=np.float64).ravel() for token in ids])
    except (TypeError, ValueError):
        vectors = np.array([np.nan])
    if not np.isfinite(vectors).all():
        raise InputError("inputs must give every token a number, or every token a vector of the same length.")
    return vectors
