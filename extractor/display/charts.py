"""A plot as the bytes of an image, with no window and none of pyplot's state."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any

from extractor.display.pictures import require_installed
from extractor.global_state import SETTINGS_LOCK


def plotted(plot: Callable[..., Any], format: str) -> bytes:
    require_installed("matplotlib", "A plot")
    from matplotlib import style
    from matplotlib.figure import Figure

    content = io.BytesIO()
    with SETTINGS_LOCK, style.context(["default", {"svg.hashsalt": "extractor"}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(7, 3.6), layout="constrained")
        plot(ax=figure.add_subplot())
        figure.savefig(content, format=format, dpi=144, metadata={"Date": None} if format == "svg" else None)
    return content.getvalue()
