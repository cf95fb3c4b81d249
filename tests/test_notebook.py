"""Pictures, explanations, plots and the HTML report."""

import html
import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import models as m
import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings, strategies as st
from IPython.core.formatters import DisplayFormatter
from matplotlib.figure import Figure
from strategies import finite_machines, seeds, tokens
from test_cli import run
from test_linear_recurrences import Fading

import extractor
from extractor import FiniteMachine, InputError, plots
from extractor.demo import CHECKPOINT
from extractor.labels import show_output
from extractor.words import show_word

HOSTILE = ["</script><img src=x onerror=document.title='run'>", '$a$"&amp;\\']


@pytest.fixture(scope="module")
def no_000():
    return extractor.extract(CHECKPOINT, "01", "tomita7")


@pytest.fixture(scope="module")
def majority():
    return extractor.extract(extractor.compile("majority", "lstm"))


def texts(picture):
    return [
        text.text.replace("\xa0", " ").strip()
        for text in ElementTree.fromstring(picture.svg).iter()
        if text.tag.endswith("text")
    ]


def test_everything_shows_itself(no_000, monkeypatch):
    def shown(thing):
        return DisplayFormatter().format(thing)[0]

    assert "<svg" in shown(no_000)["text/html"] and "<table" in shown(no_000.machine_vs_target)["text/html"]
    assert all("<svg" in shown(thing)["image/svg+xml"] for thing in (no_000.machine, no_000.graph, no_000.draw()))
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert all("[notebook]" in shown(thing)["text/plain"] for thing in (no_000.machine, no_000.graph))
    assert "[notebook]" in shown(no_000)["text/html"] and "[notebook]" in run("demo", "-o", "m.svg").stderr


def test_parallel_edges_are_merged_and_the_dead_state_can_be_hidden():
    machine = extractor.target("tomita4")
    assert {"0, 1", "s3"} <= set(texts(machine.draw())) and "s3" not in texts(machine.draw(hide_dead=True))
    assert "b, c>0 / c-1" in texts(extractor.target("anbn").draw())
    assert "(step 3)" in texts(machine.draw(word="000"))


def test_a_huge_machine_shows_the_part_nearest_its_start():
    rng = np.random.default_rng(0)
    machine = FiniteMachine("abcdefgh", rng.integers(10**5, size=(10**5, 8)), (rng.random(10**5) < 0.5).tolist())
    drawn = texts(machine.draw())
    assert {f"s{q}" for q in machine.transitions[0]} <= set(drawn) and "nearest the start" in " ".join(drawn)


@settings(max_examples=20)
@given(st.lists(tokens, min_size=1, max_size=3, unique=True))
def test_any_tokens_can_be_drawn(alphabet):
    assert "s0" in texts(FiniteMachine(alphabet, [[0] * len(alphabet)], [alphabet[0]]).draw(word=alphabet))


