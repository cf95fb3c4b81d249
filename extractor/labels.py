"""The output of a machine or a network: True or False, a class, or a set of next symbols."""

from collections.abc import Collection, Hashable
from typing import Any

from extractor.words import END

Label = Hashable  # None where there is no output
TRUTH = {"accept": "1", "true": "1", "reject": "0", "false": "0"}


def refusal_among(labels: Collection[Label]) -> Label:
    """The output of a dead state beside these: it rejects, allows nothing, or else has no output."""
    if all(isinstance(label, bool) for label in labels):
        return False
    return frozenset() if all(isinstance(label, frozenset) for label in labels) else None


def is_refusal(label: Label) -> bool:
    return label is False or label is None or label == frozenset()


def allows(label: Label, token: str) -> bool:
    return isinstance(label, frozenset) and token in label


def same_output(a: Label, b: Label) -> bool:
    """Files hold outputs as text, so the class 1 is the class "1", and accepting is "1" or "true"."""
    if type(a) is type(b):
        return a == b
    return a is not None and b is not None and _as_text(a) == _as_text(b)


def show_output(label: Label) -> str:
    if isinstance(label, bool):
        return "accept" if label else "reject"
    if isinstance(label, frozenset):
        return "{" + ", ".join(sorted(label, key=lambda token: (token == END, token))) + "}"
    return "no output" if label is None else str(label)


def label_to_json(label: Label) -> Any:
    return sorted(label) if isinstance(label, frozenset) else label


def label_from_json(value: Any) -> Label:
    if isinstance(value, list) and all(isinstance(token, str) for token in value):
        return frozenset(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"{value!r:.40} is not an output")


def _as_text(label: Label) -> str:
    text = show_output(label)
    return TRUTH.get(text.lower(), text)
