"""Finds sums over all positions, weighted by a softmax or not, and rolls up the encoder beneath them."""

from dataclasses import dataclass

import numpy as np

from extractor.circuit import Builder, Circuit, Node
from extractor.tracing.alignment import alignments
from extractor.tracing.recording import Recording, Subject
from extractor.tracing.rollup import Roller, finished
from extractor.tracing.tape import NONE, Tape, by_value, first_of_each

SAMPLE = 1  # the position that stands for all


@dataclass(frozen=True)
class Summary:
    results: np.ndarray  # (width,)
    scores: np.ndarray | None  # (1, positions); None for a plain sum
    values: np.ndarray  # (width, positions)

    def at(self, position: int) -> np.ndarray:
        return (self.values if self.scores is None else np.concatenate([self.scores, self.values]))[:, position]


def attention_circuit(subject: Subject, recording: Recording) -> Circuit | None:
    tape, last = recording.tape, recording.length
    shorter, summaries = _summaries(tape, recording.short, last), _summaries(tape, recording.long, last + 1)
    if not summaries or len(shorter) != len(summaries):
        return None
    (_, *beneath_short), (remembered, *beneath_long) = _leaves(tape, shorter), _leaves(tape, summaries)
    if list(map(len, beneath_short)) != list(map(len, beneath_long)) or not len(remembered):
        return None
    short, long = np.concatenate([recording.short, *beneath_short]), np.concatenate([recording.long, *beneath_long])
    alignment = next(alignments(tape, short, long, np.concatenate([summary.results for summary in summaries])))
    if alignment.problems:
        return None

    builder = Builder()
    roller = Roller(tape, alignment, last, builder)
    roller.given.append((remembered, builder.add(Node("memory", len(remembered), (roller.read(beneath_long[0]),)))))
    for summary in summaries:
        source = tape.call_of(summary.results[0]).site.source
        args = [roller.read(summary.values[:, SAMPLE])]
        if summary.scores is not None:
            args.append(builder.add(Node("shares", 1, (roller.read(summary.scores[:, SAMPLE]),), source=source)))
        attended = builder.add(Node("attend", len(summary.results), tuple(args), source=source))
        roller.given.append((summary.results, attended))
    output = roller.read(recording.long)
    return finished(builder, roller.slots(), output, tape.n_symbols)


def _summaries(tape: Tape, output: np.ndarray, length: int) -> list[Summary]:
    """Dot products of which one side has an element from each position, and the other a softmax or ones."""
    cone = tape.cone(output)
    dots = cone[tape.is_op(cone, "dot") & (tape.time[cone] == length - 1)]
    found = []
    for _, places in by_value(tape.call[dots]):
        for by, of in ((tape.a, tape.b), (tape.b, tape.a)):
            for vector, rows in by_value(by[dots[places]]):
                results, (shares,) = dots[places][rows], tape.elements(np.array([vector]))
                values = tape.elements(of[results]) if len(shares) == length else None
                if values is None or (tape.time[values] != np.arange(length)).any():
                    continue
                if tape.is_op(shares, "softmax").all() and (tape.index[shares] == np.arange(length)).all():
                    found.append(Summary(results, tape.elements(tape.a[shares[:1]]), values))
                elif (tape.value[shares] == 1).all():
                    found.append(Summary(results, None, values))
    return found


def _leaves(tape: Tape, summaries: list[Summary]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lay the sample position's term over the last one's. Gives what belongs to the sample position, the same
    for the last position, and what both share, which is the query."""
    p, q = (np.concatenate([summary.at(position) for summary in summaries]) for position in (SAMPLE, -1))
    own, last, shared = [], [], []
    while len(p):
        kept = first_of_each(p)
        p, q = p[kept], q[kept]
        leaf = ~tape.is_op(p, "vector")
        early = leaf & (tape.time[p] != NONE) & (tape.time[p] <= SAMPLE)
        own.append(p[early])
        last.append(q[early])
        shared.append(p[leaf & (p == q) & (tape.time[p] != NONE)])
        inner = ~early & ~(leaf & (p == q)) & (tape.time[p] != NONE) & (tape.kind[p] == tape.kind[q])
        p, q = tape.arguments(p[inner]), tape.arguments(q[inner])
        if len(p) != len(q):
            break
    remembered = np.concatenate(own)
    kept, queries = first_of_each(remembered), np.concatenate(shared)
    return remembered[kept], np.concatenate(last)[kept], queries[first_of_each(queries)]
