"""Long work looks at the clock often. That is measured in work done between two ticks, and not in seconds."""

import json
import random
import sys

import pytest

import extractor
from extractor import CounterMachine, TooLarge, budget, files
from extractor.budget import Budget
from extractor.errors import TimedOut
from extractor.formats.word_files import read_words
from extractor.machines import finite
from extractor.targets.resolve import resolve_target
from extractor.verifying.equivalence import compare_machines

N = 4000
WORDS = [format(i, "013b") for i in range(N)]
ARCS = [(i // 2, (7 * i + 1) % (N // 2), i % 2) for i in range(N)]
SAVED = {"format": "extractor-machine", "version": 1, "alphabet": ["0", "1"]}
JFF_STATES = "".join(f'<state id="{q}"><initial/></state>' if q == 0 else f'<state id="{q}"/>' for q in range(N // 2))
FILES = {
    "lines.tsv": "".join(f"{word}\tTRUE\n" for word in WORDS),
    "classes.tsv": "".join(f"{word}\tc{word[-1]}\n" for word in WORDS),
    "header.csv": "word,label\n" + "".join(f"{word},1\n" for word in WORDS),
    "abbadingo.txt": f"{N} 2\n" + "".join(f"1 13 {' '.join(word)}\n" for word in WORDS),
    "records.jsonl": "".join(json.dumps({"word": word, "label": True}) + "\n" for word in WORDS),
    "array.json": json.dumps([[word, 1] for word in WORDS]),
    "dfa.dot": "digraph {__start0 -> 0\n" + "".join(f"{p} -> {q} [label={t}]\n" for p, q, t in ARCS) + "}",
    "mealy.dot": "digraph {__start0 -> 0\n" + "".join(f'{p} -> {q} [label="{t}/x"]\n' for p, q, t in ARCS) + "}",
    "dfa.att": "".join(f"{p} {q} {t}\n" for p, q, t in ARCS) + "3\n",
    "dfa.jff": f"<structure><type>fa</type>{JFF_STATES}"
    + "".join(f"<transition><from>{p}</from><to>{q}</to><read>{t}</read></transition>" for p, q, t in ARCS)
    + "</structure>",
    "dfa.json": json.dumps(SAVED | {"kind": "dfa", "outputs": [True] * N, "transitions": [[0, 1]] * N}),
    "counter.json": json.dumps(
        SAVED
        | {"kind": "counter", "counters": ["c"], "cells": {}, "start": "0", "outputs": [["0", "c=0", True]]}
        | {"edges": [[str(p), str(t), "c>0", "c+1", str(q)] for p, q, t in ARCS]}
    ),
}


class Metered(Budget):
    """It counts calls of functions, in all and between two ticks."""

    calls = at_last_tick = longest = 0

    def tick(self, position, done=None):
        self.longest, self.at_last_tick = max(self.longest, self.calls - self.at_last_tick), self.calls

    def count(self, *_):
        self.calls += 1

    def longest_share(self, work):
        with self.running():
            sys.setprofile(self.count)
            try:
                work()
            finally:
                sys.setprofile(None)
        self.tick("")
        return self.longest / self.calls


def run_out():
    return Budget(timeout=1e-9)


@pytest.fixture
def small_pieces(monkeypatch):
    """So that a small file is read as a large one is."""
    for module in ("budget", "machines.crawl"):
        monkeypatch.setattr(f"extractor.{module}.ITEMS_PER_TICK", 16)
    for module in ("files", "formats.jff.elements"):
        monkeypatch.setattr(f"extractor.{module}.CHARACTERS_AT_ONCE", 1000)
    monkeypatch.setattr(budget, "SORTED_AT_ONCE", 100)
    monkeypatch.setattr(finite, "QUICK_TABLE", 100)


@pytest.mark.parametrize("name", FILES)
def test_no_stage_of_reading_a_file_goes_without_ticks(name, tmp_path, request):
    (tmp_path / name).write_text(FILES[name])
    whole = resolve_target(tmp_path / name, "01").language
    request.getfixturevalue("small_pieces")
    read = []
    assert Metered().longest_share(lambda: read.append(resolve_target(tmp_path / name, "01").language)) < 0.025
    if hasattr(whole, "to_dict"):
        assert read[0].to_dict() == whole.to_dict()
    else:
        assert list(read[0].labels.items()) == list(whole.labels.items())
    with pytest.raises(TimedOut, match=f"reading .*{name}"), run_out().running():
        resolve_target(tmp_path / name, "01")


def test_reading_bare_words_keeps_time(tmp_path, small_pieces):
    (tmp_path / "words.txt").write_text("\n".join(WORDS))
    for data in (tmp_path / "words.txt", WORDS):
        assert Metered().longest_share(lambda: read_words(data, "01")) < 0.025  # noqa: B023


@pytest.mark.parametrize("target", [".{1000}", "[ab]*a[ab]{9}", "(a?){150}", "dyck1-depth3000"])
def test_building_a_target_keeps_time(target, small_pieces):
    assert Metered().longest_share(lambda: resolve_target(target, "ab")) < 0.25
    with pytest.raises(TimedOut), run_out().running():
        resolve_target(target, "ab")


def test_tokens_that_overlap_do_not_make_a_regex_slow():
    assert extractor.target("a" * 200 + "c", ["a", "aa"]).accepts(["aa"] * 100 + ["c"])


def test_long_json_stops_at_a_timeout_and_is_otherwise_read_whole(small_pieces):
    for text in (FILES["dfa.json"], json.dumps([{"word": word} for word in WORDS])):
        with Budget(timeout=1e6).running():
            assert files.paced_json(text) == json.loads(text)
        with pytest.raises(TimedOut), run_out().running():
            files.paced_json(text)


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 0.9])
def test_running_out_of_time_in_a_comparison_is_never_a_verdict(share, monkeypatch):
    class Ticks(Budget):
        left = used = 0

        def tick(self, position, done=None):
            self.used += 1
            if self.used == self.left:
                raise TimedOut(position)

    monkeypatch.setattr(CounterMachine, "prove_equal", lambda *_: None)
    pair, whole, cut = [extractor.target("majority")] * 2, Ticks(100), Ticks(100)
    assert compare_machines(*pair, budget=whole).status == "agrees"
    cut.left = 1 + int(share * whole.used)
    with pytest.raises(TimedOut):
        compare_machines(*pair, budget=cut)


def test_a_large_proof_stops_when_time_is_up():
    rng, names = random.Random(0), [f"c{i}" for i in range(8)]
    edges = [
        (q, token, guard, f"{rng.choice(names)}{rng.choice('+-')}1", rng.randrange(150))
        for q in range(150)
        for token in "ab"
        for guard in (f"{rng.choice(names)}>1", "")
    ]
    machine = CounterMachine("ab", names, edges, {0: "c0=0"})

    class UpInTheProof(Budget):
        def tick(self, position, done=None):
            if "invariant:" in position:
                raise TimedOut(position)

    with pytest.raises(TimedOut, match="invariant"):
        compare_machines(machine, machine, budget=UpInTheProof())


def test_a_small_machine_can_be_built_and_run_after_time_is_up():
    with run_out().running():
        assert extractor.target("anbn").run_batch(["aabb"]) == [True]
        assert extractor.target("tomita3").minimized().n_states == 5


def test_a_message_names_the_limit_that_was_reached(monkeypatch):
    monkeypatch.setattr(finite, "DEFAULT_MAX_STATES", 50)
    with pytest.raises(TooLarge, match="fixed limit of 50 states while building the target") as caught:
        extractor.compare("dyck1-depth99", "dyck1", max_states=10**6)
    assert "max-states" not in str(caught.value)
    with pytest.raises(TooLarge, match=r"max_states = 7 .* Raise --max-states"):
        finite.crawl("a", 0, lambda q, _: q + 1, bool, Budget(7))
    cycles = [finite.crawl("a", 0, lambda q, _, n=n: (q + 1) % n, lambda _: True) for n in (11, 13)]
    with pytest.raises(TooLarge, match="Stopped at 48 pairs"):
        extractor.compare(*cycles, max_states=5)
