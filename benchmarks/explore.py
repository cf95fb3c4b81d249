"""Explores and minimizes the limit of a random RNN, and compares that with searches that step one state at a time.

python benchmarks/explore.py [--units 32] [--seed N] [--device cuda]
"""

import argparse
import platform
import resource
import sys
import time

import numpy as np
import torch
from torch import nn

import extractor
from extractor.budget import Budget
from extractor.graph.explore import explore


class RandomRnn(nn.Module):
    def __init__(self, units, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.cell, self.head = nn.RNNCell(2, units, bias=False), nn.Linear(units, 1, bias=False)
        for weight in self.parameters():
            nn.init.normal_(weight)
        self.cell.weight_ih.data *= 3.5

    def forward(self, x):
        h = None
        for x_t in x.unbind(1):
            h = self.cell(x_t, h)
        return self.head(h)


def one_at_a_time(model, most_states, library):
    """A dict of states, each stepped on all symbols with one small product. Seconds for each state."""
    convert = (lambda t: t.detach().double().numpy()) if library is np else (lambda t: t.detach().double())
    inputs, recurrent, head = map(convert, (model.cell.weight_ih.T, model.cell.weight_hh, model.head.weight[0]))
    start = 0 * head
    number, states, rows, outputs = {b"": 0}, [start], [], []
    began = time.perf_counter()
    for state in states:
        outputs.append(bool(head @ state > 0))
        row = []
        for successor in library.sign(inputs + recurrent @ state):
            key = np.asarray(successor).astype(np.int8).tobytes()
            row.append(number.setdefault(key, len(states)))
            if row[-1] == len(states):
                states.append(successor)
        rows.append(row)
        if len(rows) == most_states:
            break
    return (time.perf_counter() - began) / len(rows)


def plain_minimizing(machine):
    """Moore's refinement with a dict, one state at a time. Seconds, and the number of states left."""
    rows, blocks, count = machine.transitions.tolist(), machine.codes.tolist(), 0
    began = time.perf_counter()
    while True:
        names = {}
        blocks = [names.setdefault((own, blocks[a], blocks[b]), len(names)) for own, (a, b) in zip(blocks, rows)]
        if len(names) == count:
            return time.perf_counter() - began, count
        count = len(names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=32)
    parser.add_argument("--seed", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--baseline-states", type=int, default=200_000, help="where the slow searches are cut off")
    args = parser.parse_args()

    model = RandomRnn(args.units, args.seed)
    limit = extractor.trace(model, "01", device=args.device).limit
    began = time.perf_counter()
    reachable = explore(limit, Budget(max_states=10**8))
    explored = time.perf_counter()
    minimal = reachable.minimized()
    ours = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    print(f"{platform.machine()}, {torch.get_num_threads()} threads, {args.device}, torch {torch.__version__}")
    print(f"{reachable.n_states:,} states explored in {explored - began:.2f} s")
    print(f"{minimal.n_states:,} after minimizing, in {ours:.2f} s in all; peak memory {peak:.0f} MB")
    refining, count = plain_minimizing(reachable)
    assert count == minimal.n_states
    for library in (torch, np):
        slow = one_at_a_time(model, args.baseline_states, library) * reachable.n_states
        print(
            f"one state at a time in {library.__name__}: {slow:.1f} s to explore "
            f"({slow / (explored - began):.0f}× ours), {slow + refining:.1f} s in all "
            f"({(slow + refining) / ours:.0f}× ours)"
        )


if __name__ == "__main__":
    main()
