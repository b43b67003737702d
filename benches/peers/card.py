"""Takes a GPU machine through check, compute-sanitizer, profile and the peer comparison, and writes one result file.

    python benches/peers/card.py --bin FOLDER [--out benches/results]

It needs the two built programs, this repository's Python files and PyTorch with timm; no Rust and no network. It stops
within ten minutes. Each stage is a process with a time limit, so the others survive it, and the file is rewritten
after every one. `--device cpu` rehearses all of it on a small model.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# The stage that times it, the precision, the batch, and the milliseconds that are aimed for on an H100.
LATENCIES = [
    ("on the card", "f16", 1, 0.19),
    ("host to host", "f16", 1, 0.21),
    ("on the card", "f16", 16, 0.53),
    ("on the card", "f16", 256, 6.5),
    ("on the card", "int8", 256, 4.2),
    ("host to host", "f16", 256, 6.5 + 2),
    ("host frame", "f16", 8, 1.0),
]
# Name, options, and the speed-up that is aimed for: over PyTorch's fastest mode, or for the head over its eager one.
COMPARISONS = [
    ("batch 1", ["--precision", "f16", "--batch", "1"], 2.0),
    ("training", ["--work", "training", "--precision", "bf16", "--batch", "16"], 1.3),
    ("batch 256", ["--precision", "f16", "--batch", "256"], 1.6),
    ("head", ["--work", "head", "--precision", "bf16", "--batch", "16", "--peers", "pytorch"], 5.0),
]
FILES_A_SECOND = 25_000
TTA_SECONDS = 1.6
# What is large enough for its share of the bandwidth to mean something.
LARGE_BYTES = 64 << 20


@dataclass
class Stage:
    name: str
    command: list[str]
    seconds: float
    # Where it leaves its JSON, if not on standard output.
    results: Path | None = None
    # Whether it leaves out the cases that need cuDNN.
    may_skip: bool = False


def start(command: list[str], output: Path) -> subprocess.Popen[bytes]:
    with output.with_suffix(".out").open("wb") as out, output.with_suffix(".err").open("wb") as err:
        return subprocess.Popen(command, stdout=out, stderr=err, stdin=subprocess.DEVNULL, start_new_session=True)


def end(process: subprocess.Popen[bytes], seconds: float) -> str:
    """Waits, and then kills it with everything that it started."""
    try:
        return "passed" if process.wait(max(seconds, 0)) == 0 else f"failed with status {process.returncode}"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_stage(stage: Stage, deadline: float, folder: Path) -> dict[str, Any]:
    started, output = time.monotonic(), folder / "stage"
    if shutil.which(stage.command[0]) is None:
        return {"status": f"skipped: {Path(stage.command[0]).name} was not found"}
    if started >= deadline:
        return {"status": "skipped: no time was left"}
    status = end(start(stage.command, output), min(stage.seconds, deadline - started))
    out, err = (output.with_suffix(ending).read_text(errors="replace") for ending in (".out", ".err"))
    record: dict[str, Any] = {"status": status, "seconds": round(time.monotonic() - started, 1)}
    with contextlib.suppress(OSError, ValueError):
        results = json.loads(stage.results.read_text() if stage.results else out)
        record["results"] = {"rows": results} if isinstance(results, list) else results
    # compute-sanitizer can end with 0 when its program has crashed.
    cases = record.get("results", {}).get("cases", [])
    fine = ("passed", "skipped") if stage.may_skip else ("passed",)
    if status == "passed" and ("results" not in record or any(case["status"] not in fine for case in cases)):
        record["status"] = "failed: no passing results"
    if record["status"] != "passed":
        record["log"] = (out[-3000:] + err[-3000:]).replace(str(folder), "")
    return record


def condense(record: dict[str, Any]) -> None:
    """Keeps the file small enough to commit: only the cases that did not pass, and a profile's steps as rows."""
    results = record.get("results", {})
    if "cases" in results:
        cases = results.pop("cases")
        results["passed"] = sum(case["status"] == "passed" for case in cases)
        results["skipped"] = sum(case["status"] == "skipped" for case in cases)
        results["not_passed"] = [case for case in cases if case["status"] not in ("passed", "skipped")]
    if "steps" in results:
        steps = results["steps"]
        bound = [
            s for s in steps if s["bytes"] >= LARGE_BYTES and s["flops"] < 4 * s["bytes"] and "Conv" not in s["op"]
        ]
        shares = sorted(round(step["bandwidth_share"], 2) for step in bound if step["op"] != "PackedInputGrad")
        results["large_memory_bound_shares"] = shares
        results["steps"] = [
            f"{s['microseconds']:.1f} us | {s['layer']} | {s['op']} | {s['shape']} | "
            f"{' + '.join(kernel['name'] for kernel in s['kernels'])} | "
            f"{s['compute_share']:.0%} of compute | {s['bandwidth_share']:.0%} of bandwidth"
            for s in steps
        ]


