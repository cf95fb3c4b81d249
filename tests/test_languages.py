import itertools
import random
import re

import pytest
from hypothesis import given, settings, strategies as st
from models import words_up_to

import extractor
from extractor import ExtractorError, InputError, TooLarge
from extractor.targets.regex import regex_machine
from extractor.targets.resolve import refuse_wildcards


def runs(word):
    return [(letter, len(list(group))) for letter, group in itertools.groupby(word)]


def depths(word, opening, closing):
    return list(itertools.accumulate(((t == opening) - (t == closing) for t in word), initial=0))


def balanced(word, opening="a", closing="b"):
    return min(depths(word, opening, closing)) >= 0 == depths(word, opening, closing)[-1]


def nested(word, depth):
    for _ in range(depth):
        word = re.sub("ab|cd", "", word)
    return not word


def odd_ones_then_odd_zeros(pairs):
    return any(a == "1" and b == "0" and m % 2 and n % 2 for (a, m), (b, n) in pairs)


DEFINITIONS = {
    "tomita1": lambda w: "0" not in w,
    "tomita2": lambda w: w == "10" * (len(w) // 2),
    "tomita3": lambda w: not odd_ones_then_odd_zeros(itertools.combinations(runs(w), 2)),
    "tomita3-adjacent": lambda w: not odd_ones_then_odd_zeros(itertools.pairwise(runs(w))),
    "tomita4": lambda w: "000" not in w,
    "tomita5": lambda w: w.count("0") % 2 == 0 == w.count("1") % 2,
    "tomita6": lambda w: (w.count("0") - w.count("1")) % 3 == 0,
    "tomita7": lambda w: bool(re.fullmatch("0*1*0*1*", w)),
    "parity": lambda w: w.count("1") % 2 == 0,
    "odd-parity": lambda w: w.count("1") % 2 == 1,
    "anbn": lambda w: bool(w) and w == "a" * (len(w) // 2) + "b" * (len(w) // 2),
    "anbnc": lambda w: len(w) > 2 and w == "a" * (len(w) // 2) + "b" * (len(w) // 2) + "c",
    "anbncn": lambda w: bool(w) and w == "".join(t * (len(w) // 3) for t in "abc"),
    "dyck1": balanced,
    "shuffle2": lambda w: balanced(w) and balanced(w, "c", "d"),
    "majority": lambda w: w.count("a") > w.count("b"),
    "equal-ab": lambda w: w.count("a") == w.count("b"),
    "dyck1-depth3": lambda w: balanced(w) and max(depths(w, "a", "b")) <= 3,
    "dyck2-depth2": lambda w: nested(w, 2),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_built_in_language_is_its_definition(name):
    machine = extractor.target(name)
    words = words_up_to({2: 11, 3: 9, 4: 6}[len(machine.alphabet)], machine.alphabet, 0)
    assert machine.run_batch(words) == [DEFINITIONS[name]("".join(word)) for word in words]


def test_letters_of_a_counting_language_stand_for_other_tokens():
    assert extractor.target("dyck1", "()").accepts("(())")


patterns = st.recursive(
    st.sampled_from(["a", "b", "c", ".", "[ab]", "[^a]", "[a-b]", "()"]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{0}", "{2}", "{1,3}", "{2,}", "{,2}"]))
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(patterns)
def test_regex_agrees_with_python(pattern):
    words = words_up_to(4, least=0)
    expected = [bool(re.fullmatch(pattern, "".join(word))) for word in words]
    assert extractor.target(pattern, "abc").run_batch(words) == expected


def test_regex_over_long_tokens():
    machine = extractor.target("(open close)* op?", ["open", "close", "op"])
    assert machine.run_batch([["open", "close", "op"], ["open"]]) == [True, False]
    assert extractor.target(r"'go left'+ \(").accepts(["go left", "("])


@settings(max_examples=300)
@given(st.text("ab()[]{}|*+?.,\\^$-'12 ", max_size=9))
def test_any_text_is_a_regex_or_a_clear_error(text):
    try:
        assert extractor.target(text, "ab").n_states >= 1
    except ExtractorError as error:
        assert len(str(error)) < 300


@pytest.mark.parametrize(
    ("text", "message"),
    [("(01", "character 1"), ("0**+", "repetitions"), ("tomita9", "Did you mean"), ("gone.dot", "no such file")],
)
def test_a_broken_target_names_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        extractor.compare("tomita4", text)


@pytest.mark.parametrize("text", ["((a{999}){999}){999}", "(" * 500 + "a" + ")" * 500, "[ab]*a[ab]{30}"])
def test_a_huge_regex_is_refused(text):
    with pytest.raises(TooLarge):
        extractor.target(text, "ab")


REGEX_ALPHABET = "abd1-]^$.\\"
PIECES = [
    *"aaabbd1-|||..^$*+?{}][,",
    "\\d",
    "\\w",
    "\\b",
    "\\1",
    "\\Z",
    "\\n",
    "\\.",
    "\\-",
    "\\]",
    "\\^",
    "\\$",
    "\\\\",
]
PIECES += ["*?", "+?", "??", "*+", "++", "?+", "{2}", "{1,2}", "{,2}", "{1,}", "{,}", "{2}+", "{2}?", "{٢}"]
GROUPS = ["(", "(", "(?:", "(?=", "(?!", "(?>", "(?i)(", "(?P<x>", "(?#", "(?<=", "[", "[", "[", "[^", "[]", "[^]"]


def random_regex(rng, depth=0):
    parts = []
    for _ in range(rng.randint(1, 3)):
        if depth < 2 and rng.random() < 0.3:
            opening = rng.choice(GROUPS)
            parts.append(opening + random_regex(rng, depth + 1) + ("]" if "[" in opening else ")"))
        else:
            parts.append(rng.choice(PIECES) + rng.choice(["", "", "", "a", "-", "*"]))
    return "".join(parts)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("alphabet", [REGEX_ALPHABET, "abd1-"])
def test_a_regex_means_what_it_means_in_python_or_is_refused(alphabet):
    rng, words, read = random.Random(0), ["".join(word) for word in words_up_to(3, alphabet, 0)], 0
    listed = [r"\d+", "a*+a|b", "a{2}{2}", "[]a]", "[^]a]", r"[\--1]", r"[1-\]]", "^a$", "a^b", "(a$)b", "[a-b-d]"]
    for pattern in [*listed, *(random_regex(rng) for _ in range(2500))]:
        try:
            machine = regex_machine(pattern, alphabet)
        except InputError:
            continue
        read, python = read + 1, re.compile(pattern)
        sample = words[:120] + rng.sample(words, 30)
        assert machine.run_batch(map(tuple, sample)) == [bool(python.fullmatch(word)) for word in sample], pattern
    assert read > 200


@pytest.mark.parametrize(
    ("pattern", "inside"),
    [("^a+?$|b", "aa"), ("(?:ab){,2}", "abab"), (r"[\(-\+]", "*"), ("[a-]", "-"), ("[+ - a]", "-")],
)
def test_syntax_that_is_not_refused(pattern, inside):
    assert extractor.target(pattern).accepts(inside)


def test_a_wildcard_needs_an_alphabet():
    with pytest.raises(InputError, match="alphabet"):
        extractor.compare(".{2}", ".{3}")
    assert extractor.compare(".{2}", ".{3}", alphabet="a").status == "different"
    refuse_wildcards(["a[ab]", r"a\.", "tomita4", len], ["a", "b"])
    for pattern in ("a.", "a[^b]"):
        with pytest.raises(InputError, match="alphabet"):
            refuse_wildcards(["aa", pattern], ["a", "b"])
