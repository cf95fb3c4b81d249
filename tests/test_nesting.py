"""Counters that depend on the state, and stacks, learned from models that can only be called."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from test_claims import played, playing_task, task_for
from torch import nn

import extractor
from extractor import CounterMachine, FiniteMachine, PushdownMachine
from extractor.experiments.training_words import Course
from extractor.hardening import harden
from extractor.learning import memory_learner
from extractor.learning.bounds import cut_off, has_ladder
from extractor.learning.candidates import CandidatePool
from extractor.learning.control import LabelledWords
from extractor.learning.guard_synthesis import Regions
from extractor.learning.heights import Heights
from extractor.learning.memory_selection import _tested
from extractor.learning.modes import Modes
from extractor.learning.stack_synthesis import Tops
from extractor.learning.unbounded import nests_far
from extractor.machines.counter_guards import Update
from extractor.machines.pushdown_building import as_pushdown, crawl_pushdown
from extractor.machines.walks import heights_along
from extractor.querying.agreement import measure_agreement
from extractor.querying.faults import find_faults
from extractor.querying.firmness import Firmness


def one_counter(alphabet, edges, accept):
    rows = [edge.split() for edge in edges.split(";")]
    return CounterMachine(alphabet, "c", [(q, t, "c>0" * ("-" in u), u.strip("="), to) for q, t, u, to in rows], accept)


def tags():
    """<a … >a and <b … >b, nested: a letter pushes or pops by the token before it."""

    def row_of(state, top):
        brackets = [("open", False, None), ("close", False, None)] if state == "text" else [("dead", False, None)] * 2
        pops = [("text", True, None) if state == "close" and top == name else ("dead", False, None) for name in "ab"]
        return brackets + ([("text", False, name) for name in "ab"] if state == "open" else pops)

    return crawl_pushdown("<>ab", ("text", None), row_of, lambda state, top: state == "text" and not top)


LANGUAGES = {
    "aⁿbaⁿ": one_counter("ab", "A a c+1 A; A b = B; B a c-1 B", {"B": "c=0"}),
    "aⁿbᵐcⁿ⁺ᵐ": one_counter("abc", "A a c+1 A; A b c+1 B; B b c+1 B; B c c-1 C; C c c-1 C", {"C": "c=0"}),
    "quotes": one_counter("()'", "A ( c+1 A; A ) c-1 A; A ' = Q; Q ( = Q; Q ) = Q; Q ' = A", {"A": "c=0"}),
    "dyck2 with a neutral token": extractor.target("dyck2", "([x])"),
    "w#wr": extractor.target("w#wr"),
    "tags": tags(),
}


@pytest.mark.parametrize("name", LANGUAGES)
def test_a_black_box_gets_its_machine_with_no_hints(name):
    machine = LANGUAGES[name]
    result = played(machine, machine, method="observed")
    assert (result.machine.kind, result.explained, result.machine_vs_target.status) == (machine.kind, True, "equal")
    assert result.machine.n_states <= machine.n_states + 1 and result.faults.shortest is None


class Fading(nn.Module):
    """A machine's verdicts, where the score of an accepted word depends on how deep it went, and on the word."""

    def __init__(self, machine, score):
        super().__init__()
        self.machine, self.score = machine, score

    def forward(self, ids):
        words = np.array(ids.tolist(), dtype=np.int64)
        places, labels = self.machine.along(words)
        depths = np.maximum.accumulate(heights_along(self.machine, words), 1)[:, 1:]
        wobble = np.sin((words * np.arange(words.shape[1]) ** 2).cumsum(1))
        return torch.tensor(np.where(np.array(labels)[places[:, 1:]], self.score(depths, wobble), -4.0)[..., None])


def faded(name, score):
    machine = extractor.target(name)
    return extractor.extract(Fading(machine, score), machine.alphabet, forward=lambda f, ids: f(ids), method="observed")


@pytest.mark.parametrize(("name", "depth"), [("dyck1", 4), ("dyck1", 8), ("anbn", 5)])
def test_a_sharp_bound_is_the_bounded_language(name, depth):
    result = faded(name, lambda depths, _: np.where(depths <= depth, 4.0, -4.0))
    assert extractor.compare(result, cut_off(extractor.target(name), depth)).status == "equal"
    assert f"sharp about a bound at depth {depth}" in result.reason
    assert "counter" in {candidate.machine.kind for candidate in result.candidates}


def test_counting_that_fades_is_the_unbounded_language_with_a_fault():
    result = faded("dyck1", lambda depths, wobble: np.minimum(4, 2 * (5.8 - depths) + 3 * wobble))
    assert extractor.compare(result, "dyck1").status == "equal" and result.explained
    assert 5 <= result.faults.stops_counting_at <= 7


