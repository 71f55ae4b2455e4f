"""NumPy lacks bfloat16 and float8, and the interpreter would compute with their bits."""

from collections.abc import Callable, Sequence

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, ReduceScanOpInterface, TensorHandle

from rnnbench.judge.subjects.triton.launches import FORMAT_NAMES, around, lacking, watchers

_COMPUTING = (
    *("binary_op", "unary_op", "create_dot", "create_fma", "create_clampf"),
    *("create_rsqrt", "create_erf", "create_atomic_rmw", "create_fp_to_fp"),
)


def install() -> None:
    for name in _COMPUTING:
        around(InterpreterBuilder, name, _computed)
    around(InterpreterBuilder, "cast_impl", _cast)
    around(ReduceScanOpInterface, "check_tensor", _reduced)


def _require_numpy(operands: Sequence[object]) -> None:
    for operand in operands:
        kind = str(getattr(operand, "dtype", getattr(operand, "scalar", "")))
        if kind.startswith(("bf16", "fp8")):
            name = "bfloat16" if kind == "bf16" else "float8"
            raise lacking(f"it has no {name} products or sums, so check in float32 or float16")


def _computed(
    original: Callable[..., TensorHandle], builder: InterpreterBuilder, *operands: object
) -> TensorHandle:
    _require_numpy(operands)
    result = original(builder, *operands)
    if result.data.dtype == np.bool_:  # a comparison would pass for its operands' type
        result.dtype = tl.int1
    return result


def _reduced(
    original: Callable[..., None], reduction: ReduceScanOpInterface, tensors: Sequence[tl.tensor]
) -> None:
    _require_numpy(tensors)
    original(reduction, tensors)


def _cast(
    original: Callable[..., TensorHandle],
    builder: InterpreterBuilder,
    source: TensorHandle,
    target: tl.dtype,
) -> TensorHandle:
    """It would cut bfloat16's digits off, and not round them."""
    for launches in watchers if target.scalar.is_floating() else ():
        launches.formats.add(FORMAT_NAMES.get(target.scalar.name.replace("fp", "f"), "float64"))
    if source.dtype.scalar == tl.bfloat16:
        source = TensorHandle((source.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
    if target.scalar != tl.bfloat16:
        return original(builder, source, target)
    bits = source.data.astype(np.float32).view(np.uint32)
    rounded = np.where(np.isnan(source.data), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return TensorHandle(rounded.astype(np.uint16), tl.bfloat16)
