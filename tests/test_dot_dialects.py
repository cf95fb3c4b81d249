"""DOT as other tools and people write it."""

import logging
import random
from xml.etree import ElementTree

import pygraphviz
import pytest
from aalpy.automata import Dfa, MealyMachine, MooreMachine, NDMooreMachine, Sevpa, Vpa
from aalpy.utils import (
    generate_random_markov_chain,
    generate_random_mdp,
    generate_random_ONFSM,
    generate_random_smm,
    save_automaton_to_file,
)
from hypothesis import given, settings, strategies as st
from models import words_up_to
from pyformlang.finite_automaton import EpsilonNFA
from pyformlang.fst import FST
from pyformlang.pda import PDA
from typer.testing import CliRunner

import extractor
from extractor import ExtractorError, InputError
from extractor.cli.main import app
from extractor.demo import CHECKPOINT
from extractor.formats.dot.syntax import parse_dot
from extractor.formats.dot.text import unescaped

ODD = ["a", "b", "0", "1", "a,b", "a-c", "put(x,y)", "(", ")", ",", "[0]", "a b", "x|y", "<a>", "λ", "eps", "é"]
odd_alphabets = st.lists(st.sampled_from(ODD), min_size=1, max_size=3, unique=True)


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "m.dot").write_text(text, "utf-8")
        return extractor.load(tmp_path / "m.dot", **options)

    return load


def drawn(statements):
    return f"digraph {{\n__start0 -> s0;\n{statements}\n}}\n"


def by_learnlib(statements):
    return f'digraph g {{\n{statements}\n__start0 [label="" shape="none" width="0" height="0"];\n__start0 -> s0;\n}}\n'


def by_aalpy(automaton):
    return save_automaton_to_file(automaton, file_type="string")


def by_flexfringe(*states, edges='0 -> 1 [label="a "]; 1 -> 0 [label="a "]; 1 -> 1 [label="b "];'):
    nodes = "".join(f'{q} [label="{q} #9 fin: {fin} \n path: 1:3 , 0:5 , "];' for q, fin in enumerate(states))
    return f'// produced with flexfringe\ndigraph DFA {{ 0 [label="root" shape=box]; I -> 0; {nodes} {edges} }}'


def last_output(automaton, word):
    automaton.reset_to_initial()
    return [automaton.step(token) for token in word or [None]][-1]


@settings(max_examples=150)
@given(data=st.data(), alphabet=odd_alphabets, kind=st.sampled_from([Dfa, MooreMachine, MealyMachine]))
def test_what_aalpy_writes_gives_aalpys_outputs(load, data, alphabet, kind):
    states = [f"s{q}" for q in range(data.draw(st.integers(1, 4)))]
    state, output = st.sampled_from(states), st.sampled_from(["ok", "a / b", "A|B", "f(1,2)", "7"])
    if kind is MealyMachine:
        setup = {q: {token: data.draw(st.tuples(output, state)) for token in alphabet} for q in states}
    else:
        label = st.booleans() if kind is Dfa else output
        setup = {q: (data.draw(label), {token: data.draw(state) for token in alphabet}) for q in states}
    automaton = kind.from_state_setup(setup)
    machine, words = load(by_aalpy(automaton)), words_up_to(3, alphabet, int(kind is MealyMachine))
    assert set(machine.alphabet) == set(alphabet)
    assert machine.run_batch(words) == [last_output(automaton, word) for word in words]