def test_where_the_evidence_cannot_tell_both_machines_are_kept():
    result = faded("anbn", lambda depths, _: np.minimum(4, 2 * (6.5 - depths)))
    assert "cannot tell" in result.reason and extractor.compare(result, "anbn").status == "equal"
    bounded = cut_off(extractor.target("anbn"), 6)
    assert any(extractor.compare(c.machine, bounded, min_length=1).status == "equal" for c in result.candidates)


class HalfMatching(nn.Module):
    """It counts both kinds of bracket. Where they cross, it is in doubt, and goes either way."""

    def forward(self, ids):
        words = np.array(ids.tolist(), dtype=np.int64)
        runs = (extractor.target(name, "abcd").along(words) for name in ("dyck2", "shuffle2"))
        nested, counted = (np.array(labels)[places[:, 1:]] for places, labels in runs)
        wobble = np.sin((words * np.arange(words.shape[1]) ** 2).cumsum(1))
        doubt = np.where(np.arange(1, words.shape[1] + 1) <= 4, -0.1, 0.1 * (wobble + 0.8))
        return torch.tensor(np.where(nested, 4.0, np.where(counted, doubt, -4.0))[..., None])


def test_words_too_short_to_fill_the_memory_explain_nothing():
    pool = CandidatePool(task_for(HalfMatching(), "abcd", forward=lambda f, ids: f(ids)))
    counters = extractor.target("shuffle2", "abcd")
    assert measure_agreement(pool.task, counters, 3).high
    assert _tested(pool, pool, counters, 0)[0].agreement is None


def test_training_words_include_brackets_that_cross():
    course = Course(extractor.target("dyck2"), "accept", 10, False, 0, torch.device("cpu"))
    batch, odds = course.training[10]
    places, labels = extractor.target("shuffle2").along(batch.ids.numpy())
    crossing = np.array(labels)[places[:, -1]] & (batch.answers[:, -1, 0] == 0).numpy()
    assert odds[crossing].sum() > 0.005


def test_a_machine_cut_off_at_a_depth_is_the_bounded_language():
    bounded = cut_off(extractor.target("dyck2"), 3)
    assert extractor.compare(bounded, "dyck2-depth3").status == "equal"
    assert has_ladder(bounded) and not any(has_ladder(extractor.target(f"tomita{n}")) for n in range(1, 8))


def test_few_random_machines_look_like_a_count():
    """Each that does costs a search for a counter."""
    rng = np.random.default_rng(0)
    machines = [FiniteMachine("abcd", rng.integers(10, size=(10, 4)), rng.integers(2, size=10)) for _ in range(100)]
    assert sum(has_ladder(machine.minimized()) for machine in machines) < 20


def test_a_stack_that_can_never_be_emptied_once_it_is_high_does_not_nest():
    edges = [("A", "a", "", "c+1", "A"), ("A", "b", "c>0, c<4", "c-1", "B"), ("B", "b", "c>0", "c-1", "B")]
    assert not nests_far(as_pushdown(CounterMachine("ab", "c", edges, {"B": "c=0"}).stacked(), "ab"))
    assert nests_far(tags()) and nests_far(extractor.target("dyck3"))


def test_the_depth_at_which_a_stack_is_lost():
    dyck2 = extractor.target("dyck2")
    faults = find_faults(playing_task(cut_off(dyck2, 6)), dyck2, [], True)
    assert faults.stops_counting_at == 7 and "stack at depth 7" in str(faults)
    only_counts = one_counter("abcd", "A a c+1 A; A c c+1 A; A b c-1 A; A d c-1 A", {"A": "c=0"})
    assert find_faults(playing_task(only_counts), dyck2, [], True).stops_counting_at == 1


class Predicting(nn.Module):
    """A next-symbol model of Dyck-2. Id 4 begins a word, and output 4 ends one."""

    def __init__(self, ends):
        super().__init__()
        self.machine, self.ends = extractor.target("dyck2"), ends

    def forward(self, ids):
        places = self.machine.situations_along(np.array(ids.tolist(), dtype=np.int64)[:, 1:] % 4)
        tops = np.array(list(self.machine.moves))[places, 1]
        allowed = np.stack([tops >= 0, tops == 1, tops >= 0, tops == 2, (tops == 0) & self.ends], -1)
        return torch.tensor(10.0 * allowed)


