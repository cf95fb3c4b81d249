"""The names that a user gives to states, in pictures and tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from extractor.errors import InputError
from extractor.machines.crawl import Crawl
from extractor.words import counted, show_tokens, show_word, word_over

Names = str | Sequence[str] | Mapping[Any, str] | None
SHORTEST = "shortest"
# In edges, and in configurations. A state that lies beyond them keeps its own name.
MOST_SEARCHED, MOST_CONFIGS = 500_000, 5000
LONGEST_WORD = 12  # tokens. A longer one is written by runs
USAGE = (
    f"Give a name for each state, as even,odd; or for some, as s0=even; or {SHORTEST}, for the words that reach them."
)


def given_names(names: Any, own: Mapping[int, str]) -> dict[int, str]:
    """From a list, a mapping from states' numbers or own names, or either of those as it is typed in a command."""
    if isinstance(names, str):
        parts = [part.strip() for part in names.split(",")]
        pairs = [part.partition("=") for part in parts]
        is_mapping = all(mark for _, mark, _ in pairs)
        names = {state.strip(): name.strip() for state, _, name in pairs} if is_mapping else parts
    if isinstance(names, Mapping):
        numbers = {str(q): q for q in own} | {name: q for q, name in own.items()}
        chosen = {}
        for state, name in names.items():
            number = state if state in own else numbers.get(state)
            if number is None:
                raise InputError(f"There is no state {state!r} to name. They are {show_tokens(own.values())}.")
            chosen[number] = str(name)
    elif isinstance(names, Iterable) and not isinstance(names, set | frozenset):
        listed = [str(name) for name in names]
        if len(listed) != len(own):
            raise InputError(
                f"The machine has {counted(len(own), 'state')}, and got {counted(len(listed), 'name')}. {USAGE}"
            )
        chosen = dict(zip(own, listed))
    else:
        raise InputError(f"{names!r:.40} does not name states. {USAGE}")
    for name, count in Counter({**own, **chosen}.values()).items():
        if count > 1 or not name.strip():
            raise InputError(f"Each state needs a name of its own, and {counted(count, 'state')} would have {name!r}.")
    return chosen


def shortest_words(
    start: Any,
    successors: Callable[[Sequence[Any]], list[list[Any]]],
    state_of: Callable[[Any], int],
    alphabet: Sequence[str],
    n_states: int,
) -> Callable[[int], str | None]:
    """Gives the first shortest word that reaches a state."""
    search = Crawl([start], successors, min(MOST_SEARCHED // max(len(alphabet), 1), MOST_CONFIGS))
    found: dict[int, int] = {}
    for number, _ in enumerate(search.rows()):
        found.setdefault(state_of(search.nodes[number]), number)
        if len(found) == n_states:
            break

    @cache
    def word(state: int) -> str | None:
        if state not in found:
            return None
        return show_word(word_over((alphabet[a] for a in search.path_to(found[state])), alphabet), LONGEST_WORD)

    return word
