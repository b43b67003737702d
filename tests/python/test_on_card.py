"""Frames in the memory of the simulated card."""

import ctypes as c
import os
from types import SimpleNamespace

import numpy as np
import pytest

import c2net

FRAME = np.random.default_rng(0).integers(1, 3000, (40, 50, 3), np.uint16)
BOXES = [[3, 5, 30, 21]]


class Tensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("dimensions", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    ]


def upload(frame):
    driver, context, address = c.CDLL(os.environ["DRIVER"]), c.c_void_p(), c.c_uint64()
    card = c.c_int()
    assert driver.cuDeviceGet(c.byref(card), 0) == 0
    assert driver.cuDevicePrimaryCtxRetain(c.byref(context), card) == driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemAlloc_v2(c.byref(address), c.c_size_t(frame.nbytes)) == 0
    # The simulated card's memory is the host's own.
    c.memmove(address.value, frame.ctypes.data, frame.nbytes)
    assert driver.cuCtxPopCurrent_v2(None) == 0
    return address.value


def test_a_frame_on_the_card_gives_the_answers_of_one_on_the_host():
    model = c2net.Model("model", device="cuda", precision="f16", max_batch=1)
    address, view = upload(FRAME), FRAME[2:, 4:]
    offset, expected = view.ctypes.data - FRAME.ctypes.data, model.classify(view, BOXES).logits

    interface = {"shape": view.shape, "strides": view.strides, "typestr": "<u2", "data": (address + offset, False)}
    assert np.array_equal(model.classify(SimpleNamespace(__cuda_array_interface__=interface), BOXES).logits, expected)

    shape, strides = (c.c_int64 * 3)(*view.shape), (c.c_int64 * 3)(150, 3, 1)
    tensor = Tensor(address, (2, 0), 3, 1, 16, 1, shape, strides, offset)
    new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
    capsule = new_capsule(c.addressof(tensor), b"dltensor", None)
    frame = SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=lambda stream: capsule)
    assert np.array_equal(model.classify(frame, BOXES).logits, expected)

    for change, phrase in [({"strides": (2, 6, 300)}, "contiguous"), ({"data": (4096, False)}, "card can read")]:
        with pytest.raises((ValueError, c2net.Error), match=phrase):
            model.classify(SimpleNamespace(__cuda_array_interface__=interface | change), BOXES)
