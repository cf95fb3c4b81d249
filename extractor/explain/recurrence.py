"""How a linear recurrence holds its machine's state, and on which cycle it loses it soonest."""

import html
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from extractor.budget import keep_time
from extractor.circuit import NUMPY, Runner
from extractor.display.tables import as_grid, as_html_grid
from extractor.explain.hidden import GraphState
from extractor.explain.interchange import due_along
from extractor.explain.spectrum import SAME, Spectrum, linear_steps, show_number, spectrum_of, units_of
from extractor.machines import Machine, ProbabilisticMachine
from extractor.networks.network import Network
from extractor.networks.oracles import oracle_for_one_word
from extractor.querying.pumping import LASSO_LENGTH, Lasso, lassos_of
from extractor.words import Word, counted, show_word, word_over

LISTED_MODES, LISTED_TOKENS = 8, 10
# These bound time.
LENGTHS, MOST_CYCLES, LEAST_CYCLES, WORK = (64, 1024), 128, 8, 2e9
LEAST_LOSS = 0.01  # of its margin, for a cycle that never goes wrong to be said to drift


@dataclass(frozen=True)
class Drift:
    """After `stem`, each `cycle` brings the machine back to its state, and the network not quite."""

    stem: Word
    cycle: Word
    fault: Word | None  # the shortest word along it on which the module is wrong
    margins: tuple[float, float]  # of the right output: after one turn, and at the same place in the last
    turns: int
    mode: str  # the units whose drift costs most of that margin
    eigenvalue: complex  # of a whole turn, in the direction in which they drift

    def __str__(self) -> str:
        start = f" after {show_word(self.stem)}" if self.stem else ""
        end = f"The network is wrong at length {len(self.fault):,}" if self.fault else "The network stays right"
        effect = f"multiplies {self.mode} by {show_number(self.eigenvalue)}"
        if abs(self.eigenvalue - 1) < SAME:
            effect = f"adds to {self.mode}, which never fades"
        margins = " to ".join(f"{margin:.3g}".replace("-", "−") for margin in self.margins)
        return (
            f"It drifts fastest on the cycle {show_word(self.cycle)}{start}. A turn {effect}, and in "
            f"{counted(self.turns, 'turn')} the margin goes from {margins}. {end}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class RecurrenceStory(Spectrum):
    drift: Drift | None
    remark: str

    def table(self) -> list[dict[str, Any]]:
        """The first modes. Those that have the same eigenvalues share a row."""
        tokens = list(self.eigenvalues)[:LISTED_TOKENS]
        alike: dict[tuple[str, ...], list[str]] = {}
        for i, mode in enumerate(self.modes):
            alike.setdefault(tuple(show_number(self.eigenvalues[token][i]) for token in tokens), []).append(mode)
        rows = []
        for cells, modes in list(alike.items())[:LISTED_MODES]:
            name = modes[0] if len(modes) == 1 else f"{modes[0]} (and {len(modes) - 1:,} alike)"
            rows.append({"mode in": name, **{f"on {show_word((t,))}": cell for t, cell in zip(tokens, cells)}})
        return rows

    def __repr__(self) -> str:
        return f"{as_grid(self.table())}\n{self.remark}"

    def _repr_html_(self) -> str:
        return f"{as_html_grid(self.table())}<p>{html.escape(self.remark).replace(chr(10), '<br>')}</p>"


def explain_recurrence(network: Network, machine: Machine, min_length: int) -> RecurrenceStory:
    spectrum = spectrum_of(network.graph)
    order = ", the slowest first" if len(spectrum.modes) > 1 else ""
    if 0 < spectrum.n_still < len(spectrum.modes):
        order += f", but last the {spectrum.n_still:,} with 1 on every token"
    remarks = [f"The eigenvalues of each token's transition: {counted(len(spectrum.modes), 'mode')}{order}."]
    if spectrum.spread > SAME:
        remarks.append(
            f"These hold in a run of that token. Other tokens before it change an entry by up to {spectrum.spread:.2g}."
        )
    drift = None
    if network.steps and not isinstance(machine, ProbabilisticMachine):
        drift, tried = _fastest_drift(network, machine, min_length)
        remarks.append(str(drift or f"No drift was seen: {tried}."))
    return RecurrenceStory(spectrum.modes, spectrum.eigenvalues, spectrum.spread, drift, "\n".join(remarks))


def _fastest_drift(network: Network, machine: Machine, min_length: int) -> tuple[Drift | None, str]:
    """The cycle that goes wrong on the shortest word, or else that which loses most of its margin."""
    hidden, head = GraphState(network), network.framing.head
    cycles = [lasso for lasso in lassos_of(machine, LASSO_LENGTH, np.random.default_rng(0)) if _closes(machine, lasso)]
    ranked: list[tuple[float, float, int, int, int]] = []
    for length in map(network.longest_within, LENGTHS):
        cycles = cycles[: int(np.clip(WORK / (hidden.cost * length), LEAST_CYCLES, MOST_CYCLES))]
        if not cycles:
            return None, "no cycle of the machine was found"
        keep_time(f"repeating {counted(len(cycles), 'cycle')} to length {length:,}")
        words = np.array([(stem + cycle * length)[:length] for stem, cycle in cycles])
        with np.errstate(all="ignore"):
            scores, (due, asked) = hidden.runner.along(words, hidden.runner.scores), due_along(hidden, machine, words)
            margins, wrong = head.margins(NUMPY, scores, due), hidden.codes_of(scores) != due
        wrong[:, : max(min_length, 1)] = False
        ranked = []
        for row, (stem, cycle) in enumerate(cycles):
            last = int(wrong[row].argmax()) if wrong[row].any() else length
            first = len(stem) + len(cycle) + (last - len(stem)) % len(cycle)
            if first < last and asked[row, last] and margins[row, first] > 0:  # what is wrong at once does not drift
                loss = 1 - np.nan_to_num(margins[row, last] / margins[row, first])
                if wrong[row, last]:
                    ranked.append((last, 0, row, first, last))
                elif loss > LEAST_LOSS:
                    ranked.append((np.inf, -loss, row, first, last))
        if any(symbols < np.inf for symbols, *_ in ranked):
            break
    if not ranked:
        return None, f"of the machine's cycles, {len(cycles):,} were repeated to length {length:,}"
    _, _, row, first, last = min(ranked)
    (stem, cycle), word = cycles[row], words[row, :last]
    spelt = tuple(network.alphabet[s] for s in word)
    fault = spelt if oracle_for_one_word(network, last).run(spelt) != machine.run(spelt) else None
    mode, eigenvalue = _drifting_mode(hidden.runner, word, first, len(cycle), due[row, last])
    ends = float(margins[row, first]), float(margins[row, last])
    turns = (last - first) // len(cycle)
    shown_stem, shown_cycle = (word_over((network.alphabet[s] for s in part), network.alphabet) for part in cycles[row])
    return Drift(shown_stem, shown_cycle, fault, ends, turns, mode, eigenvalue), ""


def _closes(machine: Machine, lasso: Lasso) -> bool:
    """Whether the cycle comes back to its configuration, and only at its end."""
    stem, cycle = lasso
    first, *others = accumulate(cycle, machine.advance, initial=reduce(machine.advance, stem, machine.start))
    return others[-1] == first and first not in others[:-1]


def _drifting_mode(runner: Runner, word: np.ndarray, first: int, period: int, code: int) -> tuple[str, complex]:
    """The part which, put back as it was after the first turn, gives back most of the margin."""
    states = runner.states_along(word[None])[0]
    parts = linear_steps(runner, states[-1 - period : -1], word[-period:])
    restored = states[-1:].repeat(len(parts), 0)
    for state, part in zip(restored, parts):
        state[part.units] = states[first, part.units]
    margins = runner.framing.head.margins(NUMPY, runner.scores(restored), np.full(len(parts), code))
    part = parts[int(np.nan_to_num(margins, nan=-np.inf).argmax())]
    values, vectors = np.linalg.eig(reduce(lambda before, matrix: matrix @ before, part.matrices))
    moved = np.linalg.lstsq(vectors, (states[-1] - states[first])[part.units], rcond=None)[0]
    value = complex(values[np.abs(moved).argmax()])
    return units_of(runner, part), complex(value.real, abs(value.imag))
