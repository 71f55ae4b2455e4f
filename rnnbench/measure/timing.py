"""One short round of wall-clock samples. A result is the minimum over many such rounds."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

WARM_CALLS = 3  # TorchScript optimises on the third call
# Python specialises its bytecode later than that, and a forked process first copies its pages.
MOST_WARM_CALLS, WARM_SECONDS = 12, 0.03
SAMPLES = 6
SAMPLE_SECONDS = 0.001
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


def yardstick() -> None:
    """A fixed piece of plain Python. Its time says how fast the machine itself is just now."""
    sum(i * i for i in range(2000))


@dataclass(frozen=True)
class Round:
    samples: list[float]
    number: int  # of calls in each sample
    yardstick: float  # its best time between the samples


def time_round(
    call: Callable[[], Any],
    wait: Callable[[], None],
    clock: Callable[[], float] = time.perf_counter,
) -> Round:
    warm: list[float] = []
    while len(warm) < WARM_CALLS or (len(warm) < MOST_WARM_CALLS and sum(warm) < WARM_SECONDS):
        warm.append(sample(call, wait, 1, clock))
    number = math.ceil(SAMPLE_SECONDS / max(min(warm), 1e-7))
    samples, pace = [], []
    for _ in range(2 if min(warm) > SLOW_SECONDS else SAMPLES):
        samples.append(float(f"{sample(call, wait, number, clock):.4g}"))
        pace += [sample(yardstick, lambda: None, 1, clock) for _ in range(2)]
    return Round(samples, number, float(f"{min(pace):.4g}"))
