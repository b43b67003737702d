"""Every backbone in PyTorch, from images to an NCHW trunk: timm's, torchvision's, and two twins of our own."""

from __future__ import annotations

import timm
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

TIMM_NAMES = {"efficientnetv2_s": "tf_efficientnetv2_s", "swin_tiny": "swin_tiny_patch4_window7_224"}
# How much smaller the trunk is than the image, where that is not 32.
STRIDES = {"resnet110": 4, "pyramidnet110": 4}


def conv(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class ResNet110(nn.Module):
    num_features = 64

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.relu = conv(3, 16), nn.BatchNorm2d(16), nn.ReLU()
        self.layer1, self.layer2, self.layer3 = self.stage(16, 16), self.stage(16, 32), self.stage(32, 64)

    @staticmethod
    def stage(inputs: int, outputs: int) -> nn.Sequential:
        stride = outputs // inputs
        shortcut = nn.Sequential(conv(inputs, outputs, stride, 1), nn.BatchNorm2d(outputs)) if stride > 1 else None
        block = torchvision.models.resnet.BasicBlock
        blocks = [block(inputs, outputs, stride, shortcut), *(block(outputs, outputs) for _ in range(17))]
        for each in blocks:
            nn.init.zeros_(each.bn2.weight)
        return nn.Sequential(*blocks)

    def forward(self, images: Tensor) -> Tensor:
        return self.layer3(self.layer2(self.layer1(self.relu(self.bn1(self.conv1(images))))))


class PyramidBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, outputs, stride)
        self.bn2, self.relu = nn.BatchNorm2d(outputs), nn.ReLU()
        self.conv2, self.bn3 = conv(outputs, outputs), nn.BatchNorm2d(outputs)
        self.pool, self.added = nn.AvgPool2d(2) if stride > 1 else nn.Identity(), outputs - inputs
        nn.init.zeros_(self.bn3.weight)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn3(self.conv2(self.relu(self.bn2(self.conv1(self.bn1(x))))))
        return branch + F.pad(self.pool(x), (0, 0, 0, 0, 0, self.added))


class PyramidNet110(nn.Module):
    num_features = 100

    def __init__(self) -> None:
        super().__init__()
        widths = [16 + round(84 * block / 54) for block in range(55)]
        blocks = [PyramidBlock(widths[k], widths[k + 1], 2 if k in (18, 36) else 1) for k in range(54)]
        self.conv1, self.bn1 = conv(3, 16), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (nn.Sequential(*blocks[k : k + 18]) for k in (0, 18, 36))
        self.bn_final, self.relu = nn.BatchNorm2d(100), nn.ReLU()

    def forward(self, images: Tensor) -> Tensor:
        return self.relu(self.bn_final(self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(images)))))))


class ShuffleNetV2(nn.Sequential):
    num_features = 1024

    def __init__(self) -> None:
        super().__init__()
        for name, module in torchvision.models.shufflenet_v2_x1_0().named_children():
            if name != "fc":
                self.add_module(name, module)


def create(name: str, size: int, pretrained: str | None = None) -> nn.Module:
    """It has `num_features`, and no stochastic depth."""
    if own := {"resnet110": ResNet110, "pyramidnet110": PyramidNet110, "shufflenet_v2": ShuffleNetV2}.get(name):
        return own()
    options = {"img_size": size, "drop_path_rate": 0.0} if name == "swin_tiny" else {}
    full_name = TIMM_NAMES.get(name, name) + (f".{pretrained}" if pretrained else "")
    backbone = timm.create_model(full_name, bool(pretrained), num_classes=0, global_pool="", **options)
    if name == "swin_tiny":
        backbone.register_forward_hook(lambda _module, _inputs, trunk: trunk.permute(0, 3, 1, 2))
    return backbone
