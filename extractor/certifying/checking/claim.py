"""What is to be proved, as a table: the output that is due after each word."""

from dataclasses import dataclass

import numpy as np

from extractor.circuit import Framing
from extractor.errors import InputError
from extractor.labels import allows, show_output
from extractor.machines import FiniteMachine
from extractor.machines.crawl import NOWHERE, Crawl, one_by_one
from extractor.words import show_tokens

ANY_OUTPUT = -1  # the code of a word that is too short to count


@dataclass(frozen=True, eq=False)
class Claim:
    """A stage is a state of the machine, with the length so far while that is below the least. Stage 0 starts."""

    following: np.ndarray  # (stages, tokens), or NOWHERE after a token that a next-symbol machine does not allow
    codes: np.ndarray
    states: np.ndarray


def claim_of(machine: FiniteMachine, framing: Framing, min_length: int) -> Claim:
    head = framing.head
    if machine.alphabet != framing.alphabet:
        raise InputError(
            f"The machine is over {show_tokens(machine.alphabet)}, and the model over {show_tokens(framing.alphabet)}."
        )
    if head.predicts and framing.bos is None:  # nothing has been fed yet, so nothing is predicted
        min_length = max(min_length, 1)

    def move(stage: tuple[int, int] | None, symbol: int) -> tuple[int, int] | None:
        if stage is None:
            return None
        state, length = stage
        if head.predicts and not allows(machine.output(state), machine.alphabet[symbol]):
            return None
        return machine.advance(state, symbol), min(length + 1, min_length)

    def code(state: int, length: int) -> int:
        output = machine.output(state)
        if length < min_length:
            return ANY_OUTPUT
        known = isinstance(output, frozenset) if head.predicts else output in head.labels
        if not known or head.label(head.code(output)) != output:
            raise InputError(f"The machine has the output {show_output(output)}, which the model cannot give.")
        return head.code(output)

    symbols = range(len(machine.alphabet))
    search = Crawl([None, (machine.start, 0)], one_by_one(lambda stage: [move(stage, symbol) for symbol in symbols]))
    following = np.maximum(np.array(search.finish()[1:]) - 1, NOWHERE)  # the numbers close up without None
    stages = [stage for stage in search.nodes if stage is not None]
    return Claim(following, np.array([code(*stage) for stage in stages]), np.array([state for state, _ in stages]))
