"""What goes into a paper: regexes, transition tables, TikZ, and the layouts of pictures."""

import itertools
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import models as m
import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from IPython.core.formatters import DisplayFormatter
from markdown_it import MarkdownIt
from strategies import finite_machines, tokens
from test_cli import run
from test_files import SAVED
from test_notebook import page as page, texts

import extractor
from extractor import CounterMachine, FiniteMachine, InputError, ProbabilisticMachine, TooLarge, target
from extractor.display.page import html_page
from extractor.machines.finite import crawl

AWKWARD = [*"_#%$\\^~{}&ε⊥é<>|\"'`[]*;,中 \n", "a--b", "Ġthe", "\\end{document}", "<b>", "&amp;"]
SOURCE = ProbabilisticMachine("ab", [[0, 1], [0, 1]], [[0.5, 0.3, 0.2], [0.9, 0, 0.1]])
WITH_A_SINK = FiniteMachine("ab", [[1, 3], [3, 2], [1, 3], [3, 3]], ["start", "x", "y", "error"])


def symmetric_group(n, generators=None):
    moves = {"".join(map(str, p)): p for p in generators or itertools.permutations(range(n))}
    return crawl(list(moves), tuple(range(n)), lambda state, token: tuple(moves[token][i] for i in state), str)


def arithmetic():
    """Modulo 5, from left to right."""

    def step(state, token):
        if state is None or token.isdigit() != bool(state[1]):
            return None
        value, sign = state
        if not sign:
            return value, token
        return {"+": value + int(token), "-": value - int(token), "*": value * int(token)}[sign] % 5, ""

    return crawl("01234+-*", (0, "+"), step, lambda state: state[0] if state and not state[1] else "?").minimized()


def awkward():
    rows = [[0] * 11 + [1] * 11 + [2] * 10, [i % 3 for i in range(len(AWKWARD))], [0] * len(AWKWARD)]
    return FiniteMachine(AWKWARD, rows, ["$x_1$", "50%", "[a\\b"])


def random_dfa(n, alphabet):
    rng = np.random.default_rng(0)
    return FiniteMachine(alphabet, rng.integers(n, size=(n, len(alphabet))), (rng.random(n) < 0.5).tolist())


def parts(picture):
    """The SVG's states and edges, by their ids."""
    groups = [g for g in ElementTree.fromstring(picture.svg).iter() if re.fullmatch(r"(s\d+)+", g.get("id", ""))]
    assert len({g.get("id") for g in groups}) == len(groups)
    return {g.get("id"): g for g in groups}


def pixels(picture):
    png = picture.image("png")
    return int.from_bytes(png[16:20]), int.from_bytes(png[20:24])


@pytest.mark.parametrize(
    ("language", "regex"),
    [
        ("tomita1", "1*"),
        ("tomita2", "(10)*"),
        ("tomita3", "(0|11)*(1|00)*"),
        ("tomita4", "(0?0?1)*0?0?"),
        ("tomita5", "(00|11|(01|10)(00|11)*(01|10))*"),
        ("tomita6", "(10|(0|11)(01)*(1|00))*"),
        ("tomita7", "0*1*0*1*"),
        ("parity", "(0|10*1)*"),
        *((own, own) for own in ("[01]*0110[01]*", "[01]*1[01]{3}", "(ab){20}", "a?b?c?", "()", "(anbn)", "(/a{9})")),
    ],
)
def test_a_regex_is_as_one_would_write_it(language, regex):
    assert target(language).regex() == regex and extractor.compare(language, regex).status == "equal"


def test_a_regex_of_long_tokens_and_of_many():
    assert target("(open (read|write)* close)*", "open,read,write,close").regex() == "(open (read|write)* close)*"
    assert target("w7 [^w7]* w8 .", [f"w{i}" for i in range(300)]).regex() == "w7 [^w7]* w8 ."
    assert target(r"[0-4]([+*\-][0-4])*").regex() == r"([0-4][+*\-])*[0-4]"
    assert CounterMachine.of(target("tomita2")).regex() == "(10)*"
    assert SOURCE.support().regex() == SOURCE.next_symbols().regex() == "(b?a)*b?"


