"""Classifies boxes of a raw RGB frame: station.py MODEL FRAME.rgb WIDTH HEIGHT X,Y,W,H..."""

import sys

import numpy as np

import c2net


def main(model_path: str, frame_path: str, width: str, height: str, *box_texts: str) -> None:
    boxes = [[float(number) for number in text.split(",")] for text in box_texts]

    # Once, at start-up. Any number of threads may share it.
    model = c2net.Model(model_path, max_batch=max(1, len(boxes)))

    # For every frame.
    frame = np.fromfile(frame_path, np.uint8).reshape(int(height), int(width), 3)
    for answer in model.classify(frame, boxes, errors="keep"):
        if answer.error:
            print("error:", answer.error)
        else:
            print(f"{answer.label} {answer.probability:.4f} {answer.novelty:.4f}")


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
