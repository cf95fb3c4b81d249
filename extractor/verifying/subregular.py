"""Places a DFA in the subregular hierarchy."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.display.tables import Shown
from extractor.errors import InputError, TooLarge
from extractor.files import PathLike
from extractor.machines import FiniteMachine
from extractor.machines.crawl import Crawl, one_by_one
from extractor.targets.resolve import target
from extractor.words import Alphabet, Symbols, Word, show_tokens, show_word, show_words

BEGINNING, ENDING = "⋊", "⋉"
Element = tuple[np.ndarray, Callable[[], Symbols]]  # a map of the states, and what finds a shortest word for it
# These bound time and memory.
MOST_PAIRED_STATES = 3000  # locality is decided on a table of all pairs
MOST_SEMIGROUP_BYTES, BYTES_PER_ELEMENT = 2**28, 400  # the second is what Python needs beside an element's own
MOST_FACTORS = 50_000  # looked at, in listing the forbidden ones
FIRST_ELEMENTS = 200  # of the semigroup, which show most cycles before the slower tests begin
LISTED = 40  # tokens or n-grams in a report


@dataclass(frozen=True, repr=False)
class Classification(Shown):
    """`name` is the first class that holds the language: "finite", "strictly local", "tier-based strictly local",
    "locally testable", "star-free" or "regular". In `forbidden`, ⋊ and ⋉ are the two ends of the word."""

    name: str
    evidence: str
    k: int | None = None
    forbidden: tuple[Word, ...] | None = None  # the minimal n-grams; None if there are too many to list
    tier: tuple[str, ...] | None = None

    def rows(self) -> list[tuple[str, str]]:
        name = self.name.replace("strictly local", f"strictly {self.k}-local")
        rows = [("class", "only regular" if name == "regular" else name), ("why", self.evidence)]
        if self.tier:
            rows.append(("tier", show_tokens(self.tier, LISTED)))
        if self.k and self.name != "finite":
            listed = "too many to list" if self.forbidden is None else show_words(self.forbidden, LISTED)
            rows.append(("forbidden", listed or "nothing"))
        return rows

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def classify(
    language: Any, alphabet: Alphabet | None = None, *, symbols: PathLike | None = None, timeout: float | None = None
) -> Classification:
    """Place a DFA, a result or a target in the subregular hierarchy."""
    with running(Budget(timeout=timeout)) as budget:
        dfa = target(getattr(language, "language", language), alphabet, symbols)
        if not isinstance(dfa, FiniteMachine) or not dfa.is_acceptor:
            raise InputError(f"Only a DFA can be classified, and this is a {dfa.summary()}.")
        return classify_dfa(dfa, budget)


def classify_dfa(machine: FiniteMachine, budget: Budget) -> Classification:
    dfa = machine.minimized(budget)
    longest = _longest_word(dfa)
    if longest is not None:
        k = _locality(dfa, budget) if dfa.n_states <= MOST_PAIRED_STATES else None
        why = f"Its longest word has length {longest}." if longest >= 0 else "It has no word at all."
        return Classification("finite", why, k, _forbidden(dfa) if k else None)
    if counting := _counting(dfa, islice(_semigroup(dfa, budget), FIRST_ELEMENTS)):
        return counting
    if k := _locality(dfa, budget):
        return Classification(
            "strictly local", f"Windows of {k} decide it, and no shorter ones do.", k, _forbidden(dfa)
        )
    on_tier = (dfa.transitions != np.arange(dfa.n_states)[:, None]).any(0)
    tier = tuple(token for token, kept in zip(dfa.alphabet, on_tier) if kept)
    projected = FiniteMachine(tier, dfa.transitions[:, on_tier], dfa.codes, dfa.labels.__getitem__)
    if not on_tier.all() and (k := _locality(projected, budget)):
        why = f"The other tokens never matter, and once they are struck out, windows of {k} decide it."
        return Classification("tier-based strictly local", why, k, _forbidden(projected), tier)
    if counting := _counting(dfa, _semigroup(dfa, budget)):
        return counting
    if _locally_testable(np.stack([element for element, _ in _semigroup(dfa, budget)]), budget):
        return Classification("locally testable", "The set of a word's n-grams decides it, and no forbidden list does.")
    return Classification("star-free", "It counts nothing in a cycle, but the order or number of n-grams matters.")


def _live(dfa: FiniteMachine) -> np.ndarray:
    """A minimal DFA has at most one state from which nothing is accepted."""
    return np.array([q not in dfa.sinks or bool(dfa.output(q)) for q in range(dfa.n_states)])


def _longest_word(dfa: FiniteMachine) -> int | None:
    """None if words of any length are accepted, and −1 if none is."""
    import networkx as nx

    live = _live(dfa)
    if not live.any():
        return -1
    if live.all():
        return None if dfa.alphabet else 0
    graph = nx.DiGraph((q, to) for q, row in enumerate(dfa.transitions.tolist()) for to in row if live[to])
    return nx.dag_longest_path_length(graph) if nx.is_directed_acyclic_graph(graph) else None


def _locality(dfa: FiniteMachine, budget: Budget) -> int | None:
    """The least k such that any k − 1 symbols leave at most one live state, if there is one."""
    if dfa.n_states > MOST_PAIRED_STATES:
        raise TooLarge(
            f"This DFA has {dfa.n_states:,} states, and one of over {MOST_PAIRED_STATES:,} is not classified."
        )
    live = _live(dfa)
    apart = np.outer(live, live) & ~np.eye(len(live), dtype=bool)
    (p, q), k = np.nonzero(np.triu(apart)), 1
    while len(p):
        budget.tick(f"testing for strictly {k + 1}-local")
        stays = np.zeros(len(p), dtype=bool)
        for column in dfa.transitions.T:
            stays |= apart[column[p], column[q]]
        if stays.all():
            return None
        apart[p[~stays], q[~stays]] = apart[q[~stays], p[~stays]] = False
        p, q, k = p[stays], q[stays], k + 1
    return k


def _forbidden(dfa: FiniteMachine) -> tuple[Word, ...] | None:
    """An n-gram is followed with the states that it can lead to, and those that it can without its first symbol."""
    live, rows = frozenset(np.flatnonzero(_live(dfa)).tolist()), dfa.transitions.tolist()
    found: list[Word] = []
    waiting: list[tuple[Word, frozenset[int], frozenset[int] | None]] = [((), live, None)]
    if len(live) > 1:
        waiting.append(((BEGINNING,), frozenset({0}), live))
    for gram, states, wider in waiting:
        for symbol, token in enumerate(dfa.alphabet):
            after = live & {rows[q][symbol] for q in states}
            rest = live if wider is None else live & {rows[q][symbol] for q in wider}
            if not after and (rest or not gram):
                found.append((*gram, token))
            elif after != rest:
                waiting.append(((*gram, token), after, rest))
        if not any(map(dfa.output, states)) and (wider is None or any(map(dfa.output, wider))):
            found.append((*gram, ENDING))
        if len(waiting) > MOST_FACTORS:
            return None
    return tuple(sorted(found, key=len))


def _semigroup(dfa: FiniteMachine, budget: Budget) -> Iterator[Element]:
    """What each non-empty word does to the states, with a shortest word for each."""
    columns = dfa.transitions.T.astype(np.min_scalar_type(dfa.n_states))

    def extended(element: bytes) -> Iterator[bytes]:
        states = np.frombuffer(element, columns.dtype) if element else np.arange(dfa.n_states)
        return (following.tobytes() for following in columns[:, states])

    # The empty word is not the identity map here, which counts only if some other word gives it.
    search = Crawl([b""], one_by_one(extended), MOST_SEMIGROUP_BYTES // (columns[:1].nbytes + BYTES_PER_ELEMENT))
    for level in islice(search.levels(), 1, None):
        for number in level:
            budget.tick(f"listing what words do to the states: {number:,} maps")
            yield np.frombuffer(search.nodes[number], columns.dtype), partial(search.path_to, number)
        if not search.complete:
            break
    if not search.complete:
        ways = len(search.nodes)
        raise TooLarge(f"This DFA's words act on its states in over {ways:,} ways: too many to classify it.")


def _counting(dfa: FiniteMachine, elements: Iterator[Element]) -> Classification | None:
    for element, symbols in elements:
        power = element
        for _ in range(dfa.n_states.bit_length()):
            power = power[power]
        if (element[power] != power).any():
            word = [dfa.alphabet[s] for s in symbols()]
            why = f"Repeating {show_word(word)} goes round a cycle of states, which no star-free language allows."
            return Classification("regular", why)
    return None


def _locally_testable(semigroup: np.ndarray, budget: Budget) -> bool:
    """Whether eSe is idempotent and commutative for each idempotent e. Those with one image are all alike."""
    idempotents = semigroup[(np.take_along_axis(semigroup, semigroup.astype(np.intp), 1) == semigroup).all(1)]
    for e in {np.unique(e).tobytes(): e for e in idempotents}.values():
        image = np.unique(e)
        local = np.searchsorted(image, np.unique(e[semigroup[:, image]], axis=0))
        for i, x in enumerate(local):
            budget.tick(f"testing for locally testable: {len(semigroup):,} maps")
            if (x[x] != x).any() or (x[local[:i]] != local[:i, x]).any():
                return False
    return True
