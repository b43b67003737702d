"""Times `predict --boxes` on 20,000 boxes over 100 scenes and on ten times as many, and prints a line of JSON for each.

    python benches/ways_in/scenes.py MODEL SCENE

Every scene is a link to SCENE, with a file of 200 YOLO boxes. The smaller the model, the less it hides.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

C2NET = Path(__file__).resolve().parents[2] / "target/release/c2net"
BOXES_IN_A_SCENE = 200


def write_scenes(scene: Path, count: int, folder: Path) -> None:
    draw = random.Random(0)
    for name in "images", "labels":
        (folder / name).mkdir()
    for number in range(count):
        (folder / f"images/{number}{scene.suffix}").symlink_to(scene.resolve())
        centres = [(draw.uniform(0.1, 0.9), draw.uniform(0.5, 0.9)) for _ in range(BOXES_IN_A_SCENE)]
        (folder / f"labels/{number}.txt").write_text("".join(f"0 {x} {y} 0.1 0.05\n" for x, y in centres))


def main(model: str, scene: str) -> None:
    for count in 100, 1000:
        with tempfile.TemporaryDirectory() as folder:
            write_scenes(Path(scene), count, Path(folder))
            started = time.perf_counter()
            process = subprocess.Popen([C2NET, "predict", model, folder, "--format", "jsonl"], stdout=subprocess.PIPE)
            answers = sum(b'"probability"' in line for line in process.stdout or [])
            peak = os.wait4(process.pid, 0)[2].ru_maxrss >> 10
            seconds = round(time.perf_counter() - started, 1)
            print(json.dumps({"scenes": count, "answers": answers, "seconds": seconds, "peak_mib": peak}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
