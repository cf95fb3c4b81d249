import random
import re

import models as m
import pytest
import torch
from hypothesis import given, settings
from strategies import finite_machines
from torch import nn

import extractor
from extractor import END, FiniteMachine
from extractor.demo import CHECKPOINT


class Oracle(nn.Module):
    """A module that no tracer can see into."""

    def __init__(self, decide):
        super().__init__()
        self.decide = decide

    def forward(self, ids):
        return torch.tensor([[8.0 * self.decide("".join(map(str, row))) - 4] for row in ids.tolist()])


def observed(decide, **options):
    return extractor.extract(Oracle(decide), "01", forward=lambda model, ids: model(ids), **options)


def compiled(dfa, gain=8.0):
    return m.compiled(dfa.transitions.tolist(), [q for q in range(dfa.n_states) if dfa.output(q)], gain)


@settings(max_examples=12)
@given(finite_machines(most_states=10))
def test_a_compiled_dfa_is_observed(dfa):
    result = extractor.extract(compiled(dfa), "ab", dfa, method="observed", min_length=0)
    assert result.machine.to_dict() == dfa.minimized().to_dict()
    assert (result.machine_vs_network.status, result.faults.shortest) == ("agrees", None)


@pytest.mark.parametrize("pattern", ["(ab)*", "abbabaabbbaababbab[ab]*", "b*(ab*){20}[ab]*", "(a{17})*", "abbaba"])
def test_rare_and_deep_states_are_found(pattern):
    result = extractor.extract(compiled(extractor.target(pattern, "ab")), "ab", pattern)
    assert (result.machine_vs_target.status, result.method) == ("equal", "limit")


def test_the_limit_lies_and_auto_is_right():
    limit, auto = (extractor.extract(CHECKPOINT, "01", "tomita4", method=method) for method in ("limit", "auto"))
    assert (limit.machine_vs_target.status, limit.network_vs_target.status) == ("different", "agrees")
    assert (auto.machine_vs_target.status, auto.method) == ("equal", "observed")
    word = auto.fidelity.witness
    assert auto.graph.run([word]) != auto.graph.run([word], scale=1)
    assert 0.5 < auto.fidelity.agreement < 1 and auto.fidelity.least_saturated[0].saturation < 0.5
    assert [candidate.wrong > 0 for candidate in auto.candidates][:: len(auto.candidates) - 1] == [True, False]


def test_the_target_does_not_steer_and_the_seed_fixes_the_result():
    reports = [extractor.extract(CHECKPOINT, "01", target, seed=3).to_dict() for target in ("tomita1", "tomita1", None)]
    assert reports[0] == reports[1]
    assert all(reports[0][key] == reports[2][key] for key in ("machine", "candidates", "faults", "fidelity"))


def test_a_planted_fault_is_never_equal():
    secret = "01101100101110100111"
    result = observed(lambda word: ("000" not in word) != (word == secret), target="tomita4", max_length=20)
    assert result.machine_vs_target.status == "equal"
    assert result.machine_vs_network.status == result.network_vs_target.status == "agrees"
    told = observed(lambda word: ("000" not in word) != (word == secret), target="tomita4", data=[secret])
    assert (told.network_vs_target.status, told.network_vs_target.witness) == ("different", tuple(secret))


def test_faults_past_max_length_are_reported_apart():
    result = observed(lambda word: word.count("1") % 2 == 0 and len(word) < 17, target="parity", max_length=10)
    assert (result.machine.n_states, result.network_vs_target.status, result.exit_status) == (2, "agrees", 0)
    assert len(result.faults.shortest) == 17
    assert result.faults.accuracy_by_length[16] == 1 > result.faults.accuracy_by_length[17]


def test_noise_is_not_presented_as_a_machine():
    result = observed(lambda word: random.Random(word).random() < 0.5)
    assert not result.explained and result.machine.n_states <= 32
    assert "no small machine" in result.reason
    assert (result.machine_vs_network.status, result.exit_status) == ("different", 3)


def test_short_words_take_whichever_output_is_simplest():
    result = observed(lambda word: word.count("1") % 2 == 0 if len(word) >= 3 else word == "1", min_length=3)
    assert result.machine.to_dict() == extractor.target("parity").to_dict()


