"""How far apart two sets of chips lie in the features of an ImageNet ResNet-18."""

from __future__ import annotations

import sys
from pathlib import Path

import timm
import torch
from torch import Tensor

sys.path.append(str(Path(__file__).parents[1] / "tests" / "reference"))
from c2net_torch import letterbox, normalize  # noqa: E402

SIZE = 128


class Backbone:
    def __init__(self) -> None:
        self.network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()

    def features(self, files: list[Path]) -> Tensor:
        chips = torch.stack([letterbox(file, SIZE) for file in files])
        with torch.no_grad():
            return torch.cat([self.network(normalize(batch / 255, "resnet18")) for batch in chips.split(32)]).double()


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """KID (Binkowski et al. 2018), which unlike the Frechet distance has no bias on sets of a few dozen."""

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        kernel = (x @ y.T / x.shape[1] + 1) ** 3
        return (kernel.sum() - kernel.trace()) / (len(x) * (len(x) - 1)) if x is y else kernel.mean()

    return float(mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b))
