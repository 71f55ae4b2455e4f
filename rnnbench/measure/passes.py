"""The training and inference steps that are timed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.formats import format_of
from rnnbench.judge.running.calling import Subject
from rnnbench.judge.running.nests import Inputs, is_inexact
from rnnbench.judge.running.program import LOSS, How, Program
from rnnbench.judge.running.traits import with_backward
from rnnbench.variants.switches import without_cudnn
from rnnbench.variants.variant import as_tuple

Step = Callable[..., Any]
# Given True, a forward and backward pass, which frees the gradients again. Given False, a forward
# pass in evaluation mode, with no dropout and no graph.
Steps = Callable[[bool], AbstractContextManager[Step]]


@contextmanager
def layer_step(subject: Subject, training: bool) -> Iterator[Step]:
    arrays = draw_arrays(subject.case, format_of(subject.dtype))
    if not training:
        subject = replace(subject, case=replace(subject.case, dropout=0.0), training=False)
    subject = subject.accommodated(arrays)
    x, state = subject.arguments(subject.inputs(arrays))
    cotangents = list(subject.cotangents(arrays).values())
    leaves = [x, *as_tuple(state)]
    if isinstance(x, PackedSequence):  # packing is the data loader's work, so it isn't timed
        leaves[0] = x.data.detach().requires_grad_(x.data.requires_grad)
        x, cotangents[0] = x._replace(data=leaves[0]), subject.packed(cotangents[0]).data
    with subject.bound(arrays) as bound:
        leaves += bound.held.values()

        def train() -> None:
            output, final = bound.forward(x, state)
            output = output.data if isinstance(output, PackedSequence) else output
            _backward([output, *as_tuple(final)], cotangents, leaves)

        yield train if training else torch.no_grad()(lambda: bound.forward(x, state))


@contextmanager
def program_step(model: Program, inputs: Inputs, function: Step, training: bool) -> Iterator[Step]:
    def outputs() -> list[torch.Tensor]:
        returned = model.call(inputs)
        return [returned[LOSS]] if LOSS in returned else list(filter(is_inexact, returned.values()))

    if training:
        with nullcontext() if with_backward(model, inputs, How()).cudnn else without_cudnn():
            cotangents = [torch.ones_like(output) for output in outputs()]
            leaves = list(model.leaves(inputs).values())
            yield lambda: _backward(outputs(), cotangents, leaves)
        return
    modes = [(part, part.training) for part in model.module.modules()]
    try:
        model.module.eval()
        yield torch.no_grad()(lambda: inputs.passed_to(function))
    finally:
        for part, mode in modes:
            part.training = mode


def _backward(outputs: list[torch.Tensor], cotangents: list[Any], leaves: list[Any]) -> None:
    if live := [pair for pair in zip(outputs, cotangents) if pair[0].requires_grad]:
        torch.autograd.backward(*zip(*live))
    for leaf in leaves:
        leaf.grad = None
