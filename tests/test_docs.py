import json
import re
from pathlib import Path

import pytest
import torch

from extractor.demo import CHECKPOINT
from extractor.demo.train import Acceptor
from extractor.languages.builtin import LANGUAGES

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    text, model = page.read_text(), Acceptor()
    model.load_state_dict(torch.load(CHECKPOINT))
    names = {"model": model}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert [link for link in re.findall(r"\]\(([\w/.-]+)[#)]", text) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs(notebook, capsys):
    names = {}
    for cell in json.loads(notebook.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert capsys.readouterr().out


def test_every_built_in_language_is_defined():
    text = (ROOT / "docs/targets.md").read_text()
    assert [name for name in LANGUAGES if f"`{name.replace('depth3', 'depthK')}`" not in text] == []
