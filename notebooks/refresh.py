"""Runs the notebooks, keeps their outputs, and redraws the README's picture from the one that it comes from."""

import sys
import time
from pathlib import Path

import nbclient
import nbformat

HERE = Path(__file__).parent
SMALL_FIGURES = "--InlineBackend.rc={'figure.dpi': 80}"

for path in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(HERE.glob("*.ipynb")):
    began, notebook = time.perf_counter(), nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=HERE, record_timing=False, extra_arguments=[SMALL_FIGURES])
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]  # progress lines
    nbformat.write(notebook, path)
    print(f"{path.name}: {time.perf_counter() - began:.0f} s")
    if "lstm" in path.name:
        pages = (output.get("data", {}).get("text/html", "") for c in notebook.cells for output in c.get("outputs", ()))
        page = next(page for page in pages if "<svg" in page)
        (HERE.parent / "docs/images/anbn.svg").write_text(page[page.index("<svg") : page.index("</svg>")] + "</svg>\n")
