"""Which devices are here, and a description of the software and hardware behind a result."""

import platform
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rnnbench.errors import UsageError, one_line
from rnnbench.hardware import core_count, cpu_model
from rnnbench.store.entries import Environment
from rnnbench.variants import versions
from rnnbench.variants.switches import has_tf32

_KERNELS = {
    "MkldnnRnn": "oneDNN",
    "CudnnRnn": "cuDNN",
    "MiopenRnn": "MIOpen",
    "CompiledFunction": "inductor",
}


def parse_device(device: object) -> torch.device:
    try:
        return torch.device(device)  # type: ignore[call-overload]
    except (RuntimeError, TypeError):
        raise UsageError(
            f"unknown device {device!r}; use a torch device such as cpu, cuda, cuda:1 or mps"
        ) from None


class DeviceError(Exception):
    """The device is here, and does not work."""


def absence(device: torch.device) -> str:
    """Why the device is not here, or "" where it is. One that is here and fails raises."""
    if device.type == "cuda" and (reason := _cuda_absence(device)):
        return reason
    try:
        torch.empty(1, device=device)
    except Exception as error:  # each backend fails in its own way
        backend = getattr(torch, device.type, None)
        if device.type == "cuda" or getattr(backend, "is_available", bool)():
            raise DeviceError(f"{device} is present, and fails with {one_line(error)}") from error
        return f"the device {device} is not present ({one_line(error)})"
    return ""


def _cuda_absence(device: torch.device) -> str:
    """With a driver that is too old, torch counts a GPU and yet calls CUDA unavailable."""
    count = torch.cuda.device_count() or int(torch.cuda.is_available())
    if (device.index or 0) < count:
        return ""
    if count:
        return f"{device} is not present: the last GPU here is cuda:{count - 1}"
    built = torch.version.cuda or getattr(torch.version, "hip", None)
    return "no CUDA GPU is present" if built else f"torch {torch.__version__} has no CUDA support"


def nodes(outputs: Iterable[torch.Tensor]) -> Iterator[Any]:
    """The operations in the graph behind `outputs`, nearest first."""
    pending: deque[Any] = deque(tensor.grad_fn for tensor in outputs)
    seen = {None}
    while pending:
        if (node := pending.popleft()) not in seen:
            seen.add(node)
            yield node
            pending += [parent for parent, _ in node.next_functions]


def kernel_of(outputs: Iterable[torch.Tensor]) -> str:
    """The library that computed the recurrence, from the graph that it left."""
    for node in islice(nodes(outputs), 200):  # it is near, however long the sequence
        for prefix, kernel in _KERNELS.items():
            if node.name().startswith(prefix):
                return kernel
    return "native"


def tf32_allowed(device: torch.device, outputs: Iterable[torch.Tensor]) -> bool:
    """Whether torch's flags let anything behind `outputs` use TF32. cuDNN's are on by default."""
    if not has_tf32(device):
        return False
    flags = versions.tf32_flags()
    kinds = {"CudnnRnn": flags["cudnn_rnn_tf32"], "Convolution": flags["cudnn_conv_tf32"]}
    allowed = tuple(kind for kind, on in kinds.items() if on and torch.backends.cudnn.enabled)
    return flags["matmul_tf32"] or any(node.name().startswith(allowed) for node in nodes(outputs))


@cache
def _onednn_version() -> str | None:
    """From its header: `torch.__config__.show()` starts CUDA, after which no fork can use it."""
    headers = Path(torch.__file__).parent / "include"
    text = "".join(path.read_text() for path in headers.glob("oneapi/dnnl/dnnl_version.h"))
    return ".".join(re.findall(r"DNNL_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", text)) or None


def describe_environment(device: torch.device) -> Environment:
    """It starts CUDA only for a CUDA device."""
    on_gpu = False
    with suppress(DeviceError):  # which the verdict reports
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
