"""Hand-written transformers run each prefix once, and still answer as plain calls do."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from extractor.api import network_of
from extractor.budget import Budget
from extractor.errors import TimedOut
from extractor.learning.lstar import MembershipQueries
from extractor.networks import caching
from extractor.networks.oracles import CachedOracle, ModuleOracle, fast_oracle
from extractor.networks.prefixes import attention, replay
from extractor.networks.prefixes.calls import NoReplay
from extractor.querying.task import Task

WIDTH, CONTEXT = 8, 40


def later(x):
    return torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)


def heads(x):
    return x.unflatten(-1, (2, -1)).transpose(1, 2)


def joined(x):
    return x.transpose(1, 2).flatten(2)


def encoder(net, x, ids):
    return net.layer(x, later(x), is_causal=True)


def time_first(net, x, ids):
    x = x.transpose(0, 1)
    return net.attention(x, x, x, attn_mask=later(ids), key_padding_mask=ids == 9)[0].transpose(0, 1)


def fused(net, x, ids):
    q, k, v = map(heads, net.qkv(x).chunk(3, -1))
    return joined(F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], is_causal=True, scale=2.0, enable_gqa=True))


def windowed(net, x, ids):
    q, k, v = map(heads, net.qkv(x).chunk(3, -1))
    return joined(F.scaled_dot_product_attention(q, k, v, (~later(x)).triu(-2)))


def written_out(net, x, ids):
    """With rotary positions, a bias for each distance and for each key's token, and work done in place."""
    q, k, v = map(heads, net.qkv(x).split(WIDTH, -1))
    places = torch.arange(x.shape[1])
    cos, sin = places[:, None].cos(), places[:, None].sin()
    q, k = (t * cos + torch.cat([-t[..., 2:], t[..., :2]], -1) * sin for t in (q, k))
    scores = torch.einsum("bhqd,bhkd->bhqk", q, k) + 0.1 * places + ids[:, None, None, :]
    scores -= 0.2 * (places[:, None] - places)
    return joined(scores.masked_fill_(later(x), -1e9).softmax(-1) @ v)


def one_head(net, x, ids):
    q, k, v = net.qkv(x).chunk(3, -1)
    return (q @ k.mT).masked_fill(later(x), -torch.inf).softmax(-1) @ (
        v + torch.eye(WIDTH)[ids] * F.one_hot(ids, WIDTH)
    )


def every(y):
    return y


def last(y):
    return y[:, -1].tanh()


def last_by_length(y):
    return y[torch.arange(len(y)), torch.full((len(y),), y.shape[1] - 1)].log_softmax(-1)


class Net(nn.Module):
    def __init__(self, mix, read=every):
        super().__init__()
        torch.manual_seed(0)
        self.mix, self.read = mix, read
        self.tokens, self.positions = nn.Embedding(3, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, batch_first=True)
        self.attention, self.qkv = nn.MultiheadAttention(WIDTH, 2), nn.Linear(WIDTH, 3 * WIDTH)
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        for _ in range(2):
            x = self.norm(x + self.mix(self, x, ids))
        return self.read(self.head(x))


def opened(model, **options):
    return network_of(model.eval(), "abc", options)


def words_of(count, length):
    return np.random.default_rng(length).integers(3, size=(count, length))


def assert_same(fast, shapes=((1, 1), (40, 4), (5, 0), (20, 9), (3, 35), (30, 6))):
    plain = ModuleOracle(fast.network)
    for words in (words_of(*shape) for shape in shapes):
        np.testing.assert_allclose(fast.last_scores(words), plain.last_scores(words), atol=1e-4)
        np.testing.assert_allclose(fast.scores_along(words), plain.scores_along(words), atol=1e-4)


@pytest.fixture
def replayed(monkeypatch):
    """The number of nodes in each replay."""
    counts, run = [], replay.Replay._replayed
    monkeypatch.setattr(replay.Replay, "_replayed", lambda *given: counts.append(len(given[2])) or run(*given))
    return counts


@pytest.mark.parametrize(
    ("mix", "read"),
    [(encoder, every), (time_first, last), (fused, last_by_length), (windowed, every), (written_out, every)],
)
def test_each_way_to_write_attention_is_shared(mix, read, monkeypatch):
    monkeypatch.setattr(caching, "MOST_NODES", 300)  # so that the tree fills up
    monkeypatch.setattr(replay, "NODES_AT_ONCE", 25)
    fast = fast_oracle(opened(Net(mix, read)))
    assert_same(fast)
    assert fast.cache.holds


@pytest.mark.parametrize("mix", [fused, one_head])
def test_it_needs_neither_numba_nor_tables(mix, monkeypatch):
    monkeypatch.setattr(attention, "_suits_numba", lambda kept: False)  # as on a GPU
    monkeypatch.setattr(replay, "MOST_TABULATED", 0)  # as with a large alphabet
    fast = fast_oracle(opened(Net(mix)))
    assert_same(fast)
    assert fast.cache.holds


