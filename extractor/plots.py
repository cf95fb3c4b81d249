"""Plots of a result. Each takes matplotlib axes as `ax`, or makes its own, and returns them."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from extractor.display.pictures import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, require_installed
from extractor.errors import InputError, UnsupportedModel
from extractor.explain.activity import gates, gates_along, sampled_words, states_along, stepper
from extractor.machines.counter import CounterMachine
from extractor.machines.sampling import counting_words, leading_words, random_words
from extractor.networks.oracles import NO_OUTPUT, LimitOracle
from extractor.words import show_word, symbols_of

if TYPE_CHECKING:
    from extractor.explain.attention import Attention
    from extractor.machines.base import Machine
    from extractor.result import Result

__all__ = ["agreement_by_length", "agreement_by_scale", "attention", "cells", "hidden_states", "path", "saturation"]

COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
MARKERS = "os^DvP<X>*h"
MOST_CELLS, MOST_TICKS = 4, 40


def hidden_states(result: Result, ax: Any = None) -> Any:
    """The network's hidden states on their first two principal components, coloured by the machine's state."""
    machine, runner = result.machine, stepper(result._original.graph, limit=False)
    words = sampled_words(machine, result.max_length)[:100]
    states = states_along(machine, words)[:, 1:].ravel()
    vectors = np.pad(runner.along(words, lambda states: states)[:, 1:].reshape(len(states), -1), ((0, 0), (0, 1)))
    centred = vectors - vectors.mean(0)
    _, spread, directions = np.linalg.svd(centred, full_matrices=False)
    points, shares = centred @ directions[:2].T, spread**2 / max((spread**2).sum(), 1e-30)
    distinct = np.unique(
        np.column_stack([(points * 80 / (np.ptp(points, axis=0) + 1e-9)).round(), states]), True, axis=0
    )[1]
    points, states, ax = points[distinct], states[distinct], _axes(ax)
    named = np.unique(states)[: len(MARKERS)]
    if (others := ~np.isin(states, named)).any():
        ax.scatter(*points[others].T, s=8, color=GREY, marker=".", label="others")
    for i, state in enumerate(named.tolist()):
        style = {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i], "alpha": 0.75, "linewidths": 0}
        ax.scatter(*points[states == state].T, s=28, label=_text(machine.sketch(state).lines[0]), **style)
    labels = [f"component {i + 1} ({share:.0%} of variance)" for i, share in enumerate(shares[:2])]
    return _finished(ax, "Hidden states of the network", labels[0], labels[1], legend="state")


def cells(result: Result, word: Iterable[str] | None = None, ax: Any = None, counter: str | None = None) -> Any:
    """A counter along a word, and the original network's values of the cells that keep it."""
    machine, story = result.machine, result.explain_counter(counter)
    assert isinstance(machine, CounterMachine)
    place = machine.counters.index(story.counter) + 1
    if word is None:
        words = counting_words(machine, 100, 24, np.random.default_rng(0))
        configs = machine.configs_along(words)
        live = ~np.isin(configs[..., 0], list(machine.sinks))
        words = words[
            [
                (
                    (np.abs(np.diff(configs[..., place])) * live[:, 1:]).sum(1) * (1 + (configs[:, -1, place] == 0))
                ).argmax()
            ]
        ]
    else:
        words = np.array([symbols_of(word, machine.alphabet)], dtype=np.int64)
    runner, ax = stepper(result._original.graph, limit=False), _axes(ax)
    values = dict(zip(runner.circuit.units, runner.along(words, lambda states: states)[0].T))
    ax.plot(
        machine.configs_along(words)[0, :, place], color=GREY, linewidth=5, alpha=0.5, label=f"counter {story.counter}"
    )
    for colour, marker, unit in zip(COLOURS, MARKERS, [unit for unit in story.cells if unit in values][:MOST_CELLS]):
        ax.plot(values[unit], color=colour, marker=marker, markersize=4, linewidth=1, label=f"cell {unit}")
    _tokens_on(ax.xaxis, ["", *(machine.alphabet[s] for s in words[0])])
    return _finished(ax, "Cells against the counter", "symbol just read", "value", legend="")


def saturation(result: Result, ax: Any = None) -> Any:
    """For each gate, how far its units are from the middle of their range: 1 is a switch."""
    graph, ax = result._original.graph, _axes(ax)
    values, named = gates_along(graph, sampled_words(result.machine, result.max_length), False), gates(graph.circuit)
    if not named:
        raise InputError("This network has no saturating gate in its step.")
    edges = np.array([0, 0.5, 0.9, 0.99, np.inf])
    shares = np.array(
        [
            np.histogram(np.abs(2 * values[i] - a - b) / (b - a), edges)[0] / values[i].size
            for i, (_, a, b) in named.items()
        ]
    )
    names = [name for name, _, _ in named.values()]
    for k, (label, colour, hatch) in enumerate(
        zip(("under 0.5", "0.5 to 0.9", "0.9 to 0.99", "over 0.99"), (RED, ORANGE, SKY, BLUE), ("xx", "//", "", ""))
    ):
        ax.barh(
            names,
            100 * shares[:, k],
            0.6,
            100 * shares[:, :k].sum(1),
            color=colour,
            hatch=hatch,
            edgecolor="white",
            label=label,
        )
    ax.set(xlim=(0, 100), ylim=(max(len(names), 2) - 0.5 - 0.5 * (len(names) == 1), -0.5 - 0.5 * (len(names) == 1)))
    return _finished(ax, "How saturated each gate is", "% of its values on test words", "gate", legend="saturation")


