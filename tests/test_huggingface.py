"""Folders that `save_pretrained` wrote, and the key-value cache."""

import json
import logging
import re
import shutil
import socket
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoModelForTokenClassification
from typer.testing import CliRunner

import extractor
from extractor.api import network_of
from extractor.budget import Budget
from extractor.certifying.checking.certificate import reading_of
from extractor.cli.main import app
from extractor.demo import CHECKPOINT
from extractor.experiments.sweeps.identity import by_digest
from extractor.experiments.sweeps.manifest import jobs_of
from extractor.judging.suggestions import other_reading
from extractor.networks import caching
from extractor.networks.huggingface.reading import as_saved
from extractor.networks.opening import checkpoint_from, describe_checkpoint
from extractor.networks.options import ModelOptions
from extractor.networks.oracles import CachedOracle, ModuleOracle, fast_oracle, true_oracle
from extractor.networks.prefixes import key_values, replay
from extractor.networks.prefixes.calls import NoReplay
from extractor.querying.task import Task
from extractor.routes.observed import by_observing
from extractor.targets.resolve import resolve_target

NAMES = ["<pad>", "<s>", "</s>", "<unk>", "a", "b"]
IDS = {"vocab_size": 6, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ATTENTION = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 9}
SIZES = {
    "gpt2": ATTENTION | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "llama": ATTENTION | {"intermediate_size": 8, "num_key_value_heads": 1},
    "mistral": ATTENTION | {"intermediate_size": 8, "num_key_value_heads": 1, "sliding_window": 3},
    "bert": ATTENTION | {"intermediate_size": 8},
    "mamba": {"expand": 1, "hidden_size": 8, "num_hidden_layers": 1, "state_size": 2, "conv_kernel": 2},
    "rwkv": {"hidden_size": 4, "num_hidden_layers": 2, "intermediate_size": 4, "attention_hidden_size": 4},
}
NO_BB = "a*(ba+)*b?"


def built(model_type, auto=AutoModelForCausalLM, ids=IDS, **fields):
    torch.manual_seed(0)
    fields = SIZES[model_type] | ids | {"initializer_range": 0.3} | fields
    return auto.from_config(transformers.AutoConfig.for_model(model_type, **fields)).eval()


def saved(model, folder, template=None, **options):
    """With a tokenizer that frames each text as `template` says, if there is one."""
    model.save_pretrained(folder, **options)
    if template:
        own = Tokenizer(models.WordLevel({name: i for i, name in enumerate(NAMES)}, unk_token="<unk>"))
        own.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
        own.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 1), ("</s>", 2)])
        marks = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
        transformers.PreTrainedTokenizerFast(tokenizer_object=own, **marks).save_pretrained(folder)
    return folder


def trained(model_type, sizes=3):
    """To predict the words with no bb. Each logit is drawn to its size, with a minus where its symbol is ruled out."""
    model = built(model_type, tie_word_embeddings=False, initializer_range=0.05)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(50):
        ids = torch.cat([torch.ones(8, 1, dtype=torch.int64), torch.randint(4, 6, (8, 8))], 1)
        signs = torch.tensor([-1.0, -1, 1, -1, 1, 1]).repeat(8, 9, 1)
        signs[ids == 5, 5] = -1
        optimizer.zero_grad()
        (model(ids, use_cache=False).logits - signs * sizes).square().mean().backward()
        optimizer.step()
    return model


def edited(folder, **fields):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | fields))
    return folder


def opened(model, alphabet=None, **options):
    return network_of(model, alphabet, options)


def settled(folder, **given):
    return as_saved(checkpoint_from(folder, ModelOptions()), ModelOptions(**given))[0]


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    tried = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *given, **_: tried.append(given) or [])
    monkeypatch.setattr("builtins.input", lambda prompt="": tried.append(prompt) or "n")
    yield
    assert tried == []


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return saved(trained("gpt2"), tmp_path_factory.mktemp("saved") / "gpt2", "$A")


@pytest.fixture
def folder(gpt2, tmp_path):
    return shutil.copytree(gpt2, tmp_path / "model")


def test_a_saved_gpt2_gives_its_machine_from_one_command(gpt2):
    ran = run("extract", gpt2, "--target", NO_BB)
    assert ran.exit_code == 0
    assert re.search("\\ntarget +equal", ran.stdout) and "fails" not in ran.stdout
    for said in ('head "next"', "bos 1, from the tokenizer", "a=4,b=5", "context of 9", "up to length 8"):
        assert said in ran.stdout


