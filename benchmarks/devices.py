"""Times the same work on a GPU and on the CPU, beside the device that "auto" chooses for it."""

import sys
from functools import partial

import numpy as np
import torch
from measuring import Ratio, timed

import extractor
from extractor.api import network_of
from extractor.networks.oracles import fast_oracle
from extractor.networks.placement import USUAL_LENGTH, USUAL_ROWS

MODELS = {f"a transformer of width {n}": partial(extractor.TransformerAcceptor, 2, n) for n in (16, 64, 256)}
MODELS |= {f"a GRU of {n} units": partial(extractor.RecurrentAcceptor, 2, n) for n in (32, 128, 256)}


def queries(name, rows):
    words, model = np.random.default_rng(0).integers(2, size=(rows, USUAL_LENGTH)), MODELS[name]()
    gpu, cpu, auto = (network_of(model, "01", {"device": device}) for device in ("cuda", "cpu", "auto"))
    ours, theirs = (timed(partial(fast_oracle(network).last_scores, words), 3)[0] for network in (gpu, cpu))
    chosen = auto.graph.device if auto.steps else auto.placed.device
    return Ratio(f"{rows:,} words, {name}", "the CPU", ours, theirs, f"auto chooses {chosen}")


def main():
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device here, or this torch has no CUDA.")
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| work | against | ours | theirs | times as fast | |\n|---|---|---|---|---|---|")
    for name in MODELS:
        for rows in USUAL_ROWS, 16 * USUAL_ROWS:
            print(queries(name, rows), flush=True)


if __name__ == "__main__":
    main()
