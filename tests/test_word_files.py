"""Labelled words, JFLAP and symbol tables."""

import json
from pathlib import Path

import pytest
from hypothesis import assume, given, settings, strategies as st
from strategies import finite_machines, tokens
from test_cli import run

import extractor
from extractor import ExtractorError, InputError
from extractor.demo import CHECKPOINT
from extractor.formats.word_files import read_entries, read_words
from extractor.targets.files import read_language

WORDS = {"": True, "001": True, "000": False, "1": True, "10001": False}


def lines(pattern, spaced=False, labels=("FALSE", "TRUE")):
    return "".join(
        pattern.format(w=" ".join(w) if spaced else w, y=labels[y], n=len(w)) + "\n" for w, y in WORDS.items()
    )


LAYOUTS = {
    "Abbadingo": "6 2\n-1 2 0 0\n" + lines("{y} {n} {w}", True, "01"),
    "MLRegTest": lines("{w}\t{y}"),
    "spaces for tabs": lines("{w}   {y}"),
    "spaces and digits": lines("{w} {y}", labels="01"),
    "colons": lines("{w}:{y}", labels=("False", "True")),
    "CSV": "word,label\n" + lines("{w},{y}", labels="01"),
    "CSV with no header": lines('"{w}","{y}"'),
    "semicolons and a title": "Tomita 4, test set\n\nString;Accepted\n" + lines("{w};{y}", labels=("false", "true")),
    "a title and no header": "Tomita 4, test set\n" + lines("{w}\t{y}"),
    "more columns": ",label,length,sequence\n" + lines("7,{y},{n},{w}", True),
    "spaced tokens": lines("{w}\t{y}", True, "01"),
    "JSON Lines": "".join(json.dumps({"word": w, "label": y}) + "\n" for w, y in WORDS.items()),
    "JSON tokens": "".join(json.dumps({"tokens": list(map(int, w)), "y": int(y)}) + "\n" for w, y in WORDS.items()),
    "JSON array": json.dumps(list(WORDS.items()), indent=1),
}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_words(layout, encoding, newline, tmp_path):
    (tmp_path / "words").write_text(LAYOUTS[layout], encoding, newline=newline)
    assert read_language(tmp_path / "words", "01").labels == {tuple(word): label for word, label in WORDS.items()}
    assert read_words(tmp_path / "words", "01")[-len(WORDS) :] == [tuple(map(int, word)) for word in WORDS]


