"""Labelled words, JFLAP and symbol tables."""

import json
from pathlib import Path

import pytest
import torch
from hypothesis import assume, given, settings, strategies as st
from strategies import finite_machines, tokens
from test_cli import run
from torch import nn

import extractor
from extractor import ExtractorError, InputError
from extractor.demo import CHECKPOINT
from extractor.formats.word_files import read_entries, read_words
from extractor.formats.word_marks import model_alphabet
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
    "TSV, all in quotes": lines('"{w}"\t"{y}"', labels="FT"),
    "TSV, as R writes it": lines('"{w}"\t{y}'),
    "the label first": lines("{y}\t{w}", labels="01"),
    "the label first, and spaced tokens": lines("{y}\t{w}", True, "-+"),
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


def written(folder, text, name="words.txt"):
    (folder / name).write_text(text, "utf-8")
    return folder / name


DUE = {tuple(word): label for word, label in WORDS.items()}
SPELLINGS = "1.00/0.00 T/F y/n 1/-1 +1/-1 +/- 1E+00/0E+00 1.0/-1.0 pos/neg Accepted/Rejected WAHR/FALSCH ИСТИНА/ЛОЖЬ"
ROWS = {
    "CSV with a header": ("word,label\n", "{w},{y}"),
    "TSV with a header": ("label\tword\n", "{y}\t{w}"),
    "CSV with no header": ("", "{w};{y}"),
    "TSV with no header": ("Tomita 4, test set\n", "{w}\t{y}"),
    "TSV with no header, the label first": ("", "{y}\t{w}"),
    "CSV with no header, the label first": ("", "{y},{w}"),
    "JSON Lines": ("", '["{w}", "{y}"]'),
}


@pytest.mark.parametrize("dialect", ROWS)
def test_every_spelling_of_true_and_false(dialect, tmp_path):
    header, row = ROWS[dialect]
    for pair in SPELLINGS.split():
        path = written(tmp_path, header + lines(row, labels=pair.split("/")[::-1]))
        for alphabet in ("01", ()):
            read = read_language(path, alphabet)
            assert (read.labels, read.dialect) == (DUE, dialect), pair


@pytest.mark.parametrize("row", ["{w};{y}", '{w},"{y}"', "{w}\t{y}"])
def test_a_decimal_comma(row, tmp_path):
    for header in ("", row.format(w="word", y="label") + "\n"):
        assert read_language(written(tmp_path, header + lines(row, labels=("0,0", "1,0"))), "01").labels == DUE


def test_a_comma_that_is_no_decimal_comma(tmp_path):
    assert read_language(written(tmp_path, "1,0\n0,0\n"), "01").labels == {("0",): False, ("1",): False}
    assert read_words(written(tmp_path, "0,\t1.0\n,\t0.0\n"), ["0", ","]) == [(0, 1), (1,)]


def test_spellings_in_flare_and_abbadingo(tmp_path):
    written(tmp_path, lines("{y}", labels=("-1", "+1")), "labels.txt")
    assert read_language(written(tmp_path, lines("{w}", True), "main.tok"), "01").labels == DUE
    assert read_language(written(tmp_path, "5 2\n" + lines("{y} {n} {w}", True, "-+")), "01").labels == DUE
    read = read_language(written(tmp_path, "5 2\n" + lines("{y} {n} {w}", True, ("-1", "1"))), "01")
    assert read.labels == {word: True for word in DUE if DUE[word]} and "-1 of 2 words means unknown" in read.dialect


def by_length(classes):
    return extractor.FiniteMachine("01", [[(q + 1) % len(classes)] * 2 for q in range(len(classes))], classes)


def labelled_by_length(row, classes):
    return "".join(row.format(w=w, y=classes[len(w) % len(classes)]) + "\n" for w in ("1", "01", "000", "0110", "111"))


@pytest.mark.parametrize("classes", ["012", ("-1", "0", "1"), "TFN", ("pos", "neg", "neutral"), ("cat", "dog")])
@pytest.mark.parametrize("dialect", ROWS)
def test_classes_are_for_a_moore_machine_and_bad_input_for_an_acceptor(classes, dialect, tmp_path):
    header, row = ROWS[dialect]
    path = written(tmp_path, header + labelled_by_length(row, classes))
    assert extractor.compare(by_length(list(classes)), path).status == "agrees"
    assert extractor.compare(by_length(list(classes)[::-1]), path).status == "different"
    for sides in [("tomita4", path), (path, "tomita4"), (path, lambda word: True)]:
        with pytest.raises(InputError, match=r"line .*not truth values.*Label each word TRUE or FALSE"):
            extractor.compare(*sides, alphabet="01")


