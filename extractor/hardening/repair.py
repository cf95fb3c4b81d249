"""Retrains a copy of a network until, as it is written, it is proved to be the machine that it had learned."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from extractor.certifying.searching.prover import Proof, Prover, claim_within_reach
from extractor.hardening.settling import Course, Settler
from extractor.machines import FiniteMachine
from extractor.networks.copying import private_copy
from extractor.networks.network import Network
from extractor.querying.evidence import confirmed_faults
from extractor.querying.task import Task
from extractor.words import counted, show_word

# Chosen by trial. The first course moves the weights least. With each goes the share of its work that the prover gets.
GENTLE = Course(steps=300, rate=0.004, unrolled=3, separation=1, state_noise=0.05, unit_noise=0, letting_go=1)
FIRM = Course(steps=400, rate=0.02, unrolled=2, separation=2, state_noise=0.1, unit_noise=0.1, letting_go=3)
HARSH = Course(steps=800, rate=0.04, unrolled=2, separation=2.5, state_noise=0.1, unit_noise=0.5, letting_go=3)
LONG = replace(FIRM, steps=1500)
COURSES = ((GENTLE, 0.05), (FIRM, 0.02), (FIRM, 0.02), (FIRM, 0.05), (HARSH, 0.05), (LONG, 0.2), (LONG, 0.5))
UNTRAINED_SHARE = 0.05


@dataclass(frozen=True)
class Movement:
    """How far a repair moved the weights."""

    steps: int  # of training
    distance: float  # the norm of the change, as a share of the norm of the weights
    largest: float  # the change of a single weight

    def __str__(self) -> str:
        if not self.steps:
            return "not at all, as the network is proved as it is"
        return (
            f"by {self.distance:.0%} of their norm, and none by more than {self.largest:.2g}, "
            f"in {counted(self.steps, 'step')} of training"
        )

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Repair:
    network: Network
    proof: Proof
    movement: Movement


def repair(task: Task, machine: FiniteMachine) -> Repair | str:
    """Or why the last copy was not proved. Only the machine teaches it."""
    network = _copy(task.network, {})
    outcome = _prove(task, network, machine, UNTRAINED_SHARE)
    if isinstance(outcome, Proof):
        return Repair(network, outcome, Movement(0, 0, 0))
    if not network.n_weights:
        return f"It has no parameters to train. {outcome}"
    if network.has_complex_weights:
        return f"Complex weights cannot be trained here. {outcome}"
    settler = Settler(task, claim_within_reach(task, network, machine), int(task.rng("repair").integers(2**62)))
    for course, share in COURSES:
        settler.train(course)
        if not all(weight.isfinite().all() for weight in settler.weights.values()):
            return "The training diverged."
        network = _copy(task.network, settler.weights)
        outcome = _prove(task, network, machine, share)
        if isinstance(outcome, Proof):
            return Repair(network, outcome, _movement(task.network, network, settler.steps))
    return f"After {counted(settler.steps, 'step')} of training: {outcome}"


def _copy(network: Network, weights: dict[str, torch.Tensor]) -> Network:
    """It is traced afresh, so that the proof is about the very weights that the user gets."""
    module = private_copy(network.module)
    for name, weight in module.named_parameters():
        weight.detach().copy_(weights.get(name, weight).detach())
    copy = network.with_module(module)
    copy.options = replace(copy.options, key=None)  # its weights are saved on their own
    return copy


def _prove(task: Task, network: Network, machine: FiniteMachine, share: float) -> Proof | str:
    prover, why = Prover(task, network, machine), "Rounding decides some of its outputs."
    for outcome in prover.tries(share, hunting=False):
        if isinstance(outcome, Proof):
            return outcome
        why = outcome.why
    faults = confirmed_faults(replace(task, network=network), machine, prover.suspects)
    return f"It is wrong on {show_word(task.tokens(faults[0]))}." if faults else why


def _movement(old: Network, new: Network, steps: int) -> Movement:
    before, after = (torch.cat([w.detach().double().ravel() for w in n.module.parameters()]) for n in (old, new))
    return Movement(steps, float((after - before).norm() / before.norm()), float((after - before).abs().max()))