def test_a_search_runs_each_prefix_once(replayed):
    network, fed = opened(Net(encoder)), []
    fast, words = fast_oracle(network), words_of(100, 20)
    replayed.clear()
    network.module.register_forward_pre_hook(lambda _, given: fed.append(len(given[0])))
    for length in range(1, 21):
        fast.last_scores(words[:, :length])
    fast.scores_along(words)
    assert 0 < sum(replayed) <= len({tuple(word[:n]) for word in words for n in range(1, 21)})
    assert max(fed) <= caching.CHECKED_WORDS
    replayed.clear()
    others = words_of(30, 32)  # these share next to nothing, and what was added to the tree for them is taken back
    fast.scores_along(others)
    assert not replayed
    np.testing.assert_allclose(fast.last_scores(others), network.scores(others), atol=1e-4)
    assert fast.cache.holds


def test_a_table_of_words_of_many_lengths_takes_one_replay(replayed):
    task = Task.of(opened(Net(encoder, last)), Budget(), 0, None, None, ())
    queries, words = MembershipQueries(task), [tuple(word) for n in range(1, 12) for word in words_of(4, n).tolist()]
    replayed.clear()
    codes = queries.ask(words, [(1,)] * len(words))
    assert len(replayed) == 1 and task.oracle.cache.holds
    assert codes.tolist() == [ModuleOracle(task.network).last_codes(np.array([[*word, 1]]))[0] for word in words]


def steered(net, x, ids):
    return encoder(net, -x if (ids == 2).all() else x, ids)


def steered_outside_torch(net, x, ids):
    return encoder(net, -x if set(ids[0].tolist()) == {2} else x, ids)


def written_through_a_view(net, x, ids):
    x = x.clone()
    x[..., :2] *= 2
    return encoder(net, x, ids)


def masked_too_late(net, x, ids):
    return (x @ x.mT).softmax(-1).masked_fill(later(x), 0) @ x


def sees_far_ahead(net, x, ids):
    return joined(F.scaled_dot_product_attention(*[heads(x)] * 3, ~later(x).tril(25)))


@pytest.mark.parametrize(
    ("mix", "read", "why"),
    [
        (lambda net, x, ids: net.layer(x), last, "not causal"),
        (masked_too_late, last, "softmax may mix"),
        (sees_far_ahead, last, "see later"),
        (lambda net, x, ids: x.cumsum(1), last, "cumsum may mix"),
        (lambda net, x, ids: x.mT.reshape(x.shape), last, "may mix"),
        (lambda net, x, ids: x / x.shape[1], last, "argument of div"),
        (lambda net, x, ids: x * torch.linspace(0, 1, x.shape[1])[:, None], last, "constant of mul"),
        (lambda net, x, ids: x * x[:, -1:], last, "handed to the others"),
        (encoder, lambda y: y.mean(1), "mean may mix"),
        (encoder, lambda y: y[:, y.shape[1] // 2], "not be the last"),
        (steered, every, "steer"),
        (steered_outside_torch, every, "out of torch"),
        (written_through_a_view, every, "written to"),
    ],
)
def test_what_could_mislead_is_refused_before_any_answer_is_compared(mix, read, why):
    with pytest.raises(NoReplay, match=why):
        replay.Replay(opened(Net(mix, read)))._watch(CONTEXT)


def test_a_module_that_reads_both_ways_is_called_plainly():
    for read in (every, last):
        assert not isinstance(fast_oracle(opened(Net(lambda net, x, ids: net.layer(x), read))), CachedOracle)


@pytest.mark.parametrize("is_odd", [lambda length: length == 5, lambda length: length > 33])
def test_a_module_that_changes_with_the_length_is_dropped(is_odd):
    fast = fast_oracle(opened(Net(lambda net, x, ids: encoder(net, x * (2 if is_odd(x.shape[1]) else 1), ids), last)))
    assert_same(fast, [(8, 4)])
    assert fast.cache.holds
    assert_same(fast, [(8, 9), (2, 35), (8, 3)])
    assert not fast.cache.holds


def test_a_mask_that_leaves_a_position_no_key_lets_it_look_ahead():
    def padded(net, x, ids):
        hidden = later(x) | (ids == ids.new_tensor(rare))[:, None, :]
        return (x @ x.mT).masked_fill(hidden, -1e9).softmax(-1) @ x

    rare = (int(torch.randint(3, (1,), generator=torch.Generator().manual_seed(0))) + 1) % 3  # begins no watched word
    network = opened(Net(padded, last))
    runner, tree = replay.Replay(network), caching.PrefixTree(10, 3)
    runner.reserve(10)
    with pytest.raises(NoReplay, match="later one"):
        runner.outputs(tree.add(np.array([[rare]])))


def test_a_timeout_leaves_no_node_without_its_keys(monkeypatch):
    def stop():
        raise TimedOut("stopped")

    fast = fast_oracle(opened(Net(encoder)))
    with monkeypatch.context() as patch, pytest.raises(TimedOut):
        patch.setattr(replay, "keep_time", stop)
        fast.last_scores(words_of(20, 9))
    assert_same(fast, [(20, 9)])
    assert fast.cache.holds
