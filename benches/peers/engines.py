"""The peers, each at its best settings, as functions that do one batch of work and wait for it."""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/reference"))
from c2net_torch import C2Net, total  # noqa: E402

os.environ["CI"] = os.environ["NNCF_CI"] = "true"  # switches off OpenVINO's usage reports
THREADS = len(os.sched_getaffinity(0))
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
Run = Callable[[], Tensor]


class UnavailableError(Exception):
    """The peer is not installed, or does not do this work at this precision."""


@dataclass
class Job:
    work: str  # inference, training or head
    precision: str
    device: str
    model: C2Net
    images: Tensor  # normalised, on the CPU
    folder: Path
    held_to_avx2: bool = False

    def own_model(self) -> C2Net:
        return copy.deepcopy(self.model).to(self.device, memory_format=torch.channels_last)

    def onnx(self, dtype: torch.dtype = torch.float32) -> Path:
        if self.work != "inference":
            raise UnavailableError("it only infers")
        path = self.folder / f"{dtype}.onnx"
        if not path.exists():
            graph, images = Logits(self.own_model()).to(dtype).eval(), self.images.to(self.device, dtype).contiguous()
            torch.onnx.export(graph, (images,), path, input_names=["x"], output_names=["y"], dynamo=False)
        return path


class Logits(torch.nn.Module):
    """The model in one type throughout, without the reference's autocast and its cast to f32."""

    def __init__(self, model: C2Net) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        trunk = self.model.backbone(images)
        return self.model.fc(self.model.embed(trunk, self.model.attention(trunk)))


def waited(job: Job, run: Run) -> Run:
    def run_and_wait() -> Tensor:
        result = run()
        torch.cuda.synchronize()
        return result

    return run_and_wait if job.device == "cuda" else run


def pytorch(job: Job, compiled: bool) -> Run:
    if job.precision == "int8":
        raise UnavailableError("its int8 is not among the peers")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # c2net's f32 is true f32
    # Freezing folds the batch norms into the convolutions, as c2net does.
    options = {"triton.cudagraphs": job.device == "cuda", "freezing": job.work == "inference"}

    def prepared(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return torch.compile(function, options=options) if compiled else function

    model, dtype, bf16 = job.own_model(), DTYPES[job.precision], job.precision == "bf16"
    images = job.images.to(job.device, memory_format=torch.channels_last)
    if job.work == "inference":
        infer, images = prepared(Logits(model).to(dtype).eval()), images.to(dtype)
        return waited(job, torch.no_grad()(lambda: infer(images)))

    views = images.repeat(2, 1, 1, 1).contiguous(memory_format=torch.channels_last)
    labels = (torch.arange(len(images), device=job.device) % len(model.cfg.classes)).repeat(2)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-7, weight_decay=0.05, fused=True)
    with torch.no_grad():
        trunk = model.trunk(views, bf16).requires_grad_() if job.work == "head" else None

    @prepared
    def total_loss() -> Tensor:
        return total(model.losses(model.trunk(views, bf16) if trunk is None else trunk, labels))

    def step() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        if trunk is not None:
            trunk.grad = None
        loss = total_loss()
        loss.backward()
        if trunk is None:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 10.0)
            optimizer.step()
        return loss.detach()

    return waited(job, step)


def captured(enqueue: Run) -> Run:
    """What `enqueue` launches, as one CUDA graph, so that no Python runs between its kernels."""
    # Compiling, tuning and allocating happen on a first run, and cannot be captured.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            enqueue()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = enqueue()

    # The default argument keeps what the graph points at alive.
    def replay(_alive: Run = enqueue) -> Tensor:
        graph.replay()
        return result

    return replay


def pytorch_graph(job: Job) -> Run:
    """The compiled model in a graph that is captured by hand, which leaves out torch.compile's own dispatch."""
    if job.device != "cuda" or job.work != "inference" or job.precision == "int8":
        raise UnavailableError("it only infers in floats on CUDA")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    dtype = DTYPES[job.precision]
    infer = torch.compile(Logits(job.own_model()).to(dtype).eval(), options={"freezing": True})
    images = job.images.to(job.device, dtype, memory_format=torch.channels_last)
    return waited(job, captured(torch.no_grad()(lambda: infer(images))))


def onnxruntime(job: Job) -> Run:
    import onnxruntime as ort
    from onnxruntime import quantization

    if job.precision not in ("f32", "int8"):
        raise UnavailableError(f"it has no {job.precision} convolutions")
    if job.held_to_avx2 and "avx512f" in Path("/proc/cpuinfo").read_text():
        raise UnavailableError("it cannot be held to AVX2")
    options, x, path = ort.SessionOptions(), job.images.contiguous().numpy(), job.onnx()
    if job.precision == "int8":
        batches, path = iter([{"x": x}]), job.folder / "int8.onnx"
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(job.onnx(), path, reader(), per_channel=True, activation_type=unsigned)
    options.intra_op_num_threads = THREADS
    session = ort.InferenceSession(path, options)
    return lambda: torch.from_numpy(session.run(None, {"x": x})[0])


def openvino(job: Job) -> Run:
    import openvino as ov

    model, x = ov.Core().read_model(job.onnx()), job.images.contiguous().numpy()
    hints = {"PERFORMANCE_HINT": "LATENCY"}
    if job.precision == "int8":
        import nncf

        with contextlib.redirect_stdout(sys.stderr):
            model = nncf.quantize(model, nncf.Dataset([x]), subset_size=1)
    else:
        hints["INFERENCE_PRECISION_HINT"] = job.precision
    compiled = ov.Core().compile_model(model, "CPU", hints)
    if job.precision not in ("int8", compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()):
        raise UnavailableError(f"on this processor it would not run in {job.precision}")
    request = compiled.create_infer_request()
    return lambda: torch.from_numpy(request.infer([x])[0])


def tensorrt(job: Job) -> Run:
    import tensorrt as trt

    if job.precision == "int8":
        raise UnavailableError("its int8 is not among the peers")
    logger, dtype = trt.Logger(trt.Logger.WARNING), DTYPES[job.precision]
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, config = trt.OnnxParser(network, logger), builder.create_builder_config()
    if not parser.parse_from_file(str(job.onnx(dtype))):
        raise RuntimeError(parser.get_error(0))
    config.clear_flag(trt.BuilderFlag.TF32)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context, x = engine.create_execution_context(), job.images.to("cuda", dtype).contiguous()
    y = torch.empty(len(x), len(job.model.cfg.classes), device="cuda", dtype=dtype)
    context.set_tensor_address("x", x.data_ptr())
    context.set_tensor_address("y", y.data_ptr())

    # The default argument keeps what the context points at alive.
    def enqueue(_alive: object = (engine, x)) -> Tensor:
        context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
        return y

    return waited(job, captured(enqueue))


PEERS: dict[str, Callable[[Job], Run]] = {
    "pytorch": lambda job: pytorch(job, compiled=False),
    "pytorch-compile": lambda job: pytorch(job, compiled=True),
    "pytorch-graph": pytorch_graph,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "tensorrt": tensorrt,
}
DEFAULT_PEERS = {"cpu": "pytorch,onnxruntime,openvino", "cuda": "pytorch,pytorch-compile,pytorch-graph,tensorrt"}