def plan(args: argparse.Namespace, folder: Path) -> tuple[list[Stage], list[Stage], list[list[str]]]:
    """The stages that are not timed, those that are, and the commands that fill torch.compile's cache meanwhile."""
    on_card, device = args.device == "cuda", ["--device", args.device]
    bench, small = str(args.bin / "c2net-bench"), [] if on_card else ["--backbone", "resnet18", "--size", "64"]

    def check(name: str, seconds: float, wrapper: list[str], *options: str) -> Stage:
        results = folder / f"{name}.json"
        command = [*wrapper, bench, "check", *options, *device, "--out", str(results)]
        return Stage(name, command, seconds, results, may_skip="own" in options)

    def sanitizer(tool: str) -> list[str]:
        # On the CPU nothing would call CUDA, which it counts as an error unless told otherwise.
        options = ["--tool", tool, "--target-processes", "all", "--error-exitcode", "9", "--require-cuda-init", "no"]
        return [args.sanitizer, *options, "--kernel-name", "kns=c2net"]

    def profile(name: str, *options: str) -> Stage:
        command = [
            bench,
            "profile",
            *options,
            *small,
            *device,
            "--warmup",
            "0.2",
            "--duration",
            "0.5",
            "--format",
            "json",
        ]
        return Stage(f"profile {name}", command, 45)

    def latency(name: str, *options: str) -> Stage:
        sweep = ["--precision", "f16,int8", "--batch", "1,16,256"] if on_card else ["--precision", "f32,int8"]
        timing = ["--warmup", "0.3", "--duration", "0.7", "--format", "json"]
        return Stage(name, [bench, "run", *sweep, *options, *small, *device, *timing], 60)

    def way_in(name: str, *options: str) -> Stage:
        precision = ["--precision", "f16" if on_card else "f32"]
        return Stage(
            name, [bench, "run", *options, *precision, *small, *device, "--duration", "1", "--format", "json"], 40
        )

    def compare(options: list[str]) -> list[str]:
        peers = "pytorch,pytorch-compile," + ("pytorch-graph,tensorrt" if on_card else "onnxruntime,openvino")
        rehearsal = (
            []
            if on_card
            else [*small, "--precision", "f32", "--batch", min(options[options.index("--batch") + 1], "2")]
        )
        common = [*device, "--bin", str(args.bin), "--peers", peers, "--rounds", "3", "--seconds", "0.5"]
        return [sys.executable, str(HERE / "compare.py"), *common, *options, *rehearsal]

    untimed = [
        check("check", 160, [], *([] if on_card else ["--groups", "ops,tiny"])),
        check("memcheck", 70, sanitizer("memcheck"), "--groups", "ops,tiles"),
        # Some of cuDNN's own kernels crash under this tool.
        check("racecheck", 50, sanitizer("racecheck"), "--groups", "ops", "--convolutions", "own"),
    ]
    timed = [
        latency("on the card", "--no-transfers"),
        latency("host to host"),
        way_in("host frame", "--frames", "3840x2160", "--boxes", "8", "--box-size", "800x480"),
        profile("batch 1", "--precision", "f16" if on_card else "f32"),
        profile("training", "--train", "--batch", "16"),
    ]
    if args.chips:
        timed.append(way_in("JPEG files", "--images", str(args.chips), "--batch", "64"))
    if args.chips and args.model:
        command = [str(args.bin / "c2net"), "eval", str(args.model), str(args.chips), "--tta", "--json", *device]
        # The first run checks the tiles on this card, and the second is the one that counts.
        timed += [Stage(name, command, 40) for name in ("first eval --tta", "eval --tta")]
    timed += [Stage(f"peers {name}", compare(options), 100) for name, options, _ in COMPARISONS]
    compiles = [
        [*compare(options), "--peers", "pytorch-compile,pytorch-graph", "--rounds", "0"]
        for _, options, _ in COMPARISONS
        if "--peers" not in options
    ]
    return untimed, timed, compiles


