"""One side of the gate: it times a step whenever the process that drives both sides says so."""

import gc
import os
import socket
from contextlib import ExitStack, suppress

from rnnbench.hardware import thread_count
from rnnbench.measure import timing
from rnnbench.measure.passes import Steps


def take_turns(steps: Steps, wait: timing.Wait, address: str) -> None:
    """Answer each line, which names a metric, with one sample, until the other end closes."""
    if thread_count() == 1 and hasattr(os, "sched_setaffinity"):
        with suppress(OSError):  # both sides on one core meet the same neighbours
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    gc.disable()
    current = ""
    with socket.socket(socket.AF_UNIX) as connection, ExitStack() as built:
        connection.connect(address)
        for line in connection.makefile():
            if line.strip() != current:
                built.close()
                current = line.strip()
                step = built.enter_context(steps(current == "train_time"))
                number = timing.warm_up(step, wait)
            connection.sendall(f"{timing.sample(step, wait, number)}\n".encode())
            gc.collect(0)
