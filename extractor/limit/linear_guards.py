"""The limit of attention as a counter machine with linear guards, where the output is affine in one mean.

The mean of the top values is above a bound just when the sum over them of count × (value − bound) is above 0.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from extractor.budget import Budget
from extractor.circuit import Circuit, ExactEvaluator, Framing, Role, Runner
from extractor.circuit.circuit import WIRING
from extractor.errors import TooLarge, tolerating
from extractor.machines import CounterMachine, FiniteMachine
from extractor.machines.counter_guards import Test, Update, counter_names, show_guard, show_updates
from extractor.machines.finite import crawl

MOST_TABLE_ENTRIES = 20_000  # control states times counters; bounds the time
LARGEST_WEIGHT = 2**40  # so that counts up to 2^23 stay within 64 bits
Form = tuple[int, ...]  # a weight for each count, and then a constant


class _NotLinear(Exception):
    """The output is not affine in one mean, with rational weights of a modest size."""


def linear_machine(circuit: Circuit, framing: Framing, budget: Budget) -> FiniteMachine | CounterMachine | None:
    """`circuit` is that of `counted_attention`. None if it has no such machine of a size that can be read."""
    counts = circuit.slots_with(Role.COUNT)
    if len(counts) != 1 or framing.head.predicts:
        return None
    span, runner = circuit.spans[counts[0].node], Runner(ExactEvaluator(circuit), framing)
    width, start = span.stop - span.start, runner.start()[0]

    def step(state: tuple[Any, ...], token: str) -> tuple[Any, ...]:
        """The counts that a state holds are those that are still to be added: a start symbol's."""
        after = runner.step(np.array([state]), np.array([framing.alphabet.index(token)]))[0] + 0.0
        added[state, token], after[span] = tuple(map(int, after[span])), 0
        return tuple(after.tolist())

    def output(state: tuple[Any, ...]) -> tuple[Any, ...]:
        final = runner.feed(np.array([state]), framing.eos)[0]
        return _cases(circuit, framing, final, span, ratio), tuple(added[state, token] for token in framing.alphabet)

    added: dict[Any, tuple[int, ...]] = {}
    with tolerating(_NotLinear, TooLarge):
        ratio, room = _the_mean(circuit, counts[0].node), budget.with_states(MOST_TABLE_ENTRIES // width)
        return _written(crawl(framing.alphabet, tuple(start.tolist()), step, output, room).minimized())
    return None


def _the_mean(circuit: Circuit, counts: int) -> int | None:
    """The node that divides by the number of top values, if there is one."""
    counting = {counts}
    for index in circuit.cone(circuit.nodes[circuit.output].args):
        node = circuit.nodes[index]
        fed = sum(arg in counting for arg in node.args)
        scales = (node.op in ("mul", "matmul") and fed == 1) or (node.op == "div" and node.args[1] not in counting)
        if fed and not scales and node.op not in (*WIRING, "add", "sub", "ratio"):
            raise _NotLinear
        if fed:
            counting.add(index)
    ratios = counting.intersection(circuit.having("ratio"))
    if len(ratios) > 1:
        raise _NotLinear
    return next(iter(ratios), None)


def _cases(circuit: Circuit, framing: Framing, state: np.ndarray, span: slice, ratio: int | None) -> tuple[Any, ...]:
    """(tests, label) pairs, of which the first that holds gives the output. A test is (form, strict)."""
    from extractor.circuit.symbolic import Elements, rational

    score, width, spans = circuit.nodes[circuit.output].args[0], span.stop - span.start, circuit.spans

    def at(counts: np.ndarray) -> tuple[list[Fraction], int]:
        vector = np.concatenate([state[: span.start], counts, state[span.stop :]]).tolist()
        exact = Elements(circuit, lambda node, i: rational(vector[spans[node].start + i]) if node in spans else None)
        scores = [exact(score, i) for i in range(circuit.nodes[score].width)]
        if not all(s.is_Rational for s in scores):
            raise _NotLinear
        classes = [Fraction(s.p, s.q) for s in scores]
        if len(classes) == 1:  # a single score competes with 0
            classes.insert(0, Fraction(0))
        return classes, 1 if ratio is None else int(exact(circuit.nodes[ratio].args[1], 0))

    (base, uncounted), singles = at(np.zeros(width)), [at(row) for row in np.eye(width)]
    if ratio is None:
        terms = [[s - b for s, b in zip(scores, base)] for scores, _ in singles]
    else:
        terms = [[0 * s if uncounted else s * top for s in scores] for scores, top in singles]
    constant = base if ratio is None or uncounted or not any(top for _, top in singles) else [0 * b for b in base]
    constant = [c + sum(int(n) * term[k] for n, term in zip(state[span], terms)) for k, c in enumerate(constant)]
    only_counted = ratio is not None and not uncounted and not state[span].any()
    top = [only_counted and bool(is_top) for _, is_top in singles]
    cases = []
    for k, label in enumerate(framing.head.labels):
        rivals = [(_whole([row[k] - row[j] for row in (*terms, constant)]), j < k) for j in range(len(base)) if j != k]
        verdicts = [_certain(form, strict, top) for form, strict in rivals]
        if False not in verdicts:
            cases.append((tuple(test for test, sure in zip(rivals, verdicts) if sure is None), label))
    return (*cases[:-1], ((), cases[-1][1]))


def _whole(form: list[Fraction]) -> Form:
    scale = math.lcm(*(x.denominator for x in form))
    divisor = math.gcd(*(int(x * scale) for x in form)) or 1
    whole = tuple(int(x * scale) // divisor for x in form)
    if max(map(abs, whole)) > LARGEST_WEIGHT:
        raise _NotLinear
    return whole


def _certain(form: Form, strict: bool, top: list[bool]) -> bool | None:
    """Whether the form is above 0, or at least 0, for all counts or for none. Some top value has been counted."""
    *weights, constant = form
    tops = [w for w, is_top in zip(weights, top) if is_top] or [0]
    least = constant + min(tops) if min(weights) >= 0 else -math.inf
    most = constant + max(tops) if max(weights) <= 0 else math.inf
    if least >= strict:
        return True
    return False if most < strict else None


def _written(control: FiniteMachine) -> FiniteMachine | CounterMachine:
    """With a counter for each sum that a guard tests. If no sum can come back, it is cut off where it is settled."""
    labels: list[Any] = control.outputs(range(control.n_states))

    def upright(form: Form) -> tuple[Form, int]:
        sign = 1 if next(w for w in form if w) > 0 else -1
        return tuple(sign * w for w in form[:-1]), sign

    forms = [form for cases, _ in labels for tests, _ in cases for form, _ in tests]
    sums = list(dict.fromkeys(upright(form)[0] for form in forms))
    names = counter_names(len(sums))

    def test(form: Form, strict: bool) -> Test:
        total, sign = upright(form)
        relation = (">" if sign > 0 else "<") + ("" if strict else "=")
        return Test(tuple(int(s == total) for s in sums), relation, -sign * form[-1])

    edges, outputs = [], {}
    for q, ((cases, added), row) in enumerate(zip(labels, control.transitions.tolist())):
        outputs[f"q{q}"] = [(show_guard(tuple(test(*t) for t in tests), names), label) for tests, label in cases]
        for token, to, more in zip(control.alphabet, row, added):
            updates = [Update(True, sum(map(int.__mul__, s, more))) for s in sums]
            edges.append((f"q{q}", token, "", show_updates(updates, names), f"q{to}"))
    machine = CounterMachine(control.alphabet, names, edges, outputs=outputs)
    if any(min(total) < 0 for total in sums):
        return machine
    ceiling = 1 + max((abs(form[-1]) for form in forms), default=0)

    def step(config: Any, token: str) -> Any:
        state, counters = machine.step(config, token)
        return state, tuple(min(count, ceiling) for count in counters)

    return crawl(machine.alphabet, machine.start, step, machine.output, Budget(MOST_TABLE_ENTRIES)).minimized()
