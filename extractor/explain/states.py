"""What makes a state, and what moves a counter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from extractor.display.tables import Shown
from extractor.errors import InputError
from extractor.explain.activity import visited_states, visiting_words
from extractor.explain.hidden import Hidden
from extractor.explain.interchange import LONGEST_SUFFIX, Trials, draw_trials, has_effect, moving_units
from extractor.labels import show_output
from extractor.machines import CounterMachine, Machine, MealyMachine, ProbabilisticMachine
from extractor.machines.counter_guards import KEEP, show_guard
from extractor.machines.crawl import Crawl, one_by_one
from extractor.words import Word, counted, percent, show_tokens, show_word, symbols_of, word_over

# These bound the time of a search for a shortest word.
MOST_SEARCHED = 2_000_000  # configurations
MOST_PAIRS = 20_000  # of configurations of a machine that is not finite, which may have no end
LISTED_STATES, MOST_UNITS = 12, 5  # in one story, so that it can be read
MOST_PASSED_OVER = 64  # units that turn out to bear on nothing: each takes two runs of the network
ROUTED_WORDS = 8  # test words that go straight to the state
ROUNDING = 1e-9  # values that are this close count as equal


@dataclass(frozen=True, eq=False, repr=False)
class StateStory(Shown):
    """`units` are conditions, such as ("h[3]", ">", 0.0), that hold wherever test words are in this state.

    `held` is the share of trials in which another word, given just those units from a word in this state, goes on
    as from this state. `causes` are few units that do that as well as all do. Both are None if nothing was patched.
    """

    machine: Machine
    state: int
    word: Word
    units: tuple[tuple[str, str, float], ...]
    evidence: str
    held: float | None = None
    causes: tuple[str, ...] | None = None
    test: str = ""

    def suffix(self, other: int | str) -> Word | None:
        """A shortest suffix that gives the two states different outputs, each after its own shortest word."""
        machine = self.machine
        start = tuple(machine.trace(_word_to(machine, q))[-1][1] for q in (self.state, state_number(machine, other)))
        if isinstance(machine, MealyMachine):  # the output on the way in is no part of a state
            start = tuple((state, None) for state, _ in start)
        most = MOST_SEARCHED if machine.is_finite else MOST_PAIRS
        return _shortest(machine, start, lambda pair: machine.output(pair[0]) != machine.output(pair[1]), most)

    def rows(self) -> list[tuple[str, str]]:
        machine = self.machine
        others = {q: self.suffix(q) for q in range(min(machine.n_states, LISTED_STATES)) if q != self.state}
        apart = [f"{machine.sketch(q).lines[0]} by {show_word(word)}" for q, word in others.items() if word is not None]
        conditions = " and ".join(f"{unit} {relation} {bound:.12g}" for unit, relation, bound in self.units)
        return [
            ("state", machine.sketch(self.state).lines[0]),
            ("reached by", f"{show_word(self.word)}, which gives {show_output(machine.run(self.word))}"),
            ("units", f"{conditions}: {self.evidence}" if conditions else self.evidence),
            *([("intervention", self.test)] if self.test else []),
            ("told from", (", ".join(apart) or "no other state") + (", …" if machine.n_states > LISTED_STATES else "")),
        ]


@dataclass(frozen=True, repr=False)
class CounterStory(Shown):
    counter: str
    cells: tuple[str, ...]
    moves: dict[str, tuple[str, ...]]  # for each update, where it happens
    tests: tuple[str, ...]

    def rows(self) -> list[tuple[str, str]]:
        return [
            ("counter", self.counter),
            ("cells", show_tokens(self.cells, 24) or "no single unit follows it"),
            *((update, "; ".join(places)) for update, places in self.moves.items()),
            ("tested by", ", ".join(self.tests) or "nothing"),
        ]


def explain_state(hidden: Hidden | None, machine: Machine, state: int | str, lengths: tuple[int, int]) -> StateStory:
    """`lengths` are the least and the greatest at which the network is believed."""
    number = state_number(machine, state)
    word = _word_to(machine, number)
    if hidden is None:
        return StateStory(machine, number, word, (), "this network has no hidden state that can be followed")
    length = hidden.network.longest_within(max(lengths[1], len(word) + LONGEST_SUFFIX))
    words = visiting_words(machine, length)
    words[:ROUTED_WORDS, : len(word)] = symbols_of(word[:length], machine.alphabet)
    states, vectors = visited_states(machine, words), hidden.along(words)
    known = np.isfinite(vectors).all(-1)
    # The initial vector is often unlike any later one, so it is left out unless nothing else is in this state.
    known[:, 0] &= not word and not (states[:, 1:] == 0).any()
    inside, outside = vectors[known & (states == number)], vectors[known & (states != number)]
    if not len(inside):
        return StateStory(machine, number, word, (), f"no prefix that ends here shows in {hidden.name}")

    can_patch = hidden.cost and not isinstance(machine, ProbabilisticMachine)
    trials = draw_trials(hidden, machine, words, lengths[0], into=number) if can_patch else None
    if trials is None or len(trials) < 2:
        causes, (conditions, left) = None, _conditions(inside, outside, [np.ones(len(hidden.units), dtype=bool)])
    else:
        causes = moving_units(hidden, trials[::2])[0]
        conditions, left = _conditions(inside, outside, [causes, ~causes], partial(has_effect, hidden, trials[::2]))
    units = tuple((hidden.units[unit], relation, bound) for unit, relation, bound in conditions)
    evidence = (
        f"true of all {len(inside):,} test prefixes that end here, and of {left or 'none'} of the {len(outside):,} "
        f"others (in {hidden.name})"
    )
    if not units and left:
        which = "unit" if causes is None else "unit that bears on the output"
        evidence = f"no one {which} tells it apart (in {hidden.name})"
    story = StateStory(machine, number, word, units, evidence)
    if trials is None or causes is None:
        why = "no other word could be given this state" if can_patch else "nothing here can be patched and checked"
        return replace(story, test=f"none, as {why}. So the units may only follow the state" if units else "")
    return _tested(story, hidden, trials[1::2], causes)


def _tested(story: StateStory, hidden: Hidden, trials: Trials, causes: np.ndarray) -> StateStory:
    named = np.isin(hidden.units, [unit for unit, _, _ in story.units])
    held, by_all = trials.accuracy(hidden, named), trials.accuracy(hidden, np.ones_like(named))
    names = tuple(hidden.units[unit] for unit in np.flatnonzero(causes))
    given = [("those units", held)] if named.any() else []
    if causes.any() and (causes != named).any():
        given.append((show_tokens(names), trials.accuracy(hidden, causes)))
    shares = "; ".join(f"with {what}, {percent(share)}" for what, share in [*given, ("all units", by_all)])
    test = f"in {counted(len(trials), 'trial')}, a word was given units from this state, and went on as from here: "
    return replace(story, held=held, causes=names, test=test + shares)


def explain_counter(machine: Machine, name: str | None) -> CounterStory:
    if not isinstance(machine, CounterMachine) or not machine.counters:
        raise InputError(f"This is a {machine.summary()}, which has no named counter.")
    name = name or machine.counters[0]
    if name not in machine.counters:
        raise InputError(f"There is no counter {name!r}. There are: {', '.join(machine.counters)}.")
    place = machine.counters.index(name)
    moves: dict[str, list[str]] = {}
    for state, row in zip(machine.states, machine.edges):
        for token, edge in ((token, edge) for token, edges in zip(machine.alphabet, row) for edge in edges):
            if edge.updates[place] != KEEP:
                guard = f" if {show_guard(edge.guard, machine.counters)}" if edge.guard else ""
                moves.setdefault(edge.updates[place].show(name), []).append(f"{show_word((token,))} in {state}{guard}")
    tests = tuple(test.show(machine.counters) for test in machine.tests if test.weights[place])
    return CounterStory(name, machine.cells[name], {update: tuple(places) for update, places in moves.items()}, tests)


def state_number(machine: Machine, state: int | str) -> int:
    """From its number, or its name in the picture."""
    machine.sketch(0)  # this raises for a machine whose states are not listed
    names, text = getattr(machine, "states", ()), str(state).removeprefix("s")
    if state in names:
        return list(names).index(state)
    if not (text.isascii() and text.isdigit() and int(text) < machine.n_states):
        raise InputError(f"There is no state {state!r}. They are numbered from 0 to {machine.n_states - 1:,}.")
    return int(text)


def _word_to(machine: Machine, state: int) -> Word:
    word = _shortest(machine, (machine.start,), lambda configs: machine.state_of(configs[0]) == state, MOST_SEARCHED)
    if word is None:
        raise InputError(f"No word was found that reaches the state {machine.sketch(state).lines[0]}.")
    return word


def _shortest(machine: Machine, start: tuple[Any, ...], wanted: Callable[[Any], bool], most: int) -> Word | None:
    """The first word that takes these configurations, side by side, to ones that are wanted."""
    search = Crawl([start], one_by_one(lambda configs: zip(*machine.successors(configs))), most)
    found = next((number for level in search.levels() for number in level if wanted(search.nodes[number])), None)
    return None if found is None else word_over((machine.alphabet[s] for s in search.path_to(found)), machine.alphabet)


def _conditions(
    inside: np.ndarray, outside: np.ndarray, tiers: list[np.ndarray], is_real: Callable[[int], bool] = lambda unit: True
) -> tuple[list[tuple[int, str, float]], int]:
    """Greedily, the bounds that hold inside and rule out the most outside; and how many are left.

    Each tier is a mask of the units, and is used up before the next. A unit that is not real is passed over.
    """
    found: list[tuple[int, str, float]] = []
    tiers, passed_over = [tier.copy() for tier in tiers], 0
    while tiers and len(outside) and len(found) < MOST_UNITS and passed_over < MOST_PASSED_OVER:
        ruled_out = np.stack([outside < inside.min(0) - ROUNDING, outside > inside.max(0) + ROUNDING], 1) & tiers[0]
        side, unit = np.unravel_index(ruled_out.sum(0).argmax(), ruled_out.shape[1:])
        gone = ruled_out[:, side, unit]
        if not gone.any():
            tiers.pop(0)
        elif not is_real(int(unit)):
            tiers[0][unit], passed_over = False, passed_over + 1
        else:
            if side:
                relation, low, high = "<", inside[:, unit].max(), outside[gone, unit].min()
            else:
                relation, low, high = ">", outside[gone, unit].max(), inside[:, unit].min()
            rounded = (round(float(low + high) / 2, digits) + 0.0 for digits in range(12))
            found.append((int(unit), relation, next(bound for bound in rounded if low < bound < high)))
            outside = outside[~gone]
    return found, len(outside)
