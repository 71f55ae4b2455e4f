"""Triton kernels on the CPU, and which kernels a call launched. Nothing else touches Triton.

Triton's interpreter differs from its compiler in places, often silently. Each of those is mended
here or raises NotImplementedError, so that the interpreter's fault is never taken for the kernel's.
"""

import ast
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial, partialmethod, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from rnnbench.errors import UsageError
from rnnbench.judge.subjects.protocol import COMPILED, INTERPRETED

INSTALL = "install it with `pip install triton`, which needs Linux and no GPU"
Internal = Any  # one of the interpreter's own objects, for which Triton has no types
_OLDEST = (3, 4)
_FORMATS = {"bf16": "bfloat16", "f16": "float16", "f32": "float32", "tf32": "tf32"}


@dataclass(eq=False)
class Launches:
    """What is known of the Triton kernels that some code has launched."""

    kernel: str = ""  # INTERPRETED or COMPILED, after the first
    formats: set[str] = field(default_factory=set)  # in which they compute
    untuned: set[str] = field(default_factory=set)  # those run in one configuration of several
    overreading: set[str] = field(default_factory=set)  # those that read outside their tensors


_watchers: list[Launches] = []
# Of the launch under way: its kernel, and where its tensors lie. None stands for anywhere.
_launch = SimpleNamespace(name="", spans=[])
_interpreting = False


def is_interpreting() -> bool:
    return _interpreting


def interpret_triton() -> None:
    """From now on, Triton kernels run on CPU tensors in this process: slowly, and with no GPU.

    Call it before importing the kernels. Calling it again does nothing.
    """
    global _interpreting
    if _interpreting:
        return
    try:
        import triton
    except ImportError as error:
        raise UsageError(f"interpreting kernels needs Triton ({error}); {INSTALL}") from None
    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST:
        raise UsageError(f"Triton {triton.__version__} is too old to interpret; use 3.4 or newer")
    from triton.runtime import autotuner, interpreter

    os.environ["TRITON_INTERPRET"] = "1"
    _interpreting = True
    for mend in (_mend_launches, _mend_syntax, _mend_numbers, _mend_memory, _hasten):
        mend(interpreter, triton.language)
    _around(autotuner.Autotuner, "run", _first_configuration)
    if not hasattr(torch.cpu, "device"):  # libraries enter it as they do torch.cuda.device
        vars(torch.cpu)["device"] = nullcontext


@contextmanager
def watching(launches: Launches) -> Iterator[Launches]:
    """Notes the kernels that are launched inside, in backward passes too."""
    if jit_function := getattr(sys.modules.get("triton"), "JITFunction", None):
        _watch_compiled(jit_function)
        if os.environ.get("TRITON_INTERPRET") == "1":  # unmended, it would accuse right kernels
            interpret_triton()
    _watchers.append(launches)
    try:
        yield launches
    finally:
        _watchers.remove(launches)


@cache
def _watch_compiled(jit_function: Internal) -> None:
    @cache
    def formats(code: str) -> set[str]:
        found = re.findall(r"(?:\b|x)(bf16|f16|f32|tf32)\b", code.replace("tt.ptr<", "tt.ptr_"))
        return {_FORMATS[name] for name in found}

    def run(original: Internal, *args: Internal, **kwargs: Internal) -> Internal:
        for launches in _watchers:
            launches.kernel = launches.kernel or COMPILED
        compiled = original(*args, **kwargs)
        for launches in _watchers:
            launches.formats |= formats(getattr(compiled, "asm", {}).get("ttir", ""))
        return compiled

    _around(jit_function, "run", run)


def _around(owner: Internal, name: str, wrapper: Callable[..., Internal]) -> None:
    """`wrapper` gets the original, and then its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _lacking(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"Triton's interpreter can't run {_launch.name}: {what}. A GPU can, with device='cuda'."
    )


def _first_configuration(
    original: Internal, tuner: Internal, *args: Internal, **kwargs: Internal
) -> Internal:
    """There is nothing to time on, so take the first that the kernel's static asserts allow."""
    every, tuner.nargs = tuner.configs, dict(zip(tuner.arg_names, args))
    allowed = tuner.prune_configs(kwargs) if len(every) > 1 else every
    for launches in _watchers if len(allowed) > 1 else ():
        launches.untuned.add(tuner.base_fn.__name__)
    try:
        for config in allowed:
            tuner.configs = [config]
            try:
                return original(tuner, *args, **kwargs)
            except AssertionError as error:
                if config is allowed[-1] or "static_assert" not in _raised_at(error).name:
                    raise
    finally:
        tuner.configs = every


