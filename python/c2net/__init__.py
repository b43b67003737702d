"""Classifies ships in overhead imagery, on CUDA and on the CPU.

model = c2net.Model("model.safetensors")
answers = model.classify(frame, boxes)
"""

from c2net._libraries import name_nvidia_wheels
from c2net._native import Answer, Answers, Error, Model, __version__

__all__ = ["Answer", "Answers", "Error", "Model", "__version__"]

name_nvidia_wheels()
