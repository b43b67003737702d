"""Times C2Net (ResNet-50, 224 px) on the CPU in c2net and in its peers, in interleaved rounds of one run.

    pip install -r benches/peers/requirements.txt
    LD_PRELOAD=libtcmalloc_minimal.so.4 python benches/peers/cpu.py [--train] [--precision bf16] [--batch N]

All load one model, and must agree on its logits before inference is timed. Use a quiet machine. tcmalloc keeps page
faults from slowing PyTorch. c2net's times include normalising the bytes and, in training, augmenting them; the peers'
do not.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/reference"))
from c2net_torch import C2Net, Config, letterbox, normalize, save  # noqa: E402

os.environ["CI"] = "true"  # switches off OpenVINO's usage reports
THREADS = len(os.sched_getaffinity(0))
Run = Callable[[], object]


def ours(program: str, precision: str, *arguments: object) -> str:
    command = [ROOT / "target/release" / program, *arguments, "--device", "cpu", "--precision", precision]
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def time_ours(model: Path, args: argparse.Namespace) -> float:
    options = ["--batch", args.batch, "--duration", args.seconds, "--warmup", 0, "--format", "json"]
    rows = ours("c2net-bench", args.precision, "run", model, *options, *["--train"] * args.train)
    return json.loads(rows)[0]["latency_ms"]["p50"]


def time_peer(run: Run, seconds: float) -> float:
    """The median in milliseconds, after as many warm-up calls as c2net-bench makes."""
    run(), run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def inference_peers(model: C2Net, images: torch.Tensor, precision: str, folder: Path) -> dict[str, Run]:
    import onnxruntime
    import openvino

    onnx, x = folder / "c2net.onnx", images.contiguous().numpy()
    # Sequential hides the bf16 argument from the tracer.
    torch.onnx.export(torch.nn.Sequential(model).eval(), (torch.from_numpy(x),), onnx, input_names=["x"], dynamo=False)
    model.to(memory_format=torch.channels_last)
    peers: dict[str, Run] = {"pytorch": torch.inference_mode()(lambda: model(images, bf16=precision == "bf16"))}
    compiled = openvino.Core().compile_model(
        onnx, "CPU", {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    )
    # Without bf16 hardware OpenVINO quietly runs in f32, which is not the same precision.
    if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() == precision:
        request = compiled.create_infer_request()
        peers["openvino"] = lambda: request.infer([x])[0]
    if precision == "f32":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(onnx, options)
        peers["onnxruntime"] = lambda: session.run(None, {"x": x})[0]
    return peers


def training_peers(model: C2Net, images: torch.Tensor, precision: str) -> dict[str, Run]:
    views = images.repeat(2, 1, 1, 1).contiguous(memory_format=torch.channels_last)
    labels = (torch.arange(len(images)) % len(model.cfg.classes)).repeat(2)
    optimizer = torch.optim.AdamW(model.to(memory_format=torch.channels_last).train().parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        terms = model.losses(model.trunk(views, bf16=precision == "bf16"), labels)
        torch.stack(list(terms.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
        optimizer.step()

    return {"pytorch": step}


def random_model() -> C2Net:
    torch.manual_seed(0)
    model = C2Net(Config([str(i) for i in range(23)])).eval()
    # timm starts each block's last scale at zero, which would let a peer prune the block.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.3, 0.7)
            torch.nn.init.normal_(module.bias, std=0.1)
    return model


def require_agreement(peers: dict[str, Run], model: Path, chips: list[Path], precision: str) -> None:
    lines = ours("c2net", precision, "predict", model, *chips, "--format", "jsonl", "--logits").splitlines()
    logits = np.array([json.loads(line)["logits"] for line in lines])
    for name, run in peers.items():
        distance = np.linalg.norm(np.asarray(run()) - logits) / np.linalg.norm(logits)
        if not distance <= (1e-4 if precision == "f32" else 3e-2):
            sys.exit(f"the logits of {name} are {distance:.1e} from c2net's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--train", action="store_true", help="a training step, in which each image has two views")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--batch", type=int, help="default: 1, or 16 with --train")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="for each engine in each round")
    args = parser.parse_args()
    args.batch = args.batch or (16 if args.train else 1)
    torch.set_num_threads(THREADS)

    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), random_model()
        file, chips = folder / "model.safetensors", [folder / f"{index}.png" for index in range(args.batch)]
        save(model, file)
        for index, chip in enumerate(chips):
            Image.fromarray(np.random.default_rng(index).integers(0, 256, (224, 224, 3), np.uint8)).save(chip)
        images = normalize(torch.stack([letterbox(chip, 224) for chip in chips]) / 255)
        if args.train:
            peers = training_peers(model, images, args.precision)
        else:
            peers = inference_peers(model, images, args.precision, folder)
            require_agreement(peers, file, chips, args.precision)
        timers: dict[str, Callable[[], float]] = {"c2net": functools.partial(time_ours, file, args)}
        timers |= {peer: functools.partial(time_peer, run, args.seconds) for peer, run in peers.items()}
        rounds = [{engine: timer() for engine, timer in timers.items()} for _ in range(args.rounds)]

    medians = {engine: round(statistics.median(times[engine] for times in rounds), 1) for engine in timers}
    fastest = min(peers, key=medians.__getitem__)
    ratios = sorted(round(times["c2net"] / times[fastest], 3) for times in rounds)
    work = {"work": "train" if args.train else "infer", "precision": args.precision, "batch": args.batch}
    print(json.dumps(work | {"p50_ms": medians, "fastest_peer": fastest, "our_time_over_its_by_round": ratios}))


if __name__ == "__main__":
    main()
