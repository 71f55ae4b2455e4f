"""Everything that differs between the supported versions of torch, 1.13.1 and newer."""

import functools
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


def export(layer: Any, example: Any) -> Any:
    try:
        return torch.export.export(layer, example)
    except ValueError:  # 2.8's default tracer rejects a recurrent layer's own list of weights
        with dynamo().config.patch(allow_rnn=True):
            return torch.export.export(layer, example, strict=True)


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


@contextmanager
def tf32_forced(on: bool) -> Iterator[None]:
    """From 2.9 there are old flags and new ones. Parts of torch still read the old ones, and raise
    where the two disagree. So both are set, the old first, since that overwrites the new.
    """
    old: Any = [(torch.backends.cudnn, True), (torch.backends.cuda.matmul, False)]
    before = []
    for owner, value in old:
        with suppress(RuntimeError):  # only the new flag was set, so the old has its default
            value = owner.allow_tf32
        before.append((owner, "allow_tf32", value))
    before += [(owner, name, getattr(owner, name)) for owner, name, _ in tf32_settings(on)]
    try:
        for setting in [*((owner, "allow_tf32", on) for owner, _ in old), *tf32_settings(on)]:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)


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


def import_lazy_parts(with_dynamo: bool) -> None:
    """Import now what torch would import on first use, and so again in every forked process."""
    parts = ["torch.fx.experimental.symbolic_shapes"] + ["torch._dynamo"] * with_dynamo
    for part in parts:
        with suppress(ImportError):
            import_module(part)
