"""The ways to run a model. Each gets a copy, and raises NotImplementedError where it can't be."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from rnnbench import versions
from rnnbench.cases.formats import format_of
from rnnbench.errors import UsageError, require_choice
from rnnbench.judge.subjects.protocol import INT8, Seen
from rnnbench.judge.subjects.torch.borrow import borrowed
from rnnbench.judge.subjects.torch.coarseness import quantised_format, rounded_format
from rnnbench.judge.subjects.torch.code import module_of
from rnnbench.judge.subjects.torch.operators import WatchedOperators
from rnnbench.judge.subjects.torch.tensors import placed
from rnnbench.measure.models.example import Example, fresh
from rnnbench.variants.compilers import counting_inductor
from rnnbench.variants.switches import autocast_dtype, native_kernels

_DECLARED = (INT8, "bfloat16", "float16")


@dataclass(frozen=True)
class Way:
    call: Callable[..., Any]
    module: nn.Module | None  # which holds its weights, where torch does
    dtype: torch.dtype | None = None  # to which its inputs are cast, before any timing
    coarse: str = ""  # the format in which it computes by design
    trains: bool = True
    switches: Callable[[], AbstractContextManager[object]] = nullcontext
    note: str = ""


def eager(example: Example) -> Way:
    return Way(model := example.copy(), model)


def native(example: Example) -> Way:
    return Way(model := example.copy(), model, switches=partial(native_kernels, example.device))


def compiled(example: Example) -> Way:
    """As a user would call torch.compile, which leaves torch's recurrent layers as they are."""
    model, (backend, graphs) = example.copy(), counting_inductor(example.device)
    run = versions.require("torch", "compile")(model, backend=backend)
    with borrowed(model, None, None):  # which undoes a state that it keeps
        example.returned(example.inputs, run)
    has_layers = any(isinstance(part, nn.RNNBase) for part in model.modules())
    left = "It leaves nn.RNN, nn.GRU and nn.LSTM as they are." if has_layers else ""
    if not graphs:
        raise NotImplementedError(f"torch.compile compiled no graph. {left}".strip())
    return Way(run, model, note=left)


def autocast(example: Example) -> Way:
    model, narrow = example.copy(), autocast_dtype(example.device, example.dtype)

    def call(*inputs: Any) -> Any:
        with torch.autocast(example.device.type, narrow):
            return model(*inputs)

    with torch.autocast(example.device.type, narrow), WatchedOperators(seen := Seen()):
        example.returned(example.inputs, example.copy())
    if narrow == example.dtype or not seen.narrowest.narrow:
        raise NotImplementedError("autocast narrowed nothing")
    return Way(call, model, coarse=format_of(narrow).name)


def in_dtype(dtype: torch.dtype, example: Example) -> Way:
    if dtype == example.dtype:
        raise NotImplementedError(f"the model is in {format_of(dtype).name} already")
    return Way(model := placed(example.copy(), None, dtype), model, dtype, format_of(dtype).name)


def int8(example: Example) -> Way:
    """Dynamic quantisation, of linear and recurrent layers."""
    if example.device.type != "cpu" or example.dtype != torch.float32:
        raise NotImplementedError("torch quantises only float32 models, and only on a CPU")
    holder = nn.Sequential(example.copy()).eval()  # it replaces only the parts of what it is given
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecated before it is removed
        versions.require("torch.ao.quantization", "quantize_dynamic")(holder, inplace=True)
    model = holder[0]
    if quantised_format(model, example.model) != INT8 or quantised_format(example.model, model):
        raise NotImplementedError(
            "it quantised nothing: torch takes nn.Linear, nn.LSTM, nn.GRU and the cells, but none "
            "of their subclasses"
        )
    for name, part in example.model.named_modules():
        if isinstance(part, nn.RNNBase):  # models call this, and the quantised layers lack it
            vars(model.get_submodule(name))["flatten_parameters"] = lambda: None
    kept, whole = (sum(p.numel() for p in side.parameters()) for side in (model, example.model))
    note = f"{1 - kept / whole:.0%} of its weights are quantised." if kept else ""
    return Way(model, model, coarse=INT8, trains=False, note=note)


def of_user(function: Callable[..., Any], example: Example) -> Way:
    """Its precision is what it declares in an attribute, or else what its weights show."""
    if not callable(call := function(example.copy(), *fresh(example.inputs))):
        raise UsageError(
            f"a variant is a function (model, *inputs) -> callable; got {type(call).__name__} back"
        )
    module = module_of(call)
    if declared := getattr(function, "precision", ""):
        require_choice("precision", declared, _DECLARED)
    narrow = {format_of(p.dtype) for p in module.parameters() if p.is_floating_point()}
    narrow = {
        precision
        for precision in narrow
        if precision.digits < min(24, format_of(example.dtype).digits)
    }
    shown = quantised_format(module, example.model) or rounded_format(module, example.model)
    return Way(call, module, coarse=declared or shown or min((f.name for f in narrow), default=""))
