"""Modules written in many ways, and plain answers to hold the product to. Nothing here uses the product."""

import copy
import itertools
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

V, H = 3, 5
ALPHABET = "abc"


def words_up_to(length, alphabet=ALPHABET, least=1):
    return [word for n in range(least, length + 1) for word in itertools.product(alphabet, repeat=n)]


def with_huge_weights(model):
    """The module itself, near its limit. What is folded or holds the first state is left as it is."""
    huge = copy.deepcopy(model).double().eval().requires_grad_(False)
    for name, weight in huge.named_parameters():
        if not name.startswith(("embed", "start")):
            weight *= 2.0**34
    return huge


def decisions(model, ids):
    """Every model here has `logits`, from (batch, length) ids. The product is not told of it."""
    logits = model.logits(ids).reshape(len(ids), -1)
    return (logits[:, 0] > 0 if logits.shape[1] == 1 else logits.argmax(1) == 1).tolist()


def assert_is_limit(machine, model, lengths=(1, 2, 3, 4, 6, 11, 40)):
    huge = with_huge_weights(model)
    for length in lengths:
        ids = torch.randint(V, (60, length), generator=torch.Generator().manual_seed(length))
        words = [[ALPHABET[i] for i in row] for row in ids.tolist()]
        assert machine.run_batch(words) == decisions(huge, ids), f"at length {length}"


def randomized(model, seed, integers=False):
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        values = torch.randn(weight.shape, generator=generator)
        weight.data = values.round() if integers else values
    return model.eval()


class Model(nn.Module):
    def logits(self, ids):
        return self(ids)

    def one_hot(self, ids):
        return F.one_hot(ids, V).to(next(self.parameters()).dtype)


class Stock(Model):
    def __init__(self, kind="GRU", layers=1, bias=True, units=H, outputs=1, tokens=V, **options):
        super().__init__()
        self.embed, self.head = nn.Embedding(tokens, 4), nn.Linear(options.get("proj_size", units), outputs, bias)
        self.rnn = getattr(nn, kind)(4, units, layers, bias=bias, batch_first=True, **options)

    def forward(self, ids):
        return self.head(self.rnn(self.embed(ids))[0])

    def logits(self, ids):
        return self(ids)[:, -1]


class OneHotRnn(Model):
    def __init__(self, tokens=V, units=H):
        super().__init__()
        self.rnn, self.head = nn.RNN(tokens, units), nn.Linear(units, 2)

    def forward(self, x, hidden=None):
        states, hidden = self.rnn(x, hidden)
        return self.head(states), hidden

    def logits(self, ids):
        return self(self.one_hot(ids.T))[0][-1]


class LanguageModelStyle(Model):
    """Time first, with a state that must be passed, and with the output flattened."""

    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(V, 4), nn.LSTM(4, 3, 2), nn.Linear(3, 2)

    def init_hidden(self, bsz):
        return self.head.weight.new_zeros(2, bsz, 3), self.head.weight.new_zeros(2, bsz, 3)

    def forward(self, ids, hidden):
        states, hidden = self.rnn(self.embed(ids), hidden)
        return F.log_softmax(self.head(states).view(-1, 2), 1), hidden

    def logits(self, ids):
        return self(ids.T, self.init_hidden(len(ids)))[0][-len(ids) :]


class PackedAndGathered(Model):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(V, 4), nn.GRU(4, H, batch_first=True), nn.Linear(H, 1)

    def forward(self, ids, seq_lens):
        packed = pack_padded_sequence(self.embed(ids), seq_lens.cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True)
        return torch.sigmoid(self.head(states[torch.arange(len(ids)), seq_lens - 1])).squeeze()

    def logits(self, ids):
        return self(ids, torch.full((len(ids),), ids.shape[1])) - 0.5


