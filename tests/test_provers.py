"""Each prover is given claims that are false by an independent answer, and that a careless prover would prove."""

import inspect
import itertools
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
import z3
from sympy import Rational, erf, exp, log, sqrt, tanh

import extractor
from extractor import CounterMachine, FiniteMachine, TooLarge, UnsupportedModel
from extractor.budget import Budget
from extractor.circuit.circuit import Builder, Node, Slot
from extractor.circuit.exact import ExactEvaluator
from extractor.circuit.heads import Head
from extractor.circuit.intervals import IntervalEvaluator
from extractor.circuit.runner import Framing, Runner
from extractor.circuit.symbolic import apply_function, exact_sign
from extractor.errors import TimedOut
from extractor.machines import counter_invariants as invariants
from extractor.machines.z3_thread import new_solver, with_z3
from extractor.verifying import product_search as array_search
from extractor.verifying.abstract_interpretation import prove_limit

TINY = 2.0**-100


def affine_circuit(start, keeps, moves, weights, bias=0.0):
    """Each unit x becomes keeps·x + moves[symbol]. The output is the sign of x·weights + bias."""
    b = Builder()
    symbol, x = b.add(Node("symbol", len(moves))), b.add(Node("state", len(start)))
    after = b.binary("add", b.binary("mul", x, b.constant(keeps)), b.times(symbol, np.array(moves, dtype=float)))
    score = b.binary("add", b.times(x, np.array(weights, dtype=float)[:, None]), b.constant([bias]))
    return b.finish([Slot("x", x, b.constant(start), after)], b.sign(score), len(moves))


def limit_of(circuit, alphabet, **framing):
    return Runner(ExactEvaluator(circuit), Framing(tuple(alphabet), Head("accept", (False, True)), **framing))


def in_rationals(word, start, keeps, moves, weights, bias=0.0):
    """Whether that circuit accepts the word."""
    x = list(map(Fraction, start))
    for token in word:
        x = [v * Fraction(k) + Fraction(m) for v, k, m in zip(x, keeps, moves["ab".index(token)])]
    return sum(v * Fraction(w) for v, w in zip(x, weights)) + Fraction(bias) > 0


def is_proved(parts, machine, min_length=0):
    return bool(prove_limit(limit_of(affine_circuit(*parts), machine.alphabet), machine, min_length, Budget()))


def chain(outputs):
    """Over one token. The last output holds for all longer words."""
    return FiniteMachine("a", [[min(q + 1, len(outputs) - 1)] for q in range(len(outputs))], outputs)


