"""Variants that flip one of torch's switches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from rnnbench import versions
from rnnbench.cases.case import Case
from rnnbench.variants import modules
from rnnbench.variants.variant import Forward, Weights


@contextmanager
def _set(settings: list[tuple[Any, str, Any]]) -> Iterator[None]:
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in settings]
    try:
        for owner, name, value in settings:
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, value in before:
            setattr(owner, name, value)


def native_kernels(device: torch.device) -> Any:
    return _set(
        [(torch.backends.mkldnn, "enabled", False), (torch.backends.cudnn, "enabled", False)]
    )


def without_cudnn() -> Any:
    return _set([(torch.backends.cudnn, "enabled", False)])


def force_tf32(device: torch.device, on: bool) -> Any:
    if device.type != "cuda":
        raise NotImplementedError(f"TF32 is a switch of CUDA, and the device is {device}")
    if on and not has_tf32(device):
        raise NotImplementedError("TF32 needs a GPU of compute capability 8.0 or more")
    return versions.tf32_forced(on)


def has_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def autocast_dtype(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    if dtype == torch.float64:
        raise NotImplementedError("autocast leaves float64 alone")
    if dtype != torch.float32:
        return dtype
    return torch.bfloat16 if device.type == "cpu" else torch.float16


def _autocast(run: Forward, weights: Weights, rehearse: bool = False) -> Forward:
    weight = weights["weight_ih_l0"]
    narrow = autocast_dtype(weight.device, weight.dtype)

    def forward(x: Any, state: Any) -> Any:
        with torch.autocast(weight.device.type, narrow):
            if rehearse:
                with torch.no_grad():
                    run(x, state)
            return run(x, state)

    return forward


def autocast(case: Case, weights: Weights) -> Forward:
    return _autocast(modules.fused(case, weights), weights)


def autocast_cells(case: Case, weights: Weights) -> Forward:
    return _autocast(modules.cells(case, weights), weights)


def autocast_rehearsed(case: Case, weights: Weights) -> Forward:
    """The cell loop, run without gradients first in the same block, as when sampling targets."""
    return _autocast(modules.cells(case, weights), weights, rehearse=True)