@pytest.mark.parametrize(
    ("classes", "labels", "accuracy"),
    [
        (["T", "F"], "TF", 1),
        (["F", "T"], "TF", 0),
        ([1, -1], ("1.0", "-1.0"), 1),
        (["yes", "no"], ("yes", "no"), 1),
        (["T", "F"], "10", 1),
        ([0, 1, 2], ("0.0", "1.0", "2.0"), 1),
        ([1, 0, 1, -1], ("1", "-1"), 0.8),
        (["T", "N", "T", "F"], "TF", 0.8),
    ],
)
def test_a_moore_machine_whose_classes_look_like_truth_values(classes, labels, accuracy, tmp_path):
    path = written(tmp_path, labelled_by_length("{w}\t{y}", labels))
    assert extractor.compare(by_length(classes), path).accuracy == pytest.approx(accuracy)


def test_two_files_of_words(tmp_path):
    signs, digits, pets = (
        written(tmp_path, labelled_by_length("{w}\t{y}", labels), name)
        for name, labels in [("a", "+-"), ("b", "10"), ("c", ("cat", "dog"))]
    )
    assert extractor.compare(signs, digits).status == "agrees"
    for sides in [(signs, pets), (pets, digits)]:
        with pytest.raises(InputError, match=r"'dog'.*not truth values"):
            extractor.compare(*sides)


def test_classes_as_the_target_of_a_model(tmp_path, monkeypatch):
    path = written(tmp_path, lines("{w},{y}", labels=("F", "T")))
    result = extractor.extract(CHECKPOINT, "01", path, classes=["F", "T"], method="observed")
    assert result.machine_vs_target.accuracy == result.network_vs_target.accuracy == 1
    monkeypatch.delattr("extractor.api.nearer_on_data")  # so the error must come before the search
    refused = run("extract", CHECKPOINT, "--alphabet", "01", "--target", written(tmp_path, "0,low\n1,high\n"))
    assert refused.exit_code == 2 and "'low'" in refused.stderr and "--classes" in refused.stderr


def test_quoted_line_breaks(tmp_path):
    text = 'word,label,"a\nnote",more\n01,1,"two\n\n1,0\n""lines""","and\nmore"\n"0\n0 0",0,5" wide\n'
    assert read_language(written(tmp_path, text), "01").labels == {tuple("01"): True, tuple("000"): False}
    with pytest.raises(InputError, match="line 10: expected"):
        read_language(written(tmp_path, text + "11\n"), "01")
    assert read_language(written(tmp_path, lines('{w};{y};"of length\n{n} or so"')), "01").labels == DUE
    assert read_words(written(tmp_path, '"a\nb",1\nb,0\n'), "ab\n") == [(0, 2, 1), (1,)]
    assert read_words(written(tmp_path, '"a\tTRUE\na"\tFALSE\n'), 'a"') == [(1, 0), (0, 1)]


@pytest.mark.parametrize("header", ["", "word,label\n"])
@pytest.mark.parametrize("totals", ["Total,3", "TOTAL,1", "Total,", "\nGrand Total,=SUM(B2:B6)", "Sum,3\nMean,0.6\n,"])
def test_a_totals_row(header, totals, tmp_path):
    path = written(tmp_path, header + lines("{w},{y}", labels="01") + totals + "\n")
    for alphabet in ("01", ()):
        read = read_language(path, alphabet)
        assert read.labels == DUE and "without the totals" in read.dialect
    assert len(read_words(path, "01")) == len(WORDS)


def test_what_is_a_totals_row_and_what_is_a_word(tmp_path):
    assert read_language(written(tmp_path, "word,label\n" + lines("{w},{y}") + ",3\n"), "01").labels == DUE
    assert read_language(written(tmp_path, "y,word\n" + lines("{y},{w}") + "3,Total\n"), "01").labels == DUE
    assert tuple("total") in read_language(written(tmp_path, "lot,0\ntotal,1\n"), "alot").labels
    assert len(read_language(written(tmp_path, "note,word,label\nx,0,1\ncount again,1,1\n"), "01").labels) == 2


