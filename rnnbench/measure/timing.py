"""One short round of wall-clock samples. A result is the minimum over many such rounds."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch

WARM_CALLS = 3  # TorchScript optimises on the third call
SAMPLES = 5
SAMPLE_SECONDS = 0.002
SLOW_SECONDS = 0.1  # a call this long averages over short disturbances by itself


def synchroniser(device: torch.device) -> Callable[[], None]:
    if device.type == "cuda":
        return lambda: torch.cuda.synchronize(device)
    return (lambda: None) if device.type == "cpu" else getattr(torch, device.type).synchronize


def sample(
    call: Callable[[], Any],
    wait: Callable[[], None],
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


def time_round(
    call: Callable[[], Any],
    wait: Callable[[], None],
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[list[float], int]:
    """The samples, and the number of calls in each."""
    warm = min(sample(call, wait, 1, clock) for _ in range(WARM_CALLS))
    number = math.ceil(SAMPLE_SECONDS / max(warm, 1e-7))
    count = 2 if warm > SLOW_SECONDS else SAMPLES
    return [float(f"{sample(call, wait, number, clock):.4g}") for _ in range(count)], number


def yardstick() -> float:
    """The time of a fixed piece of plain Python: how fast the machine itself is just now."""
    best = min(sample(lambda: sum(i * i for i in range(5000)), lambda: None) for _ in range(5))
    return float(f"{best:.4g}")