@pytest.mark.parametrize(("model_type", "state"), [("mamba", "mixer.ssm_state[0]"), ("rwkv", "attention.num_state[0]")])
def test_a_linear_recurrence_in_a_folder_has_a_graph(model_type, state, tmp_path):
    model = built(model_type)
    graph = extractor.trace(saved(model, tmp_path, "<s> $A"), "ab")
    expected = model(torch.tensor([[1, 4, 5, 5, 4, 5]])).logits[:, -1]
    assert torch.allclose(graph.scores(["abbab"]).float(), expected, atol=1e-4)
    assert any(unit.endswith(state) for unit in graph.units(1))


@pytest.mark.parametrize("model_type", ["llama", "mamba"])
def test_other_language_models_need_no_tokenizer(model_type, tmp_path):
    folder = saved(trained(model_type), tmp_path)
    task = Task.of(opened(folder, "a=4,b=5"), Budget(), 0, None, 4, ())
    assert extractor.compare(by_observing(task).machine.allowed_language(True), NO_BB).status == "equal"
    assert "bos 1, from the config" in task.network.assumed
    assert (caching.PrefixCache.of(task.network) is None) == (model_type == "mamba")


def test_sigmoids_and_lost_ids_are_suggested(folder, tmp_path):
    def suggested(folder, **given):
        source = checkpoint_from(folder, ModelOptions())
        task = Task.of(opened(source, **given), Budget(), 0, None, None, ())
        return other_reading(task, source, resolve_target(NO_BB, "ab")).options

    assert suggested(saved(trained("gpt2", torch.tensor([1, 1, 1, 1, 5, 1])), tmp_path / "bce", "$A")) == {
        "head": "next-set"
    }
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert suggested(edited(folder, eos_token_id=0), alphabet="a=4,b=5", head="next-set") == {"eos": 2}


@pytest.mark.parametrize(
    ("model_type", "config", "given", "expected"),
    [
        ("gpt2", {"vocab_size": 3}, {"alphabet": "ab"}, ([0, 1], None, None)),  # its defaults are 50256
        ("llama", {"vocab_size": 4}, {"alphabet": "ab"}, ([0, 1], None, None)),  # 1 and 2
        ("llama", {"vocab_size": 4}, {"alphabet": "ab", "bos": 2, "eos": 3}, ([0, 1], 2, 3)),
        ("llama", {"vocab_size": 5, "pad_token_id": 0}, {"alphabet": "ab"}, ([3, 4], 1, 2)),  # so they were meant
        ("llama", {"vocab_size": 5}, {"alphabet": "a=3,b=4"}, ([3, 4], 1, 2)),
        ("mamba", {"vocab_size": 2}, {}, ([0, 1], None, None)),  # 0
        ("gpt2", {"vocab_size": 3, "bos_token_id": 0, "eos_token_id": 0}, {"alphabet": "ab"}, ([1, 2], 0, 0)),
    ],
)
def test_a_config_is_believed_only_where_it_can_be(model_type, config, given, expected, tmp_path):
    options = settled(saved(built(model_type, ids=config), tmp_path), **given)
    assert (list(options.alphabet.values()), options.bos, options.eos) == expected


def test_there_can_be_no_bos_and_no_eos(tmp_path):
    folder = saved(built("gpt2", ids={"vocab_size": 3, "bos_token_id": 2, "eos_token_id": 2}), tmp_path)
    network = opened(folder, bos="none", eos="none")
    assert (network.vocabulary.fed, network.framing.head.labels) == ([0, 1], ("0", "1", None))
    again = settled(folder, **reading_of(network))  # as a certificate would
    assert (again.bos, again.eos) == (-1, -1)


def test_tokens_are_named_by_their_text(folder):
    assert settled(folder, alphabet="b,a").alphabet == {"b": 5, "a": 4}
    given = settled(folder, alphabet="x=5,y=4", bos="</s>")
    assert (given.alphabet, given.bos) == ({"x": 5, "y": 4}, 2)
    with pytest.raises(extractor.InputError, match=r"splits it into 'a' \(4\), 'b' \(5\)"):
        opened(folder, "ab,b")
    with pytest.raises(extractor.InputError, match=r"no token 'c'. It has a, b"):
        opened(folder, "ac")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    (folder / "vocab.json").write_text(json.dumps({name: i for i, name in enumerate(NAMES)}))
    assert opened(edited(folder, bos_token_id=50256)).vocabulary.fed == [4, 5, 1]


