"""Runs c2net_torch.py in f64 on seeded weights and inputs, and saves what tests/all/pytorch.rs expects.

    python make_fixtures.py                  the committed fixtures, with each gradient folded to 32 numbers
    python make_fixtures.py --whole FOLDER   every element; run the tests with C2NET_TORCH_FIXTURES=FOLDER

Folding adds a gradient's elements into buckets with random signs, which keeps the length of an error, on average.

ReLU has no derivative at zero. An input within f32 rounding of it can fall on either side, in PyTorch's own f32 too,
and one such flip moves every gradient behind it by more than the tolerance. So biases are nudged until there is none.
A near tie under the max pool does the same, and a seed that has one is passed over.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import itertools
import json
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from backbones_torch import STRIDES
from c2net_torch import C2Net, Config, normalize
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor, nn

# A bias's name, its channel and its new value.
Nudges = list[tuple[str, int, float]]

BUCKETS = 32
MARGIN = 3e-5
CLASSES = ["0", "1", "2", "3", "4"]
LABELS = [3, 0, 3]
CONFIGS = {
    "resnet18": Config(CLASSES, "resnet18", 96),
    "resnet18-paper": Config(CLASSES, "resnet18", 64, width=1),
    "resnet34-linear": Config(CLASSES, "resnet34", 48, head="linear"),
    "resnet50": Config(CLASSES, "resnet50", 64),
    "resnet101": Config(CLASSES, "resnet101", 48),
    "convnext_tiny": Config(CLASSES, "convnext_tiny", 96),
    "convnext_tiny-linear": Config(CLASSES, "convnext_tiny", 32, head="linear"),
    "resnext50_32x4d": Config(CLASSES, "resnext50_32x4d", 64),
    "wide_resnet50_2": Config(CLASSES, "wide_resnet50_2", 64),
    "densenet121": Config(CLASSES, "densenet121", 64),
    "shufflenet_v2": Config(CLASSES, "shufflenet_v2", 72),
    "efficientnetv2_s": Config(CLASSES, "efficientnetv2_s", 64),
    "swin_tiny": Config(CLASSES, "swin_tiny", 224, head="linear"),
    "resnet110": Config(CLASSES, "resnet110", 32, head="linear"),
    "pyramidnet110": Config(CLASSES, "pyramidnet110", 32),
}


def mix(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    z = state + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def uniform(seed: int, name: str, *shape: int) -> Tensor:
    """`Stream::new(seed).named(name).uniform(i)` of src/engine/random.rs."""
    key = mix(np.array([seed], np.uint64))
    for byte in name.encode():
        key = mix(key ^ np.uint64(byte))
    bits = mix(key + np.arange(math.prod(shape), dtype=np.uint64))
    return torch.from_numpy((bits >> np.uint64(40)) / 2.0**24).view(shape)


def pattern(seed: int, name: str, like: Tensor) -> Tensor:
    """`Model::patterned` of src/models/mod.rs."""
    if name.endswith("running_var"):
        centre, spread = 1.0, 0.3
    elif like.dim() == 1 and name.endswith("weight"):
        centre, spread = (0.8, 0.2) if like.any() else (0.25, 0.1)
    elif like.dim() == 1:
        centre, spread = 0.0, 0.1
    else:
        centre, spread = 0.0, math.sqrt(6 * len(like) / like.numel())
    return (centre + spread * (2 * uniform(seed, name, *like.shape) - 1)).float()


def fold(gradient: Tensor) -> Tensor:
    if gradient.numel() <= BUCKETS:
        return gradient.flatten()
    signed = gradient.flatten() * torch.where(uniform(0, "signs", gradient.numel()) < 0.5, -1, 1)
    return torch.nn.functional.pad(signed, (0, -len(signed) % BUCKETS)).view(-1, BUCKETS).sum(0)


class NearTieError(Exception):
    pass


def refuse_near_ties(_: nn.Module, inputs: tuple[Tensor]) -> None:
    windows = nn.functional.unfold(inputs[0].flatten(0, 1)[:, None], 3, padding=1, stride=2)
    best, second = windows.topk(2, 1).values.unbind(1)
    if ((best - second < 1e-6 * best) & (best > 0)).any():
        raise NearTieError


def step_off_the_kinks(model: C2Net, images: Tensor) -> Nudges:
    """Moves the few batch-norm biases that would leave a ReLU's input within rounding of zero."""
    nudges: Nudges = []
    trial, latest = copy.deepcopy(model).train(), [""]

    def before_norm(name: str, *_: object) -> None:
        latest[0] = f"backbone.{name}.bias"

    def before_relu(_: nn.Module, inputs: tuple[Tensor]) -> None:
        values, bias = inputs[0].transpose(0, 1), model.get_parameter(latest[0])
        for channel in (values.abs().amin((1, 2, 3)) < MARGIN).nonzero().flatten().tolist():
            before = bias[channel].item()
            while (values[channel] + bias[channel] - before).abs().min() < MARGIN:
                bias[channel] = (bias[channel] + MARGIN).float()
            values[channel] += bias[channel] - before
            nudges.append((latest[0], channel, bias[channel].item()))

    for name, module in trial.backbone.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.register_forward_pre_hook(functools.partial(before_norm, name))
        elif isinstance(module, nn.ReLU):
            module.register_forward_pre_hook(before_relu)
        elif isinstance(module, nn.MaxPool2d):
            module.register_forward_pre_hook(refuse_near_ties)
    with torch.no_grad():
        trial.backbone(images)
    return nudges


