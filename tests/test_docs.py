import re
from pathlib import Path

import nbclient
import nbformat
import pytest
import torch

from extractor.demo import CHECKPOINT
from extractor.demo.train import Acceptor
from extractor.targets.builtin import LANGUAGES

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, model = page.read_text(), Acceptor()
    model.load_state_dict(torch.load(CHECKPOINT))
    names = {"model": model}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert [link for link in re.findall(r"\]\(([\w/.-]+)[#)]", text) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs(notebook, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    ran = nbclient.execute(nbformat.read(notebook, 4), cwd=tmp_path, timeout=240)
    shown = [kind for cell in ran.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert {"image/svg+xml", "text/html"} & set(shown)


def test_the_paper_is_mapped_to_tests_that_exist():
    text, tests = (ROOT / "docs/paper.md").read_text(), "".join(p.read_text() for p in ROOT.glob("tests/test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []


def test_every_built_in_language_is_defined():
    text = (ROOT / "docs/targets.md").read_text()
    assert [name for name in LANGUAGES if f"`{name.replace('depth3', 'depthK')}`" not in text] == []
