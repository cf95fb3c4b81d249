"""The style of matplotlib charts, and those that need only numbers."""

import io
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from extractor.display.pictures import BLUE, DPI, GREEN, ORANGE, PINK, RED, SKY, require_installed
from extractor.global_state import SETTINGS_LOCK
from extractor.words import show_word

COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
MOST_TICKS = 40  # tokens along an axis
WIDTH, HEIGHT = 7, 3.6  # inches
MARKERS = "os^DvP<X>*h"


def plotted(plot: Callable[..., Any], format: str) -> bytes:
    """A plot as the bytes of an image, with no window and none of pyplot's state."""
    require_installed("matplotlib", "A plot")
    from matplotlib import style
    from matplotlib.figure import Figure

    content = io.BytesIO()
    with SETTINGS_LOCK, style.context(["default", {"svg.hashsalt": "extractor"}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(WIDTH, HEIGHT), layout="constrained")
        plot(ax=figure.add_subplot())
        figure.savefig(content, format=format, dpi=DPI, metadata={"Date": None} if format == "svg" else None)
    return content.getvalue()


def scale_curve(agreement: Mapping[float, float], label: str, ax: Any = None) -> Any:
    ax = axes_or_new(ax)
    ax.plot(list(agreement), [100 * share for share in agreement.values()], label=label, **_next_style(ax))
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    as_percent(ax)
    return finished(ax, "Agreement as the weights grow", "N (the network is N = 1)", "% of words", legend="")


def growth(counts: Mapping[int, int], label: str, ax: Any = None) -> Any:
    ax = axes_or_new(ax)
    ax.semilogy(list(counts), [float(count) for count in counts.values()], label=plain_text(label), **_next_style(ax))
    ax.xaxis.get_major_locator().set_params(integer=True)
    return finished(ax, "State complexity", "length n", "configurations", legend="")


def axes_or_new(ax: Any, height: float = HEIGHT) -> Any:
    if ax is not None:
        return ax
    require_installed("matplotlib", "A plot")
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(WIDTH, height), layout="constrained")[1]


def finished(ax: Any, title: str, x: str, y: str, legend: str | None = None) -> Any:
    """The legend stands beside the axes, where it covers nothing."""
    ax.set(title=title, xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    if legend is not None:
        ax.legend(title=legend, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return ax


def _next_style(ax: Any) -> dict[str, Any]:
    i = len(ax.lines)
    return {"color": COLOURS[i % len(COLOURS)], "marker": MARKERS[i % len(MARKERS)], "markersize": 4}


def as_percent(ax: Any) -> None:
    least = min(min(line.get_ydata()) for line in ax.lines)
    ax.set_ylim(min(least - 3, 90), 101.5)


def tokens_on(axis: Any, tokens: Iterable[str]) -> None:
    labels = [plain_text(show_word((token,))[:12]) if token else "" for token in tokens]
    if len(labels) <= MOST_TICKS:
        upright = axis.axis_name == "x" and max(map(len, labels)) > 2
        axis.set_ticks(range(len(labels)), labels, rotation=90 if upright else 0)


def plain_text(text: str) -> str:
    """Two dollar signs would otherwise begin mathematics."""
    return text.replace("$", r"\$")
