"""The ever larger finite machines that the observation table passes through."""

from __future__ import annotations

from extractor.machines.finite import FiniteMachine
from extractor.networks.oracles import NO_OUTPUT
from extractor.routes.evidence import Evidence
from extractor.routes.learner import Learner, without_short_words
from extractor.routes.queries import Queries
from extractor.routes.task import Task

# Limits on the table, which keep it to some seconds and some hundreds of MB.
MOST_STATES = 2000
MOST_ROWS = 50_000
MOST_CELLS = 2**20


class Hypotheses:
    def __init__(self, task: Task) -> None:
        self.task, self.learner = task, Learner(Queries(task))
        self.machines: list[FiniteMachine] = []
        self.reach: dict[FiniteMachine, int] = {}  # the length it takes to get to each state and tell it apart
        self.limit = ""  # the limit on size that has stopped the learner, if one has
        self.closed = False  # the last machine is the table's

    def advance(self, evidence: Evidence, most_states: int) -> bool:
        """Go on to the next larger machine, if there is evidence for one within `most_states`."""
        task, learner = self.task, self.learner
        if self.closed:
            found = evidence.counterexamples(self.machines[-1])
            shortest = [word for word in found if len(word) == len(found[0])]
            if not found or not (learner.refine(shortest[:8]) or learner.refine(found)):
                return False
            self.closed = False
        own = min(MOST_STATES, min(MOST_ROWS, MOST_CELLS // len(learner.suffixes)) // task.n_tokens)
        allowed = min(own, task.budget.max_states)
        too_short = task.min_length * (task.n_tokens if task.min_length > 1 else 1)  # states that are merged away
        if not learner.close(min(most_states, allowed) + too_short):
            if allowed <= most_states:
                self.limit = f"max_states = {allowed:,}" if allowed < own else f"its own limit of {own:,} states"
            return False
        hypothesis = learner.hypothesis()
        filler = next((code for code in hypothesis.labels if code != NO_OUTPUT), 0)
        machine = without_short_words(hypothesis, task.min_length, filler)  # type: ignore[arg-type]
        self.add(machine.relabelled(task.oracle.label), learner.reach)  # type: ignore[arg-type]
        self.closed = True
        return True

    def add(self, machine: FiniteMachine, reach: int) -> None:
        if self.machines and self.machines[-1].to_dict() == machine.to_dict():
            return  # a state that the table has found may be lost again in minimizing
        self.machines.append(machine)
        self.reach[machine] = reach
