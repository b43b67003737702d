"""Trains with some classes left out, and scores calibration and novelty. Prints a line of JSON.

    python benches/novelty.py DATA --out FOLDER [--leave-out 3,8,13,18,22] [-- options of c2net train]

DATA has train/ and test/. The unknown ships of "validation", which is for choosing a score, are the training images of
the classes left out. It needs only Python and a built c2net, and goes on with a run that it finds in FOLDER.
"""

from __future__ import annotations

import argparse
import csv
import json
import math
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

Answer = dict[str, Any]
BINS = 10


def softmax(logits: list[float], temperature: float) -> list[float]:
    weights = [math.exp((logit - max(logits)) / temperature) for logit in logits]
    return [weight / sum(weights) for weight in weights]


def calibration_error(answers: list[tuple[float, bool]]) -> float:
    """The gap between confidence and accuracy, averaged over bins of equal width by their size."""
    gaps = [0.0] * BINS
    for confidence, right in answers:
        gaps[min(int(confidence * BINS), BINS - 1)] += confidence - right
    return sum(map(abs, gaps)) / len(answers)


def auroc(known: list[float], unknown: list[float]) -> float:
    return sum((high > low) + (high == low) / 2 for high in unknown for low in known) / (len(known) * len(unknown))


def score(known: list[Answer], unknown: list[Answer], temperature: float) -> dict[str, Any]:
    right = [answer["label"] == Path(answer["path"]).parent.name for answer in known]
    aurocs = {"novelty": auroc(*([answer["novelty"] for answer in group] for group in (known, unknown)))}
    errors = {}
    for name, divisor in {"plain": 1.0, "calibrated": temperature}.items():
        tops = [[max(softmax(answer["logits"], divisor)) for answer in group] for group in (known, unknown)]
        errors[name] = calibration_error(list(zip(tops[0], right, strict=True)))
        aurocs[f"{name} softmax"] = 1 - auroc(*tops)
    return {
        "known_and_unknown": [len(known), len(unknown)],
        "accuracy": sum(right) / len(right),
        "calibration_error": errors,
        "auroc": aurocs,
        "flagged": [sum(answer["novel"] for answer in group) / len(group) for group in (known, unknown)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--leave-out", default="3,8,13,18,22", help="class folders")
    parser.add_argument("--c2net", default=Path(__file__).resolve().parents[1] / "target/release/c2net")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    left_out, known_data, model = args.leave_out.split(","), args.out / "data", args.out / "run/model.safetensors"
    known_data.mkdir(parents=True, exist_ok=True)
    for folder in (args.data / "train").iterdir():
        if folder.name not in left_out and not (known_data / folder.name).exists():
            (known_data / folder.name).symlink_to(folder.resolve())
    subprocess.run([args.c2net, "train", known_data, "--out", model.parent, "--resume", *options], check=True)

    def predict(*inputs: Path) -> list[Answer]:
        command = [args.c2net, "predict", model, *inputs, "--format", "jsonl", "--logits"]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]

    with model.open("rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
    calibration = json.loads(header["__metadata__"]["c2net"])["calibration"]
    with (model.parent / "split.csv").open(newline="") as rows:
        held_out = [known_data / row["path"] for row in csv.DictReader(rows) if row["split"] == "val"]
    test = predict(args.data / "test")
    splits = {
        "validation": [predict(*held_out), predict(*(args.data / "train" / name for name in left_out))],
        "test": [[a for a in test if (Path(a["path"]).parent.name in left_out) == out] for out in (False, True)],
    }
    scores = {name: score(known, unknown, calibration["temperature"]) for name, (known, unknown) in splits.items()}
    print(json.dumps(calibration | scores))


if __name__ == "__main__":
    main()
