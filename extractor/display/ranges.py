"""A set of tokens in few characters: 0–9, a–f."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from extractor.words import show_word

SHORTEST_RANGE, MOST_LISTED = 3, 24
LONGEST_LIST = 8  # past it, the tokens that are left out are named instead, if they are fewer


def show_ranges(tokens: Sequence[str], alphabet: tuple[str, ...]) -> str:
    parts, chosen = range_parts(tokens, alphabet), set(tokens)
    if len(parts) <= LONGEST_LIST:
        return ", ".join(parts)
    if 2 * len(tokens) > len(alphabet):
        others = range_parts([token for token in alphabet if token not in chosen], alphabet)
        if len(others) < min(len(parts), MOST_LISTED):
            return f"all but {', '.join(others)}" if others else "any token"
    return ", ".join(parts[:MOST_LISTED]) + (f", … ({len(tokens):,} in all)" if len(parts) > MOST_LISTED else "")


def runs(tokens: Iterable[str]) -> list[list[str]]:
    """In their order, cut wherever a token is not the next letter or number after the one before."""
    found: list[list[str]] = []
    for token in tokens:
        if found and token == _next_after(found[-1][-1]):
            found[-1].append(token)
        else:
            found.append([token])
    return found


def range_parts(tokens: Iterable[str], alphabet: tuple[str, ...]) -> list[str]:
    """Ranges, and the tokens that are in none."""
    mark, parts = _range_mark(alphabet), []
    for run in runs(tokens):
        if mark and len(run) >= SHORTEST_RANGE:
            parts.append(run[0] + mark + run[-1])
        else:
            parts += [show_word((token,)) for token in run]
    return parts


def _next_after(token: str) -> str | None:
    if re.fullmatch(r"[a-yA-Y]", token):
        return chr(ord(token) + 1)
    numbered = re.fullmatch(r"([A-Za-z_]*)(0|[1-9][0-9]{0,8})", token)
    return f"{numbered[1]}{int(numbered[2]) + 1}" if numbered else None


@lru_cache(8)
def _range_mark(alphabet: tuple[str, ...]) -> str | None:
    """One that looks like no part of any token: beside a minus sign, 0–4 could be read as a difference."""
    text = " ".join(alphabet)
    if not re.search(r"[-‐‑‒–—−]", text):
        return "–"
    return None if re.search(r"[…⋯]|\.\.", text) else "…"
