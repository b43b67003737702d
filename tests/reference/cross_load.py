"""Checks that c2net and c2net_torch.py load each other's model files and give the same answers.

    python cross_load.py MODEL FOLDER

MODEL was saved by either side. PyTorch loads it and saves it again, and c2net runs both files, in f32, on every image
in FOLDER. Needs what c2net_torch.py needs, and a release build of c2net.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from c2net_torch import letterbox, load, normalize, save
from torch import Tensor

C2NET = Path(__file__).resolve().parents[2] / "target/release/c2net"


def c2net_logits(model: Path, folder: Path) -> tuple[list[Path], Tensor]:
    command = [str(C2NET), "predict", str(model), str(folder), "--format", "jsonl", "--logits", "--precision", "f32"]
    answers = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]
    return [Path(answer["path"]) for answer in answers], torch.tensor([answer["logits"] for answer in answers])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    model, (paths, ours) = load(args.model), c2net_logits(args.model, args.folder)
    chips = torch.stack([letterbox(path, model.cfg.size) for path in paths])
    theirs = torch.cat([model(normalize(batch / 255, model.cfg.backbone)) for batch in chips.split(32)])
    with tempfile.TemporaryDirectory() as folder:
        save(model, Path(folder) / "resaved.safetensors")
        unchanged = torch.equal(c2net_logits(Path(folder) / "resaved.safetensors", args.folder)[1], ours)
    agreed = int((ours.argmax(1) == theirs.argmax(1)).sum())
    print(f"top-1 agrees on {agreed} of {len(paths)}; logits differ by {(ours - theirs).norm() / theirs.norm():.1e}")
    print(f"c2net's logits from the file that PyTorch saved are {'the same' if unchanged else 'DIFFERENT'}")
    sys.exit(0 if unchanged and agreed >= 0.99 * len(paths) else 1)


if __name__ == "__main__":
    main()