def test_columns_that_could_be_in_either_order(tmp_path):
    with pytest.raises(InputError, match=r"either column.*Add a header"):
        read_language(written(tmp_path, "0\t10\n1\t11\n"), "01")


@pytest.mark.parametrize(
    ("ids", "bos", "eos", "text"),
    [
        ({"0": 0, "1": 1}, 2, 3, "3 4\n4 2 0 1 3\n3 2 1 3\n2 2 3\n"),
        ({"a": 2, "b": 3}, 0, 1, "0 2 3 1\n0 3 1\n0 1\n"),
        ({"0": 1, "1": 2}, 0, None, "word,label\n012,1\n02,0\n0,1\n"),
        ({"a": 0, "b": 1}, None, 2, '{"tokens": [0, 1, 2]}\n{"tokens": [1, 2]}\n{"tokens": [2]}\n'),
        ({"a": 2, "b": 3}, 0, 1, "<s> a b </s>\tT\n<s> b </s>\tF\n<s> </s>\tT\n"),
    ],
)
def test_words_that_hold_their_bos_and_eos(ids, bos, eos, text, tmp_path):
    assert read_words(written(tmp_path, text), model_alphabet(ids, bos, eos)) == [(0, 1), (1,), ()]


def test_marks_in_a_list_and_marks_that_do_not_fit(tmp_path):
    alphabet = model_alphabet({"0": 0, "1": 1}, 2, 3)
    assert read_words([[2, 0, 1, 3], "213"], alphabet) == read_words(["01", "1"], alphabet) == [(0, 1), (1,)]
    assert read_words(written(tmp_path, "2 4\n3 2 0 3\n3 2 1 3\n"), alphabet) == [(0,), (1,)]
    assert read_entries(tmp_path / "words.txt", alphabet, labelled=True)[0].label is None
    with pytest.raises(InputError, match=r"line 2: the other words .* bos or eos"):
        read_words(written(tmp_path, "2 0 3\n0 1\n2 1 3\n"), alphabet)
    path = written(tmp_path, "2 4\n1 4 2 0 1 3\n0 3 2 1 3\n")
    for read in (lambda: read_words(path, "01"), lambda: extractor.compare("tomita4", path)):
        with pytest.raises(InputError, match="--bos 2 --eos 3"):
            read()


@pytest.mark.parametrize(("head", "n_outputs"), [("accept", 2), ("next", 4)])
def test_marks_reach_the_data_and_the_target(head, n_outputs, tmp_path):
    weights = nn.ModuleDict({"rnn": nn.RNN(4, 2), "out": nn.Linear(2, n_outputs)}).state_dict()
    weights = {key: 0 * value for key, value in weights.items()} | {"out.bias": torch.arange(n_outputs) / 10}
    path = written(tmp_path, "2 4\n1 4 2 0 1 3\n0 3 2 1 3\n")
    result = extractor.extract(weights, "ab", path, bos=2, eos=3, data=path, head=head, method="observed")
    assert result.network_vs_target.mistakes == (("b",),) and result.agreement.on_data


def test_labels_before_spaced_numbers_are_no_att_file(tmp_path):
    (tmp_path / "words.txt").write_text("1\t0 1 1\n0\t0 0 0\n1\t1 1\n1\t\n")
    assert extractor.compare(tmp_path / "words.txt", "tomita4").status == "agrees"


@pytest.mark.parametrize("header", ["Word,Length,Expected", "Word;Notes;Accepted?"])
def test_labels_among_other_columns(tmp_path, header):
    (tmp_path / "w.csv").write_text(header + "\n010,3,1\n000,3,0\n".replace(",", header[4]))
    assert extractor.compare(tmp_path / "w.csv", "tomita4").accuracy == 1


@pytest.mark.parametrize(
    ("content", "cause"), [(b"Word,Length,Mine\n010,3,1\n", "no column is called label"), (b"PK\x03\x04x", "as CSV")]
)
def test_a_spreadsheet_that_is_not_read_says_what_to_do(tmp_path, content, cause):
    (tmp_path / "words").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        extractor.compare(tmp_path / "words", "tomita4")


def test_a_witness_with_a_foreign_token_says_so(tmp_path):
    (tmp_path / "w.csv").write_text("word,label\n1010,1\n1.01E+11,1\n")
    assert "The token '.' is not among those of tomita4" in extractor.compare(tmp_path / "w.csv", "tomita4").evidence
