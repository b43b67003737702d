"""Times c2net and its peers on one model, in interleaved rounds of one run, and prints a line of JSON.

    pip install -r benches/peers/requirements.txt
    python benches/peers/compare.py [--device cuda] [--work training] [--precision bf16] [--batch N]

First each peer's logits must agree with c2net's; one that disagrees or fails is named and left out. Inputs start on the
device, and every call waits for its result. c2net's time includes normalising the bytes and, in training, augmenting
them; the peers' does not. Use a quiet machine, and for training on the CPU LD_PRELOAD=libtcmalloc_minimal.so.4, so that
page faults do not slow PyTorch. OpenVINO crashes under it, so leave it out for inference.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from engines import DEFAULT_PEERS, PEERS, ROOT, THREADS, Job, Run, UnavailableError
from PIL import Image

# isort: split
from c2net_torch import C2Net, Config, letterbox, normalize, save

# Both sides round, each in its own way.
TOLERANCES = {"f32": 1e-4, "bf16": 5e-2, "f16": 1e-2, "int8": 0.2}
# c2net, oneDNN (under OpenVINO and PyTorch), MKL and PyTorch's own kernels.
AVX2_ONLY = {
    "C2NET_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
WORK_OPTIONS = {"inference": [], "training": ["--train"], "head": ["--head-only"]}


def ours(args: argparse.Namespace, program: str, *arguments: object) -> str:
    command = [args.bin / program, *arguments, "--device", args.device, "--precision", args.precision]
    finished = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{program} failed: {finished.stderr}")
    return finished.stdout


def time_ours(args: argparse.Namespace, model: Path, *options: str) -> dict[str, Any]:
    timing = ["--batch", args.batch, "--duration", args.seconds, "--warmup", args.seconds / 4, "--format", "json"]
    return json.loads(ours(args, "c2net-bench", "run", model, *timing, *WORK_OPTIONS[args.work], *options))[0]


def times_of(run: Run, least: int, seconds: float) -> list[float]:
    times: list[float] = []
    while len(times) < least or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def time_peer(run: Run, seconds: float) -> float:
    """The median in milliseconds, with the same warm-up as c2net-bench gets."""
    times_of(run, 2, seconds / 4)
    return 1e3 * statistics.median(times_of(run, 3, seconds))


def make_job(args: argparse.Namespace, folder: Path) -> Job:
    torch.manual_seed(0)
    model = C2Net(Config([str(i) for i in range(23)], args.backbone, args.size)).eval()
    # timm starts each block's last scale at zero, which would let a peer prune the block.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.3, 0.7)
            torch.nn.init.normal_(module.bias, std=0.1)
    # ConvNeXt's layer scale starts near zero too, which would hide a wrong block from the check of agreement.
    for name, parameter in model.named_parameters():
        if name.endswith("gamma"):
            torch.nn.init.uniform_(parameter, 0.3, 0.7)
    save(model, folder / ("float.safetensors" if args.precision == "int8" else "model.safetensors"))
    (folder / "chips/0").mkdir(parents=True)
    chips = [folder / f"chips/0/{index}.bmp" for index in range(args.batch)]
    for index, chip in enumerate(chips):
        Image.fromarray(np.random.default_rng(index).integers(0, 256, (args.size, args.size, 3), np.uint8)).save(chip)
    if args.precision == "int8":
        ours(
            args,
            "c2net",
            "quantize",
            folder / "float.safetensors",
            folder / "chips",
            "--out",
            folder / "model.safetensors",
        )
    images = normalize(torch.stack([letterbox(chip, args.size) for chip in chips]) / 255, args.backbone)
    return Job(args.work, args.precision, args.device, model, images, folder, args.avx2)


def require_agreement(name: str, job: Job, run: Run, logits: torch.Tensor) -> None:
    """A training step's own results are random, so for those the peer's inference is what must agree."""
    infer = run if job.work == "inference" else PEERS["pytorch"](dataclasses.replace(job, work="inference"))
    distance = (infer()[: len(logits)].float().cpu() - logits).norm() / logits.norm()
    if not (distance <= TOLERANCES[job.precision] and run().isfinite().all()):
        raise RuntimeError(f"the logits of {name} are {distance:.1e} from c2net's, or its results are not finite")


def first_answer(args: argparse.Namespace, job: Job) -> tuple[str, float]:
    """A fresh c2net's answer for one chip, and its seconds. One file is one batch size, so no other is tuned."""
    started = time.perf_counter()
    files = job.folder / "model.safetensors", job.folder / "chips/0/0.bmp"
    answer = ours(args, "c2net", "predict", *files, "--format", "jsonl", "--logits")
    return answer, time.perf_counter() - started


