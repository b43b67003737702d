"""Classifies the boxes of an archive of scenes on Dask, and prints a line of JSON for each.

    python examples/archive.py MODEL BOXES.csv [--scheduler ADDRESS] > answers.jsonl

BOXES.csv has `path,x,y,width,height`, with paths from its own folder. Every worker needs the c2net package, and must
see the model and the scenes at the same paths. Without a scheduler it starts two workers on this machine.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distributed import Client, WorkerPlugin, as_completed, get_worker

import c2net

# A row of the file, with its line under "line".
Row = dict[str, Any]


class LoadModel(WorkerPlugin):
    """Opens the model once on each worker, and on any that joins later or takes a dead one's place."""

    name = "c2net"

    def __init__(self, path: Path, threads: int) -> None:
        self.path = path
        self.threads = threads

    def setup(self, worker: object) -> None:
        self.model = c2net.Model(self.path, threads=self.threads)


def failed(rows: list[Row], cause: object) -> list[Row]:
    return [row | {"error": str(cause)} for row in rows]


def classify_scene(path: Path, rows: list[Row]) -> list[Row]:
    """It only reads, so Dask can run it again elsewhere if its worker dies."""
    model = get_worker().plugins[LoadModel.name].model
    try:
        boxes = [[float(row[side]) for side in ("x", "y", "width", "height")] for row in rows]
        answers = model.classify_scene(path, boxes, errors="keep")
    except (c2net.Error, ValueError) as cause:
        return failed(rows, cause)
    results = []
    for row, answer in zip(rows, answers, strict=True):
        found = {"label": answer.label, "probability": answer.probability, "novelty": answer.novelty}
        results.append(row | ({"error": answer.error} if answer.error else found) | {"model": model.hash})
    return results


def read_scenes(boxes: Path) -> dict[Path, list[Row]]:
    scenes: dict[Path, list[Row]] = {}
    with boxes.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="")
        for row in reader:
            box = {title: row[title] for title in ("path", "x", "y", "width", "height")}
            scenes.setdefault(boxes.absolute().parent / row["path"], []).append({"line": reader.line_num, **box})
    return scenes


def classify_archive(client: Client, model: Path, boxes: Path, threads: int = 0) -> Iterator[Row]:
    """Only this process gives out answers, and it takes each scene's once, so none is lost or repeated."""
    client.register_plugin(LoadModel(model.absolute(), threads))
    pending = {client.submit(classify_scene, path, rows, pure=False): rows for path, rows in read_scenes(boxes).items()}
    for future in as_completed(pending):
        rows = pending.pop(future)
        try:
            results = future.result()
        except Exception as cause:  # such as a scene that has ended several workers
            results = failed(rows, cause)
        yield from results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("--scheduler", help="the address of a running cluster, with one worker on each machine")
    args = parser.parse_args()
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    threads = 0 if args.scheduler else max(1, (os.cpu_count() or 2) // 2)
    has_failed = False
    with Client(args.scheduler) if args.scheduler else Client(**local) as client:
        for row in classify_archive(client, args.model, args.boxes, threads):
            print(json.dumps(row), flush=True)
            has_failed = has_failed or "error" in row
    sys.exit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
