"""Words and alphabets, as people type and read them."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral

from extractor.errors import InputError

Word = tuple[str, ...]
Alphabet = str | Sequence[str] | Mapping[str, int]
Symbols = tuple[int, ...]  # a word, as places in the alphabet
MOST_RUNS = 12  # a long word with more is cut short instead
EMPTY = "ε"
END = "<end>"  # among the outputs of a next-symbol model: the word may stop here


def show_word(word: Sequence[str], most: int | None = 60) -> str:
    """`000` for one-character tokens, `open close` for longer ones. Long words are written by runs."""
    if not word:
        return EMPTY
    tokens = [t if re.fullmatch(r"\S+", t) and t.isprintable() else json.dumps(t) for t in word]
    if most is None or len(word) <= most:
        return ("" if all(len(t) == 1 for t in tokens) else " ").join(tokens)
    starts = [i for i in range(len(word)) if i == 0 or word[i] != word[i - 1]] + [len(word)]
    if len(starts) > MOST_RUNS:
        return f"{show_word(word[:most])}… ({len(word):,} symbols)"
    return " ".join(tokens[i] + (f"^{j - i}" if j - i > 1 else "") for i, j in pairwise(starts))


def show_words(words: Iterable[Sequence[str]], most: int = 12) -> str:
    shown = [show_word(word) for word in words]
    return ", ".join(shown[:most]) + (f", … ({len(shown):,} in all)" if len(shown) > most else "")


def show_tokens(tokens: Iterable[str], most: int = 12) -> str:
    return show_words(((token,) for token in tokens), most)


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def percent(share: float) -> str:
    """Never rounded up to 100%."""
    return f"{math.floor(share * 1000) / 10:g}%"


def parse_word(text: str, alphabet: Sequence[str]) -> Word:
    """Read `0110`, `open close` or `open,close`. An empty text, or ε, is the empty word."""
    known = set(alphabet)
    if text in known:
        return (text,)
    if text.strip() in ("", EMPTY):
        return ()
    readings = [tuple(text), tuple(text.split()), tuple(part.strip() for part in text.split(","))]
    for word in readings:
        if known.issuperset(word):
            return word
    likeliest = readings[0] if all(len(token) == 1 for token in known) else max(readings[1:], key=len)
    raise unknown_token(next(token for token in likeliest if token not in known), alphabet)


def symbols_of(word: Iterable[str], alphabet: Sequence[str]) -> list[int]:
    """The place of each token in the alphabet. A word given as one string is parsed first."""
    index = {token: i for i, token in enumerate(alphabet)}
    try:
        return [index[token] for token in (parse_word(word, alphabet) if isinstance(word, str) else word)]
    except KeyError as error:
        raise unknown_token(error.args[0], alphabet) from None
    except TypeError:
        raise InputError(f"A word is a string or a sequence of tokens, not {word!r}.") from None


def joint_alphabet(*alphabets: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(token for alphabet in alphabets for token in alphabet))


def unknown_token(token: object, alphabet: Sequence[str]) -> InputError:
    hint = "" if isinstance(token, str) else " Tokens are strings."
    return InputError(f"{token!r} is not in the alphabet ({show_tokens(alphabet)}).{hint}")


def token_ids(alphabet: Alphabet) -> dict[str, int]:
    """Read `"01"`, `"open,close"`, `"0=4,1=5"`, a list of tokens, or a mapping from tokens to ids."""
    pairs: list[tuple[object, object]]
    if isinstance(alphabet, str):
        pairs = _typed_alphabet(alphabet)
    elif isinstance(alphabet, Mapping):
        pairs = list(alphabet.items())
    elif isinstance(alphabet, Iterable) and not isinstance(alphabet, set | frozenset):
        pairs = [(token, i) for i, token in enumerate(alphabet)]
    else:
        raise InputError('The alphabet lists the tokens in id order, as "01" or ["open", "close"].')
    ids: dict[str, int] = {}
    for token, number in pairs:
        if not isinstance(token, str) or not token:
            raise InputError(f"Tokens are strings of at least one character, and {token!r} is not.")
        if token in ids:
            raise InputError(f"The alphabet lists {token!r} twice. Put commas between longer tokens.")
        if not isinstance(number, Integral) or int(number) < 0:
            raise InputError(f"The id of {token!r} must be a whole number from 0 up, not {number!r}.")
        ids[token] = int(number)
    if not ids:
        raise InputError("The alphabet is empty. List the tokens in id order, as in --alphabet 01.")
    if len(set(ids.values())) < len(ids):
        raise InputError("The alphabet gives two tokens the same id. Give each its own.")
    return ids


def _typed_alphabet(text: str) -> list[tuple[object, object]]:
    parts = [part.strip() for part in text.split(",")]
    numbered = [re.fullmatch(r"(.+?)\s*=\s*(\d+)", part) for part in parts]
    if all(numbered):
        return [(match[1], int(match[2])) for match in numbered if match]
    if len(parts) > 1 and any(numbered):
        raise InputError(f"The alphabet {text!r} gives ids for some tokens only. Write each as token=id.")
    return [(token, i) for i, token in enumerate(parts if len(parts) > 1 else text)]