def _raised_at(error: BaseException) -> traceback.FrameSummary:
    return traceback.extract_tb(error.__traceback__)[-1]


def _mend_launches(interpreter: Internal, tl: Internal) -> None:
    from triton import JITFunction
    from triton.language.extra import libdevice

    def launch(original: Internal, executor: Internal, *args: Internal, **kwargs: Internal) -> None:
        _launch.name, _launch.spans = executor.fn.__name__, []
        for launches in _watchers:
            launches.kernel = INTERPRETED
        if not callable(executor.grid):
            executor.grid = tuple(executor.grid)
        try:
            with np.errstate(all="ignore"):
                return original(executor, *args, **kwargs)
        except interpreter.InterpreterError as wrapped:
            error: Internal = wrapped
        while isinstance(error, interpreter.InterpreterError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, AssertionError) or "Triton's interpreter" in str(error):
            raise error
        if "_semantic` argument" in str(error):
            raise _lacking("it calls libdevice or another GPU library") from error
        # What the language itself refuses, the compiler refuses too: that is the kernel's fault.
        if _raised_at(error).filename == interpreter.__file__ or "InterpreterBuilder" in str(error):
            raise _lacking(str(error)) from error
        raise error

    _around(interpreter.GridExecutor, "__call__", launch)
    # Once, and not anew for every call inside a kernel.
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda _: SimpleNamespace(restore=lambda: None)
    tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())

    # What was defined before the switch, Triton's own `tl.sum` among it, is interpreted as well.
    twin = cache(interpreter.InterpretedFunction)
    JITFunction.__call__ = lambda jit, *args, **kwargs: twin(jit.fn)(*args, **kwargs)
    JITFunction.run = lambda jit, *args, grid, warmup, **kwargs: (
        None if warmup else twin(jit.fn)[grid](*args, **kwargs)
    )
    for name, member in list(vars(tl.tensor).items()):
        if isinstance(member, JITFunction):
            setattr(tl.tensor, name, partialmethod(member))

    def refuse(name: str, *_: Internal, **__: Internal) -> None:
        raise _lacking(f"it calls libdevice.{name}")

    for name, _ in inspect.getmembers(libdevice, inspect.isfunction):  # stubs that return None
        setattr(libdevice, name, partial(refuse, name))


class _AsCompiled(ast.NodeTransformer):
    """Python's own loops, `and`, `or`, `min` and `max` mean something else in a compiled kernel."""

    def _call(self, name: str, *args: ast.expr) -> ast.Call:
        return ast.Call(ast.Name(f"_compiled_{name}", ast.Load()), list(args), [])

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if isinstance(loop := node.iter, ast.Call) and "static" not in ast.unparse(loop.func):
            node.iter = self._call("range", loop, *loop.args)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        nothing = ast.arguments([], [], None, [], [], None, [])
        later = (ast.Lambda(nothing, value) for value in node.values)
        return self._call("logic", ast.Constant(isinstance(node.op, ast.Or)), *later)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if ast.unparse(node.func) in ("min", "max") and not node.keywords:
            return self._call("extreme", node.func, *node.args)
        return node


def _mend_syntax(interpreter: Internal, tl: Internal) -> None:
    def indices(loop: range, *bounds: Internal) -> Iterator[Internal]:
        wide = any(str(getattr(bound, "dtype", "")) == "int64" for bound in bounds)
        kind, own = (tl.int64, np.int64) if wide else (tl.int32, np.int32)
        return (tl.tensor(interpreter.TensorHandle(np.array([i], own), kind), kind) for i in loop)

    def logic(is_or: bool, *operands: Callable[[], Internal]) -> Internal:
        tensors = []
        for operand in operands:
            if isinstance(value := operand(), tl.tensor):
                tensors.append(value)
            elif bool(value) == is_or:
                return value
        join = tl.tensor.logical_or if is_or else tl.tensor.logical_and
        return reduce(join, tensors) if tensors else value

    def extreme(builtin: Internal, *values: Internal) -> Internal:
        if not any(isinstance(value, tl.tensor) for value in values):
            return builtin(*values)
        return reduce(tl.minimum if builtin is min else tl.maximum, values)

    # A kernel sees the globals of Triton's module.
    interpreter.__dict__.update(
        _compiled_range=indices, _compiled_logic=logic, _compiled_extreme=extreme
    )
    theirs = interpreter.FunctionRewriter.ast_transformer
    interpreter.FunctionRewriter.ast_transformer = SimpleNamespace(
        visit=lambda tree: theirs.visit(_AsCompiled().visit(tree))
    )


