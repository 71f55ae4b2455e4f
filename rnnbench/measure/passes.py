"""The training and inference steps that are timed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from rnnbench.cases.arrays import draw_arrays
from rnnbench.cases.formats import format_of
from rnnbench.judge.calling import Subject
from rnnbench.judge.model_run import Model, floating_tensors
from rnnbench.variants.variant import as_tuple


@dataclass(frozen=True)
class Passes:
    train: Callable[[], None]  # forward and backward; it frees the gradients again
    infer: Callable[[], None]  # forward, without a graph


@contextmanager
def layer_passes(subject: Subject) -> Iterator[Passes]:
    arrays = draw_arrays(subject.case, format_of(subject.dtype))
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

        yield Passes(train, torch.no_grad()(lambda: bound.forward(x, state)))


@contextmanager
def model_passes(model: Model) -> Iterator[Passes]:
    def outputs() -> list[torch.Tensor]:
        returned = model.module(*model.inputs)
        return floating_tensors(returned) if model.loss is None else [model.loss(returned)]

    cotangents = [torch.ones_like(output) for output in outputs()]
    leaves = list(model.leaves.values())
    yield Passes(
        lambda: _backward(outputs(), cotangents, leaves),
        torch.no_grad()(lambda: model.module(*model.inputs)),
    )


def _backward(outputs: list[torch.Tensor], cotangents: list[Any], leaves: list[Any]) -> None:
    if live := [pair for pair in zip(outputs, cotangents) if pair[0].requires_grad]:
        torch.autograd.backward(*zip(*live))
    for leaf in leaves:
        leaf.grad = None
