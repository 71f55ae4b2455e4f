"""One short round of wall-clock samples. A result is the minimum over many such rounds."""

import ctypes
import math
import mmap
import os
import platform
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rnnbench.hardware import thread_count
from rnnbench.measure.plan import QUIET, SLOW_SECONDS

WARM_CALLS = 3  # TorchScript optimises on the third call
# Python specialises its bytecode later than that, and a forked process first copies its pages.
MOST_WARM_CALLS, WARM_SECONDS = 12, 0.03
SAMPLES = 6
PATIENCE = 120  # paces, about 40 ms: how long a round waits for the machine to be at its best
SAMPLE_SECONDS = 0.001
_VERY_SLOW = 2.0  # seconds. A warm call this long gains little from a third.
_CACHE_BYTES = 2**28  # more than any GPU's L2 cache holds
_MALLOC_OPTIONS = {-1: 2**31 - 1, -3: 2**25}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, at their most
_NO_MAPPING = {-4: 0}  # M_MMAP_MAX
_SCHEDULER = Path("/proc/thread-self/schedstat")

Wait = Callable[[], None]  # returns once the device is idle

_best_pace = memoryview(mmap.mmap(-1, 8)).cast("d")  # shared by all forks of one server


def synchroniser(device: torch.device) -> Wait:
    if device.type == "cuda":
        return lambda: torch.cuda.synchronize(device)
    return (lambda: None) if device.type == "cpu" else getattr(torch, device.type).synchronize


def sample(
    call: Callable[[], Any],
    wait: Wait,
    number: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Seconds per call, from an idle device to an idle device."""
    wait()
    start = clock()
    for _ in range(number):
        call()
    wait()
    return (clock() - start) / number


def keep_to_one_core() -> None:
    """Two processes that take turns on one core meet the same neighbours."""
    if thread_count() == 1 and hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def keep_freed_memory(of_any_size: bool = False) -> None:
    """Whether glibc hands a step's memory back to the system depends on where its blocks happen to
    lie. Where it does, each step faults it in anew, which can double its time in one process and
    not in the next.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (_MALLOC_OPTIONS | (_NO_MAPPING if of_any_size else {})).items():
            ctypes.CDLL(None).mallopt(option, value)


def sample_in_turn(call: Callable[[], Any], device: torch.device, number: int) -> float:
    """A `sample`, less the time for which other processes held the core, where Linux tells it.

    That is never less than the process's own CPU time, so its other threads' work still counts.
    """
    if device.type != "cpu" or thread_count() > 1 or not _SCHEDULER.exists():
        return sample(call, synchroniser(device), number)
    queued, busy, start = _seconds_queued(), time.process_time(), time.perf_counter()
    for _ in range(number):
        call()
    whole = time.perf_counter() - start
    busy, queued = time.process_time() - busy, _seconds_queued() - queued
    return min(whole, max(whole - queued, busy)) / number


def _seconds_queued() -> float:
    return int(_SCHEDULER.read_bytes().split()[1]) / 1e9


def device_time(call: Callable[[], Any], device: torch.device, samples: int) -> float:
    """The median seconds between a GPU's own events around a call, each after its cache is cleared.

    While the GPU clears it, the host gets ahead, so the first launches cost nothing.
    """
    spans = []
    with torch.cuda.device(device):
        filler = torch.empty(_CACHE_BYTES, dtype=torch.uint8, device=device)
        for _ in range(samples):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            filler.zero_()
            start.record()
            call()
            end.record()
            torch.cuda.synchronize(device)
            spans.append(start.elapsed_time(end) / 1e3)
    return float(f"{statistics.median(spans):.4g}")


def machine_pace(clock: Callable[[], float]) -> float:
    """The time of a fixed piece of plain Python: how fast the machine itself is just now."""
    return min(
        sample(lambda: sum(i * i for i in range(2000)), lambda: None, 1, clock) for _ in range(2)
    )


def _wait_for_quiet(clock: Callable[[], float]) -> None:
    for _ in range(PATIENCE):
        pace = machine_pace(clock)
        _best_pace[0] = min(_best_pace[0] or pace, pace)
        if pace <= QUIET * _best_pace[0]:
            return


def warm_up(
    call: Callable[[], Any], wait: Wait, clock: Callable[[], float] = time.perf_counter
) -> int:
    """Returns how many calls make a sample."""
    warm: list[float] = []
    while len(warm) < WARM_CALLS or (len(warm) < MOST_WARM_CALLS and sum(warm) < WARM_SECONDS):
        warm.append(sample(call, wait, 1, clock))
        if warm[1:] and warm[-1] > _VERY_SLOW:
            break
    return math.ceil(SAMPLE_SECONDS / max(min(warm), 1e-7))


@dataclass(frozen=True)
class Round:
    samples: list[float]
    number: int  # of calls in each sample
    pace: float  # the slower of the two beside the best sample


def time_round(
    call: Callable[[], Any],
    wait: Wait,
    clock: Callable[[], float] = time.perf_counter,
) -> Round:
    number = warm_up(call, wait, clock)
    _wait_for_quiet(clock)
    samples: list[float] = []
    paces = [machine_pace(clock)]
    while len(samples) < (2 if samples and min(samples) > SLOW_SECONDS else SAMPLES):
        samples.append(float(f"{sample(call, wait, number, clock):.4g}"))
        paces.append(machine_pace(clock))
    best = samples.index(min(samples))
    return Round(samples, number, float(f"{max(paces[best : best + 2]):.4g}"))
