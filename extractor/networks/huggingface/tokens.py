"""A folder's alphabet, bos and eos: as the user gave them, or else from the tokenizer, or else from the config."""

from dataclasses import replace
from typing import Any

from extractor.circuit.heads import NEXT_SYMBOL_HEADS
from extractor.errors import InputError
from extractor.networks.calling.outputs import MAX_PREDICTED
from extractor.networks.calling.vocabulary import MAX_SYMBOLS
from extractor.networks.huggingface.classes import Kind
from extractor.networks.huggingface.folder import ModelFolder
from extractor.networks.huggingface.tokenizer import Tokenizer
from extractor.networks.options import ModelOptions
from extractor.networks.special_ids import NO_ID
from extractor.words import gives_ids, show_word, token_ids


def with_tokens(folder: ModelFolder, options: ModelOptions) -> tuple[ModelOptions, list[str]]:
    """With what was assumed. The head has been settled."""
    tokenizer, assumed = folder.tokenizer, []
    if isinstance(tokenizer, InputError):
        if not gives_ids(options.alphabet):
            raise tokenizer
        tokenizer = None
        assumed.append("the tokenizer is passed over, as it cannot be read")
    said: dict[str, Any] = {"bos": options.bos, "eos": options.eos}
    said = {mark: i for mark, i in said.items() if i is not None}
    if tokenizer:
        said = {mark: tokenizer.id_of(i) if isinstance(i, str) else i for mark, i in said.items()}

    if options.alphabet is not None and gives_ids(options.alphabet):
        ids = token_ids(options.alphabet)
    elif tokenizer:
        ids = _by_tokenizer(folder, tokenizer, options, said)
        assumed.append("the tokenizer's tokens" if options.alphabet is None else "the tokenizer's ids")
    else:
        ids = _by_config(folder, options, said)

    for mark in ("bos", "eos"):
        if mark not in said and (mark == "bos" or _has_end(folder, options, tokenizer)):
            said[mark], how = _mark(mark, folder, tokenizer, ids, options.head in NEXT_SYMBOL_HEADS)
            assumed.append(how)
    return replace(options, alphabet=ids, **said), assumed


def _by_tokenizer(
    folder: ModelFolder, tokenizer: Tokenizer, options: ModelOptions, said: dict[str, Any]
) -> dict[str, int]:
    if options.alphabet is not None:
        return {text: tokenizer.id_of(text) for text in token_ids(options.alphabet)}
    # A config's id counts only if someone chose it. A default may well be an ordinary token.
    chosen = folder.marks.keys() - folder.defaults - tokenizer.marks.keys()
    taken = [*said.values(), *(folder.marks[mark] for mark in chosen if said.get(mark, NO_ID) == NO_ID)]
    tokens = {name: i for name, i in tokenizer.ordinary(folder.n_ids).items() if i not in taken}
    _require_few(len(tokens), options, "by their text, as in --alphabet yes,no")
    return tokenizer.as_typed(tokens)


def _by_config(folder: ModelFolder, options: ModelOptions, said: dict[str, Any]) -> dict[str, int]:
    """The tokens have the ids that are not special, unless those are only the defaults of the config's class."""
    # An id that was chosen as bos or eos does not become a token because the user does without it.
    replaced = {mark for mark, i in said.items() if i != NO_ID or mark in folder.defaults}
    own = {mark: i for mark, i in folder.marks.items() if 0 <= i < folder.n_ids and mark not in replaced}
    chosen = [*said.values(), *(i for mark, i in own.items() if mark not in folder.defaults)]
    unchosen = [i for i in range(folder.n_ids) if i not in chosen]
    free = [i for i in unchosen if i not in own.values()]
    if options.alphabet is None:
        ids = free if len(free) > 1 else unchosen
        _require_few(len(ids), options, "with their ids, as in --alphabet a=4,b=5")
        return {str(i): i for i in ids}
    tokens = token_ids(options.alphabet)
    if len(unchosen) < len(tokens):
        return tokens
    # Where some special ids were chosen and the others leave just room for the tokens, those were meant too.
    was_set = any(mark not in folder.defaults for mark in own)
    return dict(zip(tokens, free if was_set and len(free) == len(tokens) else unchosen))


def _require_few(count: int, options: ModelOptions, how: str) -> None:
    most = MAX_PREDICTED - 1 if options.head in ("next", "next-set") else MAX_SYMBOLS
    if not 0 < count <= most:
        raise InputError(f"The model has {count:,} ordinary tokens, and 1 to {most:,} can be read. Name a few {how}.")


def _has_end(folder: ModelFolder, options: ModelOptions, tokenizer: Tokenizer | None) -> bool:
    """Whether an end symbol is predicted, or may have been fed in training."""
    if options.head in NEXT_SYMBOL_HEADS:
        return options.output_ids is None
    if folder.kind is Kind.SEQUENCE_CLASSIFIER and not tokenizer:
        return folder.marks.get("eos") != folder.marks.get("pad")  # the model would take it for padding
    return folder.kind is not Kind.LANGUAGE_MODEL and tokenizer is not None


def _mark(
    mark: str, folder: ModelFolder, tokenizer: Tokenizer | None, ids: dict[str, int], predicts: bool
) -> tuple[int | None, str]:
    """The id of "bos" or "eos" if there is one, and a phrase that says why."""
    found, source = folder.marks.get(mark), "the config"
    if tokenizer:
        added = tokenizer.added.get(mark)
        if added and len(added) > 1:
            raise InputError(
                f"The tokenizer adds the ids {added} as {mark}, and only one can be fed. Choose with --{mark}."
            )
        if added == [] and not predicts:  # a classifier was trained on what its tokenizer gives
            return None, f"no {mark}, as the tokenizer adds none (see --{mark})"
        if added or tokenizer.marks.get(mark, folder.n_ids) < folder.n_ids:
            found, source = added[0] if added else tokenizer.marks[mark], "the tokenizer"
        elif mark in folder.defaults and found not in tokenizer.special:
            found = None
    tokens = {i: token for token, i in ids.items()}
    if found is None:
        why = "none is named"
    elif not 0 <= found < folder.n_ids:
        why = f"{source}'s {found} is not among the model's {folder.n_ids:,} ids"
    elif found in tokens:
        why = f"{source}'s {found} is the token {show_word((tokens[found],))}"
    elif not tokenizer and mark in folder.defaults and any(folder.marks[other] in tokens for other in folder.defaults):
        why = f"{source}'s {found} is only the default of its class"
    else:
        return found, f"{mark} {found}, from {source}"
    return None, f"no {mark} is taken from the folder, as {why} (see --{mark})"