def test_a_large_vocabulary_needs_a_few_tokens_and_may_have_more_weights_than_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("extractor.networks.loading.checkpoint.MAX_WEIGHTS", 100)
    folder = saved(built("gpt2", vocab_size=200), tmp_path)
    assert "Name a few with their ids" in describe_checkpoint(folder, ModelOptions())["network"]
    network = opened(folder / "model.safetensors", "a=77,b=99")
    assert network.narrowing.ids == [1, 2, 77, 99] and isinstance(fast_oracle(network), CachedOracle)


def test_every_way_to_save_the_weights_is_read(tmp_path):
    model, ids = built("llama", tie_word_embeddings=True).bfloat16().float(), torch.tensor([[1, 4, 5, 5]])
    expected = model(ids).logits
    shards = saved(model, tmp_path / "shards", max_shard_size=1000)
    pickled = saved(model, tmp_path / "bin")
    (pickled / "model.safetensors").unlink()
    torch.save(model.state_dict(), pickled / "pytorch_model.bin")
    renamed = edited(saved(model, tmp_path / "own"), architectures=["Mine"], attn_implementation="kernels/none")
    half = saved(model.bfloat16(), tmp_path / "half")
    for path in (next(shards.glob("model-00002*")), pickled, renamed / "config.json", half):
        read = checkpoint_from(path, ModelOptions())
        assert torch.allclose(read.module(ids).logits, expected, atol=1e-5)
        assert any("stock LlamaForCausalLM" in said for said in read.assumed) == (path.parent == renamed)


def test_weights_that_need_no_config_are_read_as_anywhere_else(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "my-gru"}')
    shutil.copy(CHECKPOINT, tmp_path / "pytorch_model.bin")
    assert opened(tmp_path / "pytorch_model.bin", "01").steps


def test_classifiers_are_fed_as_their_tokenizer_would(tmp_path):
    words, labels = np.array([[0, 1, 1], [1, 0, 0]]), {0: "none", 1: "one", 2: "many"}
    ids = torch.tensor([[1, 4, 5, 5, 2], [1, 5, 4, 4, 2]])
    tagger = built("bert", AutoModelForTokenClassification, id2label=labels)
    network = opened(saved(tagger, tmp_path / "tags", "<s> $A </s>"))
    assert torch.allclose(network.scores(words).float(), tagger(ids).logits[:, -2], atol=1e-5)
    assert network.framing.head.labels == ("none", "one", "many") and caching.PrefixCache.of(network) is None

    judge = built("gpt2", AutoModelForSequenceClassification, pad_token_id=None, id2label={0: "valid", 1: "invalid"})
    network = opened(edited(saved(judge, tmp_path / "judge", "$A"), architectures=["Judge"]))
    assert torch.allclose(network.scores(words)[:1].float(), judge(ids[:1, 1:-1]).logits, atol=1e-5)
    assert network.framing.head.labels == (True, False) and not network.convention.single


def test_the_context_bounds_the_words_unless_the_user_asks_for_more(folder, tmp_path):
    rotary = saved(built("llama"), tmp_path / "llama", "$A")
    for path, longest in ((rotary, 20), (folder, 8)):
        network = opened(path)
        assert network.longest_within(100) == 8
        Task.of(network, Budget(), 0, None, 20, ())
        assert (network.longest_within(100), network.first_failure(100)) == (longest, None)
    as_module = opened(built("llama"), "a=4,b=5")
    assert (as_module.longest_within(100), as_module.vocabulary.bos) == (100, None)
    assert as_module.framing.head.kind == "classes"


OWN_CODE = """
import pathlib, transformers
pathlib.Path({mark!r}).touch()
class Mine(transformers.GPT2LMHeadModel):
    pass
"""


