"""DOT that shows itself in a notebook and saves as an image, through the Graphviz in pygraphviz's wheel."""

from __future__ import annotations

import html
import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from extractor.errors import InputError
from extractor.files import PathLike, write_atomically
from extractor.formats.dot.text import quoted

IMAGES = (".svg", ".png", ".pdf")
PICTURES = (*IMAGES, ".tex")  # TikZ needs no Graphviz
DPI = 144
EXTRA = 'pip install "automaton-extractor[notebook]"'
# Okabe and Ito's colours, which colour-blind readers tell apart. Pictures lie on their own white, in any theme.
BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#767676"
PALE_BLUE, PALE_ORANGE, PALE_GREY = "#DCEEF9", "#FBE7BD", "#F4F4F4"


def installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except (ImportError, ValueError):
        return False


def require_installed(package: str, purpose: str) -> None:
    if not installed(package):
        raise InputError(f"{purpose} needs {package}. Install the extra [notebook]: {EXTRA}")


class Drawable:
    """Whatever has a picture. Without pygraphviz it shows its text, and names the extra."""

    def draw(self) -> Picture:
        raise NotImplementedError

    def _repr_svg_(self) -> str | None:
        return self.draw().svg if installed("pygraphviz") else None

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self) if installed("pygraphviz") else f"{self!r}\nFor a picture: {EXTRA}"}


@dataclass(frozen=True, repr=False)
class Picture(Drawable):
    dot: str
    caption: str
    write_tex: Callable[[], str] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, statements: list[str], caption: list[str], write_tex: Callable[[], str] | None = None) -> Picture:
        head = [
            f"graph [rankdir=LR, bgcolor=white, pad=0.2, nodesep=0.35, ranksep=0.4, label={quoted(' ', *caption)},",
            'fontname=Helvetica, fontsize=11, fontcolor="#444444"];',
            f'node [fontname=Helvetica, fontsize=12, style=filled, fillcolor="{PALE_GREY}"];',
            "edge [fontname=Helvetica, fontsize=12, arrowsize=0.8];",
        ]
        return cls("\n".join(["digraph picture {", *head, *statements, "}\n"]), " ".join(caption), write_tex)

    def draw(self) -> Picture:
        return self

    def without_caption(self) -> Picture:
        """`caption` still has its text, which also describes the SVG to a screen reader."""
        return replace(self, dot=self.dot.removesuffix("}\n") + 'graph [label=""];\n}\n')

    def image(self, format: str) -> bytes:
        require_installed("pygraphviz", "A picture")
        import pygraphviz

        graph = pygraphviz.AGraph(string=self.dot)
        if format == "png":
            graph.graph_attr["dpi"] = DPI
        graph.has_layout = graph.graph_attr.get("layout") == "nop2"
        with _quietly():
            return graph.draw(format=format, prog=None if graph.has_layout else "dot")

    @cached_property
    def svg(self) -> str:
        """The <svg> element alone, which shrinks to fit a page."""
        text = re.sub(r"<!--.*?-->\n?", "", self.image("svg").decode(), flags=re.DOTALL)
        described = f'<svg role="img" aria-label="{html.escape(self.caption)}" style="max-width: 100%; height: auto"'
        return described + text.partition("<svg")[2]

    @property
    def tex(self) -> str:
        """A LaTeX file with the picture in TikZ. It compiles alone, and can be \\input."""
        if self.write_tex is None:
            raise InputError("Only a machine's picture can be written as TikZ. Save this one as .pdf.")
        return self.write_tex()

    def save(self, path: PathLike) -> None:
        suffix = Path(path).suffix.lower()
        if suffix in IMAGES:
            write_atomically(path, self.image(suffix[1:]))
        elif suffix in (".tex", ".dot", ".gv"):
            write_atomically(path, self.tex if suffix == ".tex" else self.dot)
        else:
            raise InputError(f"{path}: end the name of a picture in .svg, .png, .pdf, .tex or .dot.")

    def __repr__(self) -> str:
        return f"<Picture: {self.caption}>"


@contextmanager
def _quietly() -> Iterator[None]:
    """The wheel's fontconfig warns, from C, of every setting on the system that is newer than it is."""
    with open(os.devnull, "wb") as nowhere, ExitStack() as undo:
        with suppress(OSError):
            kept = os.dup(2)
            undo.callback(os.close, kept)
            undo.callback(os.dup2, kept, 2)
            os.dup2(nowhere.fileno(), 2)
        yield


def picture_or_hint(drawable: Any) -> str:
    """As HTML."""
    if not installed("pygraphviz"):
        return f"<p>For a picture: {html.escape(EXTRA)}</p>"
    return f"<div>{drawable.draw().svg}</div>"