@pytest.mark.parametrize("ends", [True, False])
def test_the_language_of_a_next_symbol_model_is_a_pushdown_acceptor(ends, tmp_path):
    options = {"head": "next", "bos": 4, "forward": lambda f, ids: f(ids)} | ({"eos": 4} if ends else {})
    result = extractor.extract(Predicting(ends), "()[]", "dyck2", **options)
    result.language.save(tmp_path / "language.json")
    language = extractor.load(tmp_path / "language.json")
    assert isinstance(language, PushdownMachine) and result.machine_vs_target.status == "equal"
    assert language.run_batch(["([])", "([", "(]"]) == [True, not ends, False] and "push" in language.to_dot()
    assert not ends or str(result.machine.grammar()) == "S → ε | ( S ) S | [ S ] S"


class DigitStack(nn.Module):
    """Dyck-2 over ()[]. Unit 0 has the stack as digits, with the top first. Unit 1 has its height, and 2 any error."""

    def forward(self, ids):
        digits = height = failed = torch.zeros(len(ids), 1)
        scores = []
        for x in nn.functional.one_hot(ids, 4).float().unbind(1):
            pushes, pops = x[:, :1] + x[:, 2:3], x[:, 1:2] + x[:, 3:]
            pushed = digits / 4 + x[:, :1] / 4 + 3 * x[:, 2:3] / 4
            popped = 4 * digits - x[:, 1:2] - 3 * x[:, 3:]
            failed = torch.clamp(failed + pops * 4 * (torch.relu(-popped) + torch.relu(popped - 1)), 0, 1)
            digits, height = torch.clamp(pushes * pushed + pops * popped, 0, 1), height + pushes - pops
            scores.append(4 - 8 * torch.clamp(failed + height.abs(), 0, 1))
        return torch.stack(scores, 1)


def test_the_units_that_follow_the_stack_are_named():
    result = extractor.extract(DigitStack(), "()[]", "dyck2")
    story = result.explain_stack()
    assert result.machine_vs_target.status == "equal" and story.moves["push A"] == ("( in s0",)
    (top, _), (height, fit) = story.top[0], story.height[0]
    units = result.graph.circuit.units
    after = result.graph.states(["(([", "((([[]]"], scale=1).reshape(2, -1).tolist()
    assert [row[units.index(height)] for row in after] == [3, 3] and fit > 0.999
    assert [row[units.index(top)] > 0.5 for row in after] == [True, False]
    assert top in dict(result.rows())["stack"]
    with pytest.raises(extractor.InputError, match="no stack"):
        played(extractor.target("parity")).explain_stack()


def test_a_short_try_at_hardening_stops_when_it_makes_no_progress(monkeypatch):
    task, checks = playing_task(extractor.target("anbn")), []
    task.network.module.weight = nn.Parameter(torch.ones(1))

    class Stuck:
        xp = SimpleNamespace(device=torch.device("cpu"))

        def __init__(self, task, table, recipe, seed):
            self.train = lambda: iter(range(0, recipe.steps + 1, 20))

    monkeypatch.setattr(harden, "Tuner", Stuck)
    monkeypatch.setattr(harden, "_wrong_words", lambda *_: checks.append(1) or 5)
    assert harden.harden(task, extractor.target("anbn"), persistent=False) is None
    assert 20 * (len(checks) - 1) == harden.UNSETTLED_STEPS + harden.PATIENCE < harden.QUICK.steps


def test_a_counter_for_each_bracket_leads_to_their_stack():
    pool = CandidatePool(playing_task(extractor.target("dyck2")))
    firmness, cost = Firmness(pool.evidence), lambda machine: pool.score(machine).score
    learner = memory_learner.MemoryLearner(pool, firmness, pool.length, cost, will_do=lambda _: True)
    counters = tuple(tuple(Update(True, rise) for rise in rises) for rises in ((1, -1, 0, 0), (0, 0, -1, 1)))
    learner._by_balance, learner._by_guessing = list, lambda: [Regions(Modes.single(4), counters)]
    assert extractor.compare(learner.learn(), "dyck2", min_length=1).status == "equal"


def test_a_small_counter_that_errs_does_not_rule_out_a_stack():
    pool = CandidatePool(playing_task(extractor.target("dyck2")))
    firmness, cost = Firmness(pool.evidence), lambda machine: pool.score(machine).score
    learner = memory_learner.MemoryLearner(pool, firmness, pool.length, cost, will_do=lambda _: True)
    edges = [("q", token, "", "c+1", "q") for token in "ac"] + [("q", token, "c>0", "c-1", "q") for token in "bd"]
    learner._consider(CounterMachine("abcd", "c", edges, {"q": "c=0"}), size=1)
    stack = Tops(Heights(Modes.single(4), (1, -1, 1, -1)), always_read=False)
    learner._try(LabelledWords(pool.evidence, firmness, learner.usual), [stack], allowed=6)
    assert extractor.compare(learner.leaders[-1], "dyck2", min_length=1).status == "equal"
