"""Trains a stack network on Dyck-2 words of 16 symbols, and tests it and its limit on words of 160.

python benchmarks/stack.py [--seed N] [--save FILE]
"""

import argparse
import random

import torch
from torch.nn import functional

import extractor
from extractor.networks.architectures import StackAcceptor

TRAINED_LENGTH, TESTED_LENGTH = 16, 160
BALANCED, OPEN, BROKEN = range(3)


def sample(length, rng):
    """Ids, of which 0 and 2 open and 1 and 3 close, and the class of each prefix. Half of the words have a slip."""
    ids, classes, stack, broken = [], [], [], False
    slip, eagerness = rng.randrange(2 * length), rng.uniform(0.3, 0.8)
    for t in range(length):
        closing = stack and (len(stack) >= length - t or rng.random() > eagerness)
        symbol = rng.choice((1, 3)) if t == slip else stack[-1] if closing else rng.choice((0, 2))
        if symbol % 2:
            broken |= not stack or stack.pop() != symbol
        else:
            stack.append(symbol + 1)
        ids.append(symbol)
        classes.append(BROKEN if broken else OPEN if stack else BALANCED)
    return ids, classes


def batch(count, length, rng):
    return map(torch.tensor, zip(*(sample(length, rng) for _ in range(count))))


def train(seed, steps):
    torch.manual_seed(seed)
    model, rng = StackAcceptor(4, units=8, width=3, outputs=3), random.Random(seed)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for step in range(steps):
        model.noise = 1.5 * max(0, 2 * step / steps - 0.5) ** 0.5
        ids, classes = batch(64, min(4 + step // 50, TRAINED_LENGTH), rng)
        loss = functional.cross_entropy(model(ids).flatten(0, 1), classes.flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--save")
    args = parser.parse_args()

    model = train(args.seed, args.steps)
    if args.save:
        torch.save(model.state_dict(), args.save)
    ids, classes = batch(1000, TESTED_LENGTH, random.Random(-1))
    accepted, words = (classes[:, -1] == BALANCED).tolist(), [["abcd"[i] for i in row] for row in ids.tolist()]
    with torch.no_grad():
        said = (model(ids)[:, -1].argmax(1) == BALANCED).tolist()
    print(f"of 1,000 words of length {TESTED_LENGTH}, {sum(accepted)} are in Dyck-2")
    print(f"the network is right on {sum(a == b for a, b in zip(said, accepted))}")
    result = extractor.extract(model, "abcd", "dyck2", accept_class=BALANCED, method="limit")
    print(f"its limit is right on {sum(a == b for a, b in zip(result.machine.run_batch(words), accepted))}")
    print(result)


if __name__ == "__main__":
    main()
