"""The `c2net` and `c2net-bench` programs, which run inside the native module."""

import signal
import sys

from c2net import _native


def main() -> int:
    # Python's own handler would wait for the program to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_c2net(["c2net", *sys.argv[1:]])


def bench() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_bench(["c2net-bench", *sys.argv[1:]], sys.executable)
