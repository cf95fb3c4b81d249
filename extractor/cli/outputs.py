"""The files that commands write. Their names are checked before any long work begins."""

import io
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from extractor.cli.console import note
from extractor.display.charts import plotted
from extractor.display.pictures import IMAGES, require_installed
from extractor.errors import ExtractorError, InputError, tolerating
from extractor.files import expanded, is_same_file, read_text, require_writable, write_atomically
from extractor.formats.att import TABLE_ENDINGS, is_att
from extractor.formats.automata import TextFile
from extractor.formats.machine_files import WRITERS
from extractor.networks.huggingface.layout import files_of_model

WEIGHTS = (".pt", ".pth", ".ckpt", ".bin")
MACHINE_ENDINGS = (*WRITERS, *IMAGES, ".tex", ".md")


def check_outputs(
    paths: Iterable[Path] | None, endings: Collection[str], inputs: Iterable[object], drawn_by: str = "pygraphviz"
) -> None:
    """No output may overwrite an input. Those include the file of FILE.py:CLASS, the labels beside a .tok, the symbol
    table beside an .att, and the files of a model's folder."""
    files = [re.sub(r"(?<=\.py):.*", "", str(given), flags=re.DOTALL) for given in inputs if given is not None]
    files += [str(Path(file).with_name("labels.txt")) for file in files if file.endswith(".tok")]
    files += [str(part) for file in files for part in files_of_model(expanded(file))]
    for path in paths or ():
        require_writable(path, files)
        for file in files:
            if _is_table_of(file, path):
                raise InputError(
                    f"{path} is the symbol table of {file}, and would be overwritten. Choose another name."
                )
        if path.suffix.lower() not in endings:
            raise InputError(f"-o {path}: end the name in one of {', '.join(endings)}.")
        if path.suffix.lower() in IMAGES:
            require_installed(drawn_by, f"-o {path}")


def _is_table_of(given: str, output: Path) -> bool:
    """An .att file may have any ending, so it is told as its reader tells it."""
    stem = os.path.splitext(given)[0]
    if not any(is_same_file(output, stem + ending) for ending in TABLE_ENDINGS):
        return False
    with tolerating(ExtractorError):  # such as that it is a checkpoint, or no file
        return is_att(TextFile(given, expanded(given), read_text(given), None))
    return False


def write_all(source: Any, paths: Iterable[Path] | None) -> None:
    for path in paths or ():
        source.save(path)
        note(f"Wrote {path}")


def write_weights(model: Any, path: Path) -> None:
    import torch

    content = io.BytesIO()
    torch.save(model.state_dict(), content)
    write_atomically(path, content.getvalue())
    note(f"Wrote {path}")


def write_plot(plot: Any, path: Path) -> None:
    write_atomically(path, plotted(plot, path.suffix.lower()[1:]))
    note(f"Wrote {path}")