@settings(max_examples=40)
@given(st.sampled_from(["01", "abc", "*\\", "]-^", " \n"]).flatmap(lambda alphabet: finite_machines(alphabet, 4)))
@example(target("a{8}(aa)*"))
@example(target("(aa)+b(aaa){2,}"))
def test_a_regex_is_its_machine(machine):
    regex = machine.regex(max_length=2000)
    assert extractor.compare(machine, regex).status == "equal"
    for word in m.words_up_to(5, machine.alphabet, 0):
        assert bool(re.fullmatch(regex, "".join(word))) == machine.accepts(word)


@settings(max_examples=40)
@given(st.lists(tokens, min_size=1, max_size=3, unique=True).flatmap(lambda alphabet: finite_machines(alphabet, 3)))
@example(FiniteMachine(["a", "a*", "a a", "aa"], [[0, 1, 2, 1], [1, 2, 0, 0], [2, 0, 2, 2]], [True, True, False]))
@example(FiniteMachine(["(1", "'", "ε1", "|"], [[1, 0, 2, 1], [2, 1, 0, 2], [0, 2, 2, 1]], [False, True, False]))
def test_a_regex_of_any_tokens_reads_back(machine):
    assert extractor.compare(machine, machine.regex(max_length=2000)).status == "equal"


def test_where_there_is_no_regex():
    for machine in (random_dfa(20, "abc"), random_dfa(10**5, "ab")):
        with pytest.raises(TooLarge, match="No short regex"):
            machine.regex()
    with pytest.raises(TooLarge, match="up to 5 characters"):
        target("tomita7").regex(5)
    for machine in (target("anbn"), target("dyck2"), WITH_A_SINK, target("parity").mealy(), SOURCE):
        with pytest.raises(InputError, match="has no regex: that takes a DFA"):
            machine.regex()


@pytest.mark.parametrize(
    ("machine", "lines"),
    [
        (target("parity"), ["state,0,1,output", "→ s0,s0,s1,accept", "s1,s1,s0,reject"]),
        (WITH_A_SINK, ["state,a,b,output", "→ s0,s1,s3,start", "s1,s3,s2,x"]),
        (target("parity").mealy(), ["state,0,1", "→ s0,s0 / 1,s1 / 0", "s1,s1 / 0,s0 / 1"]),
        (SOURCE, ["state,a,b,ends", "→ s0,s0 (0.5),s1 (0.3),0.2", "s1,s0 (0.9),s1 (0),0.1"]),
        (target("anbn"), ["state,a,b,output", "→ A,A / c+1,c>0: B / c-1,reject", ",,c≤0: dead,"]),
        (
            target("w#wr"),
            ["state,top,a,b,#,output", "→ s0,any,s0 / push A,s0 / push B,s1,reject", "s1,⊥,s2,s2,s2,accept"],
        ),
        (target("[a-z][0-9]"), ["state,a–z,0–9,output", "→ s0,s1,s2,reject", "s1,s2,s3,reject"]),
    ],
)
def test_each_kind_has_a_table(machine, lines):
    assert [",".join(line) for line in machine.table().grid()[:3]] == lines


def test_a_table_shows_itself_and_its_text_stays_text():
    text = "state | 0   1  | output\n------+--------+-------\n → s0 | s0  s1 | accept\n   s1 | s1  s0 | reject"
    assert DisplayFormatter().format(target("parity").table())[0]["text/plain"] == text
    table = awkward().table(["*a*", "<i>", "a|b"])
    for markup in (table._repr_html_(), MarkdownIt().enable("table").render(table.markdown())):
        rows = ElementTree.fromstring(markup).iter("tr")
        assert [["".join(cell.itertext()) for cell in row] for row in rows] == table.grid()
    large = random_dfa(2000, "ab").table()
    assert "1,940 more" in repr(large) and len(str(large).splitlines()) == 2002
    with pytest.raises(TooLarge, match="too large for LaTeX"):
        large.latex()


def test_states_take_names():
    machine = target("tomita4")
    assert {"ε", "00", "000"} <= set(texts(machine.draw(names="shortest")))
    assert [line[0] for line in target("anbncn").table("shortest").grid() if line[0]][1:] == ["→ ε", "ab", "abc", "b"]
    for names in (["s0", "one", "s2", "end"], {1: "one", "s3": "end"}, "s1=one, 3=end", "s0,one,s2,end"):
        assert [line[1] for line in machine.table(names).grid()] == ["0", "one", "s2", "end", "end"]
    problems = {
        "4 states, and got 1 name": "words",
        "no state 's9'": {"s9": "x"},
        "of its own": {0: "s1"},
        "not name": 3,
    }
    for problem, names in problems.items():
        with pytest.raises(InputError, match=problem):
            machine.draw(names=names)


