"""Measures extractor beside its peers, in one run, and prints a Markdown table. docs/figures.md explains each row."""

import argparse
import os
import platform
from pathlib import Path

import torch
from commands import reading, starting, sweeping
from exploring import exploring, minimizing, scale
from learning import busy, counting, large_dfa, learning, patient
from querying import transformer_queries
from stepping import stepping

from extractor import ExtractorError
from extractor.circuit.torch_backend import choose_device

LIMITS = exploring, minimizing, scale
NETWORKS = learning, busy, patient, large_dfa, counting, stepping, transformer_queries
SECTIONS = {section.__name__: section for section in (*LIMITS, *NETWORKS, starting, sweeping, reading)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}. Default: all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cases", type=Path, help="a folder with a cases.jsonl. Default: train some networks")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    try:
        device = choose_device(options.device)
    except ExtractorError as error:
        parser.error(str(error))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{os.cpu_count()} cores"
    print(f"{name}, {platform.machine()}, Python {platform.python_version()}, torch {torch.__version__}\n")
    print("| work | against | ours | theirs | times as fast | |\n|---|---|---|---|---|---|")
    for section in options.sections or SECTIONS:
        for ratio in SECTIONS[section](options):
            print(ratio, flush=True)


if __name__ == "__main__":
    main()
