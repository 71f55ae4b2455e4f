"""The step of code in another framework: its one call there, with no conversion around it."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rnnbench.frameworks.foreign import NativeStep, Watch, watching
from rnnbench.measure.operators import is_arithmetic

_compiled: dict[Hashable, object] = {}  # so that a process compiles each step once


def native_step(forward: Callable[[], object], training: bool) -> NativeStep:
    """`forward` is the call as torch makes it. It may rearrange tensors, which is not timed."""
    watch = Watch(only_shapes=True, compiled=_compiled)
    with watching(watch), torch.enable_grad(), _Arithmetic() as around:
        forward()
    if len(watch.calls) != 1 or around.names:
        what = f"computes in torch too ({min(around.names)})" if around.names else "is not one call"
        raise NotImplementedError(
            f"it {what}, so a time would be that of converting between the frameworks; move all of "
            "it into the function for from_jax, or into the ONNX model"
        )
    return watch.calls[0](training)


class _Arithmetic(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_arithmetic(name := operator._schema.name):
            self.names.add(name)
        return operator(*args, **(kwargs or {}))