def test_the_caption_can_go():
    picture = target("parity").draw(caption=False)
    assert sorted(texts(picture)) == ["0", "0", "1", "1", "s0", "s1"] and "DFA" in picture.caption


@pytest.mark.parametrize("layout", ["horizontal", "vertical", "circle", "table"])
def test_every_layout_has_the_ids_that_the_report_lights(layout):
    for machine in (target("tomita4"), symmetric_group(3), FiniteMachine("a", [[0]], [True])):
        drawn, rows = parts(machine.draw(layout=layout)), list(enumerate(machine.transitions.tolist()))
        classes = {f"s{q}": "node" for q, _ in rows} | {f"s{q}s{to}": "edge" for q, row in rows for to in row}
        assert {name: part.get("class") for name, part in drawn.items()} == classes
        assert all(any(child.tag.endswith(("path", "polygon", "ellipse")) for child in part) for part in drawn.values())


@pytest.mark.browser
@pytest.mark.parametrize("machine", [symmetric_group(3), arithmetic()], ids=["circle", "table"])
def test_the_reader_steps_through_a_circle_and_a_table(page, machine):
    page.set_content(
        html_page("", machine, [[], [], []], [], [], {"alphabet": machine.alphabet, **machine.page_tables()})
    )
    page.fill("#word", machine.alphabet[2])
    state = machine.transitions[0, 2]
    assert page.get_attribute(".node.here", "id") == f"s{state}"
    assert page.eval_on_selector(f"#s0s{state} path", "path => getComputedStyle(path).stroke") == "rgb(213, 94, 0)"


def test_a_group_is_drawn_on_a_circle():
    drawn = parts(symmetric_group(3).relabelled(len).draw())
    labels = [next(child for child in drawn[f"s{q}"] if child.tag.endswith("text")) for q in range(6)]
    places = np.array([complex(float(label.get("x")), float(label.get("y"))) for label in labels])
    assert np.ptp(np.abs(places - places.mean())) < 1


def test_a_tangle_is_drawn_as_its_table():
    machine = arithmetic()
    assert machine.n_states == 19 and max(pixels(machine.draw())) < 1100
    assert [text for text in texts(machine.draw()) if text][1:] == list(itertools.chain(*machine.table().grid()))
    assert "s6" not in texts(machine.draw(hide_dead=True)) and machine.sinks == {6}
    assert "tabular" in symmetric_group(4, [(1, 0, 2, 3), (1, 2, 3, 0)]).draw().tex
    assert "tabular" not in target("dyck2-depth3").draw().tex


def test_a_sink_is_hidden_only_if_the_caption_says_what_it_gives():
    assert "s3" in parts(WITH_A_SINK.draw())
    for machine, output in ((WITH_A_SINK, "error"), (target("tomita4").mealy(), "0")):
        picture = machine.draw(hide_dead=True)
        assert "s3" not in parts(picture) and f"always gives {output}" in picture.caption
    two_sinks = FiniteMachine("abc", [[1, 2, 3], [1, 1, 1], [2, 2, 2], [2, 0, 0]], "wxyz")
    assert {"s1", "s2"} & set(parts(two_sinks.draw(hide_dead=True))) == {"s1"}
    assert "s1" in parts(target("0*1[01]*").draw(hide_dead=True))


@pytest.mark.parametrize(
    ("others", "label"), [("x", "0–3, 5"), ("-", "0…3, 5"), ("0–3", "0…3, 5"), ("-…", "0, 1, 2, 3, 5")]
)
def test_a_range_never_looks_like_a_token(others, label):
    machine = FiniteMachine([*"01235", "4", others], [[0] * 5 + [1, 1], [1] * 7], [True, False])
    assert label in texts(machine.draw()) and "–3," not in machine.to_dot()


def test_ranges_beside_a_counter():
    machine = CounterMachine("abcd", "n", [("q", token, "n<=2", "n+1", "q") for token in "abc"], ["q"])
    assert "a–c, n≤2 / n+1" in texts(machine.draw()) and "a, n<=2 / n+1\\nb, n<=2" in machine.to_dot()


