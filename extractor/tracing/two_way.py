"""Rolls up a model that also reads the word backwards. That part is a recurrence in the mirrored recording."""

from dataclasses import replace

import numpy as np

from extractor.circuit import Builder, Circuit, Node, Role
from extractor.tracing.alignment import alignments
from extractor.tracing.recording import Recording, Subject
from extractor.tracing.rollup import Roller, finished
from extractor.tracing.tape import NONE, Tape, by_value, first_of_each

FORWARDS, BACKWARDS = 1, 2


def two_way_circuit(subject: Subject, recording: Recording) -> Circuit | None:
    tape, last = recording.tape, recording.length
    from_behind = _ends(tape, recording.long, last, BACKWARDS)
    if not len(from_behind):
        return None
    ahead = next(alignments(tape, recording.short, recording.long, from_behind))
    if ahead.problems:
        return None
    mirror = Recording(subject, last, mirrored=True)
    short, long = _ends(mirror.tape, mirror.short, last - 1, FORWARDS), _ends(mirror.tape, mirror.long, last, FORWARDS)
    if not len(short) == len(long) == len(from_behind):
        return None
    behind = next(alignments(mirror.tape, short, long))
    if behind.problems:
        return None

    builder = Builder()
    forwards, backwards = Roller(tape, ahead, last, builder), Roller(mirror.tape, behind, last, builder)
    forwards.given.append((from_behind, builder.add(Node("reverse", len(long), (backwards.read(long),)))))
    output = forwards.read(recording.long)
    slots = forwards.slots()
    for slot in backwards.slots():
        role = Role.PLAIN if slot.role is Role.START else slot.role  # it marks the other end of the word
        slots.append(replace(slot, name=slot.name + "_back", role=role))
    return finished(builder, slots, output, tape.n_symbols)


def _ends(tape: Tape, output: np.ndarray, last: int, direction: int) -> np.ndarray:
    """The highest scalars beneath the output that come of reading in this direction alone."""
    directions, frontier, ends = _directions(tape, output, last), output, []
    seen = np.zeros(tape.size, dtype=bool)
    while len(frontier := frontier[~seen[frontier]]):
        frontier = frontier[first_of_each(frontier)]
        seen[frontier] = True
        is_end = (directions[frontier] == direction) & ~tape.is_op(frontier, "vector")
        ends.append(frontier[is_end])
        frontier = tape.arguments(frontier[~is_end & (directions[frontier] & direction > 0)])
    return np.concatenate(ends)


def _directions(tape: Tape, output: np.ndarray, last: int) -> np.ndarray:
    """FORWARDS is set above any value that spans a proper prefix of the word, and BACKWARDS above a suffix."""
    earliest, directions = np.full(tape.size + 1, last + 1), np.zeros(tape.size + 1, dtype=np.int64)
    cone = tape.cone(output)
    cone = cone[tape.time[cone] != NONE]
    for call, places in by_value(tape.call[cone]):
        ids, op = cone[places], tape.calls[call].op
        args = tape.elements(ids) if op == "vector" else np.column_stack([tape.a[ids], tape.b[ids]])
        first, time = tape.time[ids] if op == "symbol" else earliest[args].min(1), tape.time[ids]
        own = FORWARDS * ((first == 0) & (time < last)) + BACKWARDS * ((first > 0) & (time == last))
        earliest[ids], directions[ids] = first, np.bitwise_or.reduce(directions[args], 1) | own * (first < time)
    return directions
