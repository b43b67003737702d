"""Runs synth_torch.py in f64 on seeded weights and inputs, and saves what tests/all/synth_twins.rs expects.

Gradients are folded as in make_fixtures.py. A seed is passed over if it leaves an activation's input within f32
rounding of zero.
"""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from unittest import mock

import synth_torch
import torch
from make_fixtures import fold, uniform
from safetensors.torch import save_file
from synth_torch import INPUTS, TWINS, Aligner, Form, Segmenter, Twin, gradients
from torch import Tensor

SIZE, WIDTH, BATCH = 32, 4, 2
MARGIN = 2e-6


def pattern(seed: int, name: str, like: Tensor) -> Tensor:
    scales = like.dim() == 1 and name.endswith(("weight", "running_var"))
    spread = (3 * len(like) / like.numel()) ** 0.5 if like.dim() == 4 else 0.2
    return (float(scales) + spread * (2 * uniform(seed, name, *like.shape) - 1)).float()


def inputs(seed: int, stage: str) -> list[Tensor]:
    """Noise for images. A mask is a ramp between an empty corner and a full one."""
    made = []
    for at, channels in enumerate(INPUTS[stage]):
        noise = uniform(seed, f"input {at}", BATCH, SIZE, SIZE, channels).permute(0, 3, 1, 2)
        ramp = (torch.arange(SIZE)[:, None] + torch.arange(SIZE)) / 16
        made.append((2 * noise - 1 if channels == 3 else (ramp + noise - 2).clamp(0, 1)).float().double())
    return made


def inference(twin: Twin, image: Tensor, mask: Tensor) -> Tensor:
    """As bytes, on a chip that is the network's own size."""
    image, mask = ((image[:1] + 1) * 127.5).round() / 127.5 - 1, (mask[:1] > 0.5).double()
    if isinstance(twin, Segmenter):
        return (twin(image) > 0) * 255.0
    if isinstance(twin, Aligner):
        image = ((twin.background(image, 1 - mask) + 1) * 127.5).round().clamp(0, 255) / 127.5 - 1
    return (((twin.foreground if isinstance(twin, Aligner) else twin)(image, mask) + 1) * 127.5).round().clamp(0, 255)


def expected(stage: str, light: bool, seed: int) -> dict[str, Tensor] | None:
    twin, batch, nearest = TWINS[stage](Form(SIZE, WIDTH, light)).double(), inputs(seed, stage), [1.0]
    state = {name: value for name, value in twin.state_dict().items() if "num_batches" not in name}
    twin.load_state_dict({name: pattern(seed, name, value) for name, value in state.items()}, strict=False)
    results = {"picture": inference(twin.eval(), *batch[:2]).permute(0, 2, 3, 1).byte()}

    def watched(x: Tensor, slope: float) -> Tensor:
        nearest.append(x.abs().min().item())
        return torch.nn.functional.leaky_relu(x, slope)

    with mock.patch.object(synth_torch, "leaky", watched):
        losses = twin.train().losses(*batch)
    if min(nearest) < MARGIN:
        return None
    found = [gradient for _, gradient in sorted(gradients(twin, losses).items())]
    results |= losses | {"norms": torch.stack([gradient.norm() for gradient in found])}
    results["gradients"] = torch.cat([fold(gradient) for gradient in found])
    return {
        name: value.detach().to(torch.float16 if name == "picture" else torch.float32).contiguous()
        for name, value in results.items()
    }


def main() -> None:
    for stage, preset in itertools.product(TWINS, ["small", "paper"]):
        for seed in itertools.count():
            if tensors := expected(stage, preset == "small", seed):
                break
        about = json.dumps({"kind": "fixture", "seed": seed})
        save_file(tensors, Path(__file__).parent / "fixtures" / f"{stage}-{preset}.safetensors", {"c2net": about})


if __name__ == "__main__":
    main()
