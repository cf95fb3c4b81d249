"""Exploring and minimizing limits."""

import itertools
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import numpy as np
import torch
from measuring import Ratio, timed

import extractor
from extractor.budget import Budget
from extractor.limit.explore import explore, minimized_on

MILLION = 10**6
WHOLE_SEED_AND_GAIN = 2, 3.5
SLOW_STATES = 60_000  # where the search one state at a time is cut off, and its rate taken


def random_weights(kind, units, seed=0, input_gain=1.0):
    normal, gates = torch.Generator().manual_seed(seed), {"RNN": 1, "GRU": 3}[kind]
    shapes = {"cell.weight_ih": (gates * units, 2), "cell.weight_hh": (gates * units, units), "head.weight": (1, units)}
    weights = {key: torch.randn(shape, generator=normal) for key, shape in shapes.items()}
    weights["cell.weight_ih"] *= input_gain
    return weights


def until(limit, states, repeats=3):
    """Seconds until that many states are found. These networks reach many more."""

    def work():
        with suppress(extractor.TooLarge):
            raise SystemExit(f"This limit has only {explore(limit, Budget(states)).n_states:,} states.")

    return timed(work, repeats)[0]


def one_at_a_time(weights, xp):
    """A dict of states, each stepped on both symbols with one small product. Gives states stepped and found."""
    convert = (lambda t: t.double().numpy()) if xp is np else torch.Tensor.double
    inputs, recurrent, head = (
        convert(weights["cell.weight_ih"].T),
        convert(weights["cell.weight_hh"]),
        convert(weights["head.weight"][0]),
    )
    n, number, states, rows = len(head), {b"": 0}, [0 * head], []
    for h in states:
        mixed = recurrent @ h
        if len(mixed) == n:
            following = xp.sign(inputs + mixed)
        else:
            gates = (xp.sign(inputs[:, : 2 * n] + mixed[: 2 * n]) + 1) / 2
            following = gates[:, n:] * h + (1 - gates[:, n:]) * xp.sign(
                inputs[:, 2 * n :] + gates[:, :n] * mixed[2 * n :]
            )
        rows.append([bool(head @ h > 0)])
        for successor in following:
            rows[-1].append(number.setdefault(np.asarray(successor).astype(np.int8).tobytes(), len(states)))
            states += [successor] * (rows[-1][-1] == len(states))
        if len(states) > SLOW_STATES:
            return len(rows), len(states)
    return len(rows), len(states)


def exploring(options):
    for kind, units in itertools.product(("RNN", "GRU"), (32, 128)):
        weights = random_weights(kind, units)
        limit = extractor.trace(weights, "01", device=options.device).limit
        first, ours = until(limit, MILLION, 1), until(limit, MILLION)
        for xp in (torch, np):
            seconds, (stepped, found) = timed(lambda xp=xp, weights=weights: one_at_a_time(weights, xp))
            yield Ratio(
                f"finding 10⁶ states, {kind} {units}",
                f"one state at a time, {xp.__name__}",
                ours,
                seconds * MILLION / found,
            )
        if units == 128:
            rows, matrix = (
                torch.randn(4096, units, device=options.device),
                weights["cell.weight_hh"].T.contiguous().to(options.device),
            )
            out = rows @ matrix
            seconds, _ = timed(
                lambda rows=rows, matrix=matrix, out=out: [torch.mm(rows, matrix, out=out) for _ in range(50)][-1][
                    0, 0
                ].item(),
                5,
            )
            yield Ratio(
                f"finding 10⁶ states, {kind} {units}",
                "the float32 product alone",
                ours,
                seconds / (50 * 4096) * MILLION * stepped / found,
                f"the first run, with any loading of compiled code, took {first:.2g} s",
            )


def minimizing(options):
    n, rng = 10**5, np.random.default_rng(0)
    chain = np.column_stack([np.minimum(np.arange(n) + 1, n - 1), np.zeros(n, dtype=int)])
    tables = {"random": (rng.integers(n, size=(n, 2)), rng.random(n) < 0.5), "a chain": (chain, np.arange(n) == n - 1)}
    for name, (table, accepts) in tables.items():
        machine = extractor.FiniteMachine("01", table, accepts.tolist())
        ours, small = timed(lambda machine=machine: minimized_on(machine, torch.device(options.device), Budget()), 3)
        theirs, other = timed(machine.to_automata().minify)
        assert small.n_states == len(other.states)
        yield Ratio(f"minimizing 10⁵ states, {name}", "automata-lib's `minify`", ours, theirs)


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _growth(device):
    limit = extractor.trace(random_weights("RNN", 32), "01", device=device).limit
    return until(limit, 10 * MILLION), until(limit, MILLION), _peak_megabytes()


def _whole(device):
    """This network's limit has a little over a million states."""
    weights = random_weights("RNN", 32, *WHOLE_SEED_AND_GAIN)
    limit = extractor.trace(weights, "01", device=device).limit
    seconds, machine = timed(lambda: explore(limit, Budget(10 * MILLION)))
    seconds += timed(lambda: minimized_on(machine, torch.device(device), Budget()))[0]
    peak, (slow, (stepped, _)) = _peak_megabytes(), timed(lambda: one_at_a_time(weights, torch))
    return seconds, slow / stepped * machine.n_states, f"{machine.n_states:,} states; peak {peak:,.0f} MB"


def scale(options):
    """Each in a process of its own, for its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        large, small, peak = pool.submit(_growth, options.device).result()
        yield Ratio(
            "finding 10⁷ states, RNN 32",
            "10⁶ states",
            large,
            small,
            f"{large / small:.1f} times the time; peak {peak:,.0f} MB",
        )
        yield Ratio(
            "a whole limit, explored and minimized, RNN 32",
            "exploring one state at a time, torch",
            *pool.submit(_whole, options.device).result(),
        )
