"""A transformer's queries with shared prefixes, beside plain calls of the module on whole words."""

from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import torch
from measuring import Ratio, timed
from torch import nn

import extractor
from extractor.api import network_of
from extractor.networks.oracles import CachedOracle, ModuleOracle, fast_oracle

WIDTH, LAYERS, HEADS, CONTEXT = 32, 2, 2, 64
STEPS, WORDS, LENGTH = 250, 32, 12  # of training
REPEATS = 2
AGAINST = "the module on the same batches of whole words"


class Encoder(nn.Module):
    """torch's own layers under a causal mask. In eval mode they take torch's fused path."""

    def __init__(self, n_tokens):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(n_tokens, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return self.head(self.layers(x, mask=mask, is_causal=True))


class LastOnly(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids)[:, -1]


def trained(model, loss):
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()
    return model.eval()


def encoder(target):
    target, rng = extractor.target(target), np.random.default_rng(0)

    def loss(model):
        words = rng.integers(len(target.alphabet), size=(WORDS, LENGTH))
        places, labels = target.along(words)
        wanted = torch.tensor(np.array(labels)[places[:, 1:]]).long()
        return nn.functional.cross_entropy(model(torch.tensor(words)).mT, wanted)

    torch.manual_seed(0)
    return trained(Encoder(len(target.alphabet)), loss), target.alphabet


def gpt2():
    """It predicts brackets of depth 3. The ids are those of the two brackets, bos and eos."""
    from transformers import GPT2Config, GPT2LMHeadModel

    def loss(model):
        depth, ids, allowed = torch.zeros(WORDS, dtype=torch.int64), [torch.full((WORDS,), 2)], []
        for _ in range(LENGTH):
            allowed.append(torch.stack([depth < 3, depth > 0, depth < 0, depth == 0], 1))
            ids.append(torch.multinomial(allowed[-1][:, :2].float(), 1)[:, 0])
            depth = depth + 1 - 2 * ids[-1]
        logits = model(torch.stack(ids[:-1], 1)).logits
        return (logits - torch.where(torch.stack(allowed, 1), 3, -3)).square().mean()

    torch.manual_seed(0)
    sizes = {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": HEADS, "n_positions": CONTEXT, "vocab_size": 4}
    config = GPT2Config(**sizes, bos_token_id=2, eos_token_id=3, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    return trained(GPT2LMHeadModel(config), loss), "()", {"head": "next", "bos": 2, "eos": 3}


@contextmanager
def noting_queries():
    """What learners and searches ask of the oracle, but not what that asks of itself."""
    queries, running = [], []

    def noting(name):
        method = getattr(CachedOracle, name)

        def noted(oracle, words):
            if not running:
                queries.append((name, words.copy()))
            running.append(name)
            try:
                return method(oracle, words)
            finally:
                running.pop()

        return patch.object(CachedOracle, name, noted)

    with ExitStack() as patches:
        for name in ("last_scores", "scores_along", "expect"):
            patches.enter_context(noting(name))
        yield queries


def answers(oracle, queries):
    """To be told what to expect gives no answer."""
    given = [getattr(oracle, name)(words) for name, words in queries]
    return [scores for scores in given if scores is not None]


def compared(work, model, alphabet, options):
    """Theirs is `ModuleOracle`, which the extraction would otherwise ask. It has each batch in one call, which answers
    for all the prefixes too if the module has an output at every position. Ours starts from an empty tree, and its time
    takes in watching the module and the checks against it."""
    with noting_queries() as queries:
        machine = extractor.extract(model, alphabet, **options, device="cpu", progress=False).machine
    network = network_of(model, alphabet, options | {"device": "cpu"})
    assert isinstance(fast_oracle(network), CachedOracle)
    ours, shared = timed(lambda: answers(fast_oracle(network), queries), REPEATS)
    theirs, plain = timed(lambda: answers(ModuleOracle(network), queries), REPEATS)
    codes_of = ModuleOracle(network).codes_of
    for a, b in zip(shared, plain, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)
        np.testing.assert_array_equal(codes_of(a), codes_of(b))
    remark = f"{sum(map(len, plain)):,} words in {len(plain):,} batches, for a {machine.summary()}"
    return Ratio(f"the queries of {work}", AGAINST, ours, theirs, remark)


def transformer_queries(options):
    model, alphabet = encoder("parity")
    yield compared("an nn.TransformerEncoder, on parity", model, alphabet, {})
    yield compared("the same, with an output at its last position only", LastOnly(model).eval(), alphabet, {})
    if find_spec("transformers"):
        yield compared("a GPT-2, on brackets of depth 3", *gpt2())
