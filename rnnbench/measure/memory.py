"""The peak memory that one training step adds, and the most that a measurement may take."""

import re
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import torch

from rnnbench.cases.arrays import limit_in_gb
from rnnbench.frameworks.foreign import NativeStep
from rnnbench.versions import allocation_events

_ROOM = 2e9  # for what is reserved and never touched, such as threads' stacks


def added_peak(train: Callable[[], object], device: torch.device) -> int:
    """In bytes of tensors. The process's own peak would be mostly torch itself."""
    if isinstance(train, NativeStep):
        return train.memory()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        train()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu":
        raise NotImplementedError(f"torch keeps no peak of allocations on {device.type}")
    return max(accumulate(allocation_events(train), initial=0))


@contextmanager
def limited(device: torch.device) -> Iterator[None]:
    """What a recurrence or a model needs can't be told from its sizes. So on Linux, an allocation
    past the limit fails, before the system ends this process or another. A GPU has its own limit.
    """
    status, before = Path("/proc/self/status"), resource.getrlimit(resource.RLIMIT_DATA)
    in_use = re.search(r"VmData:\s*(\d+)", status.read_text()) if status.exists() else None
    if in_use and device.type == "cpu" and before[0] == resource.RLIM_INFINITY:
        most = 1024 * int(in_use[1]) + 1e9 * limit_in_gb() + _ROOM
        resource.setrlimit(resource.RLIMIT_DATA, (int(min(most, 2**62)), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