@settings(max_examples=30)
@given(data=st.data(), single_entry=st.booleans())
def test_aalpys_visibly_pushdown_automata_are_read_as_such(load, data, single_entry):
    states = [f"q{q}" for q in range(data.draw(st.integers(1, 2)))]
    state = st.sampled_from(states)
    guards = [(q, "(") for q in states] if single_entry else ["A", "B"]
    setup = {}
    for q in states:
        row = {")": [(data.draw(state), "pop", guard) for guard in guards], "x": [(data.draw(state), None, None)]}
        if not single_entry:
            row["("] = [(data.draw(state), "push", data.draw(st.sampled_from(guards)))]
        setup[q] = data.draw(st.booleans()), row
    automaton = (Sevpa if single_entry else Vpa).from_state_setup(setup, init_state_id="q0")
    words = words_up_to(5, "()x", 0)
    assert load(by_aalpy(automaton)).run_batch(words) == [automaton.accepts(word) for word in words]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: generate_random_mdp(4, 2, 3), "Markov decision process"),
        (lambda: generate_random_smm(4, 2, 3), "stochastic Mealy machine"),
        (lambda: generate_random_markov_chain(4), "Markov chain"),
        (lambda: generate_random_ONFSM(4, 2, 9, 1), "must be deterministic"),
        (
            lambda: NDMooreMachine.from_state_setup({"p": ("x", {"a": ["p", "q"]}), "q": ("y", {})}),
            "must be deterministic",
        ),
    ],
)
def test_aalpys_stochastic_models_are_named_and_refused(load, make, cause):
    random.seed(0)
    with pytest.raises(InputError, match=cause):
        load(by_aalpy(make()))


@settings(max_examples=100)
@given(data=st.data(), alphabet=odd_alphabets)
def test_what_pyformlang_writes_accepts_what_it_does(tmp_path, data, alphabet):
    state, automaton = st.sampled_from([0, 1, "q;r", "s t"]), EpsilonNFA()
    moves = data.draw(st.lists(st.tuples(state, st.sampled_from([*alphabet, "epsilon"]), state), max_size=8))
    automaton.add_transitions(moves)
    for start in data.draw(st.sets(state, min_size=1)):
        automaton.add_start_state(start)
    for final in data.draw(st.sets(state)):
        automaton.add_final_state(final)
    automaton.write_as_dot(tmp_path / "m.dot")
    machine = extractor.load(tmp_path / "m.dot")
    assert set(machine.alphabet) == {token for _, token, _ in moves} - {"epsilon"}
    words = words_up_to(3, machine.alphabet, 0)
    assert machine.run_batch(words) == [automaton.accepts(word) for word in words]


def test_pyformlangs_pushdown_automata_and_transducers(tmp_path):
    pda = PDA(start_state="p", start_stack_symbol="Ž", final_states=["f"])
    pda.add_transitions(
        [
            ("p", "a", "Ž", "p", ["A", "Ž"]),
            ("p", "a", "A", "p", ["A", "A"]),
            ("p", "epsilon", "A", "q", ["A"]),
            ("q", "b", "A", "q", []),
            ("q", "epsilon", "Ž", "f", ["Ž"]),
        ]
    )
    pda.write_as_dot(path := tmp_path / "m.dot")
    assert extractor.compare(path, "anbn").status == "equal"
    assert not extractor.load(path, format="empty-stack").accepts("ab")
    pda.to_empty_stack().write_as_dot(path)
    assert extractor.load(path).run_batch(["aabb", "aab", ""]) == [True, False, False]
    fst = FST()
    fst.add_start_state("p")
    fst.add_transition("p", "a", "p", ["x", "y"])
    fst.write_as_dot(path)
    with pytest.raises(InputError, match="transducer of pyformlang"):
        extractor.load(path)


def test_two_moore_machines_of_learnlib_differ(load):
    edges = 's0 -> s1 [label="a,b"]; s1 -> s0 [label="a,b"];'
    first, second = (
        load(by_learnlib(f's0 [shape="circle" label="0 / low"]; s1 [shape="circle" label="1 / {output}"]; {edges}'))
        for output in ("high", "on/off")
    )
    assert second.run_batch([[], ["a,b"]]) == ["low", "on/off"]
    assert extractor.compare(first, second).witness == ("a,b",)


