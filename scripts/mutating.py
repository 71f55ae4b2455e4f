"""Mutants of plain-torch recurrences, made by program, and each put behind one of the paths."""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
Inputs = dict[str, Any]


def _on_tensor(change: Callable[[Tensor], Tensor]) -> Function:
    return lambda v: change(v) if isinstance(v, Tensor) and v.is_floating_point() else v


_HELPERS = {"_detach": _on_tensor(Tensor.detach), "_scale": _on_tensor(lambda t: 1.01 * t)}


def _changes(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    def wrapped(helper: str) -> ast.AST:
        return ast.Call(ast.Name(helper, ast.Load()), [node], [])  # type: ignore[list-item]

    if isinstance(node, ast.BinOp):
        yield "detach", wrapped("_detach")
        yield "constant", wrapped("_scale")
        if isinstance(node.op, (ast.Add, ast.Sub)):
            other = ast.Sub() if isinstance(node.op, ast.Add) else ast.Add()
            yield "sign", ast.BinOp(node.left, other, node.right)
        if isinstance(node.op, (ast.Sub, ast.Div, ast.MatMult)):
            yield "swapped operand", ast.BinOp(node.right, node.op, node.left)
        if isinstance(inner := node.left, ast.BinOp):  # a * b + c becomes a * c + b
            left = ast.BinOp(inner.left, inner.op, node.right)
            yield "swapped operand", ast.BinOp(left, node.op, inner.right)
        for side in ("left", "right"):
            if isinstance(operand := getattr(node, side), ast.Name):
                changed = copy.copy(node)
                setattr(changed, side, ast.Call(ast.Name("_detach", ast.Load()), [operand], []))
                yield "detach", changed
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        axes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        for place, axis in enumerate(axes):
            if (
                isinstance(axis, (ast.Name, ast.UnaryOp))
                or type(getattr(axis, "value", 0.0)) is int
            ):
                moved = [
                    *axes[:place],
                    ast.BinOp(axis, ast.Sub(), ast.Constant(1)),
                    *axes[place + 1 :],
                ]
                yield "index", ast.Subscript(node.value, ast.Tuple(moved, ast.Load()), ast.Load())
    elif isinstance(node, ast.Constant) and isinstance(node.value, float):
        yield "constant", ast.Constant(1.01 * node.value + 0.01)


class _Replacing(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self.old, self.new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self.new if node is self.old else self.generic_visit(node)


def mutants(function: Function) -> Iterator[tuple[str, str, Function]]:
    """The kind of each change, the changed code, and the function with it."""
    plain = inspect.unwrap(function)
    source = textwrap.dedent(inspect.getsource(plain))

    def parsed() -> tuple[ast.Module, list[ast.AST]]:
        tree: Any = ast.parse(source)
        tree.body[0].decorator_list = []
        return tree, [node for statement in tree.body[0].body for node in ast.walk(statement)]

    for place, node in enumerate(parsed()[1]):
        for number, _ in enumerate(_changes(node)):
            tree, nodes = parsed()
            kind, new = list(_changes(nodes[place]))[number]
            names = {**plain.__globals__, **_HELPERS}
            code = ast.unparse(ast.fix_missing_locations(_Replacing(nodes[place], new).visit(tree)))
            exec(code, names)
            yield kind, ast.unparse(new), names[plain.__name__]


def _sliced(tensor: Tensor) -> Tensor:
    return torch.cat([tensor, tensor], -1)[..., : tensor.shape[-1]]


@dataclass(frozen=True)
class Guard:
    """A path on which alone the mutant runs, and how the brute force gets onto that path."""

    holds: Callable[[Inputs, str], bool]  # of the inputs, and the name of one of them
    lengths: tuple[int, ...] = (1, 2, 5, 20, 70)
    width: int = 4
    layout: Callable[[Tensor], Tensor] = Tensor.clone  # of the named input
    learns: Callable[[str, str], bool] = lambda name, named: True
    graph: bool = True
    of_cotangent: bool = False  # `holds` and `layout` are about the output's cotangent


def _is_sliced(tensor: Tensor) -> bool:
    strides = list(tensor.stride())
    ordered = strides == sorted(strides, reverse=True) and 0 not in strides
    return ordered and not tensor.is_contiguous()


def _is_transposed(tensor: Tensor) -> bool:
    return not (tensor.is_contiguous() or _is_sliced(tensor) or 0 in tensor.stride())


def _alone(inputs: Inputs, named: str) -> bool:
    learning = [name for name, t in inputs.items() if getattr(t, "requires_grad", False)]
    return learning == [named]


def _width(inputs: Inputs) -> int:
    return int(next(iter(inputs.values())).shape[-1])


_LAYOUTS: dict[str, tuple[Callable[[Tensor], bool], Callable[[Tensor], Tensor]]] = {
    "sliced": (_is_sliced, _sliced),
    "transposed": (_is_transposed, lambda t: t.transpose(0, 1).contiguous().transpose(0, 1)),
    "expanded": (lambda t: 0 in t.stride(), lambda t: t[:1].expand_as(t)),
}
GUARDS = {
    "none": Guard(lambda inputs, named: True),
    **{
        f"{name} {what}": Guard(
            lambda inputs, named, holds=holds: holds(inputs[named]),  # type: ignore[misc]
            layout=layout,
            of_cotangent=what == "cotangent",
        )
        for name, (holds, layout) in _LAYOUTS.items()
        for what in ("input", "cotangent")
    },
    "frozen input": Guard(
        lambda inputs, named: torch.is_grad_enabled() and not inputs[named].requires_grad,
        learns=lambda name, named: name != named,
    ),
    "one input learns": Guard(_alone, learns=lambda name, named: name == named),
    "no_grad": Guard(lambda inputs, named: not torch.is_grad_enabled(), graph=False),
    "fresh memory": Guard(lambda inputs, named: bool(inputs[named].new_empty(99).isnan().all())),
    "odd width": Guard(lambda inputs, named: _width(inputs) % 2 == 1, width=7),
    "width past 128": Guard(lambda inputs, named: _width(inputs) > 128, (2, 20), width=160),
    "length past 4,096": Guard(lambda inputs, named: inputs[named].shape[1] > 4096, (70,)),
}


def guarded(right: Function, mutant: Function, guard: Guard, named: str) -> Function:
    """`right`, except on the guard's path."""

    def by_inputs(**inputs: Any) -> Any:
        return (mutant if guard.holds(inputs, named) else right)(**inputs)

    def by_cotangent(**inputs: Any) -> Any:
        output, state = right(**inputs)
        if not output.requires_grad:
            return output, state
        return _Either.apply(output, mutant(**inputs)[0], guard), state

    return by_cotangent if guard.of_cotangent else by_inputs


class _Either(torch.autograd.Function):
    """The right output, whose cotangent goes back through the mutant on the guard's path."""

    @staticmethod
    def forward(ctx: Any, right: Tensor, mutated: Tensor, guard: Guard) -> Tensor:
        ctx.guard = guard
        return right.clone()

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        if ctx.guard.holds({"cotangent": cotangents[0]}, "cotangent"):
            return None, cotangents[0], None
        return cotangents[0], None, None
