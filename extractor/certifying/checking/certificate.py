"""A certificate as plain data, and its versioned JSON. docs/formats.md describes that."""

import base64
import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import nn

from extractor.certifying.checking.sets import Sets
from extractor.errors import InputError, first_line
from extractor.files import PathLike, read_text, write_atomically
from extractor.formats import machine_json
from extractor.machines import FiniteMachine
from extractor.networks.network import Network
from extractor.words import counted, token_ids

FORMAT, VERSION = machine_json.CERTIFICATE, 1
MAX_MIN_LENGTH = 10_000  # as for `extract`
# The keywords that say how a model is fed and read, each with its types in JSON. None of them can run code.
READING: dict[str, Any] = {
    **dict.fromkeys(("alphabet", "inputs", "output_ids"), dict),
    **dict.fromkeys(("bos", "eos", "padding", "accept_class"), int),
    **dict.fromkeys(("key", "nonlinearity", "activation", "pooling", "head", "scores"), str),
    **dict.fromkeys(("classes", "layer_order"), list | str),
    "threshold": float,
    "element": int | str,
}
ARRAYS = {"stage": "<i4", "following": "<i4", "loose": "|b1"}  # the others are "<f4"


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """Sets of hidden states which show that a network is `machine`, on all words of `min_length` symbols or more."""

    machine: FiniteMachine
    min_length: int
    reading: dict[str, Any]
    sets: Sets

    def __repr__(self) -> str:
        sets, units = self.sets.centre.shape
        return f"<Certificate for a {self.machine.summary()}: {counted(sets, 'set')} over {counted(units, 'unit')}>"

    def save(self, path: PathLike) -> None:
        """As JSON, for `extractor.check`."""
        arrays = {field.name: getattr(self.sets, field.name).numpy() for field in fields(Sets)}
        count, units = self.sets.centre.shape
        arrays["axes"] = arrays["axes"][:, *np.tril_indices(units)]
        content = {"format": FORMAT, "version": VERSION, "reading": self.reading, "min_length": self.min_length}
        machine = {"format": machine_json.FORMAT, "version": machine_json.VERSION, **self.machine.to_dict()}
        content |= {"machine": machine, "sets": count, "units": units}
        for name, array in arrays.items():
            content[name] = base64.b64encode(array.astype(ARRAYS.get(name, "<f4")).tobytes()).decode()
        lines = (f'  "{key}": {json.dumps(value, default=_plain)}' for key, value in content.items())
        write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def reading_of(network: Network) -> dict[str, Any]:
    """The keywords with which its weights are opened in the same way again."""
    options, vocabulary = network.options, network.vocabulary
    reading = {key: getattr(options, key) for key in READING} | {"alphabet": vocabulary.ids}
    if vocabulary.vectors is not None:
        reading["inputs"] = dict(zip(vocabulary.ids, vocabulary.vectors.tolist()))
    if options.output_ids is not None:
        reading["output_ids"] = token_ids(options.output_ids)
    if options.classes is not None:
        reading["classes"] = list(network.framing.head.labels)
    if options.layer_order is not None and not isinstance(options.layer_order, str):
        reading["layer_order"] = list(options.layer_order)
    recurrent = (part for part in network.module.modules() if isinstance(part, nn.RNN | nn.RNNCell))
    if any(part.nonlinearity == "relu" for part in recurrent):  # its state dict does not say so
        reading["nonlinearity"] = options.nonlinearity or "relu"
    return {key: value for key, value in reading.items() if value is not None}


def load_certificate(path: PathLike) -> Certificate:
    advice = "Make one with `extractor certify MODEL -o certificate.json`."
    try:
        content = json.loads(read_text(path))
    except (RecursionError, ValueError):
        raise InputError(f"{path} is not valid JSON, and may be cut short. {advice}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is JSON, but not a certificate. {advice}")
    if type(content.get("version")) is not int:
        raise InputError(
            f"{path} is damaged: its version is {content.get('version')!r:.20}, not a whole number. {advice}"
        )
    if content["version"] != VERSION:
        raise InputError(
            f"{path} has format version {content['version']}, and this extractor reads version {VERSION}. "
            "Upgrade extractor."
        )
    try:
        return _certificate(content)
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing or unknown. {advice}") from None
    except (InputError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). {advice}") from None


def _certificate(content: dict[str, Any]) -> Certificate:
    machine, reading = FiniteMachine.from_dict(content["machine"]), content["reading"]
    count, units, least = content["sets"], content["units"], content["min_length"]
    if not all(type(n) is int for n in (count, units, least)) or min(count, units) < 1:
        raise ValueError("sets, units and min_length are whole numbers")
    if not 0 <= least <= MAX_MIN_LENGTH or not all(isinstance(value, READING[key]) for key, value in reading.items()):
        raise ValueError("min_length, or a part of the reading, is out of range")

    # JSON's keys have no order, so the tokens take the machine's.
    ids = token_ids(reading["alphabet"])
    reading["alphabet"] = {token: ids[token] for token in machine.alphabet}

    def array(name: str, *shape: int) -> torch.Tensor:
        raw = np.frombuffer(base64.b64decode(content[name], validate=True), ARRAYS.get(name, "<f4"))
        values = raw.reshape(count, *shape)
        if name == "loose":
            return torch.from_numpy(values.view(np.uint8) > 0)
        return torch.from_numpy(values.astype(np.int64 if name in ARRAYS else np.float32))

    tokens, triangles = len(machine.alphabet), array("axes", units * (units + 1) // 2)
    axes = torch.zeros(count, units, units, dtype=torch.float32)
    axes[:, *np.tril_indices(units)] = triangles
    low, high, centre, loose = (array(name, units) for name in ("low", "high", "centre", "loose"))
    following, shares = array("following", tokens), array("shares", tokens, units + 2)
    return Certificate(machine, least, reading, Sets(array("stage"), low, high, centre, axes, loose, following, shares))


def _plain(value: np.generic) -> Any:
    """For a numpy number among the keywords."""
    return value.item()