@pytest.mark.parametrize(
    ("label", "outputs"),
    [
        ('"SYN(V,V,0)/ACK(NEXT,0)"', {"SYN(V,V,0)": "ACK(NEXT,0)"}),
        ('"GET /a / 200"', {"GET /a": "200"}),
        ('"f(g(1,2),3), h/x"', {"f(g(1,2),3)": "x", "h": "x"}),
        ('"(,a,)/x"', {"(": "x", "a": "x", ")": "x"}),
        (r'"a/x\lb/y\l"', {"a": "x", "b": "y"}),
        ('"//x"', {"/": "x"}),
        (
            "<Hello | Key<br />Alert (fatal) / Closed>",
            {"Hello": "Alert (fatal) / Closed", "Key": "Alert (fatal) / Closed"},
        ),
        ("<<b>a</b>/x<BR/>b/&lt;y&gt;>", {"a": "x", "b": "<y>"}),
        (
            "<<table><tr><td>a</td><td>/</td><td>x</td></tr><tr><td>b</td><td>/y</td></tr></table>>",
            {"a": "x", "b": "y"},
        ),
    ],
)
def test_labels_of_mealy_machines(load, label, outputs):
    machine = load(drawn(f"s0 -> s0 [label={label}];"))
    assert {token: machine.run([token]) for token in machine.alphabet} == outputs


def test_a_tools_file_that_someone_gave_a_list(load):
    text = by_learnlib('s0 [shape="doublecircle"]; s0 -> s0 [label="a"]; s0 -> s1 [label="b"]; s1 -> s1 [label="a,b"];')
    assert load(text).alphabet == ("a", "b")
    assert load(text, format="learnlib").alphabet == ("a", "b", "a,b")


@pytest.mark.parametrize(
    ("states", "options", "outputs"),
    [
        (["0:4 ,", "1:9 ,"], {}, [False, True, False]),
        (["", "0:1 , 1:9 ,"], {}, [False, True, False]),
        (["0:0 , 1:2 ,", "0:3 , 1:0 ,"], {}, [True, False, False]),
        (["cat:4 ,", "dog:9 ,"], {}, ["cat", "dog", None]),
        (["0:4 ,", "1:9 ,"], {"format": "moore"}, ["0", "1", None]),
    ],
)
def test_flexfringe_counts_the_words_that_end_in_a_state(load, states, options, outputs):
    assert load(by_flexfringe(*states), **options).run_batch(["", "ab", "b"]) == outputs


@pytest.mark.parametrize(
    ("text", "cause", "format", "output"),
    [
        (drawn('s0 [label="low"]; s0 -> s0 [label=a];'), "may hold an output", "moore", "low"),
        (drawn('s0 [label="q0\\nlow"]; s0 -> s0 [label=a];'), "may hold an output", "moore", "low"),
        (drawn("s1 [fillcolor=red]; s0 -> s1 [label=a];"), "differ in shape or colour", "acceptor", False),
        (drawn('s0 -> s0 [label=a]; s0 -> s0 [label="b/x"];'), "only some edges", "acceptor", False),
        (drawn('s0 [label="q|x"]; s0 -> s0 [label="a/y"];'), "both on its states and on its edges", "mealy", "y"),
        (drawn('s0 [shape=doublecircle]; s0 -> s0 [label="a/y"];'), "outputs or moves of a stack", "mealy", "y"),
        (drawn('s0 [shape=doublecircle]; s0 -> s0 [label="a, Z → A"];'), "moves of a stack", "acceptor", True),
        (drawn('s0 [peripheries=2]; s0 -> s0 [label=a]; s0 -> s0 [label="b, Z / A"];'), "a stack", "acceptor", True),
        (drawn('s0 -> s0 [label="a/x:1"];'), "stochastic", "mealy", "x:1"),
        (by_flexfringe("1:2 ,", edges='0 -> 0 [label="a 12 "];'), "probabilistic", "acceptor", True),
        (by_learnlib('s0 [shape="doublecircle"]; s0 -> s0 [style="bold" label="a"];'), "procedural", "acceptor", True),
    ],
)
def test_a_doubtful_file_names_the_flag_that_settles_it(load, text, cause, format, output):
    with pytest.raises(InputError, match=cause) as refusal:
        load(text)
    assert "--format" in str(refusal.value) and format in str(refusal.value)
    assert load(text, format=format).run(["a"]) == output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (by_flexfringe("0:4 , 1:4 ,", ""), "as many words"),
        (by_flexfringe("1:4 ,", edges=r'0 -> 0 [label="a \nt >= 3"];'), "tests more than a token"),
    ],
)
def test_what_flexfringe_learns_besides(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


@pytest.mark.parametrize("sign", ["ε", "ɛ", "λ", "eps", '"&epsilon;"', '"&#x3b5;"', "<&#949;>"])
def test_signs_for_the_empty_move(load, sign):
    machine = load(drawn(f"s2 [peripheries=2]; s0 -> s1 [label={sign}]; s1 -> s2 [label=a];"))
    assert machine.alphabet == ("a",) and machine.accepts("a")


def test_a_colour_beside_double_circles_does_not_accept(load):
    machine = load(drawn("s0 [color=green]; s1 [shape=doublecircle]; s0 -> s1 [label=a];"))
    assert machine.run_batch(["", "a"]) == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "strict digraph { a -> b [label=x]; a -> b [label=y]; b -> a [label=z]; edge [label=w]; b -> a; a -> a }",
        'digraph {\n  # a -> c\n a -> b [label="#"] # b -> c\n}',
    ],
)
def test_edges_are_those_that_graphviz_finds(text):
    theirs = pygraphviz.AGraph(string=text, strict=text.startswith("strict"), directed=True)
    ours = [(edge.source, edge.target, edge.attributes["label"]) for edge in parse_dot(text, "m").edges]
    assert sorted(ours) == sorted((*edge, edge.attr["label"]) for edge in theirs.edges())


