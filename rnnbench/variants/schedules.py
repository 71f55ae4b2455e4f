"""Variants that change when the backward pass does its work."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rnnbench.cases.case import Case
from rnnbench.variants.equations import plain_step
from rnnbench.variants.stack import stack_each, unroll
from rnnbench.variants.variant import Forward, State, Unrolled, Weights


class _StepByStep(torch.autograd.Function):
    """Keeps one small graph for each step, and calls backward on each in reverse order."""

    @staticmethod
    def forward(ctx: Any, cell: str, names: list[str], x: Tensor, *rest: Tensor) -> Any:
        ctx.weights = _leaves(rest[: len(names)])
        step = plain_step(cell, dict(zip(names, ctx.weights)))
        state, ctx.steps = rest[len(names) :], []
        with torch.enable_grad():
            for x_t in x.detach().unbind(0):
                inputs = _leaves((x_t, *state))
                state = step(inputs[0], inputs[1:])
                ctx.steps.append((inputs, state))
        return torch.stack([s[0] for _, s in ctx.steps]), *(s.detach().clone() for s in state)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        grad_output, *carried = cotangents
        grad_x: list[Any] = []
        while ctx.steps:
            inputs, state = ctx.steps.pop()
            torch.autograd.backward(state, [carried[0] + grad_output[len(ctx.steps)], *carried[1:]])
            grad_x_t, *carried = (leaf.grad for leaf in inputs)
            grad_x.append(grad_x_t)
        return None, None, torch.stack(grad_x[::-1]), *(w.grad for w in ctx.weights), *carried


def _leaves(tensors: State) -> State:
    return tuple(tensor.detach().requires_grad_() for tensor in tensors)


def manual_bptt(case: Case, weights: Weights) -> Forward:
    def direction(w: Weights) -> Unrolled:
        def run(x: Tensor, state: State) -> tuple[Tensor, State]:
            if not torch.is_grad_enabled():
                return unroll(plain_step(case.cell, w))(x, state)
            output, *final = _StepByStep.apply(case.cell, list(w), x, *w.values(), *state)
            return output, tuple(final)

        return run

    return stack_each(case, weights, direction)


def checkpointed(case: Case, weights: Weights) -> Forward:
    """Keeps the state every √T steps, and recomputes what lies between."""

    def direction(w: Weights) -> Unrolled:
        segment = unroll(plain_step(case.cell, w))

        def run(x: Tensor, state: State) -> tuple[Tensor, State]:
            outputs = []
            for block in x.split(math.isqrt(len(x))):
                output, state = checkpoint(segment, block, state, use_reentrant=False)
                outputs.append(output)
            return torch.cat(outputs), state

        return run

    return stack_each(case, weights, direction)