@pytest.mark.parametrize(("ending", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_images(ending, start, tmp_path):
    assert run("convert", "dyck2", "-o", tmp_path / f"m.{ending}").exit_code == 0
    assert (tmp_path / f"m.{ending}").read_bytes().startswith(start)


def test_the_graph_is_sliced_to_what_one_output_depends_on():
    weights = {"rnn.weight_ih_l0": torch.eye(2), "rnn.weight_hh_l0": torch.eye(2), "out.weight": torch.eye(2)}
    drawn = set(texts(extractor.trace(weights, "ab").draw("unit", "output[0]")))
    assert {"h[0]", "x[a]"} <= drawn and not {"h[1]", "x[b]"} & drawn


@settings(max_examples=5)
@given(finite_machines(most_states=5))
def test_states_are_explained(machine):
    result = extractor.extract(extractor.compile(machine), method="limit")
    machine, words = result.machine, m.words_up_to(5, "ab", 0)
    stories = [result.explain_state(q) for q in range(machine.n_states)]
    for q, story in enumerate(stories):
        assert story.word == next(word for word in words if machine.trace(word)[-1][1] == q)
        for other in (s for s in stories if s is not story):
            assert story.suffix(other.state) == next(
                w for w in words if machine.run(story.word + w) != machine.run(other.word + w)
            )


def test_the_units_of_a_state_tell_it_apart_in_the_module(no_000):
    story, words = no_000.explain_state("s3"), torch.tensor(m.words_up_to(8, (0, 1), 8))
    h = no_000.model.gru(no_000.model.embedding(words))[0][:, -1]
    holds = [(h[:, int(unit[2:-1])] > bound) == (relation == ">") for unit, relation, bound in story.units]
    assert torch.stack(holds).all(0).tolist() == ["000" in "".join(map(str, word)) for word in words.tolist()]


def test_the_tutorials_network_reads_as_or_and_nand():
    result, (h0, h1, x) = extractor.extract(extractor.example("or-nand")), map(sympy.Symbol, ("h[0]", "h[1]", "x[1]"))
    first, second = result.explain_unit("h[0]"), result.explain_unit("h[1]")
    assert (first.gate, first.formula, second.gate, second.formula) == ("OR", x | h0 & h1, "NAND", ~(x & h0 & h1))
    assert r"\vee" in first._repr_markdown_()


@settings(max_examples=5)
@given(seeds)
def test_a_simplified_rule_holds_in_the_module_with_huge_weights(seed):
    model = m.randomized(m.Stock("RNN", units=3), seed)
    rule, huge = extractor.extract(model, "abc", method="limit").explain_unit("h[1]"), m.with_huge_weights(model)
    words = torch.randint(3, (10, 6), generator=torch.Generator().manual_seed(seed))
    for word, h in zip(words.tolist(), torch.nn.functional.pad(huge.rnn(huge.embed(words))[0], (0, 0, 1, 0)).tolist()):
        for symbol, before, after in zip(word, h, h[1:]):
            truths = {f"x[{token}]": s == symbol for s, token in enumerate("abc")}
            truths |= {
                f"h[{i}]{test}": v * sign > 0 for i, v in enumerate(before) for test, sign in (("", 1), ("<0", -1))
            }
            value = rule.formula.subs({s: truths[str(s)] for s in rule.formula.free_symbols})
            assert (value is sympy.true or (value.is_Number and value > 0)) == (after[1] > 0)


def test_a_word_shows_where_network_and_limit_part(no_000):
    story = no_000.explain_word()
    assert story.word == no_000.fidelity.witness and story.steps[-1]["limit"].endswith("≠")
    assert (story.parting.network > 0.5) != (story.parting.limit > 0.5) and story.parting.unit in repr(story)
    assert extractor.extract(extractor.example("or-nand")).explain_word("0110").parting is None


def test_a_counter_is_explained(majority, no_000):
    story = majority.explain_counter()
    assert story.cells == ("c1[2]",) and set(story.moves) == {"c+1", "c-1"}
    with pytest.raises(InputError, match="no named counter"):
        no_000.explain_counter()


def test_curves_are_drawn_from_plain_numbers():
    assert list(plots.growth({1: 2, 2: 4}, "h", Figure().add_subplot()).lines[0].get_ydata()) == [2, 4]
    assert list(plots.scale_curve({1: 0.5, 2: 1}, "h", Figure().add_subplot()).lines[0].get_ydata()) == [50, 100]


def test_plots_take_and_return_axes(no_000, majority):
    attended = extractor.attend(extractor.TransformerAcceptor(2, 4), "0110")
    proved = extractor.extract(extractor.compile("parity"), method="observed", certify=True)
    special = {"cells": majority, "attention": attended, "certificate": proved}
    special["error_by_size"] = extractor.extract(CHECKPOINT, "01", states=2, data=["0010", "11"] * 5, timeout=24)
    special["eigenvalues"] = extractor.extract(Fading(), "01", method="observed")
    for name in plots.__all__:
        ax = Figure().add_subplot()
        assert getattr(plots, name)(special.get(name, no_000), ax=ax) is ax
        assert ax.images or (ax.get_legend() and ax.get_xlabel() and ax.get_ylabel())
    counter, cell = plots.cells(majority, "aaabb", Figure().add_subplot()).lines
    assert counter.get_ydata().tolist() == cell.get_ydata().round().tolist() == [0, 1, 2, 3, 2, 1]


@pytest.fixture
def report(tmp_path):
    extractor.extract(CHECKPOINT, HOSTILE, seed=7).save(tmp_path / "report.html")
    return tmp_path / "report.html"


def test_the_report_is_one_page_in_which_tokens_stay_text(report):
    page = report.read_text()
    assert HOSTILE[0] not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["alphabet"] == HOSTILE
    assert page.count("<img alt") == 4 and all(word in html.unescape(page) for word in ("assumed", "torch 2", ">7<"))


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        yield browser.new_page()


@pytest.mark.browser
def test_the_reader_steps_through_a_word(page, report):
    page.goto(report.as_uri())
    page.fill("#word", ",".join([HOSTILE[0]] * 3))
    assert page.inner_text("#status") == "After 3 of 3: s3, reject"
    page.click("#back")
    assert page.get_attribute(".node.here", "id") == "s2"
    page.click("#play")
    page.wait_for_selector("#s3.here")
    assert page.locator("#steps button").nth(1).inner_text() == HOSTILE[0] and page.title() != "run"


class Bigrams(torch.nn.Embedding):
    """A language model over a and b, with the end as its third id and bos as its fourth."""

    def __init__(self):
        super().__init__(4, 3, _weight=torch.tensor([[0.0, 1, 0], [1, 0, 1], [0, 0, 0], [1, 1, 0]]))


RESULTS = {
    "dfa": lambda: extractor.extract(CHECKPOINT, "ab"),
    "moore": lambda: extractor.extract(extractor.compile(FiniteMachine("ab", [[1, 0], [2, 1], [0, 2]], "xyz"))),
    "mealy": lambda: extractor.extract(CHECKPOINT, "ab").mealy(),
    "counter": lambda: extractor.extract(extractor.compile("majority", "lstm")),
    "pushdown": lambda: extractor.extract(m.randomized(extractor.StackAcceptor(2, 2), 3), "ab", method="limit"),
    "probabilistic": lambda: extractor.extract(Bigrams(), "ab", bos=3, eos=2, head="probabilities"),
}


@pytest.mark.browser
@pytest.mark.parametrize("kind", RESULTS)
def test_every_kind_of_machine_is_shown_and_steps_as_in_python(page, kind, tmp_path):
    result, errors = RESULTS[kind](), []
    result.save(tmp_path / "report.html")
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((tmp_path / "report.html").as_uri())
    assert result.machine.kind == kind and page.locator("#s0").is_visible()
    assert str(result.trust) in page.inner_text("#answer")
    for word in [*m.words_up_to(3, "ab"), ("b", *"a" * 70)]:
        page.fill("#word", show_word(word))
        _, config, output = result.machine.trace(word)[-1]
        assert page.inner_text("#status").endswith(f"{result.machine.show_config(config)}, {show_output(output)}")
    assert not errors


@pytest.mark.browser
def test_an_unreduced_limit_is_shown_as_its_circuit(page, no_000, tmp_path):
    unreduced = extractor.load(Path(__file__).parent / "saved/exact_counter_v1.json")
    replace(no_000, machine=unreduced).save(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert "drawn as its circuit" in page.get_attribute("svg", "aria-label") and "--trace" in page.inner_text(
        "#stepper"
    )
