"""The peak memory that one training step adds."""

from collections.abc import Callable
from itertools import accumulate

import torch

from rnnbench.variants.versions import allocation_events


def added_peak(train: Callable[[], None], device: torch.device) -> int:
    """In bytes of tensors. The process's own peak would be mostly torch itself."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        train()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu":
        raise NotImplementedError(f"torch keeps no peak of allocations on {device.type}")
    return max(accumulate(allocation_events(train), initial=0))
