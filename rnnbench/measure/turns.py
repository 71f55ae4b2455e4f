"""One side of the gate: it times a step whenever the process that drives both sides says so."""

import gc
import os
import socket
from contextlib import suppress

from rnnbench.cases.series import ROUND_METRICS
from rnnbench.hardware import thread_count
from rnnbench.measure import timing
from rnnbench.measure.passes import Passes


def take_turns(passes: Passes, wait: timing.Wait, address: str) -> None:
    """Answer each line, which names a metric, with one sample, until the other end closes."""
    if thread_count() == 1 and hasattr(os, "sched_setaffinity"):
        with suppress(OSError):  # both sides on one core meet the same neighbours
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    gc.disable()
    calls, numbers = dict(zip(ROUND_METRICS, (passes.train, passes.infer))), {}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        for line in connection.makefile():
            metric = line.strip()
            if metric not in numbers:
                numbers[metric] = timing.warm_up(calls[metric], wait)
            connection.sendall(f"{timing.sample(calls[metric], wait, numbers[metric])}\n".encode())
            gc.collect(0)
