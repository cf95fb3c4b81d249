"""A report as one HTML page that needs nothing else."""

import base64
import html
import json
import platform
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import metadata, resources
from string import Template
from typing import Any

from extractor.display.charts import plotted
from extractor.display.pictures import EXTRA, Drawable, installed, picture_or_hint
from extractor.display.tables import Rows, as_html
from extractor.errors import ExtractorError
from extractor.version import __version__


def html_page(
    title: str,
    picture: Drawable,
    sections: Sequence[Rows],
    charts: Iterable[partial[Any]],
    facts: Rows,
    tables: dict[str, Any] | None,
) -> str:
    """`sections` are the answer, its evidence and the details.

    Each chart draws on the axes `ax`, and is described by its docstring. report.js steps through `tables`."""
    versions = [f"extractor {__version__}", *(f"{name} {metadata.version(name)}" for name in ("torch", "numpy"))]
    files = resources.files("extractor.display")
    return Template(files.joinpath("report.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        picture=picture_or_hint(picture),
        **dict(zip(("lead", "evidence", "details"), map(as_html, sections))),
        plots=_images(charts) if installed("matplotlib") else f"<p>For plots: {html.escape(EXTRA)}</p>",
        facts=as_html([("versions", ", ".join([*versions, f"Python {platform.python_version()}"])), *facts]),
        machine=json.dumps(tables).replace("<", "\\u003c"),
        script=files.joinpath("report.js").read_text("utf-8"),
    )


def _images(charts: Iterable[partial[Any]]) -> str:
    images = []
    for chart in charts:
        try:
            svg = base64.b64encode(plotted(chart, "svg")).decode()
        except ExtractorError:  # this kind of network or machine has no such plot
            continue
        images.append(f'<img alt="{html.escape(chart.func.__doc__ or "")}" src="data:image/svg+xml;base64,{svg}">')
    return "\n".join(images)
