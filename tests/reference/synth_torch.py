"""PyTorch twins of the networks and the training losses of src/synth, with the same tensor names.

Images are NCHW with colours from -1 to 1, and masks have one channel from 0 to 1.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

LEAK = 0.2
EPSILON = 1e-5
Losses = dict[str, Tensor]


@dataclass
class Form:
    size: int
    width: int
    light: bool


def leaky(x: Tensor, slope: float) -> Tensor:
    return F.leaky_relu(x, slope)


def conv(inputs: int, outputs: int, kernel: int, stride: int, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=bias)


def grow(inputs: int, outputs: int, kernel: int, bias: bool = False) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, outputs, kernel, 2, (kernel - 1) // 2, kernel % 2, bias=bias)


def coverage(mask: Tensor, layer: nn.Conv2d) -> Tensor:
    return F.avg_pool2d(mask, layer.kernel_size[0], layer.stride[0], (layer.kernel_size[0] - 1) // 2)


def partial_conv(x: Tensor, region: Tensor, layer: nn.Conv2d, weight: Tensor) -> Tensor:
    share = coverage(region, layer)
    return F.conv2d(x * region, weight, None, layer.stride, layer.padding) * torch.where(share > 0, 1 / share, 0)


def retouch(image: Tensor, change: Tensor, region: Tensor) -> Tensor:
    return image + region * (change[:, :3] * image + change[:, 3:])


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.expand_as(values).sum().clamp_min(1e-30)


def rain(x: Tensor, mask: Tensor, affine: Tensor) -> Tensor:
    def statistics(weights: Tensor) -> tuple[Tensor, Tensor]:
        area = weights.sum((2, 3), keepdim=True).clamp_min(1e-30)
        mean = (x * weights).sum((2, 3), keepdim=True) / area
        return mean, (((x - mean) ** 2 * weights).sum((2, 3), keepdim=True) / area + EPSILON).sqrt()

    mask = mask * (mask < 1).flatten(1).any(1).view(-1, 1, 1, 1)
    (back_mean, back_deviation), (mean, deviation) = statistics(1 - mask), statistics(mask)
    back_gain, back_shift, gain, shift = affine[:, :, None, None]
    background = (x - back_mean) / back_deviation * (1 + back_gain) + back_shift
    foreground = ((x - mean) / deviation * back_deviation + back_mean) * (1 + gain) + shift
    return (1 - mask) * background + mask * foreground


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return leaky(self.bn2(self.conv2(leaky(self.bn1(self.conv1(x)), 0))), 0)


class Segmenter(nn.Module):
    def __init__(self, form: Form) -> None:
        super().__init__()
        widths = [form.width << level for level in range(4 if form.light else 5)]
        pairs = list(zip(widths, widths[1:], strict=False))
        self.down = nn.ModuleList([Block(3, form.width, 2 if form.light else 1), *(Block(a, b, 2) for a, b in pairs)])
        self.grow = nn.ModuleList(grow(b, a, 2) for a, b in pairs)
        self.up = nn.ModuleList(Block(b, a, 1) for a, b in pairs)
        self.head = grow(form.width, 1, 4, bias=True) if form.light else conv(form.width, 1, 1, 1, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := block(x) for block in self.down]
        for level in reversed(range(len(self.up))):
            x = self.up[level](torch.cat([self.grow[level](x), skips[level]], 1))
        return self.head(x)

    def losses(self, images: Tensor, masks: Tensor) -> Losses:
        return {"loss": F.binary_cross_entropy_with_logits(self(images), masks)}


class Translator(nn.Module):
    def __init__(self, form: Form) -> None:
        super().__init__()
        self.light, w = form.light, form.width
        outer, up, blocks = (3, 4, 2) if form.light else (7, 3, 9)
        self.down = nn.ModuleList([conv(4, w, outer, 1), conv(w, 2 * w, 3, 2), conv(2 * w, 4 * w, 3, 2)])
        self.blocks = nn.ModuleList(nn.ModuleList(conv(4 * w, 4 * w, 3, 1) for _ in range(2)) for _ in range(blocks))
        self.up = nn.ModuleList([grow(4 * w, 2 * w, up), grow(2 * w, w, up)])
        self.head = conv(w + 4 * form.light, 6, outer, 1, bias=True)

    def forward(self, image: Tensor, region: Tensor) -> Tensor:
        x = torch.cat([image, region], 1)
        for layer in self.down:
            x = leaky(F.instance_norm(layer(x)), 0)
        for first, second in self.blocks:
            x = x + F.instance_norm(second(leaky(F.instance_norm(first(x)), 0)))
        for layer in self.up:
            x = leaky(F.instance_norm(layer(x)), 0)
        return retouch(image, self.head(torch.cat([x, image, region], 1) if self.light else x), region)


class PatchCritic(nn.ModuleList):
    def __init__(self, form: Form) -> None:
        w, halvings = form.width, 2 if form.light else 3
        inner = [conv(w << at, 2 * w << at, 4, 2 if at + 1 < halvings else 1, form.light) for at in range(halvings)]
        super().__init__([conv(4, w, 4, 2, bias=True), *inner, conv(w << halvings, 1, 4, 1, bias=True)])

    def loss(self, image: Tensor, visible: Tensor, goal: float) -> Tensor:
        x = torch.cat([image * visible, visible], 1)
        for at, layer in enumerate(self):
            x, visible = layer(x), coverage(visible, layer)
            if at + 1 < len(self):
                x = leaky(F.instance_norm(x) if layer.bias is None else x, LEAK)
        return weighted_mean((x - goal) ** 2, visible)


class Aligner(nn.Module):
    def __init__(self, form: Form) -> None:
        super().__init__()
        self.background, self.background_back = Translator(form), Translator(form)
        self.foreground, self.foreground_back = Translator(form), Translator(form)
        self.sea_critic, self.rendered_sea_critic = PatchCritic(form), PatchCritic(form)
        self.ship_critic, self.rendered_ship_critic = PatchCritic(form), PatchCritic(form)

    def cycle(self, name: str, subject: str, images: list[Tensor], regions: list[Tensor]) -> tuple[Losses, Tensor]:
        generators = [self.get_submodule(name), self.get_submodule(f"{name}_back")]
        critics = [self.get_submodule(f"{subject}_critic"), self.get_submodule(f"rendered_{subject}_critic")]
        visible, sides = regions[0] * regions[1], []
        made = [generators[side](images[side], regions[side]) for side in (0, 1)]
        for side, (image, region, critic) in enumerate(zip(images, regions, critics, strict=True)):
            ended = [generators[1 - side](start, region) for start in (made[side], image)]
            judged = (critic.loss(images[1 - side], visible, 1) + critic.loss(made[side].detach(), visible, 0)) / 2
            errors = [weighted_mean((end - image).abs(), region) for end in ended]
            sides.append(torch.stack([critic.loss(made[side], visible, 1), *errors, judged]))
        adversarial, cycle, identity, judged = sides[0] + sides[1]
        terms = {"adversarial": adversarial, "cycle": cycle, "identity": identity}
        losses = {"loss": adversarial + 10 * cycle + 5 * identity, "loss_critics": judged}
        return losses | {f"loss_{name}_{term}": value for term, value in terms.items()}, made[0]

    def losses(self, *inputs: Tensor) -> Losses:
        """Before the pool has filled, when the critics see the images just made."""
        renders, around, ships, seas, open_water, reals, masks = inputs
        first, between = self.cycle("background", "sea", [renders, seas], [around, open_water])
        second, _ = self.cycle("foreground", "ship", [between.detach(), reals], [ships, masks])
        return first | second | {name: first[name] + second[name] for name in ("loss", "loss_critics")}


class AttentionRain(nn.Module):
    def __init__(self, inputs: int, c: int) -> None:
        super().__init__()
        self.grow, self.background, self.foreground = grow(inputs, c, 4), conv(c, c, 3, 1), conv(c, c, 3, 1)
        self.affine = nn.Parameter(torch.zeros(4, c))
        self.attend, self.fuse = conv(c, 1, 1, 1, bias=True), conv(2 * c, c, 3, 1, bias=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.grow(x)
        background = (1 - mask) * partial_conv(x, 1 - mask, self.background, self.background.weight)
        foreground = mask * partial_conv(x, mask, self.foreground, self.foreground.weight)
        aligned = rain(background + foreground, mask, self.affine)
        return leaky(self.fuse(torch.cat([x * self.attend(x).sigmoid(), aligned], 1)), LEAK)


class Spectral(nn.Conv2d):
    u: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, outputs, kernel, stride, 1)
        self.register_buffer("u", torch.randn(outputs))

    def normalised(self) -> Tensor:
        matrix = self.weight.flatten(1)
        with torch.no_grad():
            v = F.normalize(matrix.T @ self.u, dim=0)
            self.u = F.normalize(matrix @ v, dim=0)
        return self.weight / (self.u @ matrix @ v)


class Harmonizer(nn.Module):
    def __init__(self, form: Form) -> None:
        super().__init__()
        w, c = form.width, form.width // 2 if form.light else form.width
        self.down = nn.ModuleList([conv(4, w, 4, 2, bias=True), *(conv(w << at, 2 * w << at, 4, 2) for at in range(3))])
        self.up = nn.ModuleList(AttentionRain(min(4 * w << at, 8 * w), w << at) for at in range(3))
        self.head = grow(2 * w, 6, 4, bias=True)
        stack = [(3, c), (c, 2 * c), (2 * c, 4 * c), (4 * c, 8 * c)]
        self.image_critic = nn.ModuleList([*(Spectral(a, b, 4, 2) for a, b in stack), Spectral(8 * c, 1, 3, 1)])
        self.domain_encoder = nn.ModuleList(Spectral(a, b, 4, 2) for a, b in stack)
        self.domain_critic = nn.Linear(8 * c, 8 * c, bias=False)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        x, skips = torch.cat([image, mask], 1), []
        for at, layer in enumerate(self.down):
            skips.append(x := leaky(F.instance_norm(layer(x)) if at else layer(x), LEAK))
        for at in reversed(range(3)):
            x = torch.cat([self.up[at](x, F.avg_pool2d(mask, 2 << at)), skips[at]], 1)
        return retouch(image, self.head(x), mask)

    def realness(self, x: Tensor, weights: list[Tensor]) -> Tensor:
        for at, (layer, weight) in enumerate(zip(self.image_critic, weights, strict=True)):
            x = F.conv2d(leaky(x, LEAK) if at else x, weight, layer.bias, layer.stride, 1)
        return x

    def code(self, x: Tensor, region: Tensor, weights: list[Tensor]) -> Tensor:
        for layer, weight in zip(self.domain_encoder, weights, strict=True):
            x = leaky(partial_conv(x, region, layer, weight) + layer.bias[:, None, None], LEAK)
            region = (coverage(region, layer) > 0).to(x.dtype)
        return (x * region).mean((2, 3))

    def kinship(self, x: Tensor, mask: Tensor, weights: list[Tensor]) -> Tensor:
        return (self.domain_critic(self.code(x, mask, weights)) * self.code(x, 1 - mask, weights)).sum(1)

    def losses(self, composites: Tensor, masks: Tensor, reals: Tensor) -> Losses:
        made = self(composites, masks)
        critic, encoder = ([layer.normalised() for layer in each] for each in (self.image_critic, self.domain_encoder))
        real, fake = ([self.realness(x, critic), self.kinship(x, masks, encoder)] for x in (reals, made))
        l1, adversarial, domain = (made - reals).abs().mean(), -fake[0].mean(), -fake[1].mean()
        hinges = [F.relu(1 - score).mean() for score in real] + [F.relu(1 + score).mean() for score in fake]
        terms = {"loss_l1": l1, "loss_adversarial": adversarial, "loss_domain": domain}
        return terms | {"loss": 100 * l1 + adversarial + domain, "loss_critics": torch.stack(hinges).sum()}


Twin = Segmenter | Aligner | Harmonizer
TWINS: dict[str, type[Twin]] = {"segmenter": Segmenter, "aligner": Aligner, "harmonizer": Harmonizer}
# The channels of each input of a training step.
INPUTS = {"segmenter": [3, 1], "aligner": [3, 1, 1, 3, 1, 3, 1], "harmonizer": [3, 1, 3]}


def learners(twin: Twin) -> dict[str, dict[str, nn.Parameter]]:
    """The parameters that each of the two losses trains."""
    groups: dict[str, dict[str, nn.Parameter]] = {}
    for name, parameter in twin.named_parameters():
        judges = "critic" in name or name.startswith("domain_encoder")
        groups.setdefault("loss_critics" if judges else "loss", {})[name] = parameter
    return groups


def gradients(twin: Twin, losses: Losses) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for loss, group in learners(twin).items():
        found |= zip(group, torch.autograd.grad(losses[loss], list(group.values()), retain_graph=True), strict=True)
    return found


def load(path: Path) -> Twin:
    """A model file of c2net's. The networks that only training has are left as they start."""
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["c2net"])
    twin = TWINS[about["kind"]](Form(about["size"], about["width"], about["light"]))
    if unexpected := twin.load_state_dict(load_file(path), strict=False).unexpected_keys:
        raise ValueError(f"{path} holds {unexpected[0]}")
    return twin.eval()
