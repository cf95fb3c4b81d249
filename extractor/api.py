"""The driver: load, trace, find the machine, compare, report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Any

import torch

from extractor.budget import Budget
from extractor.errors import InputError, TooLarge, require_choice, require_whole
from extractor.explain.attention import Attention, attention_on
from extractor.formats.word_files import read_words
from extractor.graph.graph import Graph
from extractor.judging.judge import Judge, require_comparable
from extractor.judging.notes import notes_on
from extractor.judging.suggestions import other_reading
from extractor.machines.base import Machine
from extractor.networks.network import Network
from extractor.networks.opening import checkpoint_from, open_network
from extractor.networks.options import ModelOptions
from extractor.querying.first_tokens import settle_first_tokens
from extractor.querying.task import Task
from extractor.result import Result
from extractor.routes.choice import METHODS
from extractor.targets.resolve import resolve_target
from extractor.words import Alphabet

MAX_LENGTH = 10_000


def extract(
    model: Any,
    alphabet: Alphabet | None = None,
    target: Any = None,
    *,
    method: str = "auto",
    module: Any = None,
    bos: int | None = None,
    eos: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    key: str | None = None,
    trust: bool = False,
    nonlinearity: str | None = None,
    activation: str | None = None,
    padding: int | None = None,
    pooling: str | None = None,
    accept_class: int | None = None,
    classes: Sequence[Any] | None = None,
    head: str | None = None,
    threshold: float | None = None,
    element: int | str | None = None,
    scores: str | None = None,
    output_ids: Alphabet | None = None,
    forward: Callable[..., Any] | None = None,
    data: Any = None,
    symbols: Any = None,
    min_length: int | None = None,
    max_length: int | None = None,
    device: Any = "auto",
    seed: int = 0,
    max_states: int | None = None,
    timeout: float | None = None,
    progress: bool = True,
) -> Result:
    """Say which automaton a model is. `model` is an nn.Module, a state dict or a checkpoint's path.

    `alphabet` lists the tokens in id order. `target` is only compared against, and never steers the
    extraction. `method` is "auto", "limit", "observed" or "hardened". docs/reference.md has the rest.
    """
    given = locals()
    options = ModelOptions(**{field.name: given[field.name] for field in fields(ModelOptions)})
    require_choice("method", method, METHODS)
    _require_lengths(min_length, max_length, seed)
    with Budget(max_states, timeout, progress).running() as budget, own_torch_modes():
        budget.tick("loading and tracing the model")
        source = model if isinstance(model, torch.nn.Module) else checkpoint_from(model, options)
        network = open_network(source, options)
        if isinstance(getattr(target, "machine", None), Machine):
            target = target.machine
        hoped = None if target is None else resolve_target(target, network.alphabet, symbols, strict=True)
        words = () if data is None else tuple(read_words(data, network.alphabet))
        least = _least_length(network, min_length)
        if hoped:
            require_comparable(network, hoped, least)
        # What a next-symbol model says of short prefixes decides which longer words it allows.
        task = Task(network, budget, seed, 0 if network.framing.head.predicts else least, max_length, words)
        assumed = (*network.assumed, *settle_first_tokens(task))

        route = METHODS[method]
        answer = route.find(task)

        # From here on there is a machine, and no failure may lose it.
        judge, fidelity, suggestion, notes = Judge(task, answer, hoped, least), None, None, list[str]()
        judge.judge()
        answer = judge.answer
        with budget.attempt("checking how the model was read"):
            notes += notes_on(task, answer, judge.faults)
        with budget.attempt("testing the limit against the network"):
            fidelity = judge.measure_fidelity()
        if hoped and judge.network_vs_target is not None and not judge.network_vs_target:
            with budget.attempt("trying other readings of the weights"):
                suggestion = other_reading(task, source, hoped)
        if route.refine and fidelity:
            with budget.attempt(route.refining):
                answer = route.refine(task, answer, fidelity)
    answer = judge.corrected(answer)
    return Result(
        machine=answer.machine,
        method=answer.method,
        reason=answer.reason,
        explained=answer.explained,
        agreement=answer.agreement,
        hardened=answer.hardened,
        machine_vs_limit=answer.machine_vs_limit,
        candidates=answer.candidates,
        machine_vs_network=judge.machine_vs_network,
        machine_vs_target=judge.machine_vs_target,
        network_vs_target=judge.network_vs_target,
        fidelity=judge.fidelity,
        faults=judge.faults,
        notes=tuple(notes),
        cut_short=tuple(budget.cut_short),
        _machine_errs=judge.machine_errs,
        target=None if hoped is None else str(hoped),
        assumed=assumed,
        suggestion=suggestion,
        min_length=least,
        max_length=answer.length,
        seed=seed,
        seconds=budget.elapsed,
        _original=network,
        _network=answer.network or network,
    )


def trace(model: Any, alphabet: Alphabet | None = None, **options: Any) -> Graph:
    """The model's discrete computation graph. `options` are the keywords of `extract` that describe a model."""
    with own_torch_modes():
        return network_of(model, alphabet, options).graph


def attend(
    model: Any, word: Any, alphabet: Alphabet | None = None, *, scale: float | None = None, **options: Any
) -> Attention:
    """Run a model on a word with saturated attention, or at N = `scale`, and see what each head attends to."""
    if scale is not None and not 0 < scale < float("inf"):
        raise InputError(f"scale must be a positive number, or None for the limit, not {scale!r}.")
    with own_torch_modes():
        return attention_on(network_of(model, alphabet, options), word, scale)


def network_of(model: Any, alphabet: Alphabet | None, options: Mapping[str, Any]) -> Network:
    """The network behind a result, or a model opened with the keywords of `extract` that describe one."""
    if isinstance(model, Result):
        return model._network
    unknown = set(options) - {field.name for field in fields(ModelOptions)}
    if unknown:
        raise InputError(f"Only keywords that describe the model are taken here, and {min(unknown)} is not one.")
    return open_network(model, ModelOptions(alphabet, **options))


@contextmanager
def own_torch_modes() -> Iterator[None]:
    """The caller's inference mode, autocast, default device and random state neither touch our work nor are
    touched by it."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled("cuda") else nullcontext(),
        torch.device("cpu") if torch.get_default_device().type != "cpu" else nullcontext(),
        torch.random.fork_rng([]),
    ):
        try:
            yield
        except torch.OutOfMemoryError:
            raise TooLarge("The GPU ran out of memory. Lower --max-states, or use --device cpu.") from None


def _least_length(network: Network, min_length: int | None) -> int:
    if min_length is None:
        return 0 if network.framing.head.predicts else network.shortest_word
    if (longest := network.longest_within(min_length)) < min_length:
        raise InputError(f"min_length is {min_length}, and the model fails on words longer than {longest}. Lower it.")
    return min_length


def _require_lengths(min_length: int | None, max_length: int | None, seed: int) -> None:
    require_whole(
        min_length=(min_length, 0, MAX_LENGTH), max_length=(max_length, 1, MAX_LENGTH), seed=(seed, 0, 2**63 - 1)
    )
    if min_length is not None and max_length is not None and min_length > max_length:
        raise InputError(f"min_length ({min_length}) is more than max_length ({max_length}).")