def _mend_numbers(interpreter: Internal, tl: Internal) -> None:
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle

    def require_numpy(*operands: Internal) -> None:
        """NumPy lacks these formats, and the interpreter would compute with their bits."""
        for operand in operands:
            kind = str(getattr(operand, "dtype", getattr(operand, "scalar", "")))
            if kind.startswith(("bf16", "fp8")):
                name = "bfloat16" if kind == "bf16" else "float8"
                raise _lacking(f"it has no {name} products or sums, so check in float32 or float16")

    def computed(original: Internal, owner: Internal, *operands: Internal) -> Internal:
        require_numpy(*operands)
        result = original(owner, *operands)
        if result.data.dtype == np.bool_:  # a comparison would pass for its operands' type
            result.dtype = tl.int1
        return result

    def reduced(original: Internal, owner: Internal, tensors: Internal) -> None:
        require_numpy(*tensors)
        original(owner, tensors)

    def cast(original: Internal, owner: Internal, source: Internal, target: Internal) -> Internal:
        """It would cut bfloat16's digits off, and not round them."""
        for launches in _watchers if target.scalar.is_floating() else ():
            launches.formats.add(_FORMATS.get(target.scalar.name.replace("fp", "f"), "float64"))
        if source.dtype.scalar == tl.bfloat16:
            source = handle((source.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        if target.scalar != tl.bfloat16:
            return original(owner, source, target)
        bits = source.data.astype(np.float32).view(np.uint32)
        rounded = np.where(np.isnan(source.data), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        return handle(rounded.astype(np.uint16), tl.bfloat16)

    for name in ("binary_op", "unary_op", "create_dot", "create_fma", "create_clampf"):
        _around(builder, name, computed)
    for name in ("create_rsqrt", "create_erf", "create_atomic_rmw", "create_fp_to_fp"):
        _around(builder, name, computed)
    _around(builder, "cast_impl", cast)
    _around(interpreter.ReduceScanOpInterface, "check_tensor", reduced)


def _mend_memory(interpreter: Internal, tl: Internal) -> None:
    """A kernel that leaves its tensors would corrupt this process, or be right by luck."""
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle

    def argument(original: Internal, value: Internal) -> Internal:
        if isinstance(value, (bool, float)):  # a compiled kernel gets these as tensors
            return interpreter.interpreter_semantic.to_tensor(value)
        if hasattr(value, "data_ptr"):
            storage = interpreter._unwrap_tensor(value).untyped_storage()
            _launch.spans.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        return original(value)

    def outside(pointers: Internal, mask: np.ndarray) -> np.ndarray | None:
        used, spans = pointers.data[mask], _launch.spans
        if spans is None or not used.size:
            return None
        first, last = int(used.min()), int(used.max())
        if any(start <= first and last < end for start, end in spans):
            return None
        inside = [(start <= pointers.data) & (pointers.data < end) for start, end in spans]
        return stray if (stray := mask & ~np.any(inside, axis=0)).any() else None

    def flags(pointers: Internal, mask: Internal) -> np.ndarray:
        mask = mask if isinstance(mask, np.ndarray) else mask.data
        return mask.astype(bool).reshape(pointers.data.shape)

    def load(
        original: Internal,
        owner: Internal,
        pointers: Internal,
        mask: Internal,
        *rest: Internal,
        **named: Internal,
    ) -> Internal:
        if (stray := outside(pointers, mask := flags(pointers, mask))) is None:
            return original(owner, pointers, handle(mask, tl.int1), *rest, **named)
        for launches in _watchers:
            launches.overreading.add(_launch.name)
        result = original(owner, pointers, handle(mask & ~stray, tl.int1), *rest, **named)
        if result.dtype.is_standard_floating():  # harmless where the kernel discards it
            result.data[stray] = np.nan if result.data.dtype.kind == "f" else 0x7FC0
        return result

    def require_inside(pointers: Internal, mask: Internal) -> Internal:
        if outside(pointers, mask := flags(pointers, mask)) is not None:
            raise IndexError(f"{_launch.name} writes outside its tensors; mask the store")
        return handle(mask, tl.int1)

    def store(
        original: Internal,
        owner: Internal,
        pointers: Internal,
        value: Internal,
        mask: Internal,
        *rest: Internal,
    ) -> Internal:
        value = handle(np.ascontiguousarray(value.data), value.dtype)
        return original(owner, pointers, value, require_inside(pointers, mask), *rest)

    def atomic(
        original: Internal,
        owner: Internal,
        op: Internal,
        at: Internal,
        value: Internal,
        mask: Internal,
        *rest: Internal,
    ) -> Internal:
        return original(owner, op, at, value, require_inside(at, mask), *rest)

    def from_address(original: Internal, *args: Internal) -> Internal:
        _launch.spans = None
        return original(*args)

    _around(interpreter, "_implicit_cvt", argument)
    _around(builder, "create_masked_load", load)
    _around(builder, "create_masked_store", store)
    _around(builder, "create_atomic_rmw", atomic)
    _around(builder, "create_int_to_ptr", from_address)


def _hasten(interpreter: Internal, tl: Internal) -> None:
    """Most of its time goes into working out types. Do that once for each kind of operand."""
    builder, handle, tensor = interpreter.interpreter_builder, interpreter.TensorHandle, tl.tensor
    builder.options = replace(builder.options, sanitize_overflow=False)  # computed, and not used
    known: dict[Internal, Internal] = {}

    def numpy_type(original: Internal, kind: Internal) -> Internal:
        if kind.name not in known:
            known[kind.name] = original(kind)
        return known[kind.name]

    def new_block(original: Internal, block: Internal, element: Internal, shape: Internal) -> None:
        if (key := (element.name, *[getattr(n, "value", n) for n in shape])) not in known:
            original(block, element, shape)
            known[key] = vars(block)
        block.__dict__.update(known[key])

    def new_tensor(original: Internal, own: Internal, handle: Internal, type: Internal) -> None:
        if (key := (tensor, type.name)) not in known:
            original(own, None, type)
            known[key] = dict(vars(own))
        own.__dict__.update(known[key], handle=handle)

    def operate(
        function: Internal, original: Internal, left: Internal, right: Internal, **named: Internal
    ) -> Internal:
        if not (is_tensor := isinstance(right, tensor)) and type(right) not in (int, float):
            return original(left, right, **named)
        key = function, left.type.name, right.type.name if is_tensor else (type(right), right)
        if key not in known:
            result = original(left, right, **named)
            if left.dtype.is_ptr() == result.dtype.is_ptr() and result.dtype != tl.int1:
                known[key] = result.type, result.handle.data.dtype
            return result
        kind, own = known[key]
        theirs = np.array(right.handle.data if is_tensor else [right]).astype(own, copy=False)
        if left.dtype.is_ptr():
            theirs *= max(1, left.dtype.element_ty.primitive_bitwidth // 8)
        data = function(left.handle.data.astype(own, copy=False), theirs)
        return tensor(handle(data, kind.scalar), kind)

    def shaped(
        how: Internal, key: Internal, operands: Internal, slowly: Callable[[], Internal]
    ) -> Internal:
        """For what only moves the numbers of `operands` into other shapes."""
        if key not in known:
            known[key] = [(result.type, result.handle.data.shape) for result in slowly()]
        return [
            own
            if own.type.name == kind.name
            else tensor(handle(how(own.handle.data, shape), own.dtype), kind)
            for own, (kind, shape) in zip(operands, known[key])
        ]

    def broadcast(original: Internal, *pair: Internal) -> Internal:
        key = broadcast, pair[0].type.name, pair[1].type.name
        return shaped(np.broadcast_to, key, pair, lambda: original(*pair))

    def index(original: Internal, own: Internal, axes: Internal, **named: Internal) -> Internal:
        key = index, own.type.name, repr(axes)
        return shaped(np.reshape, key, [own], lambda: [original(own, axes, **named)])[0]

    def cast(
        original: Internal, own: Internal, kind: Internal, *rest: Internal, **named: Internal
    ) -> Internal:
        return own if own.dtype is kind else original(own, kind, *rest, **named)

    _around(interpreter.interpreter_semantic, "cast", cast)
    _around(interpreter, "_get_np_dtype", numpy_type)
    _around(tl.block_type, "__init__", new_block)
    _around(interpreter.interpreter_semantic, "broadcast_impl_value", broadcast)
    _around(tensor, "__init__", new_tensor)
    _around(tensor, "__getitem__", index)
    for name, function in (("add", np.add), ("sub", np.subtract), ("mul", np.multiply)):
        _around(tensor, f"__{name}__", partial(operate, function))
