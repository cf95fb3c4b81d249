"""What lies behind a comparison. Each part is worked out when it is first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from extractor.budget import Budget
from extractor.display.progress import running
from extractor.machines import ProbabilisticMachine
from extractor.targets.labelled_words import LabelledWords
from extractor.verifying.compare import Pair
from extractor.verifying.parting import Parting, Witness, find_parting
from extractor.verifying.sides import Side
from extractor.verifying.verdict import Names, Verdict

PLACES = "the first", "the second"  # what sides with no name are called
USUAL_LENGTHS, MOST_LENGTH = 32, 512  # at which words are counted


@dataclass(eq=False)
class Contest:
    pair: Pair
    verdict: Verdict  # on the machines
    names: Names  # of the sides as they were given, where `pair.names` are those of their machines
    results: Sequence[Any]  # None for a side that has no network
    of_models: bool  # whether a side was given as a model
    timeout: float | None
    _tested: tuple[Verdict, Parting] | None = None

    @property
    def has_probabilities(self) -> bool:
        machines = [*self.pair.languages, *(result.machine for result in self.results if result is not None)]
        return any(isinstance(machine, ProbabilisticMachine) for machine in machines)

    @cached_property
    def machines(self) -> Parting:
        pair, witness = self.pair, self.verdict.witness
        a, b = (Side(language, pair.alphabet) for language in pair.languages)
        known = [] if witness is None else [witness]
        if any(isinstance(language, LabelledWords | ProbabilisticMachine) for language in pair.languages):
            # Labels cover too few words to count, and probabilities differ on nearly all.
            words = self.verdict.mistakes or known
            return Parting(tuple(Witness(word, (_said(a, word), _said(b, word))) for word in words), {})
        with running(Budget(timeout=self.timeout)) as budget:
            return find_parting(a, b, self._lengths(2 * len(witness or ())), known, pair.seed, budget)

    @property
    def networks(self) -> tuple[Verdict, Parting] | None:
        with running(Budget(timeout=self.timeout)) as budget:
            self.test_networks(budget)
        return self._tested

    def test_networks(self, budget: Budget) -> None:
        if self._tested or self.has_probabilities or all(result is None for result in self.results):
            return
        from extractor.experiments.comparing.networks import compare_networks  # it loads torch

        known = [witness.word for witness in self.machines.witnesses]
        self._tested = compare_networks(self.pair, self.results, self.names, self._lengths(), known, budget)

    def _lengths(self, wanted: int = 0) -> range:
        least = self.pair.min_length
        longest = self.pair.max_length or max(wanted, max(least - 1, 0) + USUAL_LENGTHS)
        return range(least, min(longest, MOST_LENGTH) + 1)


def _said(side: Side, word: tuple[str, ...]) -> Any:
    return side.own.labels[word] if isinstance(side.own, LabelledWords) else side.run(word)
