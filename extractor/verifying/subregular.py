"""`classify`, which places a DFA in the subregular hierarchy and gives any finite machine's monoid."""

from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.display.tables import Shown
from extractor.errors import InputError, TooLarge
from extractor.files import PathLike
from extractor.machines import FiniteMachine
from extractor.machines.mealy import MealyMachine
from extractor.targets.resolve import target
from extractor.verifying.monoid import Monoid, describe
from extractor.verifying.semigroup import Semigroup, has_cycle
from extractor.words import Alphabet, Word, show_tokens, show_word, show_words, word_over

BEGINNING, ENDING = "⋊", "⋉"
# These bound time and memory.
MOST_PAIRED_STATES = 3000  # locality is decided on a table of all pairs
# For each stage of describing a monoid. Beside a DFA's class it must not be felt; on its own it may take seconds.
WORK_BESIDE_CLASS, WORK_ALONE = 4 * 10**7, 2 * 10**9
MOST_FACTORS = 50_000  # looked at, in listing the forbidden ones
FIRST_ELEMENTS = 200  # of the semigroup, which show most cycles before the slower tests begin
LISTED = 40  # tokens or n-grams in a report


@dataclass(frozen=True, repr=False)
class Classification(Shown):
    """`name` is the first class that holds the language: "finite", "strictly local", "tier-based strictly local",
    "locally testable", "star-free" or "regular". In `forbidden`, ⋊ and ⋉ are the two ends of the word.

    A Moore or Mealy machine has no language, so its `name` is "moore" or "mealy", and the answer is its `monoid`."""

    name: str
    evidence: str
    k: int | None = None
    forbidden: tuple[Word, ...] | None = None  # the minimal n-grams; None if there are too many to list
    tier: tuple[str, ...] | None = None
    monoid: Monoid | None = None  # the transition monoid of the minimal machine

    def rows(self) -> list[tuple[str, str]]:
        algebra = self.monoid.rows() if self.monoid else []
        if self.name in ("moore", "mealy"):
            return [("machine", self.evidence), *algebra]
        name = self.name.replace("strictly local", f"strictly {self.k}-local")
        rows = [("class", "only regular" if name == "regular" else name), ("why", self.evidence)]
        if self.tier:
            rows.append(("tier", show_tokens(self.tier, LISTED)))
        if self.k and self.name != "finite":
            listed = "too many to list" if self.forbidden is None else show_words(self.forbidden, LISTED)
            rows.append(("forbidden", listed or "nothing"))
        return rows + algebra

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def classify(
    language: Any,
    alphabet: Alphabet | None = None,
    *,
    symbols: PathLike | None = None,
    timeout: float | None = None,
    thorough: bool = False,
    format: str | None = None,
) -> Classification:
    """Place a DFA in the subregular hierarchy, and describe the monoid of a DFA, a Moore or a Mealy machine.

    `language` is a machine, a result or a target. With `thorough`, a DFA's monoid may take seconds, as others do.
    """
    with running(Budget(timeout=timeout)) as budget:
        machine = target(getattr(language, "language", language), alphabet, symbols, format=format)
        if not isinstance(machine, FiniteMachine | MealyMachine):
            raise InputError(
                f"Only a DFA, a Moore machine or a Mealy machine can be classified, and this is a {machine.summary()}."
            )
        minimal = machine.minimized(budget) if isinstance(machine, FiniteMachine) else machine.mealy()
        semigroup = Semigroup(minimal.transitions, budget)
        if isinstance(minimal, FiniteMachine) and minimal.is_acceptor:
            found = _place(minimal, semigroup, budget)
            work = WORK_ALONE if thorough else WORK_BESIDE_CLASS
            # Schützenberger: the star-free languages are those whose monoids are aperiodic.
            monoid = describe(semigroup, minimal.alphabet, work, aperiodic=found.name != "regular")
            return replace(found, monoid=monoid)
        monoid = describe(semigroup, minimal.alphabet, WORK_ALONE)
        return Classification(minimal.kind, f"The minimal one is a {minimal.summary()}.", monoid=monoid)


def classify_dfa(machine: FiniteMachine, budget: Budget) -> Classification:
    """The class alone, with no monoid."""
    dfa = machine.minimized(budget)
    return _place(dfa, Semigroup(dfa.transitions, budget), budget)


def _place(dfa: FiniteMachine, semigroup: Semigroup, budget: Budget) -> Classification:
    longest = _longest_word(dfa)
    if longest is not None:
        k = _locality(dfa, budget) if dfa.n_states <= MOST_PAIRED_STATES else None
        why = f"Its longest word has length {longest}." if longest >= 0 else "It has no word at all."
        return Classification("finite", why, k, _forbidden(dfa) if k else None)
    if counting := _counting(dfa, semigroup, FIRST_ELEMENTS):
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
    if counting := _counting(dfa, semigroup):
        return counting
    if _locally_testable(np.concatenate(list(semigroup.batches())), budget):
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
    return tuple(word_over(gram, dfa.alphabet) for gram in sorted(found, key=len))


def _counting(dfa: FiniteMachine, semigroup: Semigroup, most: int | None = None) -> Classification | None:
    for place, element in enumerate(islice(semigroup, most)):
        if has_cycle(element[None])[0]:
            word = word_over((dfa.alphabet[s] for s in semigroup.word(place)), dfa.alphabet)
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
