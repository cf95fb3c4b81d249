"""Machines whose memory is a stack, of which a step reads and rewrites only the top, and how to run them as one.

A counter is such a stack, and so is that of a machine that pushes several symbols at once. Cut into chunks, any of
them pops and pushes at most one symbol at a step. Two can share their chunks, if their stacks rise and fall together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from extractor.labels import Label
from extractor.machines.stack_search import Row, Situation

Stack = tuple[Any, ...]  # with its top last
Config = tuple[Any, Stack]
Chunks = tuple[Stack, ...]  # one for each machine


class Settled(NamedTuple):
    """The state of a machine whose output can never change, so that its stack no longer matters."""

    output: Label


class OutOfReach(Exception):
    """A step or an output depends on more of the stack than it was given."""


@dataclass(frozen=True)
class Stacked:
    """`step` and `output` may be given only the top of a stack, if that has at least `reach` symbols. A step changes
    the height by no more than that."""

    start: Config
    reach: int
    step: Callable[[Config, int], Config]
    output: Callable[[Config], Label]
    sinks: Mapping[Any, Label]  # with the output of each
    n_tokens: int


class Chunked:
    """One pushdown machine that runs these side by side. A symbol of its stack has a chunk of each of theirs, of the
    given `sizes`. Its state has their states, and the symbols that are not yet in a chunk: at most `most_held` of each.
    """

    def __init__(self, parts: Sequence[Stacked], sizes: Sequence[int], most_held: int) -> None:
        assert all(size >= part.reach for part, size in zip(parts, sizes))
        self.parts, self.sizes, self.most_held = parts, sizes, most_held
        self.start: Situation = tuple(part.start for part in parts), None

    def outputs(self, state: tuple[Config, ...], top: Chunks | None) -> list[Label]:
        return [
            q.output if isinstance(q, Settled) else part.output((q, known))
            for part, (q, known) in zip(self.parts, self._seen(state, top))
        ]

    def row(self, state: tuple[Config, ...], top: Chunks | None) -> Row:
        """None for a token after which one stack would be too far ahead of another."""
        seen = self._seen(state, top)
        tokens = range(self.parts[0].n_tokens)
        return [self._move([_step(part, config, a) for part, config in zip(self.parts, seen)], top) for a in tokens]

    def _seen(self, state: tuple[Config, ...], top: Chunks | None) -> Sequence[Config]:
        return [(q, chunk + held) for (q, held), chunk in zip(state, top)] if top else state

    def _move(self, configs: list[Config], top: Chunks | None) -> tuple[Any, bool, Chunks | None] | None:
        sizes = [0 if isinstance(q, Settled) else size for (q, _), size in zip(configs, self.sizes)]
        chunks = [chunk[:size] for chunk, size in zip(top or [()] * len(sizes), sizes)]
        pops = any(known[: len(chunk)] != chunk for (_, known), chunk in zip(configs, chunks))
        held = [known if pops else known[len(chunk) :] for (_, known), chunk in zip(configs, chunks)]
        push = None
        if any(sizes) and all(len(own) >= size for own, size in zip(held, sizes)):
            push = tuple(own[:size] for own, size in zip(held, sizes))
            held = [own[size:] for own, size in zip(held, sizes)]
        if max(map(len, held)) > self.most_held:
            return None
        return tuple((q, own) for (q, _), own in zip(configs, held)), pops, push


def _step(part: Stacked, config: Config, symbol: int) -> Config:
    if isinstance(config[0], Settled):
        return config[0], ()
    config = part.step(config, symbol)
    if isinstance(config[0], Settled):
        return config[0], ()
    return (Settled(part.sinks[config[0]]), ()) if config[0] in part.sinks else config


def alone(machine: Stacked) -> Chunked:
    """Less than a chunk is held over, unless a step rewrites all of the top one."""
    return Chunked([machine], [machine.reach], 2 * machine.reach)
