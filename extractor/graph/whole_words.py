"""Runs a circuit on whole words, with the memory that a step alone does not have: for attention, for
reading backwards, or for a stack."""

import torch
from torch import Tensor

from extractor.circuit import Evaluator, Role
from extractor.graph.neural_stack import stack_step


def read_words(evaluator: Evaluator, words: Tensor, scale: float = 1) -> Tensor:
    """(batch, length) symbols give the output after the last."""
    circuit = evaluator.circuit
    history = states_along(evaluator, words)
    states = history[-1]
    if circuit.having("reverse"):
        backward = torch.from_numpy(circuit.units_of(circuit.slots_beneath(circuit.having("reverse"))))
        states = torch.where(backward.to(states.device), states_along(evaluator, words.flip(1))[-1], states)
    if circuit.having("attend") and words.shape[1]:
        return _attended(evaluator, states, torch.stack(history[1:], 1), scale)
    return evaluator.read(states)


def states_along(evaluator: Evaluator, words: Tensor) -> list[Tensor]:
    circuit, memory = evaluator.circuit, None
    history = [evaluator.initial().expand(len(words), -1)]
    for symbols in words.T:
        states = evaluator.step(history[-1], symbols)
        if circuit.slots_with(Role.STACK_TOP):
            read, command = map(circuit.span_of, (Role.STACK_TOP, Role.STACK_COMMAND))
            orders, states = states[:, command], states.clone()
            states[:, read], memory = stack_step(memory, orders[:, :-2], orders[:, -2], orders[:, -1])
        history.append(states)
    return history


def _attended(evaluator: Evaluator, final: Tensor, history: Tensor, scale: float) -> Tensor:
    circuit, memories = evaluator.circuit, tuple(evaluator.circuit.having("memory"))
    remembered = evaluator.values(memories, history)
    given = {index: remembered[index] for index in memories}
    for index in circuit.having("attend"):
        terms, *shares = circuit.nodes[index].args
        scores = [circuit.nodes[node].args[0] for node in shares]
        values = evaluator.values((terms, *scores), final[:, None], given=given)
        weighted = evaluator.spread(values[terms], history.shape[:2])
        for node, score in zip(shares, scores):
            gain = scale if circuit.nodes[node].saturated else 1
            weighted = weighted * torch.softmax(gain * evaluator.spread(values[score], history.shape[:2]), 1)
        given[index] = weighted.sum(1, keepdim=True)
    return evaluator.values((circuit.output,), final[:, None], given=given)[circuit.output][:, 0]
