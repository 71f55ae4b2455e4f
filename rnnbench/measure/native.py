"""The step of code in another framework: its one call there, with no conversion around it."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rnnbench.frameworks.foreign import NativeStep, Watch, watching
from rnnbench.judge.subjects.torch.functions import LEAVING_TORCH, FunctionMode
from rnnbench.judge.subjects.torch.operators import Args, Kwargs
from rnnbench.measure.operators import is_arithmetic

_compiled: dict[Hashable, object] = {}  # so that a process compiles each step once


def native_step(forward: Callable[[], object], training: bool) -> NativeStep:
    """`forward` is the call as torch makes it. It may rearrange tensors, which is not timed."""
    watch = Watch(only_shapes=True, compiled=_compiled)
    around = _Arithmetic()
    with watching(watch), torch.enable_grad(), around, _Reading(around.names):
        forward()
    if len(watch.calls) != 1 or around.names:
        what = (
            f"computes outside that framework too ({min(around.names)})"
            if around.names
            else "is not one call"
        )
        raise NotImplementedError(
            f"it {what}, so a time would be that of converting between the frameworks; move all of "
            "it into the function for from_jax, or into the ONNX model"
        )
    return watch.calls[0](training)


class _Reading(FunctionMode):
    """What takes a tensor's numbers out of torch will compute with them."""

    def __init__(self, names: set[str]) -> None:
        super().__init__()
        self._names = names

    def call(self, func: Callable[..., Any], name: str, args: Args, kwargs: Kwargs) -> object:
        if name in (*LEAVING_TORCH, "tolist") and args[0].is_floating_point():
            self._names.add(name)
        return func(*args, **kwargs)


class _Arithmetic(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_arithmetic(name := operator._schema.name):
            self.names.add(name)
        return operator(*args, **(kwargs or {}))
