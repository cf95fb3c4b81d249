"""`extract`, in its five stages: load, trace, find, judge and refine. Also `check`, `trace` and `attend`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import torch

from extractor.budget import Budget
from extractor.certifying.checking import checker
from extractor.certifying.checking.certificate import Certificate, load_certificate
from extractor.circuit.devices import falling_back
from extractor.display.progress import running
from extractor.errors import MAX_SEED, InputError, require_choice, require_whole
from extractor.explain.attention import Attention, attention_on
from extractor.explain.layers import hidden_state
from extractor.files import PathLike
from extractor.formats.word_files import read_words
from extractor.graph.graph import Graph
from extractor.judging.call import Call
from extractor.judging.judge import Findings, Judge, require_comparable
from extractor.judging.probabilities import ProbabilityJudge
from extractor.networks.network import Network
from extractor.networks.opening import checkpoint_from, open_network
from extractor.networks.options import ModelOptions
from extractor.networks.torch_modes import own_torch_modes
from extractor.querying.task import Task, alphabet_with_ids, settle_first_tokens
from extractor.result import Result
from extractor.routes.fitted import nearer_on_data
from extractor.routes.methods import METHODS, method_for
from extractor.targets.files import word_format
from extractor.targets.resolve import resolve_target
from extractor.verifying.verdict import Verdict
from extractor.words import Alphabet, explaining_commas

MAX_LENGTH = 10_000  # that a user may ask for. Testing longer words would take hours
MAX_FITTED_STATES = 1_000_000  # no sample has more prefixes than this


@falling_back
def extract(
    model: Any,
    alphabet: Alphabet | None = None,
    target: Any = None,
    *,
    method: str = "auto",
    states: int | None = None,
    certify: bool = False,
    module: Any = None,
    bos: int | str | None = None,
    eos: int | str | None = None,
    inputs: Mapping[str, Any] | None = None,
    key: str | None = None,
    trust: bool = False,
    nonlinearity: str | None = None,
    activation: str | None = None,
    padding: int | None = None,
    pooling: str | None = None,
    layer_order: str | Sequence[str] | None = None,
    accept_class: int | None = None,
    classes: Sequence[Any] | None = None,
    head: str | None = None,
    threshold: float | None = None,
    element: int | str | None = None,
    scores: str | None = None,
    output_ids: Alphabet | None = None,
    forward: Callable[..., Any] | None = None,
    hidden: str | Callable[..., Any] | None = None,
    data: Any = None,
    symbols: Any = None,
    format: str | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    device: Any = "auto",
    seed: int = 0,
    max_states: int | None = None,
    timeout: float | None = None,
    progress: bool = True,
) -> Result:
    """Say which automaton a model is. `model` is an nn.Module, a state dict, or the path of a checkpoint or of
    a Hugging Face folder.

    `alphabet` lists the tokens in id order. `target` is only compared against, and never steers the
    extraction. `method` is "auto", "limit", "observed", "fitted", "hardened" or "repaired". With `states`, the
    answer is the nearest machine of at most that size. With `certify`, it also tries to prove that the network is the
    machine at every length. docs/reference.md has the rest.
    """
    options = ModelOptions(
        alphabet=alphabet,
        module=module,
        bos=bos,
        eos=eos,
        inputs=inputs,
        key=key,
        trust=trust,
        nonlinearity=nonlinearity,
        activation=activation,
        padding=padding,
        pooling=pooling,
        layer_order=layer_order,
        accept_class=accept_class,
        classes=classes,
        head=head,
        threshold=threshold,
        element=element,
        scores=scores,
        output_ids=output_ids,
        forward=forward,
        hidden=hidden,
        device=device,
    )
    require_choice("method", method, METHODS)
    require_whole(states=(states, 1, MAX_FITTED_STATES))
    _require_lengths(min_length, max_length, seed)
    beside = {"target": target, "data": data, "symbols": symbols, "format": format, "seed": seed or None}
    lengths = {"min_length": min_length, "max_length": max_length}
    with running(Budget(max_states, timeout), progress) as budget, own_torch_modes(), explaining_commas(alphabet):
        # 1. Load the weights.
        budget.tick("loading and tracing the model")
        source = model if isinstance(model, torch.nn.Module) else checkpoint_from(model, options)

        # 2. Trace the module, and read the target and the data over its alphabet.
        network = open_network(source, options)
        if hidden is not None:
            hidden_state(network)  # a wrong name is said before any long work begins
        goal = None if target is None else resolve_target(target, alphabet_with_ids(network), symbols, True, format)
        words = () if data is None else read_words(data, alphabet_with_ids(network), word_format(format))
        task = replace(Task.of(network, budget, seed, min_length, max_length, words), states=states)
        route = method_for(task, method, certify)
        if goal:
            require_comparable(network, goal, task.compared_from)

        # 3. Find the machine. From then on, no failure or timeout may lose it.
        with network.threads():
            settle_first_tokens(task)
            answer = nearer_on_data(task, route.find(task))
        spent = budget.elapsed
    call = Call.of(model, vars(options) | beside | lengths | {"device": None, "hidden": None})

    def finish() -> Findings:
        budget.resume(spent)
        with running(budget, progress), own_torch_modes(), network.threads():
            # 4. Judge it against the network and the target.
            judge = (ProbabilityJudge if task.head.kind == "probabilities" else Judge)(task, answer, goal, source)
            judge.judge()

            # 5. Refine the answer: prove that the machine is the limit or the network, or tune a copy until it is.
            refined = answer
            if route.refine and judge.own_fidelity:
                with budget.attempt(route.refining):
                    refined = route.refine(task, answer, judge.own_fidelity)
            if certify and not refined.repair:
                judge.certify(refined)
        return replace(judge.findings(refined), _call=call)

    # Those two wait until a verdict is read, unless one was asked for, or a timeout must cover them.
    if goal or certify or timeout or not (route.may_wait(answer) and network.may_run_later):
        return Result(**vars(finish()))
    return Result.unjudged(answer, network, finish)


@falling_back
def check(certificate: Certificate | PathLike, model: Any, **options: Any) -> Verdict:
    """Verify a certificate against a model's weights, with no search: "equal", or an error that names the step that
    fails. The certificate says how the model is fed. `options`, such as `module`, add to that."""
    with own_torch_modes():
        return checker.check(*certificate_and_network(certificate, model, options))


def certificate_and_network(given: Any, model: Any, options: Mapping[str, Any]) -> tuple[Certificate, Network]:
    if not isinstance(given, Certificate | str | os.PathLike):
        raise InputError(f"A certificate is result.certificate after a proof, or a path to one, not {given!r:.60}.")
    certificate = given if isinstance(given, Certificate) else load_certificate(given)
    options = certificate.reading | dict(options)
    return certificate, network_of(model, options.pop("alphabet", None), options)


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
    with explaining_commas(alphabet):
        return open_network(model, ModelOptions(alphabet, **options))


def _require_lengths(min_length: int | None, max_length: int | None, seed: int) -> None:
    require_whole(
        min_length=(min_length, 0, MAX_LENGTH), max_length=(max_length, 1, MAX_LENGTH), seed=(seed, 0, MAX_SEED)
    )
    if min_length is not None and max_length is not None and min_length > max_length:
        raise InputError(f"min_length ({min_length}) is more than max_length ({max_length}).")