@pytest.mark.parametrize("ending", [".txt", ".csv", ".tsv", ".json", ".jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_wrong_ending_gives_way_to_the_content(layout, ending, tmp_path):
    (tmp_path / f"words{ending}").write_text(LAYOUTS[layout])
    entries = read_entries(tmp_path / f"words{ending}", "01", labelled=True)
    assert {"".join(e.word).replace(" ", ""): e.label for e in entries if e.label is not None} == WORDS


def test_the_ending_comes_before_the_content(tmp_path):
    for name in ("dyck.csv", "dyck.txt"):
        (tmp_path / name).write_text("[[]],1\n][,0\n")
    assert read_words(tmp_path / "dyck.csv", "[]") == [(0, 0, 1, 1), (1, 0)]
    with pytest.raises(InputError, match="not valid JSON"):
        read_words(tmp_path / "dyck.txt", "[]")


@pytest.mark.parametrize(
    ("name", "text", "alphabet", "format", "words"),
    [
        ("w.json", "[[]]\n", "[]", "lines", [(0, 0, 1, 1)]),
        ("w.txt", "0,1\n1,0\n", "01", None, [(0, 1), (1, 0)]),
        ("w.txt", "0,1\n1,0\n", "01", "csv", [(0,), (1,)]),
        ("w.txt", '"01"\n"1"\n', "01", "json", [(0, 1), (1,)]),
        ("w.txt", "1 0\n0\n", "ab", "flare", [(1, 0), (0,)]),
        ("w.tok", "1 2\n1 2 0 1\n", "01", "abbadingo", [(0, 1)]),
    ],
)
def test_a_named_format_comes_first(name, text, alphabet, format, words, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_words(tmp_path / name, alphabet, format=format) == words


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        (None, "both as csv and as abbadingo. Give --format csv or --format abbadingo"),
        ("json", "line 1: this is not valid JSON"),
        ("excel", "The format is one of flare, json, abbadingo, csv, lines, not 'excel'"),
    ],
)
def test_a_doubtful_or_wrong_format_is_an_error(format, cause, tmp_path):
    (tmp_path / "w.csv").write_text("2 1\n1 1 0\n0 2 0 0\n")
    with pytest.raises(InputError, match=cause):
        read_entries(tmp_path / "w.csv", "01", labelled=True, format=format)


def test_a_named_format_does_not_give_way(tmp_path):
    (tmp_path / "w.csv").write_text(LAYOUTS["CSV"])
    with pytest.raises(InputError, match="no words in the format abbadingo"):
        read_words(tmp_path / "w.csv", "01", format="abbadingo")


def test_flare_and_pautomac(tmp_path):
    (tmp_path / "main.tok").write_text(lines("{w}", True))
    (tmp_path / "train").write_text("5 2\n" + lines("{n} {w}", True))
    assert (
        read_words(tmp_path / "main.tok", "01")
        == read_words(tmp_path / "train", "ab")
        == [tuple(map(int, w)) for w in WORDS]
    )
    assert "labels.txt" in run("compare", tmp_path / "main.tok", "tomita4").stderr
    (tmp_path / "labels.txt").write_text(lines("{y}", labels="01"))
    assert run("compare", tmp_path / "main.tok", "tomita4").stdout.startswith("agrees: Right on all 5")


def test_labelled_words_as_a_target(tmp_path):
    (tmp_path / "words.tsv").write_text(lines("{w}\t{y}") + "0000\tTRUE\n11\tFALSE\n")
    result = extractor.extract(CHECKPOINT, "01", tmp_path / "words.tsv")
    for verdict in (result.machine_vs_target, result.network_vs_target):
        assert (verdict.status, verdict.mistakes) == ("different", (tuple("11"), tuple("0000")))
        assert verdict.accuracy == pytest.approx(4 / 6)


def test_tokens_that_look_like_something_else(tmp_path):
    alphabet = ["a,b", '"q"', "%", "<é>", "007"]
    (tmp_path / "w.csv").write_text('word,label\n"a,b ""q""",1\n% <é>,0\n007,1\n', "utf-8")
    assert read_words(tmp_path / "w.csv", alphabet) == [(0, 1), (2, 3), (4,)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0\tTRUE\n1\tTRUE\n11\tTURE\n", "line 3: .*label"),
        ("word,label\n0,1\n1,maybe\n01,0\n11,1\n", "line 3: 'maybe'"),
        ("word,label\n0,1\n1\n", "line 3: expected"),
        ("1\tTRUE\n0\tTRUE\n1\tFALSE\n", "line 3: .*line 1"),
        ("3 2\n1 1 0\n1 2 0\n0 1 1\n", "line 3: the length"),
        ("4 2\n1 1 0\n0 1 1\n", "line 1: it promises 4"),
        ('{"word": 1, "label": true}\n', "line 1: expected a record"),
        ('{"word": "1", "label": true}\n{"word": \n', "line 2: .*JSON"),
        ("0\tTRUE\n2\tTRUE\n", "line 2: '2' is not in the alphabet"),
        ('<?xml version="1.0"?><!DOCTYPE s [<!ENTITY a "aa">]>\n<structure>&a;</structure>', "line 1: a DOCTYPE"),
        ("<structure>\n<type>fa</typ>", "line 2: .*XML"),
        ("<structure><type>turing</type></structure>", "turing"),
    ],
)
def test_a_broken_file_names_the_line_and_the_cause(text, cause, tmp_path):
    (tmp_path / "target").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_language(tmp_path / "target", "01", strict=True)


