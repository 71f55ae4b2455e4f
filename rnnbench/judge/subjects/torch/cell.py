"""An implementation of one of torch's cells: how it is called, and what it has to return."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from rnnbench.cases.arrays import padded_steps
from rnnbench.cases.case import Case
from rnnbench.frameworks.foreign import Foreign
from rnnbench.judge.subjects.inputs import Arguments, Inputs
from rnnbench.judge.subjects.protocol import (
    How,
    Layout,
    Path,
    WrongReturnError,
    WrongShapeError,
    cotangent_name,
)
from rnnbench.judge.subjects.torch.binding import Impl, Layer, Load, bind, takes_padding
from rnnbench.judge.subjects.torch.code import Bound, Returned
from rnnbench.judge.subjects.torch.subject import TorchSubject
from rnnbench.judge.subjects.torch.tensors import to_tensor
from rnnbench.variants.variant import as_torch

_STRIDES_REFUSED = re.compile(r"rnn: [hc]x is not contiguous")


@dataclass(frozen=True)
class CellCode:
    impl: Impl
    load: Load | None = None

    @contextmanager
    def layer(
        self, inputs: Inputs, how: How, device: torch.device, dtype: torch.dtype | None
    ) -> Iterator[Layer]:
        assert inputs.case and dtype
        frozen = how.frozen | how.path.frozen
        weights = {
            name: to_tensor(inputs.arrays[name], dtype, device).requires_grad_(name not in frozen)
            for name in inputs.case.weight_shapes()
        }
        training = how.evaluating == (how.path.other_mode or how.flipped)
        with bind(self.impl, inputs.case, weights, self.load, training) as layer:
            yield layer

    @contextmanager
    def bound(
        self, inputs: Inputs, how: How, device: torch.device, dtype: torch.dtype | None
    ) -> Iterator[Bound]:
        with self.layer(inputs, how, device, dtype) as layer:

            def call(arguments: Arguments, called: Inputs) -> Returned:
                assert called.case
                x, state = self.arguments(called.case, *arguments.values.values())
                returned = layer.forward(x, state, called.case)
                return _checked(returned, called.case, takes_padding(self.impl))

            yield Bound(call, layer.held, layer.collect, layer.modules, weights_are_arguments=True)

    def arguments(
        self, case: Case, x: Tensor, state: object
    ) -> tuple[Tensor | PackedSequence, object]:
        if state is None and isinstance(self.impl, str):  # a variant always takes a state
            state = as_torch(tuple(x.new_zeros(case.input_shapes()[n]) for n in case.state_names))
        return x if takes_padding(self.impl) else packed(case, x), state

    @property
    def has_gradients(self) -> bool:
        if isinstance(self.impl, str):
            return self.impl != "onnxruntime"
        return not isinstance(self.impl, Foreign) or self.impl.has_gradients

    @property
    def is_torchs_own(self) -> bool:
        return self.impl in ("fused", "native") or type(self.impl) in (nn.RNN, nn.GRU, nn.LSTM)


def packed(case: Case, sequence: Tensor) -> Tensor | PackedSequence:
    if case.lengths is None:
        return sequence
    return pack_padded_sequence(
        sequence, list(case.lengths), case.batch_first, enforce_sorted=False
    )


def case_how(subject: TorchSubject, inputs: Inputs, case: Case) -> How:
    """How the case asks to be run. That cuDNN refuses a strided state is no fault."""
    frozen = frozenset(case.no_grad)
    if case.contiguous:
        return How(frozen=frozen)

    def strided(*names: str) -> How:
        layout: Layout = "stepped"
        every = (*names, *map(cotangent_name, case.output_names))
        return How(frozen=frozen, path=Path(tuple((name, layout) for name in every)))

    how = strided(*inputs.slots)
    try:
        with subject.opened(inputs, how) as session:
            session.forward(inputs)
    except RuntimeError as error:  # any other will come again
        return strided("x") if _STRIDES_REFUSED.search(str(error)) else how
    return how


def _checked(returned: object, case: Case, is_padded: bool) -> Returned:
    """What code leaves in the padded steps of its output is no fault."""
    output, state = _pair(returned) or (None, None)
    values = [output, *((len(case.state_names) > 1 and _pair(state)) or [state])]
    if case.lengths is not None and not is_padded:
        values[0] = None
        if isinstance(output, PackedSequence):
            values[0] = pad_packed_sequence(output, case.batch_first, 0, case.seq_len)[0]
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) != len(case.output_names):
        wanted = "(h_n, c_n)" if len(case.state_names) > 1 else "h_n"
        packing = "" if case.lengths is None or is_padded else ", with output a PackedSequence"
        raise WrongReturnError(
            f"it returned {_outline(returned)}; write `return output, {wanted}`{packing}"
        )
    outputs = dict(zip(case.output_names, tensors))
    for name, shape in case.output_shapes().items():
        if tuple(outputs[name].shape) != shape:
            steps = "batch, seq_len" if case.batch_first else "seq_len, batch"
            axes = steps if name == "output" else "layers × directions, batch"
            raise WrongShapeError(
                f"{name} has shape {tuple(outputs[name].shape)}, expected {shape}; "
                f"return it as ({axes}, features)"
            )
    if case.lengths is not None and is_padded:
        padded = torch.from_numpy(padded_steps(case)).to(tensors[0].device)
        outputs["output"] = tensors[0].masked_fill(padded, 0)
    value = outputs["output"], as_torch(tuple(tensors[1:]))
    return Returned(outputs, state, case.output_names[1:], value=value)


def _pair(value: object) -> tuple[object, object] | None:
    return (value[0], value[1]) if isinstance(value, (tuple, list)) and len(value) == 2 else None


def _outline(value: object) -> str:
    if isinstance(value, Tensor):
        return f"Tensor{list(value.shape)}"
    if isinstance(value, (tuple, list)) and not isinstance(value, PackedSequence):
        return f"({', '.join(map(_outline, value[:4]))}{', …' if len(value) > 4 else ''})"
    return type(value).__name__
