"""One counter as a stack: a symbol for each unit, with its sign. A reset leaves them there, under a new floor."""

from collections.abc import Callable, Sequence

from extractor.labels import Label
from extractor.machines.counter_guards import Edge, Test
from extractor.machines.stacked import Config, Stack, Stacked

FLOOR = 0
MOST_REACH = 64  # a machine that tests or adds larger numbers would need too many states


def counter_as_stack(
    edges: Sequence[Sequence[Sequence[Edge]]],
    tests: Sequence[Test],
    output: Callable[[tuple[int, tuple[int, ...]]], Label],
    sinks: frozenset[int],
) -> Stacked | None:
    """For a machine with one counter or none."""
    updates = [update for row in edges for own in row for edge in own for update in edge.updates]
    # Past every bound, all values pass the same tests.
    reach = max([0, *(abs(test.bound) + 1 for test in tests), *(abs(u.amount) + (not u.keeps) for u in updates)])

    def step(config: Config, symbol: int) -> Config:
        state, stack = config
        value = _value(stack)
        edge = next(edge for edge in edges[state][symbol] if all(test.holds((value,)) for test in edge.guard))
        for update in edge.updates:
            if value and not update.keeps:
                stack, value = (*stack, FLOOR), 0
            total = value + update.amount
            stack = stack[: len(stack) - abs(value)] + (1 if total > 0 else -1,) * abs(total)
        return edge.target, stack

    if reach > MOST_REACH:
        return None
    settled = {state: output((state, (0,))) for state in sinks}
    return Stacked((0, ()), reach, step, lambda c: output((c[0], (_value(c[1]),))), settled, len(edges[0]))


def _value(stack: Stack) -> int:
    return sum(stack[len(stack) - stack[::-1].index(FLOOR) :] if FLOOR in stack else stack)
