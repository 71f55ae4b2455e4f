"""Which devices are here, and a description of the software and hardware behind a result."""

import platform
import re
from functools import cache
from typing import Any

import numpy as np
import torch

from rnnbench.errors import UsageError
from rnnbench.hardware import core_count, cpu_model
from rnnbench.variants import versions
from rnnbench.variants.switches import has_tf32


def parse_device(device: object) -> torch.device:
    try:
        return torch.device(device)  # type: ignore[call-overload]
    except (RuntimeError, TypeError):
        raise UsageError(
            f"unknown device {device!r}; use a torch device such as cpu, cuda, cuda:1 or mps"
        ) from None


def absence(device: torch.device) -> str:
    """Why the device can't be used, or "" where it can."""
    if device.type == "cuda" and not torch.cuda.is_available():
        built = torch.version.cuda or getattr(torch.version, "hip", None)
        return (
            "no CUDA GPU is present" if built else f"torch {torch.__version__} has no CUDA support"
        )
    try:
        torch.empty(1, device=device)
    except Exception:  # each backend fails in its own way
        return f"the device {device} is not present"
    return ""


def tf32_allowed(device: torch.device, kernel: str) -> bool:
    flag = "cudnn_rnn_tf32" if kernel == "cuDNN" else "matmul_tf32"
    return has_tf32(device) and versions.tf32_flags()[flag]


@cache
def _onednn_version() -> str | None:
    found = re.search(r"(?:MKL-DNN|oneDNN) v([\d.]+)", torch.__config__.show())
    return found[1] if found else None


def describe_environment(device: torch.device) -> dict[str, Any]:
    """It starts CUDA only for a CUDA device."""
    on_gpu = device.type == "cuda" and not absence(device)
    return {
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version() if on_gpu else None,
        "onednn": _onednn_version(),
        "numpy": np.__version__,
        "python": platform.python_version(),
        "cpu": cpu_model(),
        "cores": core_count(),
        "gpu": torch.cuda.get_device_name(device) if on_gpu else None,
        "threads": torch.get_num_threads(),
        "onednn_enabled": bool(torch.backends.mkldnn.enabled),
        "cudnn_enabled": bool(torch.backends.cudnn.enabled),
        **versions.tf32_flags(),
    }
