"""How an extraction was asked for, so that a report can spell out the next command."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from extractor.words import typed_token

PATHS_ONLY = ("target", "data", "module")  # as a list, a machine or a class, these have no flag


@dataclass(frozen=True)
class Call:
    """`file` is None where no command could do the same, as for a module or a predicate."""

    file: str | None = None
    flags: Mapping[str, str] = field(default_factory=dict)  # by keyword

    @classmethod
    def of(cls, model: Any, keywords: Mapping[str, Any]) -> "Call":
        given = {key: value for key, value in keywords.items() if value is not None and value is not False}
        flags = {key: text for key, value in given.items() if (text := as_flag(key, value))}
        if not isinstance(model, str | os.PathLike) or len(flags) < len(given):
            return cls()
        return cls(os.fspath(model), flags)

    def again(self, command: str, keywords: Mapping[str, Any], changes: Mapping[str, Any]) -> str:
        """With `changes` to its flags. In Python, `keywords` stand for the command."""
        if self.file is None:
            listed = ", ".join(f"{key}={value!r}" for key, value in {**keywords, **changes}.items() if key != "output")
            return f"extractor.extract(…, {listed})"
        flags = {**self.flags, **{key: as_flag(key, value) for key, value in changes.items()}}
        file = os.path.join(os.curdir, self.file) if self.file.startswith("-") else self.file
        return " ".join(["extractor", command, shlex.quote(file), *filter(None, flags.values())])


def as_flag(key: str, value: Any) -> str | None:
    """As it is typed in a shell. None if it cannot be."""
    name, text = "-o" if key == "output" else f"--{key.replace('_', '-')}", _typed(key, value)
    if value is True:
        return name
    return None if text is None else f"{name} {shlex.quote(text)}"


def _typed(key: str, value: Any) -> str | None:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real):
        return str(value)
    if key in PATHS_ONLY:
        return None
    if key == "inputs":
        return _vectors(value)
    if isinstance(value, Mapping):
        return ",".join(f"{typed_token(token)}={number}" for token, number in value.items())
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        return None
    if key in ("alphabet", "output_ids"):
        is_plain = len(value) > 1 and not any("=" in token for token in value)
        return ",".join(map(typed_token if is_plain else json.dumps, value))
    return None if any("," in item for item in value) else ",".join(value)


def _vectors(inputs: Mapping[str, Any]) -> str | None:
    rows = {token: vector if isinstance(vector, list | tuple) else [vector] for token, vector in inputs.items()}
    if any("," in token or not all(isinstance(x, Real) for x in row) for token, row in rows.items()):
        return None
    return ",".join(f"{token}={' '.join(map(str, row))}" for token, row in rows.items())
