"""Times every way into c2net on a small and a large input, and gives the share of each that is not the network.

    python benches/ways_in/measure.py shares MODEL DATA SCENE
    python benches/ways_in/measure.py decode DATA

DATA is a folder of class folders, and SCENE an image of at least 1,000 pixels on a side. `decode` needs Pillow, and
compares decoding and the letterbox with it on one core. Both build what they run, and print JSON.
"""

from __future__ import annotations

import argparse
import json
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "target/release"
SIZE = 224
SMALL, LARGE = 1, 48


@dataclass
class Way:
    name: str
    count: int
    seconds: Callable[[], float]


def output(*command: object, given: str = "") -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, input=given, capture_output=True, text=True, check=True, cwd=ROOT).stdout


def process_seconds(*command: object, given: str = "") -> Callable[[], float]:
    def measure() -> float:
        started = time.perf_counter()
        output(*command, given=given)
        return time.perf_counter() - started

    return measure


def printed_seconds(*command: object) -> Callable[[], float]:
    return lambda: float(output(*command))


def build_rust_timer() -> str:
    messages = output(
        "cargo", "build", "--release", "--bins", "--lib", "--bench", "ways_in", "--message-format", "json"
    )
    artifacts = [json.loads(line) for line in messages.splitlines()]
    return str(next(built["executable"] for built in artifacts if built.get("target", {}).get("name") == "ways_in"))


def build_c_timer(folder: Path) -> Path:
    source = Path(__file__).with_name("library.c")
    # The loader looks for the library by its soname.
    (folder / "libc2net.so.1").symlink_to(BUILT / "libc2net.so")
    output("cc", "-O2", source, "-Iinclude", f"-L{BUILT}", f"-Wl,-rpath,{folder}", "-lc2net", "-o", folder / "timer")
    return folder / "timer"


def copy_some(files: Sequence[Path], count: int, folder: Path) -> list[Path]:
    """Copies files from all over the list, each into a folder named as its own."""
    copies = []
    for file in random.Random(0).sample(list(files), count):
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        copies.append(Path(shutil.copy(file, folder / file.parent.name)))
    return copies


def ways(args: argparse.Namespace, files: Sequence[Path], folder: Path) -> Iterator[Way]:
    timers = {"Rust": build_rust_timer(), "C": build_c_timer(folder)}
    predict = [BUILT / "c2net", "predict", args.model]
    for count in (SMALL, LARGE):
        data = folder / f"data{count}"
        chips = copy_some(files, count, data)
        boxes = folder / f"boxes{count}.csv"
        rows = [f"{7 * row % 690},{53 * row % 810},310,190" for row in range(count)]
        boxes.write_text("\n".join(["x,y,width,height", *rows]))
        yield Way("predict FILES", count, process_seconds(*predict, *chips))
        yield Way("predict FOLDER", count, process_seconds(*predict, data))
        yield Way("predict -", count, process_seconds(*predict, "-", given="\n".join(map(str, chips))))
        yield Way("predict --boxes", count, process_seconds(*predict, args.scene, "--boxes", boxes))
        yield Way("eval", count, process_seconds(BUILT / "c2net", "eval", args.model, data))
        frame = [1280, 720, count, 150, 90] if count == SMALL else [3840, 2160, count, 900, 500]
        for language, timer in timers.items():
            yield Way(f"{language}, frame", count, printed_seconds(timer, "frame", args.model, *frame))
            yield Way(f"{language}, encoded", count, printed_seconds(timer, "encoded", args.model, *chips))


def network_seconds(model: Path, count: int) -> float:
    batch = min(count, 16)
    options = ["--batch", batch, "--no-transfers", "--warmup", 0, "--duration", 0.3, "--format", "json"]
    rows = json.loads(output(BUILT / "c2net-bench", "run", model, *options))
    return float(rows[0]["latency_ms"]["p50"]) / 1e3 * count / batch


def shares(args: argparse.Namespace, files: Sequence[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for way in ways(args, files, Path(folder)):
            # The network is timed beside each way, since a shared machine's speed drifts.
            rounds = [(way.seconds(), network_seconds(args.model, way.count)) for _ in range(args.rounds)]
            seconds = statistics.median(whole for whole, _ in rounds)
            share = statistics.median(1 - network / whole for whole, network in rounds)
            row = {"way": way.name, "images": way.count, "ms": round(1e3 * seconds, 1), "not_network": round(share, 3)}
            print(json.dumps(row), flush=True)


def pillow_seconds(files: Sequence[Path]) -> float:
    from PIL import Image

    started = time.perf_counter()
    for path in files:
        picture = Image.open(path).convert("RGB")
        width, height = (max(1, round(side * SIZE / max(picture.size))) for side in picture.size)
        scaled = picture.resize((width, height), Image.Resampling.BILINEAR)
        chip = Image.new("RGB", (SIZE, SIZE))
        chip.paste(scaled, ((SIZE - width) // 2, (SIZE - height) // 2))
        chip.tobytes()
    return time.perf_counter() - started


def decode(args: argparse.Namespace, files: Sequence[Path]) -> None:
    ours = printed_seconds(build_rust_timer(), "decode", *files)
    rounds = [(ours(), pillow_seconds(files)) for _ in range(args.rounds)]
    speedups = sorted(round(pillow / c2net, 2) for c2net, pillow in rounds)
    c2net_ms, pillow_ms = (round(1e3 * statistics.median(times) / len(files), 3) for times in zip(*rounds, strict=True))
    print(json.dumps({"files": len(files), "c2net_ms": c2net_ms, "pillow_ms": pillow_ms, "speedups": speedups}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for function, paths, rounds in [(shares, ["model", "data", "scene"], 3), (decode, ["data"], 7)]:
        command = commands.add_parser(function.__name__)
        for name in paths:
            command.add_argument(name, type=lambda text: Path(text).resolve())
        command.add_argument("--rounds", type=int, default=rounds)
        command.set_defaults(function=function)
    args = parser.parse_args()
    args.function(args, sorted(path for path in args.data.glob("*/*") if path.is_file()))


if __name__ == "__main__":
    main()
