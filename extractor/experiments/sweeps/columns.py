"""What the columns of a manifest mean: the checkpoint, a keyword of `extract`, or a note of the user's own."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from extractor.errors import InputError, require_choice, require_seed
from extractor.files import expanded
from extractor.formats.word_files import WORD_FORMATS
from extractor.networks.options import ModelOptions, parse_inputs
from extractor.networks.special_ids import parse_id

WHOLE = ("padding", "accept_class", "min_length", "max_length", "seed", "max_states", "states")
IDS, FRACTIONS = ("bos", "eos"), ("threshold", "timeout")
FILE_KEYWORDS = ("target", "data", "symbols", "module")  # those that may name a file
KEYWORDS = {*(field.name for field in fields(ModelOptions)), *WHOLE, *FRACTIONS, *FILE_KEYWORDS, "method", "format"}
NOT_TAKEN = ("forward", "certify", "mealy")  # options of `extract` that a manifest cannot give
FILE_COLUMN = re.compile(r"(?i)file|path|checkpoint")
UNNAMED = re.compile(r"|unnamed:_\d+(\.\d+)?")  # the index of pandas, as it writes it and as it reads that back
NO_NUMBER = ("na", "nan", "n/a", "#n/a", "<na>", "null")  # a gap, as R, numpy, spreadsheets and databases write it
EXACT_FLOATS = 2**53  # past this, a float may have lost a whole number's last digits
LIKENESS = 0.75  # by difflib's ratio, from which a name is taken for a misspelt keyword. One slip in four letters
ORDINARY_NAMES = ("date", "score", "state", "speed", "heads", "length", "max_steps")  # as alike as that, but no slips
NOTE = "note"  # a name with this word in it is never taken for a slip


def parts_of(cells: Sequence[tuple[str, Any]]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A row's checkpoint, options and notes, from each column's name and cell."""
    named: dict[str, tuple[str, Any]] = {}
    for name, value in cells:
        key = re.sub(r"[-\s]", "_", name.strip().lstrip("-")).lower()
        if UNNAMED.fullmatch(key):
            continue
        if key in named:
            raise InputError(f"two columns are named {name!r}. Take one out.")
        is_gap = value == "" or (isinstance(value, float) and math.isnan(value))
        named[key] = name.strip(), None if is_gap else value
    file = named.pop(_file_column(key for key, (_, value) in named.items() if value is not None), ("", None))[1]
    if not isinstance(file, str):
        raise InputError('each row needs a checkpoint\'s path, under "file".')
    expanded(file)
    options, notes = {}, {}
    for key, (name, value) in named.items():
        if key in NOT_TAKEN:
            if value is not None:
                raise InputError(f"a manifest cannot give {key}. Take that column out.")
        elif key in KEYWORDS:
            options[key] = _typed(key, value)
        else:
            if value is not None:
                _refuse_slip(key, name)
            notes[name] = value
    require_seed(options.get("seed"))
    return file, {key: value for key, value in options.items() if value is not None}, notes


def _file_column(keys: Iterable[str]) -> str:
    found = list(filter(FILE_COLUMN.fullmatch, keys))
    if len(found) > 1 and "file" not in found:
        raise InputError(f'both {found[0]} and {found[1]} could be the checkpoint. Name the right column "file".')
    return found[0] if len(found) == 1 else "file"


def _refuse_slip(key: str, name: str) -> None:
    """A keyword with another word beside it, as in n_hidden or train_seed, is spelt as it was meant."""
    if key in ORDINARY_NAMES or not {NOTE, *KEYWORDS}.isdisjoint(key.split("_")):
        return
    if close := difflib.get_close_matches(key, KEYWORDS, n=1, cutoff=LIKENESS):
        raise InputError(
            f"{name!r} is not a keyword of extract. Did you mean {close[0]}? If the column is your own, name it "
            f"{NOTE}_{key}."
        )


def _typed(key: str, value: Any) -> Any:
    if value is None:
        return None
    text = str(value).strip().lower()
    if key in (*WHOLE, *IDS, *FRACTIONS) and text in NO_NUMBER:
        return None
    try:
        if key in WHOLE:
            return _whole(text)
        if key in IDS:
            return _whole(str(parse_id(text)))
        if key in FRACTIONS:
            number = float(text)
            return number if isinstance(value, str) else value
    except ValueError:
        kind = "a number" if key in FRACTIONS else "a whole number"
        raise InputError(f"{key} must be {kind}, not {value!r:.40}.") from None
    if key == "element" and re.fullmatch(r"-?\d+\.0+", text):
        return _whole(text)
    if key == "format":
        require_choice("format", value, WORD_FORMATS)
    if key == "trust":
        return text in ("true", "1", "1.0", "yes")
    if key == "inputs" and isinstance(value, str):
        return parse_inputs(value)
    return value


def _whole(text: str) -> int:
    """pandas writes 1 as 1.0 in a column that has gaps, and a spreadsheet may write 1E+06."""
    if re.fullmatch(r"[-+]?[\d_]+", text):
        return int(text)
    number = float(text)
    if not number.is_integer() or abs(number) >= EXACT_FLOATS:
        raise ValueError(text)
    return int(number)
