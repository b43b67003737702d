"""Do synthetic chips help a classifier with ships that it has only eight real chips of? Prints two tables.

    python benches/rare_ships.py DATA MESHES --out FOLDER [--arms real,oversampled] [-- options of c2net synth build]

DATA has train/ and test/. MESHES has a sub-folder of meshes for each class to make rare. The training chips that those
classes lose become val/, which nothing learns from. Every arm starts from one model of the other classes, and tunes it
on at most 64 chips of each of those, beside its own. It goes on with what it finds in FOLDER. The feature
distances need PyTorch.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

Classes = Mapping[str, list[Path]]

KEPT = 8
RATIO = 7
PER_CLASS = KEPT * (1 + RATIO)
STAGES = ["rendered", "aligned", "harmonized"]
ARMS = ["real", "oversampled", *STAGES, "oversampled+oversampled", "oversampled+harmonized"]
# Without class balancing, which would blur the arms' difference in copies.
UNTUNED = Path(__file__).with_name("untuned.toml")
CLASSIFIER = ["--config", UNTUNED, "--backbone", "resnet18", "--size", "64", "--head", "linear"]


def read_classes(folder: Path) -> dict[str, list[Path]]:
    return {group.name: sorted(group.iterdir()) for group in sorted(folder.iterdir()) if group.is_dir()}


def link(folder: Path, **splits: Classes) -> Path:
    for split, classes in splits.items():
        for name, files in classes.items():
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            for number, file in enumerate(files):
                target = folder / split / name / f"{number:03}-{file.name}"
                if not target.is_symlink():
                    target.symlink_to(file.resolve())
    return folder


class Experiment:
    def __init__(self, args: argparse.Namespace, build_options: list[str]) -> None:
        self.args, self.build_options = args, build_options
        chips = read_classes(args.data / "train")
        for name, files in chips.items():
            random.Random(name).shuffle(files)
        rare = read_classes(args.meshes).keys()
        self.common = {name: files for name, files in chips.items() if name not in rare}
        self.kept = {name: chips[name][:KEPT] for name in rare}
        self.withheld = {name: chips[name][KEPT:] for name in rare}

    def c2net(self, *arguments: object) -> str:
        command = [self.args.c2net, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def train(self, data: Path, run: Path, *options: object) -> Path:
        if not (run / "model.safetensors").exists():
            self.c2net("train", data, "--out", run, "--resume", "--val-fraction", 0, *CLASSIFIER, *options)
        return run / "model.safetensors"

    def synthetic(self, stage: str) -> Classes:
        hybrid = self.args.out / "hybrid"
        if not (hybrid / "manifest.csv").exists():
            test = read_classes(self.args.data / "test")
            cut = link(self.args.out / "cut", train=self.common | self.kept, val=self.withheld, test=test)
            options = ["--meshes", self.args.meshes, "--out", hybrid, "--until", STAGES[-1], "--resume"]
            self.c2net("synth", "build", cut, *options, *self.build_options)
        return read_classes(hybrid / "stages" / stage)

    def rare_chips(self, arm: str) -> Classes:
        """The real chips, and for each part of the arm's name seven more for each: copies, or a stage's."""
        chips = self.kept
        for part in arm.split("+")[arm == "real" :]:
            more = (
                self.synthetic(part) if part in STAGES else {name: files * RATIO for name, files in self.kept.items()}
            )
            chips = {name: files + more[name] for name, files in chips.items()}
        return chips

    def scores(self, arm: str, seed: int) -> list[float]:
        """Mean recall on the withheld chips, each rare class's and their mean on test, and overall test accuracy."""
        out, run = self.args.out, self.args.out / "runs" / f"{arm}-{seed}"
        if not (run / "scores.json").exists():
            start = self.train(link(out / "common", train=self.common), out / "runs" / "common", "--epochs", 3)
            capped = {name: files[:PER_CLASS] for name, files in self.common.items()}
            data = link(out / "arms" / arm, train={**capped, **self.rare_chips(arm)})
            model = self.train(data, run, "--init", start, "--epochs", 4, "--seed", seed)
            splits = [link(out / "withheld", val=self.withheld) / "val", self.args.data / "test"]
            answers = [json.loads(self.c2net("eval", model, split, "--json")) for split in splits]
            (run / "scores.json").write_text(json.dumps(answers))
        withheld, test = json.loads((run / "scores.json").read_text())
        recall = {entry["label"]: entry["recall"] for entry in test["classes"]}
        rare = [recall[name] for name in self.kept]
        return [withheld["average_accuracy"], *rare, statistics.mean(rare), test["overall_accuracy"]]

    def print_recalls(self) -> None:
        print("| Arm | Withheld |", " | ".join(self.kept), "| Test mean | Test overall | Test mean by seed |")
        for arm in self.args.arms.split(","):
            seeds = [self.scores(arm, seed) for seed in range(self.args.seeds)]
            means = [f"{100 * statistics.mean(column):.1f}" for column in zip(*seeds, strict=True)]
            by_seed = ", ".join(f"{100 * scores[-2]:.1f}" for scores in seeds)
            print(f"| {arm} |", " | ".join(means), f"| {by_seed} |", flush=True)

    def print_distances(self) -> None:
        from feature_distance import Backbone, kernel_distance

        backbone = Backbone()
        real = {name: backbone.features(files) for name, files in self.withheld.items()}
        print("| Chips |", " | ".join(real), "| Mean |")
        for stage in ["rendered", "background", *STAGES[1:], "real"]:
            chips = self.kept if stage == "real" else self.synthetic(stage)
            distances = [kernel_distance(backbone.features(chips[name]), real[name]) for name in real]
            print(f"| {stage} |", " | ".join(f"{each:.2f}" for each in [*distances, statistics.mean(distances)]), "|")


def main() -> None:
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", default=",".join(ARMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-distances", action="store_true")
    parser.add_argument("--c2net", default="target/release/c2net")
    args = parser.parse_args(sys.argv[1:end])
    experiment = Experiment(args, sys.argv[end + 1 :])
    if args.arms:
        experiment.print_recalls()
    if not args.no_distances:
        experiment.print_distances()


if __name__ == "__main__":
    main()