MAJORITY = [0], [1], [[1], [-1]], [1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_counter_can_come_down_and_still_be_beyond_the_reach(sign):
    up, down = ("c+1", "c-1")[::sign]
    ahead, run = "c>0" if sign > 0 else "c<0", 12
    edges = [(q, "a", "", up, 0) for q in range(run + 1)] + [
        (q, "b", "", down, min(q + 1, run)) for q in range(run + 1)
    ]
    right = CounterMachine("ab", "c", edges, dict.fromkeys(range(run + 1), ahead))
    wrong = CounterMachine("ab", "c", edges, dict.fromkeys(range(run), ahead))  # it rejects after a long run of b
    word = "a" * (run + 1) + "b" * run
    assert in_rationals(word, *MAJORITY) and not wrong.accepts(word)
    assert is_proved(MAJORITY, right)
    assert not is_proved(MAJORITY, wrong)


def test_a_unit_that_floats_round_to_its_bound_is_not_taken_to_reach_it():
    parts = [0], [0.5], [[0.5]], [-1], 1.0  # x is 1 - 2^-n, and the output says whether it is under 1
    x, in_floats = 0.0, [True]
    while in_floats[-1]:
        x = x / 2 + 0.5
        in_floats.append(x < 1)
    assert in_rationals("a" * len(in_floats), *parts)
    assert not is_proved(parts, chain(in_floats))


def test_a_sign_that_floats_lose_gives_no_proof():
    parts = [1, 1], [1, 1], [[0, 0]], [1, TINY], -1.0
    assert in_rationals("a", *parts)
    assert not is_proved(parts, chain([False]))


def test_a_largest_score_that_floats_get_wrong_gives_no_proof():
    b = Builder()
    x, one = b.add(Node("state", 1)), b.constant([1])
    lost = b.binary("sub", b.binary("add", x, b.constant([TINY])), one)  # TINY, and 0 in floats
    largest = b.add(Node("hardmax", 2, (b.concat([b.constant([TINY / 2]), lost]),)))
    limit = limit_of(b.finish([Slot("x", x, one, x)], largest, 1), "a")
    assert limit.codes(limit.start()).tolist() == [1]
    assert not prove_limit(limit, chain([False]), 0, Budget())


@pytest.mark.parametrize("framing", ["bos", "eos"])
def test_a_start_or_end_symbol_that_leaves_the_grid_gives_no_proof(framing):
    parts = [1, 0], [1, 0], [[0, 0], [0, TINY]], [1, 1], -1.0
    assert in_rationals("b", *parts)  # the empty word, with b as that symbol
    assert not prove_limit(limit_of(affine_circuit(*parts), "a", **{framing: 1}), chain([False]), 0, Budget())


def test_every_sign_in_rationals_lies_in_its_interval():
    rng = random.Random(0)
    for _ in range(100):
        weights = [rng.choice([1, -1, 0.1, -0.1, 0.3, -0.3, TINY, -TINY]) for _ in range(4)]
        circuit = affine_circuit([0] * 4, [1] * 4, [[0] * 4], weights)
        low = np.array([[rng.randint(-3, 3) for _ in range(4)] for _ in range(20)], dtype=float)
        high = low + np.array([[rng.random() < 0.2 for _ in range(4)] for _ in range(20)])
        values = IntervalEvaluator(circuit, 16).values((circuit.output,), (low, high), np.zeros(0, dtype=int))
        for a, b, least, most in zip(low, high, *values[circuit.output]):
            for corner in itertools.product(*map(set, zip(a, b))):
                score = sum(Fraction(x) * Fraction(w) for x, w in zip(corner, weights))
                assert least[0] <= (score > 0) - (score < 0) <= most[0]


def test_a_rounded_zero_times_an_unbounded_cell_is_unbounded():
    b = Builder()
    x = b.add(Node("state", 1))
    lost = b.binary("sub", b.binary("add", b.constant([1]), b.constant([TINY])), b.constant([1]))
    for product in (b.binary("mul", x, lost), b.add(Node("matmul", 1, (x, lost), np.array([1, 1, 1])))):
        output = b.sign(b.binary("sub", product, b.constant([1])))  # positive once x passes 1 / TINY
        circuit = b.finish([Slot("x", x, b.constant([0]), x)], output, 1)
        box = np.array([[3.0]]), np.array([[np.inf]])
        assert IntervalEvaluator(circuit, 16).values((circuit.output,), box, np.zeros(0, int))[circuit.output][1] == 1


def test_a_box_is_not_rounded_to_nothing_when_a_counter_is_taken_from_it():
    b = Builder()
    x = b.add(Node("state", 1))
    always = b.finish([Slot("x", x, b.constant([0.1]), x)], b.sign(x), 2)  # 0.1 - 1 + 1 is not 0.1 in floats
    wrong = CounterMachine("ab", "c", [("q", "a", "", "c+1", "q"), ("q", "b", "", "", "q")], {"q": "c<1"})
    assert not prove_limit(limit_of(always, "ab"), wrong, 0, Budget())
    assert prove_limit(limit_of(always, "ab"), FiniteMachine("ab", [[0, 0]], [True]), 0, Budget())


def test_only_the_words_under_min_length_are_left_out_of_a_proof():
    parts = [0], [1], [[1]], [1]  # it accepts all but the empty word
    for wrong_at, min_length in itertools.product(range(4), range(4)):
        machine = chain([(n > 0) != (n == wrong_at) for n in range(5)])
        assert not is_proved(parts, machine, min_length) or wrong_at < min_length
    assert is_proved(parts, chain([True]), 1)


def test_a_machine_over_fewer_tokens_is_not_proved_to_be_the_limit():
    assert not prove_limit(limit_of(affine_circuit([1], [1], [[0], [-1]], [1]), "ab"), chain([True]), 0, Budget())


def counting(accept, *first_edges):
    edges = [*first_edges, ("q", "a", "", "c+1", "q"), ("q", "b", "", "c-1", "q")]
    return CounterMachine("ab", "c", edges, {"q": accept})


@pytest.fixture
def z3_gives_up(monkeypatch):
    """It says "unknown" wherever it would have found a counterexample."""
    check = z3.Solver.check
    monkeypatch.setattr(z3.Solver, "check", lambda *args: z3.unsat if check(*args) == z3.unsat else z3.unknown)


@pytest.mark.parametrize(
    ("other", "word"),
    [(counting("c=0"), "a"), (counting("c>0", ("q", "a", "c=5000", "c:=0", "q")), "a" * 5001)],
    ids=["in the outputs", "in a step"],
)
def test_unknown_is_no_proof(z3_gives_up, other, word):
    assert counting("c>0").accepts(word) != other.accepts(word)
    assert CounterMachine.prove_equal(counting("c>0"), other, 0, Budget()) is None


def test_unknown_drops_no_fact_from_a_proof(z3_gives_up):
    assert CounterMachine.prove_equal(counting("c>0"), counting("c>0"), 0, Budget()).text == "q with q: c=c′"


def test_a_solver_out_of_steps_proves_nothing(monkeypatch):
    monkeypatch.setattr(invariants, "SOLVER_STEPS", 1)
    assert CounterMachine.prove_equal(counting("c>0"), counting("c=0"), 0, Budget()) is None


def test_two_sinks_with_other_outputs_are_found_however_late():
    def stopping(label):
        edges = [("q", "a", "c<5000", "c+1", "q"), ("q", "a", "", "", "end"), ("end", "a", "", "", "end")]
        return CounterMachine("a", "c", edges, outputs={"q": "going", "end": label})

    assert CounterMachine.prove_equal(stopping("x"), stopping("x"), 0, Budget())
    assert not CounterMachine.prove_equal(stopping("x"), stopping("y"), 0, Budget())


def test_a_huge_min_length_is_proved_or_refused_and_never_agrees_untested(monkeypatch):
    monkeypatch.setattr(invariants, "MOST_FIRST_STEPS", 1000)
    assert extractor.compare("anbn", "anbn", min_length=10**9).status == "equal"
    with pytest.raises(TooLarge, match="min-length"):
        extractor.compare(counting("c>0"), counting("c=0"), min_length=10**9, max_states=20)
    verdict = extractor.compare(counting("c>0"), counting("c=0"), min_length=1000, max_states=20)
    assert verdict.status == "different" and len(verdict.witness) >= 1000


def test_proofs_from_threads_share_no_context(monkeypatch):
    monkeypatch.setattr(z3.z3, "main_ctx", lambda: pytest.fail("z3's global context was used"))
    with ThreadPoolExecutor(4) as pool:
        assert {*pool.map(lambda _: extractor.compare("anbn", "anbn").status, range(8))} == {"equal"}


def pigeons(context, begun=lambda: None, holes=40):
    """A check that would take z3 for ever."""
    solver = new_solver(context, 0)
    sits = [[z3.Bool(f"{pigeon} in {hole}", context) for hole in range(holes)] for pigeon in range(holes + 1)]
    solver.add([z3.Or(row) for row in sits])
    solver.add([z3.AtMost(*column, 1) for column in zip(*sits)])
    begun()
    return solver.check()


def test_a_timeout_stops_z3_in_the_middle_of_a_check():
    budget = Budget()

    def run_out():
        budget.timeout = 1e-9

    with pytest.raises(TimedOut, match="placing pigeons"):
        with_z3(lambda context: pigeons(context, run_out), budget, "placing pigeons")


CTRL_C = """
import signal, z3
from extractor.budget import Budget
from extractor.machines.z3_thread import new_solver, with_z3
signal.signal(signal.SIGINT, signal.default_int_handler)
{}
try:
    print(with_z3(lambda context: pigeons(context, lambda: print("begun", flush=True)), Budget(), "placing"))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_gets_through_z3():
    code = CTRL_C.format(inspect.getsource(pigeons))
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "begun\n"
            time.sleep(0.3)  # for the check to begin
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "interrupted\n"
        finally:
            child.kill()


def test_sums_in_guards_do_not_overflow():
    edges = [
        ("A", "a", "", "c+1000000000000", "A"),
        ("A", "b", "9999999999999c>d", "d+1", "A"),
        ("A", "b", "", "", "A"),
    ]
    large = CounterMachine("ab", "cd", edges, {"A": "100000c+d>=0"})
    assert large.run_batch(["a" * n + "b" for n in range(200)]) == [True] * 200
    words = np.random.default_rng(0).integers(2, size=(20, 300))
    for word, configs in zip(words, large.configs_along(words).tolist()):
        assert configs == [[q, *counters] for _, (q, counters), _ in large.trace(["ab"[s] for s in word])]
    assert extractor.compare(large, "(a|b)*", max_states=1000).status != "different"


def test_counters_do_not_overflow(monkeypatch):
    large = CounterMachine("a", "c", [("A", "a", "", "c+9999999999999", "A")], {"A": "c>=0"})
    with pytest.raises(TooLarge, match=r"2\^63"):
        large.advance_all(np.array([[0, 2**63 - 2]]), np.array([0]))
    monkeypatch.setattr("extractor.machines.counter.LARGEST_INT64", 2**47)  # as on words of a million symbols
    assert large.run_batch(["a" * 100, ""]) == [True, True]
    places, labels = large.along(np.zeros((1, 100), dtype=int))
    assert all(labels[place] for place in places[0])


def test_the_search_in_arrays_finds_the_same_witness_in_small_pieces(monkeypatch):
    pair = counting("c>0"), counting("c>0", ("q", "b", "c=-40", "c:=1", "q"))
    monkeypatch.setattr(array_search, "VALUES_AT_ONCE", 8)
    assert array_search.search_arrays(*pair, 0, 10**4, Budget()).witness == ("b",) * 41


def test_a_new_dead_state_takes_no_other_states_name():
    machine = CounterMachine("ab", "", [("dead", "a", "", "", "dead'"), ("dead'", "a", "", "", "dead")], ["dead'"])
    assert machine.over("abc").run_batch(["a", "b", "ba"]) == [True, False, False]


@pytest.mark.parametrize(
    "positive",
    [
        erf(31) - erf(30),
        erf(2000) - erf(1999),
        tanh(10**6 + 1) - tanh(10**6),
        erf(31) - tanh(400),
        tanh(1000) - erf(31),
        exp(exp(-2000)) - 1,
        tanh(erf(31)) - tanh(erf(30)),
        tanh(tanh(1001)) - tanh(tanh(1000)),
        log(1 + exp(-900)),
        sqrt(1 + exp(-900)) - 1,
        1 - exp(900) / (1 + exp(900)),
        -apply_function("gelu", Rational(-40), ()),
        -apply_function("gelu_tanh", Rational(-40), ()),
    ],
    ids=range(13),
)
def test_a_tiny_number_has_its_true_sign(positive):
    assert (exact_sign(positive), exact_sign(-positive)) == (1, -1)


def test_signs_agree_with_a_thousand_digits():
    rng, context = random.Random(0), mpmath.MPContext()
    context.dps = 1000
    for _ in range(40):
        names, points = rng.choices(["tanh", "erf"], k=2), rng.sample(range(-35, 36), 2)
        number, value = (
            getattr(library, names[0])(points[0]) - getattr(library, names[1])(points[1])
            for library in (sympy, context)
        )
        assert exact_sign(number) == context.sign(value)


def softmax(scores):
    return [exp(score) / sum(map(exp, scores)) for score in scores]


@pytest.mark.parametrize(
    "zero",
    [
        tanh(3) + tanh(-3),
        erf(31) + erf(-31),
        apply_function("sigmoid", Rational(7), ()) + apply_function("sigmoid", Rational(-7), ()) - 1,
        apply_function("gelu", Rational(3), ()) - apply_function("gelu", Rational(-3), ()) - 3,
        tanh(2) * (1 + tanh(1) ** 2) - 2 * tanh(1),
        sum(softmax([Rational(0.1), Rational(0.7), tanh(2)])) - 1,
        softmax([Rational(0.1), Rational(0.7)])[0] - softmax([Rational(0.1) + 1, Rational(0.7) + 1])[0],
        softmax([0, 3])[1] - apply_function("sigmoid", Rational(3), ()),
        log(exp(1) + exp(2)) - log(1 + exp(1)) - 1,
        sqrt(8) - 4 / sqrt(2),
    ],
    ids=range(10),
)
def test_a_true_tie_is_zero(zero):
    assert exact_sign(zero) == 0


def test_an_undecided_sign_is_an_error():
    with pytest.raises(UnsupportedModel, match="cannot tell from zero"):
        exact_sign(exp(exp(-(10**6))) - 1)