REBER = {
    0: {"B": 1},
    1: {"T": 2, "P": 3},
    2: {"S": 2, "X": 4},
    3: {"T": 3, "V": 5},
    4: {"X": 3, "S": 6},
    5: {"P": 4, "V": 6},
}
REBER |= {6: {"E": 7}, 7: {}}
TOKENS = "BTPSXVE"
REBER_DFA = FiniteMachine(
    TOKENS, [[REBER.get(q, {}).get(t, 8) for t in TOKENS] for q in range(9)], [q == 7 for q in range(9)]
)


def reber_model(bos, as_sets=False):
    """Id 7 ends a word, and starts one where there is a start symbol."""
    rng = random.Random(0)

    def batch():
        ids, labels, sets = torch.full((32, 17), 7), torch.full((32, 16), -100), torch.zeros(32, 16, 8)
        for row in range(32):
            state = 0
            for t in range(16):
                token = rng.choice(list(REBER[state]) or [None])
                ids[row, t + 1] = labels[row, t] = TOKENS.index(token) if token else 7
                sets[row, t, [TOKENS.index(allowed) for allowed in REBER[state]] or [7]] = 1
                if token is None:
                    break
                state = REBER[state][token]
        return ids[:, 1 - bos : -1], (sets if as_sets else labels)[:, 1 - bos :]

    torch.manual_seed(0)
    return m.trained(m.Stock("GRU", units=16, outputs=8, tokens=8), batch, 300)


@pytest.mark.parametrize("bos", [True, False])
def test_a_language_model_gives_the_reber_automaton(bos):
    result = extractor.extract(reber_model(bos), TOKENS, REBER_DFA, head="next", bos=7 if bos else None, eos=7)
    assert (result.machine_vs_target.status, result.network_vs_target.status) == ("equal", "agrees")
    assert result.machine.run_batch(["B", "BTXSE", "BB"]) == [frozenset("TP"), frozenset({END}), frozenset()]
    assert result.machine.n_states == result.language.n_states == 9
    assert result.dfa == REBER_DFA.to_automata()


def test_a_next_set_model_hardens():
    result = extractor.extract(
        reber_model(True, True), TOKENS, REBER_DFA, head="next-set", bos=7, eos=7, method="hardened"
    )
    assert result.machine_vs_target.status == result.machine_vs_limit.status == "equal"


@pytest.mark.parametrize("build", [m.HandLstm, m.FirstStepApart])
def test_hand_written_cells_harden(build):
    def batch():
        ids = torch.randint(3, (64, int(torch.randint(1, 9, ()))))
        return ids, ((ids[:, 1:] == 1) & (ids[:, :-1] == 0)).any(1).float()

    torch.manual_seed(0)
    model = m.trained(build(), batch, 500)
    result = extractor.extract(model, "abc", ".*ab.*", method="hardened", min_length=1)
    assert (result.method, result.machine_vs_target.status, result.machine_vs_limit.status) == (
        "hardened",
        "equal",
        "equal",
    )
    fresh = build()
    fresh.load_state_dict(result.model.state_dict())
    m.assert_is_limit(result.machine, fresh)


def test_hardening_says_when_it_did_not_get_there():
    result = extractor.extract(m.randomized(m.OneHotRnn(units=40), 0), "abc", method="hardened")
    assert (result.hardened, result.method) == (False, "observed")
    assert re.search("nothing to harden", result.reason)


def test_mqtt(shared):
    folder = shared / "samples/des-lab"
    result = extractor.extract(
        folder / "mqtt_gru_1_18_1_gpu.pt",
        ["connect", "disconnect", "subscribe", "publish", "unsubscribe", "invalid"],
        folder / "MQTT.dot",
        classes=["SUBACK", "CONNACK", "CONCLOSED", "PUBACK__PUBLISH", "PUBACK", "UNSUBACK"],
    )
    assert (result.machine.kind, result.machine_vs_target.status) == ("moore", "equal")


def test_the_verdicts_do_not_contradict_each_other():
    """Only the target's witness shows that the network leaves its machine, on one word."""
    secret = "0110110010111"
    odd_one_out = f"(0*10*1)*0*|{secret[:-1]}0"
    result = observed(
        lambda word: word.count("1") % 2 == 0 or word == secret[:-1] + "0", target=odd_one_out, max_length=13
    )
    assert result.network_vs_target.status == "agrees"
    assert result.machine_vs_target.witness == result.machine_vs_network.witness == result.faults.shortest is not None
