"""What a user should know about how the model was read, beyond the verdicts."""

from collections.abc import Iterator

import numpy as np

from extractor.networks.oracles import EVERY_LENGTH, CheckedOracle
from extractor.querying.agreement import FRESH_DATA_WORDS
from extractor.querying.evidence import Evidence
from extractor.querying.faults import Faults
from extractor.querying.task import Task
from extractor.routes.answer import Answer
from extractor.words import END, counted, show_tokens, show_word


def notes_on(task: Task, answer: Answer, faults: Faults) -> Iterator[str]:
    head, agreement = task.head, answer.agreement
    advice = " Lower --threshold." if head.kind == "next" else ""
    yield from _on_calls(task, answer, faults)
    if agreement and END in head.labels and f"{END} next" not in agreement.by_output:
        yield f"No word that was tried can end: the model never allows its end symbol. Check --eos.{advice}"
    elif agreement and not head.predicts and len(agreement.by_output) == 1 and answer.explained and not faults.words:
        yield f"The network gave one output, {next(iter(agreement.by_output))}, on every word that was tried."
    if head.predicts and (cut := _cut_off(task)):
        yield cut + advice
    if head.kind == "next" and all(label == frozenset(head.labels) - {None} for label in answer.machine.labels):
        yield "The model allows everything everywhere. For a machine of how likely each is, use --head probabilities."


def _on_calls(task: Task, answer: Answer, faults: Faults) -> Iterator[str]:
    truth = task.truth
    longest = max(faults.length, answer.length, len(faults.shortest or ()))
    if isinstance(truth, CheckedOracle) and truth.parted:
        yield (
            "On some words the module does not give what its graph, or a call on a longer word, does. It treats some "
            "lengths apart, or magnifies rounding. The verdicts are on the module."
        )
    if isinstance(truth, CheckedOracle) and max(faults.length, answer.length) > EVERY_LENGTH:
        yield (
            f"Past length {EVERY_LENGTH:,} the module was called at some lengths only. At the others its graph, or a "
            "call on a longer word, stood in for it."
        )
    if failure := task.network.first_failure(longest + 1):
        yield f"The module fails on words of length {failure[0]:,}, with {failure[1]}"
    elif faults.shortest is not None and truth.run(faults.shortest) is None:
        yield f"The module gives NaN on {show_word(faults.shortest)}."


def _cut_off(task: Task) -> str | None:
    """Where the data goes on, or ends, with a symbol that the model is not taken to allow."""
    sample = task.data_sample(FRESH_DATA_WORDS, task.rng("notes"))
    whole = set(task.data)
    evidence = Evidence(task, task.truth)
    evidence.add_words(sample)
    refusals = []
    for batch in evidence.batches:
        for row, codes, asked in zip(batch.words.tolist(), batch.codes.tolist(), batch.asked):
            symbols = tuple(row[: np.flatnonzero(asked).max(initial=0)])
            word = task.tokens(symbols)
            ending = [END] if END in task.head.labels and symbols in whole and asked.any() else []
            for t, token in enumerate([*word, *ending]):
                if not codes[t] & task.head.code(frozenset({token})):
                    refusals.append((t, task.tokens(symbols[:t]), token))
                    break
    if not refusals:
        return None
    _, before, token = min(refusals)
    return (
        f"The threshold cuts off {show_tokens(dict.fromkeys(token for _, _, token in refusals))}, which the data uses, "
        f"in {len(refusals):,} of {counted(len(sample), 'word')} tried. The first is {token} after {show_word(before)}."
    )
