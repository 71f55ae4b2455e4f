"""Code that is ready to be called, of whatever kind. The guards need no more than this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from rnnbench.judge.discrepancy import Results, Run
from rnnbench.judge.running.devices import kernel_of, tf32_allowed
from rnnbench.judge.running.triton_interpreter import Launches, watching


def to_array(tensor: Tensor | None) -> np.ndarray | None:
    """A copy in float64. A complex number becomes a last axis of two."""
    if tensor is None:
        return None
    if tensor.is_meta:
        raise NotImplementedError("it ran on the meta device, which holds no values to judge")
    dense = (tensor.to_dense() if tensor.is_sparse else tensor).detach()
    real = torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
    return real.cpu().to(torch.float64, copy=True).numpy()


def to_arrays(tensors: Mapping[str, Tensor | None]) -> Results:
    return {name: to_array(tensor) for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Pass:
    """A forward pass, whose backward pass is still to come."""

    outputs: Mapping[str, Tensor]
    backward: Callable[[bool], Results]  # given whether to retain the graph; gives grad_NAME
    mutated: Callable[[], list[str]]


@dataclass(frozen=True)
class Session:
    """Whatever the code keeps from one call is still there at the next."""

    start: Callable[[bool], Pass]  # given True, on other numbers than the real ones
    weights: Sequence[Tensor]
    modules: Sequence[nn.Module]
    device: torch.device

    def run(self, backward: bool = True) -> Run:
        with watching(Launches()) as launches:
            run = self._run(backward)
        tf32 = run.tf32_allowed or "tf32" in launches.formats  # the default of tl.dot
        return replace(run, kernel=launches.kernel or run.kernel, tf32_allowed=tf32)

    def _run(self, backward: bool) -> Run:
        own = self.start(False)
        outputs = to_arrays(own.outputs)
        live = [tensor for tensor in own.outputs.values() if tensor.requires_grad]
        detached = frozenset(name for name, t in own.outputs.items() if not t.requires_grad)
        kernel, tf32 = kernel_of(live), tf32_allowed(self.device, live)
        gradients = own.backward(False) if backward else {}
        return Run(outputs, gradients, own.mutated(), detached, kernel, tf32)
