"""Everything that differs between the supported versions of torch, 1.13.1 and newer."""

import functools
import inspect
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any

import torch


def require(module: str, name: str) -> Any:
    """A part of torch. One that this version lacks makes a variant `unsupported`."""
    try:
        return functools.reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError):
        raise NotImplementedError(f"torch {torch.__version__} has no {module}.{name}") from None


def dynamo() -> Any:
    require("torch", "compile")
    return import_module("torch._dynamo")


def uncompiled() -> AbstractContextManager[Any]:
    """Inside, what was given to torch.compile runs as plain Python. That needs torch 2.6."""
    in_use = "torch._dynamo" in sys.modules and hasattr(getattr(torch, "compiler", 0), "set_stance")
    return torch.compiler.set_stance("force_eager") if in_use else nullcontext()


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The dtype to which autocast narrows on this device, where it is on."""
    if hasattr(torch, "get_autocast_dtype"):  # from 2.4
        on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
        return torch.get_autocast_dtype(device.type) if on else None
    if device.type == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def export(layer: Any, example: Any) -> Any:
    try:
        return torch.export.export(layer, example)
    except ValueError:  # 2.8's default tracer rejects a recurrent layer's own list of weights
        with dynamo().config.patch(allow_rnn=True):
            return torch.export.export(layer, example, strict=True)


def export_onnx(
    module: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    file: str,
    names: list[str],
    open_axes: dict[str, dict[int, str]],
) -> None:
    """By tracing, where torch still has that: the newer exporter can freeze an LSTM's length."""
    export = require("torch.onnx", "export")
    older = {"dynamo": False} if "dynamo" in inspect.signature(export).parameters else {}
    export(module, inputs, file, input_names=names, dynamic_axes=open_axes, **older)


def functional_call() -> Any:
    home = "torch.func" if hasattr(torch, "func") else "torch.nn.utils.stateless"  # before 2.0
    return require(home, "functional_call")


def flatten_weights(layer: Any) -> None:
    """Put a layer's weights in the one buffer that cuDNN wants, after they were replaced."""
    if hasattr(layer, "_flat_weight_refs"):  # from 2.0; stale ones are refreshed inside forward
        layer._flat_weight_refs = [weakref.ref(weight) for weight in layer._flat_weights]
    layer.flatten_parameters()


def tf32_settings(on: bool) -> list[tuple[Any, str, Any]]:
    """The flags for cuDNN's RNNs, for its convolutions and for matrix products."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    parts = [getattr(cudnn, name, None) for name in ("rnn", "conv")]
    if hasattr(parts[0], "fp32_precision"):  # from 2.9
        return [(owner, "fp32_precision", "tf32" if on else "ieee") for owner in (*parts, matmul)]
    return [(owner, "allow_tf32", on) for owner in (cudnn, cudnn, matmul)]


def tf32_flags() -> dict[str, bool]:
    settings = zip(("cudnn_rnn_tf32", "cudnn_conv_tf32", "matmul_tf32"), tf32_settings(True))
    return {label: getattr(owner, name) == on for label, (owner, name, on) in settings}


_INHERITS, _DEFAULT = "none", "default"


def _precision_owners() -> list[Any]:
    """From 2.9, each of these inherits `fp32_precision` from one before it, unless it is set."""
    backends = torch.backends
    if not hasattr(getattr(backends.cudnn, "rnn", None), "fp32_precision"):
        return []
    onednn = [getattr(backends.mkldnn, name) for name in ("matmul", "conv", "rnn")]
    return [backends, backends.cudnn, *(owner for owner, _, _ in tf32_settings(True)), *onednn]


def _own_precisions() -> list[str]:
    """What each was set to. Reading one gives what it inherits, so its parents are varied.

    cuDNN's start at a default that inherits too, and that can't be set again once it is replaced.
    """
    if not (owners := _precision_owners()):
        return []
    top, cuda, *leaves = owners
    first = top.fp32_precision
    top.fp32_precision = _INHERITS
    second = cuda.fp32_precision
    cuda.fp32_precision = _INHERITS
    alone = [leaf.fp32_precision for leaf in leaves]
    cuda.fp32_precision = "ieee"
    specific = [
        _DEFAULT if value == "tf32" and leaf.fp32_precision == "ieee" else value
        for leaf, value in zip(leaves, alone)
    ]
    top.fp32_precision, cuda.fp32_precision = first, second
    return [first, second, *specific]


def _old_flags() -> tuple[bool, str]:
    """One can't be read once only a new flag was set, and then it still has its default."""
    cudnn, matmul = True, "highest"
    with suppress(RuntimeError):
        cudnn = torch.backends.cudnn.allow_tf32
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    return cudnn, matmul