def summary(stages: dict[str, dict[str, Any]], on_card: bool) -> str:
    lines = [f"{name:18} {record['status']:32} {record.get('seconds', 0):5.0f} s" for name, record in stages.items()]
    for stage, precision, batch, most in LATENCIES if on_card else []:
        for row in stages[stage].get("results", {}).get("rows", []):
            if (row["precision"], row["batch"]) == (precision, batch) and row["input"] != "device frame":
                took = row["latency_ms"]["p50"]
                verdict = f"the H100's target of {most} is {'met' if took <= most else 'MISSED'}"
                lines.append(f"batch {batch}, {precision}, {stage}: {took:.3f} ms; {verdict}")
    for row in stages.get("JPEG files", {}).get("results", {}).get("rows", []):
        lines.append(f"JPEG files: {row['images_per_second']:.0f} a second; the H100's target is {FILES_A_SECOND}")
    if stages.get("eval --tta", {}).get("status") == "passed":
        lines.append(
            f"eval --tta: {stages['eval --tta']['seconds']} s; for 825 chips the H100's target is {TTA_SECONDS}"
        )
    for name, _, target in COMPARISONS:
        results = stages[f"peers {name}"].get("results", {})
        speedups = results.get("speedup", {})
        over_pytorch = [speedup for peer, speedup in speedups.items() if peer.startswith("pytorch")]
        if over_pytorch:
            verdict = f"the target of {target} is {'met' if min(over_pytorch) >= target else 'MISSED'}"
            figures = f"{results['p50_ms']['c2net']} ms, speed-up {speedups}"
            lines.append(f"{name}: {figures}; {verdict if on_card else 'a rehearsal, on a small model and batch'}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--bin", type=Path, default=HERE.parents[1] / "target/release", help="holds c2net and c2net-bench"
    )
    parser.add_argument("--out", type=Path, default=HERE.parent / "results", help="the folder for gpu-<card>.json")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--sanitizer", default=shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    )
    parser.add_argument(
        "--chips", type=Path, help="class folders of JPEG files, such as FGSC-23/test, to time decoding"
    )
    parser.add_argument("--model", type=Path, help="a model of those classes, to time eval --tta")
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    args = parser.parse_args()
    started, args.bin = time.monotonic(), args.bin.resolve()
    deadline = started + args.seconds
    args.out.mkdir(parents=True, exist_ok=True)
    # PyTorch's environment holds NVIDIA's wheels.
    wheels = [str(path) for entry in sys.path if (path := Path(entry) / "nvidia").is_dir()]
    os.environ["C2NET_CUDA_LIBS"] = os.pathsep.join([os.environ.get("C2NET_CUDA_LIBS", ""), *wheels])

    stages: dict[str, dict[str, Any]] = {}
    file: Path | None = None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        untimed, timed, compiles = plan(args, folder)
        compiling = [start(command, folder / f"compile{index}") for index, command in enumerate(compiles)]
        for stage in untimed + timed:
            if stage is timed[0]:
                for process in compiling:
                    end(process, started + 0.45 * args.seconds - time.monotonic())
            print(f"{time.monotonic() - started:4.0f} s  {stage.name}", file=sys.stderr, flush=True)
            stages[stage.name] = run_stage(stage, deadline, folder)
            condense(stages[stage.name])
            cards = [record.get("results", {}).get("hardware", {}).get("gpu") for record in stages.values()]
            card = re.sub(r"[^a-z0-9]+", "-", next(filter(None, cards), "unknown").lower()).strip("-")
            earlier, file = file, args.out / (f"gpu-{card}.json" if args.device == "cuda" else "rehearsal.json")
            file.write_text(
                json.dumps(
                    {"seconds": round(time.monotonic() - started), "stages": stages}, indent=1, ensure_ascii=False
                )
            )
            if earlier and earlier != file:
                earlier.unlink()
    print(f"{summary(stages, args.device == 'cuda')}\nwrote {file} in {time.monotonic() - started:.0f} s")
    sys.exit(0 if all(record["status"] == "passed" for record in stages.values()) else 1)


if __name__ == "__main__":
    main()