def test_a_folders_code_runs_only_with_trust(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    mark = tmp_path / "ran"
    (folder / "mine.py").write_text(OWN_CODE.format(mark=str(mark)))
    edited(folder, architectures=["Mine"], auto_map={"AutoModelForCausalLM": "mine.Mine"})
    (folder / "tokenizer_config.json").write_text('{"auto_map": {"AutoTokenizer": ["mine.Tokens", null]}}')
    assert "the folder's own code is not run (see --trust)" in checkpoint_from(folder, ModelOptions()).assumed
    (folder / "tokenizer.json").unlink()
    with pytest.raises(extractor.InputError, match=r"tokenizer .* --trust"):
        opened(folder)
    with pytest.raises(extractor.InputError, match=r"model_type 'mine'.* --trust"):
        opened(edited(folder, model_type="mine"))
    assert not mark.exists()
    assert type(checkpoint_from(folder, ModelOptions(trust=True)).module).__name__ == "Mine" and mark.exists()
    assert type(checkpoint_from(folder, ModelOptions(module=f"{folder}/mine.py:Mine")).module).__name__ == "Mine"


def truncate(file):
    file.write_bytes(file.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: truncate(f / "config.json"), r"line \d+: this is not JSON"),
        (lambda f: (f / "config.json").write_text("[]"), "not a JSON object"),
        (lambda f: edited(f, model_type=None), "names no model_type"),
        (lambda f: edited(f, model_type="gpt9"), "'gpt9', which transformers .* does not know"),
        (lambda f: edited(f, model_type="vit"), "no causal language model"),
        (lambda f: edited(f, is_encoder_decoder=True), "encoder-decoder"),
        (lambda f: edited(f, quantization_config={"bits": 4}), "quantized"),
        (lambda f: edited(f, n_embd="wide"), "describes no GPT2LMHeadModel"),
        (lambda f: edited(f, n_embd=2**16), "asks for over"),
        (lambda f: edited(f, n_layer=2), r"h\.1\.\S+ is missing"),
        (lambda f: edited(f, n_layer=0), r"h\.0\.\S+ is not in the class"),
        (lambda f: edited(f, vocab_size=7, architectures=["Mine"]), r"\(6, 8\) in the file and \(7, 8\)"),
        (lambda f: built("gpt2").transformer.save_pretrained(f), "neither a causal language model nor a classifier"),
        (lambda f: (f / "model.safetensors").unlink(), "no weights"),
        (lambda f: truncate(f / "model.safetensors"), "truncated"),
        (lambda f: truncate(f / "tokenizer.json"), "tokenizer .* cannot be read"),
        (lambda f: (f / "config.json").rename(f / "adapter_config.json"), "PEFT adapter"),
    ],
)
def test_a_bad_folder_gets_a_short_error(folder, spoil, message):
    spoil(folder)
    with pytest.raises(extractor.ExtractorError, match=message) as raised:
        opened(folder)
    assert str(raised.value).count("\n") <= 1


def test_the_extra_is_named_and_inputs_are_not_overwritten(folder, monkeypatch):
    assert "overwritten" in run("extract", folder, "-o", folder / "config.json").stderr
    assert "hf download" in run("extract", "some-lab/some-model").stderr
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "automaton-extractor[transformers]" in run("inspect", folder).stderr


def test_transformers_is_silent_and_its_settings_are_kept(folder, capsys):
    heard, logger = logging.Handler(), logging.getLogger("transformers")
    heard.emit = lambda record: pytest.fail(record.getMessage())
    logger.addHandler(heard)
    try:
        attention = extractor.attend(edited(folder, pad_token_id=1, eos_token_id=50256), "ab")
        assert heard in logger.handlers and transformers.logging.is_progress_bar_enabled()
    finally:
        logger.removeHandler(heard)
    assert attention.tokens == ("<bos>", "a", "b") and capsys.readouterr().err == ""


def test_a_sweep_takes_each_folder_of_a_trainer_once(gpt2, tmp_path):
    early, late = shutil.copytree(gpt2, tmp_path / "checkpoint-90"), tmp_path / "checkpoint-100"
    saved(built("gpt2"), late, max_shard_size=1000)
    for name in ("optimizer.pt", "rng_state.pth"):
        torch.save({}, early / name)
    files = [str(early / "model.safetensors"), str(late / "model.safetensors.index.json")]
    for source in (tmp_path, tmp_path / "checkpoint-*"):
        assert [file for file, _ in jobs_of([source], {})] == files
    assert checkpoint_from(files[1], ModelOptions()).name == str(late)
    before = by_digest(jobs_of([tmp_path], {}))
    edited(early, eos_token_id=3)
    assert len(before.keys() & by_digest(jobs_of([tmp_path], {})).keys()) == 1


@pytest.fixture(params=[replay.Replay, key_values.KeyValues])
def runner(request, monkeypatch):
    """The second is for models that cannot be replayed."""
    if request.param is key_values.KeyValues:
        monkeypatch.setattr(caching, "Replay", Mock(side_effect=NoReplay))
    return request.param


