"""Words and alphabets, as people type and read them."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from numbers import Integral

from extractor.errors import InputError, tolerating

Word = tuple[str, ...]
Alphabet = str | Sequence[str] | Mapping[str, int]
Symbols = tuple[int, ...]  # a word, as places in the alphabet
MOST_RUNS = 12  # a long word with more is cut short instead
LONG_RUN = 20  # tokens, which nobody would want to count
EMPTY = "ε"
END = "<end>"  # among the outputs of a next-symbol model: the word may stop here
LONGEST_RUNS = 10_000_000  # symbols that the runs of one word may stand for. It bounds memory
QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'  # a string, as in JSON
RUN = re.compile(rf"({QUOTED}|.+?)(?:\^([0-9]{{1,18}}))?")
CUT_SHORT = re.compile(r"… \([\d,]+ symbols\)\s*$")
TYPED_TOKEN = re.compile(rf",(\s*{QUOTED}\s*(?:=\s*\d+\s*)?(?=,|$)|[^,]*)")
OPEN_CALL = re.compile(r"\w[(\[{<]\w[^)\]}>]*$")  # what is left of put(x,y) before its comma
QUOTE_COMMAS = """Write a token that has a comma in double quotes, as in --alphabet '"put(x,y)",get' or 'a,",",b'."""


class WordOver(tuple[str, ...]):
    """A word that knows its alphabet, so that it can be shown in a form that is no other word of that alphabet."""

    alphabet: Sequence[str]


def word_over(tokens: Iterable[str], alphabet: Sequence[str]) -> Word:
    """For a word that may be shown."""
    word = WordOver(tokens)
    word.alphabet = alphabet
    return word


def show_word(word: Sequence[str], most: int | None = 60) -> str:
    """`000` for one-character tokens, `open close` for longer ones. Long words, and long runs, are written as 0^25.

    Unless it is cut short, `parse_word` reads the text back. Over tokens such as a, b and ab, that needs `word_over`.
    """
    starts = [] if most is None else [*(i for i in range(len(word)) if i == 0 or word[i] != word[i - 1]), len(word)]
    has_long_run = len(starts) <= MOST_RUNS and any(j - i >= LONG_RUN for i, j in pairwise(starts))
    if most is not None and (len(word) > most or has_long_run):
        if len(starts) > MOST_RUNS:
            return f"{show_word(word[:most])}… ({len(word):,} symbols)"
        runs = (_show_token(word[i]) + (f"^{j - i}" if j - i > 1 else "") for i, j in pairwise(starts))
        usual = spaced = " ".join(runs)
    else:
        spaced = " ".join(map(_show_token, word)) or '""'
        can_join = all(len(token) == 1 and _is_visible(token) for token in word) and "".join(word) != EMPTY
        usual = ("".join(word) or EMPTY) if can_join else spaced
    if not isinstance(word, WordOver) or len(word) > LONGEST_RUNS or not set(word) <= set(word.alphabet):
        return usual
    for text in (usual, spaced):
        with tolerating(InputError):
            if tokens_in(text, word.alphabet) == word:
                return text
    return f"{EMPTY} {spaced}"


def _is_visible(token: str) -> bool:
    return token.isprintable() and " " not in token


def _show_token(token: str) -> str:
    looks_like_more = token == EMPTY or token.startswith('"') or re.search(r".\^[0-9]+$", token)
    return token if token and _is_visible(token) and not looks_like_more else _quoted(token)


def _quoted(token: str) -> str:
    return json.dumps(token, ensure_ascii=not token.isprintable())


def typed_token(token: str) -> str:
    """As it is written in a list with commas, such as --alphabet."""
    return _quoted(token) if "," in token else _show_token(token)


def show_words(words: Iterable[Sequence[str]], most: int = 12) -> str:
    return _listed([show_word(word) for word in words], most)


def show_tokens(tokens: Iterable[str], most: int = 12) -> str:
    return _listed([typed_token(token) for token in tokens], most)


def _listed(shown: list[str], most: int) -> str:
    return ", ".join(shown[:most]) + (f", … ({len(shown):,} in all)" if len(shown) > most else "")


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def percent(share: float) -> str:
    """Never rounded up to 100%."""
    return f"{math.floor(share * 1000) / 10:g}%"


def parse_word(text: str, alphabet: Sequence[str]) -> Word:
    """Read `0110`, `open close`, `open,close`, `"a b" c` or `1 0^185`. An empty text, or ε, is the empty word."""
    return word_over(tokens_in(text, alphabet), alphabet)


def tokens_in(text: str, alphabet: Sequence[str]) -> Word:
    """As `parse_word`, in a plain tuple. Quotes and ^ are themselves wherever the alphabet allows that."""
    known = set(alphabet)
    if text.startswith(f"{EMPTY} ") and known.issuperset(word := _written_out(text)):
        return word  # the form that means the same over every alphabet
    if text in known:
        return (text,)
    if text.strip() in ("", EMPTY):
        return ()
    if "…" in text and (CUT_SHORT.search(text) or (text.rstrip().endswith("…") and "…" not in "".join(known))):
        raise InputError(f"The word {text[:20]}… was cut short where it was printed. --json gives it whole.")
    readings = [tuple(text), tuple(text.split()), tuple(part.strip() for part in text.split(","))]
    for word in readings:
        if known.issuperset(word):
            return word
    likeliest = readings[0] if all(len(token) == 1 for token in known) else max(readings[1:], key=len)
    if re.search(r'(^|\s)"|\S\^[0-9]', text):
        likeliest = _written_out(text)
        if known.issuperset(likeliest):
            return likeliest
    raise unknown_token(next(token for token in likeliest if token not in known), alphabet)


def _written_out(text: str) -> Word:
    """Tokens with spaces between them. Each may be in quotes, and may have a count after ^."""
    word: list[str] = []
    for piece in re.findall(rf"{QUOTED}(?:\^[0-9]+)?(?!\S)|\S+", text):
        run = RUN.fullmatch(piece)
        assert run
        token, count = run[1], int(run[2] or 1)
        if len(word) + count > LONGEST_RUNS:
            raise InputError(
                f"With {piece[:40]}, the word is longer than {LONGEST_RUNS:,} symbols. Give a shorter one."
            )
        if token not in (EMPTY, '""'):
            word += [_unquoted(token)] * count
    return tuple(word)


def _unquoted(text: str) -> str:
    return json.loads(text) if re.fullmatch(QUOTED, text) else text


def symbols_of(word: Iterable[str], alphabet: Sequence[str]) -> list[int]:
    """The place of each token in the alphabet. A word given as one string is parsed first."""
    index = {token: i for i, token in enumerate(alphabet)}
    try:
        return [index[token] for token in (tokens_in(word, alphabet) if isinstance(word, str) else word)]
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
    """Read `"01"`, `"open,close"`, `"0=4,1=5"`, a list of tokens, or a mapping from tokens to ids.

    In a text, a token may be in double quotes, and must be if it has a comma.
    """
    if isinstance(alphabet, str):
        with explaining_commas(alphabet):
            return _checked(_typed_alphabet(alphabet))
    if isinstance(alphabet, Mapping):
        return _checked(alphabet.items())
    if isinstance(alphabet, Iterable) and not isinstance(alphabet, set | frozenset):
        return _checked((token, i) for i, token in enumerate(alphabet))
    raise InputError('The alphabet lists the tokens in id order, as "01" or ["open", "close"].')


def _checked(pairs: Iterable[tuple[object, object]]) -> dict[str, int]:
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


def _typed_alphabet(text: str) -> list[tuple[str, int]]:
    parts = _parts(text)
    for place, part in enumerate(parts):
        if _unquoted(part) == part and OPEN_CALL.search(part) and re.search(r"[)\]}>]", "".join(parts[place + 1 :])):
            raise InputError(f"A comma in the alphabet stands inside the brackets that {part!r} opens.")
    numbered = [_numbered(part) for part in parts]
    if all(numbered):
        return [(_unquoted(match[1]), int(match[2])) for match in numbered if match]
    if len(parts) > 1 and any(numbered):
        raise InputError(f"The alphabet {text!r} gives ids for some tokens only. Write each as token=id.")
    if len(parts) == 1 and _unquoted(text) == text:
        return [(character, i) for i, character in enumerate(text)]
    if "" in parts:
        raise InputError("The alphabet has a comma with no token beside it.")
    return [(_unquoted(part), i) for i, part in enumerate(parts)]


def _parts(text: str) -> list[str]:
    """What lies between those commas that are not in quotes."""
    return [part.strip() for part in TYPED_TOKEN.findall("," + text)]


def _numbered(part: str) -> re.Match[str] | None:
    return re.fullmatch(r"(.+?)\s*=\s*(\d+)", part)


def gives_ids(alphabet: Alphabet | None) -> bool:
    return all(map(_numbered, _parts(alphabet))) if isinstance(alphabet, str) else isinstance(alphabet, Mapping)


@contextmanager
def explaining_commas(alphabet: object) -> Iterator[None]:
    """An error about an alphabet that was split at commas says so, since they may have been meant as tokens."""
    try:
        yield
    except InputError as error:
        is_new = "alphabet" in str(error).lower() and QUOTE_COMMAS not in str(error)
        if is_new and isinstance(alphabet, str) and len(parts := _parts(alphabet)) > 1 and not gives_ids(alphabet):
            split = _listed([repr(_unquoted(part)) for part in parts], 6)
            error.args = (f"{error} The alphabet was split at its commas, into {split}. {QUOTE_COMMAS}",)
        raise
