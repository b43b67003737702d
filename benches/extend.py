"""Trains with some classes left out, adds them with `c2net extend`, and prints a line of JSON for each count of chips.

    python benches/extend.py DATA --out FOLDER [--leave-out 3,7,11,15,19] [-- options of c2net train]

DATA has train/ and test/. The new classes' chips are drawn from train/, and all scores are of test/. It needs
only Python and a built c2net, and goes on with a run that it finds in FOLDER.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def hits_by_class(c2net: Path, model: Path, test: Path) -> dict[str, list[bool]]:
    hits: dict[str, list[bool]] = {}
    for line in subprocess.check_output([c2net, "predict", model, test, "--format", "jsonl"]).splitlines():
        answer = json.loads(line)
        truth = Path(answer["path"]).parent.name
        hits.setdefault(truth, []).append(answer["label"] == truth)
    return hits


def accuracy(hits: dict[str, list[bool]], classes: list[str]) -> float:
    return 100 * statistics.mean(hit for name in classes for hit in hits[name])


def link_chips(classes: list[Path], count: int, seed: int, out: Path) -> None:
    for folder in classes:
        (out / folder.name).mkdir(parents=True)
        for chip in random.Random(seed).sample(sorted(folder.iterdir()), count):
            (out / folder.name / chip.name).symlink_to(chip.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--leave-out", default="3,7,11,15,19", help="class folders")
    parser.add_argument("--chips", default="1,5,10", help="of each new class")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--c2net", default=Path(__file__).resolve().parents[1] / "target/release/c2net")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    new = args.leave_out.split(",")
    old = [folder.name for folder in (args.data / "train").iterdir() if folder.name not in new]
    model = args.out / "run/model.safetensors"
    if not model.exists():
        known = args.out / "data"
        known.mkdir(parents=True, exist_ok=True)
        for name in old:
            if not (known / name).exists():
                (known / name).symlink_to((args.data / "train" / name).resolve())
        training = [args.c2net, "train", known, "--out", model.parent, "--resume", *sys.argv[split + 1 :]]
        subprocess.run(training, check=True)

    before = accuracy(hits_by_class(args.c2net, model, args.data / "test"), old)
    for count in map(int, args.chips.split(",")):
        draws = []
        for seed in range(args.draws):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                link_chips([args.data / "train" / name for name in new], count, seed, folder / "new")
                started = time.perf_counter()
                subprocess.run([args.c2net, "extend", model, folder / "new", "--out", folder / "model"], check=True)
                seconds = time.perf_counter() - started
                hits = hits_by_class(args.c2net, folder / "model", args.data / "test")
            recalls = {name: accuracy(hits, [name]) for name in new}
            scores = {"new": statistics.mean(recalls.values()), "old": accuracy(hits, old), "seconds": seconds}
            draws.append(scores | recalls)
        by_score = {key: [round(draw[key], 1) for draw in draws] for key in draws[0]}
        print(json.dumps({"chips": count, "old_before": round(before, 1)} | by_score), flush=True)


if __name__ == "__main__":
    main()
