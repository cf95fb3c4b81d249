"""Whether a machine needs its memory, or is really finite."""

import networkx as nx

from extractor.machines import CounterMachine, Machine, PushdownMachine
from extractor.machines.counter import Config
from extractor.machines.crawl import Crawl, ancestors, one_by_one
from extractor.machines.stack_search import StackSearch

# These were chosen by trial.
FAR_COUNT = 4  # how far past its number of states a machine must count, since it could hold so much in those
MOST_NEAR_CONFIGS = 5000  # a machine with more below that count is taken to count


def is_unbounded(machine: Machine) -> bool:
    if isinstance(machine, PushdownMachine):
        return nests_far(machine)
    return isinstance(machine, CounterMachine) and counts_far(machine)


def nests_far(machine: PushdownMachine) -> bool:
    """Whether a push that can be popped again can lie above itself. Moves into a sink leave the stack alone."""
    search = StackSearch((0, 0), lambda *situation: machine.moves[situation])
    search.finish()
    above = nx.DiGraph()
    for level, situations in search.inside.items():
        moves = [move for situation in situations for move in machine.moves[situation]]
        if any(move.pop for move in moves):
            above.add_edges_from((level, (move.target, move.push)) for move in moves if move.push and not move.pop)
    return not nx.is_directed_acyclic_graph(above)


def counts_far(machine: CounterMachine) -> bool:
    """Whether the output can still go either way once a counter is high. If not, the machine is really finite."""
    step = machine.largest_update
    high = (machine.n_states + FAR_COUNT) * max(step, 1) + max(machine.bounds)

    def successors(config: Config) -> list[Config]:
        near = max(map(abs, config[1])) <= high + 2 * step
        return machine.successors([config])[0] if near and config[0] not in machine.sinks else []

    search = Crawl([machine.start], one_by_one(successors), MOST_NEAR_CONFIGS)
    rows = search.finish()
    if not search.complete:
        return True
    outputs = machine.outputs(search.nodes)
    leading_to = [ancestors(rows, (i for i, own in enumerate(outputs) if own == label)) for label in machine.labels]
    far = (i for i, (_, counters) in enumerate(search.nodes) if max(map(abs, counters)) >= high)
    return any(sum(i in sources for sources in leading_to) > 1 for i in far)
