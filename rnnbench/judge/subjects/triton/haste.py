"""Most of the interpreter's time goes into working out types. Do that once for each kind."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from rnnbench.judge.subjects.triton.launches import around

Operation = Callable[..., tl.tensor]

_numpy_types: dict[str, np.dtype] = {}
_attributes: dict[Hashable, dict[str, object]] = {}  # of a new block type or a new tensor
_results: dict[tuple[object, ...], tuple[tl.dtype, np.dtype]] = {}
_shapes: dict[Hashable, list[tuple[tl.dtype, tuple[int, ...]]]] = {}


def install() -> None:
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)  # computed, and not used
    around(interpreter.interpreter_semantic, "cast", _cast)
    around(interpreter, "_get_np_dtype", _numpy_type)
    around(tl.block_type, "__init__", _new_block)
    around(interpreter.interpreter_semantic, "broadcast_impl_value", _broadcast)
    around(tl.tensor, "__init__", _new_tensor)
    around(tl.tensor, "__getitem__", _index)
    for name, function in (("add", np.add), ("sub", np.subtract), ("mul", np.multiply)):
        around(tl.tensor, f"__{name}__", partial(_operate, function))


def _cast(
    original: Operation, tensor: tl.tensor, kind: tl.dtype, *rest: object, **named: object
) -> tl.tensor:
    return tensor if tensor.dtype is kind else original(tensor, kind, *rest, **named)


def _numpy_type(original: Callable[[tl.dtype], np.dtype], kind: tl.dtype) -> np.dtype:
    if kind.name not in _numpy_types:
        _numpy_types[kind.name] = original(kind)
    return _numpy_types[kind.name]


def _new_block(
    original: Callable[..., None], block: tl.block_type, element: tl.dtype, shape: Sequence[int]
) -> None:
    if (key := (element.name, *[getattr(n, "value", n) for n in shape])) not in _attributes:
        original(block, element, shape)
        _attributes[key] = vars(block)
    vars(block).update(_attributes[key])


def _new_tensor(
    original: Callable[..., None], tensor: tl.tensor, handle: TensorHandle, type: tl.dtype
) -> None:
    if type.name not in _attributes:
        original(tensor, None, type)
        _attributes[type.name] = dict(vars(tensor))
    vars(tensor).update(_attributes[type.name], handle=handle)


def _operate(
    function: np.ufunc, original: Operation, left: tl.tensor, right: tl.tensor, **named: object
) -> tl.tensor:
    if not (is_tensor := isinstance(right, tl.tensor)) and type(right) not in (int, float):
        return original(left, right, **named)
    key = function, left.type.name, right.type.name if is_tensor else (type(right), right)
    if key not in _results:
        result = original(left, right, **named)
        if left.dtype.is_ptr() == result.dtype.is_ptr() and result.dtype != tl.int1:
            _results[key] = result.type, result.handle.data.dtype
        return result
    kind, numpy_type = _results[key]
    theirs = np.array(right.handle.data if is_tensor else [right]).astype(numpy_type, copy=False)
    if left.dtype.is_ptr():
        theirs *= max(1, left.dtype.element_ty.primitive_bitwidth // 8)
    data = function(left.handle.data.astype(numpy_type, copy=False), theirs)
    return tl.tensor(TensorHandle(data, kind.scalar), kind)


def _shaped(
    reshape: Callable[[np.ndarray, tuple[int, ...]], np.ndarray],
    key: Hashable,
    operands: Sequence[tl.tensor],
    slowly: Callable[[], Sequence[tl.tensor]],
) -> list[tl.tensor]:
    """For what only moves the numbers of `operands` into other shapes."""
    if key not in _shapes:
        _shapes[key] = [(result.type, result.handle.data.shape) for result in slowly()]
    return [
        operand
        if operand.type.name == kind.name
        else tl.tensor(TensorHandle(reshape(operand.handle.data, shape), operand.dtype), kind)
        for operand, (kind, shape) in zip(operands, _shapes[key])
    ]


def _broadcast(original: Callable[..., Sequence[tl.tensor]], *pair: tl.tensor) -> list[tl.tensor]:
    key = "broadcast", pair[0].type.name, pair[1].type.name
    return _shaped(np.broadcast_to, key, pair, lambda: original(*pair))


def _index(original: Operation, tensor: tl.tensor, axes: object, **named: object) -> tl.tensor:
    key = "index", tensor.type.name, repr(axes)
    return _shaped(np.reshape, key, [tensor], lambda: [original(tensor, axes, **named)])[0]
