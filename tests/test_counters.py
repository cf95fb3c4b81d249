import models as m
import pygraphviz
import pytest
import torch
from hypothesis import given, settings, strategies as st
from models import words_up_to
from strategies import counter_machines, seeds
from test_limit import counting_lstm, limit_of

import extractor
from extractor import CounterMachine, FiniteMachine, InputError
from extractor.budget import Budget
from extractor.machines.sampling import all_words
from extractor.verifying.abstract_interpretation import prove_limit

WORDS = words_up_to(9, "ab", 0)


def outputs_to(machine, length):
    places, labels = machine.along(all_words(len(machine.alphabet), length))
    return [labels[place] for place in places.ravel().tolist()]


def changed(machine, edge):
    fields = machine.to_dict()
    return CounterMachine.from_dict(fields | {"edges": [edge, *fields["edges"]]})


def test_a_machine_built_by_hand():
    machine = extractor.target("anbn")
    assert (machine.kind, machine.n_states, machine.n_counters) == ("counter", 3, 1)
    assert [machine.show_config(config) for _, config, _ in machine.trace("aab")] == [
        "A c=0",
        "A c=1",
        "A c=2",
        "B c=1",
    ]
    assert b">b, c&gt;0 / c&#45;1<" in pygraphviz.AGraph(string=machine.to_dot()).draw(format="svg", prog="dot")


def test_linear_guards_resets_and_guarded_outputs():
    edges = [("q", "a", "", "x+1", "q"), ("q", "b", "x<5", "y+1", "q"), ("q", "b", "x>=5", "x:=0, y:=2", "q")]
    machine = CounterMachine("ab", "xy", edges, outputs={"q": [("2x > 3y + 1", "many"), ("", "few")]})
    assert machine.n_states == 1
    assert machine.run_batch(["aab", "aaab", "aaaaab", "aaaaabaaaa"]) == ["few", "many", "few", "many"]


@pytest.mark.parametrize(("guard", "update"), [("c>", ""), ("e>0", ""), ("0<c<2", ""), ("", "c*2"), ("", "c+1, c+1")])
def test_a_broken_edge_is_refused(guard, update):
    with pytest.raises(InputError):
        CounterMachine("a", "c", [("q", "a", guard, update, "q")], ["q"])


def test_simplified_counter_machines():
    assert all(extractor.target(name).is_simplified for name in ("anbn", "dyck1", "equal-ab", "shuffle2"))
    assert not extractor.target("majority").is_simplified  # it tests a sign
    assert not changed(extractor.target("anbn"), ["B", "a", "", "c-1", "B"]).is_simplified


@given(counter_machines())
def test_batches_agree_with_single_steps(machine):
    words = words_up_to(6, "ab", 0)
    assert machine.run_batch(words) == [machine.run(word) for word in words]


@settings(max_examples=25)
@given(counter_machines(), st.integers(0, 12), st.sampled_from("ab"), st.sampled_from(["c+1", "c:=0", "d+1", ""]))
def test_verdicts_on_one_planted_change_agree_with_brute_force(machine, count, token, update):
    other = changed(machine, ["P", token, f"c={count}", update, machine.states[-1]])
    first = next((w for w, a, b in zip(WORDS, machine.run_batch(WORDS), other.run_batch(WORDS)) if a != b), None)
    verdict = extractor.compare(machine, other, max_states=3000)
    if first is not None:
        assert (verdict.witness, verdict.shortest) == (first, True)
    elif verdict.status == "different":
        assert machine.run(verdict.witness) != other.run(verdict.witness)
    if verdict.status == "equal" or CounterMachine.prove_equal(machine, other, 0, Budget()):
        assert outputs_to(machine, 15) == outputs_to(other, 15)


def test_a_proof_shows_its_invariant():
    edges = [("A", "a", "", "x+2", "A"), ("A", "b", "", "x-2", "B"), ("B", "b", "", "x-2", "B")]
    verdict = extractor.compare(CounterMachine("ab", "x", edges, {"B": "x=0"}), "anbn")
    assert verdict.status == "equal" and "x=2c" in verdict.proof