JFF = """<structure><type>fa</type><automaton>
<state id="0"><initial/></state><state id="1"/><state id="2"><final/></state>
<transition><from>0</from><to>0</to><read>[a-b]</read></transition>
<transition><from>0</from><to>1</to><read>ab</read></transition>
<transition><from>1</from><to>2</to><read/></transition>
</automaton></structure>"""
ATT = "0\t1\t97\t97\n1\t0\t0\t0\n1\n"


def test_a_nondeterministic_jff(tmp_path):
    (tmp_path / "m.jff").write_text(JFF)
    assert extractor.compare(tmp_path / "m.jff", "[ab]*ab").status == "equal"


def test_a_symbol_table_is_given_or_lies_beside(tmp_path):
    (tmp_path / "m.att").write_text(ATT)
    (tmp_path / "table").write_text("<eps> 0\na 97\nb 98\n")
    assert run("compare", tmp_path / "m.att", "a+", "--symbols", tmp_path / "table").exit_code == 0
    (tmp_path / "table").rename(tmp_path / "m.syms")
    assert extractor.load(tmp_path / "m.att").alphabet == ("a", "b")


@given(st.data(), st.sampled_from([".att", ".jff"]), st.booleans())
def test_what_is_written_reads_back_equal(tmp_path, data, ending, moore):
    alphabet = data.draw(st.lists(tokens, min_size=1, max_size=3, unique=True))
    machine = data.draw(finite_machines(alphabet, 4, ("<x>", 2, None) if moore and ending == ".jff" else (False, True)))
    try:
        machine.save(tmp_path / f"m{ending}")
    except InputError:
        assume(all(token.isprintable() for token in alphabet))
        raise
    assert extractor.load(tmp_path / f"m{ending}").to_dict() == machine.minimized().to_dict()


def test_the_jff_of_version_1():
    assert extractor.compare(Path(__file__).parent / "saved/dfa_v1.jff", "('open' 'close')*").status == "equal"


@settings(max_examples=400)
@given(
    st.sampled_from([*LAYOUTS.values(), JFF, ATT]),
    st.integers(0, 300),
    st.integers(0, 12),
    st.text('01 \t\n,;:"{}[]<>/-a²', max_size=4),
)
def test_damaged_text_raises_only_our_errors(tmp_path, text, place, cut, insertion):
    place %= len(text)
    (tmp_path / "file").write_text(text[:place] + insertion + text[place + cut :], "utf-8")
    for read in (read_language, read_words):
        try:
            assert read(tmp_path / "file", "01") is not None
        except ExtractorError as error:
            assert "file" in str(error)


def test_the_public_samples(shared):
    samples = shared / "samples"
    assert extractor.compare(samples / "des-lab/tomita2.txt", "tomita2").status == "agrees"
    assert extractor.load(samples / "jflap/epsilon.jff").alphabet == ()
    assert extractor.load(samples / "mlregtest/04.04.SL.2.1.0.att", samples / "mlregtest/alph4.txt").n_states == 3


def test_two_columns_with_no_header(tmp_path):
    (tmp_path / "first.tsv").write_text("TRUE\t001\nFALSE\t000\nTRUE\t\n")
    assert extractor.compare(tmp_path / "first.tsv", "tomita4").accuracy == 1
    (tmp_path / "blank.tsv").write_text("001\tTRUE\n000\t\n1000\t\n")
    with pytest.raises(extractor.InputError, match="line 2: there is no label"):
        extractor.compare(tmp_path / "blank.tsv", "tomita4")


def test_format_reaches_targets_and_data_and_leaves_machines_alone(tmp_path):
    words, machine = tmp_path / "words.csv", tmp_path / "machine.json"
    words.write_text("2 1\n1 1 0\n0 3 0 0 0\n")
    extractor.target("tomita4").save(machine)
    with pytest.raises(InputError, match="--format abbadingo"):
        extractor.compare(machine, words)
    assert extractor.compare(machine, words, format="abbadingo").accuracy == 1
    result = extractor.extract(CHECKPOINT, "01", words, data=words, format="abbadingo", method="observed")
    assert result.network_vs_target.accuracy == 1 and set(result.agreement.on_data) == {"accept", "reject"}
