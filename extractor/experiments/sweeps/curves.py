"""A sweep's rows against the epoch: a panel for each measure, and a line for each run."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from extractor.display.charts import COLOURS, WIDTH, plain_text
from extractor.display.pictures import GREY, PALE_GREY
from extractor.experiments.journal import Row

LINES = ("-", "--", ":")
NAMED_RUNS = len(COLOURS) * len(LINES)  # more cannot be told apart, and get no legend
PANEL_HEIGHT, BAND_HEIGHT, MARGINS = 1.5, 0.3, 0.9  # inches
LONGEST_NAME = 28
PROVED, NO_FAULT, UNEXPLAINED, UNKNOWN = "proved", "no fault found", "not explained", "not known"
LABELS = {
    "loss": "loss",
    "states": "states",
    "agreement": "agreement with\nthe network, %",
    "bands": "",
    "first_fault": "length of the\nfirst fault found",
}
MARKS: dict[str, dict[str, Any]] = {
    "machine is the target": {"marker": "*", "markersize": 9},
    "explains the network": {"marker": "o", "markersize": 4},
    "does not explain it": {"marker": "o", "markersize": 4, "markerfacecolor": "white"},
}


def draw_curves(rows: Sequence[Row], figure: Any) -> dict[str, Any]:
    """Takes over the figure, and gives its axes by name."""
    x_label, runs = _timelines(rows)
    placed = [row for points in runs.values() for _, row in points]
    loss = max(("loss", "val_loss"), key=lambda column: sum(row[column] is not None for row in placed))
    bands = [band for band in (UNKNOWN, UNEXPLAINED, NO_FAULT, PROVED) if band in map(_band, placed)]
    heights = dict.fromkeys(LABELS, PANEL_HEIGHT) | {"bands": BAND_HEIGHT * len(bands)}
    if all(row[loss] is None for row in placed):
        del heights["loss"]
    if not bands:
        del heights["bands"]
    figure.clear()
    figure.set_size_inches(WIDTH + 1, sum(heights.values()) + MARGINS)
    axes = dict(zip(heights, figure.subplots(len(heights), sharex=True, height_ratios=list(heights.values()))))

    measures: dict[str, Callable[[Row], Any]] = {
        "loss": lambda row: row[loss],
        "states": lambda row: row["n_states"],
        "agreement": lambda row: None if row["agreement"] is None else 100 * row["agreement"],
        "first_fault": lambda row: row["first_fault"],
    }
    for i, points in enumerate(runs.values()):
        for name in measures.keys() & axes.keys():
            _line(axes[name], [(x, measures[name](row), row) for x, row in points], i, marked=name != "loss")
        if bands:
            shift = 0.7 * ((i + 0.5) / len(runs) - 0.5)  # so that runs do not hide one another
            in_bands = [(x, bands.index(band) - shift, row) for x, row in points if (band := _band(row))]
            _marks(axes["bands"], in_bands, i)

    for name, ax in axes.items():
        ax.set_ylabel("validation loss" if (name, loss) == ("loss", "val_loss") else LABELS[name])
        ax.spines[["top", "right"]].set_visible(False)
    for name in ("loss", "states", "first_fault"):
        if name in axes:
            _scale(axes[name], [y for row in placed if (y := measures[name](row)) is not None], whole=name != "loss")
    least = min((y for row in placed if (y := measures["agreement"](row)) is not None), default=100)
    axes["agreement"].set_ylim(min(least - 4, 90), 100 + max(100 - least, 10) / 10)
    if bands:
        _name_bands(axes["bands"], bands, placed)
    axes["first_fault"].set_xlabel(x_label)
    axes["first_fault"].xaxis.get_major_locator().set_params(integer=True)
    figure.align_ylabels()
    _legend(figure, list(runs), placed)
    return axes


def _timelines(rows: Sequence[Row]) -> tuple[str, dict[str, list[tuple[float, Row]]]]:
    """Against the epoch or the step, whichever tells more checkpoints apart. With neither, against their order."""
    counts = {c: len({(row["run"], row[c]) for row in rows if row[c] is not None}) for c in ("epoch", "step")}
    column = max(counts, key=counts.__getitem__)
    runs: dict[str, list[tuple[float, Row]]] = {}
    for row in rows:
        if not counts[column]:
            points = runs.setdefault(row["run"], [])
            points.append((len(points) + 1, row))
        elif row[column] is not None:
            runs.setdefault(row["run"], []).append((row[column], row))
    label = column if counts[column] else "checkpoint, in order (none records an epoch)"
    if left_out := len(rows) - sum(map(len, runs.values())):
        label += f" (left out: {left_out:,} with none)"
    return label, {run: sorted(points, key=lambda point: point[0]) for run, points in runs.items()}


def _band(row: Row) -> str | None:
    """Why a row has no first fault."""
    if row["first_fault"] is not None:
        return None
    if row["certified"] == "equal":
        return PROVED
    if row["status"] == "ok" and not row["explained"]:
        return UNEXPLAINED
    is_whole = row["status"] == "ok" and not row["error"]  # version 1 has no tested_to
    searched = row["kind"] != "probabilistic" and (row["tested_to"] or is_whole)
    return NO_FAULT if searched else UNKNOWN


def _mark(row: Row) -> str:
    is_target, explains, fails = MARKS
    if not row["explained"]:
        return fails
    return is_target if row["machine_vs_target"] == "equal" else explains


def _style(run: int) -> dict[str, Any]:
    """Runs often end on one line, where dashes let the lower one show."""
    return {"color": COLOURS[run % len(COLOURS)], "linestyle": LINES[(run + run // len(COLOURS)) % len(LINES)]}


def _line(ax: Any, points: list[tuple[float, Any, Row]], run: int, marked: bool) -> None:
    """It has a gap where there is no value."""
    xs, ys = [x for x, _, _ in points], [math.nan if y is None else y for _, y, _ in points]
    ax.plot(xs, ys, linewidth=1.2, marker="" if marked else ".", **_style(run))
    if marked:
        _marks(ax, [point for point in points if point[1] is not None], run)


def _marks(ax: Any, points: list[tuple[float, Any, Row]], run: int) -> None:
    for meaning, mark in MARKS.items():
        if own := [(x, y) for x, y, row in points if _mark(row) == meaning]:
            ax.plot(*zip(*own), **(_style(run) | {"linestyle": ""} | mark), markeredgewidth=0.8)


def _scale(ax: Any, values: list[float], whole: bool) -> None:
    """Logarithmic where the values span more than a factor of ten."""
    if not values:
        ax.set_yticks([])
        ax.text(0.5, 0.5, "none found", transform=ax.transAxes, color=GREY, ha="center", va="center")
    elif 0 < 10 * min(values) < max(values):
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="y", which="minor", labelleft=False)
        ax.set_ylim(min(values) / 1.4, max(values) * 1.4)
    elif whole:
        ax.set_ylim(0, 1.12 * max(values) + 0.2)
        ax.yaxis.get_major_locator().set_params(integer=True, nbins=5)


def _name_bands(ax: Any, bands: list[str], rows: list[Row]) -> None:
    lengths = [row["tested_to"] for row in rows if _band(row) == NO_FAULT]
    names = {NO_FAULT: f"no fault found to length {min(lengths):,}"} if lengths and all(lengths) else {}
    ax.set_yticks(range(len(bands)), [names.get(band, band) for band in bands], fontsize="small")
    ax.set_ylim(-0.5, len(bands) - 0.5)
    for place in range(len(bands)):
        ax.axhspan(place - 0.46, place + 0.46, color=PALE_GREY, zorder=0)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def _legend(figure: Any, runs: list[str], rows: list[Row]) -> None:
    from matplotlib.lines import Line2D

    entries = []
    if 1 < len(runs) <= NAMED_RUNS:
        entries = [(Line2D([], [], **_style(i)), name) for i, name in enumerate(_short_names(runs))]
    used = set(map(_mark, rows))
    entries += [
        (Line2D([], [], color=GREY, linestyle="", **mark), name) for name, mark in MARKS.items() if name in used
    ]
    figure.legend(*zip(*entries), loc="outside right upper", frameon=False, fontsize="small")


def _short_names(runs: list[str]) -> list[str]:
    """Without the folders that all share at the start, or at the end."""
    parts = [run.split(os.sep) for run in runs]
    for end in (0, -1):
        while all(len(own) > 1 for own in parts) and len({own[end] for own in parts}) == 1:
            for own in parts:
                del own[end]
    names = [ascii(name) if not name.isprintable() else name for name in map(os.sep.join, parts)]
    half = LONGEST_NAME // 2
    return [plain_text(name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[-half:]}") for name in names]