def test_a_counter_machine_can_equal_a_dfa():
    edges = [("q", "a", "c<3", "c+1", "q"), ("q", "b", "c>0", "c-1", "q")]
    assert extractor.compare(CounterMachine("ab", "c", edges, {"q": "c=0"}), "dyck1-depth3").status == "equal"


def test_a_fault_at_a_count_of_1000():
    verdict = extractor.compare(changed(extractor.target("anbn"), ["A", "a", "c=999", "c+2", "A"]), "anbn")
    assert (verdict.witness, verdict.shortest) == (("a",) * 1000 + ("b",) * 1000, True)


@settings(max_examples=7)
@given(seeds, st.integers(1, 3))
def test_the_reduced_limit_of_a_random_lstm_is_the_limit(seed, units):
    model = m.randomized(m.Stock("LSTM", units=units), seed)
    result = extractor.extract(model.state_dict(), "abc", method="limit")
    m.assert_is_limit(result.machine, model)
    assert outputs_to(result.machine, 8) == outputs_to(limit_of(model), 8)


def test_many_cells_become_one_counter_with_a_proof():
    result = extractor.extract(
        counting_lstm([[1, -1], [1, 1], [-1, 1]], [2, 0, -1], -0.5), "ab", "majority", method="limit"
    )
    assert (result.machine.n_states, result.machine.cells) == (1, {"c": ("c[0]", "c[2]")})
    assert result.machine_vs_limit.status == result.machine_vs_target.status == "equal"


def test_an_lstm_whose_cells_only_climb_is_a_dfa():
    result = extractor.extract(counting_lstm([[1, 0]], [1], -0.99), "ab", "b*ab*ab*a[ab]*", method="limit")
    assert (result.machine.kind, result.machine_vs_limit.status, result.machine_vs_target.status) == (
        "dfa",
        "equal",
        "equal",
    )


@pytest.mark.parametrize("count", [0, 1, 2, 5, 9, 30])
@pytest.mark.parametrize("update", ["c+2", "", "c:=0"])
def test_the_limit_is_not_proved_equal_to_a_machine_with_one_planted_change(count, update):
    limit = limit_of(counting_lstm([[1, -1]], [1], -0.5), "ab").runner
    assert prove_limit(limit, extractor.target("majority"), 0, Budget())
    assert not prove_limit(
        limit, changed(extractor.target("majority"), ["q", "a", f"c={count}", update, "q"]), 0, Budget()
    )


def test_the_limit_is_not_proved_equal_to_a_dfa_that_counts_only_so_far():
    depth = 40
    rows = [[min(q + 1, 2 * depth), max(q - 1, 0)] for q in range(2 * depth + 1)]
    dfa = FiniteMachine("ab", rows, [q > depth for q in range(2 * depth + 1)]).from_state(depth)
    assert not prove_limit(limit_of(counting_lstm([[1, -1]], [1], -0.5), "ab").runner, dfa, 0, Budget())


def test_auto_finds_the_counter_of_a_trained_lstm():
    def batch():
        ids = (torch.rand(64, 20) < torch.rand(64, 1) * 0.6 + 0.2).long()
        return ids, ((1 - 2 * ids).cumsum(1) > 0).float()

    torch.manual_seed(0)
    model = m.trained(m.Stock("LSTM", units=4, tokens=2), batch, 500)
    result = extractor.extract(model, "ab", "majority")
    assert (result.machine.n_states, result.machine.n_counters, result.machine_vs_target.status) == (1, 1, "equal")
    assert result.machine_vs_limit and result.machine.cells["c"]
    fault = result.faults.shortest
    assert m.decisions(model, torch.tensor([["ab".index(t) for t in fault]])) != [result.machine.accepts(fault)]
    assert 5 < result.faults.stops_counting_at < 2100


def test_a_public_lstm_that_fails_at_5(shared):
    result = extractor.extract(shared / "samples/des-lab/CFG_L_1_lstm_1_8_1_gpu.pt", "ab", "anbn", method="observed")
    assert (result.network_vs_target.status, result.exit_status) == ("different", 1)