@settings(max_examples=15)
@given(finite_machines(most_states=6), st.sampled_from(["horizontal", "vertical", "circle"]))
def test_tikz_is_the_machine(machine, layout):
    tex, moves = machine.draw(layout=layout).tex, {}
    for q, style, label, to in re.findall(r"\\path \(s(\d)\) edge(.*?) node.*?{(.*)} \(s(\d)\);", tex):
        for token in label.split(", "):
            moves[int(q), token] = int(to)
            if "<->" in style:
                moves[int(to), token] = int(q)
    assert moves == {(q, token): machine.step(q, token) for q in machine.access for token in "ab"}
    nodes = re.findall(r"\\node\[(.*?)\] \(s(\d)\) at (\(.*?\))", tex)
    assert {int(q): "accepting" in style for style, q, _ in nodes} == {q: machine.output(q) for q in machine.access}
    assert len({place for _, _, place in nodes}) == len(nodes)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with TikZ")
def test_latex_compiles_alone_and_in_a_paper(tmp_path):
    machines = [awkward(), target("anbn"), target("dyck2"), SOURCE, target("parity").mealy(), symmetric_group(3)]
    things = [*(own.draw() for own in machines), *(own.table() for own in machines), arithmetic().draw()]
    things += [awkward().draw(word=AWKWARD, names=AWKWARD[-3:]), extractor.load(SAVED / "exact_counter_v1.json")]
    for i, thing in enumerate(things):
        thing.save(tmp_path / f"{i}.tex")
    inputs = "".join(f"\\resizebox{{5cm}}{{!}}{{\\input{{{i}}}}}\\par\n" for i in range(len(things)))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{tikz}\usetikzlibrary{automata}\begin{document}"
        + inputs
        + r"\typeout{THE END}\end{document}"
    )
    for name, said in (("0", "(1 page"), (str(len(machines)), "(1 page"), ("paper", "THE END")):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", name]
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=True).stdout
        assert said in log and "Missing character" not in (tmp_path / f"{name}.log").read_text(errors="replace")


def test_text_stays_text_in_latex():
    machine = FiniteMachine([*"_#%$\\^{&ε⊥é"], [[0] * 11], ["中"])
    label = r"\_, \#, \%, $\$$, $\backslash$, \texttt{\char94}, $\{$, \&, "
    label += r"\texttt{\char34}$\varepsilon$\texttt{\char34}, $\bot$, \'{e}"  # ε in quotes is a token
    assert label in FiniteMachine([*machine.alphabet, *"acegikmoqsuw"], [[0] * 11 + [1] * 12] * 2, "xy").draw().tex
    assert all(text.isascii() for text in (awkward().draw().tex, awkward().table().latex()))
    assert "U+4E2D" in machine.table().latex()


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    table = target("parity").table(["even", "odd"])
    assert run("convert", "tomita7", "--regex").stdout == "0*1*0*1*\n"
    assert run("convert", "parity", "--names", "even,odd", "--table").stdout == f"{table}\n"
    assert run("convert", "parity", "--names", "even,odd", "--table", "latex").stdout == table.latex() + "\n"
    assert run("convert", "--table", "markdown", "parity", "--names", "even,odd").stdout == table.markdown() + "\n"
    run("convert", "parity", "--names", "even,odd", "--layout", "vertical", "-o", "m.tex", "-o", "m.md")
    run("convert", "parity", "--names", "even,odd", "--table", "-o", "t.tex")
    assert "initial above, accepting] (s0) at (0, 0) {even};" in (tmp_path / "m.tex").read_text()
    assert (tmp_path / "m.md").read_text() == table.markdown() + "\n" and table.latex() in (
        tmp_path / "t.tex"
    ).read_text()
    assert run("demo", "-o", "d.tex").exit_code == 0 and (tmp_path / "d.tex").read_text().count("\\node[state") == 4


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("parity", "-o FILE, --regex or --table"),
        ("parity m.svg", "give -o m.svg"),
        ("parity --table html", "text, markdown, latex"),
        ("parity --layout round -o m.json -o m.tex", "horizontal, vertical, circle, table"),
        ("parity --layout circle -o m.dot", "--layout is for pictures"),
        ("parity --names a,b -o m.dot", "--names is for pictures and tables"),
        ("anbn --regex -o m.json", "has no regex"),
    ],
)
def test_the_command_names_what_is_wrong(arguments, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run("convert", *arguments.split())
    assert done.exit_code == 2 and problem in done.stderr and not list(tmp_path.iterdir())