def start_peers(args: argparse.Namespace, job: Job) -> tuple[dict[str, Run], dict[str, Any]]:
    """The peers that run and agree, and notes on the others and on memory."""
    answer, _ = first_answer(args, job)
    logits, peers = torch.tensor([json.loads(answer)["logits"]]), {}
    notes: dict[str, Any] = {"left_out": {}, "failed": {}, "peak_memory_bytes": {}}
    for name in args.peers.split(","):
        try:
            before = torch.cuda.memory_allocated() if job.device == "cuda" else 0
            run = PEERS[name](job)
            if job.device == "cuda":
                # The first call tries out cuDNN's engines, which takes memory that later ones do not.
                run()
                torch.cuda.reset_peak_memory_stats()
                times_of(run, 3, 0)
                notes["peak_memory_bytes"][name] = torch.cuda.max_memory_allocated() - before
            require_agreement(name, job, run, logits)
            peers[name] = run
        except (ModuleNotFoundError, UnavailableError) as cause:
            notes["left_out"][name] = str(cause)
        except Exception as cause:  # one broken peer must not lose the others' figures
            notes["failed"][name] = f"{type(cause).__name__}: {cause}"[:2000]
    return peers, notes


def compare(args: argparse.Namespace, job: Job) -> dict[str, Any]:
    peers, notes = start_peers(args, job)
    model, rounds = job.folder / "model.safetensors", []
    for _ in range(args.rounds):
        row = time_ours(args, model, "--no-transfers")
        rounds.append(
            {"c2net": row["latency_ms"]["p50"]} | {name: time_peer(run, args.seconds) for name, run in peers.items()}
        )
    notes["peak_memory_bytes"]["c2net"] = row["peak_memory_bytes"]
    if job.device == "cuda":
        notes["c2net_host_to_host"] = time_ours(args, model)
        notes["c2net_first_answer_seconds"] = round(min(first_answer(args, job)[1] for _ in range(2)), 3)
    speedups = {name: sorted(round(times[name] / times["c2net"], 3) for times in rounds) for name in peers}
    medians = {name: statistics.median(by_round) for name, by_round in speedups.items()}
    return {
        **{key: row[key] for key in ("work", "backbone", "size", "precision", "batch", "device", "hardware", "commit")},
        "versions": row["versions"] | {"torch": torch.__version__},
        "p50_ms": {engine: round(statistics.median(times[engine] for times in rounds), 3) for engine in rounds[0]},
        "speedup": medians,
        "fastest_peer": min(medians, key=medians.__getitem__, default=None),
        "speedup_by_round": speedups,
        **notes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=list(DEFAULT_PEERS), default="cpu")
    parser.add_argument("--work", choices=list(WORK_OPTIONS), default="inference")
    parser.add_argument("--precision", choices=list(TOLERANCES), default="f32")
    parser.add_argument("--batch", type=int, help="default: 1 for inference, and 16 otherwise")
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--peers", help=f"of {','.join(PEERS)}; default: {DEFAULT_PEERS}")
    parser.add_argument("--avx2", action="store_true", help="hold c2net and the peers to AVX2")
    parser.add_argument("--rounds", type=int, default=5, help="0 only starts the peers, which fills their caches")
    parser.add_argument("--seconds", type=float, default=2, help="for each engine in each round")
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release", help="holds c2net and c2net-bench")
    args = parser.parse_args()
    os.environ.update(AVX2_ONLY if args.avx2 else {})
    args.batch = args.batch or (1 if args.work == "inference" else 16)
    args.peers = args.peers or DEFAULT_PEERS[args.device]
    if not set(args.peers.split(",")) <= set(PEERS):
        parser.error(f"--peers takes {','.join(PEERS)}")
    torch.set_num_threads(THREADS)

    with tempfile.TemporaryDirectory() as folder:
        job = make_job(args, Path(folder))
        if args.rounds == 0:
            for name in args.peers.split(","):
                with contextlib.suppress(UnavailableError):
                    times_of(PEERS[name](job), 2, 0)
            return
        result = compare(args, job)
    print(json.dumps(result))
    sys.exit(1 if result["failed"] or not result["speedup"] else 0)


if __name__ == "__main__":
    main()
