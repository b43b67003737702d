"""Classifies boxes of a raw RGB frame through ctypes: station.py MODEL FRAME.rgb WIDTH HEIGHT X,Y,W,H...

The folder of libc2net.so.1 must be in LD_LIBRARY_PATH. The structures follow c2net.h.
"""

from __future__ import annotations

import ctypes as c
import os
import sys
from pathlib import Path

ABI_VERSION, RGB8 = 1, 2


class Box(c.Structure):
    _fields_ = [(name, c.c_double) for name in ("x", "y", "width", "height")]


class Answer(c.Structure):
    _fields_ = [
        ("status", c.c_uint32),
        ("class_index", c.c_int32),
        ("probability", c.c_float),
        ("novelty", c.c_float),
        ("is_novel", c.c_bool),
    ]


# Each of these may stop early: it carries its size, and the fields that it leaves out take their defaults.
class SessionOptions(c.Structure):
    _fields_ = [("size", c.c_size_t), ("max_batch", c.c_size_t)]


class Frame(c.Structure):
    _fields_ = [
        ("size", c.c_size_t),
        ("pixels", c.c_char_p),
        ("width", c.c_size_t),
        ("height", c.c_size_t),
        ("stride", c.c_size_t),
        ("format", c.c_uint32),
        ("on_device", c.c_uint32),
    ]


class Results(c.Structure):
    _fields_ = [("size", c.c_size_t), ("capacity", c.c_size_t), ("answers", c.POINTER(Answer))]


def main(model_path: str, frame_path: str, width: str, height: str, *box_texts: str) -> None:
    library = c.CDLL(f"libc2net.so.{ABI_VERSION}")
    for function in (library.c2net_last_error, library.c2net_model_label, library.c2net_session_cause):
        function.restype = c.c_char_p

    def check(status: int) -> None:
        if status:
            sys.exit(library.c2net_last_error().decode())

    pixels, count = Path(frame_path).read_bytes(), len(box_texts)
    if len(pixels) < 3 * int(width) * int(height):
        sys.exit(f"{frame_path} does not hold such a frame")
    boxes, answers = (Box * count)(*(Box(*map(float, text.split(","))) for text in box_texts)), (Answer * count)()
    model, session = c.c_void_p(), c.c_void_p()
    try:
        # Once, at start-up. Each thread would have a session of its own on the same model.
        check(library.c2net_model_open(os.fsencode(model_path), None, c.byref(model)))
        options = SessionOptions(c.sizeof(SessionOptions), count)
        check(library.c2net_session_new(model, c.byref(options), c.byref(session)))

        # For every frame.
        frame = Frame(c.sizeof(Frame), pixels, int(width), int(height), 0, RGB8)
        results = Results(c.sizeof(Results), count, answers)
        check(library.c2net_classify(session, c.byref(frame), boxes, c.c_size_t(count), c.byref(results)))
        for index, answer in enumerate(answers):
            if answer.status:
                print("error:", library.c2net_session_cause(session, c.c_size_t(index)).decode())
            else:
                label = library.c2net_model_label(model, answer.class_index).decode()
                print(f"{label} {answer.probability:.4f} {answer.novelty:.4f}")
    finally:
        library.c2net_session_release(session)
        library.c2net_model_release(model)


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
