"""A kernel that leaves its tensors would corrupt this process, or be right by luck."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from rnnbench.judge.subjects.protocol import StrayStoreError
from rnnbench.judge.subjects.triton.launches import around, under_way, watchers

Operation = Callable[..., TensorHandle]
Mask: TypeAlias = TensorHandle | np.ndarray


def install() -> None:
    around(interpreter, "_implicit_cvt", _argument)
    around(InterpreterBuilder, "create_masked_load", _load)
    around(InterpreterBuilder, "create_masked_store", _store)
    around(InterpreterBuilder, "create_atomic_rmw", _atomic)
    around(InterpreterBuilder, "create_int_to_ptr", _from_address)


def _argument(original: Callable[[object], object], value: object) -> object:
    if isinstance(value, (bool, float)):  # a compiled kernel gets these as tensors
        return interpreter.interpreter_semantic.to_tensor(value)
    if hasattr(value, "data_ptr") and under_way.spans is not None:
        storage = interpreter._unwrap_tensor(value).untyped_storage()
        under_way.spans.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
    return original(value)


def _flags(pointers: TensorHandle, mask: Mask) -> np.ndarray:
    data = mask if isinstance(mask, np.ndarray) else mask.data
    return data.astype(bool).reshape(pointers.data.shape)


def _outside(pointers: TensorHandle, flags: np.ndarray) -> np.ndarray | None:
    used, spans = pointers.data[flags], under_way.spans
    if spans is None or not used.size:
        return None
    first, last = int(used.min()), int(used.max())
    if any(start <= first and last < end for start, end in spans):
        return None
    inside = [(start <= pointers.data) & (pointers.data < end) for start, end in spans]
    return stray if (stray := flags & ~np.any(inside, axis=0)).any() else None


def _load(
    original: Operation,
    builder: InterpreterBuilder,
    pointers: TensorHandle,
    mask: Mask,
    *rest: object,
    **named: object,
) -> TensorHandle:
    if (stray := _outside(pointers, flags := _flags(pointers, mask))) is None:
        return original(builder, pointers, TensorHandle(flags, tl.int1), *rest, **named)
    for launches in watchers:
        launches.overreading.add(under_way.kernel_name)
    result = original(builder, pointers, TensorHandle(flags & ~stray, tl.int1), *rest, **named)
    if result.dtype.is_standard_floating():  # harmless where the kernel discards it
        result.data[stray] = np.nan if result.data.dtype.kind == "f" else 0x7FC0
    return result


def _require_inside(pointers: TensorHandle, mask: Mask) -> TensorHandle:
    if _outside(pointers, flags := _flags(pointers, mask)) is not None:
        raise StrayStoreError(f"{under_way.kernel_name} writes outside its tensors; mask the store")
    return TensorHandle(flags, tl.int1)


def _store(
    original: Operation,
    builder: InterpreterBuilder,
    pointers: TensorHandle,
    value: TensorHandle,
    mask: Mask,
    *rest: object,
) -> TensorHandle:
    value = TensorHandle(np.ascontiguousarray(value.data), value.dtype)
    return original(builder, pointers, value, _require_inside(pointers, mask), *rest)


def _atomic(
    original: Operation,
    builder: InterpreterBuilder,
    kind: object,
    pointers: TensorHandle,
    value: TensorHandle,
    mask: Mask,
    *rest: object,
) -> TensorHandle:
    return original(builder, kind, pointers, value, _require_inside(pointers, mask), *rest)


def _from_address(original: Operation, *args: object) -> TensorHandle:
    under_way.spans = None
    return original(*args)
