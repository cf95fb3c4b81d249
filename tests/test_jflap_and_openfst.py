"""JFLAP's files, against a simulator that works as JFLAP's does, and OpenFst's weights and transducers."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings, strategies as st
from models import words_up_to
from strategies import one_counter_machines, pushdown_machines

import extractor
from extractor import FiniteMachine, InputError, TooLarge
from extractor.targets.files import read_language

SAVED = Path(__file__).parent / "saved"


def jff(kind, transitions, finals=(), states=4):
    """Each transition is (from, to, read), and then pop and push, or an output."""
    tags = ("from", "to", "read", *(("pop", "push") if kind == "pda" else ("transout",)))
    marks = ["<initial/>" * (q == 0) + "<final/>" * (q in finals) for q in range(states)]
    parts = [f'<state id="{q}">{mark}</state>' for q, mark in enumerate(marks)]
    for fields in transitions:
        parts.append("<transition>" + "".join(f"<{t}>{x}</{t}>" for t, x in zip(tags, fields)) + "</transition>")
    return f"<structure><type>{kind}</type><automaton>\n" + "\n".join(parts) + "</automaton></structure>"


@pytest.fixture
def file(tmp_path):
    def write(text, name="m.jff"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def jflap_accepts(path, word, by_empty_stack=False):
    """Labels are matched as text. The stack starts as Z, and has its top first."""
    root = ElementTree.parse(path)
    start = next(state.get("id") for state in root.iter("state") if state.find("initial") is not None)
    finals = {state.get("id") for state in root.iter("state") if state.find("final") is not None}
    moves = [[t.findtext(tag, "") for tag in ("from", "read", "pop", "push", "to")] for t in root.iter("transition")]
    met = [(start, "".join(word), "Z")]
    for state, rest, stack in met:
        if not rest and (not stack if by_empty_stack else state in finals):
            return True
        for source, read, pop, push, target in moves:
            reads = [read]
            if "[" in read and root.findtext("type") == "fa":
                reads = map(chr, range(ord(read[read.index("[") + 1]), ord(read[read.index("[") + 3]) + 1))
            for text in reads:
                after = target, rest[len(text) :], push + stack[len(pop) :]
                if source == state and rest.startswith(text) and stack.startswith(pop) and after not in met:
                    met.append(after)
    return False


def test_a_bracket_is_written_so_that_jflap_runs_it(tmp_path):
    machine = FiniteMachine("[]", [[1, 2], [2, 0], [2, 2]], [True, False, False])
    machine.save(path := tmp_path / "m.jff")
    words = words_up_to(4, "[]", 0)
    assert [jflap_accepts(path, word) for word in words] == machine.run_batch(words)
    assert extractor.load(path).to_dict() == machine.to_dict()


@pytest.mark.parametrize(("alphabet", "said"), [(["x[0]", "y"], "for a range"), (["a", "ab"], "cannot tell")])
def test_tokens_that_jflap_cannot_run_are_named(tmp_path, caplog, alphabet, said):
    FiniteMachine(alphabet, [[0, 0]], [True]).save(tmp_path / "m.jff")
    assert said in caplog.text and list(extractor.load(tmp_path / "m.jff").alphabet) == alphabet


def test_a_moore_output_is_on_each_transition_into_its_state(tmp_path, file):
    FiniteMachine("t", [[1], [0]], [5, "<high>"]).save(path := tmp_path / "m.jff")
    said = {t.findtext("to"): t.findtext("transout") for t in ElementTree.parse(path).iter("transition")}
    assert said == {"0": "5", "1": "<high>"}
    assert extractor.load(path).run_batch(["", "t"]) == [5, "<high>"]
    assert extractor.load(file(path.read_text().replace("<transout>5", "<transout>6"))).run("tt") == "6"
    assert extractor.load(file(jff("moore", [(0, 1, "a", "x")]))).run("a") == "x"
    with pytest.raises(InputError, match="another output"):
        extractor.load(file(jff("moore", [(0, 1, "a", "x"), (1, 1, "a", "y")])))


@pytest.mark.parametrize("sign", "ελ")
def test_a_typed_epsilon_is_an_empty_label_and_that_is_said(file, caplog, sign):
    path = file(jff("fa", [(0, 1, sign), (1, 2, "a")], [2]))
    assert extractor.compare(path, "a").status == "equal" and "--format jflap" in caplog.text
    assert extractor.load(path, format="jflap").accepts([sign, "a"])


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (jff("fa", [(0, 1, "[a-z0-9]")]), "m.jff", "line 6: JFLAP has only ranges"),
        (jff("turing", []), "m.jff", "type 'turing'"),
        ('<structure type="editor_panel"><structure type="fsa"/></structure>', "m.jflap", "JFLAP 8"),
    ],
)
def test_what_is_not_read_is_named(file, text, name, cause):
    with pytest.raises(InputError, match=cause):
        extractor.load(file(text, name))


@pytest.mark.parametrize(
    ("transitions", "finals", "language"),
    [
        (
            [
                (0, 1, "", "", "$"),
                (1, 1, "a", "", "A"),
                (1, 2, "b", "A", ""),
                (2, 2, "b", "A", ""),
                (2, 3, "", "$", ""),
            ],
            [3],
            "anbn",
        ),
        ([(0, 0, "a", "λ", "A"), (0, 1, "ab", "λ", "λ"), (1, 1, "b", "A", "λ"), (1, 2, "λ", "Z", "Z")], [2], "anbn"),
        (
            [
                (0, 0, "(", "", "P"),
                (0, 0, "[", "", "S"),
                (0, 0, ")", "P", ""),
                (0, 0, "]", "S", ""),
                (0, 1, "", "Z", ""),
            ],
            [],
            "dyck:()[]",
        ),
        (
            [
                (0, 1, "", "Z", "SZ"),
                (1, 1, "", "S", "aSb"),
                (1, 1, "", "S", "ab"),
                (1, 1, "a", "a", ""),
                (1, 1, "b", "b", ""),
                (1, 2, "", "Z", ""),
            ],
            [2],
            "anbn",
        ),
    ],
)
def test_textbook_pushdown_automata_are_proved(file, transitions, finals, language):
    assert extractor.compare(file(jff("pda", transitions, finals)), language).status == "equal"


def test_a_pda_that_must_guess_is_only_run(file):
    pushes = [(0, 0, token, "", token) for token in "ab"]
    pops = [(1, 1, token, token, "") for token in "ab"]
    path = file(jff("pda", [*pushes, (0, 1, "", "", ""), *pops, (1, 2, "", "Z", "")], [2]))
    even_palindrome = lambda word: len(word) % 2 == 0 and word == word[::-1]  # noqa: E731
    assert extractor.compare(path, even_palindrome, max_length=12).status == "agrees"
    assert extractor.compare(path, "(aa)*|(bb)*").witness in (tuple("abba"), tuple("baab"))
    with pytest.raises(InputError, match="guesses"):
        extractor.load(path)


def test_a_word_does_not_end_inside_a_label(file):
    machine = extractor.load(file(jff("pda", [(0, 0, "b", "Z", ""), (0, 0, "ab", "", "")])))
    assert machine.run_batch(["b", "ba", "bab"]) == [True, False, True]


def test_empty_moves_that_push_for_ever_stop(file):
    with pytest.raises(TooLarge, match="push for ever"):
        extractor.compare(file(jff("pda", [(0, 0, "", "", "A"), (0, 1, "a", "A", "")], [1])), "a")


@settings(max_examples=60)
@given(data=st.data(), by_empty_stack=st.booleans())
def test_any_pda_accepts_what_jflap_does(file, data, by_empty_stack):
    state, text = st.integers(0, 2), st.sampled_from(["", "", "A", "Z", "AZ", "BA"])
    moves = data.draw(st.lists(st.tuples(state, state, st.sampled_from(["a", "b", "ab", ""]), text, text), max_size=7))
    moves = [move for move in moves if move[2] or move[0] < move[1]]  # so that the simulator halts
    path = file(jff("pda", moves, data.draw(st.sets(state, min_size=1))))
    language = read_language(path, format="empty-stack" if by_empty_stack else None)
    words = words_up_to(5, language.alphabet, 0)
    assert language.run_batch(words) == [jflap_accepts(path, word, by_empty_stack) for word in words]


@settings(max_examples=15)
@given(machine=pushdown_machines() | one_counter_machines())
def test_jflap_runs_our_stacks_and_counters(tmp_path, machine):
    machine.save(path := tmp_path / "m.jff")
    words = words_up_to(4, machine.alphabet, 0)
    assert [jflap_accepts(path, word) for word in words] == machine.run_batch(words)
    longer = words_up_to(8, machine.alphabet, 0)[::7]
    assert extractor.load(path).run_batch(longer) == machine.run_batch(longer)


def test_what_has_no_jff(tmp_path):
    with pytest.raises(InputError, match=r"Write \.json"):
        extractor.target("anbncn").save(tmp_path / "m.jff")


def test_the_jff_of_version_2():
    assert extractor.compare(SAVED / "pushdown_v2.jff", "dyck:()[]").status == "equal"
    assert extractor.load(SAVED / "dfa_v2.jff").run_batch(["[]", "]["]) == [True, False]


@pytest.mark.parametrize(
    ("text", "options", "language"),
    [
        ("0 1 a\n0 1 b Infinity\n1\n", {}, "a"),
        ("0 1 a 0.5\n0 1 b inf\n1 2.5\n", {}, "a"),
        ("0 1 a a\n0 1 b b Infinity\n0 2 c c 3\n1\n2\n", {}, "a|c"),
        ("0 1 a\n1 2 b 2\n1 Infinity\n2\n", {}, "ab"),
        ("0 1 a\n0\n1\n0 Infinity\n", {}, "a"),
        ("0 1 1 2\n1 1 2 2\n1\n", {"format": "acceptor"}, "12*"),
    ],
)
def test_weights_count_only_where_they_are_infinite(file, text, options, language):
    assert extractor.compare(file(text, "m.att"), language, **options).status == "equal"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1 1 2\n1\n", "line 1: .* 2 is its weight or its output. Give --format acceptor"),
        ("0 1 1 1\n1 0 1 2 0.5\n1\n", "line 2: .* transducer"),
        ("0 1 1 2\n1 0 1 1 0.5\n1\n", "line 1: .* transducer"),
        ("0 1 a x\n1\n", "transducer. Give --format mealy"),
        ("0 1 a nan\n1\n", "nan is no weight"),
    ],
)
def test_a_transducer_is_not_taken_for_an_acceptor(file, text, cause):
    with pytest.raises(InputError, match=cause):
        extractor.load(file(text, "m.att"))


def test_a_transducer_as_a_mealy_machine(file):
    machine = extractor.load(file("0 1 1 2\n1 0 1 3\n1 1 2 2 Infinity\n1\n", "m.att"), format="mealy")
    assert machine.run_batch(["1", "11"]) == ["2", "3"] and machine.alphabet == ("1",)
    with pytest.raises(InputError, match="line 2: a Mealy machine"):
        extractor.load(file("0 1 a x\n0 0 a y\n", "m.att"), format="mealy")
