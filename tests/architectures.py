"""Convolution, attention and both directions, written in the usual ways. Nothing here uses the product."""

import torch
import torch.nn.functional as F
from models import Model, V
from torch import nn


class TextCnn(Model):
    """Several widths side by side, unpadded, on an embedding."""

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(V, 4), nn.Linear(4, 2)
        self.convs = nn.ModuleList(nn.Conv1d(4, 2, width) for width in (2, 3))

    def forward(self, ids):
        x = self.embed(ids).permute(0, 2, 1)
        maps = [torch.tanh(conv(x)) for conv in self.convs]
        return self.out(torch.cat([F.max_pool1d(m, m.shape[2]).squeeze(2) for m in maps], 1))


class PoolsFirst(Model):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv1d(V, 3, 2, padding=1), nn.Linear(3, 1)
        self.pool = nn.AdaptiveMaxPool1d(1)

    def forward(self, ids):
        return self.out(torch.sigmoid(self.pool(self.conv(self.one_hot(ids).transpose(1, 2)))).flatten(1))


class Attends(Model):
    def __init__(self, how):
        super().__init__()
        self.how, self.encoder, self.out = how, nn.RNN(V, 2, batch_first=True), nn.Linear(2, 1, bias=False)
        self.query, self.heads = nn.Linear(2, 2, bias=False), nn.MultiheadAttention(2, 2, bias=False, batch_first=True)

    def forward(self, ids):
        h = self.encoder(self.one_hot(ids))[0]
        if self.how in ("mean", "max"):
            return self.out(h.mean(1) if self.how == "mean" else h.max(1).values)
        if self.how == "multihead":
            return self.out(self.heads(h[:, -1:], h, h)[0][:, 0])
        return self.out(F.scaled_dot_product_attention(self.query(h[:, -1:]), h, h)[:, 0])


class HiddenPair(Model):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.out = nn.Embedding(V, 3), nn.RNN(3, 3, bidirectional=True), nn.Linear(6, 1)

    def forward(self, ids):
        last = self.rnn(self.embed(ids.T))[1]
        return self.out(torch.cat([last[0], last[1]], 1))