@pytest.mark.parametrize("label", ["&lt;a&gt;", "&amp;lt;", "&#x41;&#66;", "&nosuch;", "a & b", "&eacute;"])
def test_entities_are_those_that_graphviz_shows(label):
    picture = pygraphviz.AGraph(string=f'digraph {{ a [label="{label}"] }}').draw(format="svg", prog="dot")
    assert unescaped(label) == ElementTree.fromstring(picture).find(".//{*}text").text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (drawn("s0 -> s1 [label=a];"), "No state accepts"),
        (drawn('s0 [peripheries=2]; s0 -> s0 [label="a|b"];'), "is one token"),
        ("strict " + drawn("s0 [peripheries=2]; s0 -> s0 [label=a]; s0 -> s0 [label=b];"), "strict"),
    ],
)
def test_a_likely_slip_is_said(load, caplog, text, said):
    load(text)
    assert [record.levelno for record in caplog.records if said in record.getMessage()] == [logging.WARNING]


def test_commands_and_reports_say_which_dialect(tmp_path):
    path = tmp_path / "m.dot"
    path.write_text(by_aalpy(Dfa.from_state_setup({"s0": (True, {"0": "s0", "1": "s0"})})))
    for command in (["run", path, "0"], ["compare", path, "tomita4"], ["classify", path]):
        done = CliRunner().invoke(app, list(map(str, command)))
        assert done.stderr == f"Read {path} as an acceptor in AALpy's DOT.\n"
    assert "AALpy" in extractor.extract(CHECKPOINT, "01", path, data=["01"], format="acceptor").target
    with pytest.raises(InputError, match=r"one of .*csv.*mealy"):
        extractor.load(path, format="mealey")


@settings(max_examples=300)
@given(data=st.data(), format=st.sampled_from([None, None, "moore", "mealy", "acceptor", "aalpy"]))
def test_a_damaged_dialect_gives_only_our_errors(load, data, format):
    texts = [
        by_flexfringe("0:4 ,", "1:9 ,"),
        by_learnlib('s0 [label="0 / x"]; s0 -> s0 [label="a"];'),
        drawn('s0 -> s0 [label=<a | b<br/>x>]; s0 -> s0 [label="f(1,2) / y"];'),
        drawn("s0 [peripheries=2]; s0 -> s0 [label=\"( / push(A)\"]; s0 -> s0 [label=\") / ('s0', '(')\"];"),
    ]
    text = data.draw(st.sampled_from(texts))
    at = data.draw(st.integers(0, len(text)))
    damaged = (
        text[:at] + data.draw(st.text(' "\\/|,:<>()\n01²', max_size=2)) + text[at + data.draw(st.integers(0, 6)) :]
    )
    try:
        assert load(damaged, format=format).n_states >= 1
    except ExtractorError as error:
        assert len(str(error)) < 500
