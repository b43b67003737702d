"""Times the training of the small segmenter, aligner and harmonizer against their PyTorch twins, on the CPU in f32.

    python benches/peers/stages.py [--c2net target/release/c2net] [--rounds 3]

c2net's time is a whole epoch's, with the making of its examples. PyTorch's is for steps on one batch in memory.
"""

from __future__ import annotations

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "tests" / "reference"))
from synth_torch import INPUTS, TWINS, Form, gradients  # noqa: E402

WIDTH = 16
# The size, the batch, and the steps that are timed.
RUNS = {"segmenter": (96, 8, 20), "aligner": (64, 2, 6), "harmonizer": (64, 8, 20)}


def time_pytorch(stage: str) -> float:
    size, batch, steps = RUNS[stage]
    twin = TWINS[stage](Form(size, WIDTH, light=True)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(twin.parameters(), 2e-4, fused=True)
    inputs = [torch.rand(batch, size, size, channels).permute(0, 3, 1, 2) for channels in INPUTS[stage]]
    for step in range(-2, steps):
        if step == 0:
            started = time.perf_counter()
        for name, gradient in gradients(twin, twin.losses(*inputs)).items():
            twin.get_parameter(name).grad = gradient
        optimizer.step()
    return batch * steps / (time.perf_counter() - started)


def time_c2net(c2net: str, stage: str, renders: Path, run: Path) -> float:
    size, batch, steps = RUNS[stage]
    options = f"--size {size} --width {WIDTH} --batch {batch} --epochs 1 --epoch-images {batch * steps}".split()
    # The twin always has the identity loss.
    options += ["--renders", str(renders), "--identity-weight", "5"] if stage == "aligner" else []
    command = [
        c2net,
        "synth",
        f"train-{stage}",
        str(renders),
        "--out",
        str(run),
        "--device",
        "cpu",
        "--precision",
        "f32",
    ]
    subprocess.run([*command, *options], check=True, capture_output=True)
    with (run / "metrics.csv").open() as file:
        return batch * steps / float(next(csv.DictReader(file))["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--c2net", default="target/release/c2net")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, renders = Path(name), Path(name) / "renders"
        subprocess.run([args.c2net, "synth", "render", "--out", renders, "--count", "40"], check=True)
        for stage in RUNS:
            runs = (folder / f"{stage}-{number}" for number in range(args.rounds))
            rates = [(time_c2net(args.c2net, stage, renders, run), time_pytorch(stage)) for run in runs]
            ours, theirs = (statistics.median(column) for column in zip(*rates, strict=True))
            print(f"{stage}: {ours:.1f} images/s, PyTorch {theirs:.1f}, {ours / theirs:.2f} times")


if __name__ == "__main__":
    main()
