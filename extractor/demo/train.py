"""Trains the demo's network in the ordinary way: a GRU that accepts the binary words with no 000."""

import torch
from torch import Tensor, nn

from extractor.demo import CHECKPOINT


class Acceptor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(2, 4)
        self.gru = nn.GRU(4, 8, batch_first=True)
        self.head = nn.Linear(8, 1)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.gru(self.embedding(ids))[0])[..., 0]


def train(steps: int = 1500) -> Acceptor:
    torch.manual_seed(0)
    model = Acceptor()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(steps):
        words = (torch.rand(64, 20) < 0.3 + 0.6 * torch.rand(64, 1)).long()  # each has its own share of 1s
        ends_in_000 = nn.functional.pad(words, (2, 0), value=1).unfold(1, 3, 1).sum(2) == 0
        loss = nn.functional.binary_cross_entropy_with_logits(model(words), (ends_in_000.cumsum(1) == 0).float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


if __name__ == "__main__":
    torch.save(train().state_dict(), CHECKPOINT)