@contextmanager
def precision_kept() -> Iterator[None]:
    """Afterwards the flags for TF32 are as before, and inherit where they did."""
    (cudnn, matmul), before = _old_flags(), _own_precisions()
    try:
        yield
    finally:
        if _old_flags()[0] != cudnn:  # an old flag overwrites the new ones, so it comes first
            torch.backends.cudnn.allow_tf32 = cudnn
        if _old_flags()[1] != matmul:
            torch.set_float32_matmul_precision(matmul)
        for owner, then, now in zip(_precision_owners(), before, _own_precisions()):
            if now != then:
                owner.fp32_precision = "tf32" if then == _DEFAULT else then


@contextmanager
def tf32_forced(on: bool) -> Iterator[None]:
    """Parts of torch still read the old flags, and raise where they disagree with the new ones. So
    both are set, except where that would replace cuDNN's default for good.
    """
    with precision_kept():
        torch.backends.cuda.matmul.allow_tf32 = on
        if _DEFAULT in _own_precisions():
            _precision_owners()[1].fp32_precision = "tf32" if on else "ieee"
        else:
            torch.backends.cudnn.allow_tf32 = on
        for owner, name, value in tf32_settings(on):
            if getattr(owner, name) != value:
                setattr(owner, name, value)
        yield


def _profiled(call: Callable[[], Any], memory: bool) -> list[Any]:
    profile: Any = torch.autograd.profiler.profile(profile_memory=memory, use_kineto=True)
    # Older versions build a tree of all events on exit, in time quadratic in their number.
    profile._parse_kineto_results = lambda *_, **__: []
    with profile:
        call()
    return list(profile.kineto_results.events())


def _span(event: Any) -> tuple[int, int]:
    """Its start and its length, in nanoseconds."""
    if hasattr(event, "start_ns"):  # since 2.4
        return event.start_ns(), event.duration_ns()
    return 1000 * event.start_us(), 1000 * event.duration_us()


def allocation_events(call: Callable[[], Any]) -> list[int]:
    """The bytes of each allocation (positive) and release (negative) in a call, in order."""
    events = [event for event in _profiled(call, True) if event.name() == "[memory]"]
    return [event.nbytes() for event in sorted(events, key=_span)]


def operator_events(call: Callable[[], Any]) -> list[tuple[int, int, str]]:
    """The start, the length and the name of each operator in a call, the enclosing one first."""
    named = ((event.name(), event) for event in _profiled(call, False))
    spans = [(*_span(event), name) for name, event in named if re.fullmatch(r"\w+::\w+", name)]
    return sorted(spans, key=lambda span: (span[0], -span[1]))


def cpu_lacks_bfloat16() -> bool:
    """For oneDNN. torch 1.13 can't tell, and hands it no LSTM."""
    return not getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)()


def import_lazy_parts(with_dynamo: bool) -> None:
    """Import now what torch would import on first use, and so again in every forked process."""
    parts = ["torch.fx.experimental.symbolic_shapes"] + (["torch._dynamo"] if with_dynamo else [])
    for part in parts:
        with suppress(ImportError):
            import_module(part)
