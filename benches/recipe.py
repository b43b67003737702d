"""Screens changes to the training recipe in a two-level factorial, without the test split. Prints lines of JSON.

    python benches/recipe.py DATA --out FOLDER --base 'size=96;epochs=4' [--seeds 1] [lr=6e-4 'tilt=45;zoom=0.3' ...]

A share of each class in DATA/train goes to FOLDER/trained, and the rest to FOLDER/held-out. Each change is on in half
of the runs, so its effect is the difference of two means over all of them; `error` is its standard error.
It needs only Python and a built c2net, and keeps the runs that it finds in FOLDER.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

Scores = dict[str, float]


def link_splits(data: Path, out: Path, trained: Fraction) -> None:
    for folder in (data / "train").iterdir():
        for index, image in enumerate(sorted(folder.iterdir())):
            split = "trained" if index % trained.denominator < trained.numerator else "held-out"
            link = out / split / folder.name / image.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(image.resolve())


def config_of(changes: list[str]) -> str:
    """A later value of a key replaces an earlier one."""
    settings = dict(pair.split("=", 1) for change in changes for pair in change.split(";") if pair)
    return "".join(f"{key} = {value}\n" for key, value in sorted(settings.items()))


def train_and_score(c2net: Path, threads: int, out: Path, config: str) -> Scores:
    run = out / hashlib.sha256(config.encode()).hexdigest()[:8]
    given, scores = run.with_suffix(".toml"), run / "held-out.json"
    if not scores.exists():
        given.write_text(config)
        options = ["--resume", "--val-fraction", "0", "--threads", str(threads)]
        subprocess.run([c2net, "train", out / "trained", "--out", run, "--config", given, *options], check=True)
        model, options = run / "model.safetensors", ["--json", "--threads", str(threads)]
        scores.write_bytes(subprocess.check_output([c2net, "eval", model, out / "held-out", *options]))
        (run / "checkpoint.safetensors").unlink()
    found = json.loads(scores.read_text())
    percent = {name: 100 * found[f"{name}_accuracy"] for name in ("overall", "average")}
    print(json.dumps({"run": run.name, "config": config.splitlines(), **percent}), flush=True)
    return percent


def is_on(row: int, column: int) -> bool:
    return (row & column).bit_count() % 2 == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("changes", nargs="*", help="TOML's key=value, with ; between those that go together")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--base", default="", help="the settings of every run, in the same form")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--threads", type=int, default=1, help="of each run")
    parser.add_argument("--trained", type=Fraction, default="1/3", help="the share; give each its own FOLDER")
    parser.add_argument("--c2net", default=Path(__file__).resolve().parents[1] / "target/release/c2net")
    args = parser.parse_intermixed_args()
    link_splits(args.data, args.out, args.trained)

    rows = 1 << len(args.changes).bit_length()
    # No column of odd parity is the interaction of two others of them, so those go first.
    columns = dict(zip(sorted(range(1, rows), key=lambda c: c.bit_count() % 2 == 0), args.changes, strict=False))
    plan = [(seed, row) for seed in range(args.seeds) for row in range(rows)]
    configs = [
        config_of([f"seed={seed}", args.base, *(change for column, change in columns.items() if is_on(row, column))])
        for seed, row in plan
    ]
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = list(pool.map(lambda config: train_and_score(args.c2net, args.threads, args.out, config), configs))

    for measure in ("overall", "average"):
        scores = [run[measure] for run in runs]
        signs = {column: [is_on(row, column) - 0.5 for _, row in plan] for column in columns}
        effects = {
            column: 4 * statistics.fmean(sign * score for sign, score in zip(signs[column], scores, strict=True))
            for column in columns
        }
        unexplained = len(runs) * (statistics.pvariance(scores) - sum(effect**2 for effect in effects.values()) / 4)
        freedom = len(runs) - 1 - len(columns)
        error = 2 * math.sqrt(max(unexplained, 0) / freedom / len(runs)) if freedom else None
        named = {columns[column]: round(effect, 2) for column, effect in effects.items()}
        print(json.dumps({"measure": measure, "mean": statistics.fmean(scores), "effects": named, "error": error}))


if __name__ == "__main__":
    main()