class HandLstm(Model):
    """With a learned first state, and with either tanh or the identity on the cell."""

    def __init__(self, squash=torch.tanh):
        super().__init__()
        self.gates, self.head, self.squash = nn.Linear(V + 3, 12), nn.Linear(3, 1), squash
        self.start = nn.Parameter(torch.zeros(2, 3))

    def forward(self, ids):
        h, c = self.start[:, None].expand(2, len(ids), 3)
        for x in self.one_hot(ids).unbind(1):
            i, f, o, g = self.gates(torch.cat([x, h], -1)).chunk(4, -1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * self.squash(c)
        return self.head(h)


class SecondOrder(Model):
    """A matrix for each token, and a sigmoid that is written out."""

    def __init__(self):
        super().__init__()
        self.matrices, self.bias = nn.Parameter(torch.zeros(V, H, H)), nn.Parameter(torch.zeros(H))
        self.head = nn.Linear(H, 1)

    def forward(self, ids):
        h = self.bias.new_ones(len(ids), H)
        for t in range(ids.shape[1]):
            h = 1 / (1 + torch.exp(-(torch.einsum("bij,bj->bi", self.matrices[ids[:, t]], h) + self.bias)))
        return self.head(h)


class HardGates(Model):
    """Hard squashes, written in place into a buffer, and masked for a padding id that never comes."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(V + 1, 4), nn.Linear(H, 1)
        self.keep, self.fresh = nn.Linear(4 + H, H), nn.Linear(4 + H, H)

    def forward(self, ids):
        states = self.head.weight.new_zeros(len(ids), ids.shape[1] + 1, H)
        for t in range(ids.shape[1]):
            both = torch.cat([self.embed(ids[:, t]), states[:, t]], 1)
            new = torch.lerp(F.hardtanh(self.fresh(both)), states[:, t], (0.2 * self.keep(both) + 0.5).clamp(0, 1))
            states[:, t + 1] = torch.where((ids[:, t] != V)[:, None], new, states[:, t])
        return self.head(states[:, -1])


class FirstStepApart(Model):
    def __init__(self):
        super().__init__()
        self.read, self.recur, self.head = nn.Linear(V, H), nn.Linear(H, H), nn.Linear(H, 1)

    def forward(self, ids):
        h = None
        for x in self.one_hot(ids).unbind(1):
            h = torch.tanh(self.read(x) if h is None else self.read(x) + self.recur(h))
        return self.head(h)


class DeepTransition(Model):
    """Two squashes in each step, a gate that the input does not feed, and one word at a time."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.gate = nn.Linear(V + H, 4), nn.Linear(4, H), nn.Linear(H, H)
        self.head = nn.Linear(H, 2)

    def forward(self, word):
        h = self.head.weight.new_zeros(H)
        for x in self.one_hot(word):
            h = torch.erf(self.second(torch.tanh(self.first(torch.cat([x, h * self.gate(h).sigmoid()])))))
        return self.head(h).softmax(0)

    def logits(self, ids):
        return torch.stack([self(word) for word in ids])


class OutputFromInput(Model):
    """One step at a time. The output reads the symbol and the state before it."""

    def __init__(self):
        super().__init__()
        self.i2h, self.i2o = nn.Linear(V + H, H), nn.Linear(V + H, 2)

    def initHidden(self):
        return self.i2h.weight.new_zeros(1, H)

    def forward(self, x, hidden):
        both = torch.cat((x, hidden), 1)
        return F.log_softmax(self.i2o(both), 1), torch.tanh(self.i2h(both))

    def logits(self, ids):
        hidden = self.initHidden().expand(len(ids), -1)
        for x in self.one_hot(ids).unbind(1):
            output, hidden = self(x, hidden)
        return output


class TwoCells(Model):
    """Two cells of one size, with the same zeros to start from."""

    def __init__(self):
        super().__init__()
        self.low, self.high, self.head = nn.RNNCell(V, 4), nn.GRUCell(4, 4), nn.Linear(8, 1)

    def forward(self, ids):
        low = high = self.head.weight.new_zeros(len(ids), 4)
        for x in self.one_hot(ids).unbind(1):
            low = self.low(x, low)
            high = self.high(low, high)
        return self.head(torch.cat([low, high], 1))


class KeepsItsState(Model):
    """Stores its state on itself, and returns a dict."""

    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.head = nn.Embedding(V, 4), nn.RNNCell(4, H), nn.Linear(H, 1)
        self.drop, self.hidden = nn.Dropout(0.5), None

    def forward(self, ids):
        assert ids.max() < V
        for x in self.embed(ids).unbind(1):
            self.hidden = self.cell(x, self.hidden)
        return {"hidden": self.hidden, "logits": self.head(self.drop(self.hidden))}

    def logits(self, ids):
        self.hidden = None
        return self(ids)["logits"]


def compiled(transitions, accepting, gain=8.0):
    """The state dict of a one-hot tanh RNN that is this DFA: a unit for each (state, token), and one that is on."""
    n, k = len(transitions), len(transitions[0])
    size = n * k + 1
    inputs, recurrent, bias = torch.zeros(size, k), torch.zeros(size, size), torch.zeros(size)
    into = torch.tensor([[float(to == q) for row in transitions for to in row] for q in range(n)])
    is_in = torch.cat([into / 2, into.sum(1, keepdim=True) / 2], 1)  # 1 in the state, else 0; 0 before any symbol
    is_in[0, -1] -= 1
    for q, a in itertools.product(range(n), range(k)):
        inputs[q * k + a, a], recurrent[q * k + a], bias[q * k + a] = 1, is_in[q], (q == 0) - 1.5
    bias[-1] = 1
    head = is_in[list(accepting)].sum(0, keepdim=True)
    weights = {"rnn.weight_ih_l0": inputs, "rnn.weight_hh_l0": recurrent, "rnn.bias_ih_l0": bias}
    weights |= {"rnn.bias_hh_l0": 0 * bias, "out.weight": head, "out.bias": torch.tensor([(0 in accepting) - 0.5])}
    return {name: 2 * gain * weight for name, weight in weights.items()}


def leaky_latch(leak, kind="GRU"):
    """The state dict of one unit that accepts once it has seen a 1. Each 0 after that loses this share of it."""
    keep = math.log((1 - leak) / leak)
    gates = [[0, 0], [keep, -20], [0, 20]] if kind == "GRU" else [[-20, 20], [keep, -20], [0, 20], [20, 20]]
    inputs = torch.tensor(gates, dtype=torch.float32)
    weights = {"rnn.weight_ih_l0": inputs, "rnn.weight_hh_l0": torch.zeros(len(gates), 1)}
    weights |= {"rnn.bias_ih_l0": torch.zeros(len(gates)), "rnn.bias_hh_l0": torch.zeros(len(gates))}
    return weights | {"out.weight": torch.tensor([[10.0]]), "out.bias": torch.tensor([-4.0])}


def trained(model, batches, steps, rate=0.02):
    """`batches()` gives ids and a label for every position."""
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(steps):
        ids, labels = batches()
        logits = model(ids)
        if labels.is_floating_point():
            loss = F.binary_cross_entropy_with_logits(logits, labels.reshape(logits.shape))
        else:
            loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.eval()
