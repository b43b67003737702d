"""What footprint.py runs in a fresh process: `fresh.py ENGINE FOLDER`. Each imports only what its engine needs."""

from __future__ import annotations

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

THREADS = len(os.sched_getaffinity(0))
CHIP = "chips/0/0.bmp"


def job(folder: Path, work: str, precision: str, batch: int) -> Any:
    from compare import make_job

    options = {"backbone": "resnet50", "size": 224, "device": "cpu", "avx2": False}
    return make_job(argparse.Namespace(work=work, precision=precision, batch=batch, **options), folder)


def prepare(folder: Path) -> None:
    """Saves the model in the form from which each peer starts soonest."""
    import onnxruntime as ort
    import openvino as ov

    onnx, options = job(folder, "inference", "f32", 1).onnx(), ort.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    ort.InferenceSession(onnx, options)
    ov.save_model(ov.Core().read_model(onnx), folder / "model.xml", compress_to_fp16=False)


def image(folder: Path) -> Any:
    import numpy as np
    from PIL import Image

    scaled = (np.asarray(Image.open(folder / CHIP)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)


def onnxruntime(folder: Path) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(folder / "optimised.onnx", options).run(None, {"x": image(folder)})[0].argmax()


def openvino(folder: Path) -> Any:
    import openvino as ov

    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "CACHE_DIR": str(folder / "cache")}
    return ov.Core().compile_model(folder / "model.xml", "CPU", hints)([image(folder)])[0].argmax()


def pytorch(folder: Path) -> Any:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests/reference"))
    import torch
    from c2net_torch import load

    with torch.inference_mode():
        return int(load(folder / "model.safetensors")(torch.from_numpy(image(folder))).argmax())


def train(folder: Path, precision: str) -> float:
    """The seconds of the second step, which is the first with the optimiser's moments in place."""
    from engines import PEERS

    step = PEERS["pytorch"](job(folder, "training", precision, 16))
    step()
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


if __name__ == "__main__":
    os.environ["CI"] = "true"  # switches off OpenVINO's usage reports
    engines: dict[str, Any] = {engine.__name__: engine for engine in (prepare, onnxruntime, openvino, pytorch, train)}
    print(engines[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]), flush=True)