def agreement_by_scale(result: Result, ax: Any = None) -> Any:
    """How often the network at each N gives its limit's output, and the machine's."""
    graph, machine = result._original.graph, result.machine
    words = _test_words(result, result.max_length)
    spelt = [[machine.alphabet[s] for s in word[: 1 + i % len(word)]] for i, word in enumerate(words.tolist())]
    said = {scale: graph.run(spelt, scale) for scale in (2.0**i for i in range(-1, 15))}
    references = {"with the machine": machine.run_batch(spelt)}
    if result.fidelity.verdict is not None:
        references["with the limit"] = graph.run(spelt)
    for label, expected in references.items():
        ax = scale_curve(
            {n: float(np.mean([a == b for a, b in zip(outs, expected)])) for n, outs in said.items()}, label, ax
        )
    return ax


def agreement_by_length(result: Result, ax: Any = None) -> Any:
    """How often the network, and its limit, give the machine's output on words of each length."""
    if not result.faults.length:
        raise InputError("The search for faults was cut short, so there is no accuracy by length. Raise the timeout.")
    network, ax = result._original, _axes(ax)
    curves = {"the network": {n: share for n, share in result.faults.accuracy_by_length.items() if n}}
    try:
        words = _test_words(result, min(result.faults.length, 128))
        places, labels = result.machine.along(words)
        expected = np.array([NO_OUTPUT if label is None else network.framing.head.code(label) for label in labels])[
            places
        ]
        curves["its limit"] = dict(enumerate((LimitOracle(network).codes_along(words) == expected).mean(0)[1:], 1))
    except UnsupportedModel:
        pass
    for (label, curve), colour, style in zip(curves.items(), COLOURS, ("-", "--")):
        ax.plot(list(curve), [100 * share for share in curve.values()], style, color=colour, label=label)
    _as_percent(ax)
    return _finished(ax, "Agreement with the machine", "length", "% of test words", legend="")


def path(source: Result | Machine, word: Iterable[str] | None = None, ax: Any = None) -> Any:
    """The machine with a word's path marked. For a result, by default that of its witness against the target."""
    ax = _axes(ax)
    from matplotlib.image import imread

    ax.imshow(imread(io.BytesIO(source.draw(word=word).image("png"))), interpolation="antialiased")
    ax.set_axis_off()
    return ax


def attention(attended: Attention, layer: int = 0, head: int = 0, ax: Any = None) -> Any:
    """One head of what `extractor.attend` gave. Layers and heads are counted from 0."""
    layers = list(attended.maps.items())
    if not (0 <= layer < len(layers) and 0 <= head < len(layers[layer][1])):
        raise InputError(f"There are {len(layers)} layers of {len(layers[0][1])} heads, counted from 0.")
    (name, heads), ax = layers[layer], _axes(ax, height=3.6 if layers[layer][1].shape[1] > 1 else 1.8)
    image = ax.imshow(heads[head], cmap="cividis", vmin=0, vmax=heads[head].max(), aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="share", aspect=20 if heads.shape[1] > 1 else 6)
    _tokens_on(ax.xaxis, attended.tokens[: heads.shape[2]])
    _tokens_on(ax.yaxis, attended.tokens[-heads.shape[1] :])
    return _finished(ax, _text(f"{name}, head {head}"), "attended to", "query")


def scale_curve(agreement: Mapping[float, float], label: str, ax: Any = None) -> Any:
    ax = _axes(ax)
    ax.plot(list(agreement), [100 * share for share in agreement.values()], label=label, **_next_style(ax))
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    _as_percent(ax)
    return _finished(ax, "Agreement as the weights grow", "N (the network is N = 1)", "% of words", legend="")


def growth(counts: Mapping[int, int], label: str, ax: Any = None) -> Any:
    ax = _axes(ax)
    ax.semilogy(list(counts), [float(count) for count in counts.values()], label=_text(label), **_next_style(ax))
    ax.xaxis.get_major_locator().set_params(integer=True)
    return _finished(ax, "State complexity", "length n", "configurations", legend="")


def _axes(ax: Any, height: float = 3.6) -> Any:
    if ax is not None:
        return ax
    require_installed("matplotlib", "A plot")
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7, height), layout="constrained")[1]


def _finished(ax: Any, title: str, x: str, y: str, legend: str | None = None) -> Any:
    """The legend stands beside the axes, where it covers nothing."""
    ax.set(title=title, xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    if legend is not None:
        ax.legend(title=legend, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return ax


def _next_style(ax: Any) -> dict[str, Any]:
    i = len(ax.lines)
    return {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)], "markersize": 4}


def _as_percent(ax: Any) -> None:
    least = min(min(line.get_ydata()) for line in ax.lines)
    ax.set_ylim(min(least - 3, 90), 101.5)


def _test_words(result: Result, length: int) -> np.ndarray:
    rng, machine = np.random.default_rng(result.seed), result.machine
    return np.concatenate(
        [random_words(len(machine.alphabet), 100, length, rng), leading_words(machine, 100, length, rng)]
    )


def _tokens_on(axis: Any, tokens: Iterable[str]) -> None:
    labels = [_text(show_word((token,))[:12]) if token else "" for token in tokens]
    if len(labels) <= MOST_TICKS:
        axis.set_ticks(range(len(labels)), labels, rotation=90 * (axis.axis_name == "x" and max(map(len, labels)) > 2))


def _text(text: str) -> str:
    """Two dollar signs would otherwise begin mathematics."""
    return text.replace("$", r"\$")
