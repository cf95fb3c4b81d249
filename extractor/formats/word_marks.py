"""Words that hold their bos and eos, as they were fed to a model. TAYSIR's files are like that."""

import re
from collections.abc import Mapping, Sequence

from extractor.budget import paced, paced_closely
from extractor.errors import InputError, tolerating
from extractor.words import Word, tokens_in

BOS_NAMES = ("<s>", "<bos>", "<sos>", "<start>", "[cls]", "[bos]", "<|endoftext|>")
EOS_NAMES = ("</s>", "<eos>", "<end>", "[sep]", "[eos]", "<|endoftext|>")


class ModelAlphabet(tuple[str, ...]):
    """A model's tokens. It also knows their ids, and the ids of bos and eos."""

    ids: Mapping[str, int]
    bos: int | None
    eos: int | None


def model_alphabet(ids: Mapping[str, int], bos: int | None, eos: int | None) -> ModelAlphabet:
    alphabet = ModelAlphabet(ids)
    alphabet.ids, alphabet.bos, alphabet.eos = ids, bos, eos
    return alphabet


def pieces(text: str, spaced: bool) -> Word:
    """The tokens of a text that is no word of the alphabet. `spaced`: other words have spaces between tokens."""
    if re.fullmatch(r"\[[\d, ]*\]", text) and "," in text:  # a list of ids, as Python prints it
        return tuple(re.findall(r"\d+", text))
    return tuple(text.split() if spaced else text)


def is_word_of(text: str, alphabet: Sequence[str]) -> bool:
    """With its marks or without."""
    with tolerating(InputError):
        tokens_in(text, alphabet)
        return True
    return without_marks([pieces(text, " " in text)], alphabet) is not None


def without_marks(words: list[Word], alphabet: Sequence[str]) -> list[Word] | None:
    """None unless every word has the model's bos, or every word its eos, and what is left are words.

    Beside marks that are ids, numbers are ids too.
    """
    if not isinstance(alphabet, ModelAlphabet):
        return None
    filled = [word for word in paced(words) if word]  # a blank line is the empty word here too
    has_bos, has_eos = _all_have(filled, 0, alphabet.bos, BOS_NAMES), _all_have(filled, -1, alphabet.eos, EOS_NAMES)
    if not (has_bos or has_eos):
        return None
    inner = [word[has_bos : len(word) - has_eos] for word in paced_closely(words)]
    used = {token for word in paced_closely(inner) for token in word}
    by_id = {str(i): token for token, i in alphabet.ids.items()}
    if filled[0][0 if has_bos else -1].isdecimal() and used <= by_id.keys():
        return [tuple(by_id[token] for token in word) for word in paced_closely(inner)]
    return inner if used <= alphabet.ids.keys() else None


def _all_have(words: list[Word], place: int, mark: int | None, names: Sequence[str]) -> bool:
    if mark is None or not words:
        return False
    return all(word[place] == str(mark) or word[place].lower() in names for word in paced_closely(words))


def marks_hint(words: list[Word], alphabet: Sequence[str]) -> str:
    """For words that are not over the alphabet: what to say if marks may be the cause."""
    if len(words) < 2 or not alphabet or not all(words):
        return ""
    ends = {"bos": {word[0] for word in paced_closely(words)}, "eos": {word[-1] for word in paced_closely(words)}}
    inner = {token for word in paced_closely(words) for token in word[1:-1]}
    marks = {mark: min(tokens) for mark, tokens in ends.items() if len(tokens) == 1}
    marks = {mark: t for mark, t in marks.items() if t.isdecimal() and t not in inner and t not in alphabet}
    if not marks or all(str(getattr(alphabet, mark, None)) == token for mark, token in marks.items()):
        return ""
    has = " and ".join(f"{'begins' if mark == 'bos' else 'ends'} with {token}" for mark, token in marks.items())
    flags = " ".join(f"--{mark} {token}" for mark, token in marks.items())
    return f" Every word {has}. If the model is fed that, extract with {flags}."