def fed_to(module):
    """Each call adds how many symbols it was fed, and whether it used a cache."""
    calls = []
    module.register_forward_pre_hook(lambda _, a, k: calls.append((a[0].numel(), k["use_cache"])), with_kwargs=True)
    return calls


@pytest.mark.parametrize(
    ("model_type", "auto", "options"),
    [
        ("gpt2", AutoModelForCausalLM, {"head": "next", "bos": 1}),
        ("mistral", AutoModelForCausalLM, {"head": "probabilities"}),
        ("llama", AutoModelForSequenceClassification, {}),
        ("gpt2", AutoModelForSequenceClassification, {"bos": 1, "eos": 2}),
    ],
)
def test_the_cache_gives_what_plain_calls_do_even_when_it_is_full(model_type, auto, options, runner, monkeypatch):
    monkeypatch.setattr(caching, "MOST_NODES", 200)
    monkeypatch.setattr(key_values, "CALL_PRODUCTS", 0)
    monkeypatch.setattr(key_values, "CALL_READS", 2)
    network = opened(built(model_type, auto, num_hidden_layers=2), "a=3,b=4,c=5", **options)
    fast, plain, rng = fast_oracle(network), ModuleOracle(network), np.random.default_rng(0)
    for count, length in ((1, 1), (40, 3), (20, 6), (5, 0)):
        words = rng.integers(3, size=(count, length))
        np.testing.assert_allclose(fast.last_scores(words), plain.last_scores(words), atol=1e-4)
        np.testing.assert_allclose(fast.scores_along(words), plain.scores_along(words), atol=1e-4)
    long = rng.integers(3, size=(1, 10))  # past a table of positions
    np.testing.assert_allclose(fast.last_scores(long), plain.last_scores(long), atol=1e-4)
    assert fast.cache.holds and fast.cache.tree.n_nodes <= 200 and isinstance(fast.cache.runner, runner)


@pytest.mark.parametrize("runner", [key_values.KeyValues], indirect=True)
def test_a_search_feeds_each_prefix_once_and_verdicts_use_no_cache(runner):
    network = opened(built("llama"), "a=4,b=5", head="next", bos=1)
    fast, calls = fast_oracle(network), fed_to(network.module)
    words = np.random.default_rng(0).integers(2, size=(50, 20))
    for length in range(1, 21):
        fast.last_scores(words[:, :length])
    assert sum(size for size, cached in calls if cached) <= words.size
    assert sum(size for size, _ in calls) < 2 * words.size  # plain calls would feed 11 times as much
    calls.clear()
    true_oracle(network).scores_along(words[:, :5])
    fast.scores_along(np.random.default_rng(1).integers(2, size=(30, 100)))  # these share next to nothing
    assert calls and not any(cached for _, cached in calls)


def test_its_own_cache_takes_over_where_a_model_can_no_longer_be_replayed():
    network = opened(built("mistral", sliding_window=12, max_position_embeddings=20), "a=4,b=5", head="next", bos=1)
    fast, words = fast_oracle(network), np.random.default_rng(0).integers(2, size=(4, 16))
    for length, runner in ((6, replay.Replay), (16, key_values.KeyValues)):  # a mask appears past the window
        np.testing.assert_allclose(fast.last_scores(words[:, :length]), network.scores(words[:, :length]), atol=1e-4)
        assert fast.cache.holds and isinstance(fast.cache.runner, runner)


def test_the_cache_is_not_used_where_it_would_mislead(runner):
    pads_with_a_token = built("llama", AutoModelForSequenceClassification, pad_token_id=4)
    assert caching.PrefixCache.of(opened(pads_with_a_token, "a=4,b=5")) is None
    # Past its context this one turns every position anew, so the keys of a prefix no longer hold.
    rope = {"rope_type": "dynamic", "factor": 8.0, "rope_theta": 10.0}
    rescaled = built("llama", rope_parameters=rope, max_position_embeddings=20)
    network = opened(rescaled, "a=4,b=5", head="next", bos=1)
    fast, words = fast_oracle(network), np.random.default_rng(0).integers(2, size=(4, 30))
    fast.last_scores(words[:, :6])
    assert fast.cache.holds
    np.testing.assert_allclose(fast.last_scores(words), network.scores(words), atol=1e-5)
    assert not fast.cache.holds
