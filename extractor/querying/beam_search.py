"""A beam search for counterexamples: words on which the network leaves a machine.

It keeps the words whose output is closest to flipping, and before them any that reach a hidden state that
it has not seen. So it also walks down chains that random words would never enter.
"""

import numpy as np

from extractor.circuit import NUMPY, Head
from extractor.machines import Machine
from extractor.querying.evidence import coded
from extractor.querying.rare_words import rank_in_group
from extractor.querying.task import Task
from extractor.words import Symbols

# These were chosen by trial.
SUCCESSORS_PER_STEP, LEAST_WIDTH = 192, 8  # the beam has as many words as have that many successors
ENOUGH_COUNTEREXAMPLES = 32
GRID_EDGE, GRID_STEP = 3, 0.5  # two hidden states count as one if they round to one point of this grid


def beam_counterexamples(task: Task, machine: Machine, length: int) -> list[Symbols]:
    """Words up to `length` on which the two differ, the shortest first."""
    if (machine, length) not in task.beam_results:
        task.beam_results[machine, length] = _search(task, machine, length)
    return task.beam_results[machine, length]


def _search(task: Task, machine: Machine, length: int) -> list[Symbols]:
    oracle, runner, n_tokens, head = task.oracle, task.oracle.runner, task.n_tokens, task.head
    width = max(SUCCESSORS_PER_STEP // n_tokens, LEAST_WIDTH)
    table = _NumberedConfigs(machine, head)
    words, configs = np.zeros((1, 0), dtype=np.int64), np.zeros(1, dtype=np.int64)
    states = runner.start() if runner else np.empty(0)
    hasher = task.rng("hunt").integers(2**20, size=states.shape[-1]) * 1.0
    kept = np.zeros(1, dtype=np.int64)  # the rows of `states` that are in the beam
    seen: set[complex] = set()
    found: list[Symbols] = []
    while words.shape[1] < length and len(found) < ENOUGH_COUNTEREXAMPLES and len(configs):
        task.budget.tick(f"searching the network for faults, at length {words.shape[1] + 1}")
        symbols = np.arange(len(words) * n_tokens) % n_tokens
        words = np.concatenate([words.repeat(n_tokens, 0), symbols[:, None]], 1)
        usable = np.ones(len(words), dtype=bool)
        if head.predicts:
            usable = (table.codes[configs][:, None] & oracle.framing.token_bits > 0).ravel()
        configs = table.successors(configs)
        if runner:
            xp = runner.xp
            states = runner.step(xp.rows(states, xp.indices(kept.repeat(n_tokens))), xp.indices(symbols))
            regions = np.rint(xp.to_numpy(states).clip(-GRID_EDGE, GRID_EDGE) / GRID_STEP) @ hasher
            scores = xp.to_numpy(runner.scores(states))
        else:
            scores, regions = oracle.last_scores(words), np.zeros(len(words))
        expected = table.codes[configs]
        with np.errstate(invalid="ignore"):
            margins = head.margins(NUMPY, scores, expected)
        if words.shape[1] >= task.min_length:
            wrong = usable & (oracle.codes_of(scores) != expected) & ~np.isnan(margins)
            found += map(tuple, words[wrong].tolist())
            usable &= ~wrong
        nearest = margins.argsort(kind="stable")
        kept = _kept(nearest[usable[nearest]], configs, regions, seen, width)
        words, configs = words[kept], configs[kept]
    return found


def _kept(nearest: np.ndarray, configs: np.ndarray, regions: np.ndarray, seen: set[complex], width: int) -> np.ndarray:
    """The next beam. The machine's configurations take turns, and new hidden states get up to half of it first."""
    own = configs[nearest]
    keys = (own + 1j * regions[nearest]).tolist()  # a pair is quickest to hash as one complex number
    firsts = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1)))
    ranked = (rank_in_group(own) * len(configs) + nearest).argsort()
    if unseen := firsts.keys() - seen:
        seen |= unseen
        is_new = np.zeros(len(keys), dtype=bool)
        is_new[[firsts[key] for key in unseen]] = True
        is_new = is_new[ranked]
        favoured = is_new & (is_new.cumsum() <= width // 2)
        ranked = np.concatenate([ranked[favoured], ranked[~favoured]])
    return nearest[ranked[:width]]


class _NumberedConfigs:
    """A machine's configurations, numbered as they are met."""

    def __init__(self, machine: Machine, head: Head) -> None:
        self.machine, self.head = machine, head
        self.numbers = {machine.start: 0}
        self.codes = np.array(coded(head, [machine.output(machine.start)]))
        self.rows = np.full((1, len(machine.alphabet)), -1)  # the successors of each, or -1 until they are asked for

    def successors(self, numbers: np.ndarray) -> np.ndarray:
        if unknown := list(dict.fromkeys(numbers[self.rows[numbers, 0] < 0].tolist())):
            configs = list(self.numbers)
            rows = self.machine.successors([configs[number] for number in unknown])
            self.rows[unknown] = [[self.numbers.setdefault(c, len(self.numbers)) for c in row] for row in rows]
            if new := list(self.numbers)[len(configs) :]:
                self.codes = np.concatenate([self.codes, coded(self.head, self.machine.outputs(new))])
                self.rows = np.pad(self.rows, ((0, len(new)), (0, 0)), constant_values=-1)
        return self.rows[numbers].ravel()
