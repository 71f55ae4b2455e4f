"""Which devices are here, and a description of the software and hardware behind a result."""

import platform
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from rnnbench import versions
from rnnbench.errors import UsageError, one_line
from rnnbench.hardware import core_count, cpu_model
from rnnbench.judge.subjects.protocol import COMPILER
from rnnbench.store.entries import Environment
from rnnbench.variants.switches import has_tf32

_KERNELS = {
    "MkldnnRnn": "oneDNN",
    "CudnnRnn": "cuDNN",
    "MiopenRnn": "MIOpen",
    "CompiledFunction": COMPILER,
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


class Node(Protocol):
    """An operation in autograd's graph. Older versions of torch have no public class for it."""

    @property
    def next_functions(self) -> Sequence[tuple["Node | None", int]]: ...

    def name(self) -> str: ...


def nodes(outputs: Iterable[torch.Tensor]) -> Iterator[Node]:
    """The operations in the graph behind `outputs`, nearest first."""
    pending: deque[Node | None] = deque(tensor.grad_fn for tensor in outputs)
    seen = set()
    while pending:
        if (node := pending.popleft()) is not None and node not in seen:
            seen.add(node)
            yield node
            pending += [parent for parent, _ in node.next_functions]


def kernel_of(graph: Sequence[Node]) -> str:
    """The library that computed the recurrence, from the graph that it left."""
    for node in graph[:200]:  # it is near, however long the sequence
        if (name := node.name()).startswith(tuple(_KERNELS)):
            return next(kernel for start, kernel in _KERNELS.items() if name.startswith(start))
    return "native"


def tf32_allowed(device: torch.device) -> bool:
    """Whether one of torch's flags lets this device use TF32. cuDNN's are on by default."""
    return has_tf32(device) and any(versions.tf32_flags().values())


def cudnn_allowed(device: torch.device) -> bool:
    return device.type == "cuda" and bool(torch.backends.cudnn.enabled)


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
