"""Python's own loops, `and`, `or`, `min` and `max` mean something else in a compiled kernel."""

import ast
from collections.abc import Callable, Iterator
from functools import reduce
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import FunctionRewriter, TensorHandle


def install() -> None:
    # A kernel sees the globals of Triton's module.
    vars(interpreter).update(
        _compiled_range=_indices, _compiled_logic=_logic, _compiled_extreme=_extreme
    )
    theirs = FunctionRewriter.ast_transformer
    FunctionRewriter.ast_transformer = SimpleNamespace(
        visit=lambda tree: theirs.visit(_AsCompiled().visit(tree))
    )


class _AsCompiled(ast.NodeTransformer):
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


def _indices(loop: range, *bounds: object) -> Iterator[tl.tensor]:
    wide = any(str(getattr(bound, "dtype", "")) == "int64" for bound in bounds)
    kind, numpy_kind = (tl.int64, np.int64) if wide else (tl.int32, np.int32)
    return (tl.tensor(TensorHandle(np.array([i], numpy_kind), kind), kind) for i in loop)


def _logic(is_or: bool, *operands: Callable[[], object]) -> object:
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) == is_or:
            return value
    join = tl.tensor.logical_or if is_or else tl.tensor.logical_and
    return reduce(join, tensors) if tensors else value


def _extreme(builtin: Callable[..., object], *values: object) -> object:
    if not any(isinstance(value, tl.tensor) for value in values):
        return builtin(*values)
    return reduce(tl.minimum if builtin is min else tl.maximum, values)
