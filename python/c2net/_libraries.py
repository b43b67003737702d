"""Lets the engine find the NVIDIA libraries that `pip install c2net[cuda]` brings."""

import os
import sys
from pathlib import Path

VARIABLE = "C2NET_CUDA_LIBS"


def name_nvidia_wheels() -> None:
    """Adds this interpreter's wheels after the folders that the user named. Nothing is loaded until a GPU needs it."""
    named = [folder for folder in os.environ.get(VARIABLE, "").split(os.pathsep) if folder]
    # A relative entry is the working folder, whose files are not to be trusted as libraries.
    packages = [Path(__file__).parents[1], *(Path(entry) for entry in sys.path if entry.endswith("-packages"))]
    wheels = [str(folder / "nvidia") for folder in packages if folder.is_absolute() and (folder / "nvidia").is_dir()]
    if wheels:
        os.environ[VARIABLE] = os.pathsep.join(dict.fromkeys([*named, *wheels]))
