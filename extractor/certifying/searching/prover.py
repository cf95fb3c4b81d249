"""Tries for a certificate on ever finer covers, and says what stands in the way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from extractor.certifying.checking.certificate import Certificate, reading_of
from extractor.certifying.checking.checker import batch_size, check, images_of
from extractor.certifying.checking.claim import Claim, claim_of
from extractor.certifying.checking.sets import Sets
from extractor.certifying.searching.closing import Closing, Failure
from extractor.certifying.searching.cover import GROWTH, Cover
from extractor.errors import CertificateError, TooLarge
from extractor.machines import FiniteMachine
from extractor.networks.network import Network
from extractor.querying.pumping import Lasso
from extractor.querying.task import Task
from extractor.verifying.verdict import Verdict
from extractor.words import Symbols, counted, show_word

# These bound time and memory: the points of a cover, and the steps of all tries, times the work of a point.
MOST_PROVING, MOST_HUNTING, MOST_STEPPING = 8e6, 3e7, 2.5e8
OVERHEAD, WIDE = 500, 100  # the work goes with the units squared, and with their cube once they are so many
MOST_ROUNDS, LEAST_ROUNDS, WORK_OF_A_ROUND = 2000, 100, 30_000  # in which the sets of one try may grow
RETRY_GROWTH = 1.7  # of the cover, between two tries


@dataclass(frozen=True)
class Proof:
    certificate: Certificate
    verdict: Verdict  # the checker's


@dataclass(frozen=True)
class Obstacle:
    why: str
    lasso: Lasso | None = None  # the cycle that is to blame, and a word that leads to it
    kept: float = 0  # the most of a displacement that one turn of it keeps


def claim_within_reach(task: Task, network: Network, machine: FiniteMachine) -> Claim:
    """It takes a set for each state at the least, and for each length that is too short to count."""
    if machine.n_states * max(task.min_length, 1) * _work_of_a_point(network) > MOST_HUNTING:
        units, states = counted(len(network.graph.circuit.units), "unit"), counted(machine.n_states, "state")
        raise TooLarge(f"A proof for {units}, {states} and {counted(task.n_tokens, 'token')} would be too large.")
    return claim_of(machine, network.framing, task.min_length)


def _work_of_a_point(network: Network) -> int:
    units = len(network.graph.circuit.units)
    return len(network.alphabet) * (units**2 * max(units, WIDE) // WIDE + OVERHEAD)


class Prover:
    """It raises UnsupportedModel or TooLarge where it cannot begin."""

    def __init__(self, task: Task, network: Network, machine: FiniteMachine) -> None:
        self.task, self.network, self.machine = task, network, machine
        self.images, self.claim = images_of(network), claim_within_reach(task, network, machine)
        self.work_left = MOST_STEPPING
        task.budget.tick("looking for a proof")
        graph = network.graph.on(self.images.xp.device)
        self.cover = Cover(graph, self.claim, self._points(MOST_HUNTING), batch_size(self.images))

    @property
    def suspects(self) -> list[Symbols]:
        """Words on which the graph of the network is wrong. With any, there is no proof."""
        return self.cover.suspects

    def tries(self, share: float = 1, hunting: bool = True) -> Iterator[Proof | Obstacle]:
        """Until there are suspects, or this share of the work is done. With `hunting`, more is spent on faults."""
        cover, tried, growing = self.cover, 0, True
        while not self.suspects:
            proving = not tried or (self.work_left > 0 and len(cover) <= self._points(share * MOST_PROVING))
            self.task.budget.tick(f"looking for a {'proof' if proving else 'fault'} among {len(cover):,} hidden states")
            if proving and (len(cover) >= RETRY_GROWTH * tried or not growing):
                tried = len(cover)
                yield from self._try(max(int(share * MOST_ROUNDS), LEAST_ROUNDS))
            if not growing or len(cover) >= self._points(MOST_HUNTING if hunting else share * MOST_PROVING / GROWTH):
                return
            growing = cover.grow()

    def _points(self, work: float) -> int:
        return min(math.ceil(work / _work_of_a_point(self.network)), self.task.budget.max_states)

    def _try(self, rounds: int) -> Iterator[Proof | Obstacle]:
        """A long try also says early on what is holding it up, since that may lead to a fault."""
        closing, outcome = Closing(self.cover, self.images, batch_size(self.images)), None
        for done in range(rounds):
            if done == LEAST_ROUNDS:
                yield self._obstacle(closing.unfinished())
            outcome = closing.advance()
            self.work_left -= WORK_OF_A_ROUND + closing.stepped * _work_of_a_point(self.network)
            if outcome is not None or self.work_left < 0:
                break
        yield self._checked(outcome) if isinstance(outcome, Sets) else self._obstacle(outcome or closing.unfinished())

    def _checked(self, sets: Sets) -> Proof | Obstacle:
        certificate = Certificate(self.machine, self.task.min_length, reading_of(self.network), sets)
        try:
            return Proof(certificate, check(certificate, self.network))
        except CertificateError as error:
            return Obstacle(f"The sets closed too narrowly for the checker: {error.args[0]}.")

    def _obstacle(self, failure: Failure) -> Obstacle:
        cover, n_tokens = self.cover, self.task.n_tokens
        how = (
            f"grew until the output of {self._state(failure.point)} was in doubt"
            if failure.in_doubt
            else "kept growing"
        )
        why = f"{counted(len(cover), 'set')} of hidden states {how}"
        if not failure.cycle:
            return Obstacle(f"{why}, near the one after {show_word(self.task.tokens(cover.word_to(failure.point)))}.")
        point, cycle = failure.cycle[0] // n_tokens, tuple(edge % n_tokens for edge in failure.cycle)
        turn = self.cover.jacobians[failure.cycle[0]].double()
        for edge in failure.cycle[1:]:
            turn = (turn @ cover.jacobians[edge].double()).clamp(-1e100, 1e100)
        kept = float(torch.linalg.eigvals(turn.cpu()).abs().max())
        pace = "does not contract" if kept > 1 - 1e-6 else "contracts too little for sets of their size"
        factor = f"{kept:.6f}" if 0.99 < kept < 1.01 else f"{kept:.2g}"
        why += (
            f". They grew on the cycle {show_word(self.task.tokens(cycle))} from {self._state(point)}, which {pace}: "
            f"a turn multiplies a displacement by up to {factor}."
        )
        return Obstacle(why, (cover.word_to(point), cycle), kept)

    def _state(self, point: int) -> str:
        return "state " + self.machine.show_config(int(self.claim.states[int(self.cover.stage[point])]))
