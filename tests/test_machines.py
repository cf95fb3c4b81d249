import numpy as np
import pytest
from automata.fa.dfa import DFA
from automata.fa.nfa import NFA
from hypothesis import given, strategies as st
from models import words_up_to
from strategies import finite_machines, seeds

import extractor
from extractor import FiniteMachine, InputError


@given(finite_machines(most_states=12))
def test_minimizer_agrees_with_automata_lib(machine):
    ours, theirs = machine.minimized(), machine.to_automata().minify()
    assert ours.to_automata() == theirs
    assert ours.n_states == len(theirs.to_complete().states)


@given(seeds, st.integers(3, 60))
def test_hashed_minimizer_folds_a_blown_up_machine(seed, n):
    rng, copies = np.random.default_rng(seed), 30
    rows, outputs = rng.integers(n, size=(n, 3)), rng.random(n) < 0.4
    big = np.tile(rows, (copies, 1)) + n * rng.integers(copies, size=(n * copies, 3))
    theirs = FiniteMachine("abc", rows, outputs.tolist()).to_automata().minify()
    ours = FiniteMachine("abc", big, np.tile(outputs, copies).tolist()).minimized()
    assert ours.to_automata() == theirs
    assert ours.n_states == len(theirs.to_complete().states)


@pytest.mark.parametrize("mixed", [False, True])
def test_minimizer_crosses_long_chains(mixed):
    n = 1500
    forward = np.random.default_rng(0).integers(2, size=n) * mixed
    rows = [[(q + 1) % n if a == forward[q] else q for a in (0, 1)] for q in range(n)]
    twice = rows + [[to + n for to in row] for row in rows]
    twice[n - 1] = [to or n for to in twice[n - 1]]
    assert FiniteMachine("ab", twice, [q % n == n - 1 for q in range(2 * n)]).minimized().n_states == n


@given(finite_machines(most_states=5), finite_machines(most_states=5), st.integers(0, 3))
def test_comparison_agrees_with_brute_force(a, b, least):
    words = words_up_to(10 + least, "ab", least)
    first = next((word for word in words if a.run(word) != b.run(word)), None)
    verdict = extractor.compare(a, b, min_length=least)
    assert (verdict.status, verdict.witness) == ("equal" if first is None else "different", first)


def test_comparison_is_over_the_union_of_the_alphabets():
    assert extractor.compare("a*", "(a|b)*").witness == ("b",)
    assert (
        extractor.compare(FiniteMachine("ab", [[0, 1], [1, 1]], [True, False]), extractor.target("a*")).status
        == "equal"
    )


def test_witness_prints_as_people_write_it():
    assert "On 000," in extractor.compare("tomita4", "[01]*").evidence
    assert "On open close," in extractor.compare("open close", "open{3}", alphabet=["open", "close"]).evidence


def test_a_difference_on_the_empty_word_alone_says_so():
    assert "--min-length 1" in extractor.compare("a*", "a+").evidence
    assert extractor.compare("a*", "a+", min_length=1).status == "equal"


def test_automata_lib_objects_are_targets():
    nfa = NFA.from_regex("(10)*", input_symbols={"0", "1"})
    assert extractor.compare(nfa, "tomita2").status == "equal"
    assert extractor.compare(DFA.from_nfa(nfa), "tomita2").status == "equal"


def test_a_predicate_is_never_proved():
    assert extractor.compare("tomita4", lambda word: "000" not in word).status == "agrees"
    assert extractor.compare("tomita4", lambda word: "0000" not in word).witness == ("0",) * 3
    with pytest.raises(InputError, match="predicate failed on ε"):
        extractor.compare("tomita4", lambda word: word[0] == "0")


def test_a_moore_machine_does_not_accept():
    machine = FiniteMachine("a", [[1], [0]], ["x", "y"])
    assert (machine.kind, machine.run("a")) == ("moore", "y")
    with pytest.raises(InputError, match="not True or False"):
        machine.accepts("a")
    with pytest.raises(InputError, match="cannot be compared"):
        extractor.compare(machine, "a*")


@pytest.mark.parametrize("rows", [[[0]], [[0, 2], [0, 0]], [[0, 0.5], [0, 0]], [[0, 0], [0]]])
def test_a_broken_table_is_refused(rows):
    with pytest.raises(InputError):
        FiniteMachine("ab", rows, [True, False])


def test_a_large_machine_is_renumbered_as_a_plain_search_would():
    rng = np.random.default_rng(0)
    machine = FiniteMachine("abc", rng.integers(3000, size=(3000, 3)), list(range(3000)))
    renumbered = machine.from_state(0)
    assert renumbered.outputs(range(renumbered.n_states)) == list(machine.access)
    assert list(renumbered.access.values()) == list(machine.access.values())
