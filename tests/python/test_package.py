"""The package on the CPU. tests/all/python.rs runs it, in a folder that holds the models."""

import hashlib
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile

import c2net

FRAME = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
DEEP = np.random.default_rng(1).integers(1, 3000, (70, 90, 3), np.uint16)
BOXES = [[60, 40, 50, 50], [3.4, 5, 40, 21], [0, 0, 9, 70]]


@pytest.fixture(scope="module", params=["model", "with-margin"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return c2net.Model(name, device="cpu", precision="f32", max_batch=2)


def program(*arguments):
    return subprocess.run([sys.executable, "-m", "c2net", *arguments], capture_output=True, text=True)


def test_frames_scenes_and_the_command_agree(model, name):
    Path("boxes.csv").write_text("x,y,width,height\n" + "\n".join(",".join(map(str, box)) for box in BOXES))
    for frame in FRAME, DEEP, DEEP[..., 0]:
        tifffile.imwrite("scene.tif", frame, photometric="rgb" if frame.ndim == 3 else "minisblack")
        options = "--boxes boxes.csv --format jsonl --logits --embeddings --device cpu --precision f32"
        lines = [
            json.loads(line) for line in program("predict", name, "scene.tif", *options.split()).stdout.splitlines()
        ]
        for answers in model.classify(frame, BOXES), model.classify_scene("scene.tif", BOXES):
            assert [answer.label for answer in answers] == [line["label"] for line in lines]
            assert np.array_equal(answers.logits, np.float32([line["logits"] for line in lines]))
            assert np.array_equal(answers.embeddings, np.float32([line["embedding"] for line in lines]))
            assert answers[-1].probability == answers.probabilities[2].max() == np.float32(lines[2]["probability"])
        assert np.array_equal(model.classify_files([Path("scene.tif")]).logits, model.classify(frame).logits)


def test_any_strides_give_the_same_answers(model):
    for frame in FRAME, DEEP:
        four = np.dstack([frame, frame[..., :1]])
        views = [
            (np.pad(frame, ((3, 2), (5, 1), (0, 0)))[3:-2, 5:-1], None),
            (frame[..., ::-1].copy(), "bgr"),
            (frame[..., ::-1].copy()[..., ::-1], None),
            (frame[::-1, ::-1].copy()[::-1, ::-1], None),
            (frame.transpose(2, 0, 1).copy().transpose(1, 2, 0), None),
            (frame.repeat(2, axis=1)[:, ::2], None),
            (frame.astype(frame.dtype.newbyteorder()), None),
            (four, "rgb"),
            (four[..., :3], None),
            (four[..., [3, 2, 1, 0, 0]], (3, 2, 1)),
            (memoryview(frame), None),
        ]
        expected = model.classify(frame, np.array(BOXES)).logits
        for view, channels in views:
            assert np.array_equal(model.classify(view, BOXES, channels=channels).logits, expected)
    assert not np.array_equal(model.classify(FRAME, BOXES, channels="bgr").logits, model.classify(FRAME, BOXES).logits)


def test_no_frame_is_copied(model):
    # As an array of its own it would take 12 GB.
    huge = np.broadcast_to(FRAME[0, 0], (50_000, 80_000, 3))
    tracemalloc.start()
    answers = model.classify(huge, [[79_000, 49_000, 30, 20]])
    assert tracemalloc.get_traced_memory()[1] < 100_000
    tracemalloc.stop()
    assert np.array_equal(answers.logits, model.classify(huge[:90, :90].copy(), [[30, 30, 30, 20]]).logits)


def test_any_number_of_boxes_works(model):
    assert model.classify(FRAME, []).logits.shape == (0, 3) and len(model.classify_files([])) == 0
    assert np.array_equal(model.classify(FRAME, BOXES * 9).logits, np.tile(model.classify(FRAME, BOXES).logits, (9, 1)))


def test_errors_are_exceptions_unless_they_are_kept(model):
    for kind, phrase, call in [
        (c2net.Error, "box 1: the box is wholly outside", lambda: model.classify(FRAME, [BOXES[0], [99, 0, 9, 9]])),
        (c2net.Error, "gone.png", lambda: model.classify_files(["gone.png"])),
        (c2net.Error, "gone.tif", lambda: model.classify_scene("gone.tif", BOXES, errors="keep")),
        (c2net.Error, "gone", lambda: c2net.Model("gone")),
        (TypeError, "float32", lambda: model.classify(FRAME.astype("f4"))),
        (ValueError, "channels last", lambda: model.classify(FRAME.transpose(2, 0, 1))),
        (ValueError, "channels last", lambda: model.classify(np.dstack([DEEP, DEEP[..., :1]]))),
        (ValueError, "N×4", lambda: model.classify(FRAME, [[1, 2, 3]])),
        (ValueError, "no pixels", lambda: model.classify(FRAME[:0], BOXES)),
        (ValueError, "precision", lambda: c2net.Model("model", precision="fast")),
        (IndexError, "3 answers", lambda: model.classify(FRAME, BOXES)[3]),
    ]:
        with pytest.raises(kind, match=phrase):
            call()
    tifffile.imwrite("scene.tif", FRAME)
    boxes = [[0, 99, 9, 9], BOXES[1]]
    for answers in model.classify(FRAME, boxes, errors="keep"), model.classify_scene("scene.tif", boxes, errors="keep"):
        assert answers[0].label is None and "outside" in answers[0].error and np.isnan(answers.logits[0]).all()
        assert answers[1].error is None and answers[1].label in model.labels


def test_it_pickles_by_its_path_and_refuses_another_file_there(name):
    shutil.copy(name, "copy")
    model = c2net.Model("copy", device="cpu")
    assert model.hash == hashlib.sha256(Path(name).read_bytes()).hexdigest()
    assert model.hash == json.loads(program("info", name, "--json").stdout)["hash"]
    pickled = pickle.dumps(model)
    assert len(pickled) < 1000
    assert np.array_equal(pickle.loads(pickled).classify(FRAME).logits, model.classify(FRAME).logits)
    shutil.copy("model" if name != "model" else "with-margin", "copy")
    with pytest.raises(c2net.Error, match="replaced"):
        pickle.loads(pickled)


def test_threads_share_a_model_and_run_during_a_call(model):
    expected = model.classify(FRAME, BOXES).logits
    with ThreadPoolExecutor(3) as threads:
        assert all(
            np.array_equal(found.logits, expected) for found in threads.map(model.classify, [FRAME] * 9, [BOXES] * 9)
        )
    # With so long a turn, this thread runs again before the other has ended only if the call lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    events, boxes = [], np.array(BOXES * 200, float)
    caller = threading.Thread(
        target=lambda: (events.append("start"), model.classify(FRAME, boxes), events.append("end"))
    )
    caller.start()
    while not events:
        time.sleep(0.001)
    events.append("meanwhile")
    caller.join()
    sys.setswitchinterval(interval)
    assert events == ["start", "meanwhile", "end"]


def test_a_forked_process_can_use_the_model(model):
    tifffile.imwrite("scene.tif", FRAME)
    expected = model.classify_files(["scene.tif"]).logits

    def child():
        sys.exit(int(not np.array_equal(model.classify_files(["scene.tif"]).logits, expected)))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_the_example_and_the_programs_run():
    FRAME.tofile("frame.rgb")
    example = [sys.executable, Path(os.environ["EXAMPLES"]) / "station.py", "model", "frame.rgb", "90", "70"]
    lines = subprocess.check_output([*example, "0,0,9,70", "99,0,9,9"], text=True).splitlines()
    answer = c2net.Model("model").classify(FRAME, BOXES[2:])[0]
    assert lines[0].startswith(f"{answer.label} {answer.probability:.4f}") and lines[1].startswith("error: the box")
    assert [program("info", "gone").returncode, program("nonsense").returncode] == [1, 2]
    bench = [sys.executable, "-c", "import sys, c2net._programs as p; sys.exit(p.bench())"]
    checked = subprocess.run([*bench, "check", "--groups", "tiny", "--device", "cpu"], capture_output=True, text=True)
    assert checked.returncode == 0 and " 0 failed" in checked.stdout + checked.stderr, checked.stderr
