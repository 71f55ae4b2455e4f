"""Tells from a model's weights that it was made coarser on purpose."""

import torch
from torch import Tensor, nn

from rnnbench.frameworks.foreign import Foreign
from rnnbench.judge.subjects.protocol import INT8

_SIXTEEN_BITS = {"bfloat16": torch.bfloat16, "float16": torch.float16}  # the coarser first
_MATRIX = 1024  # elements, of which 256 would hardly be all the values by chance


def quantised_format(module: nn.Module, original: nn.Module) -> str:
    """The format of its quantised layers, or of bytes that stand for weights; else ""."""
    for part in module.modules():
        if isinstance(part, Foreign) and part.coarse:
            return part.coarse
    layers = [part for part in module.modules() if ".quantized." in type(part).__module__]
    kinds = {getattr(part, "dtype", None) for part in layers} - {None}
    if _has_weights_in_bytes(module, original):
        return INT8
    names = (name for name, _ in module.named_modules())
    is_traced = any(name.endswith(("_packed_params", "_all_weight_values")) for name in names)
    return "float16" if kinds == {torch.float16} else INT8 if layers or is_traced else ""


def _has_weights_in_bytes(module: nn.Module, original: nn.Module) -> bool:
    """Unlike a mask or a table, those take the place of weights, or were rounded from them."""
    ours, theirs = _matrices(module), _matrices(original)
    held = [matrix for matrix in ours if _is_bytes(matrix)]
    if len(held) <= sum(map(_is_bytes, theirs)):
        return False
    kept, weights = ([m for m in side if m.is_floating_point()] for side in (ours, theirs))
    if sum(matrix.numel() for matrix in kept) < sum(weight.numel() for weight in weights):
        return True
    return any(m.is_quantized or _has_signs_of(m, weight) for m in held for weight in weights)


def _matrices(module: nn.Module) -> list[Tensor]:
    return [t.detach() for t in (*module.parameters(), *module.buffers()) if t.dim() > 1]


def _is_bytes(matrix: Tensor) -> bool:
    return matrix.is_quantized or matrix.dtype == torch.int8


def _has_signs_of(matrix: Tensor, weight: Tensor) -> bool:
    if matrix.shape != weight.shape or not (matrix < 0).any():
        return False
    return bool((matrix.cpu() * weight.cpu().float() >= 0).all())


def rounded_format(module: nn.Module, original: nn.Module) -> str:
    """The format to which the original's weights were rounded to give its own, or ""."""
    ours, theirs = (list(side.parameters()) for side in (module, original))
    if [weight.shape for weight in ours] != [weight.shape for weight in theirs]:
        return ""
    pairs = [(a.detach().cpu().double(), b.detach().cpu().double()) for a, b in zip(ours, theirs)]
    changed = [(a, b) for a, b in pairs if not torch.equal(a, b)]
    for name, dtype in _SIXTEEN_BITS.items():
        # One that also lost a bias is coarse all the same, and is then found wrong.
        matrices = [(a, b) for a, b in changed if a.dim() > 1] or changed
        if matrices and all(torch.equal(a, b.float().to(dtype).double()) for a, b in matrices):
            return name
    return INT8 if changed and all(_is_on_a_grid(a, b) for a, b in changed) else ""


def _is_on_a_grid(weight: Tensor, original: Tensor) -> bool:
    is_near = (weight - original).abs().max() <= original.abs().max() / 100
    return weight.numel() >= _MATRIX and bool(is_near) and len(weight.unique()) <= 256
