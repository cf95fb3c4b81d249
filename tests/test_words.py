"""Words and alphabets, as they are printed and typed."""

import json
import pickle
import random
import re
import string

import pytest
from hypothesis import given, settings, strategies as st
from strategies import tokens
from test_cli import run

import extractor
from extractor import FiniteMachine, InputError
from extractor.demo import CHECKPOINT
from extractor.words import gives_ids, parse_word, show_word, token_ids, typed_token, word_over

# Each of these is what some word of the others could be printed as.
LOOKALIKES = [*'ab "^ε,1…\\n\n', "ab", "a b", "a,b", "a^2", "a^70", '"a"', '""', '" "', "ε a", "εε", "61", "a…"]
ALPHABETS = st.one_of(
    st.lists(st.sampled_from(LOOKALIKES), min_size=1, max_size=12, unique=True),
    st.lists(tokens, min_size=1, max_size=4, unique=True),
    st.sampled_from([LOOKALIKES, [*string.printable, "ε"]]),
)


@settings(max_examples=150)
@given(ALPHABETS, st.integers(0, 10**6))
def test_every_printed_word_reads_back(alphabet, seed):
    rng = random.Random(seed)
    for n_runs in (0, 1, 1, 2, 2, 3, 3, 5):
        word = tuple(t for t in rng.choices(alphabet, k=n_runs) for _ in range(rng.choice([1, 1, 1, 2, 70])))
        for most in (60, None):
            text = show_word(word_over(word, alphabet), most)
            assert parse_word(text, alphabet) == word
            assert text == text.strip() and text.isprintable()


@pytest.mark.parametrize(
    ("alphabet", "word", "text"),
    [
        ("01", "0110", "0110"),
        ("01", "1" + "0" * 185, "1 0^185"),
        ("01", "", "ε"),
        (["a", "b", "ab"], ["a", "b"], "a b"),
        (["a", "b", "ab"], ["ab"], "ab"),
        (["a b", "put(x,y)"], ["a b", "put(x,y)"], '"a b" put(x,y)'),
        ("aε", "ε", '"ε"'),
        ("aε", "", '""'),
        ("012^", "2^100", "2^100"),
        ("012^", "2" * 100, "ε 2^100"),
    ],
)
def test_a_witness_is_printed_as_it_is_run(alphabet, word, text, tmp_path):
    n, dead = len(word), len(word) + 1
    rows = [[q + 1 if q < n and token == word[q] else dead for token in alphabet] for q in range(n + 2)]
    only = FiniteMachine(alphabet, rows, [q == n for q in range(n + 2)])
    verdict = extractor.compare(only, FiniteMachine(alphabet, [[0] * len(alphabet)], [False]))
    assert verdict.witness == tuple(word) and show_word(pickle.loads(pickle.dumps(verdict)).witness) == text
    assert f"On {text if word else 'the empty word'}, " in verdict.evidence and only.accepts(text)
    only.save(tmp_path / "m.json")
    printed, output = run("run", tmp_path / "m.json", text).stdout.split("\t")
    assert only.accepts(printed) and output == "accept\n"


def test_a_word_that_was_cut_short_is_refused_and_json_has_it_whole():
    verdict = json.loads(run("compare", "(01){40}", "(01){41}", "--json").stdout)
    assert verdict["witness"] == list("01" * 40)
    shown = re.match(r"On (.*symbols\))", verdict["evidence"])[1]
    for text, alphabet in [(shown, "01"), (shown.split()[0], "01"), (shown, [*string.printable, "…"])]:
        with pytest.raises(InputError, match=r"cut short.*--json"):
            parse_word(text, alphabet)


def test_a_run_cannot_fill_the_memory():
    with pytest.raises(InputError, match="longer than"):
        parse_word("0^999999999999", "01")


@given(st.lists(tokens | st.sampled_from(["put(x,y)", ","]), min_size=2, max_size=4, unique=True))
def test_any_tokens_can_be_typed(alphabet):
    assert list(token_ids(",".join(map(json.dumps, alphabet)))) == alphabet
    with_ids = ",".join(f"{typed_token(token)}={i + 3}" for i, token in enumerate(alphabet))
    assert gives_ids(with_ids) and token_ids(with_ids) == {token: i + 3 for i, token in enumerate(alphabet)}


@pytest.mark.parametrize(
    ("text", "alphabet"),
    [('"put(x,y)",get', ["put(x,y)", "get"]), ('"a,b"', ["a,b"]), ("(1,)1,push(,)", ["(1", ")1", "push(", ")"])],
)
def test_commas_in_an_alphabet(text, alphabet):
    assert list(token_ids(text)) == alphabet


@pytest.mark.parametrize(
    "call",
    [
        lambda: extractor.target(".*", "put(x,y),get"),
        lambda: extractor.target(".*", "ab,"),
        lambda: extractor.trace(CHECKPOINT, "(0,1),(1,0)"),
        lambda: extractor.extract(CHECKPOINT, "0,1;", "tomita4", data=["01"]),
        lambda: extractor.extract(CHECKPOINT, "a,b;", "tomita4"),
    ],
)
def test_an_alphabet_that_was_split_says_so_once(call):
    with pytest.raises(InputError, match=r"split at its commas, into '.*double quotes") as caught:
        call()
    assert str(caught.value).count("split") == 1