def expected(config: Config, seed: int, whole: bool) -> tuple[dict[str, Tensor], Nudges]:
    model = C2Net(config).double()
    state = {name: value for name, value in model.state_dict().items() if "num_batches" not in name}
    model.load_state_dict({name: pattern(seed, name, value) for name, value in state.items()}, strict=False)
    views, side = 2 * len(LABELS), -(-config.size // STRIDES.get(config.backbone, 32))
    # Each view has a brightness of its own, or batch norm would have almost nothing to tell them apart by.
    pixels = uniform(seed, "pixels", views, config.size, config.size, 3) * 128
    pixels = pixels.floor() + (uniform(seed, "colours", views, 1, 1, 3) * 128).floor()
    images = normalize(pixels.permute(0, 3, 1, 2) / 255, config.backbone)
    noise = uniform(seed, "noise", views, side, side, config.heads).permute(0, 3, 1, 2)

    nudges = step_off_the_kinks(model, images)
    # The reference's own trunk() would round to f32.
    model.trunk = lambda images, bf16=False: model.backbone(images)  # type: ignore[method-assign]
    results = {"logits": model.eval()(images)}
    terms = model.train().losses(model.trunk(images), torch.tensor(LABELS * 2), noise)
    torch.stack(list(terms.values())).sum().backward()
    results |= {f"loss.{name}": term for name, term in terms.items()}
    gradients = [p.grad for _, p in sorted(model.named_parameters()) if p.grad is not None]
    results["norms"] = torch.stack([gradient.norm() for gradient in gradients])
    results["gradients"] = torch.cat([gradient.flatten() if whole else fold(gradient) for gradient in gradients])
    if running := [value.norm() for name, value in sorted(state.items()) if "running" in name]:
        results["running"] = torch.stack(running)
    return {name: value.detach().float().contiguous() for name, value in results.items()}, nudges


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--whole", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0, help="the first seed to try")
    parser.add_argument("names", nargs="*", help="only these fixtures")
    args = parser.parse_args()
    folder = args.whole or Path(__file__).parent / "fixtures"
    folder.mkdir(exist_ok=True)
    for name in args.names or CONFIGS:
        config = CONFIGS[name]
        for seed in itertools.count(args.seed):
            with contextlib.suppress(NearTieError):
                tensors, nudges = expected(config, seed, bool(args.whole))
                break
        about = {"kind": "fixture", "model": asdict(config), "labels": LABELS, "seed": seed}
        about |= {"folded": not args.whole, "nudges": nudges}
        save_file(tensors, folder / f"{name}.safetensors", {"c2net": json.dumps(about)})


if __name__ == "__main__":
    main()
