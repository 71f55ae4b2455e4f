"""A JAX program inside torch's autograd. Each derivative is JAX's own, and a program again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rnnbench.frameworks.foreign import NativeStep, Watch, is_inexact
from rnnbench.frameworks.jax_programs import Program


def applied(program: Program, watch: Watch, *tensors: Tensor) -> tuple[Tensor, ...]:
    if watch.only_shapes:
        return tuple(program.blank_results(watch, tensors))
    learning = tuple(tensor.requires_grad and torch.is_grad_enabled() for tensor in tensors)
    found: tuple[Tensor, ...] = _Call.apply(program, watch, learning, *tensors)
    return found


def native_step(program: Program, tensors: Sequence[Tensor], training: bool) -> NativeStep:
    """In training, each tensor that needs a gradient gets one, from cotangents of ones."""
    if not training:
        return program.native_step(tensors)
    if not any(learning := tuple(tensor.requires_grad for tensor in tensors)):
        raise NotImplementedError("nothing in it needs a gradient")
    ones = [blank + 1 for blank in _inexact(program.blank_results(Watch(), tensors))]
    return program.with_gradients(learning).native_step([*tensors, *ones])


def _inexact(tensors: Sequence[Tensor]) -> list[Tensor]:
    return list(filter(is_inexact, tensors))


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        program: Program, watch: Watch, learning: tuple[bool, ...], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        if not any(learning):
            return tuple(program.run(watch, tensors))
        # A custom_vjp has a forward pass of its own, so training's outputs come from there.
        blanks = program.blank_results(watch, tensors)
        results = program.with_gradients(learning).run(watch, [*tensors, *_inexact(blanks)])
        return tuple(results[: len(blanks)])

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.program, ctx.watch, ctx.learning, *tensors = inputs
        ctx.is_inexact = list(map(is_inexact, output))
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        """JAX's cotangents of complex numbers are the conjugates of torch's."""
        given = (
            cotangent.conj() for cotangent, counts in zip(cotangents, ctx.is_inexact) if counts
        )
        both = ctx.program.with_gradients(ctx.learning)
        found = iter(applied(both, ctx.watch, *ctx.saved_tensors, *given)[len(cotangents) :])
        return (
            None,
            None,
            None,
            *(next(found).conj() if learns else None for learns in ctx.learning),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        moves = tuple(map(is_inexact, ctx.saved_tensors))
        given = [tangent for tangent, is_moved in zip(tangents[3:], moves) if is_moved]
        found = iter(ctx.program.with_tangents(moves).run(ctx.watch, [*ctx.saved_tensors, *given]))
        return tuple(next(found) if has_tangent else None for has_tangent in ctx.is_inexact)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *inputs: Any) -> tuple[object, int]:
        program, watch, _, *tensors = inputs
        return applied(program.mapped(tuple(axes[3:]), info.batch_size), watch, *tensors), 0
