"""Times what the Python package adds to a call, and prints a line of JSON: python benches/ways_in/package.py MODEL

A box outside the frame reaches the library and runs no network, so such a call's whole time bounds the package's share.
"""

import json
import sys
import timeit

import numpy as np

import c2net

CALLS = 2000


def main(path: str) -> None:
    model = c2net.Model(path)
    frame = np.zeros((2160, 3840, 3), np.uint8)
    box = [5000, 0, 80, 40]

    def microseconds(boxes: np.ndarray | list[list[int]]) -> float:
        times = timeit.repeat(lambda: model.classify(frame, boxes, errors="keep"), number=CALLS, repeat=5)
        return round(1e6 * sorted(times)[2] / CALLS, 1)

    ways: dict[str, np.ndarray | list[list[int]]] = {"one": np.array([box], float), "eight in a list": [box] * 8}
    print(json.dumps({name: microseconds(boxes) for name, boxes in ways.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
