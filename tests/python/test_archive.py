"""examples/archive.py, on a cluster of two processes on this machine."""

import os
import signal
from pathlib import Path

import numpy as np
import tifffile
from archive import classify_archive
from distributed import Client

import c2net

SCENES, BOXES = 24, [[3 * index, index, 30, 20] for index in range(30)]


def test_every_box_is_answered_once_though_a_worker_is_killed():
    model = c2net.Model("model", threads=1)
    rows, expected = ["path,x,y,width,height"], []
    for scene in range(SCENES):
        frame = np.random.default_rng(scene).integers(0, 256, (60, 130, 3), np.uint8)
        tifffile.imwrite(f"{scene}.tif", frame)
        rows += [f"{scene}.tif," + ",".join(map(str, box)) for box in BOXES]
        expected += [answer.probability for answer in model.classify(frame, BOXES)]
    Path("boxes.csv").write_text("\n".join([*rows, "gone.tif,1,1,9,9"]))

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        victim = min(client.run(os.getpid).values())
        answers, unfinished = [], 0
        for row in classify_archive(client, Path("model"), Path("boxes.csv"), threads=1):
            answers.append(row)
            if len(answers) == 2 * len(BOXES):
                unfinished = sum(map(len, client.processing().values()))
                os.kill(victim, signal.SIGKILL)
        assert unfinished > 0 and victim not in client.run(os.getpid).values()

    answers.sort(key=lambda row: row["line"])
    assert [row["line"] for row in answers] == list(range(2, len(rows) + 2))
    assert [row["probability"] for row in answers[:-1]] == expected and "gone.tif" in answers[-1]["error"]
