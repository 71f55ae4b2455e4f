"""The training and inference steps that are timed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rnnbench.cases.case import Case
from rnnbench.cases.formats import format_of
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.cases import case_inputs
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import LOSS, Arguments
from rnnbench.judge.subjects.protocol import cotangent_name
from rnnbench.judge.subjects.torch.binding import Impl
from rnnbench.judge.subjects.torch.cell import CellCode, case_how, packed
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.drawing import Drawing
from rnnbench.judge.subjects.torch.isolation import isolated
from rnnbench.judge.subjects.torch.nests import mapped, named_tensors
from rnnbench.judge.subjects.torch.subject import NO_BACKWARD_IN_EVALUATION, TorchSubject
from rnnbench.judge.subjects.torch.tensors import converted, laid_out, placed, to_tensor
from rnnbench.measure.native import native_step
from rnnbench.recurrences.recurrence import Recurrence
from rnnbench.variants.switches import without_cudnn
from rnnbench.variants.variant import as_tuple

Step = Callable[[], object]
# Given True, a forward and backward pass, which frees the gradients again. Given False, a forward
# pass in evaluation mode, with no dropout and no graph.
Steps = Callable[[bool], AbstractContextManager[Step]]


@contextmanager
def layer_step(
    impl: Impl, case: Case, device: torch.device, dtype: torch.dtype, training: bool
) -> Iterator[Step]:
    case = case if training else replace(case, dropout=0.0)
    code, inputs = CellCode(impl), case_inputs(case, format_of(dtype), str(device))
    how = replace(
        case_how(TorchSubject(code, device, dtype), inputs, case), evaluating=not training
    )
    layouts, given = dict(how.path.layouts), inputs.cotangents(case.output_shapes())
    tensors = {}
    for name, array in (
        inputs.arguments | {cotangent_name(n): c for n, c in given.items()}
    ).items():
        dense = to_tensor(array, dtype, device)
        tensors[name] = laid_out(dense, layouts[name]).detach() if name in layouts else dense
    leaves = [tensors[name].requires_grad_(name not in how.frozen) for name in inputs.slots]
    cotangents = [tensors[cotangent_name(name)] for name in given]
    x, state = code.arguments(case, *inputs.arrange(tensors).values.values())
    if isinstance(x, PackedSequence):  # packing is the data loader's work, so it isn't timed
        leaves[0] = x.data.detach().requires_grad_(x.data.requires_grad)
        x, cotangents[0] = x._replace(data=leaves[0]), packed(case, cotangents[0]).data
    with code.layer(inputs, how, device, dtype) as layer:
        leaves += layer.held.values()
        if any(FunctionCode(part).foreign for part in (*layer.modules, impl) if callable(part)):
            yield native_step(partial(layer.forward, x, state, case), training)
            return

        def train() -> None:
            output, final = layer.forward(x, state, case)
            output = output.data if isinstance(output, PackedSequence) else output
            _backward([output, *as_tuple(final)], cotangents, leaves)

        yield train if training else torch.no_grad()(lambda: layer.forward(x, state, case))


def timed_call(
    impl: Any, recurrence: Recurrence, size: Size, device: torch.device, dtype: torch.dtype | None
) -> tuple[FunctionCode, Arguments]:
    """With the inputs that `check_at` judges. A module is cast and moved in place."""
    code = FunctionCode(impl)
    placed(code.module, device, dtype)
    with isolated(device):
        given = Drawing.of(recurrence, code, device, dtype).arguments(size)

    def leaf(_: str, tensor: torch.Tensor) -> torch.Tensor:
        learns = recurrence.gradients and is_inexact(tensor)
        return converted(tensor, None, dtype).requires_grad_(learns)

    return code, mapped(given, leaf)


@contextmanager
def function_step(code: FunctionCode, given: Arguments, training: bool) -> Iterator[Step]:
    def outputs() -> list[Tensor]:
        returned = code.call(given).tensors
        return [returned[LOSS]] if LOSS in returned else list(returned.values())

    def train() -> None:
        """The first call makes the cotangents: one beforehand would leave it no first call."""
        found = outputs()
        cotangents.extend(map(torch.ones_like, found[len(cotangents) :]))
        _backward(found, cotangents, leaves)

    if code.foreign:
        yield native_step(partial(given.passed_to, code.function), training)
        return
    modes = [(part, part.training) for part in code.module.modules()]
    if training:
        cotangents: list[Tensor] = []
        leaves = [
            *code.parameters.values(),
            *filter(is_inexact, named_tensors(given.values).values()),
        ]
        with ExitStack() as stack:
            if any(leaf.is_cuda for leaf in leaves) and _refused_by_cudnn(code.module, train):
                stack.enter_context(without_cudnn())
            yield train
        return
    try:
        code.module.eval()
        yield torch.no_grad()(lambda: given.passed_to(code.function))
    finally:
        for part, mode in modes:
            part.training = mode


_refused = WeakKeyDictionary[nn.Module, bool]()


def _refused_by_cudnn(module: nn.Module, train: Step) -> bool:
    """It is tried once for each layer, since trying takes a length's first call away."""
    layers = [part for part in module.modules() if isinstance(part, nn.RNNBase)]
    if not (evaluating := next((layer for layer in layers if not layer.training), None)):
        return False
    if evaluating not in _refused:
        try:
            train()
            _refused[evaluating] = False
        except RuntimeError as error:  # any other will come again
            _refused[evaluating] = NO_BACKWARD_IN_EVALUATION in str(error)
    return _refused[evaluating]


def _backward(outputs: list[Tensor], cotangents: list[Tensor], leaves: Sequence[Tensor]) -> None:
    if live := [pair for pair in zip(outputs, cotangents) if pair[0].requires_grad]:
        roots, given = zip(*live)
        torch.autograd.backward(roots, given)
    for leaf in leaves:
        leaf.grad = None
