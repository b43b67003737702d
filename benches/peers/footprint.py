"""Measures what only a fresh process shows, on the CPU, and prints a line of JSON.

    python benches/peers/footprint.py start               seconds to the first answer in f32, and peak resident memory
    python benches/peers/footprint.py training [bf16]     peak resident memory and time of a training step
    python benches/peers/footprint.py scaling             predict and train on some images, and on ten times as many

The files are in the page cache. The peers start from Python, with a model that they have already optimised. For
training, set LD_PRELOAD as compare.py says.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fresh import CHIP

HERE = Path(__file__).resolve().parent


@dataclass
class Process:
    output: str
    seconds_to_first_line: float
    seconds: float
    peak_megabytes: int


def measure(*command: object) -> Process:
    """This process imports nothing large, since a child's peak starts from its parent's."""
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=errors, text=True)
        assert child.stdout
        line, answered = child.stdout.readline(), time.perf_counter()
        output = (line + child.stdout.read()).strip()
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed: {errors.read()}")
    return Process(output, answered - started, time.perf_counter() - started, round(usage.ru_maxrss * 1024 / 1e6))


def fresh(engine: str, folder: Path, *options: str) -> Process:
    return measure(sys.executable, HERE / "fresh.py", engine, folder, *options)


def predict(args: argparse.Namespace, folder: Path, images: Path) -> Process:
    options = ["--format", "jsonl", "--device", "cpu", "--precision", "f32"]
    return measure(args.bin / "c2net", "predict", folder / "model.safetensors", images, *options)


def start(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    fresh("prepare", folder)
    peers = ["onnxruntime", "openvino", "pytorch"]
    # The first round fills the caches, and is not counted.
    rounds = [
        {"c2net": predict(args, folder, folder / CHIP)} | {peer: fresh(peer, folder) for peer in peers}
        for _ in range(args.rounds + 1)
    ][1:]
    if any(rounds[0][peer].output != json.loads(rounds[0]["c2net"].output)["label"] for peer in peers):
        sys.exit(f"the answers differ: {rounds[0]}")
    seconds = {engine: statistics.median(row[engine].seconds_to_first_line for row in rounds) for engine in rounds[0]}
    return {
        "seconds": {engine: round(median, 3) for engine, median in seconds.items()},
        "speedup": {peer: round(seconds[peer] / seconds["c2net"], 2) for peer in peers},
        "peak_megabytes": {engine: max(row[engine].peak_megabytes for row in rounds) for engine in rounds[0]},
    }


def training(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    options = ["--batch", 16, "--device", "cpu", "--precision", args.precision, "--warmup", 0, "--duration", 0]
    ours = measure(args.bin / "c2net-bench", "run", "--train", "--format", "json", *options)
    theirs = fresh("train", folder, args.precision)
    return {
        "peak_megabytes": {"c2net": ours.peak_megabytes, "pytorch": theirs.peak_megabytes},
        "seconds": {"c2net": json.loads(ours.output)[0]["latency_ms"]["p50"] / 1e3, "pytorch": float(theirs.output)},
    }


def scaling(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    fresh("prepare", folder)
    results = {}
    for count in (args.images, 10 * args.images):
        data = folder / f"data{count}"
        for index in range(count):
            (data / str(index % 2)).mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / CHIP, data / str(index % 2) / f"{index}.bmp")
        small = ["--backbone", "resnet18", "--size", 96, "--pretrained", "none", "--epochs", 1, "--val-fraction", 0]
        train = measure(args.bin / "c2net", "train", data, "--out", folder / f"run{count}", "--device", "cpu", *small)
        for name, process in {"predict": predict(args, folder, data), "train": train}.items():
            results[f"{name} {count}"] = {
                "seconds": round(process.seconds, 1),
                "peak_megabytes": process.peak_megabytes,
            }
    return results


def main() -> None:
    measures = {function.__name__: function for function in (start, training, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=list(measures))
    parser.add_argument("precision", nargs="?", choices=["f32", "bf16"], default="f32", help="for training")
    parser.add_argument("--rounds", type=int, default=5, help="for start")
    parser.add_argument("--images", type=int, default=96, help="the smaller number, for scaling")
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "target/release", help="holds the two programs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measures[args.what](args, Path(folder))))


if __name__ == "__main__":
    main()
