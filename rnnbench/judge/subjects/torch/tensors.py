"""Between arrays and tensors, in any layout."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import format_of, narrowest
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.inputs import Arguments, Inputs, Slot
from rnnbench.judge.subjects.protocol import Layout
from rnnbench.judge.subjects.torch.nests import mapped, named_tensors

_BETWEEN = 7  # fills the gaps of a strided tensor. NaN would accuse a harmless load from there.


def cast(present: torch.dtype, dtype: torch.dtype | None) -> torch.dtype:
    """Whole numbers keep their dtype, and complex ones stay complex."""
    if dtype and present.is_complex:
        return torch.complex128 if dtype in (torch.float64, torch.complex128) else torch.complex64
    return dtype if dtype and present.is_floating_point else present


def converted(tensor: Tensor, device: torch.device | None, dtype: torch.dtype | None) -> Tensor:
    """A copy without history."""
    return tensor.detach().to(device or tensor.device, cast(tensor.dtype, dtype), copy=True)


def placed(module: nn.Module, device: torch.device | None, dtype: torch.dtype | None) -> nn.Module:
    """Moves and casts it in place. `Module.to` would make complex weights real."""
    module._apply(lambda tensor: tensor.to(device or tensor.device, cast(tensor.dtype, dtype)))
    return module


def to_array(tensor: Tensor) -> np.ndarray:
    """A contiguous copy, in float64 unless it holds whole numbers."""
    if tensor.is_meta:
        raise NotImplementedError("it ran on the meta device, which holds no values to judge")
    dense = (tensor.to_dense() if tensor.is_sparse else tensor).detach()
    real = torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
    kind = torch.float64 if real.is_floating_point() else real.dtype
    return real.cpu().to(kind, copy=True, memory_format=torch.contiguous_format).numpy()


def to_tensor(array: np.ndarray, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """A contiguous copy."""
    real = torch.from_numpy(np.asarray(array, order="C"))
    tensor = (torch.view_as_complex(real) if dtype.is_complex else real).to(dtype, copy=True)
    return tensor if str(device) == "cpu" else tensor.to(device)  # MPS takes no float64 to cast


def laid_out(dense: Tensor, layout: Layout, strides: tuple[int, ...] | None = None) -> Tensor:
    """A copy with the same numbers, that lies otherwise in memory."""
    axes = list(range(dense.dim()))
    if layout == "given" and strides and 0 not in strides:
        return dense.new_empty_strided(dense.shape, strides).copy_(dense)
    if layout in ("given", "expanded") or not axes:
        same = (a for a in axes if (dense == dense.narrow(a, 0, min(1, dense.shape[a]))).all())
        repeated = [a for a in same if layout == "expanded" or (strides and not strides[a])]
        first = tuple(slice(1) if axis in repeated else slice(None) for axis in axes)
        return dense[first].clone().expand(dense.shape)
    if layout == "stepped":
        return torch.stack([dense, torch.full_like(dense, _BETWEEN)], -1)[..., 0]
    if layout == "sliced":  # the second half of a fused projection, from a larger batch
        larger = [size + 1 for size in dense.shape[:-1]] + [2 * dense.shape[-1]]
        inside = tuple(slice(big - size, None) for big, size in zip(larger, dense.shape))
        return dense.new_full(larger, _BETWEEN)[inside].copy_(dense)
    order = axes[::-1] if layout == "transposed" else axes[1::-1] + axes[2:]
    return dense.permute(order).clone(memory_format=torch.contiguous_format).permute(order)


class _Context(Protocol): ...


class Relaid(torch.autograd.Function):
    """`laid_out`, through which the gradient passes whole, even where a stride is 0."""

    @staticmethod
    def forward(_: _Context, dense: Tensor, layout: Layout, slot: Slot) -> Tensor:
        return laid_out(dense, layout, slot.strides).detach()

    @staticmethod
    def backward(_: _Context, *cotangents: Tensor) -> tuple[Tensor, None, None]:
        return cotangents[0], None, None


def inputs_of(
    arguments: Arguments,
    weights: Mapping[str, Tensor],
    dtype: torch.dtype | None,
    known: Arrays | None = None,
) -> Inputs:
    """The numbers that these tensors have once they are cast to `dtype`. Some may be `known`."""
    known = known or {}

    def name_for(path: str) -> str:
        return f"argument.{path}" if path in weights else path

    given = named_tensors(arguments.values)
    tensors = {**weights, **{name_for(path): tensor for path, tensor in given.items()}}
    slots = {
        name_for(path): Slot(
            str(cast(tensor.dtype, dtype)).removeprefix("torch."),
            str(tensor.device),
            None if tensor.is_sparse or tensor.is_contiguous() else tensor.stride(),
            path.partition(".")[0] == arguments.state,
            tensor.requires_grad,
        )
        for path, tensor in given.items()
    }
    kinds = [dtype] if dtype else [t.real.dtype for t in tensors.values() if is_inexact(t)]
    return Inputs(
        {
            name: known[name] if name in known else to_array(tensor.to(cast(tensor.dtype, dtype)))
            for name, tensor in tensors.items()
        },
        slots,
        lambda arrays: mapped(arguments, lambda path, _: arrays[name_for(path)]),
        narrowest(*map(format_of, kinds or [torch.float32])),
        plain={name: v for name, v in arguments.values.items() if not isinstance(v, Tensor)},
    )
