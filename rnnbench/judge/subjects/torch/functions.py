"""Changes or watches the torch functions that a forward pass calls, before autograd sees them."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rnnbench import versions
from rnnbench.cases.formats import format_of
from rnnbench.judge.subjects.protocol import Seen
from rnnbench.judge.subjects.torch.nests import Function
from rnnbench.judge.subjects.torch.operators import Args, Kwargs, clamp_bound

LEAVING_TORCH = ("numpy", "data_ptr", "__array__", "__dlpack__", "untyped_storage")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_PLAIN_DROPOUT = ("dropout", "dropout1d", "dropout2d", "dropout3d", "feature_dropout")
_RANDOM = ("dropout", "rand", "normal", "uniform", "bernoulli", "exponential", "gumbel", "rrelu")
_CASTS = ("to", "type", "type_as", "half", "bfloat16")


class FunctionMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Function, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        return self.call(func, getattr(func, "__name__", ""), args, kwargs or {})

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        raise NotImplementedError


def _drops(name: str, args: Args, kwargs: Kwargs) -> bool:
    """Whether the call is one of torch's dropouts, in training and with a rate above 0."""
    if "dropout" not in name or name.startswith(("native", "_")) or not args:
        return False
    rate, training = [*args[1:3], None, None][:2]
    return bool(kwargs.get("p", rate) and kwargs.get("training", kwargs.get("train", training)))


def _rate_position(name: str, args: Args) -> int | None:
    """Where a recurrent layer that drops units between its layers has the rate."""
    if name not in _RECURRENT or len(args) != 9:
        return None
    position = 6 if isinstance(args[1], Tensor) and not args[1].is_floating_point() else 5
    layers, rate, training = args[position - 1 : position + 2]
    return position if layers > 1 and rate and training else None


class WatchedFunctions(FunctionMode):
    def __init__(self, seen: Seen, device: torch.device) -> None:
        super().__init__()
        self._seen, self._device = seen, device

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        seen = self._seen
        if name in LEAVING_TORCH:
            seen.leaves_framework |= args[0].is_floating_point()
        if narrow := versions.autocast_dtype(self._device):
            seen.autocast = format_of(narrow)
        seen.noisy_layers |= _drops(name, args, kwargs) or bool(_rate_position(name, args))
        return func(*args, **kwargs)


class Quiet(FunctionMode):
    """Switches dropout off. Dropout on ones only draws a mask for some other use, and stays."""

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        if _drops(name, args, kwargs) and not (args[0] == 1).all():
            return args[0]
        if position := _rate_position(name, args):
            args = [*args[:position], 0.0, *args[position + 1 :]]
        return func(*args, **kwargs)


class SameNoise(FunctionMode):
    """torch draws other numbers for each dtype. This draws them in float64, and then casts."""

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        if name in ("normal_", "uniform_", "bernoulli_", "exponential_"):
            return args[0].copy_(func(args[0].detach().double().clone(), *args[1:], **kwargs))
        dropping = name in _PLAIN_DROPOUT and _drops(name, args, kwargs)
        if dropping and args[0].dtype != torch.float64 and args[0].device.type != "mps":
            mask = func(torch.ones_like(args[0], dtype=torch.float64), *args[1:], **kwargs)
            multiply = Tensor.mul_ if kwargs.get("inplace") else Tensor.mul
            return multiply(args[0], mask.to(args[0].dtype))
        if name not in ("randn", "rand", "randn_like", "rand_like"):
            return func(*args, **kwargs)
        default = args[0].dtype if name.endswith("like") else torch.get_default_dtype()
        dtype = kwargs.get("dtype") or default
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return func(*args, **{**kwargs, "dtype": wide}).to(dtype)


class DenseNoise(FunctionMode):
    """torch draws in the order in which a tensor lies in memory. This draws as for a dense one."""

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        strided = args and isinstance(args[0], Tensor) and any(word in name for word in _RANDOM)
        if not strided or args[0].is_contiguous():
            return func(*args, **kwargs)
        result = func(args[0].contiguous(), *args[1:], **kwargs)
        return args[0].copy_(result) if name.endswith("_") or kwargs.get("inplace") else result


class WithoutAutocast(FunctionMode):
    """The code still finds autocast on, and nothing is narrowed by it or for its sake."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        if not (narrow := versions.autocast_dtype(self._device)):
            return func(*args, **kwargs)
        with torch.autocast(self._device.type, enabled=False):
            result = func(*args, **kwargs)
        if name in _CASTS and isinstance(result, Tensor) and result.dtype == narrow:
            return args[0].to(result.device, torch.float32)
        return result


class UnclampedFunctions(FunctionMode):
    """Leaves out the clamps with this bound."""

    def __init__(self, bound: float) -> None:
        super().__init__()
        self._bound = bound

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        if clamp_bound(name, args, kwargs) != self._bound:
            return func(*args, **kwargs)
        return args[0] if name.endswith("_") else args[0].clone()


class StandIns(FunctionMode):
    """A loss may differentiate by the caller's own input, of which the code got a copy."""

    def __init__(self, copies: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._copies = copies  # by the id of the original

    def call(self, func: Function, name: str, args: Args, kwargs: Kwargs) -> object:
        if func is torch.autograd.grad:
            args = [
                args[0],
                [self._copies.get(id(tensor), tensor) for tensor in args[1]],
                *args[2:],
            ]
        return func(*args, **kwargs)
