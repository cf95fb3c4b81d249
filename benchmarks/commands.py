"""Starting the command, sweeping, and reading files."""

import compileall
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import Ratio, timed

import extractor
from extractor.demo import CHECKPOINT
from extractor.targets.files import read_language

SWEPT = 200


def python(*arguments):
    return timed(partial(subprocess.run, [sys.executable, *map(str, arguments)], capture_output=True, check=True), 9)[0]


def starting(options):
    compileall.compile_dir(Path(extractor.__file__).parent, quiet=1)  # as an install does
    torch_alone = python("-c", "import torch")
    with TemporaryDirectory() as folder:
        extractor.target("tomita4").save(saved := Path(folder, "m.json"))
        for arguments in (["--help"], ["run", saved, "0110"], ["compare", saved, saved], ["extract", CHECKPOINT]):
            yield Ratio(
                f"`extractor {arguments[0]}`", "`import torch`", python("-m", "extractor", *arguments), torch_alone
            )


def sweeping(options):
    with TemporaryDirectory() as folder:
        for number in range(SWEPT):
            shutil.copy(CHECKPOINT, Path(folder, f"{number}.pt"))
        two, one = (
            timed(partial(extractor.sweep, folder, workers=n, device=options.device, progress=False))[0] for n in (2, 1)
        )
    yield Ratio(f"a sweep of {SWEPT} checkpoints, two workers", "one worker", two, one)


def reading(options):
    rng = np.random.default_rng(0)

    def write(path, n):
        if path.suffix == ".csv":
            path.write_text("word,label\n" + "".join(f"{i:b},{i % 2}\n" for i in range(n)))
        else:
            table = np.column_stack([(np.arange(n) + 1) % n, rng.integers(n, size=n)])
            extractor.FiniteMachine("01", table, (rng.random(n) < 0.5).tolist()).save(path)
        return timed(partial(read_language, path, ("0", "1")), 3)[0]

    with TemporaryDirectory() as folder:
        for ending in (".json", ".dot", ".att", ".jff", ".csv"):
            small, large = (write(Path(folder, "file" + ending), n) for n in (5000, 50_000))
            yield Ratio(
                f"reading {ending}, 50,000 states or words",
                "5,000",
                large,
                small,
                f"{large / small:.1f} times the time",
            )
